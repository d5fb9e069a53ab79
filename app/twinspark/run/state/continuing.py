"""A baseline, in the form in which the steps go on from it."""

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.compile.identity import Matching
from twinspark.compile.offsets import offset_in, with_membership
from twinspark.compile.partials import Partials
from twinspark.model.baseline import Baseline, Overlap, StoredFrame
from twinspark.model.offset_set import OffsetSet
from twinspark.model.segment import TimeRange


def partials_of(baseline: Baseline, read: Callable[[StoredFrame], DataFrame], totals: DataFrame | None) -> Partials:
    types = {each.name: each.dataType for each in StructType.fromJson(baseline.result_types)}
    keys = [read(each) for each in baseline.keys]
    return Partials(totals, types, keys, keys_from=baseline.keys_from, closed_until=baseline.closed_until)


def matching_after(baseline: Baseline, read: Callable[[StoredFrame], DataFrame]) -> Matching | None:
    """For the records after its cut, which its history may have had already."""
    if (overlap := baseline.overlap) is None:
        return None
    return Matching(
        overlap.identity, recent=read(overlap.recent) if overlap.recent else None, recent_from=overlap.recent_from
    )


def with_once_had(identities: DataFrame, earlier: Overlap | None, baseline: Baseline | None) -> DataFrame:
    """Adds `was_had` to the topic's records: whether an earlier batch found it in history."""
    partition, offset, time = F.col("partition"), F.col("offset"), F.col("time")
    frame = with_membership(identities, "was_had", earlier.once_had if earlier else OffsetSet(), partition, offset)
    if not (earlier and earlier.presumed_had and baseline):
        return frame
    is_presumed = TimeRange(*earlier.presumed_had).overlaps(time, time + 1) & (
        offset < offset_in(baseline.cut, partition)
    )
    return frame.withColumn("was_had", F.col("was_had") | F.coalesce(is_presumed, F.lit(False)))
