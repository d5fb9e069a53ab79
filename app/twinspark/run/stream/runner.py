"""Runs a pipeline over live data."""

import logging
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
from twinspark.compile.constraints import constraints_for
from twinspark.compile.snapshots import Snapshots
from twinspark.config.notices import Notice, collecting_warnings, warn
from twinspark.config.ports import LOOPBACK
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.errors import CheckpointError, PipelineError, TwinsparkError, UsageError
from twinspark.model import clock
from twinspark.model.baseline import Saved
from twinspark.model.counts import Counts
from twinspark.model.coverage import Offsets, micros
from twinspark.model.manifest import Manifest
from twinspark.model.pipeline import Pipeline, is_change_log
from twinspark.model.planner import Asked, choose, continuing
from twinspark.model.sources import Sources
from twinspark.model.status import MAX_LAG, Backlog, problems
from twinspark.model.summary import Layers
from twinspark.model.units import parse_duration, parse_moment
from twinspark.run.batch.runner import Batch, BatchOptions
from twinspark.run.opened import Opened, facts_of
from twinspark.run.refusals import check_stream_keys, refuse_missing
from twinspark.run.result import Result, sort_by
from twinspark.run.stream import resuming
from twinspark.run.stream.checkpoint import Checkpoint
from twinspark.run.stream.faults import Faults
from twinspark.run.stream.judge import StreamJudge
from twinspark.run.stream.mirror import refuse_what_changes_would_spoil
from twinspark.run.stream.output import StreamOutput
from twinspark.run.stream.progress import Progress, StreamReadings
from twinspark.run.stream.query import StreamPlan
from twinspark.run.stream.repairs import Repairs
from twinspark.run.stream.start import from_baseline, from_plan, newer_baseline
from twinspark.run.stream.supervisor import Supervisor
from twinspark.run.write.rejects import reject_limit
from twinspark.spark.errors import translated_errors
from twinspark.spark.session import check_session, get_spark

