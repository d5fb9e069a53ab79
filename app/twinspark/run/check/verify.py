"""Runs a pipeline as a batch and as a real stream over the same records, and compares the results."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType, NumericType, StructField

from twinspark.compile.compiler import Compiled, compile_steps, prepare_keys
from twinspark.compile.constraints import constraints_for
from twinspark.compile.presums import presum_for
from twinspark.compile.snapshots import Snapshots
from twinspark.compile.summary import summarize
from twinspark.config.settings import Settings
from twinspark.display.html import table_html
from twinspark.errors import PipelineError
from twinspark.model.counts import Counts
from twinspark.model.coverage import Offsets
from twinspark.model.pipeline import Pipeline
from twinspark.model.sink import Writer
from twinspark.model.source import ReadRequest
from twinspark.model.tally import Readings
from twinspark.run.opened import live_source
from twinspark.run.refusals import judge_readings
from twinspark.run.result import SHOWN_ROWS
from twinspark.run.stream.micro_batches import MicroBatches
from twinspark.run.write.duplicate_keys import refuse_duplicate_key
from twinspark.run.write.sinks import Sinks
from twinspark.spark.errors import translated_errors
from twinspark.spark.expressions import column, columns, to_json, union
from twinspark.spark.hidden_columns import GROUP
from twinspark.spark.progress import working_on
from twinspark.spark.rows import collect
from twinspark.spark.session import check_session, get_spark

_NUMBER = "__micro_batch"
_SIDE = "only_in"


@dataclass(frozen=True)
class Verification:
    batch: DataFrame
    stream: DataFrame  # the table that the stream's writes leave
    counts: Counts  # the batch's
    stream_counts: Counts
    micro_batches: int
    row_count: int
    difference_count: int
    columns: list[str]
    differences: list[tuple[Any, ...]]  # the first few rows that only one side has

    @property
    def agrees(self) -> bool:
        return self.difference_count == 0

    def __str__(self) -> str:
        cuts = f"the stream ({self.micro_batches} micro-batches)"
        if self.agrees:
            return f"The batch and {cuts} agree on all {self.row_count:,} rows."
        return f"The batch and {cuts} differ: {self.difference_count:,} rows are on one side only."

    def _repr_html_(self) -> str:
        return f"<p>{self}</p>" + ("" if self.agrees else table_html(self.columns, self.differences))


def verify(
    pipeline: Pipeline,
    *,
    spark: SparkSession | None = None,
    settings: Settings | None = None,
    micro_batches: int = 4,
    real_lateness: bool = False,
    checkpoint: str | None = None,
) -> Verification:
    """Writes to no sink. On a cluster, `checkpoint` is a shared folder under which the stream can keep its state."""
    settings = settings or Settings()
    reader = live_source(pipeline).open_live_reader(settings)
    spark = check_session(spark) if spark else get_spark(settings)
    # Only a sink that is connected can tell whether it has a key, so no key is made up for the others.
    writers = Sinks(pipeline.sinks, settings).writers
    if pipeline.as_opened(pipeline.live, reader).has_changes:
        raise PipelineError("verify cannot replay a change log.\nTo compare the sinks with it, run: twinspark audit")
    prepare_keys(reader, pipeline.steps)
    coverage, presum = reader.coverage(), presum_for([*reader.steps, *pipeline.steps])
    constraints = replace(constraints_for(pipeline, writers, coverage, Snapshots(settings)), adds_place=False)
    with translated_errors(), working_on("Verifying"), _scratch(checkpoint) as folder:

        def as_batch(end: Offsets, percentile_shift: int = 0) -> tuple[DataFrame, Counts, Readings]:
            records = reader.read(spark, ReadRequest(end=end, presum=presum))
            shifted = replace(constraints, percentile_shift=percentile_shift)
            plan = compile_steps(reader, records, pipeline.steps, shifted)
            cached = plan.rows.persist()
            (counted := cached.agg(F.count("*"))).collect()
            rows, readings = cached.localCheckpoint(), plan.counters.read_batch(counted)
            cached.unpersist()
            return rows, judge_readings(reader, plan, readings, ()), readings

        batch, counts, readings = as_batch(coverage.end)
        _refuse_shared_keys(writers, batch)
        if not real_lateness:
            # The cuts are verify's own, and must not be what makes a row late.
            constraints = constraints.with_timing(lateness=constraints.timing.lateness + _time_span(readings))

        reader.pin_schema(reader.schema_version())
        records = reader.read_stream(spark, ReadRequest(presum=presum, micro_batches=micro_batches))
        plan = compile_steps(reader, records, pipeline.steps, constraints)
        identity = _identity(writers, plan)
        parts: list[DataFrame] = []
        query = MicroBatches(
            plan,
            plan.frame.select(*columns(plan.columns), *({GROUP} & {*plan.frame.columns})),
            lambda part: parts.append(part.rows.withColumn(_NUMBER, F.lit(part.number)).localCheckpoint()),
            folder,
            once=True,
        )
        try:
            while not query.wait(1):
                pass
        finally:
            query.query.stop()
        if (end := query.read_to(reader)) and end != coverage.end:  # records came in before the stream pinned its end
            batch, counts, _ = as_batch(end)
        stream = _final_table(parts, identity).select(*columns(plan.columns)) if parts else batch.limit(0)
        differences = _differences(batch, stream).localCheckpoint()
        if summarize(pipeline, has_offsets=True).has_percentiles and identity is not None and not differences.isEmpty():
            low, high = (as_batch(end or coverage.end, shift)[0] for shift in (-1, 1))
            differences = _differences(batch, _within_error(stream, identity, batch, low, high)).localCheckpoint()
        first = differences.orderBy(to_json(F.struct(*columns(plan.columns)))).limit(SHOWN_ROWS)
        return Verification(
            batch,
            stream,
            counts,
            query.counts,
            query.batches_with_records,
            batch.count(),
            differences.count(),
            differences.columns,
            collect(first),
        )


@contextmanager
def _scratch(parent: str | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="twinspark-verify-", ignore_cleanup_errors=True) as local:
        yield f"{parent}/verify-{uuid.uuid4().hex}" if parent else f"file:{local}"


def _refuse_shared_keys(writers: list[Writer], rows: DataFrame) -> None:
    """Both sides could agree on rows of which a sink would keep only one."""
    names = {name.lower(): name for name in rows.columns}
    for key in {tuple(name.lower() for name in writer.key) for writer in writers}:
        if key and set(key) <= names.keys():
            refuse_duplicate_key(rows, [names[name] for name in key])


def _time_span(readings: Readings) -> timedelta:
    times = [
        v
        for reading in readings.values()
        for name, v in reading.items()
        if name.endswith(("_first", "_last")) and v is not None
    ]
    return timedelta(microseconds=max(times) - min(times), seconds=1) if times else timedelta()


def _identity(writers: list[Writer], plan: Compiled) -> list[str] | None:
    """The columns by which a later micro-batch replaces rows, or None if it only adds them."""
    if plan.grain.kind == "records":
        return None
    if plan.is_grouped:
        return list(plan.default_key)
    if GROUP in plan.frame.columns:
        return [GROUP]
    for writer in writers:
        if writer.key:
            return list(writer.key)
    raise PipelineError("verify cannot tell which row a later one replaces.\nGive one of the sinks key=[...].")


def _final_table(parts: list[DataFrame], identity: list[str] | None) -> DataFrame:
    rows = union(parts)
    if identity is None:
        return rows
    last = F.max(_NUMBER).over(Window.partitionBy(*columns(identity)))
    return rows.withColumn("__last", last).where(F.col(_NUMBER) == F.col("__last"))


def _within_error(stream: DataFrame, key: list[str], batch: DataFrame, low: DataFrame, high: DataFrame) -> DataFrame:
    """The stream's rows, with the batch's value for each number that is within the error of a percentile."""
    sides = {"__batch": batch, "__low": low, "__high": high}
    joined = stream
    for name, side in sides.items():
        is_same_key = [column(part).eqNullSafe(F.col(name)[part]) for part in key] or [F.lit(True)]
        joined = joined.join(side.select(F.struct("*").alias(name)), is_same_key, "left")

    def settled(name: str) -> Column:
        values = [F.col(side)[name] for side in sides]
        return F.when(column(name).between(F.least(*values), F.greatest(*values)), values[0]).otherwise(column(name))

    numbers = {each.name: settled(each.name) for each in stream.schema if isinstance(each.dataType, NumericType)}
    return joined.withColumns(numbers).drop(*sides)


def _differences(batch: DataFrame, stream: DataFrame) -> DataFrame:
    """Each row that one side has more often than the other."""
    if [(f.name, f.dataType.simpleString()) for f in batch.schema] != [
        (f.name, f.dataType.simpleString()) for f in stream.schema
    ]:
        raise PipelineError(
            f"the batch gives {batch.schema.simpleString()}, but the stream gives {stream.schema.simpleString()}."
        )
    compared = to_json(F.struct(*(_comparable(field).alias(field.name) for field in batch.schema)))
    both = union(
        [
            side.select(F.lit(sign).alias("sign"), F.struct("*").alias("row"), compared.alias("text"))
            for side, sign in ((batch, 1), (stream, -1))
        ]
    )
    surplus = (
        both.groupBy("text").agg(F.sum("sign").alias("surplus"), F.first("row").alias("row")).where("surplus != 0")
    )
    return surplus.select(F.when(F.col("surplus") > 0, "batch").otherwise("stream").alias(_SIDE), "row.*")


def _comparable(field: StructField) -> Column:
    # A mean of doubles depends, in its last digits, on the order of its terms.
    is_inexact = isinstance(field.dataType, DoubleType | FloatType)
    return F.format_string("%.11e", column(field.name)) if is_inexact else column(field.name)
