"""A Cassandra table. A row's rank is its write timestamp, so Cassandra itself picks the winner."""

from typing import Any

from cassandra import Unauthorized
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.clients import cassandra
from twinspark.clients.cassandra import Cassandra, TableLayout, quote
from twinspark.errors import DataError, SchemaError
from twinspark.expressions import failure, sentence
from twinspark.pipeline import CassandraTable
from twinspark.settings import CassandraConnection, Settings
from twinspark.sinks.writer import SAMPLED_ROWS, Output, Writer
from twinspark.tracking import RANK

_SPARK_TYPES: dict[str, T.DataType] = {
    "boolean": T.BooleanType(),
    "tinyint": T.ByteType(),
    "smallint": T.ShortType(),
    "int": T.IntegerType(),
    "bigint": T.LongType(),
    "varint": T.DecimalType(38, 0),
    "float": T.FloatType(),
    "double": T.DoubleType(),
    "blob": T.BinaryType(),
    "date": T.DateType(),
    "timestamp": T.TimestampType(),
} | dict.fromkeys(["text", "ascii", "uuid", "timeuuid", "inet"], T.StringType())
_WRITE_TIME = "twinspark_write_time"


class CassandraWriter(Writer):
    millisecond_keys = True

    def __init__(self, table: CassandraTable, settings: Settings) -> None:
        self.name = str(table)
        self._keyspace, self._table = table.name.split(".")
        self._cassandra = Cassandra(settings.connection(CassandraConnection, table.connection))
        self._ddl: list[str] = []
        with self._cassandra.session() as session:
            self._layout = self._find_table(session)
            if not cassandra.has_keyspace(session, self._keyspace):
                self._ddl = [cassandra.keyspace_ddl(session, self._keyspace, self._cassandra.connection.replication)]
            self._write_times = self._sample_write_times(session)
        self.existing_key = tuple(self._layout.key) if self._layout else ()

    @property
    def _quoted_name(self) -> str:
        return f"{quote(self._keyspace)}.{quote(self._table)}"

    def _find_table(self, session: Any) -> TableLayout | None:
        # CQL folds a name without quotes to lower case, so that is where a user's own "Totals" usually is.
        for keyspace, table in ((self._keyspace, self._table), (self._keyspace.lower(), self._table.lower())):
            if layout := cassandra.describe_table(session, keyspace, table):
                self._keyspace, self._table = keyspace, table
                return layout
        return None

    def _sample_write_times(self, session: Any) -> list[int]:
        types = self._layout.types if self._layout else {}
        values = [
            name
            for name, kind in types.items()
            if self._layout and name not in self._layout.key and kind in (*_SPARK_TYPES, "decimal")
        ]
        if not values:
            return []
        times = ", ".join(f"WRITETIME({quote(name)}) AS t{index}" for index, name in enumerate(values))
        try:
            rows = session.execute(f"SELECT {times} FROM {self._quoted_name} LIMIT {SAMPLED_ROWS}")
        except Unauthorized:  # a user who may write need not be allowed to read
            return []
        return [written for row in rows for written in row if written]

    def check(self, output: Output) -> list[str]:
        self._output = output
        for name in output.schema.names:
            if '"' in name:  # the connector would put it into CQL unescaped
                raise SchemaError(
                    f"Spark cannot write the column {name} to Cassandra, because of its quote.\nRename it."
                )
        layout = self._layout or TableLayout(
            {f.name: _cql_type(f.dataType) for f in output.schema.fields}, list(output.key)
        )
        if self._layout is None:
            definitions = ", ".join(f"{quote(name)} {kind}" for name, kind in layout.types.items())
            key = ", ".join(map(quote, layout.key))
            self._ddl.append(f"CREATE TABLE IF NOT EXISTS {self._quoted_name} ({definitions}, PRIMARY KEY ({key}))")
        names = self.match_names(output.schema.names, layout.types, "Add it with ALTER TABLE, or rename or drop it.")
        self.refuse_other_key([names[name] for name in output.key], [layout.key])
        self._columns = [self._fit(f, layout.types[names[f.name]]).alias(names[f.name]) for f in output.schema.fields]
        self.warn_of_masking_rows(output, self._write_times)
        return self._ddl

    def _fit(self, field: T.StructField, kind: str) -> Column:
        wanted = _SPARK_TYPES.get(kind)
        if kind == "decimal":  # it holds any number
            is_fraction = isinstance(field.dataType, T.FractionalType)
            wanted = field.dataType if is_fraction else T.DecimalType(38, 0)
        value = self.fitted(field, wanted, kind, field.name in self._output.key)
        if kind == "timestamp" and field.name in self._output.key:
            advice = ", finer than Cassandra's milliseconds, so two keys could become one."
            too_fine = failure(DataError, sentence(f"cannot write to {self.name}: key {field.name} is ", value, advice))
            return F.when(F.unix_micros(value) % 1000 == 0, value).otherwise(too_fine)
        return value

    def encode(self, frame: DataFrame) -> DataFrame:
        return frame.select(*self._columns, F.col(RANK).alias(_WRITE_TIME))

    def create(self) -> None:
        if self._ddl:
            with self._cassandra.session() as session:
                for statement in self._ddl:
                    cassandra.run_ddl(session, statement)

    def identity(self) -> str | None:
        query = "SELECT id FROM system_schema.tables WHERE keyspace_name = %s AND table_name = %s"
        with self._cassandra.session() as session:
            return next((str(row.id) for row in session.execute(query, [self._keyspace, self._table])), None)

    def write(self, frame: DataFrame) -> None:
        options = self._cassandra.spark_options() | {"keyspace": self._keyspace, "table": self._table}
        rows = self.encode(frame).write.format("org.apache.spark.sql.cassandra").mode("append")
        rows.options(**options, writetime=_WRITE_TIME).save()


def _cql_type(data_type: T.DataType) -> str:
    if isinstance(data_type, T.DecimalType):
        return "decimal"
    if isinstance(data_type, T.TimestampNTZType):
        return "timestamp"
    return next((kind for kind, spark_type in _SPARK_TYPES.items() if spark_type == data_type), "text")
