"""A sink whose stored rows are themselves a DataFrame, with each row's rank in a column."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.connectors.fitting import FittingWriter
from twinspark.display.text import as_text
from twinspark.errors import SchemaError
from twinspark.model.rank import RANK_COLUMN
from twinspark.model.sink import RANK, StoredRow
from twinspark.spark.expressions import columns, frame_of_json, nullable, to_json
from twinspark.spark.rows import iterate

_PLACE = "__place"  # a row's `place_columns`, as JSON


class FrameWriter(FittingWriter):
    may_replace_all = True  # or to append, with no key
    spark: SparkSession  # set by `connect`
    # Set by `check`:
    schema: T.StructType  # the stored columns, without the rank
    names: dict[str, str]  # the stored name of each of the output's columns
    stored_key: list[str]
    values: list[Column]

    @abstractmethod
    def held(self, keys: DataFrame | None) -> DataFrame:
        """The stored rows with their ranks. It may leave out those that have none of these keys."""

    def fit_to(self, existing: T.StructType | None) -> None:
        """Sets `schema`, `names` and `stored_key`."""
        output = self.output
        known = {each.name.lower() for each in existing or ()}
        added = [_as_stored(each) for each in output.schema if each.name.lower() not in known]
        self.schema = T.StructType([*(existing or ()), *(added if existing is None or output.evolve_schema else [])])
        advice = "Rename or drop the column, or add it with --evolve-schema."
        self.names = self.match_names(output.schema.names, self.schema.names, advice)
        self.stored_key = [self.names[name] for name in output.key]
        self.mode = "upserts" if output.key else "appends"

    def fitted_values(self) -> dict[str, Column]:
        """For each stored column that the output has."""
        values = {}
        for given in self.output.schema:
            name = self.names[given.name]
            kind = self.schema[name].dataType
            if given.dataType.simpleString() == kind.simpleString() or isinstance(given.dataType, T.NullType):
                given = T.StructField(given.name, kind)  # nested types may differ in where they allow a null
            values[name] = self.fitted(given, kind, kind.simpleString(), name in self.stored_key).cast(kind)
        return values

    def refuse_lacking_columns(self, names: Iterable[str], why: str) -> None:
        for name in (name for name in names if name not in self.names.values()):
            raise SchemaError(f'{self.name} has the column "{name}", which the rows lack and {why}')

    def ranked_rows(self, frame: DataFrame) -> DataFrame:
        return frame.select(*self.values, F.col(RANK).alias(RANK_COLUMN))

    @property
    def place_columns(self) -> list[str]:
        """What it takes to find a stored row."""
        return self.stored_key

    def places(self, rows: Sequence[StoredRow]) -> DataFrame:
        """The `place_columns` and the rank of each."""
        fields = [*(self.schema[name] for name in self.place_columns), T.StructField(RANK_COLUMN, T.LongType())]
        return frame_of_json(self.spark, [row.place for row in rows], T.StructType(fields))

    def _with_places(self, rows: DataFrame) -> DataFrame:
        return rows.withColumn(_PLACE, to_json(F.struct(*columns(self.place_columns), RANK_COLUMN)))

    def encode(self, frame: DataFrame) -> DataFrame:
        return self._with_places(self.ranked_rows(frame))

    def validate(self, frame: DataFrame) -> None:
        self.ranked_rows(frame).write.format("noop").mode("append").save()

    def as_stored(self, encoded: Sequence[dict[str, Any]]) -> list[StoredRow]:
        return list(map(self._row, encoded))

    def _row(self, stored: Mapping[str, Any]) -> StoredRow:
        values = {name: stored.get(held) for name, held in self.names.items()}
        key = (as_text(part) if isinstance(part := values[name], dict | list) else part for name in self.output.key)
        return StoredRow(tuple(key), values, stored[RANK_COLUMN], place=stored[_PLACE])

    def stored_rows(self, among: Sequence[StoredRow] | None = None) -> Iterable[StoredRow]:
        keys = None if among is None else self.places(among)
        rows = self.held(keys)
        rows = self._with_places(rows if keys is None else rows.join(F.broadcast(keys), self.stored_key, "left_semi"))
        found, names = iterate(rows, rows.count() if among is None else len(among)), rows.columns
        return (self._row(dict(zip(names, row, strict=True))) for row in found)


def _as_stored(field: T.StructField) -> T.StructField:
    kind = nullable(field.dataType)
    return T.StructField(field.name, T.StringType() if isinstance(kind, T.NullType) else kind)
