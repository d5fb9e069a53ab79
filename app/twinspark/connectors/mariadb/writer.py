"""A MariaDB or MySQL table. A column holds each row's rank, and a lower one changes nothing.

That column's comment has the formats Table id 1, which is the line `twinspark-table/1 ID`, and Writers 2.
"""

import re
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.config.connections import JdbcConnection
from twinspark.config.settings import Settings
from twinspark.connectors.appending import refuse_part, refuse_second_run
from twinspark.connectors.frame_writer import FrameWriter
from twinspark.connectors.jdbc.client import Database
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.connectors.mariadb.client import MariaDbTable, comment, literal
from twinspark.connectors.mariadb.types import TableColumn, as_text, fetched, from_text, parsed
from twinspark.errors import DataError, DuplicateKeyError
from twinspark.model.claims import Claims, claims_in, with_claims
from twinspark.model.rank import RANK_COLUMN
from twinspark.model.sink import StoredRow
from twinspark.spark.causes import causes_of
from twinspark.spark.errors import translated_errors
from twinspark.spark.expressions import column, failure, text_of
from twinspark.spark.session import current_spark

_RANK = T.StructField(RANK_COLUMN, T.LongType())
_ANOTHER_KEY = "twinspark-another-key"


class MariaDbWriter(FrameWriter):
    def __init__(self, table: JdbcTable, settings: Settings) -> None:
        super().__init__(table, table.key, table.connection)
        self._given, self._settings = table, settings

    def connect(self) -> None:
        self.spark = current_spark(self._settings)
        database = Database(self._settings.connection(JdbcConnection, self.connection))
        self._table = MariaDbTable(self.spark, database, str(self._given.name))
        self.writers = claims_in(self._look())
        self.is_new = not self._there
        self._unique_keys = [] if self.is_new else self._table.unique_keys()
        # The rows need not have a column that the server numbers.
        own = (key for key in self._unique_keys if not any(self._there[name].is_numbered for name in key))
        self.existing_key = tuple(next(own, ()))
        self._lacks_key = not (self.is_new or self.key or self.existing_key)
        self.mode = "appends" if self._lacks_key else "upserts"

    def _look(self) -> str:
        """Finds which columns are there now, and returns the comment of twinspark's own."""
        self._there = {each.name: each for each in self._table.columns()}
        return self._there[RANK_COLUMN].comment if RANK_COLUMN in self._there else ""

    def check(self) -> list[str]:
        given = {each.name.lower(): each for each in self.output.schema}
        if self._lacks_key:  # unless the rows bring their own numbers
            found = next((key for key in self._unique_keys if all(name.lower() in given for name in key)), ())
            self.output = replace(self.output, key=tuple(given[name.lower()].name for name in found))
        output = self.output
        refuse_part(self)
        key, known = [output.schema[name] for name in output.key], set(map(str.lower, self._there))
        self._columns = {name: each for name, each in self._there.items() if name != RANK_COLUMN}
        if not self._there or output.evolve_schema:
            self._columns |= {f.name: TableColumn.new(f, key) for f in output.schema if f.name.lower() not in known}
        types = {name: each.dataType for name, each in given.items()}
        self.fit_to(
            T.StructType([T.StructField(n, each.spark_type(types.get(n.lower()))) for n, each in self._columns.items()])
        )
        required = (name for name, each in self._columns.items() if each.required)
        self.refuse_lacking_columns(required, "the table requires.\nDerive it in a step.")
        if self._there and key:
            self.refuse_other_key(self.stored_key, self._unique_keys)
        self.values = [self._value(each) for each in output.schema]
        return self._ddl()

    def _value(self, field: T.StructField) -> Column:
        held = self._columns[self.names[field.name]]
        kind = self.schema[held.name].dataType
        field = T.StructField(field.name, kind) if isinstance(field.dataType, T.NullType) else field
        checked = value = self.fitted(field, kind, held.type, field.name in self.output.key).cast(kind)
        loss = text_of(f"cannot write to {self.name}: {field.name} is ", value, f", which {held.type} cannot hold.")
        for misfit in held.misfits(value):
            checked = F.when(misfit, failure(DataError, loss)).otherwise(checked)
        return checked.alias(held.name)

    def _ddl(self) -> list[str]:
        table, wanted = self._table, {name: each.definition for name, each in self._columns.items()}
        if self.stored_key:
            wanted[RANK_COLUMN] = f"bigint {comment(f'twinspark-table/1 {uuid.uuid4().hex}')}"
        lacking = [f"{table.quote(name)} {kind}" for name, kind in wanted.items() if name not in self._there]
        if self._there:
            return [f"ALTER TABLE {table.name} ADD COLUMN {each}" for each in lacking]
        key = [f"PRIMARY KEY ({self._listed(self.stored_key)})"] if self.stored_key else []
        return [f"CREATE TABLE IF NOT EXISTS {table.name} ({', '.join(lacking + key)})"]

    def _listed(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._table.quote, names))

    def create(self) -> None:
        if self._ddl():
            self._look()  # another run may have been first
            for statement in self._ddl():
                self._table.run(statement)
            self._look()

    def read_claims(self) -> Claims:
        """A table with no key has no column of twinspark's, and so no list."""
        return claims_in(self._look()) if self.stored_key else super().read_claims()

    def change_claims(self, change: Callable[[Claims], Claims]) -> bool:
        if not self.stored_key:
            return super().change_claims(change)
        before = self._look()
        return self._table.replace_comment(
            RANK_COLUMN, "bigint", before, with_claims(before, change(claims_in(before)))
        )

    def identity(self) -> str | None:
        found = re.search(r"^twinspark-table/1 (\w+)$", self._look(), re.MULTILINE)
        return found[1] if found else None

    def validate(self, frame: DataFrame) -> None:
        if not self.stored_key and self._there:
            has_rows = not self._table.select(["1"], f"{self._table.name} LIMIT 1").isEmpty()
            refuse_second_run(self, has_rows, f"TRUNCATE TABLE {self._table.name}", may_have_key=True)
        super().validate(frame)

    def _type(self, name: str) -> T.DataType:
        return _RANK.dataType if name == RANK_COLUMN else self.schema[name].dataType

    def _texts(self, rows: DataFrame, names: Sequence[str]) -> DataFrame:
        return rows.select(*(as_text(column(n), self._type(n)).alias(f"c{index}") for index, n in enumerate(names)))

    def _has(self, name: str) -> str:
        return f"{self._table.quote(name)} <=> {parsed('?', self._type(name))}"

    def write(self, frame: DataFrame) -> None:
        table, key, rows = self._table, self.stored_key, self.ranked_rows(frame)
        names = [*self.names.values(), *([RANK_COLUMN] if key else [])]
        parameters = ", ".join(parsed("?", self._type(name)) for name in names)
        insert = f"INSERT INTO {table.name} ({self._listed(names)}) VALUES ({parameters})"
        if not key:  # one transaction, so that a failed run appends nothing
            table.run_for_each(self._texts(rows, names).coalesce(1), insert, self._given.batchsize, atomic="true")
            return
        # Writers that lock rows in one order cannot deadlock.
        texts = self._texts(rows.sortWithinPartitions(*map(column, key)), [*names, *key])
        try:
            table.run_for_each(texts, f"{insert} ON DUPLICATE KEY UPDATE {self._updates()}", self._given.batchsize)
        except Exception as error:
            if any(_ANOTHER_KEY in cause.message for cause in causes_of(error)):
                raise DuplicateKeyError(
                    f"{self.name} takes two different keys ({', '.join(key)}) for one row. Its collation may ignore "
                    "case, accents or spaces at the end, or another unique index may hold both.\n"
                    "Make a text key a VARCHAR with the collation utf8mb4_nopad_bin (in MySQL, utf8mb4_0900_bin), "
                    "or drop that index."
                ) from error
            raise

    def _updates(self) -> str:
        """The rank is set last, since each assignment sees those before it."""
        quote, key = self._table.quote, self.stored_key
        wins = f"({RANK_COLUMN} IS NULL OR {RANK_COLUMN} < VALUES({RANK_COLUMN}))"
        others = [quote(name) for name in self.names.values() if name not in key]
        is_same_key = " AND ".join(
            f"CAST(CONVERT({quote(name)} USING utf8mb4) AS BINARY) = CAST(? AS BINARY)"
            if isinstance(self._type(name), T.StringType)
            else self._has(name)
            for name in key
        )
        # The server may have matched another key's row. A rank that is no number then fails the statement.
        rank = f"IF({is_same_key}, IF({wins}, VALUES({RANK_COLUMN}), {RANK_COLUMN}), {literal(_ANOTHER_KEY)})"
        return ", ".join([*(f"{n} = IF({wins}, VALUES({n}), {n})" for n in others), f"{RANK_COLUMN} = {rank}"])

    def count_rows_ranked(self, ranks: Collection[int], expected: int) -> int | None:
        source = f"{self._table.name} WHERE {RANK_COLUMN} IN ({', '.join(map(str, ranks))})"
        with translated_errors():
            return int(self._table.select(["count(*)"], source).collect()[0][0])

    def delete(self, rows: Sequence[StoredRow]) -> None:
        names = [*self.stored_key, RANK_COLUMN]
        statement = f"DELETE FROM {self._table.name} WHERE {' AND '.join(map(self._has, names))}"
        places = self.places(rows).sortWithinPartitions(*map(column, self.stored_key))
        with translated_errors():
            self._table.run_for_each(self._texts(places, names), statement, self._given.batchsize)

    def held(self, keys: DataFrame | None) -> DataFrame:
        table, names = self._table, [*self.names.values(), RANK_COLUMN]
        values = [fetched(table.quote(n), self._type(n)) if n in self._there else "SPACE(NULL)" for n in names]
        source = f"{table.name} WHERE {self._is_among(keys)}" if self._there else "DUAL WHERE FALSE"
        texts = table.select(values, source)
        return texts.select(*(from_text(F.col(f"c{i}"), self._type(n)).alias(n) for i, n in enumerate(names)))

    def _is_among(self, keys: DataFrame | None) -> str:
        """A condition that the key's index serves. It may also hold for other keys."""
        if keys is None:
            return "TRUE"
        rows, conditions = self._texts(keys, self.stored_key).collect(), []
        for index, name in enumerate(self.stored_key):
            values = (parsed(literal(text), self._type(name)) for text in {row[index] for row in rows} - {None})
            conditions.append(f"{self._table.quote(name)} IN ({', '.join(values) or 'NULL'})")
        return " AND ".join(conditions)
