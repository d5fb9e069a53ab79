"""A row's standing: whether a run has seen all the records that the row depends on."""

import enum
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from twinspark.model.coverage import FOREVER, MICROSECOND, Coverage, SeenTimes, micros


class Standing(enum.IntEnum):
    """From the strongest claim on a row to the weakest."""

    FINAL = 0  # a batch's cleansed row or closed window
    OPEN = 1  # what a stream writes, and any result that later records can change
    PARTIAL = 2  # a window of which the run has seen less than another run may have


@dataclass(frozen=True)
class Horizon:
    """The stretch of event time, in microseconds, in which a batch has seen every record."""

    whole_from: int
    whole_until: int
    past_the_end: Standing  # of a window that ends after that stretch
    open_is_whole: bool = False  # such a window lacks nothing, wherever it starts

    @property
    def may_be_partial(self) -> bool:
        return self.whole_from > -FOREVER or self.past_the_end == Standing.PARTIAL

    def standing(self, start: int, end: int) -> Standing:
        is_open = end > self.whole_until
        if start < self.whole_from and not (is_open and self.open_is_whole):
            return Standing.PARTIAL
        return self.past_the_end if is_open else Standing.FINAL


def horizon(coverage: Coverage, seen: SeenTimes, lateness: timedelta, is_live: bool, has_stream: bool) -> Horizon:
    """`is_live` says that the batch reads the very records that a stream does, or would."""
    if seen.last is None:  # there is no record, or every one is in the future
        return Horizon(FOREVER if coverage.lost else -FOREVER, -FOREVER, Standing.OPEN)
    is_twin = coverage.is_log and is_live and not coverage.is_selection
    # A window is closed only once a record for it would be late.
    whole_until = seen.last - (lateness // MICROSECOND if coverage.is_log or has_stream else 0)
    if coverage.until:
        whole_until = min(whole_until, micros(coverage.until - lateness))
    # A twin has seen all that the stream has, so an open window goes to whichever of them looked last.
    past_the_end = Standing.OPEN if is_twin else Standing.PARTIAL
    return Horizon(whole_from(coverage, seen, lateness, is_twin), whole_until, past_the_end)


def vouched_for(seen: Horizon, start: int, end: int, long_ago: datetime, has_stream: bool) -> Horizon:
    """For a backfill, whose user says that the source has all of a range, even where its records begin or end.

    Only windows that ended `long_ago` are closed by that word, and none that a stream may still be adding to.
    """
    whole_until = seen.whole_until if has_stream else max(seen.whole_until, min(end, micros(long_ago)))
    return replace(seen, whole_from=min(seen.whole_from, start), whole_until=whole_until)


def whole_from(coverage: Coverage, seen: SeenTimes, lateness: timedelta, begins_at_the_beginning: bool) -> int:
    """The event time from which the source lacks no record."""
    # Late records make a log seem to begin earlier than it does.
    margin = lateness // MICROSECOND if coverage.is_log else 0
    bounds = [-FOREVER if begins_at_the_beginning or seen.first is None else seen.first + margin]
    if coverage.since:
        bounds.append(micros(coverage.since))
    for partition in coverage.lost:
        first, arrived = seen.first_in.get(partition), coverage.lost_arrived_by.get(partition)
        # Event times alone would let one stray record move the cut. With no clue, any window may have lost records.
        clues = [*([] if first is None else [first + margin]), *([micros(arrived)] if arrived else [])]
        bounds.append(min(max(clues, default=FOREVER), coverage.lost_before.get(partition, FOREVER)))
    return max(bounds)
