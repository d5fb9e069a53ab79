"""What a sink did with the rows that it was given."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from twinspark.backports import UTC
from twinspark.display.text import as_text, plural
from twinspark.model.rank import is_from_batch, why_not_applied
from twinspark.model.sink import Output, StoredRow

KEYS_KEPT = 5
_KEY_CHARACTERS = 200


@dataclass(frozen=True)
class NotApplied:
    reason: str
    rows: int
    keys: list[dict[str, Any]]  # the first few
    is_failure: bool  # the sink serves a wrong row, and not one that another run has rightly put there

    def __str__(self) -> str:
        return f"{plural(self.rows, 'row')}, because {self.reason}: {listed(self.keys, self.rows)}"


def listed(keys: Sequence[dict[str, Any]], count: int) -> str:
    more = f" and {count - len(keys):,} more" if count > len(keys) else ""
    return ", ".join(as_text(key)[:_KEY_CHARACTERS] for key in keys) + more


@dataclass(frozen=True)
class WriteReport:
    sink: str
    applied: int = 0  # rows that the sink now shows
    unchecked: int = 0  # rows that were sent, and not read back
    reasons: list[NotApplied] = field(default_factory=list)
    stale: int = 0  # rows that the pipeline no longer produces, and that the sink still has
    pruned: int = 0  # those that were removed
    stale_keys: list[dict[str, Any]] = field(default_factory=list)  # of both kinds: a few or, in a dry run, many
    deleted: int = 0  # rows that a stream has removed, as its change log said

    @property
    def not_applied(self) -> int:
        return sum(each.rows for each in self.reasons)

    @property
    def failures(self) -> list[NotApplied]:
        return [each for each in self.reasons if each.is_failure]

    def __add__(self, other: "WriteReport") -> "WriteReport":
        reasons = _merged([*self.reasons, *other.reasons])
        return replace(
            self, applied=self.applied + other.applied, unchecked=self.unchecked + other.unchecked, reasons=reasons
        )

    @classmethod
    def of(
        cls, sink: str, output: Output, written: Sequence[StoredRow], stored: Iterable[StoredRow], now: datetime
    ) -> "WriteReport":
        """A row is applied if the sink shows its values, whoever wrote them."""
        wanted = {row.key for row in written}
        shown = {row.key: row for row in stored if row.key in wanted}

        def not_applied(row: StoredRow, found: StoredRow | None) -> NotApplied:
            cause = why_not_applied(row.rank or 0, found, now)
            is_failure = cause.is_failure(not is_from_batch(row.rank or 0), output.is_growing_total)
            return NotApplied(cause.value, 1, [dict(zip(output.key, row.key, strict=True))], is_failure)

        reasons = _merged(
            not_applied(row, found)
            for row in written
            if (found := shown.get(row.key)) is None or not (found.rank == row.rank or has_same_values(row, found))
        )
        return cls(sink, len(written) - sum(each.rows for each in reasons), 0, reasons)

    def as_dict(self) -> dict[str, Any]:
        counts = {"applied": self.applied, "not_applied": self.not_applied, "unchecked": self.unchecked}
        deleted = {"deleted": self.deleted} if self.deleted else {}
        stale = {"stale": self.stale, "pruned": self.pruned, "stale_keys": self.stale_keys} if self.stale_keys else {}
        return {"sink": self.sink, **counts, **stale, **deleted, "reasons": [vars(each) for each in self.reasons]}

    def __str__(self) -> str:
        others = {"not applied": self.not_applied, "more accepted, and not read back": self.unchecked}
        others |= {"stale": self.stale, "pruned": self.pruned, "deleted": self.deleted}
        rest = "".join(f"; {count:,} {what}" for what, count in others.items() if count)
        return f"Wrote {plural(self.applied, 'row')} to {self.sink}{rest}"


def has_same_values(expected: StoredRow, stored: StoredRow) -> bool:
    return all(_is_same(value, stored.values.get(name)) for name, value in expected.values.items())


def key_text(key: Sequence[Any]) -> str:
    """The same for two keys just if they are equal, as 1.5 and 1.50 are, or one moment in two zones."""
    return repr([_canonical(part) for part in key])


def _canonical(part: Any) -> Any:
    match part:
        case None | str():
            return part
        case int() | float() | Decimal():
            try:
                return part.as_integer_ratio()
            except (ValueError, OverflowError):  # NaN or infinity
                return float(part)
        case bytes() | bytearray():
            return bytes(part)
        case tuple():
            return [_canonical(each) for each in part]
        case datetime() if part.tzinfo:
            part = part.astimezone(UTC)
    return type(part).__name__, str(part)


def is_among(value: Any, others: Sequence[Any]) -> bool:
    """Equal to one of them or, for numbers, between two."""
    are_numbers = all(isinstance(each, int | float | Decimal) and each == each for each in (value, *others))
    return any(_is_same(value, other) for other in others) or (are_numbers and min(others) <= value <= max(others))


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        # A mean of doubles depends, in its last digits, on the order of its terms.
        return math.isclose(one, other, rel_tol=1e-12) or (math.isnan(one) and math.isnan(other))
    return bool(one == other) or as_text(one) == as_text(other) == "NaN"


def _merged(parts: Iterable[NotApplied]) -> list[NotApplied]:
    merged: dict[str, NotApplied] = {}
    for part in parts:
        if before := merged.get(part.reason):
            merged[part.reason] = replace(
                part, rows=before.rows + part.rows, keys=(before.keys + part.keys)[:KEYS_KEPT]
            )
        else:
            merged[part.reason] = part
    return list(merged.values())
