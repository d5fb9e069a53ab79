"""Statements about one table in Spark's catalog."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from twinspark.connectors.table_names import name_parts
from twinspark.errors import NotFoundError, ServerError, TwinsparkError
from twinspark.spark.causes import Cause
from twinspark.spark.conf import temporarily
from twinspark.spark.errors import diagnosis, shown, translated_errors
from twinspark.spark.expressions import columns, quoted


class ConflictError(ServerError):
    """Another run changed the same rows while this one was writing them."""


@diagnosis
def diagnose(cause: Cause) -> TwinsparkError | None:
    errors = "org.apache.iceberg.exceptions"
    if cause.is_a(f"{errors}.CommitFailedException", f"{errors}.ValidationException"):
        return ConflictError(f"a table did not take a write: {shown(cause)}\nNo record is lost. Run again.")
    return None


@dataclass(frozen=True)
class CatalogTable:
    spark: SparkSession
    name: str

    @property
    def quoted_name(self) -> str:
        return ".".join(map(quoted, name_parts(self.name)))

    def sql(self, statement: str) -> DataFrame:
        # Otherwise Spark would replace ${...} inside a column's name.
        with translated_errors(), temporarily(self.spark, {"spark.sql.variable.substitute": "false"}):
            return self.spark.sql(statement)

    def exists(self) -> bool:
        catalog, *rest = name_parts(self.name)
        is_known = catalog == "spark_catalog" or self.spark.conf.get(f"spark.sql.catalog.{catalog}", None)
        if len(rest) > 1 and not is_known:
            raise NotFoundError(
                f'Spark has no catalog "{catalog}".\n'
                f'Add "spark.sql.catalog.{catalog}" and its settings to [spark] in twinspark.toml.'
            )
        with translated_errors():
            return self.spark.catalog.tableExists(self.quoted_name)

    def properties(self) -> dict[str, str]:
        """As they are now. A catalog may otherwise answer from what it has cached."""
        self.refresh()
        return {row.key: row.value for row in self.sql(f"SHOW TBLPROPERTIES {self.quoted_name}").collect()}

    def refresh(self) -> None:
        self.sql(f"REFRESH TABLE {self.quoted_name}")

    def set_properties(self, properties: Mapping[str, str]) -> None:
        pairs = ", ".join(f"{_literal(name)} = {_literal(value)}" for name, value in properties.items())
        self.sql(f"ALTER TABLE {self.quoted_name} SET TBLPROPERTIES ({pairs})")

    def may_merge(self) -> bool:
        """False in Spark's built-in catalog, unless another stands in for that."""
        first, *rest = name_parts(self.name)
        is_catalog = rest and self.spark.conf.get(f"spark.sql.catalog.{first}", None)
        catalog = first if is_catalog or first == "spark_catalog" else self.spark.catalog.currentCatalog()
        return self.spark.conf.get(f"spark.sql.catalog.{catalog}", None) not in (None, "builtin")

    def create(self, fields: Sequence[StructField], partition_by: Sequence[str], properties: Mapping[str, str]) -> None:
        if len(parts := name_parts(self.name)) > 1:
            with suppress(TwinsparkError):  # it may be there, for a user who cannot create one
                self.sql(f"CREATE NAMESPACE IF NOT EXISTS {'.'.join(map(quoted, parts[:-1]))}")
        no_rows = self.spark.range(0).select(*(F.lit(None).cast(each.dataType).alias(each.name) for each in fields))
        writer = no_rows.writeTo(self.quoted_name)
        writer = writer if self.may_merge() else writer.using("parquet")
        for name, value in properties.items():
            writer = writer.tableProperty(name, value)
        (writer.partitionedBy(*columns(partition_by)) if partition_by else writer).create()

    def add_columns(self, fields: Sequence[StructField]) -> None:
        if fields:
            added = ", ".join(f"{quoted(each.name)} {each.dataType.simpleString()}" for each in fields)
            self.sql(f"ALTER TABLE {self.quoted_name} ADD COLUMNS ({added})")

    def append(self, rows: DataFrame) -> None:
        """A column that the rows lack is null."""
        held = self.spark.table(self.quoted_name).schema
        rows = rows.withColumns(
            {each.name: F.lit(None).cast(each.dataType) for each in held if each.name not in rows.columns}
        )
        rows.select(*columns(held.names)).write.insertInto(self.quoted_name)

    def as_it_is_now(self) -> DataFrame:
        return self.pinned()[0]

    def pinned(self) -> tuple[DataFrame, str | None]:
        """An Iceberg table stays as it is now, however often the frame is evaluated. Also gives that snapshot."""
        snapshot = self.properties().get("current-snapshot-id")
        now = self.spark.table(self.quoted_name)
        if snapshot in (None, "none"):
            return now.limit(0) if snapshot else now, None
        pinned = self.spark.read.option("versionAsOf", snapshot).table(self.quoted_name)
        # A snapshot keeps the columns that the table had when it was made.
        return (pinned, snapshot) if pinned.schema.simpleString() == now.schema.simpleString() else (now, None)


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
