"""A table in any database but PostgreSQL. Rows are appended through its dialect, so only a batch may write to it."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from twinspark.clients.jdbc import Database
from twinspark.errors import ServerError
from twinspark.expressions import is_nested
from twinspark.pipeline import JdbcTable
from twinspark.sinks.writer import Output, Writer
from twinspark.spark_errors import summary

# SQL's states and the common drivers' words for a table that is not there.
_MISSING_TABLE = ("doesn't exist", "does not exist", "not found", "NOT_FOUND", "Invalid object name", "no such table")


class AppendWriter(Writer):
    needs_key = False

    def __init__(self, table: JdbcTable, database: Database) -> None:
        self.name = str(table)
        self._database = database
        self._options = database.spark_options() | {"dbtable": database.quote_table(str(table.name))}
        self._options |= {"batchsize": str(table.batchsize)}

    def check(self, output: Output) -> list[str]:
        existing = self._existing_columns()
        types = {
            f.name: T.StringType() if is_nested(f.dataType) else f.dataType for f in (existing or output.schema).fields
        }
        names = self.match_names(output.schema.names, types, "Add it with ALTER TABLE, or rename or drop it.")
        wanted = {name: types[match] for name, match in names.items()}
        self._columns = [
            self.fitted(f, wanted[f.name], wanted[f.name].simpleString(), is_key=False).alias(names[f.name])
            for f in output.schema.fields
        ]
        described = ", ".join(f"{name} {kind.simpleString()}" for name, kind in types.items())
        return [] if existing else [f"table {self._options['dbtable']} ({described})"]

    def _existing_columns(self) -> T.StructType | None:
        try:
            return SparkSession.active().read.format("jdbc").options(**self._options).load().schema
        except Exception as error:
            if any(words in str(error) for words in _MISSING_TABLE):
                return None
            raise ServerError(f"cannot use {self._database.connection.shown}: {summary(error)}") from error

    def encode(self, frame: DataFrame) -> DataFrame:
        return frame.select(*self._columns)

    def create(self) -> None:
        """Spark creates a missing table as it writes."""

    def write(self, frame: DataFrame) -> None:
        # One transaction, so that a failed run appends nothing.
        self.encode(frame).coalesce(1).write.format("jdbc").options(**self._options).mode("append").save()
