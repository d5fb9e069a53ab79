"""Adds columns from exactly one row of another source."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, Literal

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.compile.event_time import as_timestamp
from twinspark.compile.fields import Field
from twinspark.compile.flow import Flow
from twinspark.compile.lookup_source import FROM, Wanted, key_name, take_snapshot, value_name
from twinspark.compile.partials import wider
from twinspark.compile.snapshots import LookedUp, Snapshot, Snapshots
from twinspark.compile.step import Trait, step_that
from twinspark.compile.values import MONEY, convert
from twinspark.errors import DataError, SchemaError
from twinspark.model.coverage import FOREVER
from twinspark.model.source import Source
from twinspark.model.units import Names, as_list, check_time_zone, parse_duration
from twinspark.spark.expressions import failure, text_of
from twinspark.spark.hidden_columns import DROPPED_BY

_UNTIL, _SLICE, _HAS_RIVAL = "__until", "__slice", "__has_rival"
_BROADCAST_BYTES = 64 * 1024 * 1024
_ROWS_IN_A_SLICE = 4


def _added(given: Mapping[str, Any]) -> list[str]:
    """Without `columns`, only the source can tell."""
    named = (each.partition(":") for each in as_list(given.get("columns") or ()))
    return [column for name, _, new in named for column in ([new] if new else [name, name.replace(".", "_")])]


@step_that(Trait.PASSES_OVER_ROWS, writes=_added)
def lookup(
    flow: Flow,
    source: Source,
    *,
    on: Names | Mapping[str, str],
    columns: Names | None = None,
    as_of: tuple[str, str] | None = None,
    missing: Literal["reject", "keep", "drop"] = "reject",
    refresh: str = "1 minute",
    zone: str = "UTC",
) -> None:
    """Adds `columns` from the one row of `source` that has the record's values of `on`. Two such rows fail the run.

    `on={"merchant_id": "id"}` pairs columns of different names, and `columns=["name:merchant"]` renames one. With
    `as_of=("paid_at", "valid_from")`, the row is the latest that is not after the record's time; a date or a time with
    no offset is in `zone`. A record with no match is rejected, unless `missing` says to keep it with nulls or to drop
    it. A stream reads the source again every `refresh`.
    """
    if not isinstance(source, Source):
        flow.fail("it takes a JdbcTable, Files, a Topic or another Source.")
    if missing not in ("reject", "keep", "drop"):
        flow.fail(f'missing= is "reject", "keep" or "drop", and not "{missing}".')
    if as_of is not None and (isinstance(as_of, str) or len(as_of) != 2):
        flow.fail('as_of= names the time of the record and that of the other row: as_of=("paid_at", "valid_from")')
    if zone != "UTC" and as_of is None:
        flow.fail("zone= is only for the times of as_of=.")
    pairs = dict(on) if isinstance(on, Mapping) else {name: name for name in as_list(on)}
    if not pairs:
        flow.fail("on= names the columns to match by.")
    keys, time = [flow.field(name) for name in pairs], flow.field(as_of[0]) if as_of else None
    given = None if columns is None else [each.partition(":") for each in as_list(columns)]
    wanted = Wanted(
        tuple(pairs.values()),
        as_of[1] if as_of else None,
        check_time_zone(zone),
        None if given is None else tuple(name for name, _, _ in given),
    )
    read = functools.partial(take_snapshot, flow.frame.sparkSession, source, wanted)
    snapshot = (flow.constraints.snapshots or Snapshots()).get((id(source), wanted), read, parse_duration(refresh))
    if snapshot.has_lost_rows and missing != "reject":
        flow.fail(
            f'{snapshot.label} has lost its beginning, so with missing="{missing}" a record whose row is gone would be '
            'taken for one that has none.\nUse missing="reject", or a source that keeps its rows.'
        )
    names = [(given and given[position][2]) or name for position, name in enumerate(snapshot.names)]
    taken = [name.lower() for name in (*flow.columns, *names)]
    if clash := next((name for name in names if taken.count(name.lower()) > 1), None):
        flow.fail(f'the rows have a column "{clash}" already. Give it another name: columns=["{clash}:other_name"]')

    inputs = [each.path[0] for each in (*keys, time) if each]
    moment = F.unix_micros(as_timestamp(flow, time, [], zone, optional=False)) if time else F.lit(0)
    flow.lookups.append(_use_of(flow, snapshot, time, zone))
    _join(flow, snapshot, keys, moment)
    _judge(flow, snapshot, keys, time, missing, inputs)
    for position, name in enumerate(names):
        flow.assign(name, F.col(value_name(position)), inputs)
    flow.frame = flow.frame.drop(*snapshot.rows.columns, _UNTIL, _SLICE, _HAS_RIVAL)


def _use_of(flow: Flow, snapshot: Snapshot, time: Field | None, zone: str) -> LookedUp:
    dating = flow.constraints.dating
    if flow.grain.is_aggregate or not (dating and flow.is_dated):
        return LookedUp(snapshot, "totals" if flow.grain.is_aggregate else "days")
    is_days_time = time and not dating.is_guessed and ".".join(time.path).lower() == str(dating.time).lower()
    is_read_alike = time and (zone == dating.zone or isinstance(time.type, T.TimestampType))
    return LookedUp(snapshot, "its days" if is_days_time and is_read_alike else "results")


def _join(flow: Flow, snapshot: Snapshot, keys: list[Field], moment: Column) -> None:
    """Each row is in force until the next of its key, so a record meets one at most, and none is ever multiplied.

    Time is cut into slices, which are joined on like a key. A record is then compared with a few rows, not all.
    """
    slices = max(1, snapshot.row_count // snapshot.key_count // _ROWS_IN_A_SLICE)
    length = (snapshot.last - snapshot.first) // slices + 1

    def slice_of(time: Column) -> Column:
        since_first = F.greatest(time, F.lit(snapshot.first)) - snapshot.first
        return F.least(F.call_function("div", since_first, F.lit(length)), F.lit(slices - 1)).cast("long")

    rows, conditions, our_keys = snapshot.rows, [moment >= F.col(FROM), moment < F.col(_UNTIL)], []
    for position, ours in enumerate(keys):
        theirs = Field((key_name(position),), rows.schema[key_name(position)].dataType)
        kind = _common_type(flow, ours, theirs, snapshot.label)
        rows = rows.withColumn(theirs.name, convert(theirs, kind))
        our_keys.append(convert(ours, kind))
        conditions.append(our_keys[-1].between(theirs.value, theirs.value))  # with =, Spark would join on it
    their_keys = [key_name(position) for position in range(len(keys))]
    in_order = Window.partitionBy(*their_keys).orderBy(FROM)
    bounds = {_UNTIL: F.lead(FROM, 1, FOREVER).over(in_order), _HAS_RIVAL: F.lag(FROM).over(in_order) == F.col(FROM)}
    rows = rows.withColumns(bounds).where(F.col(FROM) < F.col(_UNTIL))
    rows = rows.withColumn(_SLICE, F.explode(F.sequence(slice_of(F.col(FROM)), slice_of(F.col(_UNTIL) - 1))))
    # Spark's table for one whole number is far quicker than that for several values. One key's slices never collide.
    rows = rows.withColumn(_SLICE, F.xxhash64(*their_keys, _SLICE))
    conditions.append(F.xxhash64(*our_keys, slice_of(moment)) == F.col(_SLICE))
    if flow.is_stream:  # or each micro-batch would sort them again
        rows = rows.localCheckpoint()
    flow.frame = flow.frame.join(_placed(rows, snapshot), functools.reduce(operator.and_, conditions), "left")


def _placed(rows: DataFrame, snapshot: Snapshot) -> DataFrame:
    may_broadcast = rows.sparkSession.conf.get("spark.sql.autoBroadcastJoinThreshold") != "-1"
    return rows.hint("broadcast" if may_broadcast and snapshot.byte_count <= _BROADCAST_BYTES else "merge")


def _common_type(flow: Flow, ours: Field, theirs: Field, label: str) -> T.DataType:
    """Text is read as the other side's type, since a CSV file or a JSON topic may have only text."""
    kinds = [each.type for each in (ours, theirs) if not isinstance(each.type, T.StringType)]
    if len(kinds) < 2:
        return next((MONEY if isinstance(kind, T.NumericType) else kind for kind in kinds), T.StringType())
    try:
        return wider(ours.name, *kinds)
    except SchemaError:
        flow.fail(
            f'"{ours.name}" is {ours.type.simpleString()}, but its match in {label} is {theirs.type.simpleString()}.\n'
            "Cast one of them in a step."
        )


