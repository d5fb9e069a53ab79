"""Aggregates that can be merged: what one run over records leaves, and how another run goes on from it."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.errors import SchemaError
from twinspark.model.coverage import FOREVER
from twinspark.spark.expressions import column

_DIVIDE = "twinspark_divide"
_MERGES = {"sum": F.sum, "count": F.sum, "min": F.min, "max": F.max}
_DIGITS = 38


@dataclass
class Partials:
    totals: DataFrame | None = None  # the grouping columns, WINDOW, and a column for each part of each measure
    result_types: dict[str, T.DataType] = field(default_factory=dict)
    keys: list[DataFrame] = field(default_factory=list)  # for each de-duplication, the keys that it has seen, with TIME
    places: DataFrame | None = None  # the partition and offset of each record that went into the totals
    # Where the run stores segments. Each of these frames begins with the columns of SEGMENT:
    segments: DataFrame | None = None  # the totals of its own records
    own_keys: list[DataFrame] = field(default_factory=list)  # those of `keys` that its own records gave
    merge: Callable[[DataFrame, Sequence[str]], DataFrame] | None = None  # adds totals up, apart by these columns
    # In microseconds. A record before `keys_from`, or for a window that ends by `closed_until`, is late.
    keys_from: int = -FOREVER
    closed_until: int = -FOREVER


def parts_of(function: str, name: str, value: Column, kind: T.DataType) -> dict[str, Column]:
    """What one record adds to a measure. Each name begins with the function that merges it."""
    if function != "avg":
        return {f"{function}:{name}": value}
    exact = value.cast("decimal(20,0)") if isinstance(kind, T.IntegralType) else value
    return {f"sum:{name}": exact, f"count:{name}": value.isNotNull().cast("long")}


def merged(names: Sequence[str]) -> list[Column]:
    return [_MERGES[name.partition(":")[0]](column(name)).alias(name) for name in names]


def finished(function: str, name: str, kind: T.DataType, totals: DataFrame) -> Column:
    """A measure from its merged parts, equal to what Spark's own function gives."""
    if function != "avg":
        value = column(f"{function}:{name}")
        return (F.coalesce(value, F.lit(0)) if function == "count" else value).cast(kind)
    total, count = column(f"sum:{name}"), F.nullif(column(f"count:{name}"), F.lit(0))
    if not isinstance(kind, T.DecimalType):
        return total.cast("double") / count
    # Spark's own division of wide decimals keeps fewer places than its avg does.
    totals.sparkSession.udf.registerJavaFunction(_DIVIDE, "twinspark.functions.Divide", T.StringType())
    return F.call_udf(_DIVIDE, total.cast("string"), count, F.lit(kind.scale)).cast(kind)


def united(ours: DataFrame, theirs: DataFrame) -> DataFrame:
    """The rows of both, in types that lose no digit. Spark's own union would round."""
    types = {each.name: wider(each.name, each.dataType, theirs.schema[each.name].dataType) for each in ours.schema}
    return as_types(ours, types).unionByName(as_types(theirs, types))


def all_united(frames: Iterable[DataFrame | None]) -> DataFrame | None:
    given = [frame for frame in frames if frame is not None]
    return functools.reduce(united, given) if given else None


def as_types(frame: DataFrame, types: Mapping[str, T.DataType]) -> DataFrame:
    # A cast, even to the same type, would drop the watermark's mark.
    is_same = {name: frame.schema[name].dataType.simpleString() == kind.simpleString() for name, kind in types.items()}
    return frame.select(*(column(name) if is_same[name] else column(name).cast(types[name]) for name in types))


def wider(name: str, one: T.DataType, other: T.DataType) -> T.DataType:
    kinds = (one, other)
    if one.simpleString() == other.simpleString() or isinstance(other, T.NullType):
        return one
    if isinstance(one, T.NullType):
        return other
    if all(isinstance(kind, T.IntegralType) for kind in kinds):
        return T.LongType()
    if all(isinstance(kind, T.NumericType) for kind in kinds):
        if not any(isinstance(kind, T.DecimalType) for kind in kinds):
            return T.DoubleType()
        decimals = [_as_decimal(kind) for kind in kinds]
        scale, whole = max(each.scale for each in decimals), max(each.precision - each.scale for each in decimals)
        return T.DecimalType(min(_DIGITS, whole + scale), scale)
    if all(isinstance(kind, T.TimestampType | T.TimestampNTZType) for kind in kinds):
        return T.TimestampType()
    if all(isinstance(kind, T.StringType | T.VarcharType | T.CharType) for kind in kinds):
        return T.StringType()
    raise SchemaError(
        f'"{name.rpartition(":")[2]}" is {one.simpleString()} in some records, but {other.simpleString()} in others.\n'
        "If history and the live data differ, cast it in the steps of one of them. If a source's column has changed "
        "its type since records were stored that it no longer has, give the column its old type in the source itself."
    )


def _as_decimal(kind: T.DataType) -> T.DecimalType:
    if isinstance(kind, T.DecimalType):
        return kind
    return T.DecimalType(20, 0) if isinstance(kind, T.IntegralType) else T.DecimalType(_DIGITS, 18)
