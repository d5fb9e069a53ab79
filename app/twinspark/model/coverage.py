"""What an opened source holds, and what it is known to lack."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

Offsets = dict[int, int]  # by partition


@dataclass(frozen=True)
class Coverage:
    cut_at: datetime  # the moment before the source was read. Whatever is stamped later has seen at least as much
    # For a source that is a log, such as a topic. Others leave the rest out.
    start: Offsets = field(default_factory=dict)
    end: Offsets = field(default_factory=dict)  # the cut: the offsets at which this run stops
    lost: Offsets = field(default_factory=dict)  # the first offset of each partition that has lost wanted records
    # Records that arrived before `since`, or from `until` on, are missing: deleted, or left out on purpose.
    since: datetime | None = None
    until: datetime | None = None
    is_selection: bool = False  # the user has left records out, by since or until

    @property
    def is_log(self) -> bool:
        """A log is cut by the time of arrival, which may lag behind the event time."""
        return bool(self.end)


@dataclass(frozen=True)
class SeenTimes:
    """The event times that a run has seen, in microseconds. They may narrow a coverage, and never widen it."""

    # The earliest of all records, and that of each partition which has lost records. None where there was no record.
    firsts: tuple[int | None, ...] = ()
    last: int | None = None  # the latest that is not in the future

    @classmethod
    def of(cls, readings: Iterable[tuple[str, int | None]]) -> "SeenTimes":
        """From pairs of a name, which is "last" or begins with "first", and a time."""
        times = dict(readings)
        return cls(tuple(time for name, time in times.items() if name.startswith("first")), times.get("last"))
