"""Runs a pipeline over live data."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from twinspark.errors import PipelineError
from twinspark.expressions import columns
from twinspark.pipeline import Pipeline, Topic
from twinspark.run.checkpoint import Checkpoint
from twinspark.run.combining import combining
from twinspark.run.counts import Counts
from twinspark.run.micro_batches import MicroBatches
from twinspark.run.plan import Plan, make_plan, rules_for
from twinspark.run.progress import Progress
from twinspark.run.rejects import keep_rejects
from twinspark.run.result import Result, collect, sort_by
from twinspark.run.resuming import check_nothing_lost, describe, refuse_changes, starting_offsets
from twinspark.session import check_session, get_spark
from twinspark.settings import Settings
from twinspark.sinks.append import AppendWriter
from twinspark.sinks.group import Sinks
from twinspark.sinks.rank import stream_rank
from twinspark.sinks.rejects import RejectsWriter
from twinspark.sources.layout import Layout
from twinspark.sources.topic import TopicReader
from twinspark.spark_errors import explained
from twinspark.text import plural
from twinspark.tracking import RANK

log = logging.getLogger(__name__)

_STOP_GRACE_SECONDS = 15
_MAX_WATCHED_ROWS = 100_000


def live_topic(pipeline: Pipeline) -> Topic:
    if pipeline.live is None:
        raise PipelineError(
            f'pipeline "{pipeline.name}" has no live topic, so it is batch only.\nGive it live=Topic(...).'
        )
    return pipeline.live


class Stream:
    """A running stream. Use it in a `with` block, or call `stop`.

    With `watch`, the latest row for each key is also kept in Python, for `result`. That is the default without sinks.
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
    ) -> None:
        settings = settings or Settings()
        self.pipeline = pipeline
        self.checkpoint = Checkpoint(pipeline.name, checkpoint)
        self._reader = reader = TopicReader(live_topic(pipeline), settings)
        self._sinks = sinks = Sinks(pipeline.sinks, settings)
        self._watch = not sinks if watch is None else watch
        self._watched: dict[Any, tuple[Any, ...]] = {}
        self._batches: MicroBatches | None = None
        self._late_reported = 0
        for writer in sinks.writers:
            if isinstance(writer, AppendWriter):
                raise PipelineError(
                    f"{writer.name} can only be appended to, so a stream would repeat rows there.\n"
                    "Stream to PostgreSQL, Cassandra or Kafka."
                )
        first_offsets, _ = starting_offsets(reader, start), reader.layout
        self._rules = rules_for(pipeline, sinks, rejects_future=True)
        with ExitStack() as resources, explained():
            if not dry_run:
                resources.enter_context(self.checkpoint.locked())
            self._spark = check_session(spark) if spark else get_spark(settings)
            self.checkpoint.attach(self._spark)
            described = describe(pipeline, reader, sinks, first_offsets)
            stored = None if rebuild else self.checkpoint.manifest()
            self._manifest, self.is_resumed = stored or described, stored is not None
            if stored:
                refuse_changes(self.checkpoint, stored, described)
                check_nothing_lost(reader, self.checkpoint.next_offsets(stored), skip_lost)
            if stored and start:
                log.warning("the stream goes on from its checkpoint. To start it anew from %s: --rebuild", start)
            self._plan = plan = self._make_plan(skip_lost)
            if not stored:
                skipped = {partition: offset for partition, offset in first_offsets.items() if offset}
                missing = reader.truncated if reader.since and not start else skipped
                plan.check_beginning(reader, missing, may_write_partial=allow_partial or not sinks)
            self._result = Result(plan.columns, Counts(), planned=plan.check_sinks(sinks, evolve_schema))
            self._check_keys()
            if dry_run:
                return
            self._rejects = RejectsWriter.beside(reader.topic, reader.kafka, pipeline.named_rejects) if sinks else None
            sinks.create()
            if not stored:
                self.checkpoint.start_afresh(describe(pipeline, reader, sinks, first_offsets))  # now that they exist
            ranked = plan.rows.withColumn(RANK, stream_rank())
            self._batches = MicroBatches(plan, ranked, self._write, self.checkpoint.spark_folder, once)
            self._resources = resources.pop_all()

    def _make_plan(self, skip_lost: bool) -> Plan:
        reader = self._reader

        def plan() -> Plan:
            # No cap on a micro-batch: under one watermark, a cap would make a partition that lags behind look late.
            start = self.checkpoint.end_of(-1, self._manifest)
            merged = combining(reader, self.pipeline.steps, is_stream=True)
            records = reader.stream(self._spark, start, merged, failOnDataLoss=str(not skip_lost).lower())
            return make_plan(self.pipeline, reader.topic, reader, records, self._rules, self._sinks)

        # State has the types of the schema that it was built from, so newer records are resolved to that one.
        latest, reader.layout = reader.layout, Layout(**self._manifest.layout)
        pinned = plan()
        if reader.layout == latest or pinned.shape.kind != "rows" or pinned.ledger.deduplications:
            return pinned
        reader.layout = latest
        return plan()

    def _check_keys(self) -> None:
        plan = self._plan
        if plan.shape.kind in ("windows", "totals") and plan.unique_by is None and self._sinks:
            log.warning(
                "the grouping of %s is not known, or was changed after it. If the sinks' key does not tell its groups "
                "apart, their totals overwrite each other. `twinspark verify` shows whether they do.",
                plan.shape.step,
            )
        for writer, output in zip(self._sinks.writers, self._sinks.outputs, strict=True):
            lacking = set(plan.default_key) - set(output.key) if plan.is_grouped else set()
            if lacking and (output.key or writer.needs_key):
                raise PipelineError(
                    f"the key of {writer.name} lacks {', '.join(sorted(lacking))}, "
                    "so different totals would overwrite each other."
                )
            if plan.shape.key is not None and (moving := set(output.key) & plan.shape.changing):
                raise PipelineError(
                    f"the key of {writer.name} has {', '.join(sorted(moving))}, "
                    "which changes as records arrive and would leave stale rows."
                )

    def _write(self, batches: MicroBatches, rows: DataFrame, number: int) -> None:
        """Spark commits the micro-batch when this returns, so the rejects are written here too."""
        sinks, unique_by = self._sinks, self._plan.unique_by
        is_read_again = self._watch or len(sinks.writers) != 1 or sinks.doubtful_keys(unique_by)
        if is_read_again:
            rows.persist()
        try:
            sinks.refuse_duplicate_keys(rows, unique_by)
            sinks.write(rows)
            if not sinks:
                rows.count()  # stateful operators need every partition to run
            self._remember(rows)
        finally:
            if is_read_again:
                rows.unpersist()
        if count := batches.rejected_so_far():
            self._keep_rejects(number, count)

    def _keep_rejects(self, number: int, count: int) -> None:
        """Reads the micro-batch's records again, as a batch. A second branch in the query would slow every one."""
        is_first = not self._result.rejects
        if not (self._rejects or is_first):
            return
        reader = self._reader
        previous, end = (self.checkpoint.end_of(each, self._manifest) for each in (number - 1, number))
        start = {p: min(end[p], max(previous.get(p, 0), reader.offsets.first.get(p, 0))) for p in end}
        rules = replace(self._rules, replay_of=self.checkpoint.time_of(number))
        replay = make_plan(
            self.pipeline, reader.topic, reader, reader.batch(self._spark, start, end), rules, self._sinks
        )
        keep_rejects(replay.ledger.rejects, count, str(reader.topic), self._rejects, self._result)
        if is_first and self._result.rejects:
            log.warning("rejected %s, such as %s", plural(count, "record"), self._result.rejects[0])

    def _remember(self, rows: DataFrame) -> None:
        if self._watch:
            plan = self._plan
            key = [plan.columns.index(name) for name in plan.default_key] if plan.is_grouped else None
            for row in collect(rows.select(*columns(plan.columns)).limit(_MAX_WATCHED_ROWS)):
                self._watched[len(self._watched) if key is None else repr([row[index] for index in key])] = row
            if len(self._watched) >= _MAX_WATCHED_ROWS:
                self._watch = False
                self._watched.clear()
                log.warning(
                    "there are too many rows to show (%d or more), so none is. Read them from a sink.",
                    _MAX_WATCHED_ROWS,
                )

    @property
    def result(self) -> Result:
        """The counts so far, and the rows that this run has changed if they are watched."""
        if self._batches is None:
            return self._result
        self._batches.count_finished()
        rows = sort_by(list(self._watched.values()), self._plan.columns, self._plan.default_key)
        row_count = len(rows) if self._watch else self._batches.rows_out
        written = [writer.name for writer in self._sinks.writers]
        return replace(self._result, counts=self._batches.counts, collected=rows, row_count=row_count, written=written)

    @property
    def query(self) -> StreamingQuery:
        """Spark's own handle on it."""
        assert self._batches is not None, "a dry run starts no query"
        return self._batches.query

    @property
    def counts(self) -> Counts:
        """As of the last `wait`."""
        return self._batches.counts if self._batches else Counts()

    @property
    def progress(self) -> Progress:
        assert self._batches is not None
        return self._batches.progress(self._reader)

    def wait(self, seconds: float) -> bool:
        """Returns whether the stream has ended, and raises whatever made it fail."""
        if self._batches is None:
            return True
        ended = self._batches.wait(seconds)
        if (late := self._batches.counts.late) > self._late_reported:
            log.warning(
                "%s came more than %s late, and the stream left them out. "
                "A batch over a source that holds them puts them in.",
                plural(late - self._late_reported, "record"),
                self.pipeline.lateness,
            )
            self._late_reported = late
        return ended

    def stop(self) -> Result:
        """Lets the micro-batch under way finish if it can. One that is cut short is replayed on the next start."""
        if self._batches is not None:
            with self._resources:
                self._batches.stop(_STOP_GRACE_SECONDS)
        return self.result

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()


def run_stream(pipeline: Pipeline, *, until: Callable[[Stream], bool] = lambda _: False, **options: Any) -> Result:
    """Runs a `Stream` with these options until it ends, as it does with `once=True`, or `until` says so."""
    with Stream(pipeline, **options) as stream:
        while not stream.wait(0.2) and not until(stream):
            pass
    return stream.result
