"""Finds different rows that a sink would store under one key."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from twinspark.errors import DuplicateKeyError
from twinspark.spark.expressions import column, columns, to_json
from twinspark.spark.hidden_columns import visible
from twinspark.spark.keys import with_placeholders

_SHOWN_CHARACTERS = 300


def refuse_duplicate_key(frame: DataFrame, key: Sequence[str], even_if_equal: bool = False) -> None:
    texts = {field.name for field in frame.schema if isinstance(field.dataType, StringType)}
    stored = ((with_placeholders(column(name)) if name in texts else column(name)).alias(name) for name in key)
    row = to_json(F.struct(*columns(visible(frame))))
    rows = frame.select(F.struct(*stored).alias("key"), row.alias("row"))
    if rows.groupBy("key").count().where("count > 1").isEmpty():  # spares making text of every row
        return
    versions = rows.groupBy("key").agg(F.min("row").alias("one"), F.max("row").alias("other"), F.count("*").alias("n"))
    clashes = versions.where("n > 1" if even_if_equal else "one != other")
    for shown, one, other in clashes.select(to_json(F.col("key")), "one", "other").take(1):
        kind = "equal" if one == other else "different"
        raise DuplicateKeyError(
            f"two {kind} rows have the key {shown}, and one would overwrite the other:\n"
            f"  {one[:_SHOWN_CHARACTERS]}\n  {other[:_SHOWN_CHARACTERS]}\n"
            "Add a column to the sink's key, or de-duplicate."
        )
