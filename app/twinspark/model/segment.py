"""The parts that a result is made of, and those that nobody has. Times are in microseconds."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any, Literal
from zoneinfo import ZoneInfo

from twinspark.display.text import plural
from twinspark.model.coverage import FOREVER, Offsets, micros, moment_of

# Days are counted from 1970. Those at the ends stand for all that lie beyond the years 1 to 9999.
FIRST_DAY, LAST_DAY, NO_DAY = -719_160, 2_932_890, -(10**7)
_EPOCH = date(1970, 1, 1)
_SPANS_SHOWN = 6


@dataclass(frozen=True)
class TimeRange:
    start: int = -FOREVER
    end: int = FOREVER

    def overlaps(self, start: Any, end: Any) -> Any:
        """For numbers, and for Spark's columns alike."""
        return (end > self.start) & (start < self.end)

    def covers(self, other: "TimeRange") -> bool:
        return self.start <= other.start and other.end <= self.end

    def __str__(self) -> str:
        start, end = (shown_time(time) if abs(time) < FOREVER else "any time" for time in (self.start, self.end))
        return f"from {start} until {end}"


@dataclass(frozen=True)
class Segment:
    """Some records of one source."""

    source: Literal["history", "live"]
    label: str
    reason: str  # why it is read, or taken as it is stored
    start: Offsets = field(default_factory=dict)  # for a log
    end: Offsets = field(default_factory=dict)
    days: tuple[int, ...] = ()

    def __str__(self) -> str:
        count = sum(end - self.start.get(partition, 0) for partition, end in self.end.items())
        which = shown_days(self.days) if self.days else plural(count, "offset") if self.end else ""
        return f"{self.label}{which and ', '}{which}: {self.reason}"


@dataclass(frozen=True)
class Missing:
    """Event times of which the run lacks records, or may."""

    # An "edge" is where a source begins or ends, perhaps inside a window. Its rows yield to those of a run that had
    # more. The others are refused: a "gap" each time, and a "purge" until the user has accepted it once. A "loss" is
    # a change in history that may be an accident, and the planner leaves it out once the user has said what it is.
    kind: Literal["edge", "gap", "purge", "loss"]
    times: TimeRange = TimeRange()
    why: str = ""
    advice: str = "To write a partial total anyway: --allow-partial"
    lasts: bool = False  # a later run could not tell, so it is stored with the segments


def shown_time(time: int) -> str:
    return moment_of(time).isoformat()


def day_at(moment: int, zone: str) -> int:
    return (moment_of(moment).astimezone(ZoneInfo(zone)).date() - _EPOCH).days


def times_of(days: Iterable[int], zone: str) -> TimeRange | None:
    """From the beginning of the first to the end of the last. A record with no day may be of any time."""
    days = sorted(days)
    if not days or days[0] == NO_DAY:
        return TimeRange() if days else None
    bounds = (datetime.combine(_EPOCH + timedelta(day), time(), ZoneInfo(zone)) for day in (days[0], days[-1] + 1))
    return TimeRange(*map(micros, bounds))


def spanning(ranges: Iterable[TimeRange | None]) -> TimeRange | None:
    given = [each for each in ranges if each]
    return TimeRange(min(each.start for each in given), max(each.end for each in given)) if given else None


def shown_days(days: Iterable[int]) -> str:
    def shown(day: int) -> str:
        return "no day" if day == NO_DAY else str(_EPOCH + timedelta(day))

    in_order = enumerate(sorted(days))
    runs = [[day for _, day in run] for _, run in itertools.groupby(in_order, lambda each: each[1] - each[0])]
    texts = [shown(run[0]) + (f" to {shown(run[-1])}" if run[1:] else "") for run in runs[:_SPANS_SHOWN]]
    more = sum(map(len, runs[_SPANS_SHOWN:]))
    return ", ".join(texts) + (f" and {plural(more, 'more day')}" if more else "")
