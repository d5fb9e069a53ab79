"""Whose a sink's rows are, and of which a batch knows all.

A rank says that twinspark wrote a row, but not which pipeline did. So a table lists the pipelines that have claimed it.
A pipeline is known by its name and its sources.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any, Literal

from twinspark.backports import UTC, parse_iso_time
from twinspark.model.claims import Claim, Claims
from twinspark.model.coverage import FOREVER, micros
from twinspark.model.rank import is_from_batch, is_ours, written_at
from twinspark.model.sink import StoredRow

_KIND_DIGITS, _VALUE_DIGITS = 4, 8


def digests_of(sources: Mapping[str, str], earlier: str = "") -> str:
    """For each source, a digest of its kind and then one of its value. A kind that only `earlier` has is kept."""
    new = {_digest(kind, _KIND_DIGITS): _digest(value, _VALUE_DIGITS) for kind, value in sources.items()}
    return ",".join(kind + value for kind, value in sorted((_by_kind(earlier) | new).items()))


def differing_sources(sources: Mapping[str, str], digests: str) -> list[str]:
    """The kinds, such as "database", that both have and that are not the same."""
    held = _by_kind(digests)
    return [
        kind
        for kind, value in sources.items()
        if held.get(_digest(kind, _KIND_DIGITS)) not in (None, _digest(value, _VALUE_DIGITS))
    ]


def _digest(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def _by_kind(digests: str) -> dict[str, str]:
    return {each[:_KIND_DIGITS]: each[_KIND_DIGITS:] for each in digests.split(",") if each}


@dataclass(frozen=True)
class Claimant:
    """A run that is to write one sink."""

    name: str
    sources: Mapping[str, str]
    shares: bool = False
    adopts: bool = False
    since: int = 0  # no write of this run is ranked by an earlier cut
    has_baseline: bool = False
    history_from: int | None = None

    def differing_sources(self, claims: Claims) -> list[str]:
        """If there are any, the claim of this name is another pipeline's."""
        return differing_sources(self.sources, claims[self.name].sources) if self.name in claims else []

    def rivals(self, claims: Claims) -> list[str]:
        """The pipelines of other names that keep this one out."""
        return sorted(name for name, held in claims.items() if name != self.name and not (held.shared and self.shares))

    def own_claim(self, claims: Claims) -> Claim | None:
        return None if self.differing_sources(claims) else claims.get(self.name)

    def added_to(self, claims: Claims) -> dict[str, Claim]:
        held = self.own_claim(claims) or Claim(self.since)
        sources, has_baseline = digests_of(self.sources, held.sources), self.has_baseline or held.has_baseline
        history_from = held.history_from if self.history_from is None else self.history_from
        own = Claim(0 if self.adopts else held.since, self.shares, sources, has_baseline, history_from)
        return {**({} if self.adopts else claims), self.name: own}


@dataclass(frozen=True)
class Scope:
    """The rows of which a batch knows all: if it does not produce one of them, nothing does."""

    cut_at: datetime
    time_column: str | None = None
    start: int = -FOREVER
    end: int = FOREVER
    only_batch_rows: bool = False  # a stream may have written rows that the batch's source does not have yet
    is_time_guessed: bool = False  # the column may not be the event time, so it only ever keeps a row
    is_log: bool = False  # the source tells what it has lost, so none of its days is missing unnoticed
    stored_from: int = FOREVER  # the days since are stored, so no purge explains a row that is not produced

    def is_earlier_run(self, row: StoredRow) -> bool:
        """Whether twinspark wrote the row from records that this batch would have seen too."""
        if row.rank is None or not is_ours(row.rank) or written_at(row.rank, self.cut_at) > micros(self.cut_at):
            return False
        return is_from_batch(row.rank) or not self.only_batch_rows

    def time_of(self, row: StoredRow) -> int | None:
        return _as_micros(row.values.get(self.time_column)) if self.time_column else None

    def has_time_of(self, row: StoredRow) -> bool:
        if (self.start, self.end) == (-FOREVER, FOREVER):
            return True
        moment = self.time_of(row)
        return moment is not None and self.start <= moment < self.end


def owner_of(row: StoredRow, pipeline: str, writers: Claims, now: datetime) -> Literal["us", "other", "unknown"]:
    if row.pipeline is not None:
        return "us" if row.pipeline == pipeline else "other"
    is_ours_alone = writers.keys() == {pipeline} and written_at(row.rank or 0, now) >= writers[pipeline].since
    return "us" if is_ours_alone else "unknown"


def _as_micros(value: Any) -> int | None:
    try:
        value = parse_iso_time(value) if isinstance(value, str) else value
    except ValueError:
        return None
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return micros(value.replace(tzinfo=value.tzinfo or UTC)) if isinstance(value, datetime) else None
