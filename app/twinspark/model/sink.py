"""What a sink is. To add one, describe it with `Sink`, and subclass `Writer`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from twinspark.errors import PipelineError
from twinspark.model.arguments import refuse_unused_arguments
from twinspark.model.claims import Claims

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import DataType, StructType

    from twinspark.config.settings import Settings

RANK = "__rank"  # the column that says who wins a row
NO_PIPELINE = "twinspark.write"  # the name under which rows are written that come from none


@runtime_checkable
class Sink(Protocol):
    """Describes where results go, and does no I/O. Its `str` names it in messages."""

    def open_writer(self, settings: "Settings") -> "Writer": ...


@dataclass(frozen=True)
class Output:
    """The rows that a sink will be given."""

    schema: "StructType"
    key: tuple[str, ...]
    is_provisional: bool = False  # all are ranked below whatever else has been written
    is_growing_total: bool = False
    evolve_schema: bool = False
    has_windows: bool = False  # so some may be provisional
    may_be_partial: bool = False  # set before a write that may hold windows which lack records
    pipeline: str = NO_PIPELINE
    is_part: bool = False  # a stream's or a backfill's, so the sink's other rows must stay


@dataclass(frozen=True)
class StoredRow:
    """A row as a sink holds it, in Python's own types."""

    key: tuple[Any, ...]  # in the order of the output's key
    values: dict[str, Any]  # the key's too
    rank: int | None  # None where twinspark did not write it
    pipeline: str | None = None  # the one that wrote it, where each row says so
    place: Any = None  # whatever else `delete` needs to find it
    deleted_at: int | None = None  # the rank of a delete that a change log has asked for


class Writer(ABC):
    """An opened sink. A run calls `connect`, `check`, `validate` and `create`, and then `write`.

    `verify` calls none of them, so making a writer must not need its server.
    """

    # An "upserts" sink keeps the row of the highest rank for each key, and so needs a key. A "log" keeps every row, for
    # its readers to choose among. A write to either is safe to repeat. One that "appends" is not, so no stream uses it.
    mode: Literal["upserts", "log", "appends"] = "upserts"
    existing_key: tuple[str, ...] = ()  # that of a table which is there already
    may_replace_all = False  # with no key, it takes a batch's rows in place of all that it has
    rows_in_a_lookup = 5000  # at most so many are asked for at once in `stored_rows`
    remembers_deletes = False  # a deleted row goes on outranking the writes that it outranked
    is_new = False  # it is known to hold no row yet
    output: Output  # set before `check`

    def __init__(self, sink: Sink, key: Sequence[str] = (), connection: str | None = None) -> None:
        refuse_unused_arguments(sink, "sink")
        self.name = str(sink)
        self.key = tuple(key)
        self.connection = connection
        self.is_shared: bool = getattr(sink, "shared", False)  # other pipelines may write it too
        self.writers: Claims = {}  # the pipelines that write it, as last read

    def connect(self) -> None:  # noqa: B027
        """Looks at the server, before Spark starts, and changes nothing there."""

    def reject_reason(self, name: str, value: "Column", kind: "DataType", is_key: bool) -> "Column | None":
        """Text that says why the sink cannot hold a record's value, or null. Such a record is rejected."""
        return None

    def check(self) -> list[str]:
        """Refuses an `output` that does not fit, and returns what `create` would create."""
        return []

    def encode(self, frame: "DataFrame") -> "DataFrame":
        """The rows as the server takes them. Evaluating it fails on a value that does not fit."""
        return frame

    def validate(self, frame: "DataFrame") -> None:
        """Fails on whatever `write` would fail on, and writes nothing."""
        self.encode(frame).write.format("noop").mode("append").save()

    def create(self) -> None:  # noqa: B027
        """Creates what is missing."""

    @abstractmethod
    def write(self, frame: "DataFrame") -> None:
        """`frame` has the output's columns, and then RANK. A row must lose to a stored row of a higher rank."""

    def as_stored(self, encoded: Sequence[dict[str, Any]]) -> list[StoredRow]:
        """These rows of `encode`, as `stored_rows` would give them once they are written."""
        rows = [(row, row.pop(RANK)) for row in map(dict, encoded)]
        return [StoredRow(tuple(row[name] for name in self.output.key), row, rank) for row, rank in rows]

    def stored_rows(self, among: Sequence[StoredRow] | None = None) -> Iterable[StoredRow] | None:
        """What the sink serves, or None if it cannot be read. It may leave out the keys that are not `among` these."""
        return None

    def count_rows_ranked(self, ranks: Collection[int], expected: int) -> int | None:
        """How many stored rows have one of these ranks, if that is cheaper to find than the `expected` rows."""
        return None

    def rows_replaced(self) -> int:
        """How many rows a write with no key would take the place of."""
        return 0

    def delete(self, rows: Sequence[StoredRow]) -> None:
        """Removes these of `stored_rows`, unless a higher rank has replaced one. A later write brings its key back."""
        raise PipelineError(f"{self.name} cannot delete rows.")

    def empty(self) -> None:
        """Removes all rows, and the memory of all deletes. Only for a writer that `remembers_deletes`."""
        raise PipelineError(f"{self.name} cannot be emptied.")

    def read_claims(self) -> Claims:
        """The pipelines that write its table, as the server lists them now."""
        return self.writers

    def change_claims(self, change: Callable[[Claims], Claims]) -> bool:
        """Reads the list and stores its `change`, under a lock if there is one. False if this user may not."""
        self.writers = change(self.writers)
        return True

    def identity(self) -> str | None:
        """Differs on another server, and once the table or topic has been created anew."""
        return None
