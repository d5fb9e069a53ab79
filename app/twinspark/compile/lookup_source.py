"""Reads the other side of a lookup: its keys, the time from which each row is in force, and its values."""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DataType, StringType

from twinspark.compile.apply import apply_steps
from twinspark.compile.constraints import Constraints
from twinspark.compile.dating import day_of
from twinspark.compile.event_time import as_timestamp
from twinspark.compile.flow import Flow
from twinspark.compile.keys import KEY_COLUMN, reads_key
from twinspark.compile.snapshots import LookedUp, Snapshot, Snapshots
from twinspark.compile.strict import failing_on_bad_records
from twinspark.config.settings import Settings
from twinspark.model.coverage import FOREVER
from twinspark.model.pipeline import is_change_log
from twinspark.model.source import ReadRequest, Source
from twinspark.spark.expressions import hash_of, is_nested, numbered_from_newest, sum_of_hashes, to_json
from twinspark.spark.hidden_columns import ORIGIN

FROM = "__from"
_BYTES_OF_A_VALUE = 16


def key_name(position: int) -> str:
    return f"__key{position}"


def value_name(position: int) -> str:
    return f"__value{position}"


@dataclass(frozen=True)
class Wanted:
    keys: tuple[str, ...]
    time: str | None
    zone: str
    columns: tuple[str, ...] | None  # by default, all the others


def take_snapshot(spark: SparkSession, source: Source, wanted: Wanted, settings: Settings) -> Snapshot:
    reader = source.open_reader(settings)
    # A key's earlier records are its earlier rates, unless they are a table's rows before an update.
    keeps_versions = wanted.time and not is_change_log(reader.source)
    records = reader.read(spark, ReadRequest(changes="undeleted" if keeps_versions else "latest"))
    flow = Flow(failing_on_bad_records(reader, records), Constraints(snapshots=Snapshots(settings)), None)
    flow.owner, flow.ciphertext = reader.label, set(reader.encrypted_fields())
    is_named = any(name.partition(".")[0] == KEY_COLUMN for name in (*wanted.keys, *(wanted.columns or ())))
    place = reader.place_columns(flow.frame) if is_named or any(map(reads_key, reader.steps)) else {}
    if KEY_COLUMN in place.keys() - flow.columns:
        flow.frame = flow.frame.withColumn(KEY_COLUMN, place[KEY_COLUMN])
    list(apply_steps(flow, reader.steps, f"{reader.label}, step"))
    flow.step = f"the lookup in {reader.label}"

    keys, time = [flow.field(name) for name in wanted.keys], flow.field(wanted.time) if wanted.time else None
    others = [name for name in flow.columns if flow.field(name) not in (*keys, time)]
    fields = [flow.field(name) for name in (others if wanted.columns is None else wanted.columns)]
    flow.refuse_ciphertext(flow.ciphertext & {".".join(key.path) for key in keys})
    start = F.unix_micros(as_timestamp(flow, time, [], wanted.zone, optional=False)) if time else F.lit(0).cast("long")
    frame = flow.frame
    coverage = reader.coverage()
    if coverage.is_log and ORIGIN in frame.columns:
        frame = _latest(frame, [*(key.value for key in keys), start])
    values = {value_name(position): each for position, each in enumerate(fields)}
    rows = frame.select(
        *(key.value.alias(key_name(position)) for position, key in enumerate(keys)),
        start.alias(FROM),
        *(each.value.alias(name) for name, each in values.items()),
    ).localCheckpoint(eager=False)

    plain = [to_json(F.col(each.name)) if is_nested(each.dataType) else F.col(each.name) for each in rows.schema]
    measured = rows.agg(
        F.count(F.lit(1)),
        F.approx_count_distinct(F.xxhash64(*plain[: len(keys)]), 0.2),
        F.sum(sum((_size(value, each.dataType) for value, each in zip(plain, rows.schema, strict=True)), F.lit(0))),
        F.min(FROM),
        F.max(FROM),
        sum_of_hashes(hash_of(rows)),
    ).collect()[0]
    row_count, key_count, byte_count, first, last, digest = (value or 0 for value in measured)
    names = [each.name for each in fields]
    identity = (rows.schema.simpleString(), *names, row_count, digest)
    is_cut = bool(coverage.lost) and not reader.may_be_compacted()
    return Snapshot(reader.label, rows, names, identity, row_count, max(1, key_count), byte_count, first, last, is_cut)


def digest_until(lookups: Sequence[LookedUp], time: int) -> str:
    """Of the rows that the records until then could meet."""
    rows = (each.snapshot.rows for each in lookups if each.decides != "totals")
    return " ".join(
        str(each.where(F.col(FROM) <= time).agg(sum_of_hashes(hash_of(each))).collect()[0][0]) for each in rows
    )


def digests_by_day(snapshot: Snapshot, zone: str) -> Callable[[int], int]:
    """For any day, a digest of the rows that are in force during it."""
    rows = snapshot.rows
    in_order = Window.partitionBy(*(name for name in rows.columns if name.startswith("__key"))).orderBy(FROM)
    last = F.greatest(F.col(FROM), F.lead(FROM, 1, FOREVER // 16).over(in_order) - 1)
    spans = rows.select(hash_of(rows).alias("hash"), FROM, last.alias("last"))
    days = spans.groupBy(day_of(F.col(FROM), zone), day_of(F.col("last"), zone))
    found = days.agg(sum_of_hashes(F.col("hash"))).collect()
    changes: Counter[int] = Counter()
    for first_day, last_day, digest in found:
        changes[first_day] += int(digest)
        changes[last_day + 1] -= int(digest)
    starts = sorted(changes)
    sums = [0, *itertools.accumulate(changes[day] for day in starts)]
    return lambda day: sums[bisect.bisect_right(starts, day)]


def _latest(frame: DataFrame, key: list[Column]) -> DataFrame:
    """In a log, a later record replaces an earlier one. Two that differ in their own keys are two candidates."""
    return numbered_from_newest(frame, [F.col(ORIGIN)["key"], *key], "__position").where("__position = 1")


def _size(value: Column, kind: DataType) -> Column:
    has_length = is_nested(kind) or isinstance(kind, StringType | BinaryType)
    return F.coalesce(F.octet_length(value), F.lit(0)) + _BYTES_OF_A_VALUE if has_length else F.lit(_BYTES_OF_A_VALUE)
