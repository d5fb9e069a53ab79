"""Everything that goes to stderr: progress, warnings, and a failure in a few lines."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

from twinspark.errors import TwinsparkError, UsageError
from twinspark.masking import mask
from twinspark.text import for_terminal


def say(message: str) -> None:
    click.echo("\n".join(map(for_terminal, mask(message).split("\n"))), err=True)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def explained_failures() -> Iterator[None]:
    """Shows twinspark's messages, and turns an exception into a short message and an exit status."""
    log, terminal, silence = logging.getLogger("twinspark"), _Terminal(), logging.NullHandler()
    log.setLevel(logging.INFO)
    log.addHandler(terminal)
    logging.root.addHandler(silence)  # or the drivers' own warnings would reach the terminal
    try:
        yield
    except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
        raise
    except UsageError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except Exception as error:
        is_explained = isinstance(error, TwinsparkError)
        say(f"Error: {error}" if is_explained else f"Error: {type(error).__name__}: {_first_lines(error)}")
        if not is_explained or error.__cause__:
            _write_trace(error)
        sys.exit(1)
    finally:
        log.removeHandler(terminal)
        logging.root.removeHandler(silence)


def _first_lines(error: Exception) -> str:
    return "\n".join(str(error).splitlines()[:3])


def _write_trace(error: Exception) -> None:
    from twinspark.logs import log_file

    try:
        with log_file().open("a", encoding="utf-8") as file:
            file.write(mask("".join(traceback.format_exception(error))))
    except OSError as unwritable:
        say(f"The details could not be logged: {unwritable}")
    else:
        say(f"Details: {log_file()}")
