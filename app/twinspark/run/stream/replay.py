"""One micro-batch's records, read again as a batch. A second branch in the query would slow every micro-batch."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twinspark.compile.compiler import Compiled
from twinspark.compile.counters import gathered_rejects
from twinspark.model.counts import Counts, Outcome
from twinspark.model.coverage import Offsets
from twinspark.model.pipeline import is_change_log
from twinspark.model.rank import stream_rank_offset
from twinspark.model.reject_limit import Amounts
from twinspark.model.source import LiveReader
from twinspark.model.standing import Standing
from twinspark.model.tally import Readings
from twinspark.run.stream.checkpoint import Checkpoint
from twinspark.run.stream.mirror import Changes
from twinspark.run.stream.query import StreamPlan
from twinspark.run.write.rejects import count_through, weigh

_LOOKBACK = 1000  # offsets in each partition
_GROWTH = 30


@dataclass
class Replay:
    planned: StreamPlan
    reader: LiveReader
    checkpoint: Checkpoint
    number: int

    @property
    def _has_offsets(self) -> bool:
        return bool(self.planned.manifest.start)

    @cached_property
    def _end(self) -> Offsets:
        return self.checkpoint.end_of(self.number, self.planned.manifest, self.reader)

    def _start(self, lookback: int = 0) -> Offsets:
        """No earlier than the stream began, or than the source still has."""
        manifest, first = self.planned.manifest, self.reader.first_offsets()
        previous, began = self.checkpoint.end_of(self.number - 1, manifest, self.reader), manifest.start_offsets
        return {
            p: min(end, max(previous.get(p, 0) - lookback, began.get(p, 0), first.get(p, 0)))
            for p, end in self._end.items()
        }

    def _plan(
        self,
        start: Offsets,
        end: Offsets,
        changes: Literal["every", "latest"] = "every",
        weighs_rejects: bool = False,
        **timing: Any,
    ) -> tuple[DataFrame, Compiled]:
        time = self.checkpoint.time_of(self.number, self.planned.manifest)
        return self.planned.as_batch(start, end, changes, weighs_rejects, replay_of=time, **timing)

    def rejects(self, readings: Readings, counted: int) -> DataFrame:
        """A copy that differs is found only beside its first copy, so the search goes back until it has them all."""
        if not self._has_offsets:
            return gathered_rejects(self.planned.plan.frame.sparkSession, readings)
        if not self.planned.plan.counters.deduplicates:
            return self._plan(self._start(), self._end)[1].counters.rejects
        first_own = F.coalesce(*(F.when(F.col("partition") == p, offset) for p, offset in self._start().items()))
        lookback = _LOOKBACK
        while True:
            start, lookback = self._start(lookback), lookback * _GROWTH
            rejects = self._plan(start, self._end)[1].counters.rejects.where(F.col("offset") >= first_own)
            if start == self._start(lookback) or rejects.count() >= counted:
                return rejects

    def amounts(self, of_earlier_records: bool = False) -> tuple[Counts, dict[str, Amounts]]:
        """Of its own records, or of those just before them."""
        if not (self._has_offsets and self.planned.plan.grain.is_aggregate):
            return Counts(), {}
        span = (self._start(_LOOKBACK), self._start()) if of_earlier_records else (self._start(), self._end)
        return weigh(self._plan(*span, weighs_rejects=True)[1])

    def with_late_records(self, counts: Counts) -> Counts:
        """Spark counts the late groups of an aggregate, and not their records."""
        if not self._has_offsets:
            return counts
        watermark = self.checkpoint.watermark_of(self.number, self.planned.manifest)
        again, _ = count_through(self._plan(self._start(), self._end, watermark=watermark)[1])
        if again.late <= counts.late:  # retention has taken some meanwhile
            return counts
        return Counts(counts.read, counts.by_step - _late(counts) + _late(again))

    def changes(self, time: int) -> Changes | None:
        """For a change log. Only a batch can choose each key's last record."""
        if not is_change_log(self.reader.source):
            return None
        rank = time + stream_rank_offset(Standing.OPEN)
        return Changes(self.reader, *self._plan(self._start(), self._end, "latest"), rank)


def _late(counts: Counts) -> Counter[Outcome]:
    return Counter({outcome: count for outcome, count in counts.by_step.items() if outcome.count == "late"})
