"""A row's standing: whether a run has seen all the records that the row depends on."""

import enum
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from twinspark.model.coverage import Coverage, SeenTimes

_MICROSECOND = timedelta(microseconds=1)
_FOREVER = 2**62


class Standing(enum.IntEnum):
    """From the strongest claim on a row to the weakest."""

    FINAL = 0  # a batch's cleansed row or closed window
    OPEN = 1  # all that a stream writes, and any result that later records can change
    PARTIAL = 2  # a window of which the run has seen less than another run may have


@dataclass(frozen=True)
class Horizon:
    """The stretch of event time, in microseconds, in which a batch has seen every record."""

    whole_from: int
    whole_until: int
    past_the_end: Standing  # of a window that ends after that stretch

    def standing(self, start: int, end: int) -> Standing:
        if start < self.whole_from:
            return Standing.PARTIAL
        return self.past_the_end if end > self.whole_until else Standing.FINAL


def horizon(coverage: Coverage, seen: SeenTimes, lateness: timedelta, is_live: bool) -> Horizon:
    """`is_live` says that the batch reads the very records that the stream does."""
    if seen.last is None:  # every record is in the future
        return Horizon(-_FOREVER, -_FOREVER, Standing.OPEN)
    # Late records make a log seem to begin earlier, and to be whole for longer, than it is.
    margin = lateness // _MICROSECOND if coverage.is_log else 0
    # A partition with nothing left may have held records of any window.
    whole_from = max(_FOREVER if first is None else first + margin for first in seen.firsts)
    whole_until = seen.last - margin
    # Event times alone would let a single stray record move the cut.
    if coverage.since:
        whole_from = max(whole_from, micros(coverage.since))
    if coverage.until:
        whole_until = min(whole_until, micros(coverage.until - lateness))
    if not (coverage.is_log and is_live) or coverage.is_selection:
        return Horizon(whole_from, whole_until, Standing.PARTIAL)
    # The batch has seen all that the stream has, so an open window goes to whichever of them looked last.
    return Horizon(whole_from if coverage.lost else -_FOREVER, whole_until, Standing.OPEN)


def micros(moment: datetime) -> int:
    return (moment - datetime.fromtimestamp(0, UTC)) // _MICROSECOND
