"""What a stream does with each micro-batch: checks it, writes it, and reads it back."""

import math
import time
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from twinspark.compile.compiler import Compiled
from twinspark.config.notices import warn
from twinspark.model.counts import Counts
from twinspark.model.source import Reader
from twinspark.model.tally import Readings
from twinspark.model.writes import WriteReport
from twinspark.run.refusals import judge_readings
from twinspark.run.result import Result
from twinspark.run.stream.judge import StreamJudge
from twinspark.run.stream.micro_batches import MicroBatch
from twinspark.run.stream.mirror import Changes
from twinspark.run.stream.replay import Replay
from twinspark.run.write.read_back import ADOPT, problems_in, report_on_batch, report_on_sample
from twinspark.run.write.sinks import Sinks
from twinspark.spark.expressions import columns
from twinspark.spark.rows import collect

_MAX_WATCHED_ROWS = 100_000
# Reading back may take this share of the time, and so many seconds in advance. A quiet stream thus checks every row.
_SHARE_FOR_READ_BACKS, _SECONDS_IN_ADVANCE = 0.05, 1


class StreamOutput:
    def __init__(self, sinks: Sinks, reader: Reader, judge: StreamJudge, watch: bool, reads_all_back: bool) -> None:
        self.writes = [WriteReport(name) for name in sinks.names]
        self.watched: dict[Any, tuple[Any, ...]] | None = {} if watch else None
        self.judge, self._sinks, self._reader, self._reads_all_back = judge, sinks, reader, reads_all_back
        self._next_read_back = -math.inf

    @property
    def has_sinks(self) -> bool:
        return bool(self._sinks)

    def add_batch(self, plan: Compiled, batch: Result) -> None:
        """The batch that the stream ran first is a part of its result."""
        self.writes = batch.writes or self.writes
        for problem in batch.problems:
            self.judge.note_fault(problem, problem)
        if batch.frame is not None:
            self.remember(plan, batch.frame)
        batch.release()

    def refit(self, plan: Compiled, may_be_partial: bool) -> None:
        """A baseline may have wider types than the topic."""
        for writer in self._sinks.writers:
            output = plan.output(writer.output.pipeline, writer.output.evolve_schema)
            writer.output = replace(writer.output, schema=output.schema, may_be_partial=may_be_partial)
            writer.connect()
            writer.check()
        self._next_read_back = -math.inf

    def handle(self, plan: Compiled, batch: MicroBatch, replay: Replay, time: int) -> tuple[Counts, Readings]:
        """Spark commits the micro-batch when this returns. `time` is that of its ranks."""
        sinks, rows = self._sinks, batch.rows.persist()
        try:
            row_count = rows.count()  # runs every partition, as counters and stateful operators need
            readings = batch.readings()
            self.judge.judge(counts := judge_readings(self._reader, plan, readings, sinks.writers), readings, replay)
            if changes := replay.changes(time):
                self._mirror(plan, changes)
                return counts, readings
            sinks.refuse_duplicate_keys(rows, plan.unique_by)
            for writer in sinks.writers:
                writer.write(rows)
            self._report(rows, row_count)
            self.remember(plan, rows)
            return counts, readings
        finally:
            rows.unpersist()

    def _mirror(self, plan: Compiled, changes: Changes) -> None:
        writers = self._sinks.writers
        rows = changes.rows(writers).localCheckpoint()
        self._sinks.refuse_duplicate_keys(rows, None)
        for position, writer in enumerate(writers):
            writer.write(rows)
            deleted = self.writes[position].deleted + changes.delete_the_rest(rows, writer)
            self.writes[position] = replace(self.writes[position], deleted=deleted)
        self._report(rows, rows.count())
        self.remember(plan, rows)

    def _report(self, rows: DataFrame, row_count: int) -> None:
        began = time.monotonic()
        reads_back = self._reads_all_back or began >= self._next_read_back
        read_back = report_on_batch if self._reads_all_back else report_on_sample
        for position, writer in enumerate(self._sinks.writers):
            is_known = reads_back or writer.mode != "upserts"
            report = read_back(writer, rows, row_count) if is_known else WriteReport(writer.name, 0, row_count)
            self.writes[position] += report
            for reason, problem in problems_in(report, ADOPT).items():
                self.judge.note_fault(f"{writer.name}: {reason}", problem)
        if reads_back:
            earliest = began - _SECONDS_IN_ADVANCE / _SHARE_FOR_READ_BACKS
            self._next_read_back = (
                max(self._next_read_back, earliest) + (time.monotonic() - began) / _SHARE_FOR_READ_BACKS
            )

    def remember(self, plan: Compiled, rows: DataFrame) -> None:
        if (watched := self.watched) is None:
            return
        key = [plan.columns.index(name) for name in plan.default_key] if plan.is_grouped else None
        for row in collect(rows.select(*columns(plan.columns)).limit(_MAX_WATCHED_ROWS)):
            watched[len(watched) if key is None else repr([row[index] for index in key])] = row
        if len(watched) >= _MAX_WATCHED_ROWS:
            self.watched = None
            warn(
                "rows-not-shown", f"there are too many rows to show ({len(watched):,} or more). Read them from a sink."
            )
