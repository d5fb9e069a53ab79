"""A stream's counts, rate and lag, from Spark's report on each micro-batch."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from twinspark.run.counts import Counts
from twinspark.steps.ledger import Ledger
from twinspark.tracking import Outcome


@dataclass(frozen=True)
class Progress:
    counts: Counts  # since this run began
    rate: float  # records a second, since progress was last asked for
    lag: int | None  # offsets that are yet to be read, where that is known


def count_micro_batch(report: dict[str, Any], ledger: Ledger, last_step: str) -> Counts:
    """Late rows never reach a counter, so they are taken from the operators that dropped them."""
    read, dropped = ledger.tally(report.get("observedMetrics") or {})
    # Spark lists operators from the top of the plan down.
    unmatched = list(ledger.deduplications)
    late: Counter[Outcome] = Counter()
    for operator in report.get("stateOperators") or []:
        rows = operator["numRowsDroppedByWatermark"]
        if operator["operatorName"] != "dedupe":
            late[Outcome(last_step, "late")] += rows
        elif unmatched:
            step = unmatched.pop()
            late[Outcome(step, "late")] += rows
            dropped[Outcome(step, "duplicates")] -= rows
    return Counts(read, dropped + late)
