"""A stream's query, from the start that its checkpoint names."""

from dataclasses import replace
from typing import Any, Literal

from pyspark.sql import DataFrame, SparkSession

from twinspark.compile.compiler import Compiled, compile_steps
from twinspark.compile.constraints import Constraints
from twinspark.compile.presums import presum_for
from twinspark.model.baseline import StoredFrame
from twinspark.model.coverage import Offsets
from twinspark.model.manifest import Manifest
from twinspark.model.sink import RANK
from twinspark.model.source import ReadRequest
from twinspark.run.opened import Opened
from twinspark.run.state.continuing import matching_after, partials_of
from twinspark.run.stream.checkpoint import Checkpoint
from twinspark.run.write.ranking import stream_ranks
from twinspark.spark.expressions import columns


class StreamPlan:
    def __init__(
        self,
        opened: Opened,
        spark: SparkSession,
        constraints: Constraints,
        checkpoint: Checkpoint,
        manifest: Manifest,
        skip_lost: bool,
    ) -> None:
        assert constraints.snapshots and opened.live
        self.manifest, self.snapshots, reader = manifest, constraints.snapshots, opened.live
        self._steps, self._spark, self._reader, self._checkpoint = opened.pipeline.steps, spark, reader, checkpoint
        self._seen: list[tuple[DataFrame, StoredFrame | None]] = []  # with where it is from, if it has no copy yet

        def read(frame: StoredFrame) -> DataFrame:
            copy = checkpoint.copy_of(manifest, frame)
            self._seen.append((opened.state.read(spark, frame), frame) if copy is None else (copy, None))
            return self._seen[-1][0]

        baseline = manifest.continued
        totals = opened.state.read(spark, baseline.totals, as_stream=True) if baseline else None
        earlier = partials_of(baseline, read, totals) if baseline else None
        self._constraints = replace(constraints, continues=earlier, compares_copies=manifest.compares_copies)
        self._matching = matching_after(baseline, read) if baseline else None
        is_matched = self._matching and self._matching.identity.by != "place"
        presum = None if is_matched else presum_for([*reader.steps, *self._steps])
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
            matching=self._matching,
        )

    def hold(self) -> DataFrame:
        """The rows with their ranks. Caches what each micro-batch needs, until `release`."""
        for rows, origin in self._seen:
            rows.persist()
            if origin:
                self._checkpoint.keep_copy(self.manifest, origin, rows)
        window = self.plan.window() if self.manifest.has_partial_windows else None
        return self.plan.frame.select(
            *columns(self.plan.columns), stream_ranks(window, self.manifest.whole_from).alias(RANK)
        )

    def release(self) -> None:
        for rows, _ in self._seen:
            rows.unpersist()

    def as_batch(
        self, start: Offsets, end: Offsets, changes: Literal["every", "latest"], weighs_rejects: bool, **timing: Any
    ) -> tuple[DataFrame, Compiled]:
        """The records between these offsets, and the same steps over them."""
        earlier = self._constraints.continues
        changed = replace(self._constraints, continues=earlier and replace(earlier, totals=None))
        changed = changed.with_measuring(weighs_rejects=weighs_rejects).with_timing(**timing)
        records = self._reader.read(self._spark, ReadRequest(start, end, changes=changes))
        return records, compile_steps(self._reader, records, self._steps, changed, matching=self._matching)
