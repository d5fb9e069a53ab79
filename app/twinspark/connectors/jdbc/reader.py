"""A database's table or query, read in parallel and in bounded memory."""

import logging
import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.backports import UTC
from twinspark.config.connections import JdbcConnection
from twinspark.config.settings import Settings
from twinspark.connectors.day_parts import REST
from twinspark.connectors.jdbc.client import Database
from twinspark.connectors.jdbc.days import DaySql
from twinspark.connectors.jdbc.failures import server_errors
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.display.text import first_line
from twinspark.errors import PipelineError, ServerError
from twinspark.model.coverage import FOREVER, micros, moment_of
from twinspark.model.identity import DAY
from twinspark.model.source import Fingerprint, Reader, ReadRequest, TimesWanted, TotalsRequest, likeliest_time
from twinspark.spark.expressions import column
from twinspark.spark.hidden_columns import PART

log = logging.getLogger(__name__)
_FETCHED_ROWS = 2000
MAX_AUTOMATIC_PARTITIONS = 8
ROWS_WORTH_A_TASK = 100_000
_TIMES = T.TimestampType | T.TimestampNTZType | T.DateType
_EARLIEST, _LATEST = (micros(datetime(year, 1, 1, tzinfo=UTC)) for year in (1000, 9999))


def with_part_names(frame: DataFrame) -> DataFrame:
    name = F.coalesce(F.col(PART).cast("long").cast("string"), F.lit(REST))
    return frame.withColumn(PART, name) if PART in frame.columns else frame


