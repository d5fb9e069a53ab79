"""A batch over a range of event time."""

from collections.abc import Sequence
from datetime import datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twinspark.compile.compiler import Compiled
from twinspark.compile.fields import find_field
from twinspark.compile.summary import zone_of_windows
from twinspark.config.notices import warn
from twinspark.errors import UsageError
from twinspark.model.coverage import FOREVER, micros
from twinspark.model.segment import TimeRange
from twinspark.model.source import Transform
from twinspark.model.units import parse_moment
from twinspark.run.write.ranking import window_bounds


def parse_range(
    since: datetime | str | None, until: datetime | str | None, steps: Sequence[Transform]
) -> TimeRange | None:
    """A time with no offset is in the zone of the steps' windows, so that a date names one day of them."""
    zone = zone_of_windows(steps)
    start = micros(parse_moment(since, zone)) if since else -FOREVER
    end = micros(parse_moment(until, zone)) if until else FOREVER
    if start >= end:
        raise UsageError(f"since ({since}) is not before until ({until}).")
    return TimeRange(start, end) if since or until else None


def widened(only: TimeRange, plan: Compiled) -> TimeRange:
    """To whole windows."""
    if plan.grain.kind == "totals":
        raise UsageError(
            "an all-time total has no range to recompute.\n"
            "Run the batch without --since and --until. It takes in every correction to history."
        )
    if plan.window_of is None:
        return only
    ends = {"start": only.start, "end": only.end - 1}
    bounds = (
        F.unix_micros(plan.window_of(F.timestamp_micros(F.lit(time)))[which])
        if abs(time) < FOREVER - 1
        else F.lit(getattr(only, which))
        for which, time in ends.items()
    )
    whole = TimeRange(*plan.frame.sparkSession.range(1).select(*bounds).collect()[0])
    if whole != only:
        warn("range-widened", f"the range cuts a window in two, so it is widened to run {whole}.")
    return whole


def time_column(plan: Compiled, given: str | None) -> str | None:
    """The result's column that says which time a row is of."""
    name = plan.grain.window_start if plan.grain.is_aggregate else given or plan.event_time
    known = {column.lower(): column for column in plan.columns}
    if given and plan.grain.is_aggregate and given.lower() != (plan.event_time or "").lower():
        raise UsageError("an aggregate goes by the time of its windows, so it takes no --time.")
    if given and not plan.grain.is_aggregate:
        find_field(plan.frame.schema, given, "the result")
    return known.get((name or "").lower())


def rows_in(only: TimeRange, plan: Compiled, frame: DataFrame, time: str | None) -> DataFrame:
    """`frame` has the plan's columns, and WINDOW if it has windows."""
    if plan.grain.is_aggregate:
        return frame.where(only.overlaps(*window_bounds()))
    if time is None:
        raise UsageError(
            "--since and --until go by event time, and the result has no column of it.\nName one with --time."
        )
    return frame.where(F.unix_micros(frame[time].cast("timestamp")).between(only.start, only.end - 1))
