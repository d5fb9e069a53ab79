"""The stored rows of which a batch knows all, and so may remove."""

from dataclasses import replace
from datetime import datetime

from pyspark.sql.types import DateType, TimestampNTZType, TimestampType

from twinspark.compile.compiler import Compiled
from twinspark.model.coverage import FOREVER
from twinspark.model.ownership import Scope
from twinspark.model.segment import TimeRange, day_at, times_of
from twinspark.run.batch.compute import Computation

_ZONES = 14 * 3600 * 10**6  # how far a local time may be from UTC


def scope_of(computed: Computation, time: str | None, cut_at: datetime) -> Scope | str:
    """The rows of which the run knows all, or else why it cannot tell that of any."""
    plan, coverage, kind, only = computed.plan, computed.coverage, computed.summary.rows_are, computed.asked.only
    is_log = computed.first_coverage.is_log
    scope = Scope(
        cut_at,
        time or likely_time(computed.compiled),
        is_time_guessed=time is None,
        only_batch_rows=not plan.has_all_layers,
        is_log=is_log,
    )
    if (computed.sources.history is None and not plan.has_all_layers) or (plan.matches and plan.gaps):
        return "the batch reads only a part of the records"
    is_cut = (plan.gaps if computed.reuse else coverage.lost and not plan.baseline) or (
        coverage.is_selection and kind == "records"
    )
    if kind in ("records", "totals") and is_cut and not plan.matches:
        return f"{computed.inputs[-1].reader.label} is not read from its beginning to its end"
    start, end = -FOREVER, FOREVER
    if kind in ("windows", "filled") and not (only and not is_log):  # a range says that a table has all of it
        start = plan.whole_times.start
        end = FOREVER if plan.has_all_layers and coverage.is_log and not coverage.until else plan.closed_until
        if plan.matches and not is_log and (began := computed.match and computed.match.found.history_times):
            start = start if computed.sources.earlier else max(start, began.start)  # it may have been purged before
    stored = computed.reuse.stored if computed.reuse else None
    reached = stored.listed.reached.values() if stored and stored.listed else ()
    if firsts := [each.first_in_window for each in reached if each.first_in_window is not None]:
        zone = computed.summary.zone
        scope = replace(scope, stored_from=(times_of([day_at(min(firsts), zone)], zone) or TimeRange()).start)
    elif computed.sources.days and not (plan.matches or only) and kind == "windows":  # it may have been cut short
        end = min(end, computed.reached["history"].last_in_window or -FOREVER)
    if only:
        start, end = max(start, only.start), min(end, only.end)
    if time is None:  # a step may have made a local date of a window's start
        start, end = start if start == -FOREVER else start + _ZONES, end if end == FOREVER else end - _ZONES
    return replace(scope, start=start, end=end)


def likely_time(plan: Compiled) -> str | None:
    """A result that has no known event time may still lose its oldest rows to a purge."""
    fields = [each for each in plan.frame.schema if each.name in plan.columns and each.name not in plan.grain.changing]
    times = (
        each.name
        for kind in (TimestampType | TimestampNTZType, DateType)
        for each in fields
        if isinstance(each.dataType, kind)
    )
    return next(times, None)
