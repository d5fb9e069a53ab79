"""What a run knows of its sources. It learns more as it reads them. Times are in microseconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from twinspark.model.baseline import Overlap
from twinspark.model.coverage import Coverage, SeenTimes
from twinspark.model.days import DayPlan
from twinspark.model.offset_set import OffsetSet
from twinspark.model.segment import TimeRange
from twinspark.model.stretches import StretchPlan


@dataclass(frozen=True)
class SourceFacts:
    label: str
    coverage: Coverage
    is_change_log: bool = False
    may_be_compacted: bool = False
    times: SeenTimes | None = None  # of its windows, once it is read


@dataclass(frozen=True)
class Matches:
    """What the matching of history and the topic has found."""

    had: OffsetSet  # the topic's records that history has, or once had
    history_times: TimeRange | None = None  # its first and last
    topic_times: TimeRange | None = None
    has_event_times: bool = True  # and not only some other time, as that of arrival
    removed: OffsetSet = field(default_factory=OffsetSet)  # those of `had` that history has no row for now
    newly_unmatched: int = 0  # of those, since a change in how history is read or matched
    heads: Mapping[int, int] = field(default_factory=dict)  # the time of each partition's first record
    archived_unseen: Mapping[int, int] | None = None  # by place: history's rows for lost offsets that no batch saw
    only_in_topic: int = 0
    has_holes: bool = False  # some of those lie before a record which history has
    expired: int = 0  # records that only the topic had, and that it has lost
    expired_times: TimeRange = field(default_factory=TimeRange)
    expired_example: str = ""
    caught_up: frozenset[int] = frozenset()  # the days of such records that are stored, and that history now has


@dataclass(frozen=True)
class Sources:
    history: SourceFacts | None = None  # None where the run reads only the live source
    live: SourceFacts | None = None
    earlier: Overlap | None = None
    matches: Matches | None = None
    days: DayPlan | None = None  # set where history's days are stored
    stretches: StretchPlan | None = None  # and where a topic's are
    history_from: int | None = None  # where earlier batches have seen history begin

    @property
    def history_times(self) -> TimeRange | None:
        return self.matches.history_times if self.matches else self.days.times if self.days else None

    @property
    def has_stretches(self) -> bool:
        """Whether it goes on from those that are stored."""
        return bool(self.stretches and self.stretches.stored)
