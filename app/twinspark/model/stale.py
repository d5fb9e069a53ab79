"""What a batch does about each stored row that it does not produce."""

import enum
from dataclasses import dataclass, field

from twinspark.model.claims import Claims
from twinspark.model.coverage import FOREVER
from twinspark.model.ownership import Scope, owner_of
from twinspark.model.rank import is_from_batch, is_ours
from twinspark.model.sink import StoredRow

_DAY = 86_400 * 10**6


class Fate(enum.Enum):
    GOES = enum.auto()
    STAYS = enum.auto()  # it is another run's to judge
    OLDER = enum.auto()  # it may be of records that the source has lost, as in a purge of its oldest ones
    NEWER = enum.auto()  # of a time after all that it has: history may have been cut short
    UNFINISHED = enum.auto()  # its window was open, and the batch has only a part of it
    UNCLAIMED = enum.auto()  # twinspark wrote it, but nothing says for which pipeline
    FOREIGN = enum.auto()  # something else wrote it


@dataclass
class Produced:
    """The rows of a batch, as far as they decide about the others."""

    has_windows: bool
    has_rows: bool = False
    window_ranks: dict[int, int] = field(default_factory=dict)  # by each window's start
    first: int = FOREVER  # event times
    last: int = -FOREVER

    def add(self, row: StoredRow, scope: Scope) -> None:
        self.has_rows = True
        if (time := scope.time_of(row)) is not None:
            self.first, self.last = min(self.first, time), max(self.last, time)
            if self.has_windows:
                self.window_ranks[time] = row.rank or 0


@dataclass(frozen=True)
class Pruning:
    """The rules for one sink."""

    scope: Scope
    pipeline: str
    writers: Claims
    produced: Produced
    has_range: bool = False  # the user has said which times the source has
    has_changes: bool = False  # the source says which rows are deleted
    prune: bool = False
    adopt: bool = False

    def is_own(self, row: StoredRow) -> bool:
        owner = owner_of(row, self.pipeline, self.writers, self.scope.cut_at)
        return self.scope.is_earlier_run(row) and (owner == "us" or (owner == "unknown" and self.adopt))

    def is_asked_about(self, row: StoredRow) -> bool:
        return not self.has_range or self.scope.has_time_of(row)

    def fate_of(self, row: StoredRow) -> Fate:
        """For a row whose key is not produced."""
        scope = self.scope
        if row.rank is None or not is_ours(row.rank):
            return (Fate.GOES if self.adopt else Fate.FOREIGN) if self.is_asked_about(row) else Fate.STAYS
        if not scope.is_earlier_run(row) or owner_of(row, self.pipeline, self.writers, scope.cut_at) == "other":
            return Fate.STAYS
        fate = self._by_time(row, row.rank)
        return fate if fate is Fate.STAYS or self.is_own(row) else Fate.UNCLAIMED

    def _by_time(self, row: StoredRow, rank: int) -> Fate:
        produced, time = self.produced, self.scope.time_of(row)
        # Had the batch produced this key, it would have replaced the row along with the others of its window.
        if time is not None and rank <= produced.window_ranks.get(time, -FOREVER):
            return Fate.GOES
        is_known, is_log = self.scope.has_time_of(row), self.scope.is_log
        if self.has_range or (is_known and (self.prune or self.has_changes or not produced.has_rows)):
            return Fate.GOES if is_known else Fate.STAYS
        if time is None:
            return Fate.GOES if is_known or self.prune else Fate.OLDER
        if produced.has_rows and time < produced.first and not (is_known and time >= self.scope.stored_from):
            return Fate.OLDER if is_known or not is_log else Fate.STAYS
        if is_known:
            is_newer = time // _DAY > produced.last // _DAY and not (produced.has_windows or self.scope.is_time_guessed)
            return Fate.NEWER if is_newer and not is_log else Fate.GOES
        if time > produced.last:
            return Fate.NEWER if is_from_batch(rank) and not is_log else Fate.STAYS
        return Fate.STAYS if is_log else Fate.OLDER


def is_most(going: int, stored: int) -> bool:
    return going * 2 > stored
