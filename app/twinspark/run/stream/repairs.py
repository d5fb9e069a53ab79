"""Runs the batches that a stream needs, one at a time and beside its query.

A stream over a topic alone also stores segments of what it has read, before retention can take those records.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cached_property

from pyspark.sql import SparkSession

from twinspark.config.notices import for_another_thread, warn_once
from twinspark.errors import TwinsparkError
from twinspark.model import clock
from twinspark.model.baseline import Saved
from twinspark.model.changes import Change
from twinspark.model.coverage import Offsets, moment_of
from twinspark.model.manifest import Manifest
from twinspark.model.repairs import Schedule
from twinspark.model.stored import Stored
from twinspark.model.summary import Layers, Summary
from twinspark.model.units import parse_duration
from twinspark.run.opened import Opened
from twinspark.run.result import SHOWN_ROWS, Result
from twinspark.run.stream.judge import StreamJudge

log = logging.getLogger(__name__)
_BETWEEN_BATCHES, _BETWEEN_SAVES = timedelta(days=1), timedelta(minutes=10)  # at the most
_SHARE_OF_RETENTION = 0.25
_MOST_IN_ONE_RUN = 2  # of a stream that ends by itself. What comes during the last is left to the next run


class Repairs:
    def __init__(
        self,
        opened: Opened,
        summary: Summary,
        spark: SparkSession,
        judge: StreamJudge,
        run_batch: Callable[[], Result],
        save_segments: Callable[[], tuple[Saved, Offsets] | None],
    ) -> None:
        self._opened, self._summary, self._spark, self._judge = opened, summary, spark, judge
        self._run_batch, self._save_segments = run_batch, save_segments
        self._has_baselines = bool(opened.sinks) and summary.has_baselines and summary.is_mergeable
        interval = opened.pipeline.repair
        self._schedule = None if interval is None else Schedule(parse_duration(interval).total_seconds())
        self._saves: Schedule | None = None
        self._thread: threading.Thread | None = None
        self._group, self._failure, self._is_stopping = f"twinspark repair {uuid.uuid4().hex}", "", False
        self.is_running = self._has_saved_last = self._is_ending = False
        self._last_cut = 0  # of the latest batch that a failed repair knew of
        self.count = 0  # of the batches that it has begun
        self.changes: list[Change] = []
        self.on_end: Callable[[], None] = lambda: None

    @property
    def problems(self) -> list[str]:
        if self._failure or not (self._judge.health.due and (self._schedule is None or self._is_ending)):
            return [self._failure] if self._failure else []
        advice = "Run the stream again." if self._schedule else "Run one, or leave out repair=None."
        return [f"a batch is due, as {', and '.join(self._judge.health.due)}.\n{advice}"]

    def note_records(self, stored: Stored) -> None:
        """So that a batch knows, should the topic be created again, that records are counted which no segment has."""
        if self._has_baselines and stored.saved.is_complete and stored.runs:
            self._opened.state.revise(stored.runs[-1])

    def start(self, manifest: Manifest, stored: Stored, position: Callable[[], Offsets], is_last: bool) -> bool:
        """Whatever is due. Returns whether anything is under way. `is_last` says that the stream is about to end."""
        if self.is_running:
            return True
        latest = stored.last_batch
        if latest and latest.cut_at > self._last_cut and not (latest.problems or self._judge.health.due):
            self._failure, self._last_cut = "", latest.cut_at  # another batch has done it
        if self._schedule and (why := self._why(manifest, stored)):
            is_time = (
                self.count < _MOST_IN_ONE_RUN and not self._failure
                if is_last
                else time.monotonic() >= self._schedule.not_before
            )
            if is_time:
                self.count, self._last_cut = self.count + 1, latest.cut_at if latest else 0
                self._begin(lambda: self._repair(why, manifest))
                return True
        self._is_ending = is_last
        is_unsaved = self._has_baselines and not (stored.saved.is_complete or manifest.is_partial)
        if not is_unsaved or self._summary.layers is not Layers.ONE:
            return False
        if self._saves is None:
            seconds = self._at_most(_BETWEEN_SAVES).total_seconds()
            self._saves = Schedule(seconds, time.monotonic() + seconds)
        if self._has_saved_last or not (is_last or time.monotonic() >= self._saves.not_before):
            return False
        self._has_saved_last = is_last
        self._begin(lambda: self._save(stored, position))
        return True

    def _why(self, manifest: Manifest, stored: Stored) -> str:
        now, reasons = clock.now(), [*self._judge.health.due]
        if self._opened.sinks and stored.has_dead_batch(now):
            reasons.append("the last batch did not finish writing")
        run = stored.runs[-1] if self._has_baselines and stored.runs else None
        has_read = run and (run.revision or run.at > manifest.began_at or not manifest.baseline)
        if has_read and manifest.began_at and not manifest.is_partial:
            is_matched = self._summary.layers is Layers.MATCHED
            longest = self._at_most(_BETWEEN_BATCHES) if is_matched else _BETWEEN_BATCHES
            if now - moment_of(manifest.began_at) > longest and (is_matched or stored.saved.name):
                reasons.append("retention must not take records that no batch has seen")
        return ", and ".join(reasons) or ("the last one failed" if self._failure else "")

    @cached_property
    def _retention(self) -> timedelta | None:
        live = self._opened.live
        with suppress(TwinsparkError):
            return backlog.retention if live and (backlog := live.backlog(live.latest_offsets())) else None
        return None

    def _at_most(self, longest: timedelta) -> timedelta:
        return min(longest, self._retention * _SHARE_OF_RETENTION) if self._retention else longest

    def _begin(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                context = self._spark.sparkContext
                context.setLocalProperty("spark.scheduler.pool", "twinspark repairs")  # so micro-batches get a turn
                context.setJobGroup(self._group, "A stream's repair", interruptOnCancel=True)
                work()
            finally:
                self.is_running = False
                self.on_end()

        self.is_running = True
        self._thread = threading.Thread(target=for_another_thread(run), name=self._group, daemon=True)
        self._thread.start()

    def _repair(self, why: str, manifest: Manifest) -> None:
        assert self._schedule
        log.info("Running a batch, as %s", why)
        began, state = time.monotonic(), self._opened.state
        try:
            result = self._run_batch()
            result.release()
            stored, failure = state.stored(), next(iter(result.problems), "")
            if self._has_baselines and stored.baselines[-1].is_partial and not manifest.is_partial:
                failure = (
                    failure
                    or "the batch lacks records that the stream has counted, so the stream cannot go on from it."
                )
            self._judge.note_batch(stored.last_batch)
            self._last_cut = stored.last_batch.cut_at if stored.last_batch else 0
            self.changes = [*self.changes[-SHOWN_ROWS:], *result.changes]
            for change in result.changes[:SHOWN_ROWS]:
                log.info("Changed: %s", change)
        except Exception as error:  # a user's step or source may raise anything, and the stream must go on serving
            failure = str(error) or type(error).__name__
        self._schedule = self._schedule.after(began, time.monotonic(), bool(failure))
        if not self._is_stopping:
            self._failure = failure and f"a repair has failed: {failure}\nIt was run as {why}, and is tried again."

    def _save(self, before: Stored, position: Callable[[], Offsets]) -> None:
        assert self._saves
        began, state = time.monotonic(), self._opened.state
        try:
            found, stored = self._save_segments(), state.stored()
            if found and stored.runs and stored.saved.name == before.saved.name and not stored.fence():
                saved, cut = found
                state.revise(stored.runs[-1], saved)
                if any(offset > cut.get(partition, 0) for partition, offset in position().items()):
                    self.note_records(state.stored())
        except Exception as error:  # no row is wrong for it, and a batch that needs those records refuses
            if not self._is_stopping:
                warn_once("segments-not-stored", f"the stream could not store its segments, and tries again: {error}")
        self._saves = self._saves.after(began, time.monotonic(), has_failed=False)

    def stop(self, grace_seconds: float) -> None:
        """A batch that is cut short is finished by whichever run comes next."""
        if self._thread:
            self._thread.join(grace_seconds)
            self._is_stopping = True
            while self._thread.is_alive():
                with suppress(Exception):  # the JVM may have ended
                    self._spark.sparkContext.cancelJobGroup(self._group)
                self._thread.join(0.2)
