"""A table in a database whose upserts twinspark does not know. One batch appends to it, through its dialect."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from twinspark.config.connections import JdbcConnection
from twinspark.config.settings import Settings
from twinspark.connectors.appending import refuse_second_run
from twinspark.connectors.fitting import FittingWriter
from twinspark.connectors.jdbc import failures
from twinspark.connectors.jdbc.client import Database
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.errors import ServerError
from twinspark.spark.causes import Cause, causes_of
from twinspark.spark.errors import summary
from twinspark.spark.expressions import is_nested


def _is_missing_table(causes: list[Cause]) -> bool:
    """Any refusal that is not about the connection. If the table is there after all, the write says what is wrong."""
    refusals = [cause for cause in causes if cause.is_a("java.sql.SQLException") or cause.comes_from(*failures.DRIVERS)]
    is_cut_off = any(cause.is_a("java.io.IOException") or cause.comes_from("java.net.") for cause in causes)
    return bool(refusals) and not is_cut_off and not any(cause.sql_state.startswith(("08", "28")) for cause in refusals)


class AppendWriter(FittingWriter):
    mode = "appends"

    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        super().__init__(table, table.key, table.connection)
        self._database = database = Database(settings.connection(JdbcConnection, table.connection))
        self._options = database.spark_options() | {"dbtable": database.quote_table(str(table.name))}
        self._options |= {"batchsize": str(table.batchsize)}

    def check(self) -> list[str]:
        output = self.output
        self._stored = self._existing()
        existing = None if self._stored is None else self._stored.schema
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

    def _existing(self) -> DataFrame | None:
        try:
            stored = SparkSession.active().read.format("jdbc").options(**{"fetchsize": "1"} | self._options).load()
            _ = stored.schema
        except Exception as error:
            if _is_missing_table(causes_of(error)):
                return None
            raise ServerError(f"cannot use {self._database.connection.shown}: {summary(error)}") from error
        return stored

    def validate(self, frame: DataFrame) -> None:
        has_rows = self._stored is not None and not self._stored.isEmpty()
        refuse_second_run(self, has_rows, f"DELETE FROM {self._options['dbtable']}", may_have_key=False)
        super().validate(frame)

    def encode(self, frame: DataFrame) -> DataFrame:
        return frame.select(*self._columns)

    def write(self, frame: DataFrame) -> None:
        # Spark creates a missing table. One transaction, so that a failed run appends nothing.
        self.encode(frame).coalesce(1).write.format("jdbc").options(**self._options).mode("append").save()
