"""Runs a pipeline over history."""

import logging
import weakref
from contextlib import suppress
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession

from twinspark.clients.kafka import Kafka
from twinspark.clients.rejects import Reject
from twinspark.errors import PipelineError, TooManyRejectsError
from twinspark.expressions import columns
from twinspark.pipeline import Pipeline, Source, Topic, is_same_place
from twinspark.run.counts import Counts
from twinspark.run.plan import Plan, Reader, check_beginning, make_plan, rules_for
from twinspark.run.pushdown import aggregate_on_server
from twinspark.run.ranking import rank_rows
from twinspark.run.result import Result, collect, sort_by
from twinspark.session import check_session, get_spark
from twinspark.settings import KafkaConnection, Settings
from twinspark.sinks.group import Sinks
from twinspark.sinks.rejects import RejectsWriter
from twinspark.sources.jdbc import TableReader
from twinspark.sources.topic import TopicReader
from twinspark.spark_errors import explained
from twinspark.text import plural
from twinspark.tracking import RANK, SPAN
from twinspark.units import RejectLimit

log = logging.getLogger(__name__)
REJECTS_SHOWN = 10
_DEFAULT_LIMIT = "1%"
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
    given = (max_rejects, pipeline.max_rejects, _DEFAULT_LIMIT if pipeline.sinks else None)
    limit = RejectLimit.parse(next((each for each in given if each is not None), None))
    reader = open_source(source, settings)
    sinks = Sinks(pipeline.sinks, settings)
    spark = check_session(spark) if spark else get_spark(settings)
    with explained():
        truncated = reader.truncated if isinstance(reader, TopicReader) else {}
        rules = replace(rules_for(pipeline, sinks, pipeline.live is not None), truncated_partitions=tuple(truncated))
        plan = make_plan(pipeline, source, reader, reader.batch(spark), rules, sinks)
        if isinstance(reader, TopicReader):
            check_beginning(reader, truncated, plan, bool(sinks), allow_partial)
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
            _keep_rejects(pipeline, source, reader, plan, settings, result)
            refuse_too_many_rejects(result, limit)
        if sinks:
            is_twin = is_same_place(source, pipeline.live or source)
            rank = rank_rows(
                plan, reader, None if span is None else frame[SPAN], readings, rules.lateness if is_twin else None
            )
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
        frame.persist()
        weakref.finalize(result, _release, frame).atexit = False
        result.row_count = sinks.count_rows(frame)
    if is_aggregate and result.row_count <= _MAX_ROWS_SORTED:
        result.collected = sort_by(collect(result.frame), plan.columns, plan.default_key)
        result.row_count = len(result.collected)


def _release(frame: DataFrame) -> None:
    with suppress(Exception):  # the session may have ended first
        frame.unpersist()


def _keep_rejects(
    pipeline: Pipeline, source: Source, reader: Reader, plan: Plan, settings: Settings, result: Result
) -> None:
    rejects = plan.rejects
    writer = rejects_writer(pipeline, source, reader, settings) if pipeline.sinks else None
    if writer is None:
        result.rejects = first_rejects(rejects, str(source))
        return
    try:
        writer.write(rejects.persist())
        result.rejects, result.rejects_topic = first_rejects(rejects, str(source)), writer.topic
    finally:
        rejects.unpersist()


def rejects_writer(pipeline: Pipeline, source: Source, reader: Reader, settings: Settings) -> RejectsWriter | None:
    if isinstance(reader, TopicReader):
        return RejectsWriter(pipeline, source, reader.kafka.topic_id(reader.topic.name), reader.kafka)
    connection = pipeline.live.connection if pipeline.live else None
    if not settings.has(KafkaConnection, connection):
        log.warning("there is no Kafka connection, so the rejected rows stay only in %s.", source)
        return None
    return RejectsWriter(pipeline, source, str(source), Kafka(settings.connection(KafkaConnection, connection)))


def first_rejects(rejects: DataFrame, source: str) -> list[Reject]:
    first = rejects.select("partition", "offset", "step", "reason").take(REJECTS_SHOWN)
    return [
        Reject(source, *row, key=None, value=None) for row in sorted(first, key=lambda row: (row[0] or 0, row[1] or 0))
    ]  # type: ignore[misc]


def refuse_too_many_rejects(result: Result, limit: RejectLimit | None) -> None:
    counts = result.counts
    if counts.rejected == counts.read - counts.tombstones:
        verdict, advice = f"every record was rejected ({counts.rejected:,})", "Check the topic's format and the steps."
    elif limit and not limit.allows(counts.rejected, counts.read):
        verdict = f"{counts.rejected:,} of {plural(counts.read, 'record')} were rejected, and the limit is {limit}"
        advice = "Mend the cause, or raise the limit with --max-rejects."
    else:
        return
    listing = f"\nTo list them all: twinspark rejects {result.rejects_topic}" if result.rejects_topic else ""
    examples = "".join(f"\n  {reject}" for reject in result.rejects[:5])
    raise TooManyRejectsError(f"{verdict}. No result was written.{examples}\n{advice}{listing}")
