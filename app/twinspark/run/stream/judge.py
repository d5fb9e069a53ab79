"""Holds a stream's micro-batches against its limit on rejects, and keeps track of what is not right."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from twinspark.backports import UTC
from twinspark.config.notices import warn
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.display.text import plural
from twinspark.model.baseline import BatchNote
from twinspark.model.counts import Counts
from twinspark.model.coverage import micros
from twinspark.model.manifest import Manifest
from twinspark.model.reject_limit import Amounts, RejectLimit, is_outsized, without_filtered
from twinspark.model.source import LiveReader
from twinspark.model.stream_health import StreamHealth
from twinspark.model.tally import Readings
from twinspark.run.result import Result
from twinspark.run.stream.checkpoint import Checkpoint
from twinspark.run.stream.replay import Replay
from twinspark.run.write import rejects as policy

log = logging.getLogger(__name__)


def _now() -> int:
    return micros(datetime.now(UTC))


class StreamJudge:
    def __init__(
        self,
        checkpoint: Checkpoint,
        reader: LiveReader,
        limit: RejectLimit | None,
        rejects: RejectsWriter | None,
        result: Result,
    ) -> None:
        """The rejects and their amounts go into `result`."""
        self._checkpoint, self._reader, self._limit, self._writer, self._result = (
            checkpoint,
            reader,
            limit,
            rejects,
            result,
        )
        self._lock = threading.Lock()
        self.health = checkpoint.health()
        self.change(lambda health: health.under(limit))

    def start_afresh(self, manifest: Manifest) -> None:
        with self._lock:
            self._checkpoint.start_afresh(manifest)
            self.health = self._checkpoint.health()

    @property
    def problems(self) -> list[str]:
        return self.health.problems(self._limit)

    def note_fault(self, subject: str, message: str) -> None:
        self.change(lambda health: health.with_fault(subject, message, _now()))

    def note_batch(self, batch: BatchNote | None) -> None:
        self.change(lambda health: health.after(batch))

    def change(self, change: Callable[[StreamHealth], StreamHealth]) -> None:
        with self._lock:
            known, changed = self.problems, change(self.health)
            if changed != self.health:
                self._checkpoint.note_health(changed)
                self.health = changed
        for problem in (each for each in self.problems if each not in known):
            log.error("%s", problem)

    def judge(self, counts: Counts, readings: Readings, replay: Replay) -> None:
        """Before the micro-batch is written. Raises if it must not be."""
        limit, result, now, before = self._limit, self._result, _now(), self.health
        is_new = limit is not None and replay.number != before.judged and counts.read > 0
        recent = before.rejects.after(counts, limit, now) if limit and is_new else before.rejects
        if counts.rejected:
            backlog = self._reader.backlog(self._reader.latest_offsets()) if recent.unbroken_since else None
            retention = backlog.retention if backlog else None
            must_stop = limit and is_new and recent.must_stop(counts, limit, now, retention)
            is_first, result.rejects = not result.rejects, [] if must_stop else result.rejects
            if self._writer or not result.rejects:
                self._keep(counts, readings, replay)
            if must_stop:
                verdict = (
                    f"the stream has lately rejected more than its limit of {limit} allows: {counts.rejected:,} of the "
                    f"last {plural(counts.read, 'record')}"
                )
                outcome = "It stopped before it wrote that micro-batch, and goes on from there."
                raise policy.rejects_error(verdict, result, outcome)
            if is_first and result.rejects:
                warn("rejected-records", f"rejected {plural(counts.rejected, 'record')}, such as {result.rejects[0]}")
            self._weigh(counts, replay)
        if counts.rejected or before.rejects.excess or before.rejects.unbroken_since:  # a clean stream stores nothing
            worse_at = now if counts.rejected else before.worse_at
            self.change(lambda health: replace(health, rejects=recent, judged=replay.number, worse_at=worse_at))

    def _keep(self, counts: Counts, readings: Readings, replay: Replay) -> None:
        rejects, source = replay.rejects(readings, counts.rejected), str(self._reader.source)
        for problem in policy.keep_rejects(rejects, counts.rejected, source, self._writer, self._result):
            self.note_fault("rejects not kept", problem)

    def _weigh(self, counts: Counts, replay: Replay) -> None:
        """One bad record does not stop the stream, however large. But its total is then not to be trusted."""
        amounts = replay.amounts()[1]
        policy.note_amounts(amounts, self._result)
        if not (self._limit and self._limit.first_too_large(amounts)):
            return
        earlier_counts, earlier = replay.amounts(of_earlier_records=True)
        counts = without_filtered(counts)
        counts = Counts(counts.read + earlier_counts.kept, counts.by_step)
        for name, own in amounts.items():
            before = earlier.get(name, Amounts())
            found = own + Amounts(size=before.size - before.rejected_size)
            if self._limit.first_too_large({name: found}) and is_outsized(found, counts):
                verdict = policy.too_much_rejected(name, found, self._limit)
                advice = "Mend the cause, and run a batch. While such a record stays rejected, give it --max-rejects N."
                self.note_fault(f"amount {name}", f"among the latest records, {verdict}.\n{advice}")
