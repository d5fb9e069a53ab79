"""What a sink serves, as one snapshot in Spark, and how that differs from a run's rows.

Only a writer knows how its server spells a value, so both sides go through it, a part at a time. Spark then pairs them
by key, and only the pairs that may differ come back to be judged.
"""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, LongType, StringType, StructField, StructType

from twinspark.backports import UTC
from twinspark.model.rank import is_ours, standing_of, written_at
from twinspark.model.sink import StoredRow, Writer
from twinspark.model.standing import Standing
from twinspark.model.writes import has_same_values, key_text
from twinspark.run.write.read_back import as_stored
from twinspark.spark.parking import Fetched, Parked, park, unsplit_if_few

Pair = tuple[StoredRow | None, StoredRow | None]  # the expected row of a key, and the served one
_COLUMNS = {"key": StringType(), "rank": LongType(), "values": BinaryType(), "rest": BinaryType()}
_EXPECTED, _SERVED = (
    StructType([StructField(f"{side}_{name}", kind) for name, kind in _COLUMNS.items()])
    for side in ("expected", "served")
)


@dataclass(frozen=True)
class StoredRows:
    _writer: Writer
    _served: Parked
    _highest_ranks: list[int]  # of ours, one for each standing

    @classmethod
    def read(cls, writer: Writer, spark: SparkSession) -> "StoredRows | None":
        """After `Sinks.check`. None for a sink that has no key, only appends, or cannot be read."""
        if not writer.output.key or writer.mode == "appends":
            return None
        if (rows := [] if writer.is_new else writer.stored_rows()) is None:
            return None
        highest: dict[Standing, int] = {}
        served = park(spark, map(_packed, _noting_highest_ranks(rows, highest)), _SERVED)
        if served.row_count:  # a pipeline claims a table before it writes, so now the list has all who wrote these
            writer.writers = writer.read_claims()
        return cls(writer, served, list(highest.values()))

    @property
    def row_count(self) -> int:
        return self._served.row_count

    def latest_write(self, now: datetime) -> int:
        """The latest cut of a run of twinspark's whose row is served, in microseconds. 0 if there is none."""
        return max((written_at(rank, now) for rank in self._highest_ranks), default=0)

    def compare(self, expected: DataFrame, row_count: int) -> "Comparison":
        """`expected` has the output's columns, and a RANK that is not compared."""
        rows = (row for part in as_stored(self._writer, expected, row_count) for row in part)
        return self._beside(map(_packed, rows), _has_other_values())

    def left_by(self, written: Iterable[StoredRow], with_new: bool, with_outranking: bool) -> "Comparison":
        """The served rows whose keys are not written, or are with other values.

        If asked, also the written rows that are not served, and the served ones of a higher rank.
        """
        is_wanted = _has_other_values()
        if with_outranking:
            is_wanted |= F.col("served_rank") > F.col("expected_rank")
        return self._beside(
            map(_packed, written), is_wanted if with_new else is_wanted & F.col("served_key").isNotNull()
        )

    def _beside(self, packed: Iterable[tuple[Any, ...]], is_wanted: Column) -> "Comparison":
        expected = park(self._served.frame.sparkSession, packed, _EXPECTED)
        at_most = expected.row_count + self.row_count
        ours, theirs = (unsplit_if_few(each.frame, at_most) for each in (expected, self._served))
        # Any other join holds one side in memory.
        pairs = ours.hint("merge").join(theirs, F.col("expected_key") == F.col("served_key"), "full")
        return Comparison(Fetched(pairs.where(is_wanted), at_most))


@dataclass(frozen=True)
class Comparison:
    _rows: Fetched

    def pairs(self) -> Iterator[Pair]:
        """All that Spark has picked out. Values that it took for different may be one value, spelt in two ways."""
        width = len(_COLUMNS)
        return ((_unpacked(*row[:width]), _unpacked(*row[width:])) for row in self._rows)

    def differing(self) -> Iterator[Pair]:
        """Each key that is missing, is extra, or has other values."""
        return ((one, other) for one, other in self.pairs() if not (one and other and has_same_values(one, other)))


def _has_other_values() -> Column:
    return ~F.col("expected_values").eqNullSafe(F.col("served_values"))


def _noting_highest_ranks(rows: Iterable[StoredRow], highest: dict[Standing, int]) -> Iterator[StoredRow]:
    now, last = datetime.now(UTC), None
    for row in rows:
        if row.rank is not None and row.rank != last and is_ours(row.rank):
            last, standing = row.rank, standing_of(row.rank, now)
            highest[standing] = max(last, highest.get(standing, last))
        yield row


def _packed(row: StoredRow) -> tuple[Any, ...]:
    rest = (row.pipeline, row.place, row.deleted_at)
    packed_rest = None if rest == (None, None, None) else pickle.dumps(rest)
    return key_text(row.key), row.rank, pickle.dumps((row.key, row.values)), packed_rest


def _unpacked(key: str | None, rank: int | None, values: bytes | None, rest: bytes | None) -> StoredRow | None:
    """Only what `_packed` made in this process is ever unpickled."""
    if key is None:
        return None
    parts, by_name = pickle.loads(values) if values else ((), {})
    return StoredRow(parts, by_name, rank, *(pickle.loads(rest) if rest else ()))
