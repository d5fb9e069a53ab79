"""The event time that windows, de-duplication and matching go by."""

import re

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, StringType, TimestampNTZType, TimestampType

from twinspark.compile.fields import Field
from twinspark.compile.flow import Flow
from twinspark.errors import DataError
from twinspark.model.coverage import MICROSECOND
from twinspark.spark.expressions import failure, text_of
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, PERIOD, TIME
from twinspark.spark.versions.functions import try_cast

_RETRY_AT = "__retry_at"

# Spark's cast alone would also take "2025", and "10:00" as a time today.
_ISO_DATE = r"^\s*\d{4}-\d\d-\d\d"
_ISO_OFFSET = r"\d:\d\d(\.\d+)?\s*([A-Za-z]|[+-]\d)"
PARTITION_GROUPS = 16  # a measure for each of hundreds of partitions would slow the scan


def as_timestamp(flow: Flow, field: Field, formats: list[str], zone: str, optional: bool) -> Column:
    if not isinstance(field.type, TimestampType | TimestampNTZType | DateType | StringType) and not formats:
        flow.fail(
            f'"{field.name}" is {field.type.simpleString()}, not a time.\n'
            f'If it counts milliseconds: steps.derive("{field.name}", "timestamp_millis({field.name})")'
        )
    text = F.trim(field.value.cast("string"))
    is_empty = text.isNull() | (text == "")
    if isinstance(field.type, TimestampType):
        moment, is_empty, problem = field.value, field.value.isNull(), F.lit(None).cast("string")
    else:
        is_text = not isinstance(field.type, TimestampNTZType | DateType)
        readings = [_with_format(text, pattern) for pattern in formats] if formats and is_text else [_as_iso(text)]
        moment = F.coalesce(
            *(F.when(is_local, _in_zone(parsed, zone)).otherwise(parsed) for parsed, is_local in readings)
        )
        was_skipped = F.coalesce(*(parsed for parsed, _ in readings)).isNotNull()
        expected = " or ".join(formats) or "an ISO time"
        why = F.when(was_skipped, f"which never was a time in {zone}").otherwise(f"which is not {expected}")
        problem = F.when(moment.isNull(), F.concat(text_of(f'{field.name} is "', text, '", '), why))
    flow.reject_where(F.when(is_empty, None if optional else f"{field.name} is empty").otherwise(problem))
    return moment


def _with_format(text: Column, pattern: str) -> tuple[Column, Column]:
    """The text as a time in UTC, and whether it is really a local time."""
    has_offset = re.search("[XxZzOV]", re.sub("'[^']*'", "", pattern))
    return F.try_to_timestamp(text, F.lit(pattern)), F.lit(not has_offset)


def _as_iso(text: Column) -> tuple[Column, Column]:
    return F.when(text.rlike(_ISO_DATE), try_cast(text, "timestamp")), ~text.rlike(_ISO_OFFSET)


def _in_zone(wall_clock: Column, zone: str) -> Column:
    if zone == "UTC":
        return wall_clock
    moment = F.to_utc_timestamp(wall_clock, zone)
    return F.when(F.from_utc_timestamp(moment, zone) == wall_clock, moment)


def use_event_time(
    flow: Flow, name: str, zone: str = "UTC", measure_range: bool = False, is_late: Column | None = None
) -> None:
    """Puts a column into TIME, removes the dropped rows, and gives a stream its watermark."""
    field = flow.field(name)
    flow.assign(TIME, as_timestamp(flow, field, [], flow.zones.get(name.lower(), zone), optional=False), field.path[:1])
    time, flow.event_time = F.col(TIME), field.name
    check_period(flow, field.name, time)
    measures: dict[str, Column] = {}
    if flow.constraints.timing.max_future is not None:
        # One such record would move the watermark past every record that is yet to come.
        now = F.lit(flow.constraints.timing.replay_of) if flow.constraints.timing.replay_of else F.current_timestamp()
        horizon = _as_data(flow, now + F.lit(flow.constraints.timing.max_future))
        flow.reject_where(F.when(time > horizon, text_of(f"{name} is ", time, ", which is in the future")))
        early_by = flow.constraints.timing.max_future // MICROSECOND
        # Spark 3.5 observes no expression that has the micro-batch's time in it.
        flow.frame = flow.frame.withColumn(_RETRY_AT, F.when(time > horizon, F.unix_micros(time) - early_by))
        measures["retry_at"] = F.min(_RETRY_AT)
    if is_late is not None:  # for a stream that goes on from a baseline, whose watermark Spark does not know
        flow.keep_where(~is_late, "late")
    measures |= {} if flow.is_stream else _range_of_time(flow, "window" if measure_range else "event")
    flow.remove_dropped(**measures)
    flow.frame = flow.frame.drop(_RETRY_AT)
    if not flow.is_stream:
        return
    if flow.watermark is None:
        flow.frame = flow.frame.withWatermark(TIME, f"{int(flow.constraints.timing.lateness.total_seconds())} seconds")
        flow.watermark = (field.name, flow.frame.schema[TIME].metadata)
    elif flow.watermark[0] != field.name:
        flow.refuse_in_stream(f'a stream has one event time, and an earlier step has chosen "{flow.watermark[0]}".')
    else:
        flow.frame = flow.frame.withMetadata(TIME, flow.watermark[1])


def _as_data(flow: Flow, moment: Column) -> Column:
    """Spark writes a constant into the code that it generates, so a batch with a new time would be compiled anew.

    An array is passed to that code instead, as long as the index is not constant. That does not help a stream, whose
    time Spark puts in too late to make a constant array of it.
    """
    return moment if flow.is_stream else F.array(moment, moment)[F.col(TIME).isNull().cast("int")]


def check_period(flow: Flow, name: str, time: Column) -> None:
    """Folders are skipped on the user's word that they go by event time. The rows that are read must bear that out."""
    if PERIOD in flow.frame.columns:
        is_outside = ~F.unix_micros(time).between(F.col(PERIOD)[0], F.col(PERIOD)[1])
        advice = ", which is not its folder's date, so a backfill cannot skip folders.\nLeave partition_by= out."
        refusal = failure(DataError, text_of(f"{flow.step}: a record's {name} is ", time, advice))
        flow.frame = flow.frame.where(F.when(is_outside, refusal.cast("boolean")).otherwise(True))


def _range_of_time(flow: Flow, prefix: str) -> dict[str, Column]:
    """Measures the first and last event time, in microseconds."""
    micros = F.unix_micros(F.col(TIME))
    if DROPPED_BY in flow.frame.columns:
        micros = F.when(F.col(DROPPED_BY).isNull(), micros)
    # Where no rule rejects it, one time in the future would make every open window look closed.
    is_past = F.col(TIME) <= _as_data(flow, F.current_timestamp())
    measures = {f"{prefix}_first": F.min(micros), f"{prefix}_last": F.max(F.when(is_past, micros))}
    if ORIGIN in flow.frame.columns:
        for partition in flow.constraints.measuring.first_in:
            measures[f"{prefix}_first_{partition}"] = F.min(F.when(F.col(ORIGIN)["partition"] == partition, micros))
        for group in {partition % PARTITION_GROUPS for partition in flow.constraints.measuring.newest_in}:
            is_in_group = F.col(ORIGIN)["partition"] % PARTITION_GROUPS == group
            measures[f"{prefix}_newest_{group}"] = F.max(F.when(is_in_group, micros))
    return measures