log = logging.getLogger(__name__)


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
        self._plan_lines: list[str] = []
        self._skip_lost = skip_lost
        with ExitStack() as resources, translated_errors(), collecting_warnings(self._warnings):
            self._connect(pipeline, same_logic)
            pipeline, reader, sinks = self.pipeline, self._reader, self._sinks
            first_offsets, self._facts = reader.starting_offsets(start), facts_of(reader)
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
            stored = None if rebuild else self.checkpoint.manifest(pipeline)
            self.is_resumed = stored is not None
            if stored:
                resuming.refuse_changes(self.checkpoint, stored, described)
                if not same_logic:
                    resuming.refuse_changed_imports(self.checkpoint, imported)
                planned = self._resume(stored, described, start, dry_run)
            else:
                planned = self._begin(described, start, rebuild, dry_run)
            if prune and not (self._first_batch and self._first_batch.writes):
                raise UsageError("this stream runs no batch as it starts, so it cannot prune. Run: batch --prune")
            self._result = Result(
                planned.plan.columns,
                Counts(),
                planned=self._check_sinks(planned),
                plan=self._plan_lines,
                warnings=self._warnings,
            )
            if dry_run:
                return
            rejects = (
                RejectsWriter.open(pipeline.named_rejects, reader, pipeline.live, self._settings) if sinks else None
            )
            sinks.create(has_baseline=planned.manifest.baseline is not None)
            state, is_new = self._opened.state, planned.manifest is not stored and not planned.manifest.baseline
            if sinks and (is_new or not state.stored().runs):
                state.prepare()
                state.record_run(planned.manifest.began_at)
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
                self._result.changes = first.changes
            faults = Faults(self._opened, judge, planned)
            repairs = Repairs(self._opened, faults.summary, self._spark, judge, self._repair, self._save_segments)
            self._supervisor = Supervisor(
                self._opened, self.checkpoint, self._output, self._plan, faults, repairs, planned, once
            )
            self._resources = resources.pop_all()

    def _connect(self, pipeline: Pipeline, same_logic: bool) -> None:
        self._opened = opened = Opened.open(pipeline, self._settings, "live", same_logic)
        assert opened.live
        self.pipeline, self._reader, self._sinks, sinks = opened.pipeline, opened.live, opened.sinks, opened.sinks
        opened.refuse_other_owners()
        if appended := [writer.name for writer in sinks.writers if writer.mode == "appends"]:
            raise PipelineError(
                f"{appended[0]} can only be appended to, so a stream would repeat rows there.\n"
                "Stream to PostgreSQL, MariaDB, Cassandra, Kafka or Parquet files."
            )
        if sinks:
            RejectsWriter.warn_if_impossible(pipeline.named_rejects, self._reader)

    def _plan(self, manifest: Manifest, snapshots: Snapshots | None = None) -> StreamPlan:
        self._snapshots = snapshots or self._snapshots
        constraints = constraints_for(self.pipeline, self._sinks.writers, self._facts.coverage, self._snapshots)
        return StreamPlan(self._opened, self._spark, constraints, self.checkpoint, manifest, self._skip_lost)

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

    def _resume(self, manifest: Manifest, described: Manifest, start: str | None, dry_run: bool) -> StreamPlan:
        if start:
            warn("start-ignored", f"the stream goes on from its checkpoint. To start it anew from {start}: --rebuild")
        stored, continued = self._opened.state.stored(), manifest.continued
        newer = newer_baseline(self.pipeline.name, stored, manifest, self._reader)
        if continued and not (newer or replace(stored, ignores_imports=True).may_use(continued)):
            raise CheckpointError(
                f"the checkpoint {self.checkpoint} cannot be resumed, because the history, key or handover differs.\n"
                "To discard it and compute everything again: --rebuild"
            )
        lost = [] if newer else resuming.lost_since(self._reader, self.checkpoint.next_offsets(manifest, self._reader))
        # Only a batch has what the state lacks: history, the records that retention took, or a killed batch's rows.
        needs_history = (
            self._opened.summary.layers is Layers.MATCHED
            and not newer
            and (not continued or (lost and not self._skip_lost))
        )
        if needs_history or (stored.unwritten and stored.sinks):
            self._start_with_batch(self._plan(described), dry_run)
            newer = newer_baseline(
                self.pipeline.name,
                self._opened.state.stored(),
                replace(manifest, is_partial=bool(needs_history) or manifest.is_partial),
                self._reader,
            )
        if newer:
            self._plan_lines += continuing(newer, self._facts).lines()
            return self._plan(from_baseline(described, newer))
        is_read = self.checkpoint.last_commit(manifest) >= 0
        is_stored = any(each.cut_at == manifest.began_at for each in (*stored.baselines, *stored.inherited))
        if continued and not (is_read or is_stored):  # its baseline was lost before the first micro-batch
            return self._begin(described, None, False, dry_run)
        resuming.refuse_lost(self._reader, lost, self._skip_lost or (dry_run and bool(needs_history)))
        self._plan_lines.append(f"read {self._reader.label}: from the checkpoint")
        return self._plan(manifest)

    def _begin(self, described: Manifest, start: str | None, rebuild: bool, dry_run: bool) -> StreamPlan:
        state, options, now = self._opened.state, self._batch_options, self._facts.coverage.cut_at
        start_at = (
            None if start in (None, "earliest") else micros(now if start == "latest" else parse_moment(str(start)))
        )
        plain = self._plan(described)
        summary, sources = plain.plan.refine(self._opened.summary), Sources(live=self._facts)
        asked = Asked(
            has_new_sinks=self._sinks.are_new,
            is_stream=True,
            start=described.start_offsets,
            start_at=start_at,
            rebuild=rebuild,
        )
        plan = choose(summary, sources, state.stored(), replace(asked, sink_ids=state.sink_ids()))
        self._plan_lines += plan.lines()
        if plan.batch_first:
            log.info("Running a batch first, as %s", plan.batch_first)
            self._start_with_batch(plain, dry_run)
            if dry_run:
                return plain
            plan = choose(summary, sources, state.stored(), replace(asked, has_run_batch=True))
        refuse_missing(plan.missing, options.allow_partial or not self._sinks)
        manifest = from_plan(described, plan, state.time_after_others(clock.now()))
        if plan.baseline:
            return self._plan(manifest)
        plain.manifest = manifest
        return plain

    def _start_with_batch(self, plain: StreamPlan, dry_run: bool) -> None:
        if not dry_run:
            self._check_sinks(plain)  # what a stream would refuse is refused before the batch writes
        self._first_batch = self._run_batch(dry_run)
        self._plan_lines += self._first_batch.plan
        self._sinks.reconnect()  # it may have created them

    def _run_batch(self, dry_run: bool = False) -> Result:
        return Batch(self.pipeline, self._settings, replace(self._batch_options, dry_run=dry_run)).run(self._spark)

    def _repair(self) -> Result:
        """What the user has accepted as the stream began does not cover a later loss."""
        is_partial = self._supervisor is not None and self._supervisor.planned.manifest.is_partial
        options = replace(
            self._batch_options, prune=False, allow_partial=self._batch_options.allow_partial and is_partial
        )
        result = Batch(self.pipeline, self._settings, options, self._opened.state).run(self._spark)
        if self._supervisor and result.frame is not None:
            self._output.remember(self._supervisor.planned.plan, result.frame)
        return result

    def _save_segments(self) -> tuple[Saved, Offsets] | None:
        options = BatchOptions(None, same_logic=self._batch_options.same_logic, for_stream=True)
        return Batch(self.pipeline, self._settings, options, self._opened.state).save_segments(self._spark)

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
            changes=[*self._result.changes, *self._supervisor.repairs.changes],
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
            backlog, stored = self._reader.backlog(position.offsets), self._opened.state.stored()
            alive = replace(position, said_at=0 if position.failure else micros(now))
            is_healthy = not problems(alive, backlog or Backlog(0), parse_duration(MAX_LAG), now, stored)
        baseline_at = baseline.cut_at if baseline else None
        return StreamReadings(supervisor.counts, self._output.writes, position, backlog, baseline_at, is_healthy)

    def wait(self, seconds: float) -> bool:
        """Returns whether the stream has ended, and raises whatever made it fail."""
        return self._supervisor is None or self._supervisor.wait(seconds)

    def stop(self) -> Result:
        """Lets the micro-batch under way finish if it can. One that is cut short is replayed on the next start."""
        self._stop()
        return self.result.unless_incomplete()

    def _stop(self) -> None:
        if self._supervisor is not None:
            with self._resources, collecting_warnings(self._warnings):
                self._supervisor.stop()
            self._supervisor.count_finished()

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
