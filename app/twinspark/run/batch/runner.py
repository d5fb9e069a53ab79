"""Runs a pipeline over history."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.compile.source_totals import totals_from_source
from twinspark.config.notices import Notice, collecting_warnings, warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.errors import DataError, NotFoundError, PipelineError, SchemaError, TooManyRejectsError, TwinsparkError
from twinspark.model import clock
from twinspark.model.baseline import Baseline, BatchNote, Saved
from twinspark.model.counts import Counts
from twinspark.model.coverage import Offsets, micros, moment_of
from twinspark.model.days import ASKED_FOR
from twinspark.model.pipeline import Pipeline
from twinspark.model.planner import Asked
from twinspark.model.rank import Cause
from twinspark.model.reject_limit import RejectLimit
from twinspark.model.segment import TimeRange
from twinspark.model.sink import RANK
from twinspark.model.summary import Layers
from twinspark.run.batch.backfill import parse_range, rows_in, time_column
from twinspark.run.batch.causes import causes_of
from twinspark.run.batch.compute import Computation
from twinspark.run.batch.new_baseline import new_baseline
from twinspark.run.batch.new_segments import remove_old_segments, save_segments
from twinspark.run.batch.rejects import account_for_rejects
from twinspark.run.batch.reuse import Reuse
from twinspark.run.batch.scope import scope_of
from twinspark.run.opened import Opened
from twinspark.run.refusals import check_compaction, has_holes, refuse_missing
from twinspark.run.result import Result, sort_by
from twinspark.run.state.segments import StoredSegments, may_have_segments
from twinspark.run.state.state import State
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

log = logging.getLogger(__name__)
_DOUBTS = (DataError, NotFoundError, PipelineError, SchemaError, TooManyRejectsError)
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
    full: bool = False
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
    full: bool = False,
) -> Result:
    """Runs the pipeline over its history, or its live topic, and writes only if every sink can take the result.

    It reads the days that have changed since the last batch or, with `full`, all that the sources have.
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
        full,
    )
    warnings: list[Notice] = []
    with collecting_warnings(warnings):
        result = Batch(pipeline, settings or Settings(), options).run(spark)
    result.warnings = warnings
    return result.unless_incomplete()


class _StaleSegments(TwinsparkError):
    """Another batch has written the sinks since they were stored."""


def _more_carefully(reuse: Reuse, error: TwinsparkError) -> Reuse | None:
    """How to try again, if the failure may be due to what was reused. Only a run that reads all has the last word."""
    if isinstance(error, _StaleSegments) or reuse.stored.is_named_in(error):
        log.info("The stored segments are damaged or out of date, so the batch goes on without them")
        return Reuse(reuse.opened, reuse.stored.without_list())
    if reuse.is_partial_read and not reuse.reads_all_because and isinstance(error, _DOUBTS):
        return Reuse(reuse.opened, reuse.stored, "what had changed could not be judged by itself")
    return None


def _persisted(computed: Computation, cached: ExitStack) -> list[DataFrame]:
    """Each source's new segments, which go into the result and are then stored."""
    frames = [rows for each in computed.inputs if (rows := each.compiled.partials.segments)]
    for frame in frames:
        cached.callback(frame.persist().unpersist)
    return frames


