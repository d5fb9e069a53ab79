"""The settled rows that a batch changes, and why. Times are in microseconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from twinspark.display.text import as_text
from twinspark.model.segment import TimeRange, day_at, shown_days

MOST_CHANGES_KEPT = 10_000  # for each sink


@dataclass(frozen=True)
class Change:
    sink: str
    key: dict[str, Any]
    old: dict[str, Any] | None  # the values that differ. None for a row that a settled window did not have
    new: dict[str, Any] | None  # None for a row that goes
    cause: str

    def __str__(self) -> str:
        old, new = (as_text(values) if values else "no row" for values in (self.old, self.new))
        return f"{self.sink} {as_text(self.key)}: {old} becomes {new}, as {self.cause}"


@dataclass(frozen=True)
class Causes:
    """What has changed since the last batch, other than that time has gone on."""

    by_day: Mapping[str, frozenset[int]] = field(default_factory=dict)  # the days of each cause
    of_all_days: str = ""
    zone: str = "UTC"
    settled_until: int | None = None  # the windows that end by then were settled

    def of(self, window: TimeRange | None) -> str:
        """For a window's row or, with none, for one that any day may have gone into."""
        first, last = (day_at(time, self.zone) for time in (window.start, window.end - 1)) if window else (0, 0)
        own = {why: [day for day in days if not window or first <= day <= last] for why, days in self.by_day.items()}
        causes = [f"{why} ({shown_days(days)})" for why, days in own.items() if days]
        return ", and ".join([*filter(None, [self.of_all_days]), *causes])
