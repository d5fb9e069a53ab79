"""What runs leave for each other. The formats Run 1, Baseline 3 and Batch note 2 are these classes as JSON.

Times are in microseconds since 1970.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from twinspark.model.coverage import FOREVER, Offsets
from twinspark.model.identity import Identity
from twinspark.model.offset_set import OffsetSet
from twinspark.model.segment import TimeRange

WHOLE = "all"  # in place of a backfill's range
NEVER_WRITTEN = "the rest"  # what a backfill leaves out, where no whole batch has run yet
_BOUNDS_KEPT = 20  # for each partition


@dataclass(frozen=True)
class Logic:
    """Fingerprints of all that decides a pipeline's results."""

    steps: str
    steps_without_columns: str
    imports: str
    spark_version: str

    def is_same(self, other: "Logic", ignores_imports: bool = False) -> bool:
        # Spark words a Column differently from version to version.
        is_upgrade = self.spark_version != other.spark_version
        are_alike = (
            self.steps_without_columns == other.steps_without_columns if is_upgrade else self.steps == other.steps
        )
        return are_alike and (ignores_imports or self.imports == other.imports)


@dataclass(frozen=True)
class Owner:
    """Tells apart the pipelines of one name, such as production and staging."""

    sources: dict[str, str]  # a digest of each server and name, by the words for it in a refusal
    sinks: list[str]  # a digest of each one's name and server

    def conflicts(self, other: "Owner") -> list[str]:
        """What only one of them has is a change of the pipeline, and no other pipeline."""
        return [what for what, digest in self.sources.items() if other.sources.get(what, digest) != digest]


@dataclass(frozen=True)
class Saved:
    """What a run knew of the pipeline's segments."""

    name: str | None = None  # of their list, under the pipeline's folder in `state`
    kept: TimeRange | None = None  # the times of records that only they have, and of which the topic shows no trace
    is_complete: bool = False  # no stream has counted a record that they lack


@dataclass(frozen=True)
class WritingRun:
    """A run with this logic writes the sinks from now on. It fences off a stream with other logic."""

    at: int
    owner: Owner
    logic: Logic
    source: dict[str, Any]  # the identity of the live source
    saved: Saved = Saved()
    revision: int = 0  # a run that goes on says anew what is saved
    version: int = 1

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "WritingRun":
        saved = Saved(**fields.get("saved", {}))
        saved = replace(saved, kept=saved.kept and TimeRange(**fields["saved"]["kept"]))
        return replace(cls(**fields), owner=Owner(**fields["owner"]), logic=Logic(**fields["logic"]), saved=saved)


@dataclass(frozen=True)
class StoredFrame:
    store: str  # its name
    schema: dict[str, Any]  # Spark's JSON for it
    start: int  # its place in the store
    end: int


@dataclass(frozen=True)
class TimeBound:
    """Every record of the partition before `offset` was earlier than `time`. That holds once they are deleted, too."""

    partition: int
    offset: int
    time: int


@dataclass(frozen=True)
class Overlap:
    """What batches have seen of history and the topic together. A change of the steps does not outdate it."""

    identity: Identity
    history: str | None  # a digest of its name, query and steps, where that is known
    once_had: OffsetSet = field(default_factory=OffsetSet)  # the topic's records that history has had
    removed: OffsetSet = field(default_factory=OffsetSet)  # those of them that it no longer has
    presumed_had: list[int] | None = None  # so it has all records before the cut from this time to that
    # A record before these offsets was in history, or did not count, or is among `only_in_topic`.
    seen_until: Offsets = field(default_factory=dict)
    only_in_topic: StoredFrame | None = None
    history_from: int | None = None  # the earliest time that history has had, if that is known to be its beginning
    # History may be ahead of the topic. So a stream knows its records from this time on, and an earlier one is late.
    recent_from: int = -FOREVER
    recent: StoredFrame | None = None

    def is_read_otherwise(self, identity: Identity, history: str) -> bool:
        """A record that is no longer matched then need not have been deleted."""
        return self.history is not None and not (self.history == history and self.identity.names_records_as(identity))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Overlap":
        frames: dict[str, Any] = {n: fields[n] and StoredFrame(**fields[n]) for n in ("only_in_topic", "recent")}
        return replace(
            cls(**fields | frames),
            identity=Identity(**fields["identity"]),
            once_had=OffsetSet.from_json(fields["once_had"]),
            removed=OffsetSet.from_json(fields["removed"]),
            seen_until=offsets_from_json(fields["seen_until"]),
        )


