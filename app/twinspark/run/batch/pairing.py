"""Pairs history's rows with the topic's records, and finds those that could be paired only by a guess."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from twinspark.compile.identity import moment_of_match
from twinspark.model.identity import DAY, SECOND, Identity
from twinspark.spark.expressions import the


def paired(both: DataFrame, identity: Identity, lost_until: int) -> DataFrame:
    """`both` has the identities of both sources, `in_topic`, and `was_had`: an earlier batch found it in history.

    The topic's records get `is_had`, and `is_doubtful` if history has a row that may or may not be theirs. History's
    rows get `is_spare` if no record is theirs. A row's own record may have expired if it is before `lost_until`.
    """
    both = both.withColumn("moment", moment_of_match(the.time, identity))
    detail = {"time": the.values, "deduplication": the.time}.get(identity.by, F.lit(0))
    both = both.withColumn("detail", detail).repartition("key", "moment")
    equal = Window.partitionBy("key", "moment", "detail")
    in_order = Window.partitionBy("key", "moment", "detail", "in_topic").orderBy(~the.was_had, "partition", "offset")
    others = F.when(the.in_topic, F.count_if(~the.in_topic).over(equal)).otherwise(F.count_if(the.in_topic).over(equal))
    if not identity.has_time:  # all that have one key are one record
        is_had, is_spare = (others > 0) | F.max(the.was_had).over(equal), ~the.in_topic & (others == 0)
        is_other = F.abs(the.time - F.max(F.when(~the.in_topic, the.time)).over(equal)) >= SECOND
        is_doubtful = F.coalesce(is_other, F.lit(False)) if identity.by == "place" else F.lit(False)
        return both.withColumns({"is_had": the.in_topic & is_had, "is_spare": is_spare, "is_doubtful": is_doubtful})

    # First those that are equal. Two equal records are two payments, unless they are de-duplicated.
    copy, has_copies = F.row_number().over(in_order), identity.by == "deduplication"
    both = both.withColumns(
        {
            "has_equal": others >= (1 if has_copies else copy),
            "stands_for_one": copy == 1 if has_copies else F.lit(True),
            "was_had": the.in_topic & F.max(the.was_had).over(equal) if has_copies else the.was_had,
        }
    )
    # Then those of one moment: a record and its correction, or its copy with a coarser time.
    moment, is_left = Window.partitionBy("key", "moment"), ~the.has_equal & the.stands_for_one
    free = F.count_if(is_left & ~the.in_topic).over(moment) - F.count_if(is_left & the.was_had).over(moment)
    waiting = F.count_if(is_left & the.in_topic & ~the.was_had).over(moment)
    may_pair = F.lit(True)
    if identity.by == "time":
        is_only_a_date = (F.pmod("moment", F.lit(DAY)) == 0) & (F.count("*").over(moment) > 2)
        may_pair = F.lit(identity.precision < DAY) & ~is_only_a_date & ((lost_until <= the.time) | the.has_expired)
    is_had = the.in_topic & (the.has_equal | the.was_had | ((free >= waiting) & may_pair))
    return both.withColumns(
        {
            "is_had": is_had,
            "is_doubtful": the.in_topic & ~is_had & (free > 0),
            "is_spare": ~the.in_topic & is_left & (free > waiting),
            "is_removed": is_left & the.was_had & (free < 0),
        }
    )


def lookalikes(pairs: DataFrame, same: list[str], topic_from: int, lost_until: int, history_until: int) -> DataFrame:
    """A spare row's time and a new record's place, where the two differ only in time, and none of `same`.

    The topic should have the row's own record if it is from `topic_from` on, and surely from `lost_until` on.
    """
    is_new, removed = the.in_topic & ~the.is_had, F.count_if("is_removed")  # a removed record explains one moved row
    is_suspect = the.is_spare & (topic_from <= the.time)
    groups = pairs.where(is_new | is_suspect | the.is_removed).groupBy(*same)
    found = groups.agg(
        (F.count_if(is_suspect) > removed).alias("may_have_moved"),
        (F.count_if(is_suspect & (lost_until <= the.time)) > removed).alias("has_moved"),
        F.max(F.when(is_suspect, the.time)).alias("row_time"),
        F.min(F.when(is_new, F.struct("time", "partition", "offset"))).alias("record"),
    )
    is_overdue = F.col("record.time") <= history_until
    is_alike = the.record.isNotNull() & (the.has_moved | (the.may_have_moved & is_overdue))
    return found.where(is_alike).select("row_time", "record.*")
