"""What a checkpoint's state is good for. The format Checkpoint 4 has this as JSON."""

from dataclasses import dataclass
from typing import Any

from twinspark.model.baseline import Baseline, Logic, offsets_from_json
from twinspark.model.coverage import FOREVER, Offsets


@dataclass(frozen=True)
class Manifest:
    identity: dict[str, Any]  # what may not change, by the words that name it in a refusal
    logic: Logic  # of the steps that the stream runs
    layout: dict[str, Any]  # the schema that the state was built from
    start: dict[str, int]
    baseline: dict[str, Any] | None = None  # the one that the state goes on from
    began_at: int = 0  # a baseline or run from before is no news. Times are in microseconds
    whole_from: int = -FOREVER  # windows that start before this lack records
    is_partial: bool = False  # the state lacks records, so a baseline that does is no loss
    compares_copies: bool = True  # the state of `deduplicate` has a hash of each record
    folder: str = "spark"
    version: int = 4

    @property
    def continued(self) -> Baseline | None:
        return Baseline.from_json(self.baseline) if self.baseline else None

    @property
    def has_partial_windows(self) -> bool:
        return self.whole_from > -FOREVER

    @property
    def start_offsets(self) -> Offsets:
        return offsets_from_json(self.start)

    def differences(self, now: "Manifest") -> list[str]:
        steps = [] if self.logic.is_same(now.logic, ignores_imports=True) else ["steps"]
        return steps + [name for name, value in self.identity.items() if now.identity.get(name) != value]
