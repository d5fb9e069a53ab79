"""Everything that goes to stderr: progress, warnings, and a failure in a few lines."""

import json
import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from types import FrameType

import click

from twinspark.backports import UTC
from twinspark.config.masking import mask
from twinspark.config.notices import Notice, collecting_warnings
from twinspark.display.text import for_terminal
from twinspark.errors import IncompleteError, TwinsparkError, UsageError

_SECONDS_BETWEEN_PROGRESS_LINES = 10  # in a file. A terminal has one line, which is written over
_PREFIXES = {"warning": "Warning: ", "error": "Error: "}


@dataclass
class _Stderr:
    is_json: bool = False
    has_open_line: bool = False
    progress_at: float = 0
    warnings: list[Notice] = field(default_factory=list)  # of this command


stderr = _Stderr()


def say(message: str, level: str = "info", **fields: object) -> None:
    """`fields` show only in JSON logs."""
    clear_progress()
    if stderr.is_json:
        line = {"time": datetime.now(UTC).isoformat(), "level": level, "message": mask(message), **fields}
        click.echo(json.dumps(line), err=True)
    else:
        click.echo("\n".join(map(for_terminal, mask(_PREFIXES.get(level, "") + message).split("\n"))), err=True)


def is_interactive() -> bool:
    return sys.stderr.isatty() and not stderr.is_json


def show_progress(message: str) -> None:
    if is_interactive():
        line = for_terminal(mask(message))[: shutil.get_terminal_size().columns - 1]
        print(f"\033[K{line}", end="\r", file=sys.stderr, flush=True)
        stderr.has_open_line = True
    elif time.monotonic() - stderr.progress_at >= _SECONDS_BETWEEN_PROGRESS_LINES:
        stderr.progress_at = time.monotonic()
        say(message)


def clear_progress() -> None:
    if stderr.has_open_line:
        stderr.has_open_line = False
        print("\033[K", end="", file=sys.stderr, flush=True)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "is_progress", False):
            show_progress(record.getMessage())
        elif name := getattr(record, "warning", None):
            say(record.getMessage() if stderr.is_json else f"[{name}] {record.getMessage()}", "warning", warning=name)
        else:
            say(record.getMessage(), "error" if record.levelno >= logging.ERROR else "info")


class _Terminated(KeyboardInterrupt):
    """Py4J lets only an interrupt through, and would take any other exception for a broken connection."""


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


@contextmanager
def reported_failures() -> Iterator[None]:
    """Shows twinspark's messages, and turns an exception into a short message and an exit status."""
    log, terminal, silence = logging.getLogger("twinspark"), _Terminal(), logging.NullHandler()
    stderr.is_json, stderr.progress_at = os.environ.get("TWINSPARK_LOG_FORMAT") == "json", time.monotonic()
    log.setLevel(logging.INFO)
    log.addHandler(terminal)
    logging.root.addHandler(silence)  # or the drivers' own warnings would reach the terminal
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, _terminate) if is_main_thread else None
    stderr.warnings = []
    try:
        with collecting_warnings(stderr.warnings):
            yield
    except KeyboardInterrupt as stop:
        say(f"Stopped by {'SIGTERM' if isinstance(stop, _Terminated) else 'Ctrl-C'}.{_notes(stop)}")
        sys.exit(128 + signal.SIGTERM if isinstance(stop, _Terminated) else 1)
    except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
        raise
    except UsageError as error:
        say(str(error), "error", error=type(error).__name__)
        sys.exit(2)
    except IncompleteError as error:
        say(f"the run has written, but not all rows are right.\n{error}", "error", error=type(error).__name__)
        sys.exit(3)
    except Exception as error:
        is_explained = isinstance(error, TwinsparkError)
        what = str(error) if is_explained else f"{type(error).__name__}: {_first_lines(error)}"
        say(f"{what}{_notes(error)}", "error", error=type(error).__name__)
        if not is_explained or error.__cause__:
            _write_trace(error)
        sys.exit(1)
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)
        clear_progress()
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
