"""A PostgreSQL table or query. A value that Spark cannot hold is rejected, and a large table is split unasked."""

import math
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.config.settings import Settings
from twinspark.connectors.jdbc.days import DaySql
from twinspark.connectors.jdbc.reader import MAX_AUTOMATIC_PARTITIONS, ROWS_WORTH_A_TASK, TableReader, with_part_names
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.connectors.postgres.client import Postgres, quote, quote_table
from twinspark.connectors.postgres.types import describe
from twinspark.model.counts import Outcome
from twinspark.model.source import ReadRequest, likeliest_time
from twinspark.spark.expressions import column, row_as_origin, text_of
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, PART, REASON

_SPLIT = "__split"


class PostgresReader(TableReader):
    outcomes = (Outcome("read", "rejected"),)

    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        super().__init__(table, settings)
        self.skips_by_time = self.has_day_parts = True
        postgres = Postgres(self.database.connection)
        name = self.table.name
        columns = postgres.existing_columns(name) if name else None
        self._columns = {each.name: each for each in describe(postgres, self.relation)}
        if name and columns and not self._split_by:
            # Partitions are read at different moments. Split by its key, a row that changes is still read once.
            whole_numbers = [column.name for column in columns if column.type in ("integer", "bigint")]
            self._split_by = next((key[0] for key in postgres.unique_keys(name)[:1] if key[0] in whole_numbers), None)
            with postgres.transaction() as cursor:
                # Gives a row even if the table has just gone, which the read then reports.
                estimate = "SELECT coalesce(max(reltuples), 0) FROM pg_class WHERE oid = to_regclass(%s)"
                cursor.execute(estimate, [quote_table(name)])
                [(rows,)] = cursor.fetchall()
            worthwhile = max(1, min(MAX_AUTOMATIC_PARTITIONS, math.ceil(rows / ROWS_WORTH_A_TASK)))
            self._partitions = self.table.partitions or worthwhile

    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        part, where = self._narrowed(spark, request)
        split, columns = self._split_options(spark, where), self._columns.values()
        fetched = [*(each.fetched for each in columns), *part]
        if split:
            fetched.append(f"{split['partitionColumn']} AS {_SPLIT}")
            split["partitionColumn"] = _SPLIT
        selection = f"(SELECT {', '.join(fetched)} FROM {self.relation}{where}) AS fetched"
        frame = with_part_names(self.load(spark, dbtable=selection, **split).drop(_SPLIT))
        reasons = [
            F.when(
                column(each.name).isNotNull() & each.value.isNull(),
                text_of(
                    f"{each.name} is ", column(each.name), f", which {each.converted_to.simpleString()} cannot hold"
                ),
            )
            for each in columns
            if each.converted_to
        ]
        reason = F.coalesce(*reasons, F.lit(None).cast("string"))
        marks = [F.when(reason.isNotNull(), 0).alias(DROPPED_BY), reason.alias(REASON), row_as_origin(frame)]
        return frame.select(*(each.value.alias(each.name) for each in columns), *marks, *([PART] if part else []))

    def hold(self, records: DataFrame) -> DataFrame:
        """ORIGIN only repeats a row, unless a value did not fit, and making it takes longer than reading the row."""
        unfit = F.when(F.col(DROPPED_BY).isNotNull(), F.col(ORIGIN)["value"])
        held = super().hold(records.withColumn(ORIGIN, unfit))
        origin = row_as_origin(held)
        return held.withColumn(ORIGIN, origin.withField("value", F.coalesce(F.col(ORIGIN), origin["value"])))

    def _day_sql(self, spark: SparkSession, time: str | None) -> DaySql:
        chosen = likeliest_time([name for name, each in self._columns.items() if each.is_time], time)
        has_zone = chosen is not None and self._columns[chosen].has_zone
        return DaySql(True, [*map(quote, self._columns)], chosen and quote(chosen), has_zone)

    def _is_comparable(self, name: str, kind: T.DataType) -> bool:
        is_other_text = isinstance(kind, T.StringType) and not self._columns[name].is_plain_text
        return super()._is_comparable(name, kind) and not is_other_text

    def _sql(self, name: str) -> str:
        return self._columns[name].sql

    def _as_bytes(self, texts: Sequence[str]) -> list[str]:
        return [f'{text} COLLATE "C"' for text in texts]

    def _exactly(self, value: str) -> str:
        return f"{value}::text"  # or the driver would round a numeric total

    def _may_be_rejected(self) -> str:
        return " OR ".join(filter(None, (each.unfit_sql for each in self._columns.values()))) or "1 = 0"
