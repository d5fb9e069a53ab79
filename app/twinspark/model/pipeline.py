"""What a pipeline is: sources, steps and sinks. These only describe, and the runners do the I/O."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from twinspark.errors import PipelineError
from twinspark.model.reject_limit import RejectLimit
from twinspark.model.sink import Sink
from twinspark.model.source import LiveSource, Reader, Source, Transform
from twinspark.model.units import Names, parse_duration


@dataclass(frozen=True)
class Rejects:
    """Where a pipeline keeps the records that it rejects. Without `keep_bytes`, only their places and reasons."""

    topic: str | None = None  # by default <pipeline name>.rejects
    keep_bytes: bool = True


@dataclass(frozen=True)
class Pipeline:
    """Steps that run as a batch over `history` and as a stream over `live`, into the same sinks.

    `key` names the columns that say which record this is, in `history` and `live` alike. `handover` is the column of
    event time, where no step names it. `lateness` is how far a record may lag behind the newest one in a stream.
    `repair` is the least time between the batches that a stream runs to put its rows right, and None leaves those to
    you. `max_rejects` is a number, or a share such as "0.5%".
    """

    name: str
    _: KW_ONLY
    history: Source | None = None
    live: LiveSource | None = None
    key: Names = ()
    handover: str | None = None
    steps: Sequence[Transform] = ()
    sinks: Sequence[Sink] = ()
    lateness: str = "1 day"
    repair: str | None = "1 minute"
    max_rejects: int | str | None = None
    rejects: Rejects = Rejects()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,199}", self.name, re.ASCII):
            raise PipelineError(f'"{self.name}" cannot name a pipeline. Use letters, digits, ".", "_" and "-".')
        if self.history is None and self.live is None:
            raise PipelineError(f'pipeline "{self.name}" has no source. Give it history=, live=, or both.')
        if not isinstance(self.live, LiveSource | None) or not isinstance(self.history, Source | None):
            raise PipelineError(
                "live= takes a Topic or another LiveSource, and history= also a JdbcTable, Files or any Source."
            )
        if not isinstance(self.steps, Sequence) or not all(map(callable, self.steps)):
            raise PipelineError("steps= takes a list of steps, or of functions from DataFrame to DataFrame.")
        if not isinstance(self.sinks, Sequence) or not all(isinstance(sink, Sink) for sink in self.sinks):
            raise PipelineError("sinks= takes a list of Topic, CassandraTable, JdbcTable, Files or any other Sink.")
        for sink in self.sinks:
            if any(is_same_place(sink, source) for source in (self.history, self.live)):
                raise PipelineError(f"{sink} is both a source and a sink, so the pipeline would read its own results.")
        if self.key and not self.has_two_sources:
            raise PipelineError("key= matches two sources, so it needs history= and a different live=.")
        parse_duration(self.lateness)
        if self.repair is not None:
            parse_duration(self.repair)
        RejectLimit.parse(self.max_rejects)

    def as_opened(self, given: Source | None, reader: Reader) -> "Pipeline":
        """With a source as its reader has found it to be, such as a change log."""
        roles: dict[str, Any] = {role: reader.source for role in ("history", "live") if getattr(self, role) == given}
        return replace(self, **roles) if is_change_log(reader.source) != is_change_log(given) else self

    @property
    def batch_source(self) -> Source:
        source = self.history or self.live
        assert source is not None
        return source

    @property
    def has_two_sources(self) -> bool:
        """Whether history and live data are different records."""
        return self.history is not None and self.live is not None and not has_same_records(self.history, self.live)

    @property
    def has_changes(self) -> bool:
        """Whether a later record can replace or delete an earlier one, so that no result is ever final."""
        return any(map(is_change_log, (self.history, self.live)))

    @property
    def named_rejects(self) -> Rejects:
        return replace(self.rejects, topic=self.rejects.topic or f"{self.name}.rejects")


class OneOffQuery(Pipeline):
    """An ad-hoc batch. It answers for the source as that is now, and so stores no segments."""


def is_change_log(source: object) -> bool:
    return bool(getattr(source, "is_change_log", False))


def is_same_place(one: object, other: object) -> bool:
    """A source or sink may have a `connection`, which tells apart those of one name, or a `url` for its name."""
    places = [(type(each), getattr(each, "url", str(each)), getattr(each, "connection", None)) for each in (one, other)]
    return one is not None and places[0] == places[1]


def has_same_records(one: Source, other: Source) -> bool:
    """A source that reads only some of its place's records says which, in `selection`."""
    return is_same_place(one, other) and getattr(one, "selection", None) == getattr(other, "selection", None)
