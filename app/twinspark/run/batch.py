"""Runs a pipeline over history."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.errors import PipelineError
from twinspark.model.counts import Counts
from twinspark.model.pipeline import Pipeline, has_same_records
from twinspark.model.rank import batch_rank
from twinspark.model.sink import RANK
from twinspark.model.source import ReadRequest
from twinspark.model.standing import Standing, horizon
from twinspark.model.tally import surprises, tally
from twinspark.plan.compiler import Plan, compile_plan, constraints_for
from twinspark.plan.presums import presum_for
from twinspark.plan.source_totals import totals_from_source
from twinspark.run.ranking import seen_times, window_rank
from twinspark.run.refusals import check_beginning, refuse_split_total, report_surprise
from twinspark.run.reject_policy import keep_rejects, refuse_too_many_rejects, reject_limit
from twinspark.run.result import Result, sort_by
from twinspark.run.sinks import Sinks
from twinspark.spark.errors import translated_errors
from twinspark.spark.expressions import columns
from twinspark.spark.hidden_columns import WEIGHT, WINDOW
from twinspark.spark.rows import collect
from twinspark.spark.session import check_session, get_spark

_MAX_ROWS_SORTED = 100_000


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
    reader = source.open_reader(settings)
    sinks = Sinks(pipeline.sinks, settings).connect()
    spark = check_session(spark) if spark else get_spark(settings)
    with translated_errors():
        coverage = reader.coverage()
        constraints = constraints_for(pipeline, sinks.writers, coverage)
        records = reader.read(spark, ReadRequest(presum=presum_for([*reader.steps, *pipeline.steps])))
        plan = compile_plan(reader, records, pipeline.steps, constraints)
        refuse_split_total(pipeline, plan)
        check_beginning(plan, reader, coverage.lost, may_write_partial=allow_partial or not sinks)
        result = Result(plan.columns, Counts(), planned=sinks.check(plan.output(evolve_schema), plan.is_grouped))
        if dry_run:
            return result

        window = plan.window() if sinks else None
        frame = plan.frame.select(*columns(plan.columns), *([] if window is None else [window.alias(WINDOW)]))
        if from_source := totals_from_source(reader, records, pipeline.steps, plan):
            (frame, result.counts), readings = from_source, {}
        collected = _materialize(frame, plan, sinks, result)
        if not from_source:
            readings = dict(plan.counters.read_batch(collected))
            result.counts = tally(plan.counters.places, readings)
        for surprise in surprises(plan.counters.places, readings):
            report_surprise(surprise)
        if result.counts.rejected:
            writer = RejectsWriter.open(pipeline.named_rejects, reader, pipeline.live, settings) if sinks else None
            one_by_one = plan
            if WEIGHT in records.columns:
                one_by_one = compile_plan(reader, reader.read(spark, ReadRequest()), pipeline.steps, constraints)
            keep_rejects(one_by_one.counters.rejects, result.counts.rejected, str(source), writer, result)
            refuse_too_many_rejects(result.counts, result, limit)
        if sinks:
            if window is None:
                rank = F.lit(
                    batch_rank(coverage.cut_at, Standing.OPEN if plan.grain.kind == "totals" else Standing.FINAL)
                )
            else:
                is_live = has_same_records(source, pipeline.live or source)
                whole = horizon(coverage, seen_times(readings), constraints.lateness, is_live)
                rank = window_rank(frame[WINDOW], whole, coverage.cut_at)
            ranked = frame.withColumn(RANK, rank).drop(WINDOW)
            result.writes = sinks.write_batch(ranked, result.row_count, plan.unique_by)
            result.written = sinks.names
        return result


def _materialize(frame: DataFrame, plan: Plan, sinks: Sinks, result: Result) -> DataFrame:
    """The one scan of the source. Returns the frame whose `collect()` made it."""
    result.frame = collected = frame.drop(WINDOW)
    if sinks or not plan.grain.is_aggregate:
        result.hold(frame)
        result.row_count, collected = sinks.count_rows(frame)
    if plan.grain.is_aggregate and result.row_count <= _MAX_ROWS_SORTED:
        result.collected = sort_by(collect(result.frame), plan.columns, plan.default_key)
        result.row_count = len(result.collected)
    return collected
