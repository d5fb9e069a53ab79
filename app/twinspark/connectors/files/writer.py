"""A folder of Parquet that behaves as a table: each key is there once, with the row of the highest rank."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.config.settings import Settings
from twinspark.connectors.files.files import Files
from twinspark.connectors.files.folder import Folder
from twinspark.connectors.files.layout import Layout
from twinspark.connectors.files.merging import Merge, may_hold, parquet_files
from twinspark.connectors.files.partitions import NULL_PARTITION
from twinspark.connectors.frame_writer import FrameWriter
from twinspark.errors import PipelineError, SchemaError
from twinspark.model.claims import Claims
from twinspark.model.sink import StoredRow
from twinspark.model.units import as_list
from twinspark.spark.expressions import columns
from twinspark.spark.keys import with_placeholders
from twinspark.spark.session import current_spark

_ROWS_IN_A_FILE = 2_000_000
_MAX_FOLDER_NAME_BYTES = 200
_NAMES_A_FOLDER = T.StringType | T.IntegralType | T.BooleanType | T.DateType | T.TimestampType


class FilesWriter(FrameWriter):
    def __init__(self, files: Files, settings: Settings) -> None:
        super().__init__(files, files.key)
        self._files, self._settings = files, settings
        self._buckets = 1

    def connect(self) -> None:
        self.spark = current_spark(self._settings)
        self._folder = Folder(self.spark, self._files.url)
        self._stored = stored = Layout.read(self._folder)
        if stored is None and (others := self._folder.listing().relative):
            raise SchemaError(
                f"{self.name} holds files that twinspark did not write, such as {min(others)}.\n"
                "Write to a new folder, since their rows could not be told from its own."
            )
        self.is_new, self.writers = stored is None, stored.writers if stored else {}
        self.existing_key = tuple(stored.key) if stored else ()

    def reject_reason(self, name: str, value: Column, kind: T.DataType, is_key: bool) -> Column | None:
        if not isinstance(kind, T.StringType) or name.lower() not in map(str.lower, self._files.partition_by):
            return None
        is_unfit = (F.octet_length(value) > _MAX_FOLDER_NAME_BYTES) | (value == NULL_PARTITION)
        return F.when(is_unfit, f"{name} cannot name a folder: it is too long, or the word for a null")

    def check(self) -> list[str]:
        output, stored = self.output, self._stored
        if not output.key and output.is_part:
            raise PipelineError(f"{self.name} needs a key, to tell which row a new one replaces. Give it key=[...].")
        self.fit_to(stored.columns if stored else None)
        schema, key = self.schema, self.stored_key
        partition_by = self._partition_columns(schema)
        if stored:
            self.refuse_other_key(key, [stored.key])
        self._layout = replace(
            stored or Layout(uuid.uuid4().hex, {}, key, partition_by, 1, {}), schema=schema.jsonValue()
        )
        self.refuse_lacking_columns(
            schema.names, "a write would erase.\nDerive it as null, or write to another folder."
        )
        values = self.fitted_values()
        for name in (name for name in self._layout.partition_by if isinstance(schema[name].dataType, T.StringType)):
            values[name] = with_placeholders(values[name])
        self.values = [values[name].alias(name) for name in schema.names]
        return [] if stored else [f"folder {self._files.url} ({schema.simpleString()[7:-1]})"]

    def _partition_columns(self, schema: T.StructType) -> list[str]:
        advice = "Partition by a column of the rows."
        names = list(self.match_names(as_list(self._files.partition_by), schema.names, advice).values())
        if self._stored and names not in ([], self._stored.partition_by):
            has = ", ".join(self._stored.partition_by) or "nothing"
            raise SchemaError(f"{self.name} is partitioned by {has}.\nWrite to a new folder.")
        for name in names:
            if not isinstance(kind := schema[name].dataType, _NAMES_A_FOLDER):
                raise SchemaError(
                    f'"{name}" is {kind.simpleString()}, which cannot name a folder.\n'
                    "Partition by text, a whole number, a date or a window's start."
                )
        return names

    @property
    def place_columns(self) -> list[str]:
        return list(dict.fromkeys([*self._layout.key, *self._layout.partition_by]))

    def validate(self, frame: DataFrame) -> None:
        super().validate(frame)
        rows = self.ranked_rows(frame)
        if self._stored is None and not self._layout.is_by_place:
            sizes = rows.groupBy(*columns(self._layout.partition_by)).agg(F.count(F.lit(1)).alias("__rows"))
            self._buckets = math.ceil((sizes.agg(F.max("__rows")).collect()[0][0] or 1) / _ROWS_IN_A_FILE)

    def create(self) -> None:
        if self._stored and self._stored.schema == self._layout.schema:
            return
        with self._folder.locked() as check_lock:
            now = Layout.read(self._folder)
            if now is None:
                replace(self._layout, buckets=self._buckets).write(self._folder)
            elif self._stored and now.schema == self._stored.schema:
                # Many readers take the columns of the first file that they meet, so every file gets the new ones.
                wider = replace(now, schema=self._layout.schema)
                Merge(self._folder, wider, check_lock).replace_all(None)
                wider.write(self._folder)
        self._stored = Layout.read(self._folder)
        self.check()  # another run may have come first

    def read_claims(self) -> Claims:
        layout = Layout.read(self._folder)
        return layout.writers if layout else {}

    def change_claims(self, change: Callable[[Claims], Claims]) -> bool:
        with self._folder.locked() as check_lock:
            layout = self._current_layout()
            changed = replace(layout, writers=change(layout.writers))
            check_lock()
            changed.write(self._folder)
        return True

    def _current_layout(self) -> Layout:
        layout = Layout.read(self._folder)
        if layout is None or (layout.id, layout.schema) != (self._layout.id, self._layout.schema):
            raise SchemaError(f"{self.name} was removed, or given other columns, during this run.\nRun again.")
        return layout

    def identity(self) -> str | None:
        layout = Layout.read(self._folder)
        return layout.id if layout else None

    def write(self, frame: DataFrame) -> None:
        # Computed before the lock is taken, and only once: a stream's rows are not cached.
        rows = self.ranked_rows(frame).localCheckpoint()
        if self.output.key and rows.isEmpty():
            return
        folder = replace(self._folder, spark=frame.sparkSession)
        with folder.locked() as check_lock:
            merge = Merge(folder, self._current_layout(), check_lock)
            merge.upsert(rows) if self.output.key else merge.replace_all(rows)

    def held(self, keys: DataFrame | None) -> DataFrame:
        paths = parquet_files(self._folder)
        return self._layout.load(self._folder, paths if keys is None else may_hold(self._layout, keys, paths))

    def rows_replaced(self) -> int:
        return 0 if self.is_new else self.held(None).count()

    def delete(self, rows: Sequence[StoredRow]) -> None:
        with self._folder.locked() as check_lock:
            Merge(self._folder, self._current_layout(), check_lock).delete(self.places(rows))
