"""A PostgreSQL table, upserted from the executors. A column holds each row's rank, and a lower one changes nothing."""

import logging
import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.clients.jdbc import Database
from twinspark.clients.postgres import Postgres, TableColumn, quote, quote_table
from twinspark.errors import DataError, SchemaError
from twinspark.expressions import failure, is_nested, sentence
from twinspark.pipeline import JdbcTable
from twinspark.sinks.writer import SAMPLED_ROWS, Output, Writer
from twinspark.tracking import RANK

log = logging.getLogger(__name__)
RANK_COLUMN = "twinspark_rank"
_SPARK_TYPES: dict[str, T.DataType] = {
    "boolean": T.BooleanType(),
    "smallint": T.ShortType(),
    "integer": T.IntegerType(),
    "bigint": T.LongType(),
    "real": T.FloatType(),
    "double precision": T.DoubleType(),
    "bytea": T.BinaryType(),
    "date": T.DateType(),
    "timestamp with time zone": T.TimestampType(),
    "timestamp without time zone": T.TimestampNTZType(),
}


class PostgresWriter(Writer):
    forbids_nul = True

    def __init__(self, table: JdbcTable, database: Database) -> None:
        self.name = str(table)
        self._table = quote_table(str(table.name))
        self._batchsize = table.batchsize
        self._database = database
        self._postgres = Postgres(database.connection)
        self._existing = self._postgres.columns(str(table.name))
        self._unique_keys = self._postgres.unique_keys(str(table.name))
        self.existing_key = tuple(self._unique_keys[0]) if self._unique_keys else ()
        self._ddl: list[str] = []

    def check(self, output: Output) -> list[str]:
        columns = self._existing or [
            TableColumn(f.name, _postgres_type(f.dataType), False) for f in output.schema.fields
        ]
        types = {column.name: column.type for column in columns}
        names = self.match_names(output.schema.names, types, "Add it with ALTER TABLE, or rename or drop it.")
        key = [names[name] for name in output.key]
        if self._existing is None:
            definitions = ", ".join(f"{quote(name)} {kind}" for name, kind in (types | {RANK_COLUMN: "bigint"}).items())
            primary_key = ", ".join(map(quote, key))
            self._ddl = [f"CREATE TABLE IF NOT EXISTS {self._table} ({definitions}, PRIMARY KEY ({primary_key}))"]
        else:
            self._check_existing(self._existing, key, {*names.values(), RANK_COLUMN}, output)
        self._key_positions = [output.schema.names.index(name) for name in output.key]
        self._values = [self._as_text(f, types[names[f.name]], f.name in output.key) for f in output.schema.fields]
        self._statement = self._upsert([*names.values(), RANK_COLUMN], key)
        return self._ddl

    def _check_existing(self, columns: list[TableColumn], key: list[str], written: set[str], output: Output) -> None:
        self.refuse_other_key(key, self._unique_keys)
        if lacking := [column.name for column in columns if column.required and column.name not in written]:
            raise SchemaError(f"{self.name} requires {', '.join(lacking)}, which the rows lack.")
        if caseless := [column.name for column in columns if column.name in key and column.type == "citext"]:
            log.warning(
                "keys of %s that differ only in case overwrite each other, as %s is citext.", self.name, caseless[0]
            )
        if all(column.name != RANK_COLUMN for column in columns):
            self._ddl = [f"ALTER TABLE {self._table} ADD COLUMN IF NOT EXISTS {RANK_COLUMN} bigint"]
        elif output.is_growing_total:  # nothing else can be masked here, as only twinspark writes ranks
            with self._postgres.transaction() as cursor:
                cursor.execute(f"SELECT {RANK_COLUMN} FROM {self._table} LIMIT {SAMPLED_ROWS}")
                self.warn_of_masking_rows(output, [rank for (rank,) in cursor if rank])

    def _upsert(self, names: list[str], key: list[str]) -> str:
        updates = ", ".join(f"{quote(name)} = excluded.{quote(name)}" for name in names if name not in key)
        return (
            f"INSERT INTO {self._table} AS stored ({', '.join(map(quote, names))}) "
            f"VALUES ({', '.join('?' * len(names))}) "
            f"ON CONFLICT ({', '.join(map(quote, key))}) DO UPDATE SET {updates} "
            f"WHERE stored.{RANK_COLUMN} IS NULL OR stored.{RANK_COLUMN} < excluded.{RANK_COLUMN}"
        )

    def _as_text(self, field: T.StructField, kind: str, is_key: bool) -> Column:
        """Text leaves the driver nothing to convert by the host's time zone."""
        wanted = _spark_type(kind, field.dataType)
        value = self.fitted(field, wanted, kind, is_key)
        if is_key and (merges := _merging_rule(kind, value)) is not None:
            loss = sentence(
                f'cannot write to {self.name}: key {field.name} is "', value, f'", which {kind} would change.'
            )
            value = F.when(merges, failure(DataError, loss)).otherwise(value)
        if isinstance(wanted, T.BinaryType):
            return F.concat(F.lit("\\x"), F.hex(value))
        if isinstance(wanted, T.TimestampType):
            return F.concat(value.cast("string"), F.lit("+00"))
        return value.cast("string")

    def encode(self, frame: DataFrame) -> DataFrame:
        values = [*self._values, F.col(RANK).cast("string")]
        return frame.select(*(value.alias(f"c{index}") for index, value in enumerate(values)))

    def create(self) -> None:
        for statement in self._ddl:
            with self._postgres.transaction() as cursor:
                cursor.execute(statement)

    def identity(self) -> str | None:
        with self._postgres.transaction() as cursor:
            cursor.execute("SELECT current_database() || ':' || to_regclass(%s)::oid", [self._table])
            [(identity,)] = cursor.fetchall()
        return None if identity is None else str(identity)

    def write(self, frame: DataFrame) -> None:
        # Writers that lock rows in one order cannot deadlock.
        rows = self.encode(frame).sortWithinPartitions(*(f"c{position}" for position in self._key_positions))
        options = self._database.spark_options() | {"statement": self._statement, "batchsize": str(self._batchsize)}
        rows.write.format("twinspark.upsert.StatementSink").options(**options).mode("append").save()


def _merging_rule(kind: str, value: Column) -> Column | None:
    """True for a key that the column would store as another, which could then take the other's row."""
    if kind.startswith("character") and "(" in kind:
        return value.endswith(" ") & (F.length(value) > (int(re.findall(r"\d+", kind)[0]) if "varying" in kind else 0))
    if digits := re.match(r"timestamp\((\d)\)", kind):
        return F.unix_micros(value.cast("timestamp")) % F.lit(10 ** (6 - int(digits[1]))) != 0
    return None


def _postgres_type(data_type: T.DataType) -> str:
    if isinstance(data_type, T.DecimalType):
        return "numeric"
    if isinstance(data_type, T.ByteType):
        return "smallint"
    other = "jsonb" if is_nested(data_type) else "text"
    return next((kind for kind, spark_type in _SPARK_TYPES.items() if spark_type == data_type), other)


def _spark_type(kind: str, have: T.DataType) -> T.DataType:
    if bounded := re.fullmatch(r"numeric\((\d+),(\d+)\)", kind):
        return T.DecimalType(min(int(bounded[1]), 38), min(int(bounded[2]), 38))
    if kind == "money":
        return T.DecimalType(19, 2)
    if kind == "numeric":
        return have if isinstance(have, T.NumericType) else T.DecimalType(38, 18)
    # The server parses any other type, such as uuid or an enum, from text.
    return _SPARK_TYPES.get(re.sub(r"\(\d\)", "", kind), T.StringType())
