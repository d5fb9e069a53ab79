"""A pipeline's baselines, as a batch leaves them and as another run goes on from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import pyspark
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.compile.identity import Handover
from twinspark.compile.partials import Partials
from twinspark.compile.step import Step
from twinspark.config.notices import warn
from twinspark.errors import TwinsparkError
from twinspark.model.baseline import Baseline, Follower, Logic, Mark
from twinspark.model.baseline_store import BaselineStore
from twinspark.model.pipeline import Pipeline, is_change_log
from twinspark.model.source import LiveReader
from twinspark.run.state.fingerprint import fingerprint, imports_fingerprint
from twinspark.run.write.sinks import Sinks
from twinspark.spark.hidden_columns import VERSION


def aggregate_step(pipeline: Pipeline) -> Step | None:
    return next((step for step in pipeline.steps if isinstance(step, Step) and step.name == "aggregate"), None)


def may_be_continued(pipeline: Pipeline) -> bool:
    """Partial results can be added to, but a change cannot be taken out of them."""
    return aggregate_step(pipeline) is not None and not is_change_log(pipeline.live)


def has_percentiles(pipeline: Pipeline) -> bool:
    """They are estimates, in which two runs over the same records may differ."""
    return any(isinstance(step, Step) and step.arguments.get("percentile") for step in pipeline.steps)


def needs_baseline(pipeline: Pipeline) -> bool:
    """Whether its stream would be wrong without one. Any other can do without, as it did before there were any."""
    step = aggregate_step(pipeline)
    return pipeline.is_split and step is not None and bool(pipeline.handover or not step.arguments.get("window"))


class Baselines:
    def __init__(
        self, pipeline: Pipeline, live: LiveReader, store: BaselineStore, sinks: Sinks, ignores_imports: bool
    ) -> None:
        self.pipeline, self.live, self.store, self.sinks = pipeline, live, store, sinks
        self._ignores_imports = ignores_imports
        _ = self.follower  # before any step has run, and perhaps changed a value that it uses

    @classmethod
    def open(
        cls, pipeline: Pipeline, live: LiveReader, sinks: Sinks, ignores_imports: bool = False
    ) -> "Baselines | None":
        store = live.baseline_store(pipeline.name) if may_be_continued(pipeline) else None
        return cls(pipeline, live, store, sinks, ignores_imports) if store else None

    @cached_property
    def follower(self) -> Follower:
        pipeline, history = self.pipeline, self.pipeline.history
        parts: list[object] = [*self.live.steps, *pipeline.steps, self.live.choices()]
        if pipeline.is_split:
            own = [getattr(history, name, None) for name in ("steps", "selection")]
            parts += [str(history), *own, pipeline.handover]
        logic = Logic(fingerprint(parts), fingerprint(parts, False), imports_fingerprint(parts), pyspark.__version__)
        return Follower(logic, self.live.identity(), self.sinks.names, self._ignores_imports)

    def stored(self) -> list[Baseline]:
        with self.unless_needed("read"):
            return self.store.baselines()
        return []

    def marks(self) -> list[Mark]:
        return [mark for each in self.stored() if each.source == self.follower.source for mark in each.marks]

    def best(self) -> Baseline | None:
        return self.follower.best(self.stored(), self.live.first_offsets())

    def sink_ids(self) -> list[str]:
        return sorted(str(writer.identity()) for writer in self.sinks.writers)

    @contextmanager
    def unless_needed(self, verb: str) -> Iterator[None]:
        """Turns a failure into a warning, so that a pipeline which can do without needs no right to the store."""
        try:
            yield
        except TwinsparkError as error:
            if needs_baseline(self.pipeline):
                raise
            warn("no-baseline", f"cannot {verb} the baseline, so a stream will not go on from a batch: {error}")

    def partials(self, spark: SparkSession, baseline: Baseline, as_stream: bool) -> Partials:
        types = StructType.fromJson(baseline.result_types)
        keys = [self.store.read(spark, part) for part in baseline.keys]
        if baseline.version == 1:  # a later copy of these records passes for an equal one
            keys = [each.withColumn(VERSION, F.lit(None).cast("long")) for each in keys]
        return Partials(
            self.store.read(spark, baseline.totals, as_stream),
            {field.name: field.dataType for field in types},
            keys,
            baseline.keys_from,
            baseline.closed_until,
        )


def after_the_cut(baseline: Baseline) -> Handover | None:
    """A record that arrives for a time before the boundary belongs into history."""
    return Handover(baseline.handover, start=baseline.boundary, others="late") if baseline.handover else None
