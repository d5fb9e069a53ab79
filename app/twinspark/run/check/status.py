"""A pipeline's status, from what its stream and its batches have left on the servers. It starts no Spark."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from twinspark.backports import UTC
from twinspark.config.settings import Settings
from twinspark.errors import PipelineError
from twinspark.model.baseline import Baseline
from twinspark.model.coverage import moment_of
from twinspark.model.pipeline import Pipeline
from twinspark.model.status import MAX_LAG, is_running, problems
from twinspark.model.units import parse_duration
from twinspark.run.opened import Opened


@dataclass(frozen=True)
class Status:
    pipeline: str
    running: bool
    lag: int  # offsets that the stream has not read
    lag_seconds: float  # how long the oldest of them has waited
    last_micro_batch: datetime | None
    counts: dict[str, int]  # of the stream's latest run
    last_batch: dict[str, Any] | None  # cut_at, counts and range
    baseline: dict[str, Any] | None  # cut_at, is_partial and has_these_steps
    retention_seconds_left: float | None
    problems: list[str]

    @property
    def healthy(self) -> bool:
        return not self.problems


def status(pipeline: Pipeline, *, settings: Settings | None = None, max_lag: str = MAX_LAG) -> Status:
    """Whether the pipeline's stream is alive, and how far behind. A record that waits past `max_lag` is a problem."""
    settings, limit = settings or Settings(), parse_duration(max_lag)
    opened = Opened.open(pipeline, settings, reads="nothing")
    live, stored, position = opened.live, opened.state.stored(), opened.state.announced()
    assert live
    newest = next(reversed(stored.baselines), None)
    is_same = bool(newest and stored.has_this_logic(newest.run))
    start = newest.cut if newest and is_same else live.first_offsets()  # where a first stream would begin
    backlog = live.backlog(position.offsets if position else start)
    if backlog is None or not pipeline.sinks:
        raise PipelineError("only a stream from a topic into sinks tells of its status.")
    now = datetime.now(UTC)
    note, left = stored.last_batch, backlog.time_left(now)
    return Status(
        pipeline.name,
        running=position is not None and is_running(position, now),
        lag=backlog.records,
        lag_seconds=round(backlog.lag(position, now).total_seconds(), 1),
        last_micro_batch=moment_of(position.as_of) if position and position.as_of else None,
        counts=position.counts if position else {},
        last_batch={"cut_at": moment_of(note.cut_at), "counts": note.counts, "range": note.range} if note else None,
        baseline=_described(newest, is_same) if newest else None,
        retention_seconds_left=None if left is None else round(left.total_seconds()),
        problems=problems(position, backlog, limit, now, stored),
    )


def _described(baseline: Baseline, has_these_steps: bool) -> dict[str, Any]:
    return {"cut_at": moment_of(baseline.cut_at), "is_partial": baseline.is_partial, "has_these_steps": has_these_steps}
