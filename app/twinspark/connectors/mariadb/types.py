"""A column's values as text, both ways. That leaves neither server's driver anything to round or to shift."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.spark.versions.functions import try_cast

_MAX_DIGITS, _MAX_SCALE = 38, 30
_INDEXED_BYTES, _BYTES_OF_ANOTHER_KEY = 3072, 20
# A table made by twinspark tells "eur" from "EUR" and "EUR ". Each server skips the other's comment.
EXACT_TEXT = "CHARACTER SET utf8mb4 COLLATE /*M! utf8mb4_nopad_bin */ /*!80017 utf8mb4_0900_bin */"
_NEW_TYPES: dict[str, str] = {"boolean": "tinyint(1)", "tinyint": "tinyint", "smallint": "smallint", "int": "int"}
_NEW_TYPES |= {"bigint": "bigint", "float": "float", "double": "double", "date": "date", "binary": "longblob"}
_NEW_TYPES |= dict.fromkeys(("timestamp", "timestamp_ntz"), "datetime(6)")
# Signed, and then unsigned.
_WHOLE: dict[str, tuple[T.DataType, T.DataType]] = {
    "tinyint": (T.ByteType(), T.ShortType()),
    "smallint": (T.ShortType(), T.IntegerType()),
    "mediumint": (T.IntegerType(), T.IntegerType()),
    "int": (T.IntegerType(), T.LongType()),
    "bigint": (T.LongType(), T.DecimalType(20, 0)),
    "year": (T.ShortType(), T.ShortType()),
}
_OTHERS: dict[str, T.DataType] = {"float": T.FloatType(), "double": T.DoubleType(), "date": T.DateType()}
_OTHERS |= dict.fromkeys(("datetime", "timestamp"), T.TimestampType())
_OTHERS |= dict.fromkeys(("bit", "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), T.BinaryType())


@dataclass(frozen=True)
class TableColumn:
    name: str
    type: str  # as the server spells it, such as "decimal(10,2) unsigned"
    required: bool = False  # NOT NULL, with no default
    is_numbered: bool = False  # AUTO_INCREMENT
    comment: str = ""

    @classmethod
    def new(cls, field: T.StructField, key: list[T.StructField]) -> "TableColumn":
        if isinstance(kind := field.dataType, T.DecimalType):
            return cls(field.name, f"decimal({_MAX_DIGITS},{min(kind.scale, _MAX_SCALE)})")
        usual = _NEW_TYPES.get(kind.simpleString(), "longtext")
        if field not in key or not usual.startswith("long"):
            return cls(field.name, usual)
        long = [each for each in key if cls.new(each, []).type.startswith("long")]
        room = (_INDEXED_BYTES - _BYTES_OF_ANOTHER_KEY * (len(key) - len(long))) // len(long)
        return cls(field.name, f"varbinary({room})" if usual == "longblob" else f"varchar({room // 4})")

    @property
    def definition(self) -> str:
        return f"{self.type} {EXACT_TEXT}" if self._kind in ("varchar", "longtext") else self.type

    @property
    def _kind(self) -> str:
        return re.split(r"\W", self.type)[0]

    @property
    def _sizes(self) -> list[int]:
        return [int(size) for size in re.findall(r"\d+", self.type)]

    def spark_type(self, given: T.DataType | None) -> T.DataType:
        """`given` is the type of the rows' column. The server parses whatever is not named here from text."""
        if self.type == "bit(1)" or (self._kind == "tinyint" and isinstance(given, T.BooleanType)):
            return T.BooleanType()
        if self._kind == "decimal":
            return T.DecimalType(min(self._sizes[0], _MAX_DIGITS), self._sizes[1])
        if self._kind in _WHOLE:
            return _WHOLE[self._kind]["unsigned" in self.type]
        return _OTHERS.get(self._kind, T.StringType())

    def misfits(self, value: Column) -> Iterator[Column]:
        """Each is true for a value that the column would change, or refuse only in the middle of a write."""
        if self._kind in ("char", "varchar", "binary", "varbinary"):
            yield F.length(value) > self._sizes[0]
        if self._kind in ("float", "double"):
            yield F.isnan(value) | (F.abs(value) == float("inf"))
        if self._kind in ("date", "datetime", "timestamp"):
            yield ~F.year(value).between(1, 9999)
        if self._kind in ("datetime", "timestamp"):
            yield F.unix_micros(value) % 10 ** (6 - next(iter(self._sizes), 0)) != 0


def as_text(value: Column, kind: T.DataType) -> Column:
    if isinstance(kind, T.BinaryType):
        return F.hex(value)
    return (value.cast("int") if isinstance(kind, T.BooleanType) else value).cast("string")


def parsed(text: str, kind: T.DataType) -> str:
    """SQL for the value that `as_text` stands for. Beside a text, a long number would be compared as a double."""
    if isinstance(kind, T.BinaryType):
        return f"UNHEX({text})"
    if isinstance(kind, T.IntegralType | T.BooleanType | T.DecimalType):
        return f"CAST({text} AS DECIMAL(65, {getattr(kind, 'scale', 0)}))"
    return f"CAST({text} AS FLOAT)" if isinstance(kind, T.FloatType) else text


def fetched(column: str, kind: T.DataType) -> str:
    """SQL for the text that `from_text` reads. A FLOAT's own has only six digits."""
    if isinstance(kind, T.BinaryType):
        return f"HEX({column})"
    return f"{column} + 0e0" if isinstance(kind, T.FloatType | T.BooleanType) else column


def from_text(text: Column, kind: T.DataType) -> Column:
    """Null for what Spark cannot hold, such as the date 0000-00-00."""
    return F.unhex(text) if isinstance(kind, T.BinaryType) else try_cast(text, kind)
