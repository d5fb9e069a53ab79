"""What a run gives back, and its rows as Python values."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StructType, TimestampType

from twinspark.clients.rejects import Reject
from twinspark.run.counts import Counts
from twinspark.run.html import table_html
from twinspark.spark_errors import explained

SHOWN_ROWS = 20
_POSITION = "__position"
ROWS_FETCHED_AT_ONCE = 20_000


@dataclass
class Result:
    columns: list[str]
    counts: Counts
    row_count: int = 0
    frame: DataFrame | None = None  # a batch's rows, for further work in Spark
    collected: list[tuple[Any, ...]] | None = None
    rejects: list[Reject] = field(default_factory=list)  # the first few
    rejects_topic: str | None = None  # set if rejects were written to it
    written: list[str] = field(default_factory=list)  # the sinks
    planned: list[str] = field(default_factory=list)  # what was created or, in a dry run, would be

    _release: Callable[[], object] = lambda: None

    def hold(self, frame: DataFrame) -> None:
        """Keeps `frame` cached until `release`, or for as long as anyone has this result's own frame."""
        finalizer = weakref.finalize(self.frame, _unpersist, frame.persist().alias("held"))
        finalizer.atexit = False
        self._release = finalizer

    def release(self) -> None:
        self._release()

    def tuples(self, limit: int | None = None) -> Iterator[tuple[Any, ...]]:
        """The rows, a part at a time."""
        if self.collected is not None or self.frame is None:
            yield from itertools.islice(self.collected or [], limit)
            return
        with explained():
            if limit is not None or self.row_count <= ROWS_FETCHED_AT_ONCE:
                yield from collect(self.frame if limit is None else self.frame.limit(limit))
            else:
                # The driver holds one partition at a time, so they are made small, with the order kept.
                numbered = self.frame.withColumn(_POSITION, F.monotonically_increasing_id())
                parts = numbered.repartitionByRange(self.row_count // ROWS_FETCHED_AT_ONCE + 1, _POSITION)
                parts = parts.sortWithinPartitions(_POSITION).drop(_POSITION)
                yield from _as_tuples(parts.toLocalIterator(), parts.schema)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.tuples()]

    def _repr_html_(self) -> str:
        more = f"<p>{SHOWN_ROWS} of {self.row_count:,} rows</p>" if self.row_count > SHOWN_ROWS else ""
        return table_html(self.columns, self.tuples(SHOWN_ROWS)) + more + self.counts._repr_html_()

    def __repr__(self) -> str:
        return f"Result({self.row_count:,} rows; records: {self.counts})"


def _unpersist(frame: DataFrame) -> None:
    with suppress(Exception):  # the session may have ended first
        frame.unpersist()


def collect(frame: DataFrame) -> list[tuple[Any, ...]]:
    return list(_as_tuples(iter(frame.collect()), frame.schema))


def sort_by(rows: list[tuple[Any, ...]], columns: Sequence[str], key: Sequence[str]) -> list[tuple[Any, ...]]:
    """Nulls last. Spark's own sort would cost a further job."""
    positions = [columns.index(name) for name in key]
    return sorted(
        rows,
        key=lambda row: [
            (row[p] is None, str(row[p]) if isinstance(row[p], dict | list) else row[p]) for p in positions
        ],
    )


def _as_tuples(rows: Iterator[Row], schema: StructType) -> Iterator[tuple[Any, ...]]:
    types = [each.dataType for each in schema.fields]
    return (tuple(map(_python_value, row, types)) for row in rows)


def _python_value(value: Any, data_type: DataType) -> Any:
    if value is None:
        return None
    match data_type:
        case TimestampType():
            # pyspark gives the host's wall clock, with no zone.
            moment: datetime = value
            return moment.astimezone(UTC)
        case StructType():
            return {
                each.name: _python_value(item, each.dataType)
                for each, item in zip(data_type.fields, value, strict=True)
            }
        case ArrayType():
            return [_python_value(item, data_type.elementType) for item in value]
        case MapType():
            return {key: _python_value(item, data_type.valueType) for key, item in value.items()}
    return value
