"""A stream's plan, from the start that its checkpoint names."""

from dataclasses import replace
from typing import Any, Literal

from pyspark.sql import DataFrame, SparkSession

from twinspark.compile.compiler import Compiled, compile_steps
from twinspark.compile.flow import Constraints
from twinspark.compile.presums import presum_for
from twinspark.model.coverage import Offsets
from twinspark.model.pipeline import Pipeline
from twinspark.model.sink import RANK
from twinspark.model.source import LiveReader, ReadRequest
from twinspark.run.state.baselines import Baselines, after_the_cut
from twinspark.run.stream.checkpoint import Manifest
from twinspark.run.write.ranking import stream_ranks
from twinspark.spark.expressions import columns


class StreamPlan:
    def __init__(
        self,
        pipeline: Pipeline,
        spark: SparkSession,
        reader: LiveReader,
        constraints: Constraints,
        manifest: Manifest,
        baselines: Baselines | None,
        skip_lost: bool,
    ) -> None:
        assert constraints.snapshots
        self.manifest, self.snapshots = manifest, constraints.snapshots
        self._steps, self._spark, self._reader = pipeline.steps, spark, reader
        baseline = manifest.continued
        earlier = baselines.partials(spark, baseline, as_stream=True) if baselines and baseline else None
        self._seen_keys = earlier.keys if earlier else []
        self._constraints = replace(constraints, continues=earlier, compares_copies=manifest.compares_copies)
        self._handover = after_the_cut(baseline) if baseline else None
        presum = None if self._handover else presum_for([*reader.steps, *pipeline.steps])
        self._request = ReadRequest(manifest.start_offsets, presum=presum, skip_lost=skip_lost)
        # State has the types of the schema that it was built from, so newer records are resolved to that one.
        self.plan, latest = self._with_schema(manifest.layout), reader.schema_version()
        has_state = self.plan.grain.kind != "records" or self.plan.counters.deduplicates
        if not has_state and latest != manifest.layout:
            self.plan = self._with_schema(latest)

    def _with_schema(self, version: dict[str, Any]) -> Compiled:
        self._reader.pin_schema(version)
        records = self._reader.read_stream(self._spark, self._request)
        has_offsets = bool(self.manifest.start)
        return compile_steps(
            self._reader,
            records,
            self._steps,
            self._constraints,
            gathers_rejects=not has_offsets,
            handover=self._handover,
        )

    def hold(self) -> DataFrame:
        """The rows with their ranks. Caches what each micro-batch needs, until `release`."""
        for keys in self._seen_keys:
            keys.persist()
        window = self.plan.window() if self.manifest.has_partial_windows else None
        return self.plan.frame.select(
            *columns(self.plan.columns), stream_ranks(window, self.manifest.whole_from).alias(RANK)
        )

    def release(self) -> None:
        for keys in self._seen_keys:
            keys.unpersist()

    def as_batch(
        self, start: Offsets, end: Offsets, changes: Literal["every", "latest"], **constraints: Any
    ) -> tuple[DataFrame, Compiled]:
        """The records between these offsets, and the same steps over them."""
        earlier = self._constraints.continues
        changed = replace(self._constraints, continues=earlier and replace(earlier, totals=None), **constraints)
        records = self._reader.read(self._spark, ReadRequest(start, end, changes=changes))
        return records, compile_steps(self._reader, records, self._steps, changed, handover=self._handover)
