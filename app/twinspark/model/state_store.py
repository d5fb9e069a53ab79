"""Where a live source keeps what a pipeline's runs leave for each other, so that they may run on any machine."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from twinspark.model.baseline import StoredFrame
from twinspark.model.coverage import Offsets

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

EntryKind = Literal["baseline", "batch", "run"]


@dataclass(frozen=True)
class Entry:
    kind: EntryKind
    fields: dict[str, Any]  # as JSON, in the format that they were written in
    place: int


@dataclass(frozen=True)
class Position:
    """How far a running stream has written."""

    offsets: Offsets
    as_of: int  # the time of its last micro-batch, in microseconds. 0 before the first
    said_at: int  # 0 once it has stopped
    counts: dict[str, int] = field(default_factory=dict)  # since this run began
    failure: str = ""  # what ended it
    problems: list[str] = field(default_factory=list)  # why what it serves is known not to be right


class StateStore(Protocol):
    name: str

    def namesakes(self) -> list["StateStore"]:
        """Itself, and the stores of other pipelines of its name."""

    def beside(self, suffix: str) -> "StateStore":
        """One for a further pipeline of its name. The suffix has eight hexadecimal digits."""

    def entries(self) -> tuple[list[Entry], int]:
        """Also the place of the first row that it still has. The same object for as long as nothing is added."""

    def prepare(self) -> None:
        """Creates what is missing, or raises what stands in the way."""

    def append(self, kind: EntryKind, fields: dict[str, Any]) -> None: ...

    def trim(self, first_entry: int, first_row: int | None) -> None: ...

    def write(self, frame: "DataFrame") -> StoredFrame:
        """No run sees it until an entry names it."""

    def read(self, spark: "SparkSession", frame: StoredFrame, as_stream: bool = False) -> "DataFrame":
        """As a stream, all of it comes in the first micro-batch, after which the store may be lost."""

    def announce(self, position: Position) -> None:
        """Lets `status` and `audit` know how far the stream has written."""

    def announced(self) -> Position | None: ...
