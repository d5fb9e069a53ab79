"""A stream's counts, rate and lag, from Spark's report on each micro-batch."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from twinspark.compile.counters import Counters
from twinspark.model.counts import Counts, Outcome
from twinspark.model.state_store import Position
from twinspark.model.status import Backlog
from twinspark.model.tally import tally
from twinspark.model.writes import WriteReport


@dataclass(frozen=True)
class Progress:
    counts: Counts  # since this run began
    rate: float  # records a second, since progress was last asked for
    lag: int | None  # offsets that are yet to be read, where that is known


@dataclass(frozen=True)
class StreamReadings:
    """For the metrics."""

    counts: Counts
    writes: list[WriteReport]
    position: Position
    backlog: Backlog | None
    baseline_at: int | None
    is_healthy: bool


def has_late_groups(report: dict[str, Any]) -> bool:
    operators = report.get("stateOperators") or []
    return any(each["numRowsDroppedByWatermark"] for each in operators if each["operatorName"] != "dedupe")


def count_micro_batch(report: dict[str, Any], counters: Counters, last_step: str) -> Counts:
    """Late rows never reach a counter, so they are taken from the operators that dropped them.

    An aggregate drops them only after it has merged those of one group, so `Replay` counts those again.
    """
    counts = tally(counters.places, report.get("observedMetrics") or {})
    dropped = counts.by_step.copy()
    # Spark lists operators from the top of the plan down.
    unmatched = list(counters.stateful_steps)
    late: Counter[Outcome] = Counter()
    for operator in report.get("stateOperators") or []:
        rows = operator["numRowsDroppedByWatermark"]
        if operator["operatorName"] != "dedupe":
            late[Outcome(last_step, "late")] += rows
        elif unmatched:
            step = unmatched.pop()
            late[Outcome(step, "late")] += rows
            dropped[Outcome(step, "duplicates")] -= rows
    return Counts(counts.read, dropped + late)