class TableReader(Reader):
    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        super().__init__(table, table.steps)
        self.table, self.label = table, f'table "{table.name}"' if table.name else "the query"
        self.database = Database(settings.connection(JdbcConnection, table.connection))
        self._query = query = re.sub(r"[\s;]+$", "", table.query or "")
        # The line break ends a trailing comment.
        self.relation = self.database.quote_table(table.name) if table.name else f"({query}\n) AS source"
        self._split_by, self._partitions = table.partition_by, table.partitions or MAX_AUTOMATIC_PARTITIONS
        self.skips_by_time = self.has_day_parts = self.database.is_kind("postgresql", "mariadb", "mysql")
        self._row_counts: dict[str, int] = {}  # of each part
        self._is_few = True  # the rows that a narrowed read gives

    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        part, where = self._narrowed(spark, request)
        split = self._split_options(spark, where)
        if part or where:
            named = "source" if self.table.query else self.relation
            selection = f"(SELECT {', '.join([f'{named}.*', *part])} FROM {self.relation}{where}) AS fetched"
            return with_part_names(self.load(spark, dbtable=selection, **split))
        if self.table.query and not split:
            return self.load(spark, query=self._query)
        return self.load(spark, dbtable=self.relation, **split)

    def fingerprints(self, spark: SparkSession, time: str | None) -> dict[str, Fingerprint] | None:
        if (sql := self._day_sql(spark, time)) is None:
            return None
        query = f"SELECT {sql.day} AS {PART}, count(*) AS n, {sql.checksum} AS checksum FROM {self.relation} GROUP BY 1"
        try:
            with server_errors(self.database, f"read {self.table} from"):
                rows = with_part_names(self.load(spark, query=query)).collect()
        except (ServerError, PipelineError) as refusal:  # an older server, or one that only speaks its protocol
            log.info("%s gives no checksums, so all of it is read: %s", self.label, first_line(str(refusal)))
            return None
        self._row_counts = {row[PART]: int(row.n) for row in rows}
        texts = {row[PART]: f"{sql.time} {row.n} {row.checksum}" if row.checksum else "" for row in rows}
        return {name: Fingerprint(text, self._row_counts[name]) for name, text in texts.items()}

    def _day_sql(self, spark: SparkSession, time: str | None) -> DaySql | None:
        if not self.database.is_kind("mariadb", "mysql"):
            return None
        schema = self.load(spark, dbtable=self.relation).schema
        times = [each.name for each in schema if isinstance(each.dataType, _TIMES)]
        chosen = likeliest_time(times, time)
        return DaySql(False, [*map(self._sql, schema.names)], chosen and self._sql(chosen))

    def _narrowed(self, spark: SparkSession, request: ReadRequest) -> tuple[list[str], str]:
        """A further column for PART, if one is wanted, and the clause that leaves out the rows which are not."""
        parts, times = request.parts, request.times
        if parts and (sql := self._day_sql(spark, parts.time)):
            where = "" if parts.names is None else f" WHERE {sql.is_among(parts.names)}"
            rows = sum(self._row_counts.get(name, 0) for name in parts.names or ())
            self._is_few = rows < ROWS_WORTH_A_TASK
            return [f"{sql.day} AS {PART}"], where
        sql = self._day_sql(spark, times.column) if times and times.column else None
        if not (times and sql and str(sql.time).lower() == self.database.quote(str(times.column)).lower()):
            return [], ""
        return [], f" WHERE {' OR '.join(self._around(spark, sql, times))}"

    def _around(self, spark: SparkSession, sql: DaySql, times: TimesWanted) -> Iterator[str]:
        """Only a column with a zone is sure to mean the same moment on the server."""
        margin = 0 if sql.has_zone else 2 * DAY

        def moment(time: int) -> datetime:
            return moment_of(min(max(time, _EARLIEST), _LATEST))

        yield sql.between(moment(times.start - margin), moment(times.end + margin))
        if times.with_ends is not None:
            past = sql.between(moment(-FOREVER), moment(micros(self.cut_at) + DAY))
            ends = f"SELECT MIN({sql.time}) AS low, MAX({sql.time}) AS high FROM {self.relation} WHERE {past}"
            found = self.load(spark, query=ends)
            first, last = found.select(*(F.unix_micros(F.col(n).cast("timestamp")) for n in found.columns)).collect()[0]
            if first is not None:
                yield sql.between(moment(-FOREVER), moment(first + margin + 1))
                yield sql.between(moment(last - times.with_ends - margin), moment(FOREVER))

    def _split_options(self, spark: SparkSession, where: str) -> dict[str, str]:
        if not self._split_by or self._partitions == 1 or (where and self._is_few):
            return {}
        by = self.database.quote(self._split_by)
        bounds = self.load(spark, query=f"SELECT MIN({by}) AS low, MAX({by}) AS high FROM {self.relation}{where}")
        low, high = bounds.select(*(column(name).cast("string") for name in bounds.columns)).collect()[0]
        if low is None:
            return {}
        # Spark's bounds only set the stride: the outer partitions are open-ended, and the first takes the nulls.
        low, high = (bound.partition(".")[0] for bound in (low, high))
        return {"partitionColumn": by, "lowerBound": low, "upperBound": high, "numPartitions": str(self._partitions)}

    def load(self, spark: SparkSession, **options: str) -> DataFrame:
        with server_errors(self.database, f"read {self.table} from"):
            frame = (
                spark.read.format("jdbc")
                .options(**{"fetchsize": str(_FETCHED_ROWS)} | self.database.spark_options() | options)
                .load()
            )
            _ = frame.schema
        return frame

    def read_totals(self, spark: SparkSession, request: TotalsRequest) -> DataFrame | None:
        """Only where the server's answer is sure to be the one that Spark would give."""
        if not self.database.is_kind("postgresql", "mariadb", "hive2"):
            return None
        types = request.types
        if not all(self._is_comparable(name, types[name]) for name in request.by) or not all(
            isinstance(types[name], T.IntegralType | T.DecimalType) for _, name in request.measures if name
        ):
            return None
        groups = [self._sql(name) for name in request.by]
        values = groups + [f"{how}({self._sql(name)})" if name else "count(*)" for how, name in request.measures]
        # A collation may take "eur" and "EUR " for one key, so text is also grouped by its bytes.
        texts = [self._sql(name) for name in request.by if isinstance(types[name], T.StringType)]
        groups += self._as_bytes(texts)
        selected = ", ".join(f"{self._exactly(value)} AS c{index}" for index, value in enumerate(values))
        grouping = f" GROUP BY {', '.join(groups)}" if groups else ""
        counts = f"count(*) AS records, count(CASE WHEN {self._may_be_rejected()} THEN 1 END) AS unfit"
        totals = self.load(spark, query=f"SELECT {selected}, {counts} FROM {self.relation}{grouping}").localCheckpoint()
        return totals.drop("unfit") if totals.where(F.col("unfit") > 0).isEmpty() else None

    def _is_comparable(self, name: str, kind: T.DataType) -> bool:
        return isinstance(kind, T.StringType | T.IntegralType | T.DateType)

    def _sql(self, name: str) -> str:
        return self.database.quote(name)

    def _as_bytes(self, texts: Sequence[str]) -> list[str]:
        return [f"CAST({text} AS BINARY)" for text in texts if self.database.is_kind("mariadb")]

    def _exactly(self, value: str) -> str:
        return value

    def _may_be_rejected(self) -> str:
        return "1 = 0"
