"""Gives each record the segment that it belongs to."""

from collections.abc import Collection

from pyspark.sql import Column
from pyspark.sql import functions as F

from twinspark.compile.flow import Flow
from twinspark.compile.identity import time_of
from twinspark.model.days import Dating
from twinspark.model.segment import FIRST_DAY, LAST_DAY, NO_DAY
from twinspark.model.stretches import STRETCHES_FROM
from twinspark.spark.hidden_columns import DATED_AT, DAY, DROPPED_BY, ORIGIN, SEGMENT


def day_of(time: Column, zone: str) -> Column:
    moment = F.timestamp_micros(time)
    day = F.unix_date((moment if zone == "UTC" else F.from_utc_timestamp(moment, zone)).cast("date"))
    return F.when(time.isNull(), NO_DAY).otherwise(F.least(F.greatest(day, F.lit(FIRST_DAY)), F.lit(LAST_DAY)))


def is_among(days: Collection[int], name: str = DAY) -> Column:
    """As text, since each of pyspark's literals takes a call to the JVM."""
    return F.expr(f"{name} IN ({', '.join(map(str, sorted(days)))})") if days else F.lit(False)


def add_days(flow: Flow, dating: Dating) -> None:
    time = time_of(flow.frame, dating.time, dating.zone, dating.formats)
    if dating.time is None and dating.stretch:
        time = F.unix_micros(F.col(ORIGIN)["timestamp"])
    flow.frame = flow.frame.withColumn(DATED_AT, time).withColumn(DAY, day_of(F.col(DATED_AT), dating.zone))


def skip_days(flow: Flow, dating: Dating) -> None:
    """A row that is dropped already stays, to be accounted for."""
    flow.is_dated = True
    if dating.skipped and DAY in flow.frame.columns:
        is_dropped = F.col(DROPPED_BY).isNotNull() if DROPPED_BY in flow.frame.columns else F.lit(False)
        flow.frame = flow.frame.where(is_dropped | ~is_among(dating.skipped))


def segment_columns(flow: Flow) -> list[Column]:
    """Those of SEGMENT. None where the run stores no segments, or a function has lost track of them."""
    dating = flow.constraints.dating
    if dating is None or DAY not in flow.frame.columns or (dating.stretch and flow.origin_lost_in):
        return []
    partition, offset = F.lit(None).cast("int"), F.lit(None).cast("long")
    if dating.stretch:
        partition, offset = F.col(ORIGIN)["partition"], F.col(ORIGIN)["offset"]
        offset = F.when(offset < STRETCHES_FROM, offset).otherwise(offset - offset % dating.stretch)
    return [value.alias(name) for name, value in zip(SEGMENT, (F.col(DAY), partition, offset), strict=True)]
