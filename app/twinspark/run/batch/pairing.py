"""Pairs history's rows with the topic's records, and finds those that could be paired only by a guess."""

from pyspark.sql import Window
from pyspark.sql import functions as F

IN_TOPIC, WAS_HAD, IS_HAD, IS_SPARE = (F.col(name) for name in ("in_topic", "was_had", "is_had", "is_spare"))
TIME_OF = F.col("time")


def paired(both: DataFrame, identity: Identity, lost_until: int) -> DataFrame:
    """`both` has the identities of both sources, `in_topic`, and `was_had`: an earlier batch found it in history.

    The topic's records get `is_had`, and `is_doubtful` if history has a row that may or may not be theirs. History's
    rows get `is_spare` if no record is theirs. A row's own record may have expired if it is before `lost_until`.
    """
    both = both.withColumn("moment", moment_of_match(TIME_OF, identity))
    detail = {"time": F.col("values"), "deduplication": TIME_OF}.get(identity.by, F.lit(0))
    both = both.withColumn("detail", detail).repartition("key", "moment")
    equal = Window.partitionBy("key", "moment", "detail")
    in_order = Window.partitionBy("key", "moment", "detail", "in_topic").orderBy(~WAS_HAD, "partition", "offset")
    others = F.when(IN_TOPIC, F.count_if(~IN_TOPIC).over(equal)).otherwise(F.count_if(IN_TOPIC).over(equal))
    if not identity.has_time:  # all that have one key are one record
        is_had, is_spare = (others > 0) | F.max(WAS_HAD).over(equal), ~IN_TOPIC & (others == 0)
        is_other = F.abs(TIME_OF - F.max(F.when(~IN_TOPIC, TIME_OF)).over(equal)) >= SECOND
        is_doubtful = F.coalesce(is_other, F.lit(False)) if identity.by == "place" else F.lit(False)
        return both.withColumns({"is_had": IN_TOPIC & is_had, "is_spare": is_spare, "is_doubtful": is_doubtful})

    # First those that are equal. Two equal records are two payments, unless they are de-duplicated.
    copy, has_copies = F.row_number().over(in_order), identity.by == "deduplication"
    both = both.withColumns(
        {
            "has_equal": others >= (1 if has_copies else copy),
            "stands_for_one": copy == 1 if has_copies else F.lit(True),
            "was_had": IN_TOPIC & F.max(WAS_HAD).over(equal) if has_copies else WAS_HAD,
        }
    )
    # Then those of one moment: a record and its correction, or its copy with a coarser time.
    moment, is_left = Window.partitionBy("key", "moment"), ~F.col("has_equal") & F.col("stands_for_one")
    free = F.count_if(is_left & ~IN_TOPIC).over(moment) - F.count_if(is_left & WAS_HAD).over(moment)
    waiting = F.count_if(is_left & IN_TOPIC & ~WAS_HAD).over(moment)
    may_pair = F.lit(True)
    if identity.by == "time":
        is_only_a_date = (F.pmod("moment", F.lit(DAY)) == 0) & (F.count("*").over(moment) > 2)
        may_pair = F.lit(identity.precision < DAY) & ~is_only_a_date & ((lost_until <= TIME_OF) | F.col("has_expired"))
    is_had = IN_TOPIC & (F.col("has_equal") | WAS_HAD | ((free >= waiting) & may_pair))
    return both.withColumns(
        {
            "is_had": is_had,
            "is_doubtful": IN_TOPIC & ~is_had & (free > 0),
            "is_spare": ~IN_TOPIC & is_left & (free > waiting),
            "is_removed": is_left & WAS_HAD & (free < 0),
        }
    )


def lookalikes(pairs: DataFrame, same: list[str], topic_from: int, lost_until: int, history_until: int) -> DataFrame:
    """A spare row's time and a new record's place, where the two differ only in time, and none of `same`.

    The topic should have the row's own record if it is from `topic_from` on, and surely from `lost_until` on.
    """
    is_new, removed = IN_TOPIC & ~IS_HAD, F.count_if("is_removed")  # a removed record explains one moved row
    is_suspect = IS_SPARE & (topic_from <= TIME_OF)
    groups = pairs.where(is_new | is_suspect | F.col("is_removed")).groupBy(*same)
    found = groups.agg(
        (F.count_if(is_suspect) > removed).alias("may_have_moved"),
        (F.count_if(is_suspect & (lost_until <= TIME_OF)) > removed).alias("has_moved"),
        F.max(F.when(is_suspect, TIME_OF)).alias("row_time"),
        F.min(F.when(is_new, F.struct("time", "partition", "offset"))).alias("record"),
    )
    is_overdue = F.col("record.time") <= history_until
    is_alike = F.col("record").isNotNull() & (F.col("has_moved") | (F.col("may_have_moved") & is_overdue))
    return found.where(is_alike).select("row_time", "record.*")
