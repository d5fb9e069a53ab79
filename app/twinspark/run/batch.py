"""Runs a pipeline over history."""

import logging
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession

from twinspark.clients.kafka import Kafka
from twinspark.errors import PipelineError
from twinspark.expressions import columns
from twinspark.pipeline import Pipeline, Source, Topic, has_same_records
from twinspark.run.combining import combining
from twinspark.run.counts import Counts
from twinspark.run.plan import Plan, Reader, make_plan, rules_for
from twinspark.run.pushdown import aggregate_on_server
from twinspark.run.ranking import rank_rows
from twinspark.run.rejects import keep_rejects, refuse_too_many_rejects, reject_limit
from twinspark.run.result import Result, collect, sort_by
from twinspark.session import check_session, get_spark
from twinspark.settings import KafkaConnection, Settings
from twinspark.sinks.group import Sinks
from twinspark.sinks.rejects import RejectsWriter
from twinspark.sources.jdbc import TableReader
from twinspark.sources.topic import TopicReader
from twinspark.spark_errors import explained
from twinspark.tracking import RANK, SPAN

log = logging.getLogger(__name__)
_MAX_ROWS_SORTED = 100_000


def open_source(source: Source, settings: Settings) -> Reader:
    if not isinstance(source, Topic):
        return TableReader(source, settings)
    reader = TopicReader(source, settings)
    _ = reader.layout  # so that a registry that is down is named before Spark starts
    return reader


def run_batch(
    pipeline: Pipeline,
    *,
    spark: SparkSession | None = None,
    settings: Settings | None = None,
    from_live: bool = False,
    dry_run: bool = False,
    max_rejects: int | str | None = None,
    allow_partial: bool = False,
    evolve_schema: bool = False,
) -> Result:
    """Runs the pipeline over its history, or its live topic, and writes only if every sink can take the result."""
    settings = settings or Settings()
    source = pipeline.live if from_live else pipeline.batch_source
    if source is None:
        raise PipelineError(f'pipeline "{pipeline.name}" has no live topic.')
    limit = reject_limit(pipeline.max_rejects if max_rejects is None else max_rejects, bool(pipeline.sinks))
    reader = open_source(source, settings)
    sinks = Sinks(pipeline.sinks, settings)
    spark = check_session(spark) if spark else get_spark(settings)
    with explained():
        truncated = reader.truncated if isinstance(reader, TopicReader) else {}
        rules = replace(rules_for(pipeline, sinks, pipeline.live is not None), truncated_partitions=tuple(truncated))
        merged = combining(reader, pipeline.steps, is_stream=False) if isinstance(reader, TopicReader) else None
        records = reader.batch(spark, combining=merged) if isinstance(reader, TopicReader) else reader.batch(spark)
        plan = make_plan(pipeline, source, reader, records, rules, sinks)
        if isinstance(reader, TopicReader):
            plan.check_beginning(reader, truncated, may_write_partial=allow_partial or not sinks)
        result = Result(plan.columns, Counts(), planned=plan.check_sinks(sinks, evolve_schema))
        if dry_run:
            return result

        span = plan.span() if sinks else None
        on_server = aggregate_on_server(pipeline, reader, plan, spark) if isinstance(reader, TableReader) else None
        frame = (
            on_server.frame
            if on_server
            else plan.frame.select(*columns(plan.columns), *([] if span is None else [span.alias(SPAN)]))
        )
        _materialize(frame, plan, sinks, result)
        readings = {} if on_server else plan.ledger.batch_readings()
        result.counts = Counts(on_server.records) if on_server else Counts(*plan.ledger.tally(readings))
        if result.counts.rejected:
            writer = _rejects_writer(pipeline, source, reader, settings) if sinks else None
            one_by_one = make_plan(pipeline, source, reader, reader.batch(spark), rules, sinks) if merged else plan
            keep_rejects(one_by_one.ledger.rejects, result.counts.rejected, str(source), writer, result)
            refuse_too_many_rejects(result.counts, result, limit)
        if sinks:
            is_twin = has_same_records(source, pipeline.live or source)
            rank = rank_rows(plan, reader, None if span is None else frame[SPAN], readings, rules.lateness, is_twin)
            ranked = frame.withColumn(RANK, rank)
            sinks.validate(ranked, plan.unique_by)
            sinks.create()
            sinks.write(ranked)
            result.written = [writer.name for writer in sinks.writers]
        return result


def _materialize(frame: DataFrame, plan: Plan, sinks: Sinks, result: Result) -> None:
    """The one scan of the source."""
    result.frame = frame.drop(SPAN)
    is_aggregate = plan.shape.kind in ("windows", "totals")
    if sinks or not is_aggregate:
        result.hold(frame)
        result.row_count = sinks.count_rows(frame)
    if is_aggregate and result.row_count <= _MAX_ROWS_SORTED:
        result.collected = sort_by(collect(result.frame), plan.columns, plan.default_key)
        result.row_count = len(result.collected)


def _rejects_writer(pipeline: Pipeline, source: Source, reader: Reader, settings: Settings) -> RejectsWriter | None:
    if isinstance(reader, TopicReader):
        return RejectsWriter.beside(reader.topic, reader.kafka, pipeline.named_rejects)
    connection = pipeline.live.connection if pipeline.live else None
    if not settings.has(KafkaConnection, connection):
        log.warning("there is no Kafka connection, so the rejected rows stay only in %s.", source)
        return None
    return RejectsWriter(
        pipeline.named_rejects, source, str(source), Kafka(settings.connection(KafkaConnection, connection))
    )
