"""Which of a topic's offsets a batch reads, and which it takes as they are stored.

A topic's records are stored as the sums of stretches of offsets, each under its first offset and its day. So when
retention cuts a day in two, the stretches that it has not touched can still be computed again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from twinspark.model.coverage import FOREVER, Coverage, Offsets
from twinspark.model.segment import Missing, TimeRange

STRETCH = 1024  # offsets
STRETCHES_FROM = 16 * STRETCH  # in a young partition, each record is a stretch by itself
LOST = {0: (-1, -1)}  # the span of a day of which the topic has nothing left
Spans = dict[int, tuple[int, int]]  # for each partition, the first and last stretch


@dataclass(frozen=True)
class Stretches:
    """What is stored of a topic. Those of a topic that has since been created again have negative offsets."""

    topic_id: str | None
    floor: Offsets  # no record before it is stored by its own offset
    cut: Offsets
    judged: Offsets  # a batch that writes has accounted for the records before it, and for their rejects
    generation: int = 0  # how often the topic has been created again
    days: dict[int, Spans] = field(default_factory=dict)
    lookups: str = ""
    reading: str = ""  # a digest of its columns, and of all else that decides what becomes of a record
    keys_from: int = -FOREVER  # whether a record from before this time is a duplicate cannot be told
    counted_with: tuple[int, str] | None = None  # as in the baseline that has the records before `floor`
    kept: TimeRange | None = None  # the times of records that are stored, though nothing in the topic tells of them
    missing: tuple[Missing, ...] = ()

    @classmethod
    def beginning_at(cls, topic_id: str | None, start: Offsets) -> "Stretches":
        return cls(topic_id, start, start, start)

    def of_topic(self, topic_id: str | None, times_of: Callable[[list[int]], TimeRange | None]) -> "Stretches":
        if topic_id == self.topic_id:
            return self
        return replace(
            self,
            topic_id=topic_id,
            generation=self.generation + 1,
            floor={},
            counted_with=None,
            cut={},
            judged={},
            days=dict.fromkeys(self.days, LOST),
            kept=times_of([*self.days]),
        )

    def days_before(self, offsets: Offsets) -> list[int]:
        return [day for day, spans in self.days.items() if any(lo < offsets.get(p, 0) for p, (lo, _) in spans.items())]

    def days_from(self, offsets: Offsets) -> list[int]:
        return [day for day, spans in self.days.items() if any(hi >= offsets.get(p, 0) for p, (_, hi) in spans.items())]


@dataclass(frozen=True)
class StretchPlan:
    start: Offsets  # the stretches from here on are read, and those before it are taken as they are stored
    reason: str
    stored: Stretches | None = None
    unseen: Offsets = field(default_factory=dict)  # the first offset of each partition that lost unstored records
    is_partial_read: bool = False  # it leaves records unread that the topic still has
    closed_until: int = -FOREVER  # a record that came since they were stored was late for a window that ends by then


def choose_stretches(
    stored: Stretches | None, coverage: Coverage, stretch: int, all_because: str, judges: bool
) -> StretchPlan:
    """A run that `judges` is to write, and so also reads what was stored by one that did not."""
    if stored is None:
        return StretchPlan(coverage.start, "all that it has")
    earliest, start = {}, {}
    for partition, first in coverage.start.items():
        cut, judged = stored.cut.get(partition, 0), stored.judged.get(partition, 0)
        untouched = _stretch_from(max(first, stored.floor.get(partition, 0)), stretch)
        earliest[partition] = max(first, min(untouched, cut))
        wanted = stretch_of(judged, stretch) if judges and judged < cut else cut
        start[partition] = earliest[partition] if all_because else max(earliest[partition], wanted)
    unseen = {partition: first for partition, first in coverage.lost.items() if first > stored.cut.get(partition, 0)}
    return StretchPlan(start, all_because or "new", stored, unseen, start != earliest)


def stretch_of(offset: int, stretch: int) -> int:
    return offset if offset < STRETCHES_FROM else offset - offset % stretch


def _stretch_from(offset: int, stretch: int) -> int:
    return offset if offset < STRETCHES_FROM else offset + -offset % stretch
