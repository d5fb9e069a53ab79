"""Rows that pass through the driver a part at a time, and rest in Spark. The driver never holds them all."""

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from twinspark.spark.errors import translated_errors
from twinspark.spark.expressions import union
from twinspark.spark.rows import ROWS_FETCHED_AT_ONCE, collect, iterate
from twinspark.spark.versions.functions import frame_of_rows

_BYTES_IN_A_PART = 16 * 2**20
_BYTES_AROUND_A_ROW = 100


@dataclass(frozen=True)
class Parked:
    frame: DataFrame
    row_count: int


def park(spark: SparkSession, rows: Iterable[tuple[Any, ...]], schema: StructType) -> Parked:
    """Each full part moves to the executors' own storage, which Spark frees with the frame. A few rows take no job."""
    frames, part, size, count = [], [], 0, 0
    with translated_errors():
        for row in rows:
            part.append(row)
            count += 1
            size += _BYTES_AROUND_A_ROW + sum([len(value) for value in row if isinstance(value, str | bytes)])
            if size >= _BYTES_IN_A_PART:
                frames.append(frame_of_rows(spark, part, schema).localCheckpoint())
                part, size = [], 0
                gc.collect()  # until Py4J's objects are collected, the driver's JVM keeps its own copy of the part
        return Parked(union([*frames, frame_of_rows(spark, part, schema)]), count)


def unsplit_if_few(frame: DataFrame, at_most: int) -> DataFrame:
    """A single partition needs no shuffle, so a join or a window over it takes one job."""
    return frame.coalesce(1) if at_most <= ROWS_FETCHED_AT_ONCE else frame


class Fetched:
    """A frame's rows, computed once. They can be gone through again, whatever has become of their source."""

    def __init__(self, frame: DataFrame, at_most: int) -> None:
        with translated_errors():
            is_few = at_most <= ROWS_FETCHED_AT_ONCE
            self._frame = frame if is_few else frame.localCheckpoint()
            self._count = at_most if is_few else self._frame.count()
            self._rows = collect(self._frame) if self._count <= ROWS_FETCHED_AT_ONCE else None

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        with translated_errors():
            yield from iterate(self._frame, self._count) if self._rows is None else self._rows
