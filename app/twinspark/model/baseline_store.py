"""Where a live source keeps a pipeline's baselines, and a running stream's position, for runs on other machines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from twinspark.model.baseline import Baseline, Part
from twinspark.model.coverage import Offsets

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@dataclass(frozen=True)
class BatchNote:
    """That a batch has written, with or without a baseline. Format 2 is this as JSON. Format 1 lacks `problems`."""

    cut_at: int
    counts: dict[str, int]
    range: str | None = None  # of a backfill
    problems: list[str] = field(default_factory=list)  # rows that it knows are not right
    version: int = 2


class BaselineStore(Protocol):
    def baselines(self) -> list[Baseline]:
        """Those that are stored whole. Cheap to ask for again."""

    def prepare(self) -> None:
        """Creates what is missing, or raises what stands in the way."""

    def write(self, frame: "DataFrame") -> Part:
        """Stores a cached frame. No run sees it until a baseline that names it is published."""

    def publish(self, baseline: Baseline, keep: Sequence[Baseline]) -> None:
        """Also removes what is older than all of `keep`."""

    def note_batch(self, note: BatchNote) -> None: ...

    def last_batch(self) -> BatchNote | None: ...

    def read(self, spark: "SparkSession", part: Part, as_stream: bool = False) -> "DataFrame":
        """As a stream, all of it comes in the first micro-batch."""


@dataclass(frozen=True)
class Position:
    """How far a running stream has written."""

    offsets: Offsets
    as_of: int  # the time of its last micro-batch, in microseconds. 0 before the first
    said_at: int  # 0 once it has stopped
    counts: dict[str, int] = field(default_factory=dict)  # since this run began
    failure: str = ""  # what ended it
    problems: list[str] = field(default_factory=list)  # why what it serves is known not to be right
