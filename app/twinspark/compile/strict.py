"""Reading with nowhere to keep a reject."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twinspark.errors import BadRecordError
from twinspark.model.source import Reader
from twinspark.spark.expressions import failure, text_of
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, REASON


def failing_on_bad_records(reader: Reader, records: DataFrame) -> DataFrame:
    if DROPPED_BY not in records.columns:
        return records
    origin = F.col(ORIGIN)
    place = F.when(
        origin["offset"].isNotNull(), text_of(", partition ", origin["partition"], ", offset ", origin["offset"])
    )
    message = F.concat(F.lit(f"cannot read {reader.label}"), F.coalesce(place, F.lit("")), F.lit(": "), F.col(REASON))
    # Spark moves no later condition before one with a random term. There, it could drop a bad record unseen.
    refusal = failure(BadRecordError, message).cast("double") > F.rand(0)
    rejecting = [mark for mark, outcome in enumerate(reader.outcomes) if outcome.count == "rejected"]
    is_kept = F.when(F.col(DROPPED_BY).isin(*rejecting), refusal).otherwise(F.col(DROPPED_BY).isNull())
    return records.where(is_kept).drop(DROPPED_BY, REASON)
