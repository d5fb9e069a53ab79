"""A Cassandra table. A row's rank is its write timestamp, so Cassandra itself picks the winner."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from cassandra import Unauthorized
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.query import tuple_factory
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.config.connections import CassandraConnection
from twinspark.config.settings import Settings
from twinspark.connectors.cassandra import client as cassandra
from twinspark.connectors.cassandra import failures  # noqa: F401
from twinspark.connectors.cassandra.client import Cassandra, TableSchema, quote
from twinspark.connectors.cassandra.table import CassandraTable
from twinspark.connectors.cassandra.types import SPARK_TYPES, as_held, cql_type, parts_of
from twinspark.connectors.fitting import FittingWriter
from twinspark.connectors.unlocked import outwaiting_rivals
from twinspark.errors import DataError, SchemaError
from twinspark.model.claims import Claims, claims_in, with_claims
from twinspark.model.sink import RANK, StoredRow
from twinspark.spark.expressions import column, failure, text_of
from twinspark.spark.watchdog import given_up_while_failing

_WRITE_TIME = "twinspark_write_time"
_MAX_KEY_BYTES = 65_535
_KEYS_IN_A_QUERY = 20  # more would meet the guardrail of some hosted clusters
_QUERIES_WORTH_A_SCAN = 5000
_SCANNED_FOR_ONE_QUERY = 10  # so many rows of a scan cost less than a query


class CassandraWriter(FittingWriter):
    rows_in_a_lookup = 200_000
    remembers_deletes = True

    def __init__(self, table: CassandraTable, settings: Settings) -> None:
        super().__init__(table, table.key, table.connection)
        self._keyspace, self._table = table.name.split(".")
        self._settings = settings
        self._ddl: list[str] = []

    def connect(self) -> None:
        self._cassandra = Cassandra(self._settings.connection(CassandraConnection, self.connection))
        with self._cassandra.session() as session:
            self._existing = self._find_table(session)
            if not cassandra.has_keyspace(session, self._keyspace):
                self._ddl = [cassandra.keyspace_ddl(session, self._keyspace, self._cassandra.connection.replication)]
            self._user_types = cassandra.user_types(session, self._keyspace) if self._existing else {}
            self._may_read = self._existing is None or self._can_select(session)
            self._once_dropped = cassandra.dropped_columns(session, self._keyspace, self._table)
            self.writers = claims_in(cassandra.comment_of(session, self._keyspace, self._table))
        self.is_new = self._existing is None
        self.existing_key = tuple(self._existing.key) if self._existing else ()

    def reject_reason(self, name: str, value: Column, kind: T.DataType, is_key: bool) -> Column | None:
        if is_key and isinstance(kind, T.TimestampType | T.TimestampNTZType):
            reason = text_of(f"key {name} is ", value, ", finer than Cassandra's milliseconds")
            return F.when(F.unix_micros(value.cast("timestamp")) % 1000 != 0, reason)
        if is_key and isinstance(kind, T.StringType | T.BinaryType):
            size = F.octet_length(value)
            reason = text_of(f"key {name} has ", size, f" bytes, and Cassandra's limit is {_MAX_KEY_BYTES:,}")
            return F.when(size > _MAX_KEY_BYTES, reason)
        return None

    @property
    def _quoted_name(self) -> str:
        return f"{quote(self._keyspace)}.{quote(self._table)}"

    def _find_table(self, session: Any) -> TableSchema | None:
        self._keyspace, self._table, schema = cassandra.find_table(session, self._keyspace, self._table)
        return schema

    def _can_select(self, session: Any) -> bool:
        try:
            session.execute(f"SELECT * FROM {self._quoted_name} LIMIT 1")
        except Unauthorized:  # a user who may write need not be allowed to read
            return False
        return True

    def check(self) -> list[str]:
        output = self.output
        for name in output.schema.names:
            if '"' in name:  # the connector would put it into CQL unescaped
                raise SchemaError(
                    f"Spark cannot write the column {name} to Cassandra, because of its quote.\nRename it."
                )
        schema = self._existing or TableSchema(
            {f.name: cql_type(f.dataType) for f in output.schema.fields}, list(output.key)
        )
        if self._existing is None:
            definitions = ", ".join(f"{quote(name)} {kind}" for name, kind in schema.types.items())
            key = ", ".join(map(quote, schema.key))
            self._ddl.append(f"CREATE TABLE IF NOT EXISTS {self._quoted_name} ({definitions}, PRIMARY KEY ({key}))")
        names = self.match_names(output.schema.names, schema.types, "Add it with ALTER TABLE, or rename or drop it.")
        self.refuse_other_key([names[name] for name in output.key], [schema.key])
        self._columns = [self._fit(f, schema.types[names[f.name]]).alias(names[f.name]) for f in output.schema.fields]
        self._types = {name: schema.types[name] for name in names.values()}
        self._names, self._primary_key = names, schema.key
        if (output.is_provisional or output.has_windows) and (again := sorted(self._once_dropped & {*names.values()})):
            raise SchemaError(
                f'the column "{again[0]}" of {self.name} was once dropped. Cassandra hides whatever is written to it '
                "with an earlier timestamp, even after TRUNCATE, and totals and a stream's rows are backdated.\n"
                "Use a column of another name, or drop the table."
            )
        return self._ddl

    def _fit(self, field: T.StructField, kind: str) -> Column:
        if kind == "counter":
            raise SchemaError(
                f'"{field.name}" is a counter in {self.name}. It can only be added to, so a repeated write would '
                "count twice.\nWrite to a table with a bigint column."
            )
        if kind.startswith("list<"):
            raise SchemaError(
                f'"{field.name}" is a list that is not frozen in {self.name}, so a write that is repeated would leave '
                f"its items there twice.\nWrite to a column of the type frozen<{kind}>."
            )
        if parts_of(kind)[0] in ("list", "set", "map", *self._user_types):
            if field.name in self.output.key:
                raise SchemaError(f'the key "{field.name}" is {kind} in {self.name}.\nKey the table by plain values.')
            return self._nested(field, column(field.name), kind)
        wanted = _spark_type(kind, field.dataType)
        is_key = field.name in self.output.key
        value = self.fitted(field, wanted, kind, is_key)
        # For the rows that are no records any more, and so could not be rejected.
        reason = self.reject_reason(field.name, value, wanted or field.dataType, is_key)
        if reason is None:
            return value
        refusal = failure(DataError, F.concat(F.lit(f"cannot write to {self.name}: "), reason))
        return F.when(reason.isNotNull(), refusal).otherwise(value)

    def _nested(self, field: T.StructField, value: Column, kind: str) -> Column:
        """A collection or a user-defined type, with each of its values fitted as a column would be."""
        (name, parts), have = parts_of(kind), field.dataType

        def inner(own: T.DataType, part: str) -> Callable[[Column], Column]:
            return lambda each: self._nested(T.StructField(field.name, own), each, part)

        def not_null(each: Column) -> Column:
            why = f"cannot write to {self.name}: {field.name} holds a null, and Cassandra's collections cannot."
            return F.coalesce(each, failure(DataError, F.lit(why)))

        if name in ("list", "set") and isinstance(have, T.ArrayType):
            return F.transform(value, lambda each: not_null(inner(have.elementType, parts[0])(each)))
        if name == "map" and isinstance(have, T.MapType):
            keyed = F.transform_keys(value, lambda key, _: inner(have.keyType, parts[0])(key))
            return F.transform_values(keyed, lambda _, each: not_null(inner(have.valueType, parts[1])(each)))
        if name in self._user_types and isinstance(have, T.StructType):
            fields = self._user_types[name]
            given = {
                theirs: ours for ours, theirs in self.match_names(have.names, fields, f"These are of {name}.").items()
            }
            values = (
                inner(have[given[each]].dataType, part)(value[given[each]])
                if each in given
                else F.lit(None).cast("string")
                for each, part in fields.items()
            )
            return F.when(
                value.isNotNull(), F.struct(*(each.alias(own) for each, own in zip(values, fields, strict=True)))
            )
        return self.fitted(field, _spark_type(name, have), kind, is_key=False, value=value)

    def encode(self, frame: DataFrame) -> DataFrame:
        return frame.select(*self._columns, F.col(RANK).alias(_WRITE_TIME))

    def create(self) -> None:
        if self._ddl:
            with self._cassandra.session() as session:
                for statement in self._ddl:
                    cassandra.run_ddl(session, statement)

    def read_claims(self) -> Claims:
        with self._cassandra.session() as session:
            return claims_in(cassandra.comment_of(session, self._keyspace, self._table))

    def change_claims(self, change: Callable[[Claims], Claims]) -> bool:
        with self._cassandra.session() as session, outwaiting_rivals():
            before = cassandra.comment_of(session, self._keyspace, self._table)
            quoted = session.encoder.cql_encode_all_types(with_claims(before, change(claims_in(before))))
            try:
                cassandra.run_ddl(session, f"ALTER TABLE {self._quoted_name} WITH comment = {quoted}")
            except Unauthorized:
                return False
        return True

    def identity(self) -> str | None:
        query = "SELECT id FROM system_schema.tables WHERE keyspace_name = %s AND table_name = %s"
        with self._cassandra.session() as session:
            return next((str(row.id) for row in session.execute(query, [self._keyspace, self._table])), None)

    def write(self, frame: DataFrame) -> None:
        options = self._cassandra.spark_options() | {"keyspace": self._keyspace, "table": self._table}
        rows = self.encode(frame).write.format("org.apache.spark.sql.cassandra").mode("append")
        # The connector sends a write again without end while no node is up, or while they are overloaded.
        with given_up_while_failing(frame.sparkSession, self.identity):
            rows.options(**options, writetime=_WRITE_TIME).save()

    def as_stored(self, encoded: Sequence[dict[str, Any]]) -> list[StoredRow]:
        return [self._row([row[name] for name in self._types], row[_WRITE_TIME]) for row in encoded]

    def _row(self, values: Iterable[Any], rank: int | None) -> StoredRow:
        held = {
            name: as_held(value, kind, self._user_types)
            for name, value, kind in zip(self._names, values, self._types.values(), strict=True)
        }
        return StoredRow(tuple(held[name] for name in self.output.key), held, rank)

    def stored_rows(self, among: Sequence[StoredRow] | None = None) -> Iterable[StoredRow] | None:
        return self._read(among) if self._may_read else None

    @property
    def _times(self) -> list[str]:
        """The write time of each column that has one."""
        values = ((name, kind) for name, kind in self._types.items() if name not in self._primary_key)
        return [f"WRITETIME({quote(n)})" for n, kind in values if cassandra.has_one_write_time(kind, self._user_types)]

    def count_rows_ranked(self, ranks: Collection[int], expected: int) -> int | None:
        if not (self._may_read and self._times):
            return None
        with self._cassandra.session() as session:
            session.cluster.profile_manager.default.row_factory = tuple_factory
            scan = iter(session.execute(f"SELECT {', '.join(self._times)} FROM {self._quoted_name}"))
            found = Counter(itertools.islice(scan, expected * _SCANNED_FOR_ONE_QUERY))
            if next(scan, None) is not None:
                return None
        return sum(count for times, count in found.items() if max(filter(None, times), default=None) in ranks)

    def _read(self, among: Sequence[StoredRow] | None) -> Iterator[StoredRow]:
        width = len(self._types)
        times = self._times
        query = f"SELECT {', '.join([*map(quote, self._types), *times])} FROM {self._quoted_name}"
        with self._cassandra.session() as session:
            if self._find_table(session) is None:
                return
            session.cluster.profile_manager.default.row_factory = tuple_factory

            def stored(found: Iterable[tuple[Any, ...]]) -> Iterator[StoredRow]:
                return (self._row(row[:width], max(filter(None, row[width:]), default=None)) for row in found)

            if among is None:
                yield from stored(session.execute(query))
                return
            lookups = self._lookups(among)
            if len(lookups) >= _QUERIES_WORTH_A_SCAN:
                # The table's size is not known, so a scan that outlasts the queries is given up.
                wanted, scan = {row.key for row in among}, stored(session.execute(query))
                seen = itertools.islice(scan, len(lookups) * _SCANNED_FOR_ONE_QUERY)
                found = [row for row in seen if row.key in wanted]
                if next(scan, None) is None:
                    yield from found
                    return
            yield from stored(self._look_up(session, query, lookups))

    def delete(self, rows: Sequence[StoredRow]) -> None:
        """A tombstone has the row's own rank. One stamped now would hide a growing total for 20 years."""
        conditions = " AND ".join(f"{quote(name)} = ?" for name in self._primary_key)
        with self._cassandra.session() as session:
            statement = session.prepare(f"DELETE FROM {self._quoted_name} USING TIMESTAMP ? WHERE {conditions}")
            execute_concurrent_with_args(
                session,
                statement,
                [(row.deleted_at or row.rank, *self._key_in_table_order(row)) for row in rows],
                concurrency=16,
            )

    def empty(self) -> None:
        with self._cassandra.session() as session:
            cassandra.run_ddl(session, f"TRUNCATE {self._quoted_name}")

    def _lookups(self, rows: Sequence[StoredRow]) -> list[tuple[Any, ...]]:
        """The parameters of each query. Keys that differ only in their last part share one."""
        groups = defaultdict(list)
        for *prefix, rest in map(self._key_in_table_order, rows):
            groups[tuple(prefix)].append(rest)
        return [
            (*prefix, rest[start : start + _KEYS_IN_A_QUERY])
            for prefix, rest in groups.items()
            for start in range(0, len(rest), _KEYS_IN_A_QUERY)
        ]

    def _look_up(self, session: Any, query: str, lookups: list[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        *leading, last = self._primary_key
        conditions = [*(f"{quote(name)} = ?" for name in leading), f"{quote(last)} IN ?"]
        statement = session.prepare(f"{query} WHERE {' AND '.join(conditions)}")
        for start in range(0, len(lookups), _QUERIES_WORTH_A_SCAN):  # the driver holds all the answers at once
            part = lookups[start : start + _QUERIES_WORTH_A_SCAN]
            for _, found in execute_concurrent_with_args(session, statement, part, concurrency=16):
                yield from found

    def _key_in_table_order(self, row: StoredRow) -> list[Any]:
        key = {self._names[name]: part for name, part in zip(self.output.key, row.key, strict=True)}
        return [key[name] for name in self._primary_key]


def _spark_type(kind: str, have: T.DataType) -> T.DataType | None:
    if kind == "decimal":  # it holds any number
        return have if isinstance(have, T.FractionalType) else T.DecimalType(38, 0)
    return SPARK_TYPES.get(kind)
