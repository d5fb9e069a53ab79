"""The file that takes stack traces and Spark's log, so that the terminal need not."""

import functools
import os
import time
from pathlib import Path

import psutil

from twinspark.config.home import home

_FILES_KEPT = 200


@functools.cache
def log_file() -> Path:
    folder = home() / "logs"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    by_age = sorted(folder.glob("*-*-[0-9]*.log"))
    for old in by_age[:-_FILES_KEPT]:
        # A stream may have been writing to its file for months.
        if not psutil.pid_exists(int(old.stem.rpartition("-")[2])):
            old.unlink(missing_ok=True)
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
