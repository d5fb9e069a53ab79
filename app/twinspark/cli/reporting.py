"""Everything that goes to stderr: progress, warnings, and a failure in a few lines."""

import logging
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import click

from twinspark.config.masking import mask
from twinspark.errors import TwinsparkError, UsageError
from twinspark.model.text import for_terminal


def say(message: str) -> None:
    click.echo("\n".join(map(for_terminal, mask(message).split("\n"))), err=True)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


class _Terminated(KeyboardInterrupt):
    """Py4J lets only an interrupt through, and would take any other exception for a broken connection."""


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


@contextmanager
def reported_failures() -> Iterator[None]:
    """Shows twinspark's messages, and turns an exception into a short message and an exit status."""
    log, terminal, silence = logging.getLogger("twinspark"), _Terminal(), logging.NullHandler()
    log.setLevel(logging.INFO)
    log.addHandler(terminal)
    logging.root.addHandler(silence)  # or the drivers' own warnings would reach the terminal
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, _terminate) if is_main_thread else None
    try:
        yield
    except KeyboardInterrupt as stop:
        say(f"Stopped by {'SIGTERM' if isinstance(stop, _Terminated) else 'Ctrl-C'}.{_notes(stop)}")
        sys.exit(128 + signal.SIGTERM if isinstance(stop, _Terminated) else 1)
    except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
        raise
    except UsageError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except Exception as error:
        is_explained = isinstance(error, TwinsparkError)
        what = str(error) if is_explained else f"{type(error).__name__}: {_first_lines(error)}"
        say(f"Error: {what}{_notes(error)}")
        if not is_explained or error.__cause__:
            _write_trace(error)
        sys.exit(1)
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)
        log.removeHandler(terminal)
        logging.root.removeHandler(silence)


def _notes(error: BaseException) -> str:
    return "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))


def _first_lines(error: Exception) -> str:
    return "\n".join(str(error).splitlines()[:3])


def _write_trace(error: Exception) -> None:
    from twinspark.config.logs import log_file

    try:
        with log_file().open("a", encoding="utf-8") as file:
            file.write(mask("".join(traceback.format_exception(error))))
    except OSError as unwritable:
        say(f"The details could not be logged: {unwritable}")
    else:
        say(f"Details: {log_file()}")
