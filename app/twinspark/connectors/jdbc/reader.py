"""A database's table or query, read in parallel and in bounded memory."""

import re
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.config.connections import JdbcConnection
from twinspark.config.settings import Settings
from twinspark.connectors.jdbc.client import Database
from twinspark.connectors.jdbc.failures import server_errors
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.model.source import Reader, ReadRequest, TotalsRequest
from twinspark.spark.expressions import column

_FETCHED_ROWS = 2000
MAX_AUTOMATIC_PARTITIONS = 8


class TableReader(Reader):
    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        super().__init__(table, table.steps)
        self.table, self.label = table, f'table "{table.name}"' if table.name else "the query"
        self.database = Database(settings.connection(JdbcConnection, table.connection))
        self._query = query = re.sub(r"[\s;]+$", "", table.query or "")
        # The line break ends a trailing comment.
        self.relation = self.database.quote_table(table.name) if table.name else f"({query}\n) AS source"
        self._split_by, self._partitions = table.partition_by, table.partitions or MAX_AUTOMATIC_PARTITIONS

    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        split = self._split_options(spark)
        if self.table.query and not split:
            return self.load(spark, query=self._query)
        return self.load(spark, dbtable=self.relation, **split)

    def _split_options(self, spark: SparkSession) -> dict[str, str]:
        if not self._split_by or self._partitions == 1:
            return {}
        by = self.database.quote(self._split_by)
        bounds = self.load(spark, query=f"SELECT MIN({by}) AS low, MAX({by}) AS high FROM {self.relation}")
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
