"""Runs a pipeline over live data."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from types import TracebackType
from typing import Any, Self

import pyspark
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.query import StreamingQuery

from twinspark.clients.kafka import Offsets
from twinspark.errors import CheckpointError, PartialDataError, PipelineError
from twinspark.expressions import columns
from twinspark.pipeline import Pipeline, Topic
from twinspark.run.checkpoint import Checkpoint, Manifest
from twinspark.run.counts import Counts
from twinspark.run.fingerprint import fingerprint
from twinspark.run.micro_batches import MicroBatches
from twinspark.run.plan import Plan, make_plan, rules_for
from twinspark.run.progress import Progress
from twinspark.run.rejects import first_rejects
from twinspark.run.result import Result, collect, sort_by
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
from twinspark.units import parse_moment

log = logging.getLogger(__name__)
_REJECT = "__reject"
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
        first_offsets, _ = self._starting_offsets(start), reader.layout
        with ExitStack() as resources, explained():
            if not dry_run:
                resources.enter_context(self.checkpoint.locked())
            spark = check_session(spark) if spark else get_spark(settings)
            self.checkpoint.attach(spark)
            manifest = self._describe(first_offsets)
            stored = None if rebuild else self.checkpoint.manifest()
            self.is_resumed = stored is not None
            if stored:
                self._check_resumable(stored, manifest, skip_lost)
                first_offsets = {int(partition): offset for partition, offset in stored.start.items()}
            self._plan = plan = self._make_plan(spark, first_offsets, stored, skip_lost)
            if not stored:
                missing = (
                    reader.truncated if reader.since and not start else {p: o for p, o in first_offsets.items() if o}
                )
                plan.check_beginning(reader, missing, may_write_partial=allow_partial or not sinks)
            self._result = Result(plan.columns, Counts(), planned=plan.check_sinks(sinks, evolve_schema))
            self._check_keys()
            if dry_run:
                return
            self._rejects = RejectsWriter.beside(reader.topic, reader.kafka, pipeline.named_rejects)
            sinks.create()
            if not stored:
                self.checkpoint.start_afresh(manifest)
            self._batches = MicroBatches(plan, _with_rejects(plan), self._write, self.checkpoint.spark_folder, once)
            self._resources = resources.pop_all()

    def _starting_offsets(self, start: str | None) -> Offsets:
        reader = self._reader
        if start in (None, "earliest"):
            return reader.start
        if start == "latest":
            return reader.offsets.end
        return reader.kafka.offsets_at(reader.topic.name, parse_moment(str(start)), reader.offsets.end)

    def _describe(self, start: Offsets) -> Manifest:
        reader, topic = self._reader, self._reader.topic
        steps = [*topic.steps, *self.pipeline.steps, [topic.since, topic.until, topic.record]]
        identity = {
            "steps": fingerprint(steps),
            "sinks or their keys": sorted([str(sink), sink.connection or "", *sink.key] for sink in self._sinks.sinks),
            "topic": topic.name,
            "Kafka cluster": reader.kafka.cluster_id(),
            "topic id": reader.kafka.topic_id(topic.name),
        }
        offsets = {str(partition): offset for partition, offset in start.items()}
        return Manifest(
            identity, fingerprint(steps, with_columns=False), pyspark.__version__, asdict(reader.layout), offsets
        )

    def _check_resumable(self, stored: Manifest, now: Manifest, skip_lost: bool) -> None:
        if changed := stored.differences(now):
            what = (
                "the topic was deleted and created again"
                if changed == ["topic id"]
                else f"these differ: {', '.join(changed)}"
            )
            raise CheckpointError(
                f"the checkpoint {self.checkpoint} cannot be resumed, because {what}.\n"
                "To discard it and compute everything again: --rebuild"
            )
        resume, first = self.checkpoint.next_offsets(stored), self._reader.offsets.first
        lost = [
            f"partition {p}, offsets {resume.get(p, 0)} to {first[p] - 1}" for p in first if resume.get(p, 0) < first[p]
        ]
        message = f'topic "{self._reader.topic.name}" has lost records that the stream had not read: {"; ".join(lost)}.'
        if lost and not skip_lost:
            raise PartialDataError(f"{message}\nTo go on without them: --skip-lost")
        if lost:
            log.warning(message)

    def _make_plan(self, spark: SparkSession, start: Offsets, stored: Manifest | None, skip_lost: bool) -> Plan:
        reader = self._reader

        def plan() -> Plan:
            # No cap on a micro-batch: under one watermark, a cap would make a partition that lags behind look late.
            records = reader.stream(spark, start, failOnDataLoss=str(not skip_lost).lower())
            rules = rules_for(self.pipeline, self._sinks, rejects_future=True)
            return make_plan(self.pipeline, reader.topic, reader, records, rules, self._sinks)

        if stored and Layout(**stored.layout) != reader.layout:
            # State has the types of the schema that it was built from, so newer records are resolved to that one.
            latest, reader.layout = reader.layout, Layout(**stored.layout)
            pinned = plan()
            if pinned.shape.kind != "rows" or pinned.ledger.deduplications:
                return pinned
            reader.layout = latest
        return plan()

    def _check_keys(self) -> None:
        plan = self._plan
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

    def _write(self, batch: DataFrame, number: int) -> None:
        batch.persist()
        try:
            rows, rejects = (
                batch.where(F.col(_REJECT).isNull()),
                batch.where(F.col(_REJECT).isNotNull()).select(f"{_REJECT}.*"),
            )
            # The first job runs every partition, as stateful operators need, and fills the cache.
            row_count, reject_count = batch.agg(F.count(RANK), F.count(_REJECT)).collect()[0]
            if reject_count:
                self._keep_rejects(rejects, reject_count)
            if row_count:
                self._sinks.refuse_duplicate_keys(rows, self._plan.unique_by)
                self._sinks.write(rows)
                self._result.row_count += row_count
                self._remember(rows)
        finally:
            batch.unpersist()

    def _keep_rejects(self, rejects: DataFrame, count: int) -> None:
        if self._sinks:
            self._rejects.write(rejects)
            self._result.rejects_topic = self._rejects.topic
        if not self._result.rejects:
            self._result.rejects = first_rejects(rejects, str(self._reader.topic))
            log.warning("rejected %s, such as %s", plural(count, "record"), self._result.rejects[0])

    def _remember(self, rows: DataFrame) -> None:
        if self._watch and len(self._watched) < _MAX_WATCHED_ROWS:
            plan = self._plan
            key = [plan.columns.index(name) for name in plan.default_key] if plan.is_grouped else None
            for row in collect(rows.select(*columns(plan.columns)).limit(_MAX_WATCHED_ROWS)):
                self._watched[len(self._watched) if key is None else repr([row[index] for index in key])] = row

    @property
    def result(self) -> Result:
        """The counts so far, and the rows that this run has changed if they are watched."""
        if self._batches is None:
            return self._result
        self._batches.count_finished()
        rows = sort_by(list(self._watched.values()), self._plan.columns, self._plan.default_key)
        row_count = len(rows) if self._watch else self._result.row_count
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


def _with_rejects(plan: Plan) -> DataFrame:
    """Results and rejects in one query, so that both are written before a micro-batch is committed."""
    rows = plan.frame.select(*columns(plan.columns), stream_rank().alias(RANK))
    return rows.unionByName(plan.rejects.select(F.struct("*").alias(_REJECT)), allowMissingColumns=True)


def run_stream(pipeline: Pipeline, *, until: Callable[[Stream], bool] = lambda _: False, **options: Any) -> Result:
    """Runs a `Stream` with these options until it ends, as it does with `once=True`, or `until` says so."""
    with Stream(pipeline, **options) as stream:
        while not stream.wait(0.2) and not until(stream):
            pass
    return stream.result
