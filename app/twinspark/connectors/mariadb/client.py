"""Statements about one table. They run in Spark, which has the server's driver."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.connectors.jdbc.client import Database
from twinspark.connectors.jdbc.failures import server_errors
from twinspark.connectors.mariadb.types import TableColumn
from twinspark.connectors.table_names import name_parts
from twinspark.errors import ServerError
from twinspark.spark.causes import causes_of

# A value that does not fit is an error, a zero is a zero, and a backslash escapes.
_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO"
_SESSION = f"SET time_zone = '+00:00', sql_mode = '{_MODE}'"
_WAIT_SECONDS = 60
_COMMENT_LOCK, _CHANGED = "twinspark-comment", "twinspark-comment-changed"


def literal(text: str) -> str:
    """It means the same in every sql_mode."""
    return f"_utf8mb4 X'{text.encode().hex()}'"


def comment(text: str) -> str:
    """The clause, which takes no hexadecimal."""
    return "COMMENT '" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class MariaDbTable:
    def __init__(self, spark: SparkSession, database: Database, name: str) -> None:
        self._spark, self._database = spark, database
        self.name, self.quote = database.quote_table(name), database.quote
        *schema, table = map(literal, name_parts(name))
        self._is_it = f"table_schema = {schema[-1] if schema else 'DATABASE()'} AND table_name = {table}"

    def select(self, values: Sequence[str], source: str) -> DataFrame:
        """The values as text, in the columns c0, c1 and so on."""
        selected = ", ".join(f"CONVERT({value} USING utf8mb4) AS c{index}" for index, value in enumerate(values))
        # With no fetch size, the driver holds the whole result.
        options = (
            {"fetchsize": "10000"} | self._database.spark_options() | {"query": f"SELECT {selected} FROM {source}"}
        )
        with server_errors(self._database):
            rows = self._spark.read.format("jdbc").options(**options | {"pushDownPredicate": "false"}).load()
            return rows.select(*(F.col(name).cast("string") for name in rows.columns))

    def _about(self, view: str, values: Sequence[str], condition: str = "TRUE") -> list[Sequence[str]]:
        """In the order of the first value, which is a number."""
        with server_errors(self._database):
            rows = self.select(values, f"information_schema.{view} WHERE {self._is_it} AND {condition}").collect()
        return [row[1:] for row in sorted(rows, key=lambda row: int(row[0]))]

    def columns(self) -> list[TableColumn]:
        """None of them if there is no such table."""
        required = "is_nullable = 'NO' AND column_default IS NULL AND extra = ''"
        values = ["ordinal_position", "column_name", "column_type", f"({required})", "extra", "column_comment"]
        return [
            TableColumn(name, kind, is_required == "1", "auto_increment" in extra, remark)
            for name, kind, is_required, extra, remark in self._about("columns", values)
        ]

    def unique_keys(self) -> list[list[str]]:
        """The primary key is first."""
        keys: dict[str, list[str]] = {"PRIMARY": []}
        for index, column in self._about("statistics", ["seq_in_index", "index_name", "column_name"], "non_unique = 0"):
            keys.setdefault(index, []).append(column)
        return [key for key in keys.values() if key and all(key)]  # an index of an expression names no column

    def run(self, statement: str, session: str = _SESSION) -> None:
        with server_errors(self._database):
            session = f"{session}, lock_wait_timeout = {_WAIT_SECONDS}"
            self.run_for_each(self._spark.range(0, 1, 1, 1).select(), statement, 1, session=session)

    def replace_comment(self, column: str, kind: str, old: str, new: str) -> bool:
        """Does nothing if the comment is no longer `old`. False if this user may not alter the table."""
        # A named lock ends with its connection, so the statement that opens the session both takes it and compares.
        is_locked = f"GET_LOCK({literal(_COMMENT_LOCK)}, {_WAIT_SECONDS})"
        is_unchanged = (
            f"(SELECT count(*) FROM information_schema.columns WHERE {self._is_it} AND column_name = {literal(column)} "
            f"AND CAST(column_comment AS BINARY) = CAST({literal(old)} AS BINARY))"
        )
        # A mode that the server does not know fails the session.
        session = f"SET sql_mode = IF(IF({is_locked}, {is_unchanged}, 0), '{_MODE}', '{_CHANGED}')"
        try:
            self.run(f"ALTER TABLE {self.name} MODIFY {self.quote(column)} {kind} {comment(new)}", session)
        except ServerError as refusal:
            causes = causes_of(refusal.__cause__ or refusal)
            if any(cause.sql_state == "42000" and "ALTER command denied" in cause.message for cause in causes):
                return False
            if not any(_CHANGED in cause.message for cause in causes):
                raise
        return True

    def run_for_each(self, rows: DataFrame, statement: str, batchsize: int, **more: str) -> None:
        """Each row has the statement's parameters, as text."""
        options = {"statement": statement, "batchsize": str(batchsize), "session": _SESSION, "typed": "true"} | more
        writer = rows.write.format("twinspark.upsert.StatementSink").mode("append")
        writer.options(**self._database.spark_options() | options).save()
