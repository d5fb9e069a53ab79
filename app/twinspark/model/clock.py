"""The time, and the order of runs, which must hold even where two machines' clocks differ."""

import time
from datetime import datetime

from twinspark.model.coverage import moment_of

_TICK = 1000  # a rank tells milliseconds apart


def now() -> datetime:
    return moment_of(time.time_ns() // 1000)


def not_before(clock: int, latest: int) -> int:
    """A run's time in microseconds: that of its clock, or just after the `latest` of the runs before it."""
    return max(clock, latest + _TICK)
