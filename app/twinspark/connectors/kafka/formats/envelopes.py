"""What Kafka Connect and Debezium put around a row."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.connectors.kafka.changes import OTHER_TYPE, TOMBSTONE, UNDECODABLE
from twinspark.connectors.kafka.formats.change_logs import CHANGE, DELETED, OPERATION
from twinspark.errors import DataError, SchemaError
from twinspark.spark.expressions import column, columns, failure
from twinspark.spark.hidden_columns import DROPPED_BY, REASON, hidden, visible


def without_wrapper(frame: DataFrame, label: str, is_required: bool) -> DataFrame:
    """Connect's JSON has a schema beside each payload. Its other formats have no wrapper."""
    if set(visible(frame)) != {"schema", "payload"}:
        if is_required:
            raise SchemaError(f"{label} does not have Connect's wrapper of schema and payload.\nLeave envelope out.")
        return frame
    return _unpacked(frame, "payload", F.when(column("payload").isNull(), TOMBSTONE))


def without_debezium(frame: DataFrame, label: str) -> DataFrame:
    """Each change as the row after it. A delete is marked as a tombstone."""
    if not {*frame.columns} >= CHANGE:  # flattened by ExtractNewRecordState
        return with_deletes_marked(frame)
    if not isinstance(frame.schema["after"].dataType, StructType):
        raise SchemaError(f'the "after" of {label} is text, as MongoDB\'s connector writes it.\nFlatten it in Connect.')
    truncated = (
        f"{label} has a TRUNCATE, which cannot be ordered among its partitions.\nRead from after it, with since."
    )
    mark = (
        F.when(column("op") == "t", failure(DataError, F.lit(truncated)).cast("int"))
        .when(column("op") == "d", TOMBSTONE)
        .when(column("op") == "m", OTHER_TYPE)
        .when(column("after").isNull(), UNDECODABLE)
    )
    reason = F.when(mark == UNDECODABLE, 'it is no delete, but has no "after"')
    return _unpacked(frame.withColumn(REASON, F.coalesce(REASON, reason)), "after", mark)


def with_deletes_marked(frame: DataFrame) -> DataFrame:
    marks = [
        F.when(column(name).cast("string") == value, TOMBSTONE)
        for name, value in ((DELETED, "true"), (OPERATION, "d"))
        if name in frame.columns
    ]
    return frame.withColumn(DROPPED_BY, F.coalesce(DROPPED_BY, *marks)).drop(DELETED) if marks else frame


def _unpacked(frame: DataFrame, name: str, mark: Column) -> DataFrame:
    frame = frame.withColumn(DROPPED_BY, F.coalesce(DROPPED_BY, mark))
    is_row = isinstance(frame.schema[name].dataType, StructType)
    return frame.select(F.col(f"{name}.*") if is_row else column(name).alias("value"), *columns(hidden(frame)))
