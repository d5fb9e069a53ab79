"""Keeps a stream's query in step with the world around it: newer baselines, lookups, schemas, repairs and monitors.

It works in a thread of its own, since a program need not call `wait`.
"""

import gc
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pyspark.sql import functions as F

from twinspark.compile.snapshots import Snapshots
from twinspark.config.notices import for_another_thread
from twinspark.errors import ServerError, TwinsparkError
from twinspark.model import clock
from twinspark.model.baseline import Baseline
from twinspark.model.counts import Counts
from twinspark.model.coverage import micros, moment_of
from twinspark.model.manifest import Manifest
from twinspark.model.sink import RANK
from twinspark.model.state_store import Position
from twinspark.run.opened import Opened
from twinspark.run.stream.checkpoint import Checkpoint
from twinspark.run.stream.faults import Faults
from twinspark.run.stream.heartbeat import Heartbeat
from twinspark.run.stream.micro_batches import MicroBatch, MicroBatches
from twinspark.run.stream.output import StreamOutput
from twinspark.run.stream.query import StreamPlan
from twinspark.run.stream.repairs import Repairs
from twinspark.run.stream.replay import Replay
from twinspark.run.stream.start import from_baseline, newer_baseline
from twinspark.spark.errors import translated_errors

log = logging.getLogger(__name__)
_STOP_GRACE_SECONDS = 15
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_SCHEMA_CHECKS = 15
_SECONDS_BETWEEN_LOOKS_FOR_A_MEND = 5


class _Outdated(Exception):
    """Ends a query before it writes totals that a newer baseline has corrected."""


