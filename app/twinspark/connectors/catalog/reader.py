"""A table in Spark's catalog as a source."""

import functools
import hashlib
import operator
from collections import defaultdict

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, TimestampNTZType, TimestampType

from twinspark.connectors.catalog.client import CatalogTable
from twinspark.connectors.catalog.table import SparkTable
from twinspark.connectors.day_parts import END, FIRST, REST, ranges_of
from twinspark.errors import NotFoundError
from twinspark.model.rank import RANK_COLUMN
from twinspark.model.source import Fingerprint, Reader, ReadRequest, likeliest_time
from twinspark.spark.expressions import column, to_json
from twinspark.spark.hidden_columns import PART

_MOST_DAYS_IN_A_FILE = 20_000


class CatalogReader(Reader):
    is_cheap_to_read_again = has_day_parts = True

    def __init__(self, table: SparkTable) -> None:
        super().__init__(table, table.steps)
        self._name, self.label = table.name, f'table "{table.name}"'
        self._frame: DataFrame | None = None
        self._snapshot: str | None = None  # of an Iceberg table

    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        frame, parts = self._rows(spark), request.parts
        if not (parts and (name := self._time_in(frame, parts.time))):
            return frame
        time, kind = column(name), frame.schema[name].dataType
        frame = frame.withColumn(PART, F.coalesce(_day(time).cast("string"), F.lit(REST)))
        if parts.names is None:
            return frame
        # Iceberg skips the files whose bounds are outside these.
        ranges = (
            (time >= F.lit(str(a)).cast(kind)) & (time < F.lit(str(b)).cast(kind)) for a, b in ranges_of(parts.names)
        )
        return frame.where(functools.reduce(operator.or_, ranges, _day(time).isNull() & F.lit(REST in parts.names)))

    def fingerprints(self, spark: SparkSession, time: str | None) -> dict[str, Fingerprint] | None:
        """A day's is that of the data files which may hold it, and of the delete files which may apply to those."""
        name = self._time_in(self._rows(spark), time)
        if not (name and self._snapshot):
            return None
        table = CatalogTable(spark, self._name)
        files = table.sql(f"SELECT * FROM {table.quoted_name}.files VERSION AS OF {int(self._snapshot)}")
        bounds = F.col("readable_metrics")[name]
        place = to_json(F.struct("spec_id", *({"partition"} & {*files.columns})))
        has_nulls = F.coalesce(bounds["null_value_count"] > 0, F.lit(True))
        ends = _day(bounds["lower_bound"]), _day(bounds["upper_bound"])
        rows = files.select("content", "file_path", "spec_id", place, has_nulls, *ends).collect()
        has_one_spec = len({row.spec_id for row in rows}) == 1
        deletes, paths = defaultdict[object, list[str]](list), defaultdict[str, set[str]](set)
        for content, path, _, partition, *_ in rows:
            deletes[has_one_spec and partition] += [path] if content else []
        for _, path, _, partition, may_have_nulls, first, last in (row for row in rows if not row.content):
            if first is None or last is None or last - first > _MOST_DAYS_IN_A_FILE:
                return None
            for part in [*map(str, range(first, last + 1)), *([REST] if may_have_nulls else [])]:
                paths[part] |= {path, *deletes[has_one_spec and partition]}
        return {
            part: Fingerprint(hashlib.sha256(repr([name, sorted(own)]).encode()).hexdigest()[:32])
            for part, own in paths.items()
        }

    def _rows(self, spark: SparkSession) -> DataFrame:
        if self._frame is None:
            if not (table := CatalogTable(spark, self._name)).exists():
                raise NotFoundError(f"Spark's catalog has no {self.label}.")
            frame, self._snapshot = table.pinned()
            self._frame = frame.drop(RANK_COLUMN)
        return self._frame

    def _time_in(self, frame: DataFrame, time: str | None) -> str | None:
        kinds = TimestampType | TimestampNTZType | DateType
        return likeliest_time([each.name for each in frame.schema if isinstance(each.dataType, kinds)], time)


def _day(time: Column) -> Column:
    date = time.cast("date")
    return F.when((date >= F.lit(FIRST)) & (date < F.lit(END)), F.unix_date(date))