def _judge(
    flow: Flow, snapshot: Snapshot, keys: list[Field], time: Field | None, missing: str, inputs: list[str]
) -> None:
    values = [part for key in keys for part in ('", "', key.value)][1:]
    key = text_of(f'{", ".join(key.name for key in keys)} is "', *values, '"')
    has_rival = F.col(_HAS_RIVAL)
    if DROPPED_BY in flow.frame.columns:
        has_rival &= F.col(DROPPED_BY).isNull()
    since = text_of(" that are in force from ", F.timestamp_micros(FROM)) if time else F.lit("")
    advice = ".\nRemove all but one, or add a column to on=."
    message = F.concat(
        F.lit(f"{flow.step}: "), key, F.lit(f", for which {snapshot.label} has several rows"), since, F.lit(advice)
    )
    flow.frame = flow.frame.where(F.when(has_rival, failure(DataError, message).cast("boolean")).otherwise(True))
    if missing != "keep":
        flow.refuse_taking_back(inputs)
    if missing == "drop":
        flow.keep_where(F.col(FROM).isNotNull())
    elif missing == "reject":
        when = f" in force at {time.name}" if time else ""
        reason = F.concat(key, F.lit(f", for which {snapshot.label} has no row{when}"))
        flow.reject_where(F.when(F.col(FROM).isNull(), reason))
