"""A database's table or query, read in parallel and in bounded memory."""

import math
import re
from datetime import UTC, datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.clients.jdbc import Database
from twinspark.clients.postgres import Postgres, quote_table
from twinspark.errors import NotFoundError, ServerError, did_you_mean
from twinspark.expressions import column, row_as_origin, sentence
from twinspark.pipeline import JdbcTable
from twinspark.settings import JdbcConnection, Settings
from twinspark.sources.postgres_columns import PostgresColumn, describe
from twinspark.spark_errors import summary
from twinspark.tracking import FATE, ORIGIN, REASON, Outcome, Records

_FETCHED_ROWS = 2000
_ROWS_WORTH_A_TASK = 100_000
_MAX_AUTOMATIC_PARTITIONS = 8
_SPLIT = "__split"


class TableReader:
    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        self.table = table
        self.database = Database(settings.connection(JdbcConnection, table.connection))
        self.cut_at = datetime.now(UTC)
        self._query = query = re.sub(r"[\s;]+$", "", table.query or "")
        # The line break ends a trailing comment.
        self.relation = self.database.quote_table(table.name) if table.name else f"({query}\n) AS source"
        self.postgres_columns: list[PostgresColumn] | None = None
        self._split_by, self._partitions = table.partition_by, table.partitions or _MAX_AUTOMATIC_PARTITIONS
        if self.database.connection.is_postgres:
            self._describe(Postgres(self.database.connection))

    def _describe(self, postgres: Postgres) -> None:
        name = self.table.name
        columns = postgres.columns(name) if name else None
        if name and columns is None:
            hint = did_you_mean(name, postgres.tables())
            raise NotFoundError(f'PostgreSQL at {postgres.connection.shown} has no table "{name}".{hint}')
        self.postgres_columns = describe(postgres, self.relation)
        if name and columns and not self._split_by:
            # Partitions are read at different moments. Split by its key, a row that changes is still read once.
            whole_numbers = [column.name for column in columns if column.type in ("integer", "bigint")]
            self._split_by = next((key[0] for key in postgres.unique_keys(name)[:1] if key[0] in whole_numbers), None)
            with postgres.transaction() as cursor:
                cursor.execute("SELECT reltuples FROM pg_class WHERE oid = to_regclass(%s)", [quote_table(name)])
                [(rows,)] = cursor.fetchall()
            worthwhile = max(1, min(_MAX_AUTOMATIC_PARTITIONS, math.ceil(rows / _ROWS_WORTH_A_TASK)))
            self._partitions = self.table.partitions or worthwhile

    def batch(self, spark: SparkSession) -> Records:
        split = self._split_options(spark)
        if self.postgres_columns is None:
            is_plain_query = self.table.query and not split
            frame = (
                self.load(spark, query=self._query)
                if is_plain_query
                else self.load(spark, dbtable=self.relation, **split)
            )
            values, reasons = [column(name) for name in frame.columns], []
        else:
            fetched = [each.fetched for each in self.postgres_columns]
            if split:
                fetched.append(f"{split['partitionColumn']} AS {_SPLIT}")
                split["partitionColumn"] = _SPLIT
            frame = self.load(
                spark, dbtable=f"(SELECT {', '.join(fetched)} FROM {self.relation}) AS fetched", **split
            ).drop(_SPLIT)
            values = [each.value.alias(each.name) for each in self.postgres_columns]
            reasons = [
                F.when(
                    column(each.name).isNotNull() & each.value.isNull(),
                    sentence(
                        f"{each.name} is ", column(each.name), f", which {each.converted_to.simpleString()} cannot hold"
                    ),
                )
                for each in self.postgres_columns
                if each.converted_to
            ]
        reason = F.coalesce(*reasons, F.lit(None).cast("string"))
        tracking = [F.when(reason.isNotNull(), 0).alias(FATE), reason.alias(REASON), row_as_origin(frame).alias(ORIGIN)]
        name = f'table "{self.table.name}"' if self.table.name else "the query"
        return Records(frame.select(*values, *tracking), name, (Outcome("read", "rejected"),))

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
        try:
            frame = (
                spark.read.format("jdbc")
                .options(**{"fetchsize": str(_FETCHED_ROWS)} | self.database.spark_options() | options)
                .load()
            )
            _ = frame.schema
        except Exception as error:
            raise ServerError(
                f"cannot read {self.table} from {self.database.connection.shown}: {summary(error)}"
            ) from error
        return frame
