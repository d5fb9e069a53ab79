"""Starts a streaming query, and follows it."""

import json
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.query import StreamingQuery

from twinspark.compile.compiler import Compiled
from twinspark.config.notices import warn
from twinspark.errors import PipelineError, TwinsparkError
from twinspark.model.counts import Counts
from twinspark.model.coverage import Offsets
from twinspark.model.source import LiveReader
from twinspark.model.tally import Readings
from twinspark.run.stream.progress import Progress, count_micro_batch, has_late_groups
from twinspark.spark.conf import temporarily
from twinspark.spark.errors import summary, translated_errors
from twinspark.spark.metrics import readings_of
from twinspark.spark.tracing import check_streamable

_OUTPUT = "twinspark_output"
_PARTITIONS = "spark.sql.shuffle.partitions"
_MIN_STATE_PARTITIONS = 8


@dataclass(frozen=True)
class MicroBatch:
    rows: DataFrame
    number: int
    _query: StreamingQuery

    def readings(self) -> Readings:
        """Of the counters, once `rows` has been evaluated. Spark's public API tells them only after the commit."""
        query: Any = self._query._jsq
        return readings_of(query.streamingQuery().lastExecution())

    def has_dropped_late_rows(self) -> bool:
        """Also known before the commit, so that a kill cannot hide it."""
        query: Any = self._query._jsq
        waiting = [query.streamingQuery().lastExecution().executedPlan()]
        while waiting:
            node = waiting.pop()
            if (dropped := node.metrics().get("numRowsDroppedByWatermark")).isDefined() and dropped.get().value():
                return True
            children = node.children()
            waiting += [children.apply(position) for position in range(children.size())]
        return False


class MicroBatches:
    """Runs `handle` on each micro-batch of `frame`, which is `plan`'s frame or is made from it."""

    def __init__(
        self,
        plan: Compiled,
        frame: DataFrame,
        handle: Callable[[MicroBatch], None],
        checkpoint: str,
        once: bool,
        with_late_records: Callable[[int, Counts], Counts] = lambda _, counts: counts,
    ) -> None:
        self._with_late_records = with_late_records
        self.counts = Counts()
        self.last_report: dict[str, Any] | None = None
        self.batches_with_records = 0
        self.rows_out = 0
        self._plan = plan
        self._last_measured = (time.monotonic(), 0)
        self.failure: Exception | None = None
        self._counting = threading.Lock()
        self._handle, self._started = handle, threading.Event()
        # The JVM's query holds the callback. If that held the query in turn, neither side could ever free them.
        weakly = weakref.proxy(self)
        counted = frame.observe(_OUTPUT, F.count(F.lit(1)).alias("rows"))
        writer = counted.writeStream.outputMode("update").option("checkpointLocation", checkpoint)
        writer = writer.foreachBatch(lambda batch, number: weakly._handle_batch(batch, number))
        try:
            if plan.counters.deduplicates:
                check_streamable(frame)
            with temporarily(frame.sparkSession, _settings_to_start_with(frame.sparkSession, plan)):
                self.query: StreamingQuery = (writer.trigger(availableNow=True) if once else writer).start()
        except AnalysisException as error:
            raise PipelineError(f"{_first_unstreamable(plan)} cannot run as a stream: {summary(error)}") from error
        self._started.set()

    def _handle_batch(self, batch: DataFrame, number: int) -> None:
        try:
            self._started.wait()
            with translated_errors():
                self._handle(MicroBatch(batch, number, self.query))
        except Exception as error:
            self.failure = error  # Spark would pass on only its text
            raise

    def wait(self, seconds: float) -> bool:
        """Counts what has finished. Returns whether the query has ended, and raises what ended it."""
        try:
            with translated_errors():
                ended = bool(self.query.awaitTermination(seconds))  # type: ignore[arg-type]
        except TwinsparkError:
            if self.failure is None:
                raise
        if self.failure is not None:
            raise self.failure
        self.count_finished()
        return ended

    @translated_errors()
    def count_finished(self) -> None:
        with self._counting:
            self._count_finished()

    def _count_finished(self) -> None:
        counted = self.last_report["batchId"] if self.last_report else -1
        latest, query = self._latest_report(), self.query._jsq
        if latest is None or latest["batchId"] <= counted:
            return
        is_next = latest["batchId"] == counted + 1 and "addBatch" in latest["durationMs"]
        for report in [latest] if is_next else (json.loads(each.json()) for each in query.recentProgress()):
            # An idle stream also reports, under the number of the micro-batch that is yet to come.
            if report["batchId"] > counted and "addBatch" in report["durationMs"]:
                self.last_report = report
                self.rows_out += report.get("observedMetrics", {}).get(_OUTPUT, {}).get("rows", 0)
                self.batches_with_records += bool(report["numInputRows"])
                counts = count_micro_batch(report, self._plan.counters, self._plan.grain.step)
                self.counts += self._with_late_records(report["batchId"], counts) if has_late_groups(report) else counts

    def _latest_report(self) -> dict[str, Any] | None:
        progress = self.query._jsq.lastProgress()
        return None if progress is None else dict(json.loads(progress.json()))

    def read_to(self, reader: LiveReader) -> Offsets | None:
        return reader.offsets_in(self.last_report["sources"][0]["endOffset"]) if self.last_report else None

    def progress(self, reader: LiveReader, read_to: Offsets) -> Progress:
        try:
            end = reader.latest_offsets()
        except TwinsparkError:  # an outage is the query's to survive or report
            end = {}
        lag = sum(max(0, offset - read_to.get(partition, 0)) for partition, offset in end.items()) if end else None
        now = time.monotonic()
        (then, read_then), self._last_measured = self._last_measured, (now, self.counts.read)
        return Progress(self.counts, max(0, self.counts.read - read_then) / (now - then), lag)

    @translated_errors()
    def stop(self, grace_seconds: float) -> None:
        deadline = time.monotonic() + grace_seconds
        under_way = self._latest_report() or {}
        while self.query.isActive and time.monotonic() < deadline:
            is_busy = self.query.status["isTriggerActive"] and self.query.status["isDataAvailable"]
            if not is_busy or (self._latest_report() or {}).get("timestamp") != under_way.get("timestamp"):
                break
            time.sleep(0.05)
        if self.query.isActive and time.monotonic() >= deadline:
            warn(
                "stopped-inside-micro-batch",
                "the stream was stopped inside a micro-batch, so one sink may be ahead of another. "
                "Start it again, and it repeats that micro-batch. Nothing is lost or counted twice.",
            )
        self.query.stop()


def _settings_to_start_with(spark: SparkSession, plan: Compiled) -> dict[str, str]:
    """A query keeps a copy of the settings that it was started with."""
    settings = {}
    if spark.conf.get(_PARTITIONS, None) is None:
        # A new stream fixes their number for good, and Spark's default of 200 costs seconds in every micro-batch.
        settings[_PARTITIONS] = str(max(_MIN_STATE_PARTITIONS, spark.sparkContext.defaultParallelism))
    if plan.grain.kind == "filled":
        # Spark would gather the rows of up to 128 windows on the heap at once. Sorting holds one, and can spill.
        settings["spark.sql.execution.useObjectHashAggregateExec"] = "false"
    if plan.counters.deduplicates:  # `check_streamable` stands in for it
        settings["spark.sql.streaming.unsupportedOperationCheck"] = "false"
    return settings


def _first_unstreamable(plan: Compiled) -> str:
    """Spark says what it cannot do, but not where. So each step's result is tried in turn."""
    for step, frame in plan.after_each_step:
        try:
            check_streamable(frame)
        except AnalysisException:
            return step
    return "the pipeline"
