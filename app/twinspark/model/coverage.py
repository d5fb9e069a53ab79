"""What an opened source holds, and what it is known to lack."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from twinspark.backports import UTC

Offsets = dict[int, int]  # by partition
FOREVER = 2**62  # in microseconds, later than any time
MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime.fromtimestamp(0, UTC)


def micros(moment: datetime) -> int:
    return (moment - _EPOCH) // MICROSECOND


def moment_of(microseconds: int) -> datetime:
    return _EPOCH + microseconds * MICROSECOND


@dataclass(frozen=True)
class Coverage:
    cut_at: datetime  # the moment before the source was read. Whatever is stamped later has seen at least as much
    # Records that arrived before `since`, or from `until` on, are left out.
    since: datetime | None = None
    until: datetime | None = None
    # For a source that is a log, such as a topic:
    start: Offsets = field(default_factory=dict)
    end: Offsets = field(default_factory=dict)  # the cut: the offsets at which this run stops
    lost: Offsets = field(default_factory=dict)  # the first offset of each partition that has lost wanted records
    lost_arrived_by: Mapping[int, datetime] = field(default_factory=dict)  # for those partitions, where it is known

    @property
    def is_log(self) -> bool:
        """A log is cut by the time of arrival, which may lag behind the event time."""
        return bool(self.end)

    @property
    def is_selection(self) -> bool:
        return bool(self.since or self.until)


@dataclass(frozen=True)
class SeenTimes:
    """The event times that a run has seen, in microseconds. They may narrow a coverage, and never widen it."""

    first: int | None = None
    last: int | None = None  # the latest that is not in the future
    first_in: Mapping[int, int | None] = field(default_factory=dict)  # for each partition that has lost records
