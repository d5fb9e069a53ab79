"""The stored rows of which a batch knows all, and so may remove."""

from dataclasses import replace

from pyspark.sql.types import DateType, TimestampNTZType, TimestampType

from twinspark.compile.compiler import Compiled
from twinspark.model.coverage import FOREVER
from twinspark.model.ownership import Scope
from twinspark.run.batch.backfill import TimeRange
from twinspark.run.batch.compute import Recomputed

_ZONES = 14 * 3600 * 10**6  # how far a local time may be from UTC


def scope_of(whole: Recomputed, only: TimeRange | None, time: str | None, is_live_alone: bool = False) -> Scope | str:
    """The rows of which the run knows all, or else why it cannot tell that of any."""
    coverage, kind = whole.coverage, whole.plan.grain.kind
    column = time or _likely_time(whole.plan)
    scope = Scope(
        coverage.cut_at,
        column,
        is_time_guessed=time is None,
        only_batch_rows=not whole.is_twin,
        is_log=whole.inputs[0].coverage.is_log,
    )
    if is_live_alone or (whole.joint and whole.joint.gap):
        return "the batch reads only a part of the records"
    if (
        kind in ("records", "totals")
        and (coverage.lost or (coverage.is_selection and kind == "records"))
        and not whole.joint
    ):
        return f"{whole.inputs[-1].reader.label} is not read from its beginning to its end"
    start, end = -FOREVER, FOREVER
    if kind in ("windows", "filled"):
        horizon = whole.horizon()
        # A user who names a range vouches that a table has all of it.
        if not (only and not whole.inputs[0].coverage.is_log):
            start = min(horizon.whole_from, horizon.whole_until) if horizon.open_is_whole else horizon.whole_from
            end = FOREVER if whole.is_twin and coverage.is_log and not coverage.until else horizon.whole_until
    if only:
        start, end = max(start, only.start), min(end, only.end)
    if time is None:  # a step may have made a local date of a window's start
        start, end = start if start == -FOREVER else start + _ZONES, end if end == FOREVER else end - _ZONES
    return replace(scope, start=start, end=end)


def _likely_time(plan: Compiled) -> str | None:
    """A result that has no known event time may still lose its oldest rows to a purge."""
    fields = [each for each in plan.frame.schema if each.name in plan.columns and each.name not in plan.grain.changing]
    times = (
        each.name
        for kind in (TimestampType | TimestampNTZType, DateType)
        for each in fields
        if isinstance(each.dataType, kind)
    )
    return next(times, None)
