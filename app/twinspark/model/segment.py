"""The parts that a result is made of, and those that nobody has. Times are in microseconds."""

from dataclasses import dataclass, field
from typing import Any, Literal

from twinspark.display.text import plural
from twinspark.model.coverage import FOREVER, Offsets, moment_of


@dataclass(frozen=True)
class TimeRange:
    start: int = -FOREVER
    end: int = FOREVER

    def overlaps(self, start: Any, end: Any) -> Any:
        """For numbers, and for Spark's columns alike."""
        return (end > self.start) & (start < self.end)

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

    def __str__(self) -> str:
        count = sum(end - self.start.get(partition, 0) for partition, end in self.end.items())
        return f"{self.label}{', ' + plural(count, 'offset') if self.end else ''}: {self.reason}"


@dataclass(frozen=True)
class Missing:
    """Event times of which the run lacks records, or may."""

    # An "edge" is where a source begins or ends, perhaps inside a window. Its rows yield to those of a run that had
    # more. The others are refused: a "gap" each time, and a "purge" until the user has accepted it once.
    kind: Literal["edge", "gap", "purge"]
    times: TimeRange = TimeRange()
    why: str = ""
    advice: str = "To write a partial total anyway: --allow-partial"


def shown_time(time: int) -> str:
    return moment_of(time).isoformat()
