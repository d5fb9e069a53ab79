"""Finds a column, or a nested field, by the name that a user gave."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql.types import DataType, StructField, StructType

from twinspark.errors import NotFoundError, did_you_mean
from twinspark.spark.expressions import column
from twinspark.spark.hidden_columns import HIDDEN

_ONE_BY_ONE = " Name each field by itself: repeat the option or, in Python, give a list."


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    type: DataType

    @property
    def name(self) -> str:
        """As a column of its own: `a.b` becomes `a_b`."""
        return "_".join(self.path)

    @property
    def value(self) -> Column:
        value = column(self.path[0])
        for part in self.path[1:]:
            value = value.getField(part)
        return value

    def replaced_in(self, frame: DataFrame, value: Column) -> DataFrame:
        top, *inner = self.path
        if inner:
            value = column(top).withField(".".join(f"`{part}`" for part in inner), value)
        return frame.withColumn(top, value)


def find_field(schema: StructType, name: str, owner: str) -> Field:
    """A column of that very name or, failing that, the nested field `a.b`. Case is ignored, as in Spark."""
    fields = [field for field in schema.fields if field.name not in HIDDEN]
    path: list[str] = []
    for part in [name] if _named(fields, name) else name.split("."):
        found = _named(fields, part)
        if found is None:
            known = [".".join([*path, field.name]) for field in fields]
            listing = f"\nIts fields: {', '.join(known)}" if known else ""
            hint = _ONE_BY_ONE if "," in name else did_you_mean(name, known)
            raise NotFoundError(f'{owner} has no field "{name}".{hint}{listing}')
        path.append(found.name)
        data_type = found.dataType
        fields = data_type.fields if isinstance(data_type, StructType) else []
    return Field(tuple(path), data_type)


def _named(fields: list[StructField], name: str) -> StructField | None:
    return next((field for field in fields if field.name.lower() == name.lower()), None)
