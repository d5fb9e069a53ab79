"""What a batch has stored in the `state` folder. The format Segments 1 has `SegmentList` as JSON, beside Parquet."""

from dataclasses import dataclass, field
from typing import Any

from twinspark.model.baseline import Logic, Owner
from twinspark.model.coverage import FOREVER
from twinspark.model.days import Part, StoredDay
from twinspark.model.stretches import Stretches


@dataclass(frozen=True)
class StoredFile:
    paths: list[str]  # under the pipeline's folder. The first part of each is the name of the list that wrote it
    schema: str  # its place in `SegmentList.schemas`
    size: int  # in bytes


@dataclass(frozen=True)
class HistoryDays:
    time: str | None  # the column that the days go by
    named_time: str | None  # the one that the pipeline names, which history may lack
    reading: str  # a digest of its columns, and of all else that decides what becomes of a row
    parts: dict[str, Part]
    days: dict[int, StoredDay]


@dataclass(frozen=True)
class Reached:
    """The event times of all that the segments have, in microseconds."""

    first_in_window: int | None = None
    last_in_window: int | None = None
    last_deduplicated: int | None = None
    retry_at: int = FOREVER  # when a record that was rejected as being in the future no longer is


@dataclass(frozen=True)
class SegmentList:
    at: int  # the time of the last run that wrote the sinks from it
    owner: Owner
    logic: Logic
    result_types: dict[str, Any]  # Spark's JSON for the type of each measure
    history: HistoryDays | None = None
    topic: Stretches | None = None
    reached: dict[str, Reached] = field(default_factory=dict)  # for "history" and "live"
    history_from: int | None = None  # as in a baseline, for a pipeline that has none
    files: dict[str, StoredFile] = field(default_factory=dict)
    schemas: dict[str, dict[str, Any]] = field(default_factory=dict)  # Spark's JSON
    version: int = 1
