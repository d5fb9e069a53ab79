"""A PostgreSQL table as the target: its column types, and the rows as COPY takes them."""

import io
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from twinspark.config.connections import JdbcConnection
from twinspark.config.settings import Settings
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.connectors.postgres.client import Postgres, TableColumn, quote, quote_table
from twinspark.errors import SchemaError, ServerError, UsageError
from twinspark.model.column_names import match_names
from twinspark.tools.load.columns import bind
from twinspark.tools.load.reading import BadValue, Batch
from twinspark.tools.load.scalars import ValueRules
from twinspark.tools.load.schemas import Schema, describe, is_nullable, kind, logical_kind, without_null
from twinspark.tools.load.source import SourceFile

_TIMESTAMP = {"type": "long", "logicalType": "timestamp-micros"}
_SQL_TYPES = {"int": "integer", "long": "bigint", "float": "real", "double": "double precision", "boolean": "boolean"}
_SQL_TYPES |= {"date": "date", "uuid": "uuid", "bytes": "bytea", "fixed": "bytea"}
_SQL_TYPES |= dict.fromkeys(("string", "enum", "null", "time-millis", "time-micros"), "text")
_SQL_TYPES |= dict.fromkeys(("record", "array", "map", "union"), "jsonb")
_SQL_TYPES |= dict.fromkeys(("timestamp-millis", "timestamp-micros"), "timestamp with time zone")
_SQL_TYPES |= dict.fromkeys(("local-timestamp-millis", "local-timestamp-micros"), "timestamp without time zone")
# A type that is not here, such as money or interval, might round or reinterpret a value.
_AVRO_TYPES: dict[str, dict[str, str]] = {
    "smallint": {"type": "int", "logicalType": "smallint"},
    "integer": {"type": "int"},
    "bigint": {"type": "long"},
    "real": {"type": "float"},
    "double precision": {"type": "double"},
    "numeric": {"type": "bytes", "logicalType": "decimal"},
    "boolean": {"type": "boolean"},
    "bytea": {"type": "bytes"},
    "date": {"type": "int", "logicalType": "date"},
    "uuid": {"type": "string", "logicalType": "uuid"},
    "time without time zone": {"type": "long", "logicalType": "time-micros"},
    **dict.fromkeys(("timestamp with time zone", "timestamp without time zone"), _TIMESTAMP),
    **{name: {"type": "string", "logicalType": "json"} for name in ("json", "jsonb")},
    **{name: {"type": "string"} for name in ("text", "character varying", "character", "citext", "inet")},
}
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class TableTarget:
    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        connection = settings.connection(JdbcConnection, table.connection)
        if table.name is None or not connection.is_postgres:
            raise UsageError(f"load writes to a table of PostgreSQL, not to {table} at {connection.shown}.")
        self._name, self._postgres = table.name, Postgres(connection)
        self._existing = self._postgres.columns(table.name)
        self.exists = self._existing is not None

    def prepare(self, source: SourceFile, given: Schema, rules: ValueRules) -> None:
        if self._existing and given:
            self._refuse_other_types(self._existing, given)
        table = self._existing or list(map(_new_column, (given or source.schema("row"))["fields"]))
        loaded = match_names(source.rows.fields, [column.name for column in table]).values()
        fields = [self._field(column, column.name in loaded) for column in table]
        typed_by = f'table "{self._name}"' if self._existing else "--schema" if given else None
        self.columns = bind(
            source, {"fields": fields}, rules, typed_by, "Rename or remove the column, or add it there.", self.exists
        )
        self.types = {column.name: column.type for column in table}
        definitions = (f"{quote(c.name)} {c.type}{' NOT NULL' if c.required else ''}" for c in table)
        self.changes = [] if self._existing else [f"TABLE {quote_table(self._name)} ({', '.join(definitions)})"]

    def _refuse_other_types(self, existing: list[TableColumn], given: Schema) -> None:
        """The command that made the table may be run again for the next file."""
        wanted = {column.name: column.type for column in map(_new_column, given["fields"])}
        has = {column.name: column.type for column in existing}
        matches = match_names(wanted, has)
        for name, sql_type in wanted.items():
            if (own := has.get(matches.get(name, ""), "missing")) != sql_type:
                raise SchemaError(
                    f'--schema makes "{name}" {sql_type}, but in table "{self._name}" it is {own}.\n'
                    "Leave --schema out to load with the table's own types."
                )

    def _field(self, column: TableColumn, is_loaded: bool) -> Schema:
        avro_type = self._avro_type(column.name, column.type) if is_loaded else "string"
        return {"name": column.name, "type": avro_type if column.required else ["null", avro_type]}

    def _avro_type(self, name: str, sql_type: str) -> Schema:
        base = re.sub(r"\(.*?\)", "", sql_type)
        if base in _AVRO_TYPES:
            limits = ("maxLength",) if base.startswith("character") else ("precision", "scale")
            return _AVRO_TYPES[base] | dict(zip(limits, map(int, re.findall(r"-?\d+", sql_type)), strict=False))
        with self._postgres.transaction() as cursor:
            cursor.execute(
                """SELECT typtype, format_type(typbasetype, typtypmod),
                          ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = pg_type.oid)
                   FROM pg_type WHERE oid = %s::regtype""",
                [sql_type],
            )
            ((category, base_type, labels),) = cursor.fetchall()
        if category == "d":
            return self._avro_type(name, base_type)
        if category == "e":
            return {"type": "enum", "name": name, "symbols": labels}
        raise SchemaError(
            f'column "{name}" of table "{self._name}" has the type {sql_type}, which load cannot fill exactly.\n'
            "Load into a new table, and cast from there in SQL."
        )

    def encode(self, batch: Batch) -> str:
        cells = [column.map(batch, _copy_text) for column in self.columns.values()]
        return "\n".join(map("\t".join, zip(*cells, strict=True))) + "\n"

    def write(self, batches: Iterable[str], rows: int) -> None:
        copy = f"COPY {quote_table(self._name)} ({', '.join(map(quote, self.columns))}) FROM STDIN"
        with self._postgres.transaction() as cursor:
            for change in self.changes:
                cursor.execute(f"CREATE {change}")
            copied = 0
            for text in batches:
                cursor.copy_expert(copy, io.StringIO(text), size=1024 * 1024)
                copied += cursor.rowcount
            if copied != rows:
                raise ServerError(
                    f'table "{self._name}" took {copied:,} of {rows:,} rows, so none are kept.\nCheck its triggers.'
                )


def _new_column(field: Schema) -> TableColumn:
    schema = without_null(field["type"])
    if logical_kind(schema) == "decimal":
        sql_type = describe(schema).replace("decimal", "numeric")
    else:
        sql_type = _SQL_TYPES.get(logical_kind(schema)) or _SQL_TYPES[kind(schema)]
    return TableColumn(field["name"], sql_type, required=not is_nullable(field["type"]))


def _copy_text(value: Any) -> str:
    match value:
        case None:
            return "\\N"
        case str():
            if "\0" in value:
                raise BadValue("has a NUL character, which PostgreSQL cannot store")
            return value.translate(_ESCAPES)
        case Decimal():
            return format(value, "f")
        case bytes():
            return f"\\\\x{value.hex()}"
    return str(value)
