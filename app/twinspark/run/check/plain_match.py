"""The audit's own matching of history and the topic. It is made of plain joins, and shares none with the batch's."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from twinspark.model.identity import DAY, SECOND, Identity
from twinspark.spark.expressions import the


def lacking_in_history(history: DataFrame, topic: DataFrame, identity: Identity) -> DataFrame:
    """Those of the topic's identities that history has no row for. Each says whether it `was_had` there."""
    history = history.withColumns({"slot": _slot(identity), "was_had": F.lit(False)})
    topic = topic.withColumn("slot", _slot(identity))
    as_they_were = None
    if identity.has_time:  # an expired record has no row unless its moment has gained one since it was counted
        rows = topic.join(history.groupBy("key", "slot").count(), ["key", "slot"], "left")
        is_as_it_was = F.coalesce(the.rows_then >= F.coalesce(F.col("count"), F.lit(0)), F.lit(False))
        as_they_were, topic = (rows.where(each).drop("count") for each in (is_as_it_was, ~is_as_it_was))
    if identity.by == "time":  # equal records are paired one by one, and then those that history has corrected
        history, topic = _unpaired(history, topic, ["slot", "values"])
        history, _ = _unpaired(history, topic.where("was_had"), ["slot"])
    else:  # what holds for one copy of a record holds for all
        copies = ["key", "time", "values"] if identity.has_time else ["key"]
        topic = topic.withColumn("was_had", F.max("was_had").over(Window.partitionBy(*copies)))
    theirs = history.select(*(F.col(name).alias(f"their_{name}") for name in ("key", "slot", "time")))
    is_same = (the.key == the.their_key) & (the.slot == the.their_slot)
    if identity.has_time and identity.precision < DAY:
        pairs = (the.time, the.their_time), (the.their_time, the.time)
        is_same &= F.greatest(
            *(fine - F.pmod(fine, F.lit(unit)) == coarse for fine, coarse in pairs for unit in (1, 1000, SECOND))
        )
    lacking = topic.join(theirs, is_same, "left_anti")
    if identity.by == "deduplication":  # history lacks a copy that differs from the one which it has as it was sent
        verbatim = ["key", "time", "values"]
        others = topic.join(topic.join(history, verbatim, "left_semi"), ["key", "time"], "left_semi")
        lacking = lacking.unionByName(others.join(history, verbatim, "left_anti"))
    return (lacking if as_they_were is None else lacking.unionByName(as_they_were)).drop("slot")


def _unpaired(history: DataFrame, topic: DataFrame, same: list[str]) -> tuple[DataFrame, DataFrame]:
    in_order = Window.partitionBy(*same).orderBy(~the.was_had, "partition", "offset")
    ours, theirs = (side.withColumn("copy", F.row_number().over(in_order)) for side in (history, topic))
    return ours.join(theirs, [*same, "copy"], "left_anti").drop("copy"), theirs.join(
        ours, [*same, "copy"], "left_anti"
    ).drop("copy")


def _slot(identity: Identity) -> Column:
    moment = F.timestamp_micros("time")
    if not identity.has_time:
        return F.lit(0)
    if identity.precision == DAY:
        return F.to_date(F.from_utc_timestamp(moment, identity.zone))
    return F.date_trunc("second", moment)
