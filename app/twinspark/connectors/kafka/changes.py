"""A topic read as a table: a later record of a key replaces the earlier ones, and a tombstone deletes them."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from twinspark.spark.expressions import numbered_from_newest, to_json
from twinspark.spark.hidden_columns import DROPPED_BY, KEY, ORIGIN, REASON

# Values of DROPPED_BY. All but REPLACED are those of Decoding.java.
UNDECODABLE, TOMBSTONE, OTHER_TYPE, REPLACED, KEYLESS_NULL = range(5)
_AGE = "__age"


def requiring_keys(records: DataFrame) -> DataFrame:
    has_none = F.col(ORIGIN)["key"].isNull() & ~F.col(DROPPED_BY).eqNullSafe(OTHER_TYPE)
    reason = F.when(has_none, "it has no key, so the row that it changes is not known")
    marks = {DROPPED_BY: F.when(has_none, UNDECODABLE).otherwise(F.col(DROPPED_BY)), REASON: F.coalesce(REASON, reason)}
    return records.withColumns(marks)


def rejecting_tombstones(records: DataFrame, reason: str) -> DataFrame:
    is_tombstone = F.col(DROPPED_BY) == TOMBSTONE
    mark = F.when(is_tombstone, UNDECODABLE).otherwise(F.col(DROPPED_BY))
    return records.withColumns({DROPPED_BY: mark, REASON: F.when(is_tombstone, reason).otherwise(F.col(REASON))})


def without_outdated(records: DataFrame, keeps_versions: bool) -> DataFrame:
    """Marks the records that were deleted and, unless `keeps_versions`, those that were replaced."""
    key, is_deletion, age = _key_of(records), F.col(DROPPED_BY).eqNullSafe(TOMBSTONE), F.col(_AGE)
    last_counted = F.min(F.when(is_deletion, age)).over(Window.partitionBy(key)) if keeps_versions else F.lit(1)
    is_outdated = (age > last_counted) & ~is_deletion
    marks = {
        DROPPED_BY: F.when(is_outdated, REPLACED).otherwise(F.col(DROPPED_BY)),
        REASON: F.when(is_outdated, None).otherwise(F.col(REASON)),
    }
    return numbered_from_newest(records, [key], _AGE).withColumns(marks).drop(_AGE)


def _key_of(records: DataFrame) -> Column:
    """The decoded key, as its bytes change with its schema. A record with none, or of another type, stands alone."""
    origin = F.col(ORIGIN)
    key = to_json(F.col(KEY)) if KEY in records.columns else F.hex(origin["key"])
    has_key = F.col(KEY).isNotNull() if KEY in records.columns else origin["key"].isNotNull()
    counts = has_key & ~F.col(DROPPED_BY).eqNullSafe(OTHER_TYPE)
    return F.when(counts, key).otherwise(F.concat_ws(":", origin["partition"], origin["offset"]))
