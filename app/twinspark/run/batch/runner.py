"""Runs a pipeline over history."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime

from pyspark.sql import DataFrame, SparkSession

from twinspark.compile.compiler import prepare_keys
from twinspark.compile.snapshots import Snapshots
from twinspark.compile.source_totals import totals_from_source
from twinspark.config.notices import Notice, collecting_warnings, warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.errors import PartialDataError, TwinsparkError
from twinspark.model.baseline_store import BatchNote
from twinspark.model.counts import Counts
from twinspark.model.coverage import MICROSECOND, micros
from twinspark.model.pipeline import Pipeline
from twinspark.model.rank import Cause
from twinspark.model.reject_limit import RejectLimit
from twinspark.model.sink import RANK
from twinspark.model.source import LiveReader, TimesWanted
from twinspark.model.standing import Horizon, vouched_for
from twinspark.model.units import parse_duration
from twinspark.run.batch.backfill import TimeRange, rows_in, time_column, widened
from twinspark.run.batch.compute import Recomputed, Recomputer
from twinspark.run.batch.new_baseline import leaving_baseline
from twinspark.run.batch.rejects import account_for_rejects
from twinspark.run.batch.scope import scope_of
from twinspark.run.batch.sources import open_sources
from twinspark.run.refusals import check_beginning, check_compaction, has_holes
from twinspark.run.result import Result, sort_by
from twinspark.run.state.baselines import Baselines, needs_baseline
from twinspark.run.write.prune import Search, Stale
from twinspark.run.write.read_back import ADOPT, problems_in
from twinspark.run.write.rejects import reject_limit
from twinspark.run.write.sinks import Sinks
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
    # A stream runs it for the baseline, so it leaves one even with no sinks, or else does nothing.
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
        TimeRange.parse(since, until, pipeline.steps),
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
        pipeline, self._reader, self._live = open_sources(pipeline, settings, options.from_live)
        self._pipeline, self._settings, self._options = pipeline, settings, options
        self._sinks = Sinks(pipeline.sinks, settings, self._reader.cut_at).connect()
        self._sinks.refuse_other_owners(pipeline.name, options.adopt)
        for reader in filter(None, {self._reader, self._live}):
            prepare_keys(reader, pipeline.steps, self._sinks.writers)
        if self._sinks and not options.for_stream:
            RejectsWriter.warn_if_impossible(pipeline.named_rejects, self._reader)

    def run(self, spark: SparkSession | None) -> Result:
        pipeline, options, sinks = self._pipeline, self._options, self._sinks
        spark = check_session(spark) if spark else get_spark(self._settings)
        with translated_errors(), working_on(f"Running the batch over {self._reader.label}"), ExitStack() as cached:
            baselines = Baselines.open(pipeline, self._live, sinks, options.same_logic) if self._live else None
            recomputer = Recomputer(pipeline, spark, sinks, baselines, Snapshots(self._settings))
            only = options.only and self._narrow(recomputer, options.only)
            whole = self._recompute(recomputer)
            plan, last = whole.plan, whole.inputs[-1]
            time = time_column(plan, options.time)
            frame = plan.rows_with_windows() if sinks or only else plan.rows
            frame = rows_in(only, plan, frame, time) if only else frame
            output = replace(plan.output(pipeline.name, options.evolve_schema), is_part=only is not None)
            if pipeline.has_changes:
                output = replace(output, is_provisional=True, is_growing_total=True)
            result = Result(plan.columns, Counts(), planned=sinks.check(output, plan.is_grouped))
            is_continued = plan.is_mergeable and whole.is_twin and (sinks or options.for_stream)
            totals = plan.partials.totals if is_continued else None
            if (options.dry_run and not options.prune) or (options.for_stream and totals is None):
                return result

            if totals is not None:
                cached.callback(totals.persist().unpersist)
            frame = self._materialize(whole, frame, result)
            keeps_rejects = bool(sinks) and not options.dry_run
            account_for_rejects(whole, result, options.limit, self._settings if keeps_rejects else None, bool(only))
            if only and not result.row_count:
                warn("empty-range", f"there is no row {only}.")
            whole.is_compacted = not pipeline.has_changes and check_compaction(
                last.reader, last.coverage, last.counts, plan, sinks.writers, options.allow_partial
            )
            ranks = whole.ranks(self._horizon(whole, frame, only))
            ranked = frame.withColumn(RANK, ranks).drop(WINDOW)
            stale = self._find_stale(whole, ranked, result.row_count, only, time)
            if options.dry_run:
                result.writes = [each.as_report() for each in stale]
                return result

            sinks.validate(ranked, plan.unique_by)
            with leaving_baseline(baselines if totals is not None else None, whole, recomputer, only):
                sinks.create(options.adopt)
                sinks.write_batch(ranked)
                if options.adopt:  # which may empty a table, so a stream must write its rows again only after that
                    self._settle(stale, ranked, result)
            if not options.adopt:
                self._settle(stale, ranked, result)
            self._leave_note(result, only)
            return result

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

    def _leave_note(self, result: Result, only: TimeRange | None) -> None:
        """For `status`. The batch has done its work, so it needs no right to this."""
        if not (self._sinks and self._pipeline.live):
            return
        with suppress(TwinsparkError):
            is_open = self._reader.source == self._pipeline.live and isinstance(self._reader, LiveReader)
            live = self._live or (self._reader if is_open else self._pipeline.live.open_live_reader(self._settings))
            if isinstance(live, LiveReader) and (store := live.baseline_store(self._pipeline.name)):
                # A backfill does not look at all that an earlier batch found wrong.
                earlier = store.last_batch() if only else None
                problems = list(dict.fromkeys([*(earlier.problems if earlier else ()), *result.problems]))
                cut_at, counts = micros(self._reader.cut_at), result.counts.as_dict()
                store.note_batch(BatchNote(cut_at, counts, str(only) if only else None, problems))

    def _find_stale(
        self, whole: Recomputed, ranked: DataFrame, row_count: int, only: TimeRange | None, time: str | None
    ) -> list[Stale]:
        options = self._options
        if not self._sinks:
            return []
        scope = scope_of(whole, only, time, is_live_alone=options.from_live and self._pipeline.is_split)
        source, has_changes = whole.inputs[-1], self._pipeline.has_changes
        if not (options.prune or has_changes) and has_holes(source.reader, source.coverage, source.counts):
            scope = "compaction may have removed the records of a row"
        end = {} if whole.coverage.is_selection or self._pipeline.is_split else whole.coverage.end
        search = Search(
            ranked, row_count, scope, bool(only), whole.has_empty_source, has_changes, end, options.prune, options.adopt
        )
        with working_on("Looking for stale rows"):
            return [
                Stale.find(each, search, StoredRows.read(each, ranked.sparkSession)) for each in self._sinks.writers
            ]

    def _narrow(self, recomputer: Recomputer, only: TimeRange) -> TimeRange:
        """Widens the range to whole windows. History may skip what lies outside, where no row inside depends on it."""
        pipeline, reader, given = self._pipeline, self._reader, self._options.time
        ends = parse_duration(pipeline.lateness) // MICROSECOND if pipeline.live else None
        recomputer.read_only(TimesWanted(only.start, only.end, ends) if reader.skips_by_time else None, given, None)
        plan = recomputer.from_one(reader, is_live=False, may_be_part=True).plan
        only, time = widened(only, plan), plan.event_time if plan.grain.is_aggregate else given or plan.event_time
        times = TimesWanted(only.start, only.end, ends) if reader.skips_by_time and plan.is_local_in_time else None
        recomputer.read_only(times, given, (time, only.start, only.end) if time else None)
        return only

    def _recompute(self, recomputer: Recomputer) -> Recomputed:
        options, may_be_partial = self._options, self._options.allow_partial or not self._sinks
        if options.from_live and self._pipeline.is_split:
            if needs_baseline(self._pipeline) and not may_be_partial:
                raise PartialDataError(
                    "without its history, the live topic holds only a part of the total.\nLeave out --from-live."
                )
            whole = recomputer.from_one(self._reader, is_live=True, may_be_part=True)
        else:
            whole = recomputer.from_history(self._reader, options.allow_partial)
        first = whole.inputs[0]
        check_beginning(first.plan, first.reader, first.coverage.lost, may_be_partial)
        return whole

    def _horizon(self, whole: Recomputed, frame: DataFrame, only: TimeRange | None) -> Horizon | None:
        if WINDOW not in frame.columns:
            return None
        horizon = whole.horizon()
        if only and (self._options.allow_partial or not whole.inputs[0].coverage.is_log):
            horizon = vouched_for(
                horizon,
                only.start,
                only.end,
                whole.coverage.cut_at - whole.constraints.lateness,
                self._pipeline.live is not None,
            )
        for writer in self._sinks.writers:
            writer.output = replace(writer.output, may_be_partial=horizon.may_be_partial)
        return horizon

    def _materialize(self, whole: Recomputed, frame: DataFrame, result: Result) -> DataFrame:
        """The one scan of the source. Returns the frame, which is now cached if it is to be written."""
        plan, source, sinks = whole.plan, whole.inputs[-1], self._sinks
        on_server = (
            None if whole.joint else totals_from_source(source.reader, source.records, self._pipeline.steps, plan)
        )
        frame = on_server[0] if on_server else frame
        result.frame = collected = frame.drop(WINDOW)
        # Most results are small, and then one job both runs the plan and brings them here.
        is_one_job = plan.grain.is_aggregate and not sinks
        if is_one_job:
            rows = collect(collected := result.frame.limit(_MAX_ROWS_SORTED + 1))
            result.row_count = len(rows)
        if not is_one_job or result.row_count > _MAX_ROWS_SORTED:
            result.hold(frame)
            result.row_count, collected = sinks.count_rows(frame)
        if plan.grain.is_aggregate and result.row_count <= _MAX_ROWS_SORTED:
            result.collected = sort_by(rows if is_one_job else collect(result.frame), plan.columns, plan.default_key)
        if on_server:
            source.counts = on_server[1]
        result.counts = source.counts if on_server else whole.count(collected, sinks.writers)
        return frame
