"""What a run's lookups have read. Each source is read once, so every pass over the records sees the same rows."""

import hashlib
import logging
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from pyspark.sql import DataFrame

from twinspark.backports import UTC
from twinspark.config.settings import Settings
from twinspark.spark.errors import summary, translated_errors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    label: str
    rows: DataFrame
    names: list[str]  # of the columns that it adds
    digest: tuple[object, ...]  # differs when the rows do
    row_count: int
    key_count: int  # an estimate
    byte_count: int
    first: int  # the earliest and latest time from which a row is in force, in microseconds
    last: int
    has_lost_rows: bool  # retention has taken some


@dataclass(frozen=True)
class LookedUp:
    """One step's use of a snapshot."""

    snapshot: Snapshot
    # What a change in it changes: which rows a day has, each day's result, only that of its own days, or the totals.
    decides: Literal["days", "results", "its days", "totals"]


def digest_of(lookups: Iterable[LookedUp]) -> str:
    digests = [each.snapshot.digest for each in lookups]
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:16] if digests else ""


@dataclass
class _Held:
    read: Callable[[Settings], Snapshot]
    refresh: timedelta
    snapshot: Snapshot
    tried_at: float = field(default_factory=time.monotonic)
    read_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    failure: str = ""  # why it could not be read again


class Snapshots:
    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings
        self._held: dict[Hashable, _Held] = {}

    def get(self, key: Hashable, read: Callable[[Settings], Snapshot], refresh: timedelta) -> Snapshot:
        if key not in self._held:
            self._settings = self._settings or Settings()
            self._held[key] = _Held(read, refresh, read(self._settings))
        return self._held[key].snapshot

    @property
    def failures(self) -> list[str]:
        return [held.failure for held in self._held.values() if held.failure]

    def refreshed(self, even_if_not_due: bool) -> "Snapshots":
        """Itself if nothing has changed. Otherwise new ones, as a running query still needs these."""
        changed = {
            key: replace(held, snapshot=snapshot)
            for key, held in self._held.items()
            if even_if_not_due or time.monotonic() - held.tried_at >= held.refresh.total_seconds()
            if (snapshot := self._read_again(held))
        }
        if not changed:
            return self
        newer = Snapshots(self._settings)
        newer._held = self._held | changed
        return newer

    def _read_again(self, held: _Held) -> Snapshot | None:
        assert self._settings
        label = held.snapshot.label
        try:
            with translated_errors():
                snapshot = held.read(self._settings)
        except Exception as obstacle:  # a user's own source may raise anything in an outage
            since, why = held.read_at.isoformat(timespec="seconds"), summary(obstacle)
            held.failure = f"the lookup goes on with the rows that {label} had at {since}, and tries again: {why}"
            return None
        finally:
            held.tried_at = time.monotonic()
        if held.failure:
            log.info("The lookup can read %s again", label)
        held.read_at, held.failure = datetime.now(UTC), ""
        return None if snapshot.digest == held.snapshot.digest else snapshot
