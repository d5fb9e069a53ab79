"""Finds out when a stream's rows are no longer right, and notes in its checkpoint what would mend them."""

import itertools
import time
from contextlib import suppress
from dataclasses import replace

from twinspark.compile.snapshots import digest_of
from twinspark.config.notices import warn_once
from twinspark.errors import TwinsparkError
from twinspark.model import clock
from twinspark.model.counts import Counts
from twinspark.model.coverage import FOREVER, micros
from twinspark.model.repairs import LATE, LOOKUP_CHANGED, NO_LONGER_EARLY, ROWS_GONE, batch_mends, have_rows_gone
from twinspark.model.stored import Stored
from twinspark.model.stream_health import STATE
from twinspark.model.tally import Readings, retry_at
from twinspark.run.opened import Opened
from twinspark.run.stream.judge import StreamJudge
from twinspark.run.stream.micro_batches import MicroBatch
from twinspark.run.stream.query import StreamPlan

_MOST_ROWS_COUNTED = 10_000
_SECONDS_BETWEEN_COUNTS, _SHARE_FOR_COUNTS = 5, 0.02


class Faults:
    def __init__(self, opened: Opened, judge: StreamJudge, planned: StreamPlan) -> None:
        self._opened, self._judge, self._next_count = opened, judge, 0.0
        self.summary = planned.plan.refine(opened.summary)

    def _is_mended(self, why: str) -> bool:
        writers = self._opened.sinks.writers
        return bool(writers) and batch_mends(why, self.summary, all(writer.output.key for writer in writers))

    def _note_due(self, why: str) -> None:
        if self._is_mended(why):
            self._judge.change(lambda health: health.with_due(why, micros(clock.now())))

    def after_micro_batch(self, planned: StreamPlan, batch: MicroBatch, counts: Counts, readings: Readings) -> None:
        """Before its commit."""
        if (soonest := retry_at(readings)) < self._judge.health.retry_at:
            self._judge.change(lambda health: replace(health, retry_at=soonest))
        has_watermark = planned.plan.event_time is not None
        if not (counts.late or (counts.read and has_watermark and batch.has_dropped_late_rows())):
            return
        left_out = f"records came more than {self._opened.pipeline.lateness} late, and the stream has left them out."
        if not self._opened.sinks:
            warn_once("late-records", left_out)
        elif self._is_mended(LATE):
            self._note_due(LATE)
        elif self.summary.rows_are == "totals":
            self._judge.note_fault(STATE, f"{left_out}\nTo count them, start it with --rebuild.")
        else:
            self._judge.note_fault(LATE, f"{left_out}\nRun a batch over a source that has them.")

    def at_start_of(self, planned: StreamPlan) -> None:
        """Of each query."""
        before, now = self._judge.health.lookups, digest_of(planned.plan.lookups)
        if before not in (None, now):
            old_match = "a lookup has changed, and the records that the stream has counted keep their old match."
            if self._is_mended(LOOKUP_CHANGED):
                self._note_due(LOOKUP_CHANGED)
            elif not any(writer.output.key for writer in self._opened.sinks.writers):  # so no row can be replaced
                warn_once("lookup-changed", old_match)
            elif self.summary.rows_are == "records":
                self._judge.note_fault(LOOKUP_CHANGED, f"{old_match}\nRun a batch over a source that has them.")
            elif any(each.decides != "totals" for each in planned.plan.lookups):
                self._judge.note_fault(STATE, f"{old_match}\nTo count them anew, start it with --rebuild.")
        self._judge.change(lambda health: replace(health, lookups=now))

    def look(self, planned: StreamPlan, stored: Stored, even_if_not_due: bool = False) -> None:
        if self._judge.health.retry_at <= micros(clock.now()):
            self._note_due(NO_LONGER_EARLY)
            self._judge.change(lambda health: replace(health, retry_at=FOREVER))
        may_count = self._is_mended(ROWS_GONE) and not (self.summary.has_changes or stored.unwritten)
        if may_count and (even_if_not_due or time.monotonic() >= self._next_count):
            began = time.monotonic()
            with suppress(TwinsparkError):  # an outage is the query's to survive or report
                self._count_rows(planned, stored)
            ended = time.monotonic()
            self._next_count = ended + max(_SECONDS_BETWEEN_COUNTS, (ended - began) / _SHARE_FOR_COUNTS)

    def _count_rows(self, planned: StreamPlan, stored: Stored) -> None:
        """A stream removes no row, so a table that has fewer than it had has lost some."""
        batch, health, held = stored.last_batch, self._judge.health, {}
        after = batch.cut_at if batch else 0
        written = min(batch.row_count, _MOST_ROWS_COUNTED) if batch and after >= planned.manifest.began_at else 0
        for writer in (each for each in self._opened.sinks.writers if each.mode == "upserts"):
            if (rows := writer.stored_rows()) is not None:
                held[writer.name] = sum(1 for _ in itertools.islice(rows, _MOST_ROWS_COUNTED))
        earlier = health.rows_held if health.held_after == after else {}
        has_gone = any(have_rows_gone(n, max(written, earlier.get(name, 0)), self.summary) for name, n in held.items())
        if has_gone and ROWS_GONE not in health.due and not (batch and batch.problems):
            self._note_due(ROWS_GONE)
        self._judge.change(lambda health: replace(health, rows_held=held, held_after=after))