@dataclass(frozen=True)
class Baseline:
    """A batch's partial results for whatever can still grow, and where that batch stopped reading."""

    run: WritingRun
    cut: Offsets  # the stream adds the records from these offsets on
    sinks: list[str]  # their names
    sink_ids: list[str]
    totals: StoredFrame
    result_types: dict[str, Any]  # Spark's JSON for the type of each measure
    keys: list[StoredFrame] = field(default_factory=list)  # for each de-duplication, those seen from `keys_from` on
    keys_from: int = -FOREVER
    closed_until: int = -FOREVER  # windows that end by then are left out, and a record for one of them is late
    whole_from: int = -FOREVER  # windows that start before this lack records
    is_partial: bool = False  # some of its totals lack records
    overlap: Overlap | None = None
    time_bounds: list[TimeBound] = field(default_factory=list)
    # It is recorded before the sinks are written. These ranges are not known to be there until a note says so.
    unwritten: list[str] = field(default_factory=list)
    recorded_at: int = 0
    lookups: str | None = None  # a digest of the rows that its lookups read
    counted_with: tuple[int, str] | None = None  # a time, and a digest of those of them that were in force until then
    due: str = ""  # why a stream that goes on from it needs a repair
    retry_at: int = FOREVER  # when a record that it rejected as being in the future no longer is
    version: int = 3

    @property
    def cut_at(self) -> int:
        return self.run.at

    @property
    def frames(self) -> list[StoredFrame]:
        of_overlap = (self.overlap.only_in_topic, self.overlap.recent) if self.overlap else ()
        return [self.totals, *self.keys, *filter(None, of_overlap)]

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        if self.overlap:
            fields["overlap"]["once_had"] = self.overlap.once_had.as_json()
            fields["overlap"]["removed"] = self.overlap.removed.as_json()
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Baseline":
        return replace(
            cls(**fields),
            run=WritingRun.from_json(fields["run"]),
            cut=offsets_from_json(fields["cut"]),
            totals=StoredFrame(**fields["totals"]),
            keys=[StoredFrame(**each) for each in fields["keys"]],
            overlap=fields["overlap"] and Overlap.from_json(fields["overlap"]),
            counted_with=fields.get("counted_with") and tuple(fields["counted_with"]),
            time_bounds=[TimeBound(**each) for each in fields["time_bounds"]],
        )

    def can_be_continued(self, first_offsets: Offsets) -> bool:
        """Whether the source still has every record after the cut."""
        return all(first <= self.cut.get(partition, 0) for partition, first in first_offsets.items())


@dataclass(frozen=True)
class BatchNote:
    """That a batch has written, with or without a baseline."""

    cut_at: int
    counts: dict[str, int]
    range: str | None = None  # of a backfill
    problems: list[str] = field(default_factory=list)  # rows that it knows are not right
    row_count: int = 0  # that it wrote
    version: int = 2


def offsets_from_json(offsets: dict[str, int]) -> Offsets:
    return {int(partition): offset for partition, offset in offsets.items()}


def lost_before(bounds: Iterable[TimeBound], lost: Offsets) -> dict[int, int]:
    """For each partition of which it is known, an event time that all its deleted records were earlier than."""
    times: dict[int, int] = {}
    for bound in bounds:
        if bound.offset >= lost.get(bound.partition, FOREVER):
            times[bound.partition] = min(bound.time, times.get(bound.partition, FOREVER))
    return times


def useful_bounds(bounds: Iterable[TimeBound], first_offsets: Offsets) -> list[TimeBound]:
    """Those nearest to being needed, and the newest. One that retention has passed tells nothing any more."""
    groups: dict[int, list[TimeBound]] = {}
    for bound in sorted(set(bounds), key=lambda bound: (bound.offset, bound.time)):
        if bound.offset >= first_offsets.get(bound.partition, 0):
            groups.setdefault(bound.partition, []).append(bound)
    return [bound for group in groups.values() for bound in [*group[:-1][: _BOUNDS_KEPT - 1], group[-1]]]