class Supervisor:
    def __init__(
        self,
        opened: Opened,
        checkpoint: Checkpoint,
        output: StreamOutput,
        make_plan: Callable[[Manifest, Snapshots], StreamPlan],
        faults: Faults,
        repairs: Repairs,
        planned: StreamPlan,
        once: bool,
    ) -> None:
        assert opened.live
        name = self._name = opened.pipeline.name
        self._reader, self._state, self._checkpoint = opened.live, opened.state, checkpoint
        self._output, self._make_plan, self._once = output, make_plan, once
        self._faults, self.repairs, self._repairs_followed = faults, repairs, 0
        self._has_ended = threading.Event()
        self._earlier_counts, self._earlier_rows = Counts(), 0
        self._stored = self._state.stored()
        self._failure: Exception | None = None
        self._written: tuple[Manifest, int, int] | None = None  # the last micro-batch, and its time
        self._noted: tuple[Manifest, int, int] | None = None
        self._reading_changes: list[str] = []
        self._next_schema_check = self._next_look_for_a_mend = 0.0
        self._told: list[str] = []
        self._moving, self._woken, self._is_stopping = threading.Lock(), threading.Event(), False
        self._check_schema()
        self._look_for_a_mend()
        repairs.on_end = self._woken.set
        faults.look(planned, self._stored)
        last = checkpoint.last_commit(planned.manifest)
        as_of = micros(checkpoint.time_of(last, planned.manifest)) if last >= 0 else 0
        position, now = self._position_after(planned.manifest, last, as_of), clock.now()
        # No rank goes backwards: where an earlier run's clock was ahead, each micro-batch comes just after the last.
        ahead = max(as_of, self._state.time_after_others(now) if output.has_sinks else 0)
        self._latest_time = ahead + (last + 1) * 1000 if ahead > micros(now) else 0
        self._start(planned)
        # A stream that only shows its rows must not pass for the one that serves them.
        self.heartbeat = Heartbeat(name, self._state.store if output.has_sinks else None, position)
        self._thread = threading.Thread(target=for_another_thread(self._watch), name=f"twinspark {name}", daemon=True)
        self._thread.start()

    def _start(self, planned: StreamPlan) -> None:
        def replay(number: int) -> Replay:
            return Replay(planned, self._reader, self._checkpoint, number)

        def handle(batch: MicroBatch) -> None:
            self._checkpoint.check_lease()
            if self._newer(planned.manifest):
                self._woken.set()
                raise _Outdated
            by_the_clock = micros(self._checkpoint.time_of(batch.number, planned.manifest))
            latest = max(self._latest_time, self._stored.latest_time if self._output.has_sinks else 0)
            as_of = (
                by_the_clock if by_the_clock >= latest // 1000 * 1000 else clock.not_before(0, latest) // 1000 * 1000
            )
            if as_of > by_the_clock:
                batch = replace(batch, rows=batch.rows.withColumn(RANK, F.col(RANK) + (as_of - by_the_clock)))
            counts, readings = self._output.handle(planned.plan, batch, replay(batch.number), as_of)
            self._faults.after_micro_batch(planned, batch, counts, readings)
            if counts.read:
                self.repairs.note_records(self._stored)
            self._written, self._latest_time = (planned.manifest, batch.number, as_of), as_of
            self._woken.set()

        self._faults.at_start_of(planned)
        folder = self._checkpoint.spark_folder(planned.manifest)
        batches = MicroBatches(
            planned.plan,
            planned.hold(),
            for_another_thread(handle),
            folder,
            self._once,
            lambda number, counts: replay(number).with_late_records(counts),
        )
        self.planned, self.batches = planned, batches

    @property
    def problems(self) -> list[str]:
        return [*self._output.judge.problems, *self._passing_problems]

    @property
    def _passing_problems(self) -> list[str]:
        """Those that are found anew at each start."""
        schema = (
            f"the schema of {self._reader.label} has changed, so a batch reads records otherwise than this stream "
            f"does: {'; '.join(self._reading_changes)}.\nTo read them alike, start the stream with --rebuild."
        )
        return [*([schema] if self._reading_changes else []), *self.planned.snapshots.failures, *self.repairs.problems]

    @property
    def counts(self) -> Counts:
        return self._earlier_counts + self.batches.counts

    @property
    def rows_out(self) -> int:
        return self._earlier_rows + self.batches.rows_out

    def count_finished(self) -> None:
        with self._moving:
            self.batches.count_finished()

    def _newer(self, manifest: Manifest) -> Baseline | None:
        try:
            self._stored = self._state.stored()
            return newer_baseline(self._name, self._stored, manifest, self._reader)
        except ServerError:  # an outage is the query's to survive or report
            return None

    def _watch(self) -> None:
        try:
            with translated_errors():
                self._watch_until_the_end()
        except Exception as error:
            self._failure = error
            with suppress(Exception):  # the JVM may have ended
                self.batches.query.stop()
            self.heartbeat.end(error)
        finally:
            self._has_ended.set()

    def _watch_until_the_end(self) -> None:
        next_look = 0.0
        while not self._is_stopping:
            self._woken.wait(_SECONDS_BETWEEN_LOOKS)
            self._woken.clear()
            if self._is_stopping:
                return
            is_active = self.batches.query.isActive
            is_outdated = isinstance(self.batches.failure, _Outdated)
            self._note_position()
            if not (is_active or is_outdated):
                if (failure := self._query_failure()) or not (self._once and self._finishes()):
                    self._note_position()
                    self.heartbeat.end(failure)
                    return
            elif is_outdated or (time.monotonic() >= next_look and not self._once):
                self._move_if_outdated(is_outdated)
                self._check_schema()
                self._look_for_a_mend()
                if not self._once:
                    self._start_repairs()
                next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def _finishes(self) -> bool:
        """Whether a stream that has read its last record still has work to do."""
        if self.repairs.is_running:
            return True
        if self._repairs_followed < self.repairs.count:
            self._repairs_followed, before = self.repairs.count, self.batches
            self._move_if_outdated(has_ended=False)
            if self.batches is not before:
                return True
        with suppress(ServerError):
            self._stored = self._state.stored()
        return self._start_repairs()

    def _start_repairs(self) -> bool:
        if self.repairs.is_running:
            return True
        self._faults.look(self.planned, self._stored, even_if_not_due=self._once)
        return self.repairs.start(
            self.planned.manifest, self._stored, lambda: self.heartbeat.position.offsets, self._once
        )

    def _move_if_outdated(self, has_ended: bool) -> None:
        """Starting again at the cut is simpler than subtracting, and its first micro-batch rewrites every open row."""
        manifest = self.planned.manifest
        baseline = self._newer(manifest)
        # The batch may have been run for a corrected lookup.
        snapshots = self.planned.snapshots.refreshed(even_if_not_due=baseline is not None)
        if baseline is None and snapshots is self.planned.snapshots and not has_ended:
            return
        with self._moving:
            try:
                with translated_errors():
                    if not self._is_stopping:
                        self._restart(from_baseline(manifest, baseline) if baseline else manifest, snapshots)
            except Exception as error:
                self._failure = error  # before `wait` can take the stopped query for the stream's end
                raise

    def _restart(self, manifest: Manifest, snapshots: Snapshots) -> None:
        self.batches.stop(_STOP_GRACE_SECONDS)
        self.batches.count_finished()
        self.planned.release()
        counts, rows, planned = self.counts, self.rows_out, self._make_plan(manifest, snapshots)
        if manifest is not self.planned.manifest:
            log.info("Going on from the batch of %s", moment_of(manifest.began_at).isoformat(timespec="seconds"))
            self._output.refit(planned.plan, manifest.has_partial_windows)
            self._output.judge.start_afresh(manifest)
        self._start(planned)
        self._earlier_counts, self._earlier_rows = counts, rows
        gc.collect()  # Py4J's objects refer to themselves, and until they are collected the JVM keeps the old plan

    def _position_after(self, manifest: Manifest, number: int, as_of: int) -> Position:
        return Position(self._checkpoint.end_of(number, manifest, self._reader), as_of, said_at=0)

    def _note_position(self) -> None:
        written, position = self._written, self.heartbeat.position
        if written and written is not self._noted and written[0] is self.planned.manifest:
            position, self._noted = self._position_after(*written), written
        self.batches.count_finished()
        self.heartbeat.update(replace(position, counts=self.counts.as_dict(), problems=self.problems))
        told, self._told = self._told, self._passing_problems
        for problem in (each for each in self._told if each not in told):
            log.error("%s", problem)

    def _query_failure(self) -> Exception | None:
        try:
            self.batches.wait(0.001)
        except Exception as error:
            return None if isinstance(error, _Outdated) else error
        return None

    def _check_schema(self) -> None:
        if time.monotonic() < self._next_schema_check:
            return
        self._next_schema_check = time.monotonic() + _SECONDS_BETWEEN_SCHEMA_CHECKS
        with suppress(TwinsparkError):
            self._reading_changes = self._reader.reading_changes()

    def _look_for_a_mend(self) -> None:
        """For a pipeline whose batch leaves no baseline to start afresh from."""
        judge = self._output.judge
        if (judge.problems or judge.health.due) and time.monotonic() >= self._next_look_for_a_mend:
            self._next_look_for_a_mend = time.monotonic() + _SECONDS_BETWEEN_LOOKS_FOR_A_MEND
            judge.note_batch(self._stored.last_batch)

    def wait(self, seconds: float) -> bool:
        """Returns whether the stream has ended, and raises whatever made it fail."""
        deadline = time.monotonic() + seconds
        while not (ended := self._wait_for_query(max(deadline - time.monotonic(), 0.001))):
            if time.monotonic() >= deadline:
                break
        return ended

    def _wait_for_query(self, seconds: float) -> bool:
        batches, failure = self.batches, None
        try:
            ended = batches.wait(seconds)
        except Exception as error:
            ended, failure = True, error
        if isinstance(failure, _Outdated):
            time.sleep(min(seconds, 0.1))
            ended, failure = self._is_stopping, None
        elif ended and self._once and failure is None:  # repairs may follow
            self._woken.set()
            ended = self._has_ended.wait(min(seconds, 0.5))
        with self._moving:  # a query that was ended for a move is not the stream's end
            is_current = batches is self.batches
            if (failure := self._failure or (failure if is_current else None)) is not None:
                raise failure
            return ended and is_current

    def stop(self) -> None:
        with self._moving:
            was_stopping, self._is_stopping = self._is_stopping, True
        self._woken.set()
        if not was_stopping:
            self._thread.join()
            try:
                self.repairs.stop(_STOP_GRACE_SECONDS)
                self.batches.stop(_STOP_GRACE_SECONDS)
                with translated_errors():
                    self._note_position()
                    self.planned.release()
            finally:
                self.heartbeat.end(self._failure or self._query_failure())