class Batch:
    def __init__(
        self, pipeline: Pipeline, settings: Settings, options: BatchOptions, like: State | None = None
    ) -> None:
        """A stream gives its own state, since the job's file may have been edited after it was loaded."""
        reads: Literal["live", "all"] = "live" if options.from_live else "all"
        self._opened = opened = Opened.open(pipeline, settings, reads, options.same_logic, like)
        self._pipeline, self._sinks, self._options = opened.pipeline, opened.sinks, options
        self._is_writing = False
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
        spark = check_session(spark) if spark else get_spark(self._opened.settings)
        with translated_errors():
            reuse = self._reuse(spark)
        while True:
            try:
                with translated_errors(), working_on(f"Running the batch over {self._opened.reader.label}"):
                    return self._attempt(spark, reuse)
            except TwinsparkError as error:
                if self._is_writing or reuse is None or (reuse := _more_carefully(reuse, error)) is None:
                    raise

    def save_segments(self, spark: SparkSession) -> tuple[Saved, Offsets] | None:
        """Stores what a topic has got since the last segments, and writes nothing else. Also gives the cut."""
        with translated_errors(), ExitStack() as cached:
            if (reuse := self._reuse(spark)) is None or reuse.stored.files is None:
                return None
            computed = Computation(self._opened, spark, replace(self._asked(), judges=False), reuse)
            computed.compile()
            if computed.reuse is None or any(each.kind != "edge" for each in computed.plan.missing):
                return None
            self._sinks.check(computed.compiled.output(self._pipeline.name, True), computed.compiled.is_grouped)
            (segments,) = _persisted(computed, cached)
            (counted := segments.agg(F.count(F.lit(1)))).collect()
            computed.count(counted)
            if self._is_compacted(computed, allow_partial=True):
                return None
            saved = save_segments(computed, self._time, judges=False)
            remove_old_segments(computed, saved, self._time)
            return saved, computed.coverage.end

    def _reuse(self, spark: SparkSession) -> Reuse | None:
        """A run with no sinks stores nothing, but must count what only another run's segments have."""
        opened = self._opened
        if not (self._sinks or opened.state.stored().saved.name) or not may_have_segments(opened):
            return None
        reads_all = self._options.full or not self._sinks
        return Reuse(opened, StoredSegments.find(opened, spark), ASKED_FOR if reads_all else "")

    def _asked(self) -> Asked:
        options, sinks = self._options, self._sinks
        return Asked(
            options.only,
            options.allow_partial,
            options.prune,
            has_new_sinks=sinks.are_new,
            expects_baseline=sinks.has_had_baseline(self._pipeline.name, options.adopt),
        )

    def _attempt(self, spark: SparkSession, reuse: Reuse | None) -> Result:
        options, sinks = self._options, self._sinks
        with ExitStack() as cached:
            computed = Computation(self._opened, spark, self._asked(), reuse, options.time)
            computed.compile()
            # A part may be looked at. But a gap between two sources is nothing that a user would think of.
            is_allowed = options.allow_partial or not (sinks or computed.plan.matches)
            refuse_missing(computed.plan.missing, is_allowed)
            compiled, only = computed.compiled, computed.asked.only
            time = time_column(compiled, options.time)
            frame = compiled.rows_with_windows() if sinks or only else compiled.rows
            frame = rows_in(only, compiled, frame, time) if only else frame
            output = replace(compiled.output(self._pipeline.name, options.evolve_schema), is_part=only is not None)
            if computed.summary.has_changes:
                output = replace(output, is_provisional=True, is_growing_total=True)
            result = Result(compiled.columns, Counts(), planned=sinks.check(output, compiled.is_grouped))
            result.plan = computed.plan.lines()
            if options.dry_run and not options.prune and (sinks.are_new or options.for_stream):
                return result

            leaves_baseline = computed.has_baseline and compiled.is_mergeable and bool(sinks or options.for_stream)
            _persisted(computed, cached)
            if leaves_baseline and compiled.partials.totals is not None:
                cached.callback(compiled.partials.totals.persist().unpersist)
            frame = self._materialize(computed, frame, result)
            is_compacted = self._judge(computed, result)
            if not (sinks or leaves_baseline):
                return result
            frame = frame.localCheckpoint() if computed.reuse else frame  # its plan is long, and is used many times
            ranked, stale = self._rank(computed, frame, result.row_count, time)
            result.changes = [change for each in stale for change in each.changes]
            if options.dry_run:
                result.writes = [each.as_report() for each in stale]
                return result

            sinks.validate(ranked, compiled.unique_by)
            self._opened.state.prepare()
            computed.asked = replace(
                computed.asked, agrees_with_sinks=not only and all(each.agrees_where_partial for each in stale)
            )
            saved = self._save(computed)
            baseline = new_baseline(computed, self._time, is_compacted, saved) if leaves_baseline else None
            self._is_writing = True
            self._write(computed, ranked, stale, baseline, result)
            remove_old_segments(computed, saved, self._time)
            return result

    def _save(self, computed: Computation) -> Saved:
        if computed.reuse:
            with working_on("Storing the segments"):
                return save_segments(computed, self._time, judges=not computed.asked.only)
        earlier = self._opened.state.stored().saved
        if computed.asked.only:
            return replace(earlier, is_complete=False)
        return Saved(None, None if computed.asked.forgets_gaps else earlier.kept)

    def _judge(self, computed: Computation, result: Result) -> bool:
        """Refuses too many rejects, or a total that compaction has cut. Returns whether it goes on with such a one."""
        options, only = self._options, computed.asked.only
        keep_with = self._opened.settings if self._sinks and not options.dry_run else None
        account_for_rejects(computed, result, options.limit, keep_with, bool(only))
        if computed.outdated_lookups():
            result.problems.append(
                "a lookup has changed, and the records before the last baseline keep their old match: the topic has "
                "lost its beginning, and no segments have them.\nThis ends once retention has taken them. To keep "
                "segments between runs, see the setting state."
            )
        if only and not result.row_count:
            warn("empty-range", f"there is no row {only}.")
        return self._is_compacted(computed, options.allow_partial)

    def _is_compacted(self, computed: Computation, allow_partial: bool) -> bool:
        return not computed.summary.has_changes and any(
            check_compaction(
                each.reader, computed.read_of(each), each.counts, computed.compiled, self._sinks.writers, allow_partial
            )
            for each in computed.inputs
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
            self._refuse_stale_segments(computed, served, now)
            if (latest := max((each.latest_write(now) for each in served if each), default=0)) > micros(now):
                self._time = clock.not_before(self._time, latest)  # that run's clock was ahead
            ranks = batch_ranks(self._time, plan, computed.summary, WINDOW in frame.columns)
            ranked, scope = frame.withColumn(RANK, ranks).drop(WINDOW), scope_of(computed, time, moment_of(self._time))
            if not (options.prune or has_changes) and has_holes(source.reader, computed.read_of(source), source.counts):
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
                causes_of(computed),
            )
            return ranked, [Stale.find(writer, search, rows) for writer, rows in zip(writers, served, strict=True)]

    def _refuse_stale_segments(self, computed: Computation, served: list[StoredRows | None], now: datetime) -> None:
        """With no baseline to name the segments, a copy of older ones shows only in the sinks' ranks."""
        listed, days = computed.reuse and computed.reuse.stored.listed, computed.sources.days
        if listed and days and days.kept and not (computed.has_baseline or self._options.adopt):
            own = (rows for rows, writer in zip(served, self._sinks.writers, strict=True) if not writer.is_shared)
            if any(rows and rows.latest_write(now) > listed.at for rows in own):
                raise _StaleSegments

    def _write(
        self, computed: Computation, ranked: DataFrame, stale: list[Stale], baseline: Baseline | None, result: Result
    ) -> None:
        """The baseline comes first and the note last, so that whoever comes after a kill knows to finish the job."""
        state, sinks, adopt = self._opened.state, self._sinks, self._options.adopt
        only = computed.asked.only
        sinks.create(adopt, baseline is not None, computed.history_from)
        if baseline:
            state.record(baseline := replace(baseline, sink_ids=state.sink_ids()))
        elif not only:
            state.record_run(self._time)
        sinks.write_batch(ranked)
        self._settle(stale, ranked, result)
        if baseline and adopt:  # which may have emptied a table, so a stream must write its rows once more
            self._time = state.time_after_others(clock.now())
            state.record(replace(baseline, run=state.run_at(self._time, baseline.run.saved)))
        # A backfill does not look at all that an earlier batch found wrong.
        earlier = state.stored().last_batch if only else None
        problems = list(dict.fromkeys([*(earlier.problems if earlier else ()), *result.problems]))
        state.note_batch(
            BatchNote(self._time, result.counts.as_dict(), str(only) if only else None, problems, result.row_count)
        )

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
            if len(computed.inputs) > 1 or computed.reuse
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
