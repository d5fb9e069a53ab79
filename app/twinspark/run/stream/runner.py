"""Runs a pipeline over live data."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from types import TracebackType
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from typing_extensions import Self

from twinspark.backports import UTC
from twinspark.compile.compiler import constraints_for, prepare_keys
from twinspark.compile.snapshots import Snapshots
from twinspark.config.notices import Notice, collecting_warnings, warn
from twinspark.config.ports import LOOPBACK
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.display.text import plural
from twinspark.errors import CheckpointError, PipelineError, TwinsparkError, UsageError
from twinspark.model.counts import Counts
from twinspark.model.coverage import micros
from twinspark.model.pipeline import Pipeline, is_change_log
from twinspark.model.source import LiveSource
from twinspark.model.status import MAX_LAG, Backlog, problems
from twinspark.model.units import parse_duration
from twinspark.run.batch.runner import Batch, BatchOptions
from twinspark.run.refusals import check_beginning, check_stream_keys, refuse_split_total
from twinspark.run.result import Result, sort_by
from twinspark.run.state.baselines import Baselines, needs_baseline
from twinspark.run.stream import resuming
from twinspark.run.stream.checkpoint import Checkpoint, Manifest
from twinspark.run.stream.judge import StreamJudge
from twinspark.run.stream.mirror import refuse_what_changes_would_spoil
from twinspark.run.stream.output import StreamOutput
from twinspark.run.stream.progress import Progress, StreamReadings
from twinspark.run.stream.query import StreamPlan
from twinspark.run.stream.start import first_baseline, from_baseline, from_offsets, newer_baseline
from twinspark.run.stream.supervisor import Supervisor
from twinspark.run.write.rejects import reject_limit
from twinspark.run.write.sinks import Sinks
from twinspark.spark.errors import translated_errors
from twinspark.spark.session import check_session, get_spark


def live_source(pipeline: Pipeline) -> LiveSource:
    if pipeline.live is None:
        raise PipelineError(
            f'pipeline "{pipeline.name}" has no live topic, so it is batch only.\nGive it live=Topic(...).'
        )
    return pipeline.live


class Stream:
    """A running stream. Use it in a `with` block, or call `stop`.

    With `watch`, the latest row for each key is also kept in Python, for `result`. That is the default without sinks.
    As it ends, it raises `IncompleteError` if some of its rows are known not to be right.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        spark: SparkSession | None = None,
        settings: Settings | None = None,
        once: bool = False,
        start: str | None = None,
        checkpoint: str | None = None,
        rebuild: bool = False,
        skip_lost: bool = False,
        allow_partial: bool = False,
        evolve_schema: bool = False,
        dry_run: bool = False,
        watch: bool | None = None,
        max_rejects: int | str | None = None,
        same_logic: bool = False,
        prune: bool = False,
        metrics_port: int | None = None,
        metrics_host: str = LOOPBACK,
    ) -> None:
        if prune and not rebuild:
            raise UsageError("a stream takes --prune only with --rebuild.")
        self._settings, self._warnings = settings or Settings(), list[Notice]()
        self.checkpoint = Checkpoint(pipeline.name, checkpoint)
        limit = reject_limit(pipeline.max_rejects if max_rejects is None else max_rejects, bool(pipeline.sinks))
        self._batch_options = BatchOptions(
            limit,
            allow_partial=allow_partial,
            evolve_schema=evolve_schema,
            prune=prune,
            same_logic=same_logic,
            for_stream=True,
        )
        self._snapshots = Snapshots(self._settings)
        self._supervisor: Supervisor | None = None
        self._first_batch: Result | None = None
        self._late_reported, self._skip_lost = 0, skip_lost
        with ExitStack() as resources, translated_errors(), collecting_warnings(self._warnings):
            self._connect(pipeline)
            pipeline, reader, sinks = self.pipeline, self._reader, self._sinks
            first_offsets, self._coverage = reader.starting_offsets(start), reader.coverage()
            if not dry_run:
                resources.enter_context(self.checkpoint.locked())
            if metrics_port is not None and not dry_run:
                from twinspark.run.stream.metrics import serving_metrics

                resources.enter_context(serving_metrics(pipeline.name, self._readings, metrics_host, metrics_port))
            self._spark = check_session(spark) if spark else get_spark(self._settings)
            self.checkpoint.attach(self._spark)
            if not dry_run:
                resources.enter_context(self.checkpoint.leased(self._spark))
            described, imported = (
                resuming.describe(pipeline, reader, sinks, first_offsets),
                resuming.imported_code(pipeline, reader),
            )
            self._baselines = (
                Baselines.open(pipeline, reader, sinks, same_logic) if sinks or needs_baseline(pipeline) else None
            )
            stored = None if rebuild else self.checkpoint.manifest()
            self.is_resumed = stored is not None
            if stored:
                resuming.refuse_changes(self.checkpoint, stored, described)
                if not same_logic:
                    resuming.refuse_changed_imports(self.checkpoint, imported)
                planned = self._resume(stored, described, start)
            else:
                planned = self._begin(described, start, rebuild, dry_run)
            if prune and not (self._first_batch and self._first_batch.writes):
                raise UsageError("this stream runs no batch as it starts, so it cannot prune. Run: batch --prune")
            sinks = self._sinks  # a first batch may have changed them
            self._result = Result(
                planned.plan.columns, Counts(), planned=self._check_sinks(planned), warnings=self._warnings
            )
            if dry_run:
                return
            rejects = (
                RejectsWriter.open(pipeline.named_rejects, reader, pipeline.live, self._settings) if sinks else None
            )
            sinks.create()
            if planned.manifest is not stored:
                planned.manifest = replace(planned.manifest, identity=described.identity | sinks.identity())
                self.checkpoint.start_afresh(planned.manifest)
            self.checkpoint.note_imported_code(imported)
            judge = StreamJudge(self.checkpoint, reader, limit, rejects, self._result)
            self._output = StreamOutput(sinks, reader, judge, not sinks if watch is None else watch, once)
            if first := self._first_batch:
                self._output.add_batch(planned.plan, first)
                self._result.rejects, self._result.rejects_topic = first.rejects, first.rejects_topic
                self._result.rejected_amounts = first.rejected_amounts
            self._supervisor = Supervisor(
                pipeline.name, reader, self.checkpoint, self._baselines, self._output, self._plan, planned, once
            )
            self._resources = resources.pop_all()

    def _connect(self, pipeline: Pipeline) -> None:
        self._reader = live_source(pipeline).open_live_reader(self._settings)
        self.pipeline = pipeline.as_opened(pipeline.live, self._reader)
        self._sinks = sinks = Sinks(pipeline.sinks, self._settings).connect()
        sinks.refuse_other_owners(pipeline.name, adopt=False)
        if appended := [writer.name for writer in sinks.writers if writer.mode == "appends"]:
            raise PipelineError(
                f"{appended[0]} can only be appended to, so a stream would repeat rows there.\n"
                "Stream to PostgreSQL, MariaDB, Cassandra, Kafka or Parquet files."
            )
        prepare_keys(self._reader, pipeline.steps, sinks.writers)
        if sinks:
            RejectsWriter.warn_if_impossible(pipeline.named_rejects, self._reader)

    def _plan(self, manifest: Manifest, snapshots: Snapshots | None = None) -> StreamPlan:
        self._snapshots = snapshots or self._snapshots
        constraints = constraints_for(self.pipeline, self._sinks.writers, self._coverage, self._snapshots)
        return StreamPlan(
            self.pipeline, self._spark, self._reader, constraints, manifest, self._baselines, self._skip_lost
        )

    def _check_sinks(self, planned: StreamPlan) -> list[str]:
        plan = planned.plan
        output = plan.output(self.pipeline.name, self._batch_options.evolve_schema)
        if is_change_log(self.pipeline.live):
            output = replace(output, is_provisional=True, is_growing_total=True)
        created = self._sinks.check(
            replace(output, is_part=True, may_be_partial=planned.manifest.has_partial_windows), plan.is_grouped
        )
        if is_change_log(self.pipeline.live):
            refuse_what_changes_would_spoil(plan, self._reader, self._sinks.writers)
        check_stream_keys(plan, self._sinks.writers)
        return created

    def _resume(self, stored: Manifest, described: Manifest, start: str | None) -> StreamPlan:
        if start:
            warn("start-ignored", f"the stream goes on from its checkpoint. To start it anew from {start}: --rebuild")
        if self._baselines and (newer := newer_baseline(self._baselines, stored, self._baselines.stored())):
            return self._plan(from_baseline(described, newer))
        follower = self._baselines and replace(self._baselines.follower, ignores_imports=True)
        continued = stored.continued
        if not (follower and follower.may_use(continued)) if continued else needs_baseline(self.pipeline):
            raise CheckpointError(
                f"the checkpoint {self.checkpoint} cannot be resumed, because the history or the handover differs.\n"
                "To discard it and compute everything again: --rebuild"
            )
        resuming.check_nothing_lost(self._reader, self.checkpoint.next_offsets(stored, self._reader), self._skip_lost)
        planned = self._plan(stored)
        if self.pipeline.is_split and planned.plan.is_mergeable and not stored.baseline:
            warn(
                "no-baseline",
                "this stream's windows hold only the topic's records, and not yet history's. Run a batch.",
            )
        return planned

    def _begin(self, described: Manifest, start: str | None, rebuild: bool, dry_run: bool) -> StreamPlan:
        pipeline, reader, coverage, baselines = self.pipeline, self._reader, self._coverage, self._baselines
        skipped = {partition: offset for partition, offset in described.start_offsets.items() if offset}
        missing = coverage.lost if coverage.is_selection and not start else skipped
        plain = self._plan(from_offsets(described, coverage, start, lacks_records=bool(missing)))
        if baselines and (plain.plan.is_mergeable or needs_baseline(pipeline)):

            def run_batch() -> None:
                if not dry_run:
                    self._check_sinks(plain)  # what a stream would refuse is refused before the batch writes
                self._first_batch = Batch(pipeline, self._settings, replace(self._batch_options, dry_run=dry_run)).run(
                    self._spark
                )
                self._sinks = baselines.sinks = Sinks(pipeline.sinks, self._settings).connect()

            is_wanted = pipeline.is_split or bool(coverage.lost) or reader.may_be_compacted()
            if found := first_baseline(baselines, start, is_wanted, rebuild, run_batch):
                return self._plan(from_baseline(described, found))
            if dry_run and self._first_batch:
                return plain
        refuse_split_total(pipeline, plain.plan)
        check_beginning(
            plain.plan, reader, missing, may_write_partial=self._batch_options.allow_partial or not self._sinks
        )
        return plain

    @property
    def result(self) -> Result:
        """The counts so far, and the rows that this run has changed if they are watched."""
        if self._supervisor is None:
            return self._result
        self._supervisor.count_finished()
        watched, plan = self._output.watched, self._supervisor.planned.plan
        rows = sort_by(list((watched or {}).values()), plan.columns, plan.default_key)
        return replace(
            self._result,
            counts=self.counts,
            collected=rows,
            row_count=self._supervisor.rows_out if watched is None else len(rows),
            written=self._sinks.names,
            writes=list(self._output.writes),
            problems=self._supervisor.problems,
        )

    @property
    def query(self) -> StreamingQuery:
        """Spark's own handle on it. For a newer baseline or a changed lookup, that query ends and another begins."""
        assert self._supervisor is not None, "a dry run starts no query"
        return self._supervisor.batches.query

    @property
    def counts(self) -> Counts:
        """As of the last `wait`, with those of the batch that the stream ran first, if it ran one."""
        before = self._first_batch.counts if self._first_batch else Counts()
        return before + self._supervisor.counts if self._supervisor else Counts()

    @property
    def progress(self) -> Progress:
        assert self._supervisor is not None
        return replace(
            self._supervisor.batches.progress(self._reader, self._supervisor.heartbeat.position.offsets),
            counts=self.counts,
        )

    def _readings(self) -> StreamReadings | None:
        if (supervisor := self._supervisor) is None:
            return None
        now, baseline, backlog, is_healthy = datetime.now(UTC), supervisor.planned.manifest.continued, None, False
        position = replace(supervisor.heartbeat.position, problems=supervisor.problems)
        with suppress(TwinsparkError):  # the gauges are then missing, which an alert can tell
            backlog, store = self._reader.backlog(position.offsets), self._reader.baseline_store(self.pipeline.name)
            alive = replace(position, said_at=0 if position.failure else micros(now))
            note = store.last_batch() if store else None
            is_healthy = not problems(alive, backlog or Backlog(0), parse_duration(MAX_LAG), now, note)
        baseline_at = baseline.cut_at if baseline else None
        return StreamReadings(supervisor.counts, self._output.writes, position, backlog, baseline_at, is_healthy)

    def wait(self, seconds: float) -> bool:
        """Returns whether the stream has ended, and raises whatever made it fail."""
        if self._supervisor is None:
            return True
        ended = self._supervisor.wait(seconds)
        self._warn_of_late_records(self._supervisor)
        return ended

    def _warn_of_late_records(self, supervisor: Supervisor) -> None:
        if (late := supervisor.counts.late) > self._late_reported:
            has_handover = (baseline := supervisor.planned.manifest.continued) and baseline.handover
            message = (
                f"{plural(late - self._late_reported, 'record')} came more than {self.pipeline.lateness} late"
                f"{', or with a time before the handover' if has_handover else ''}, and the stream left them out. "
                "A batch over a source that holds them puts them in."
            )
            with collecting_warnings(self._warnings):
                warn("late-records", message)
            self._late_reported = late

    def stop(self) -> Result:
        """Lets the micro-batch under way finish if it can. One that is cut short is replayed on the next start."""
        self._stop()
        return self.result.unless_incomplete()

    def _stop(self) -> None:
        if self._supervisor is not None:
            with self._resources, collecting_warnings(self._warnings):
                self._supervisor.stop()
            self._supervisor.count_finished()
            self._warn_of_late_records(self._supervisor)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop() if error else self.stop()


def run_stream(pipeline: Pipeline, *, until: Callable[[Stream], bool] = lambda _: False, **options: Any) -> Result:
    """Runs a `Stream` with these options until it ends, as it does with `once=True`, or `until` says so."""
    with Stream(pipeline, **options) as stream:
        while not stream.wait(0.2) and not until(stream):
            pass
    return stream.result
