"""A source and a sink of your own, with no change to twinspark. See docs/how-to/own-connector.md."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark import Settings
from twinspark.model.sink import RANK, StoredRow, Writer
from twinspark.model.source import LiveReader, ReadRequest


@dataclass(frozen=True)
class JsonFolder:
    """A folder into which files of JSON Lines arrive."""

    path: str
    schema: str

    def __str__(self) -> str:
        return f"folder:{self.path}"

    def open_reader(self, settings: Settings) -> LiveReader:
        return FolderReader(self)

    def open_live_reader(self, settings: Settings) -> LiveReader:
        return FolderReader(self)


class FolderReader(LiveReader):
    def __init__(self, folder: JsonFolder) -> None:
        super().__init__(folder)
        self.folder = folder

    # Spark's default would turn a broken line into a row of nulls.
    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        return spark.read.json(self.folder.path, self.folder.schema, mode="FAILFAST")

    def read_stream(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        return spark.readStream.json(self.folder.path, self.folder.schema, mode="FAILFAST")


@dataclass(frozen=True)
class SqliteFile:
    """A small key-value store on the driver's disk. Keys and rows are JSON."""

    path: str
    key: Sequence[str] = ()

    def __str__(self) -> str:
        return f"sqlite:{self.path}"

    def open_writer(self, settings: Settings) -> Writer:
        return SqliteWriter(self)


class SqliteWriter(Writer):
    def __init__(self, file: SqliteFile) -> None:
        super().__init__(file, file.key)
        self.path = file.path

    def create(self) -> None:
        with closing(sqlite3.connect(self.path)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS served (key TEXT PRIMARY KEY, row TEXT, rank INTEGER)")

    def encode(self, frame: DataFrame) -> DataFrame:
        key, row = (F.to_json(F.struct(*names)) for names in (self.output.key, self.output.schema.names))
        return frame.select(key.alias("key"), row.alias("row"), F.col(RANK).alias("rank"))

    def write(self, frame: DataFrame) -> None:
        with closing(sqlite3.connect(self.path)) as database, database:
            database.executemany(
                """INSERT INTO served VALUES (?, ?, ?)
                   ON CONFLICT (key) DO UPDATE SET row = excluded.row, rank = excluded.rank
                   WHERE served.rank < excluded.rank""",
                self.encode(frame).toLocalIterator(),
            )

    def as_stored(self, encoded: Sequence[dict[str, Any]]) -> list[StoredRow]:
        return [self._parse(each["row"], each["rank"]) for each in encoded]

    def stored_rows(self, among: Sequence[StoredRow] | None = None) -> Iterable[StoredRow]:
        if not Path(self.path).exists():
            return []
        with closing(sqlite3.connect(self.path)) as database:
            return [self._parse(row, rank) for row, rank in database.execute("SELECT row, rank FROM served")]

    def _parse(self, row: str, rank: int) -> StoredRow:
        values = json.loads(row, parse_float=Decimal)
        return StoredRow(tuple(values.get(name) for name in self.output.key), values, rank)
