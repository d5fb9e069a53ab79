"""The audit's own matching of history and the topic. It is made of plain joins, and shares none with the batch's."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from twinspark.model.identity import DAY, SECOND, Identity


def lacking_in_history(history: DataFrame, topic: DataFrame, identity: Identity) -> DataFrame:
    """Those of the topic's identities that history has no row for."""
    if not identity.has_time:
        return topic.join(history.select("key"), "key", "left_anti")
    history, topic = (side.withColumn("slot", _slot(identity)) for side in (history, topic))
    if identity.by == "time":  # equal records are paired one by one
        equal = Window.partitionBy("slot", "values").orderBy("partition", "offset")
        history, topic = (side.withColumn("copy", F.row_number().over(equal)) for side in (history, topic))
        same = ["slot", "values", "copy"]
        history, topic = history.join(topic, same, "left_anti"), topic.join(history, same, "left_anti")
    theirs = history.select(*(F.col(name).alias(f"their_{name}") for name in ("key", "slot", "time")))
    time, their_time = F.col("time"), F.col("their_time")
    is_cut_short = [
        (whole - F.pmod(whole, F.lit(unit)) == short)
        for whole, short in ((time, their_time), (their_time, time))
        for unit in (1000, SECOND)
    ]
    is_same_time = F.lit(True) if identity.precision == DAY else F.greatest(time == their_time, *is_cut_short)
    is_same = (F.col("key") == F.col("their_key")) & (F.col("slot") == F.col("their_slot")) & is_same_time
    return topic.join(theirs, is_same, "left_anti").drop("slot", "copy")


def _slot(identity: Identity) -> Column:
    moment = F.timestamp_micros("time")
    if identity.precision == DAY:
        return F.to_date(F.from_utc_timestamp(moment, identity.zone))
    return F.date_trunc("second", moment)
