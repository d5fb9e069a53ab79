"""How many records, and how much money, a run may reject."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from twinspark.errors import UsageError
from twinspark.model.counts import Counts
from twinspark.model.coverage import MICROSECOND

# Among a few records, one bad one is a large share. So a share is first believed past this many rejects.
BY_CHANCE = 10
_USUAL_SHARE = 0.01
_SHARE_OF_RETENTION = 0.25


@dataclass(frozen=True)
class Amounts:
    """Of one summed column, where it can be read. Sizes are without their signs, so that refunds do not cancel."""

    rejected: Decimal = Decimal(0)
    rejected_size: float = 0
    size: float = 0  # of all records

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(self.rejected + other.rejected, self.rejected_size + other.rejected_size, self.size + other.size)


@dataclass(frozen=True)
class RejectLimit:
    """A number of records, or a percentage both of those read and of their summed amounts."""

    amount: Decimal
    is_percentage: bool

    @classmethod
    def parse(cls, limit: int | str | None) -> "RejectLimit | None":
        if limit is None:
            return None
        text = str(limit).strip()
        if not re.fullmatch(r"\d+|(100|\d{1,2}(\.\d+)?)%", text):
            raise UsageError(
                f'"{limit}" is not a limit on rejects. Write a number, such as 100, or a share, such as 0.5%.'
            )
        return cls(Decimal(text.removesuffix("%")), text.endswith("%"))

    def allows(self, rejected: int, read: int) -> bool:
        return rejected * 100 <= self.amount * read if self.is_percentage else rejected <= self.amount

    def allows_in_part(self, counts: Counts) -> bool:
        """For one of several sources, which may have only a few records."""
        return self.allows(counts.rejected - BY_CHANCE, counts.read)

    def first_too_large(self, amounts: Mapping[str, Amounts]) -> str | None:
        """The column of which too much was rejected."""
        share = float(self.amount) / 100 if self.is_percentage else 1
        return next((name for name, each in amounts.items() if each.rejected_size > share * each.size * 1.000001), None)

    def __str__(self) -> str:
        return f"{self.amount}%" if self.is_percentage else str(self.amount)


def without_filtered(counts: Counts) -> Counts:
    """With `read` as the number of records that the rejects are a share of. Those that a filter took first are not."""
    reached, shares = counts.read, 0.0
    for outcome, count in counts.by_step.items():  # in the order of the steps
        shares += count / reached if outcome.count == "rejected" and reached else 0
        reached -= count if outcome.count == "filtered" else 0
    others = Counter({outcome: count for outcome, count in counts.by_step.items() if outcome.count != "filtered"})
    return Counts(round(counts.rejected / shares) if shares else reached, others)


def is_outsized(amounts: Amounts, counts: Counts) -> bool:
    """Whether the rejects come to more than a few ordinary records would."""
    others = counts.read - counts.rejected
    return others > 0 and amounts.rejected_size > BY_CHANCE * (amounts.size - amounts.rejected_size) / others


@dataclass(frozen=True)
class RecentRejects:
    """A stream's rejects. Each adds 1 to `excess`, and each record takes the allowed share off it, down to 0.

    So a quiet minute is judged together with those before it, and a clean month does not excuse a broken producer.
    """

    limit: str = ""  # the one that it was judged by
    excess: float = 0
    unbroken_since: int = 0  # in microseconds, since when every record has been rejected. 0 if the last one was not
    is_behind_filter: bool = False  # the rejects come after a filter, so what it takes does not make up for them

    def after(self, counts: Counts, limit: RejectLimit, now: int) -> "RecentRejects":
        share = float(limit.amount) / 100 if limit.is_percentage else _USUAL_SHARE
        passed = without_filtered(counts)
        is_behind_filter = passed.read < counts.read if counts.rejected and counts.filtered else self.is_behind_filter
        read = passed.read if counts.rejected or is_behind_filter else counts.read
        is_unbroken = counts.rejected == read - counts.tombstones
        since = self.unbroken_since or (now if counts.rejected else 0)
        excess = max(0.0, self.excess + counts.rejected - share * read)
        return RecentRejects(str(limit), excess, since if is_unbroken else 0, is_behind_filter)

    def is_past(self, limit: RejectLimit) -> bool:
        """By more than one bad record. The stream is then unhealthy."""
        return limit.is_percentage and self.excess > 1

    def must_stop(self, counts: Counts, limit: RejectLimit, now: int, retention: timedelta | None) -> bool:
        """`counts` are those of the latest micro-batch."""
        if not (limit.is_percentage and limit.amount):
            return counts.rejected > limit.amount or self.excess > limit.amount
        unbroken_for = (now - (self.unbroken_since or now)) * MICROSECOND
        is_near_retention = retention is not None and unbroken_for > retention * _SHARE_OF_RETENTION
        return self.excess > BY_CHANCE or (self.is_past(limit) and is_near_retention)
