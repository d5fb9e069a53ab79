"""What a source is. To add one, describe it with `Source` or `LiveSource`, and subclass `Reader` or `LiveReader`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

from twinspark.errors import UsageError
from twinspark.model import clock
from twinspark.model.arguments import refuse_unused_arguments
from twinspark.model.counts import Counts, Outcome
from twinspark.model.coverage import Coverage, Offsets
from twinspark.model.state_store import StateStore
from twinspark.model.status import Backlog

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession
    from pyspark.sql.types import DataType

    from twinspark.config.settings import Settings

Transform = Callable[["DataFrame"], "DataFrame"]


@runtime_checkable
class Source(Protocol):
    """Describes where history is, and does no I/O. Its `str` names it in messages."""

    def open_reader(self, settings: "Settings") -> "Reader": ...


@runtime_checkable
class LiveSource(Source, Protocol):
    """A source that a stream can follow."""

    def open_live_reader(self, settings: "Settings") -> "LiveReader": ...


@dataclass(frozen=True)
class Presum:
    """The steps use only `fields`, and only add up those in `summed`. So rows that differ in no other may be merged."""

    fields: list[str]
    summed: list[str]
    is_counted: bool  # the aggregate also has a count
    keeps_stretches: bool = False  # only rows of one stretch and day are merged, and they keep its first place


@dataclass(frozen=True)
class TimesWanted:
    """A run needs only the records of these event times, in microseconds."""

    start: int
    end: int
    with_ends: int | None  # if set, also the source's first records, and those within so long of its last
    column: str | None = None  # the source's own, if the steps take it as it is


@dataclass(frozen=True)
class PartsWanted:
    """A reader that has `fingerprints` reads only these parts, and gives each row the name of its own in PART."""

    time: str | None  # the column of event time, which the source may lack
    names: frozenset[str] | None = None  # by default all


class Fingerprint(NamedTuple):
    text: str  # differs when the part's rows do. Empty where that cannot be told
    rows: int | None = None  # where that is known


def likeliest_time(names: Sequence[str], named: str | None = None) -> str | None:
    """Of a source's columns of times. That of a row's last change would move it from day to day."""
    lasting = (name for name in names if not re.search("updat|modif|chang|edit|sync|load|last", name, re.IGNORECASE))
    wanted = (name for each in (named, "_ts") for name in names if name.lower() == str(each).lower())
    return next(wanted, None) or next(lasting, None)


@dataclass(frozen=True)
class ReadRequest:
    """How a run wants to read. A reader whose coverage has no offsets may ignore all of it."""

    start: Offsets | None = None  # by default, those of the coverage
    end: Offsets | None = None
    presum: Presum | None = None
    skip_lost: bool = False  # a stream goes on past records that were deleted before it read them
    micro_batches: int | None = None  # a stream cuts what is there into about so many
    # Which records of a log count: every one, those that were not deleted, or each key's latest. By default as it says.
    changes: Literal["every", "undeleted", "latest"] | None = None
    times: TimesWanted | None = None  # only for a reader that `skips_by_time`
    parts: PartsWanted | None = None


@dataclass(frozen=True)
class TotalsRequest:
    """An all-time aggregate that a source may compute by itself."""

    by: list[str]
    measures: list[tuple[str, str | None]]  # sum, min, max or count, and its column
    types: "dict[str, DataType]"  # of those columns


class Reader(ABC):
    """An opened source. It is made before Spark starts, so that a server that is down is named at once."""

    # A frame may have the hidden columns DROPPED_BY, REASON and ORIGIN. DROPPED_BY is then an index into this.
    outcomes: tuple[Outcome, ...] = ()
    deleting_marks: tuple[int, ...] = ()  # for a change log: the values of DROPPED_BY that leave a key with no row
    skips_by_time = False  # it can leave records out by their event time, and may then give each row a PERIOD
    has_day_parts = False  # each of its parts is named by the number of a day in UTC
    is_cheap_to_read_again = False  # so a run that passes over it twice keeps no copy

    def __init__(self, source: Source, steps: Sequence[Transform] = ()) -> None:
        refuse_unused_arguments(source, "source")
        self.source = source
        self.steps = steps  # they run before the pipeline's
        self.label = str(source)  # as it reads in a sentence
        self.cut_at = clock.now()

    @abstractmethod
    def read(self, spark: "SparkSession", request: ReadRequest) -> "DataFrame":
        """A row for each record."""

    def fingerprints(self, spark: "SparkSession", time: str | None) -> dict[str, Fingerprint] | None:
        """For each part that it can read by itself, by its name. None where a change shows only in its rows."""
        return None

    def hold(self, records: "DataFrame") -> "DataFrame":
        """The records as they are when they are first used, however often that is."""
        return records.localCheckpoint(eager=False)

    def coverage(self) -> Coverage:
        return Coverage(self.cut_at)

    def may_be_compacted(self) -> bool:
        """Whether the source removes a record once a later one has its key."""
        return False

    def use_keys(self, by_field: bool) -> None:  # noqa: B027
        """Decodes the records' keys from now on, for `place_columns`. `by_field` says that a part of one is named."""

    def key_columns(self, frame: "DataFrame") -> "dict[str, Column]":
        """For a change log: what tells its rows apart."""
        return {}

    def refuse_unread_changes(self, counts: Counts) -> None:  # noqa: B027
        """Raises if what became of the records shows that they are a change log's, and were read as events."""

    def encrypted_fields(self) -> list[str]:
        """The columns, or nested fields `a.b`, whose values are ciphertext."""
        return []

    def place_columns(self, frame: "DataFrame") -> "dict[str, Column]":
        """`_partition`, `_offset` and whatever else an archive keeps beside a record, if records have a place."""
        return {}

    def read_totals(self, spark: "SparkSession", request: TotalsRequest) -> "DataFrame | None":
        """The groups, their measures and their number of records, in that order. None to have Spark add the rows up."""
        return None


class LiveReader(Reader):
    @abstractmethod
    def read_stream(self, spark: "SparkSession", request: ReadRequest) -> "DataFrame":
        """The same columns as `read` gives."""

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a checkpoint to be resumed, by the words that name it in a refusal."""
        return {"source": str(self.source)}

    def choices(self) -> list[Any]:
        """Options that choose or decode records. They are part of the steps' fingerprint."""
        return []

    def starting_offsets(self, start: str | None) -> Offsets:
        """Where a new stream begins: at "earliest", "latest" or a time."""
        if start not in (None, "earliest"):
            raise UsageError(f"a stream of {self.label} can only start at its beginning.")
        return {}

    def offsets_in(self, position: Any) -> Offsets:
        """The offsets in the JSON with which Spark marks the end of a micro-batch."""
        return {}

    def latest_offsets(self) -> Offsets:
        return {}

    def first_offsets(self) -> Offsets:
        """Those of the oldest records that the source still has."""
        return {}

    def state_store(self, pipeline: str) -> StateStore | None:
        """Only a source with offsets can be continued from a cut."""
        return None

    def backlog(self, read_to: Offsets) -> Backlog | None:
        """What a stream that has got so far has yet to read."""
        return None

    def schema_version(self) -> dict[str, Any]:
        """As JSON, what a stream needs in order to go on reading with today's columns after a restart."""
        return {}

    def pin_schema(self, version: dict[str, Any]) -> None:
        """Reads with the columns of an earlier `schema_version` from now on."""

    def reading_changes(self) -> list[str]:
        """The ways in which a batch would now read records otherwise than the pinned schema does."""
        return []
