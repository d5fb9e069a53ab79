"""Pairs history's rows with the topic's records, and finds those that could be paired only by a guess."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from twinspark.compile.identity import moment_of_match
from twinspark.model.coverage import FOREVER
from twinspark.model.identity import DAY, SECOND, Identity
from twinspark.spark.expressions import the


def paired(both: DataFrame, identity: Identity, lost_until: int, follows_a_batch: bool) -> DataFrame:
    """`both` has the identities of both sources, `in_topic`, and `was_had`: an earlier batch found it in history.
    An expired record has `rows_then`, which was `rows_now`, the number of history's rows of its moment. Others have -1.

    The topic's records get `is_had`, and `is_doubtful` if history has a row that may or may not be theirs. History's
    rows get `is_spare` if no record is theirs. A row's own record may have expired if it is before `lost_until`.
    `follows_a_batch` says that there was an earlier batch.
    """
    both = both.withColumn("moment", moment_of_match(the.time, identity))
    detail = {"time": the.values, "deduplication": the.time}.get(identity.by, F.lit(0))
    both = both.withColumn("detail", detail).repartition("key", "moment")
    both = both.withColumn("rows_now", F.count_if(~the.in_topic).over(Window.partitionBy("key", "moment")))
    equal = Window.partitionBy("key", "moment", "detail")
    in_order = Window.partitionBy("key", "moment", "detail", "in_topic").orderBy(~the.was_had, "partition", "offset")
    others = F.when(the.in_topic, F.count_if(~the.in_topic).over(equal)).otherwise(F.count_if(the.in_topic).over(equal))
    if not identity.has_time:  # all that have one key are one record
        is_had, is_spare = (others > 0) | F.max(the.was_had).over(equal), ~the.in_topic & (others == 0)
        time, values = (F.max(F.when(~the.in_topic, each)).over(equal) for each in (the.time, the.values))
        is_other = F.abs(the.time - time) >= max(SECOND, identity.precision * 25 // 24)  # a day may have 25 hours
        if identity.others:  # with no timestamp of Kafka's, either may have been corrected
            is_other = F.coalesce(is_other, F.lit(True)) & (the.values != values)
        is_doubtful = F.coalesce(is_other, F.lit(False)) if identity.by == "place" else F.lit(False)
        found = {"is_had": the.in_topic & is_had, "is_removed": the.in_topic & is_had & (others == 0)}
        return both.withColumns(found | {"is_spare": is_spare, "is_doubtful": is_doubtful})

    # First those that are equal. Two equal records are two payments, unless they are de-duplicated.
    copy, has_copies = F.row_number().over(in_order), identity.by == "deduplication"
    in_history = F.array_contains(F.collect_set(F.when(~the.in_topic, the.values)).over(equal), the.values)
    alike = Window.partitionBy("key", "moment", "detail", "values")
    both = both.withColumns(
        {
            "has_equal": others >= (1 if has_copies else copy),
            "stands_for_one": copy == 1 if has_copies else F.lit(True),
            "is_verbatim": the.in_topic & in_history if has_copies else F.lit(False),
            "was_had": the.in_topic & F.max(the.was_had).over(alike) if has_copies else the.was_had,
        }
    )
    # Where history has one copy as it was sent, it lacks one that differs. That may be the mended copy of a reject.
    is_other_copy = F.max(the.is_verbatim).over(equal) & ~the.is_verbatim if has_copies else F.lit(False)
    # Then those of one moment: a record and its correction, or its copy with a coarser time.
    moment, is_left = Window.partitionBy("key", "moment"), ~the.has_equal & the.stands_for_one
    free = F.count_if(is_left & ~the.in_topic).over(moment) - F.count_if(is_left & the.was_had).over(moment)
    waiting = F.count_if(is_left & the.in_topic & ~the.was_had).over(moment)
    may_pair = F.lit(True)
    if identity.by == "time":
        is_only_a_date = (F.pmod("moment", F.lit(DAY)) == 0) & (F.count("*").over(moment) > 2)
        may_pair = F.lit(identity.precision < DAY) & ~is_only_a_date & ((lost_until <= the.time) | (the.rows_then == 0))
    is_new_copy = ~the.has_equal & ~the.was_had & (waiting == 0)  # it differs from a record that history once had
    is_paired = F.when(the.has_equal, ~is_other_copy).otherwise((free >= waiting) & may_pair & ~is_new_copy)
    # The rows that history had of its moment when it was counted are those of other records, which may have expired.
    is_as_it_was = the.has_expired & (the.rows_now <= the.rows_then)
    is_had = the.in_topic & (the.was_had | (is_paired & ~is_as_it_was))
    is_doubtful = the.in_topic & ~is_had & ~the.has_equal & (free > 0) & ~is_as_it_was
    if identity.by == "time" and identity.precision == DAY and follows_a_batch and lost_until > -FOREVER:
        # The row may be that of an equal record of the same day, which has expired.
        is_doubtful |= (
            is_had & ~the.was_had & ~the.has_expired & (the.moment <= moment_of_match(F.lit(lost_until), identity))
        )
    return both.withColumns(
        {
            "is_had": is_had,
            "is_doubtful": is_doubtful,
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


def moved_out_of_reach(both: DataFrame, pairs: DataFrame, topic_from: int, history_until: int) -> DataFrame:
    """As `lookalikes`, for a row from before the topic begins.

    Any old row may happen to equal a new record. So history must have passed the record's time, and no third
    may be equal.
    """
    same = ["key", "values"]
    overdue = pairs.where(the.in_topic & ~the.is_had & (the.time <= history_until)).select(
        *same, "time", "partition", "offset"
    )
    alike = (
        both.join(overdue, same, "left_semi")
        .groupBy(*same)
        .agg(
            F.count_distinct("in_topic", "time").alias("records"),
            F.max(F.when(~the.in_topic, the.time)).alias("row_time"),
        )
    )
    found = alike.where((the.records == 2) & (the.row_time < topic_from)).join(overdue, same)
    return found.select("row_time", "time", "partition", "offset")
