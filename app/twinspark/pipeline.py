"""What a pipeline is: sources, steps and sinks. These only describe, and the runners do the I/O."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from twinspark.errors import PipelineError, UsageError
from twinspark.units import RejectLimit, parse_duration

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Transform = Callable[["DataFrame"], "DataFrame"]


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True)
class Topic:
    """A Kafka topic, as a source or a sink."""

    name: str
    _: KW_ONLY
    connection: str | None = None
    # As a source
    steps: Sequence[Transform] = ()
    since: datetime | str | None = None
    until: datetime | str | None = None
    format: Literal["avro", "json"] | None = None
    schema: str | None = None  # the path of an .avsc file to read with, instead of the registered or inferred one
    # As a source, the event type to read among several; as a sink, the name of a new schema's record
    record: str | None = None
    # As a sink
    key: Sequence[str] = ()
    partitions: int | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", self.name):
            raise UsageError(f'"{self.name}" is not a topic name. Kafka allows letters, digits, ".", "_" and "-".')
        if self.format not in (None, "avro", "json"):
            raise UsageError(f'a topic\'s format is "avro" or "json", not "{self.format}".')
        object.__setattr__(self, "key", _names(self.key))

    def __str__(self) -> str:
        return f"kafka:{self.name}"


@dataclass(frozen=True)
class JdbcTable:
    """A database's table, as a source or a sink; or a query, as a source."""

    name: str | None = None
    _: KW_ONLY
    connection: str | None = None
    # As a source
    query: str | None = None
    steps: Sequence[Transform] = ()
    partition_by: str | None = None
    partitions: int | None = None
    # As a sink
    key: Sequence[str] = ()
    batchsize: int = 1000

    def __post_init__(self) -> None:
        if bool(self.name) == bool(self.query):
            raise UsageError("a JdbcTable takes either a table's name or query=, and not both.")
        if self.batchsize < 1 or (self.partitions is not None and self.partitions < 1):
            raise UsageError("batchsize and partitions must be at least 1.")
        object.__setattr__(self, "key", _names(self.key))

    def __str__(self) -> str:
        return f"jdbc:{self.name or 'query'}"


@dataclass(frozen=True)
class CassandraTable:
    """A Cassandra table, as a sink. The first column of `key` is its partition key."""

    name: str
    _: KW_ONLY
    connection: str | None = None
    key: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w{1,48}\.\w{1,48}", self.name, re.ASCII):
            raise UsageError(
                f'"{self.name}" is not a Cassandra table. Write KEYSPACE.TABLE, each up to 48 letters, digits or "_".'
            )
        object.__setattr__(self, "key", _names(self.key))

    def __str__(self) -> str:
        return f"cassandra:{self.name}"


Source = Topic | JdbcTable
Sink = Topic | JdbcTable | CassandraTable


@dataclass(frozen=True)
class Rejects:
    """Where a pipeline keeps the records that it rejects."""

    topic: str | None = None  # by default <pipeline name>.rejects
    keep_bytes: bool = True


@dataclass(frozen=True)
class Pipeline:
    """Steps that run as a batch over `history` and as a stream over `live`, into the same sinks."""

    name: str
    _: KW_ONLY
    history: Source | None = None
    live: Topic | None = None
    steps: Sequence[Transform] = ()
    sinks: Sequence[Sink] = ()
    lateness: str = "1 day"
    max_rejects: int | str | None = None
    rejects: Rejects = Rejects()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,199}", self.name, re.ASCII):
            raise PipelineError(f'"{self.name}" cannot name a pipeline. Use letters, digits, ".", "_" and "-".')
        if self.history is None and self.live is None:
            raise PipelineError(f'pipeline "{self.name}" has no source. Give it history=, live=, or both.')
        if not isinstance(self.live, Topic | None) or not isinstance(self.history, Source | None):
            raise PipelineError("live= takes a Topic, and history= takes a Topic or a JdbcTable.")
        if not isinstance(self.steps, Sequence) or not all(map(callable, self.steps)):
            raise PipelineError("steps= takes a list of steps, or of functions from DataFrame to DataFrame.")
        if not isinstance(self.sinks, Sequence) or not all(isinstance(sink, Sink) for sink in self.sinks):
            raise PipelineError("sinks= takes a list of Topic, CassandraTable and JdbcTable.")
        for sink in self.sinks:
            if any(is_same_place(sink, source) for source in (self.history, self.live)):
                raise PipelineError(f"{sink} is both a source and a sink, so the pipeline would read its own results.")
        parse_duration(self.lateness)
        RejectLimit.parse(self.max_rejects)

    @property
    def batch_source(self) -> Source:
        source = self.history or self.live
        assert source is not None
        return source

    @property
    def named_rejects(self) -> Rejects:
        return replace(self.rejects, topic=self.rejects.topic or f"{self.name}.rejects")


def is_same_place(one: Sink | None, other: Sink | None) -> bool:
    if one is None or other is None or one.name is None:
        return False
    return (type(one), one.name, one.connection) == (type(other), other.name, other.connection)


def has_same_records(one: Source, other: Source) -> bool:
    choices = ("since", "until", "record")
    return is_same_place(one, other) and all(getattr(one, name, None) == getattr(other, name, None) for name in choices)
