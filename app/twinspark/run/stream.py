"""Runs a pipeline over live data."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from twinspark.config.settings import Settings
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.errors import PipelineError, TwinsparkError
from twinspark.model.counts import Counts
from twinspark.model.pipeline import Pipeline
from twinspark.model.sink import RANK
from twinspark.model.source import LiveSource, ReadRequest
from twinspark.model.tally import Readings
from twinspark.model.text import plural
from twinspark.model.units import RejectLimit
from twinspark.plan.compiler import Plan, compile_plan, constraints_for
from twinspark.plan.presums import presum_for
from twinspark.run import resuming
from twinspark.run.checkpoint import Checkpoint
from twinspark.run.micro_batches import MicroBatch, MicroBatches
from twinspark.run.progress import Progress
from twinspark.run.ranking import stream_rank
from twinspark.run.refusals import check_beginning, check_stream_keys, refuse_split_total
from twinspark.run.result import Result, sort_by
from twinspark.run.sinks import Sinks
from twinspark.run.stream_output import StreamOutput
from twinspark.spark.errors import translated_errors
from twinspark.spark.session import check_session, get_spark
from twinspark.steps.counters import gathered_rejects

log = logging.getLogger(__name__)

_STOP_GRACE_SECONDS = 15
_SECONDS_BETWEEN_SCHEMA_CHECKS = 15


def live_source(pipeline: Pipeline) -> LiveSource:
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
        max_rejects: int | str | None = None,
        same_logic: bool = False,
    ) -> None:
        settings = settings or Settings()
        self.pipeline = pipeline
        self.checkpoint = checkpoint_folder = Checkpoint(pipeline.name, checkpoint)
        limit = RejectLimit.parse(pipeline.max_rejects if max_rejects is None else max_rejects)
        self._reader = reader = live_source(pipeline).open_live_reader(settings)
        self._sinks = sinks = Sinks(pipeline.sinks, settings).connect()
        self._batches: MicroBatches | None = None
        self._late_reported, self._next_schema_check = 0, 0.0
        self._reading_changes: list[str] = []
        if appended := [writer.name for writer in sinks.writers if writer.mode == "appends"]:
            raise PipelineError(
                f"{appended[0]} can only be appended to, so a stream would repeat rows there.\n"
                "Stream to PostgreSQL, Cassandra or Kafka."
            )
        first_offsets, coverage = reader.starting_offsets(start), reader.coverage()
        self._constraints = constraints_for(pipeline, sinks.writers, coverage)
        with ExitStack() as resources, translated_errors():
            if not dry_run:
                resources.enter_context(checkpoint_folder.locked())
            self._spark = check_session(spark) if spark else get_spark(settings)
            checkpoint_folder.attach(self._spark)
            described = resuming.describe(pipeline, reader, sinks, first_offsets)
            imported = resuming.imported_code(pipeline, reader)
            stored = None if rebuild else checkpoint_folder.manifest()
            self._manifest, self.is_resumed = stored or described, stored is not None
            if stored:
                resuming.refuse_changes(checkpoint_folder, stored, described)
                if not same_logic:
                    resuming.refuse_changed_imports(checkpoint_folder, imported)
                resuming.check_nothing_lost(reader, checkpoint_folder.next_offsets(stored, reader), skip_lost)
            if stored and start:
                log.warning("the stream goes on from its checkpoint. To start it anew from %s: --rebuild", start)
            self._plan = plan = self._compile(skip_lost)
            refuse_split_total(pipeline, plan)
            if not stored:
                skipped = {partition: offset for partition, offset in first_offsets.items() if offset}
                missing = coverage.lost if coverage.is_selection and not start else skipped
                check_beginning(plan, reader, missing, may_write_partial=allow_partial or not sinks)
            self._result = Result(
                plan.columns, Counts(), planned=sinks.check(plan.output(evolve_schema), plan.is_grouped)
            )
            check_stream_keys(plan, sinks.writers)
            if dry_run:
                return
            rejects = RejectsWriter.open(pipeline.named_rejects, reader, pipeline.live, settings) if sinks else None
            watch = not sinks if watch is None else watch
            self._output = StreamOutput(sinks, self._result, str(reader.source), rejects, limit, watch, once)
            sinks.create()
            if not stored:
                checkpoint_folder.start_afresh(replace(described, identity=described.identity | sinks.identity()))
            checkpoint_folder.note_imported_code(imported)
            ranked = plan.rows.withColumn(RANK, stream_rank())
            self._batches = MicroBatches(plan, ranked, self._handle, checkpoint_folder.spark_folder, once)
            self._resources = resources.pop_all()

    def _compile(self, skip_lost: bool) -> Plan:
        reader, start = self._reader, self._manifest.start_offsets
        request = ReadRequest(start, presum=presum_for([*reader.steps, *self.pipeline.steps]), skip_lost=skip_lost)

        def with_schema(version: dict[str, Any]) -> Plan:
            reader.pin_schema(version)
            records = reader.read_stream(self._spark, request)
            return compile_plan(reader, records, self.pipeline.steps, self._constraints, gathers_rejects=not start)

        # State has the types of the schema that it was built from, so newer records are resolved to that one.
        plan, latest = with_schema(self._manifest.layout), reader.schema_version()
        has_state = plan.grain.kind != "records" or plan.counters.deduplications
        return plan if has_state or latest == self._manifest.layout else with_schema(latest)

    def _handle(self, batch: MicroBatch) -> None:
        self._output.handle(self._plan, batch, lambda readings: self._rejects_of(batch.number, readings))

    def _rejects_of(self, number: int, readings: Readings) -> DataFrame:
        """Reads the micro-batch's records again, as a batch. A second branch in the query would slow every one."""
        reader = self._reader
        if not self._manifest.start:  # it has no offsets to read by
            return gathered_rejects(self._spark, readings)
        previous, end = (self.checkpoint.end_of(each, self._manifest, reader) for each in (number - 1, number))
        first = reader.first_offsets()
        start = {p: min(end[p], max(previous.get(p, 0), first.get(p, 0))) for p in end}
        constraints = replace(self._constraints, replay_of=self.checkpoint.time_of(number))
        records = reader.read(self._spark, ReadRequest(start, end))
        return compile_plan(reader, records, self.pipeline.steps, constraints).counters.rejects

    def _warn_of_reading_changes(self) -> None:
        if time.monotonic() < self._next_schema_check:
            return
        self._next_schema_check = time.monotonic() + _SECONDS_BETWEEN_SCHEMA_CHECKS
        with suppress(TwinsparkError):  # an outage is the query's to survive or report
            if (changes := self._reader.reading_changes()) and changes != self._reading_changes:
                self._reading_changes = changes
                log.warning(
                    "the schema of %s has changed, so a batch reads records otherwise than this stream does: %s. "
                    "To read them alike, start the stream with --rebuild.",
                    self._reader.label,
                    "; ".join(changes),
                )

    @property
    def result(self) -> Result:
        """The counts so far, and the rows that this run has changed if they are watched."""
        if self._batches is None:
            return self._result
        self._batches.count_finished()
        watched = self._output.watched
        rows = sort_by(list((watched or {}).values()), self._plan.columns, self._plan.default_key)
        return replace(
            self._result,
            counts=self._batches.counts,
            collected=rows,
            row_count=self._batches.rows_out if watched is None else len(rows),
            written=self._sinks.names,
            writes=list(self._output.writes),
        )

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
        self._warn_of_reading_changes()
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
