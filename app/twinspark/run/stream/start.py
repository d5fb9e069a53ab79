"""Where a stream's state begins: at a baseline, or at some offsets of the topic."""

import uuid
from dataclasses import replace

from twinspark.errors import CheckpointError
from twinspark.model.baseline import Baseline
from twinspark.model.coverage import FOREVER, moment_of
from twinspark.model.manifest import Manifest
from twinspark.model.offset_set import OffsetSet
from twinspark.model.plan import Plan
from twinspark.model.source import LiveReader
from twinspark.model.stored import Stored


def from_baseline(described: Manifest, baseline: Baseline) -> Manifest:
    slim = replace(
        baseline, overlap=baseline.overlap and replace(baseline.overlap, once_had=OffsetSet(), removed=OffsetSet())
    )
    return replace(
        described,
        start={str(partition): offset for partition, offset in baseline.cut.items()},
        baseline=slim.as_json(),
        began_at=baseline.cut_at,
        whole_from=baseline.whole_from,
        is_partial=baseline.is_partial,
        compares_copies=True,
        # Spark's state stores may still be at work in the folder of the query before.
        folder=f"spark-{uuid.uuid4().hex[:12]}",
    )


def from_plan(described: Manifest, plan: Plan, time: int) -> Manifest:
    if plan.baseline:
        return from_baseline(described, plan.baseline)
    lacking = [each for each in plan.missing if each.kind != "purge"]
    whole_from = max((each.times.end for each in lacking if each.kind == "edge"), default=-FOREVER)
    return replace(described, began_at=time, whole_from=whole_from, is_partial=bool(lacking))


def newer_baseline(name: str, stored: Stored, manifest: Manifest, live: LiveReader) -> Baseline | None:
    """The baseline that a stream should move to. Raises if it should stop."""
    if stored.sinks and (fence := stored.fence(manifest.began_at)):
        when = moment_of(fence.at).isoformat(timespec="seconds")
        raise CheckpointError(
            f'pipeline "{name}" began to run with other steps or another history at {when}, and this stream would '
            "overwrite its rows.\nStart the new code with --rebuild or, to go back to this code, run its batch."
        )
    if all(each.cut_at <= manifest.began_at for each in (*stored.baselines, *stored.inherited)):
        return None
    return stored.newer(live.first_offsets(), manifest.began_at, manifest.is_partial)
