"""A first look at the identities of history and the topic."""

from dataclasses import dataclass

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from twinspark.compile.offsets import offset_in
from twinspark.model.baseline import Overlap
from twinspark.model.coverage import FOREVER, Coverage, micros
from twinspark.model.identity import DAY, PRECISIONS, Identity
from twinspark.model.segment import TimeRange
from twinspark.spark.expressions import the


@dataclass(frozen=True)
class Survey:
    """Where the two sources begin and end."""

    history: TimeRange | None
    history_rows: int
    topic: TimeRange | None
    earliest_awaited: int  # of the topic's records, with those that have expired
    precisions: list[int]  # of each source that has times
    heads: dict[int, int]
    lost_until: int  # the topic may have lost records before this time
    has_unique_keys: bool
    highest: dict[int, int]  # of an archive's offsets
    archived_unseen: dict[int, int]

    @classmethod
    def of(
        cls, both: DataFrame, identity: Identity, coverage: Coverage, earlier: Overlap | None, history: TimeRange | None
    ) -> "Survey":
        """`history` has its first and last time, where `both` may have only some of its days."""
        stamp = F.when(micros(coverage.cut_at) + DAY >= the.stamp, the.stamp)
        local = F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(the.stamp), identity.zone))
        seen_until = offset_in(earlier.seen_until if earlier else {}, the.partition)
        measures = {
            "rows": F.count("*"),
            "timed": F.count(the.stamp),
            "first": F.min(stamp),
            "last": F.max(stamp),
            "head": F.min_by(stamp, F.when(stamp.isNotNull(), the.offset)),
            "highest": F.max(the.offset),
            "unseen": F.count_if((seen_until <= the.offset) & (offset_in(coverage.lost, the.partition) > the.offset)),
            **{f"in{unit}": F.count_if((the.stamp % unit == 0) | (local % unit == 0)) for unit in PRECISIONS},
        }
        if identity.by == "deduplication":
            measures |= {
                "keys": F.approx_count_distinct("key"),
                "records": F.approx_count_distinct(F.xxhash64("key", "time")),
            }
        groups = both.groupBy("in_topic", "has_expired", "partition")
        rows = groups.agg(*(value.alias(name) for name, value in measures.items())).collect()
        ours, theirs = (
            [row for row in rows if not row.in_topic],
            [row for row in rows if row.in_topic and not row.has_expired],
        )

        def times(side: list[Row]) -> TimeRange | None:
            timed = [row for row in side if row["first"] is not None]
            return TimeRange(min(row["first"] for row in timed), max(row["last"] for row in timed)) if timed else None

        def precision(side: list[Row]) -> int:
            return next(unit for unit in PRECISIONS if sum(2 * row[f"in{unit}"] - row.timed for row in side) > 0)

        heads = {row.partition: row["head"] for row in theirs if row["head"] is not None}
        history, awaited = history or times(ours), times([row for row in rows if row.in_topic])
        return cls(
            history,
            sum(row.rows for row in ours),
            times(theirs),
            awaited.start if awaited else FOREVER,
            [precision(side) for side in (ours, theirs) if times(side)],
            heads,
            max((heads.get(p, history.end if history else -FOREVER) for p in coverage.lost), default=-FOREVER),
            identity.by == "deduplication" and all(row["keys"] > 0.8 * row.records for row in rows),
            {row.partition: row.highest for row in ours if row.partition is not None and row.highest is not None},
            {row.partition: row.unseen for row in ours if row.partition is not None},
        )
