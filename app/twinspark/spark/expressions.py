"""Small Spark expressions that sources, steps and sinks share."""

import functools
import json
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType
from pyspark.sql.utils import is_remote

from twinspark.errors import TwinsparkError
from twinspark.spark.hidden_columns import ORIGIN, WEIGHT, visible

# Spark's JSON stops at milliseconds, and leaves nulls out, unless told otherwise.
_EXACT_JSON = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
    "ignoreNullFields": "false",
}
_MAX_QUOTED_CHARACTERS = 80


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> Column:
    """The column of exactly this name, dots and all."""
    return F.col(quoted(name))


def columns(names: Iterable[str]) -> list[Column]:
    return [column(name) for name in names]


def is_nested(data_type: DataType) -> bool:
    return isinstance(data_type, StructType | ArrayType | MapType)


def nullable(kind: DataType) -> DataType:
    """The type, with a null allowed at every depth."""
    match kind:
        case StructType():
            return StructType([StructField(each.name, nullable(each.dataType)) for each in kind])
        case ArrayType():
            return ArrayType(nullable(kind.elementType))
        case MapType():
            return MapType(nullable(kind.keyType), nullable(kind.valueType))
    return kind


def to_json(value: Column) -> Column:
    return F.to_json(value, _EXACT_JSON)


def from_json(text: Column, schema: StructType) -> Column:
    """Reads what `to_json` wrote."""
    return F.from_json(text, schema, _EXACT_JSON | {"mode": "FAILFAST"})


def text_of(*parts: str | Column) -> Column:
    """Text and values joined into a message. A long value is cut short."""
    shown = (
        F.lit(part) if isinstance(part, str) else F.left(part.cast("string"), F.lit(_MAX_QUOTED_CHARACTERS))
        for part in parts
    )
    return F.concat(*(F.coalesce(part, F.lit("null")) for part in shown))


def failure(kind: type[TwinsparkError], message: Column) -> Column:
    """Fails the run with one of twinspark's errors, if it is ever evaluated."""
    return F.raise_error(F.concat(F.lit(f"twinspark.{kind.__name__}: "), message))


@contextmanager
def temporary_views(frames: Sequence[DataFrame]) -> Iterator[list[str]]:
    """A name for each frame that SQL can use, and that is never one of the user's own."""
    names = [f"twinspark_{uuid.uuid4().hex}" for _ in frames]
    for frame, name in zip(frames, names, strict=True):
        frame.createTempView(name)
    try:
        yield names
    finally:
        # Spark Connect looks a name up each time that a query runs, and drops views with the session.
        for frame, name in zip(frames, names, strict=True) if not is_remote() else ():
            frame.sparkSession.catalog.dropTempView(name)


def union(frames: Sequence[DataFrame]) -> DataFrame:
    return functools.reduce(lambda left, right: left.unionByName(right), frames)


def record_count(frame: DataFrame, where: Column | None = None) -> Column:
    """The aggregate that counts the records behind the rows."""
    weight = F.col(WEIGHT) if WEIGHT in frame.columns else F.lit(1)
    counted = weight if where is None else F.when(where, weight)
    return F.coalesce(F.sum(counted), F.lit(0)) if WEIGHT in frame.columns else F.count(counted)


def hash_of(frame: DataFrame) -> Column:
    """Of a row's visible values. xxhash64 passes over a null, so a value could move to the next column unseen."""
    fields = [frame.schema[name] for name in visible(frame)]
    plain = [to_json(column(each.name)) if is_nested(each.dataType) else column(each.name) for each in fields]
    return F.xxhash64(F.lit(0), *plain, *(value.isNull() for value in plain))


def sum_of_hashes(hashes: Column) -> Column:
    """The aggregate. It adds the halves apart, since whole numbers are quicker than decimals and may not overflow."""
    high, low = F.sum(F.shiftright(hashes, 32)), F.sum(hashes.bitwiseAND(2**32 - 1))
    return high.cast("decimal(20,0)") * 2**32 + low


def row_as_origin(frame: DataFrame) -> Column:
    """ORIGIN for a row that has no place in a topic: its values, as JSON."""
    return F.struct(
        F.lit(None).cast("int").alias("partition"),
        F.lit(None).cast("long").alias("offset"),
        F.lit(None).cast("timestamp").alias("timestamp"),
        F.lit(None).cast("binary").alias("key"),
        to_json(F.struct(*columns(visible(frame)))).cast("binary").alias("value"),
    ).alias(ORIGIN)


def numbered_from_newest(frame: DataFrame, key: Sequence[Column], name: str) -> DataFrame:
    """Numbers the records of each key from 1. Offsets order those of one partition, and timestamps the partitions."""
    origin = F.col(ORIGIN)
    written_until = F.max(origin["timestamp"]).over(Window.partitionBy(*key, origin["partition"]))
    newest_first = Window.partitionBy(*key).orderBy(F.desc(name), origin["partition"], origin["offset"].desc())
    return frame.withColumn(name, written_until).withColumn(name, F.row_number().over(newest_first))


def frame_of_json(spark: SparkSession, texts: Sequence[str], schema: StructType) -> DataFrame:
    """Rows that `to_json` wrote. Unlike `createDataFrame`, it starts no Python worker."""
    lines = spark.range(1).select(F.explode(F.from_json(F.lit(json.dumps(list(texts))), "array<string>")).alias("line"))
    return lines.select(from_json(F.col("line"), schema).alias("row")).select("row.*")


class _Columns:
    def __getattr__(self, name: str) -> Column:
        return F.col(name)


the = _Columns()  # `the.offset` is that column, in a frame whose names twinspark has chosen
