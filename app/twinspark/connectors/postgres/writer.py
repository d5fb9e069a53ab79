"""A PostgreSQL table, upserted from the executors. A column holds each row's rank, and a lower one changes nothing."""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from psycopg2.errors import InsufficientPrivilege
from psycopg2.extensions import cursor as Cursor
from psycopg2.extras import execute_values, register_default_json, register_default_jsonb
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.config.connections import JdbcConnection
from twinspark.config.settings import Settings
from twinspark.connectors.fitting import FittingWriter
from twinspark.connectors.jdbc import failures  # noqa: F401
from twinspark.connectors.jdbc.client import Database
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.connectors.postgres.client import Postgres, TableColumn, quote, quote_table
from twinspark.errors import DataError, SchemaError
from twinspark.model.claims import Claims, claims_in, with_claims
from twinspark.model.rank import RANK_COLUMN
from twinspark.model.sink import RANK, StoredRow
from twinspark.spark.expressions import failure, is_nested, text_of, to_json

_NUL_IN_JSON = r"(?<!\\)(\\\\)*\\u0000"
_SCANNED_FOR_ONE_LOOKUP = 100
_SURELY_INDEXED_BYTES = 2500  # an index entry takes 2,704 at most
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


class PostgresWriter(FittingWriter):
    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        super().__init__(table, table.key, table.connection)
        self._name, self._table = str(table.name), quote_table(str(table.name))
        self._batchsize, self._settings = table.batchsize, settings
        self._ddl: list[str] = []

    def connect(self) -> None:
        self._database = Database(self._settings.connection(JdbcConnection, self.connection))
        self._postgres = Postgres(self._database.connection)
        self._existing = self._postgres.columns(self._name)
        self._unique_keys = self._postgres.unique_keys(self._name)
        self.existing_key = tuple(self._unique_keys[0]) if self._unique_keys else ()
        self.is_new, self.writers = self._existing is None, self.read_claims()

    def _comment(self, cursor: Cursor) -> str | None:
        """That of twinspark's own column."""
        query = """SELECT col_description(attrelid, attnum) FROM pg_attribute
                   WHERE attrelid = to_regclass(%s) AND attname = %s"""
        cursor.execute(query, [self._table, RANK_COLUMN])
        return next((comment for (comment,) in cursor), None)

    def read_claims(self) -> Claims:
        with self._postgres.transaction() as cursor:
            return claims_in(self._comment(cursor))

    def change_claims(self, change: Callable[[Claims], Claims]) -> bool:
        with self._postgres.transaction() as cursor:
            try:
                cursor.execute("SET LOCAL lock_timeout = '60s'")
                # The lock that COMMENT takes anyway. It holds up neither readers nor writers of rows.
                cursor.execute(f"LOCK TABLE ONLY {self._table} IN SHARE UPDATE EXCLUSIVE MODE")
                before = self._comment(cursor)
                statement = f"COMMENT ON COLUMN {self._table.replace('%', '%%')}.{RANK_COLUMN} IS %s"
                cursor.execute(statement, [with_claims(before, change(claims_in(before)))])
            except InsufficientPrivilege:
                return False
        return True

    def reject_reason(self, name: str, value: Column, kind: T.DataType, is_key: bool) -> Column | None:
        if not (isinstance(kind, T.StringType) or is_nested(kind)):
            return None
        has_nul = to_json(value).rlike(_NUL_IN_JSON) if is_nested(kind) else value.contains("\0")
        return F.when(has_nul, f"{name} holds a NUL character, which PostgreSQL cannot store")

    def check(self) -> list[str]:
        output = self.output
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
            self._check_existing(self._existing, key, {*names.values(), RANK_COLUMN})
        self._key_positions = [output.schema.names.index(name) for name in output.key]
        self._values = [self._as_text(f, types[names[f.name]], f.name in output.key) for f in output.schema.fields]
        self._types = {name: types[name] for name in names.values()}
        self._statement = self._upsert([*names.values(), RANK_COLUMN], key)
        return self._ddl

    def _check_existing(self, columns: list[TableColumn], key: list[str], written: set[str]) -> None:
        self.refuse_other_key(key, self._unique_keys)
        if lacking := [column.name for column in columns if column.required and column.name not in written]:
            raise SchemaError(f"{self.name} requires {', '.join(lacking)}, which the rows lack.")
        if caseless := [column.name for column in columns if column.name in key and column.type == "citext"]:
            raise SchemaError(
                f'the key "{caseless[0]}" is citext in {self.name}, so keys that differ only in case would overwrite '
                "each other.\nMake it a text column, and use steps.lower or steps.upper."
            )
        if all(column.name != RANK_COLUMN for column in columns):
            self._ddl = [f"ALTER TABLE {self._table} ADD COLUMN IF NOT EXISTS {RANK_COLUMN} bigint"]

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
            loss = text_of(
                f'cannot write to {self.name}: key {field.name} is "', value, f'", which {kind} would change.'
            )
            value = F.when(merges, failure(DataError, loss)).otherwise(value)
        if isinstance(wanted, T.DateType | T.TimestampType | T.TimestampNTZType):
            advice = ", and only the years 1 to 9999 can be written."
            outside = failure(DataError, text_of(f"cannot write to {self.name}: {field.name} is ", value, advice))
            value = F.when(~F.year(value).between(1, 9999), outside).otherwise(value)
        if isinstance(wanted, T.BinaryType):
            return F.concat(F.lit("\\x"), F.hex(value))
        if isinstance(wanted, T.TimestampType):
            return F.concat(value.cast("string"), F.lit("+00"))
        return value.cast("string")

    def encode(self, frame: DataFrame) -> DataFrame:
        values = [*self._values, F.col(RANK).cast("string")]
        return frame.select(*(value.alias(f"c{index}") for index, value in enumerate(values)))

    def validate(self, frame: DataFrame) -> None:
        """Whether a long key fits an index depends on how well it compresses, so the server is asked."""
        rows = self.encode(frame)
        key = [F.col(f"c{position}") for position in self._key_positions]
        is_long = F.octet_length(F.concat(*key)) > _SURELY_INDEXED_BYTES
        # Hashing every column has them all evaluated, in the same pass.
        measures = rows.agg(F.max(F.hash(*rows.columns)), F.count_if(is_long))
        if not measures.collect()[0][1]:
            return
        names = ", ".join(f"c{position}" for position in self._key_positions)
        with self._postgres.transaction() as cursor:
            definitions = f"{names.replace(',', ' text,')} text, PRIMARY KEY ({names})"
            cursor.execute(f"CREATE TEMP TABLE long_keys ({definitions}) ON COMMIT DROP")
            execute_values(
                cursor, "INSERT INTO long_keys VALUES %s", rows.where(is_long).select(*key).distinct().toLocalIterator()
            )

    def as_stored(self, encoded: Sequence[dict[str, Any]]) -> list[StoredRow]:
        """The server parses the text, just as it does in a write."""
        kinds = [*self._types.values(), "bigint"]
        values = ", ".join(f"(given ->> 'c{index}')::{kind}" for index, kind in enumerate(kinds)).replace("%", "%%")
        return list(self._select(f"SELECT {values} FROM json_array_elements(%s) AS given", json.dumps(encoded)))

    def stored_rows(self, among: Sequence[StoredRow] | None = None) -> Iterable[StoredRow] | None:
        existing = {column.name for column in self._postgres.columns(self._name) or ()}
        if not existing:
            return []
        names = ", ".join(quote(name) if name in existing else "NULL" for name in [*self._types, RANK_COLUMN])
        query = f"SELECT {names} FROM {self._table}".replace("%", "%%")
        with self._postgres.transaction() as cursor:
            cursor.execute("SELECT has_any_column_privilege(%s, 'SELECT')", [self._table])
            if cursor.fetchall() != [(True,)]:
                return None
        if among is None:
            return self._select(f"{query} WHERE %s", True)
        return self._select(f"{query} WHERE {self._has_key_among()}", self._as_json(row.key for row in among))

    def count_rows_ranked(self, ranks: Collection[int], expected: int) -> int | None:
        with self._postgres.transaction() as cursor:
            # A scan of a far larger table would cost more than looking the rows up.
            cursor.execute("SELECT reltuples FROM pg_class WHERE oid = to_regclass(%s)", [self._table])
            if cursor.fetchall()[0][0] > expected * _SCANNED_FOR_ONE_LOOKUP:
                return None
            table = self._table.replace("%", "%%")
            cursor.execute(f"SELECT count(*) FROM {table} WHERE {RANK_COLUMN} = ANY(%s)", [list(ranks)])
            return int(cursor.fetchall()[0][0])

    def delete(self, rows: Sequence[StoredRow]) -> None:
        is_unchanged = f"{RANK_COLUMN} IS NOT DISTINCT FROM %s"
        statement = f"DELETE FROM {self._table.replace('%', '%%')} WHERE {self._has_key_among()} AND {is_unchanged}"
        with self._postgres.transaction() as cursor:
            for rank, same in itertools.groupby(sorted(rows, key=lambda row: row.rank or 0), lambda row: row.rank):
                cursor.execute(statement, [self._as_json(row.key for row in same), rank])

    def _has_key_among(self) -> str:
        key = [list(self._types.items())[position] for position in self._key_positions]
        given = ", ".join(f"(given ->> {index})::{kind}" for index, (_, kind) in enumerate(key))
        names = ", ".join(quote(name) for name, _ in key)
        return f"({names}) IN (SELECT {given} FROM json_array_elements(".replace("%", "%%") + "%s) AS given)"

    @staticmethod
    def _as_json(keys: Iterable[Sequence[Any]]) -> str:
        return json.dumps(list(keys), default=lambda part: f"\\x{part.hex()}" if isinstance(part, bytes) else str(part))

    def _select(self, query: str, parameter: Any) -> Iterator[StoredRow]:
        """The query gives the output's columns, and then the rank."""
        with self._postgres.transaction() as cursor, cursor.connection.cursor("rows") as rows:
            # JSON stays text, as a key must be hashable and its numbers exact.
            register_default_json(rows, loads=str)
            register_default_jsonb(rows, loads=str)
            rows.execute(query, [parameter])
            for *values, rank in rows:
                values = [bytes(value) if isinstance(value, memoryview) else value for value in values]
                key = tuple(values[position] for position in self._key_positions)
                yield StoredRow(key, dict(zip(self.output.schema.names, values, strict=True)), rank)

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
