"""What became of each input record."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from twinspark.display.html import table_html

_DROPPED = ("filtered", "duplicates", "late", "tombstones", "rejected")
_SHOWN_BYTES = 120


@dataclass(frozen=True)
class Outcome:
    """One way in which a record is not kept."""

    step: str
    count: Literal["filtered", "duplicates", "tombstones", "rejected", "late"]


@dataclass(frozen=True)
class Reject:
    source: str
    partition: int | None
    offset: int | None
    step: str
    reason: str
    key: bytes | None = None
    value: bytes | None = None

    @property
    def cause(self) -> str:
        """The reason without the record's own values, so that rejects can be grouped by it."""
        return re.sub(r'(?<= is )(".*"|[^,]*\d[^,]*)(?=, )', "...", self.reason, count=1, flags=re.DOTALL)

    def __str__(self) -> str:
        if self.offset is not None:
            return f"partition {self.partition}, offset {self.offset}, {self.step}: {self.reason}"
        values = f" ({self.value[:_SHOWN_BYTES].decode(errors='replace')})" if self.value else ""
        return f"a row, {self.step}: {self.reason}{values}"


@dataclass(frozen=True)
class Counts:
    """`read` is the sum of the others."""

    read: int = 0
    by_step: Counter[Outcome] = field(default_factory=Counter)

    def _total(self, name: str) -> int:
        return sum(count for outcome, count in self.by_step.items() if outcome.count == name)

    @property
    def kept(self) -> int:
        return self.read - self.by_step.total()

    @property
    def filtered(self) -> int:
        return self._total("filtered")

    @property
    def duplicates(self) -> int:
        return self._total("duplicates")

    @property
    def late(self) -> int:
        return self._total("late")

    @property
    def tombstones(self) -> int:
        return self._total("tombstones")

    @property
    def rejected(self) -> int:
        return self._total("rejected")

    def as_dict(self) -> dict[str, int]:
        return {"read": self.read, "kept": self.kept} | {name: self._total(name) for name in _DROPPED}

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.read + other.read, self.by_step + other.by_step)

    def __str__(self) -> str:
        shown = {name: count for name, count in self.as_dict().items() if count or name in ("read", "kept")}
        return ", ".join(f"{count:,} {name}" for name, count in shown.items())

    def _repr_html_(self) -> str:
        dropped = [(outcome.count, count, outcome.step) for outcome, count in self.by_step.items()]
        return table_html(["records", "count", "step"], [("read", self.read, ""), *dropped, ("kept", self.kept, "")])
