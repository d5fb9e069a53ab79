"""What a run reads, what it takes as it is stored, and what nobody has. Times are in microseconds."""

from dataclasses import dataclass
from typing import Any

from twinspark.model.baseline import Baseline
from twinspark.model.coverage import FOREVER
from twinspark.model.segment import Missing, Segment, TimeRange
from twinspark.model.standing import Standing


@dataclass(frozen=True)
class Plan:
    read: tuple[Segment, ...]
    reuse: tuple[Segment, ...] = ()
    missing: tuple[Missing, ...] = ()
    baseline: Baseline | None = None  # it has the reused segments
    closed_until: int = -FOREVER  # a record for a window that ends by then would be late
    has_all_layers: bool = True  # it reads all that the pipeline's other runs do
    batch_first: str = ""  # why a stream must run a batch before it starts
    matches: bool = False  # it reads two sources, and counts each record once

    @property
    def gaps(self) -> list[Missing]:
        return [each for each in self.missing if each.kind == "gap"]

    @property
    def whole_times(self) -> TimeRange:
        """The stretch after all that is missing at the beginning, and before what is missing at the end."""
        lacking = [each.times for each in self._lacking]
        at_the_end = [each for each in lacking if each.end == FOREVER and each.start > -FOREVER]
        start = max((each.end for each in lacking if each not in at_the_end), default=-FOREVER)
        return TimeRange(start, min((each.start for each in at_the_end), default=FOREVER))

    @property
    def _lacking(self) -> list[Missing]:
        return [each for each in self.missing if each.kind in ("edge", "gap") and each.times.start < each.times.end]

    def standings(self, start: Any, end: Any) -> list[tuple[Any, Standing]]:
        """The first condition that holds gives a window's standing, and otherwise it is final.

        The bounds are numbers, or Spark's columns.
        """
        partial = [(each.times.overlaps(start, end), Standing.PARTIAL) for each in self._lacking]
        return [*partial, (end > self.closed_until, Standing.OPEN)]

    def lines(self) -> list[str]:
        return [
            *([f"run a batch first: {self.batch_first}"] if self.batch_first else []),
            *(f"read {each}" for each in self.read),
            *(f"reuse {each}" for each in self.reuse),
            *(f"missing: {each.why}" for each in self.missing if each.why),
        ]
