"""Runs a pipeline over history."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime

from pyspark.sql import DataFrame, SparkSession

from twinspark.compile.source_totals import totals_from_source
from twinspark.config.notices import Notice, collecting_warnings, warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.model import clock
from twinspark.model.baseline import Baseline, BatchNote
from twinspark.model.counts import Counts
from twinspark.model.coverage import micros, moment_of
from twinspark.model.pipeline import Pipeline
from twinspark.model.planner import Asked
from twinspark.model.rank import Cause
from twinspark.model.reject_limit import RejectLimit
from twinspark.model.segment import TimeRange
from twinspark.model.sink import RANK
from twinspark.model.summary import Layers
from twinspark.run.batch.backfill import parse_range, rows_in, time_column
from twinspark.run.batch.compute import Computation
from twinspark.run.batch.new_baseline import new_baseline
from twinspark.run.batch.rejects import account_for_rejects
from twinspark.run.batch.scope import scope_of
from twinspark.run.opened import Opened
from twinspark.run.refusals import check_compaction, has_holes, refuse_missing
from twinspark.run.result import Result, sort_by
from twinspark.run.write.prune import Search, Stale
from twinspark.run.write.ranking import batch_ranks
from twinspark.run.write.read_back import ADOPT, problems_in
from twinspark.run.write.rejects import reject_limit
from twinspark.run.write.stored import StoredRows
from twinspark.spark.errors import translated_errors
from twinspark.spark.hidden_columns import WINDOW
from twinspark.spark.progress import working_on
from twinspark.spark.rows import collect
from twinspark.spark.session import check_session, get_spark

_MAX_ROWS_SORTED = 100_000
_NOT_EMPTIED = "The table has rows that this batch could not write again, so it was not emptied. Write to a new table."


@dataclass(frozen=True)
class BatchOptions:
    limit: RejectLimit | None
    from_live: bool = False
    dry_run: bool = False
    allow_partial: bool = False
    evolve_schema: bool = False
    only: TimeRange | None = None
    time: str | None = None
    prune: bool = False
    adopt: bool = False
    same_logic: bool = False
    # A stream runs it for the baseline, so it leaves one even with no sinks.
    for_stream: bool = False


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
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    time: str | None = None,
    prune: bool = False,
    adopt: bool = False,
    same_logic: bool = False,
) -> Result:
    """Runs the pipeline over its history, or its live topic, and writes only if every sink can take the result.

    `since` and `until` choose the windows or rows to write, by event time. The rows that the pipeline wrote and no
    longer produces are removed. That takes `prune` if they are most of a sink, or if the source is empty. `adopt` says
    that all of a sink's rows are this pipeline's, whoever wrote them. Raises `IncompleteError` if it has written, and
    some rows are known not to be right.
    """
    limit = reject_limit(pipeline.max_rejects if max_rejects is None else max_rejects, bool(pipeline.sinks))
    options = BatchOptions(
        limit,
        from_live,
        dry_run,
        allow_partial,
        evolve_schema,
        parse_range(since, until, pipeline.steps),
        time,
        prune or adopt,
        adopt,
        same_logic,
    )
    warnings: list[Notice] = []
    with collecting_warnings(warnings):
        result = Batch(pipeline, settings or Settings(), options).run(spark)
    result.warnings = warnings
    return result.unless_incomplete()


class Batch:
    def __init__(self, pipeline: Pipeline, settings: Settings, options: BatchOptions) -> None:
        self._opened = opened = Opened.open(
            pipeline, settings, "live" if options.from_live else "all", options.same_logic
        )
        self._pipeline, self._sinks, self._options = opened.pipeline, opened.sinks, options
        opened.refuse_other_owners(options.adopt)
        last_read = opened.live if opened.live and opened.summary.layers is Layers.MATCHED else opened.reader
        self._time = (
            opened.state.time_after_others(last_read.cut_at)
            if self._sinks or options.for_stream
            else micros(last_read.cut_at)
        )
        if self._sinks and not options.for_stream:
            RejectsWriter.warn_if_impossible(pipeline.named_rejects, opened.reader)

    def run(self, spark: SparkSession | None) -> Result:
        opened, options, sinks = self._opened, self._options, self._sinks
        spark = check_session(spark) if spark else get_spark(opened.settings)
        with translated_errors(), working_on(f"Running the batch over {opened.reader.label}"), ExitStack() as cached:
            computed = self._compile(spark)
            compiled, only = computed.compiled, computed.asked.only
            time = time_column(compiled, options.time)
            frame = compiled.rows_with_windows() if sinks or only else compiled.rows
            frame = rows_in(only, compiled, frame, time) if only else frame
            output = replace(compiled.output(self._pipeline.name, options.evolve_schema), is_part=only is not None)
            if computed.summary.has_changes:
                output = replace(output, is_provisional=True, is_growing_total=True)
            result = Result(compiled.columns, Counts(), planned=sinks.check(output, compiled.is_grouped))
            result.plan = computed.plan.lines()
            if options.dry_run and not options.prune:
                return result

            leaves_baseline = computed.has_baseline and compiled.is_mergeable and bool(sinks or options.for_stream)
            if leaves_baseline and compiled.partials.totals is not None:
                cached.callback(compiled.partials.totals.persist().unpersist)
            frame = self._materialize(computed, frame, result)
            is_compacted = self._judge(computed, result)
            if not (sinks or leaves_baseline):
                return result
            ranked, stale = self._rank(computed, frame, result.row_count, time)
            if options.dry_run:
                result.writes = [each.as_report() for each in stale]
                return result

            sinks.validate(ranked, compiled.unique_by)
            opened.state.prepare()
            baseline = new_baseline(computed, self._time, is_compacted) if leaves_baseline else None
            self._write(ranked, stale, baseline, result, only)
            return result

    def _compile(self, spark: SparkSession) -> Computation:
        options, sinks = self._options, self._sinks
        asked = Asked(
            options.only,
            options.allow_partial,
            options.prune,
            sinks.are_new,
            sinks.has_had_baseline(self._pipeline.name, options.adopt),
        )
        computed = Computation(self._opened, spark, asked, options.time)
        if computed.plan.matches and not options.allow_partial:  # before history is read
            refuse_missing(computed.plan.missing, is_allowed=False)
        computed.compile()
        # A part may be looked at. But a gap between two sources is nothing that a user would think of.
        refuse_missing(computed.plan.missing, options.allow_partial or not (sinks or computed.plan.matches))
        return computed

    def _judge(self, computed: Computation, result: Result) -> bool:
        """Refuses too many rejects, or a total that compaction has cut. Returns whether it goes on with such a one."""
        options, only = self._options, computed.asked.only
        keep_with = self._opened.settings if self._sinks and not options.dry_run else None
        account_for_rejects(computed, result, options.limit, keep_with, bool(only))
        if only and not result.row_count:
            warn("empty-range", f"there is no row {only}.")
        return not computed.summary.has_changes and any(
            check_compaction(
                each.reader,
                replace(each.reader.coverage(), start=read.start),
                each.counts,
                computed.compiled,
                self._sinks.writers,
                options.allow_partial,
            )
            for each, read in zip(computed.inputs, computed.plan.read, strict=True)
        )

    def _rank(
        self, computed: Computation, frame: DataFrame, row_count: int, time: str | None
    ) -> tuple[DataFrame, list[Stale]]:
        """The rows with their ranks, and each sink's stale rows."""
        options, plan, writers, source = self._options, computed.plan, self._sinks.writers, computed.inputs[-1]
        has_changes, coverage = computed.summary.has_changes, computed.coverage
        for writer in writers:
            may_be_partial = WINDOW in frame.columns and plan.whole_times != TimeRange()
            writer.output = replace(writer.output, may_be_partial=may_be_partial)
        with working_on("Looking for stale rows"):
            served = [StoredRows.read(writer, frame.sparkSession) for writer in writers]
            now = clock.now()
            if (latest := max((each.latest_write(now) for each in served if each), default=0)) > micros(now):
                self._time = clock.not_before(self._time, latest)  # that run's clock was ahead
            ranks = batch_ranks(self._time, plan, computed.summary, WINDOW in frame.columns)
            ranked, scope = frame.withColumn(RANK, ranks).drop(WINDOW), scope_of(computed, time, moment_of(self._time))
            read = replace(coverage, start=plan.read[-1].start)
            if not (options.prune or has_changes) and has_holes(source.reader, read, source.counts):
                scope = "compaction may have removed the records of a row"
            end = {} if coverage.is_selection or computed.summary.layers is not Layers.ONE else coverage.end
            search = Search(
                ranked,
                row_count,
                scope,
                bool(computed.asked.only),
                computed.has_empty_source,
                has_changes,
                end,
                options.prune,
                options.adopt,
            )
            return ranked, [Stale.find(writer, search, rows) for writer, rows in zip(writers, served, strict=True)]

    def _write(
        self, ranked: DataFrame, stale: list[Stale], baseline: Baseline | None, result: Result, only: TimeRange | None
    ) -> None:
        """The baseline comes first and the note last, so that whoever comes after a kill knows to finish the job."""
        state, sinks, adopt = self._opened.state, self._sinks, self._options.adopt
        sinks.create(adopt, has_baseline=baseline is not None)
        if baseline:
            state.record(baseline := replace(baseline, sink_ids=state.sink_ids()))
        elif not only:
            state.record_run(self._time)
        sinks.write_batch(ranked)
        self._settle(stale, ranked, result)
        if baseline and adopt:  # which may have emptied a table, so a stream must write its rows once more
            self._time = state.time_after_others(clock.now())
            state.record(replace(baseline, run=state.run_at(self._time)))
        # A backfill does not look at all that an earlier batch found wrong.
        earlier = state.stored().last_batch if only else None
        problems = list(dict.fromkeys([*(earlier.problems if earlier else ()), *result.problems]))
        state.note_batch(BatchNote(self._time, result.counts.as_dict(), str(only) if only else None, problems))

    def _settle(self, stale: list[Stale], ranked: DataFrame, result: Result) -> None:
        """Reads the rows back, removes the stale ones, and notes what is still not right."""
        advice = _NOT_EMPTIED if self._options.adopt else ADOPT
        for each, report in zip(stale, self._sinks.report(ranked, result.row_count), strict=True):
            result.writes.append(each.remove(report))
            result.problems += [*problems_in(result.writes[-1], advice).values(), *each.account_for_the_rest()]
            for kept in (each for each in report.reasons if each.reason == Cause.FULLER.value):
                warn(
                    "partial-window", f"not applied to {report.sink}: {kept}. If the source has all of it, backfill it."
                )
        result.written = self._sinks.names

    def _materialize(self, computed: Computation, frame: DataFrame, result: Result) -> DataFrame:
        """The one scan of the source. Returns the frame, which is now cached if it is to be written."""
        compiled, source, sinks = computed.compiled, computed.inputs[-1], self._sinks
        on_server = (
            None
            if len(computed.inputs) > 1
            else totals_from_source(source.reader, source.records, self._pipeline.steps, compiled)
        )
        frame = on_server[0] if on_server else frame
        result.frame = collected = frame.drop(WINDOW)
        # Most results are small, and then one job both runs the plan and brings them here.
        is_one_job = compiled.grain.is_aggregate and not sinks
        if is_one_job:
            rows = collect(collected := result.frame.limit(_MAX_ROWS_SORTED + 1))
            result.row_count = len(rows)
        if not is_one_job or result.row_count > _MAX_ROWS_SORTED:
            result.hold(frame)
            result.row_count, collected = sinks.count_rows(frame)
        if compiled.grain.is_aggregate and result.row_count <= _MAX_ROWS_SORTED:
            result.collected = sort_by(
                rows if is_one_job else collect(result.frame), compiled.columns, compiled.default_key
            )
        if on_server:
            source.counts = on_server[1]
        result.counts = source.counts if on_server else computed.count(collected)
        return frame
