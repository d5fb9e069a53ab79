"""A table in Spark's catalog as a sink. MERGE keeps the row of the highest rank for each key.

The format Table properties 2 is `twinspark.id`, `twinspark.key` as JSON, and `twinspark.writers` as in Writers 2.
"""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.config.settings import Settings
from twinspark.connectors.appending import refuse_part, refuse_second_run
from twinspark.connectors.catalog.client import CatalogTable, ConflictError
from twinspark.connectors.catalog.table import SparkTable
from twinspark.connectors.frame_writer import FrameWriter
from twinspark.connectors.unlocked import outwaiting_rivals
from twinspark.errors import SchemaError
from twinspark.model.claims import Claims, claims_in, with_claims
from twinspark.model.rank import RANK_COLUMN
from twinspark.model.sink import StoredRow
from twinspark.model.units import as_list
from twinspark.retrying import growing_random_pause, retry
from twinspark.spark.expressions import columns, quoted, temporary_views
from twinspark.spark.session import current_spark

_ID, _KEY, _WRITERS = "twinspark.id", "twinspark.key", "twinspark.writers"
_RANK = T.StructField(RANK_COLUMN, T.LongType())
_ATTEMPTS = 8


class CatalogWriter(FrameWriter):
    def __init__(self, table: SparkTable, settings: Settings) -> None:
        super().__init__(table, table.key)
        self._given, self._settings = table, settings

    def connect(self) -> None:
        self.spark = current_spark(self._settings)
        self._table = table = CatalogTable(self.spark, self._given.name)
        self.is_new = not table.exists()
        self._properties = {} if self.is_new else table.properties()
        self._existing = None if self.is_new else self.spark.table(table.quoted_name).schema
        self.existing_key = tuple(json.loads(self._properties.get(_KEY, "[]")))
        self.writers = claims_in(self._properties.get(_WRITERS))

    def check(self) -> list[str]:
        output, existing = self.output, self._existing
        refuse_part(self)
        self.fit_to(existing and T.StructType([each for each in existing if each.name != RANK_COLUMN]))
        self.values = [value.alias(name) for name, value in self.fitted_values().items()]
        advice = "Partition by a column of the rows."
        self._partition_by = self.match_names(as_list(self._given.partition_by), self.schema.names, advice).values()
        if existing is None:
            if output.key and not self._table.may_merge():
                raise self._cannot_merge()
            return [f"table {self._table.quoted_name} ({self.schema.simpleString()[7:-1]})"]
        self._check_existing(existing)
        return [f"column {each.name} in {self._table.quoted_name}" for each in self._lacking(existing)]

    def _check_existing(self, existing: T.StructType) -> None:
        required = (each.name for each in existing if not each.nullable)
        self.refuse_lacking_columns(required, "the table requires.\nDerive it in a step.")
        if not self.output.key:
            return
        if not self._table.may_merge():
            raise self._cannot_merge()
        if self.existing_key:
            self.refuse_other_key(self.stored_key, [self.existing_key])
        if self._properties.get("write.merge.isolation-level", "serializable").lower() != "serializable":
            raise SchemaError(
                f"{self.name} lets a batch and a stream both insert one key.\n"
                "Set its property write.merge.isolation-level to serializable."
            )

    def _cannot_merge(self) -> SchemaError:
        return SchemaError(
            f"{self.name} is in Spark's built-in catalog, whose tables cannot replace a row.\n"
            "Name a table of an Iceberg catalog, or write to Files."
        )

    def _lacking(self, existing: T.StructType) -> list[T.StructField]:
        wanted = [*self.schema, *([_RANK] if self.output.key else [])]
        return [each for each in wanted if each.name not in existing.names]

    def validate(self, frame: DataFrame) -> None:
        table = self._table
        if not self.output.key and table.exists():
            has_rows = not table.as_it_is_now().isEmpty()
            refuse_second_run(self, has_rows, f"TRUNCATE TABLE {table.quoted_name}", table.may_merge())
        super().validate(frame)

    def create(self) -> None:
        table = self._table
        own = {_ID: uuid.uuid4().hex} | ({_KEY: json.dumps(self.stored_key)} if self.output.key else {})
        if not table.exists():
            table.create(self._lacking(T.StructType()), list(self._partition_by), own)
        if lacking := {name: value for name, value in own.items() if name not in table.properties()}:
            table.set_properties(lacking)
        table.add_columns(self._lacking(self.spark.table(table.quoted_name).schema))

    def read_claims(self) -> Claims:
        return claims_in(self._table.properties().get(_WRITERS)) if self._table.exists() else {}

    def change_claims(self, change: Callable[[Claims], Claims]) -> bool:
        with outwaiting_rivals():
            self._table.set_properties({_WRITERS: with_claims(None, change(self.read_claims()))})
        return True

    def identity(self) -> str | None:
        return self._table.properties().get(_ID) if self._table.exists() else None

    def write(self, frame: DataFrame) -> None:
        rows = self.ranked_rows(frame)
        if not self.output.key:
            self._table.append(rows.drop(RANK_COLUMN))
            return
        # MERGE reads its input twice, and a stream's rows can be computed only once.
        rows = rows.dropDuplicates(self.stored_key).localCheckpoint()
        if rows.isEmpty():
            return
        names = list(map(quoted, rows.columns))
        is_outranked = f"held.{RANK_COLUMN} IS NULL OR held.{RANK_COLUMN} < given.{RANK_COLUMN}"
        self._merge(
            rows,
            f"WHEN MATCHED AND ({is_outranked}) THEN UPDATE SET {', '.join(f'{n} = given.{n}' for n in names)} "
            f"WHEN NOT MATCHED THEN INSERT {self._all_columns(rows)}",
        )

    def _all_columns(self, rows: DataFrame) -> str:
        """Those that the rows lack are null in a new row."""
        names = [*self.schema.names, RANK_COLUMN]
        values = (f"given.{quoted(name)}" if name in rows.columns else "NULL" for name in names)
        return f"({', '.join(map(quoted, names))}) VALUES ({', '.join(values)})"

    def delete(self, rows: Sequence[StoredRow]) -> None:
        is_unchanged = f"held.{RANK_COLUMN} <=> given.{RANK_COLUMN}"
        self._merge(self.places(rows).localCheckpoint(), f"WHEN MATCHED AND {is_unchanged} THEN DELETE")

    def _merge(self, rows: DataFrame, actions: str) -> None:
        """Of two runs that write at once, one fails as it commits, and merges again into what the other has left."""
        table = replace(self._table, spark=rows.sparkSession)
        is_same_key = " AND ".join(f"held.{name} = given.{name}" for name in map(quoted, self.stored_key))
        with temporary_views([rows]) as [view]:

            def merge() -> bool:
                table.refresh()
                table.sql(f"MERGE INTO {table.quoted_name} held USING {view} given ON {is_same_key} {actions}")
                return True

            retry(
                merge,
                attempts=_ATTEMPTS,
                pause=growing_random_pause,
                despite=lambda error: isinstance(error, ConflictError),
            )

    def held(self, keys: DataFrame | None) -> DataFrame:
        stored = self._table.as_it_is_now() if self._table.exists() else self.spark.range(0).drop("id")
        lacking = {each.name: F.lit(None).cast(each.dataType) for each in self._lacking(stored.schema)}
        return stored.withColumns(lacking).select(*columns(self.names.values()), RANK_COLUMN)
