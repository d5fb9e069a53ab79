"""The rank of each row of a batch, which depends on how much of the row's window the batch has seen."""

from datetime import timedelta

from pyspark.sql import Column
from pyspark.sql import functions as F

from twinspark.run.plan import Plan, Reader
from twinspark.sinks.rank import Tier, batch_rank
from twinspark.sources.topic import TopicReader
from twinspark.steps.ledger import Readings


def rank_rows(
    plan: Plan, reader: Reader, span: Column | None, readings: Readings, lateness: timedelta, is_live: bool
) -> Column:
    """`is_live` says that the batch reads the very records that the stream does."""
    final, growing, partial = (F.lit(batch_rank(reader.cut_at, tier)) for tier in Tier)
    if plan.shape.kind == "totals":
        return growing
    if span is None:
        return final
    times = {name: value for each in readings.values() for name, value in each.items() if name.startswith("window_")}
    if (last := times.pop("window_last", None)) is None:
        return growing
    topic = reader if isinstance(reader, TopicReader) else None
    # A topic is cut by arrival, so late records make it seem to begin earlier, and to be whole for longer, than it is.
    margin = lateness // timedelta(microseconds=1) if topic else 0
    start, end = F.unix_micros(span["start"]), F.unix_micros(span["end"])
    # Partitions lose their beginnings unevenly, and one with nothing left may have held records of any window.
    begins_inside = F.lit(True) if None in times.values() else start < max(times.values()) + margin
    ends_inside = end + margin > last
    # Event times alone would let a single stray record move the cut.
    if topic and (whole_since := topic.whole_since()):
        begins_inside |= span["start"] < F.lit(whole_since)
    if topic and topic.until:
        ends_inside |= span["end"] > F.lit(topic.until - lateness)
    rank = F.when(span.isNull(), final)
    if not (topic and is_live) or topic.since or topic.until:
        return rank.when(begins_inside | ends_inside, partial).otherwise(final)
    # The batch has seen all that the stream has, so an open window goes to whichever of them looked last.
    return rank.when(begins_inside & F.lit(bool(topic.truncated)), partial).when(ends_inside, growing).otherwise(final)
