"""Where a stream starts: at its checkpoint, at a baseline, or at the topic's first record."""

import logging
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from twinspark.backports import UTC
from twinspark.errors import CheckpointError, UsageError
from twinspark.model.baseline import Baseline
from twinspark.model.coverage import FOREVER, Coverage, micros, moment_of
from twinspark.model.units import parse_moment
from twinspark.run.state.baselines import Baselines, needs_baseline
from twinspark.run.stream.checkpoint import FORMAT_VERSION, Manifest

log = logging.getLogger(__name__)


def from_baseline(described: Manifest, baseline: Baseline) -> Manifest:
    return replace(
        described,
        version=FORMAT_VERSION,
        start={str(partition): offset for partition, offset in baseline.cut.items()},
        baseline=baseline.as_json(),
        began_at=baseline.cut_at,
        whole_from=baseline.whole_from,
        is_partial=baseline.is_partial,
        # Spark's state stores may still be at work in the folder of the query before.
        folder=f"spark-{uuid.uuid4().hex[:12]}",
    )


def from_offsets(described: Manifest, coverage: Coverage, start: str | None, lacks_records: bool) -> Manifest:
    """A window that began before the first record to be read is only a part, and must not replace a whole one."""
    now, whole_from = datetime.now(UTC), -FOREVER
    if lacks_records:
        chosen = now if start == "latest" else parse_moment(start) if start not in (None, "earliest") else None
        whole_from = micros(
            max(filter(None, [chosen, coverage.since, *coverage.lost_arrived_by.values()]), default=now)
        )
    return replace(described, began_at=micros(now), whole_from=whole_from, is_partial=lacks_records)


def first_baseline(
    baselines: Baselines, start: str | None, is_wanted: bool, rebuild: bool, run_batch: Callable[[], None]
) -> Baseline | None:
    """For a stream with no checkpoint. `is_wanted` says that the topic alone would not give whole results."""
    if start not in (None, "earliest"):
        if needs_baseline(baselines.pipeline):
            raise UsageError("this stream starts where its history ends, so it takes no --start.")
        return None
    found = None if rebuild else baselines.best()
    if found and (not baselines.sinks or found.sink_ids == baselines.sink_ids()):
        return found
    if not (is_wanted or rebuild):
        return None
    log.info("Running a batch first, for the stream to go on from")
    began = micros(datetime.now(UTC))
    run_batch()
    found = baselines.best()
    is_current = found and (found.cut_at >= began or any(each.cut_at >= began for each in baselines.stored()))
    return found if is_current else None


def newer_baseline(baselines: Baselines, manifest: Manifest, stored: list[Baseline]) -> Baseline | None:
    """The baseline that a stream should move to. Raises if it should stop."""
    follower = baselines.follower
    if all(each.cut_at <= manifest.began_at for each in stored):
        return None
    if follower.is_superseded(stored, manifest.began_at):
        when = moment_of(max(each.cut_at for each in stored)).isoformat(timespec="seconds")
        raise CheckpointError(
            f'a batch of pipeline "{baselines.pipeline.name}" ran with other steps or another history at {when}, '
            "and this stream would overwrite its rows.\n"
            "Start the new code with --rebuild or, to go back to this code, run its batch."
        )
    return follower.next(stored, baselines.live.first_offsets(), manifest.began_at, manifest.is_partial)
