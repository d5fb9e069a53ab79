"""The rank of each row of a batch, which depends on how much of the row's window the batch has seen."""

from datetime import timedelta

from pyspark.sql import Column
from pyspark.sql import functions as F

from twinspark.run.plan import Plan, Reader
from twinspark.sinks.rank import Tier, batch_rank
from twinspark.sources.topic import TopicReader
from twinspark.steps.ledger import Readings


def rank_rows(
    plan: Plan, reader: Reader, span: Column | None, readings: Readings, lateness: timedelta | None
) -> Column:
    """`lateness` is given where the batch reads the very topic that the stream does."""
    final, growing, partial = (F.lit(batch_rank(reader.cut_at, tier)) for tier in Tier)
    if plan.shape.kind == "totals":
        return growing
    times = {
        name: value for reading in readings.values() for name, value in reading.items() if name.startswith("window_")
    }
    if span is None or times.get("window_last") is None:
        return final
    start, end, last = F.unix_micros(span["start"]), F.unix_micros(span["end"]), times.pop("window_last")
    # Partitions lose their beginnings unevenly, and one with nothing left may have held records of any window.
    begins_inside = F.lit(True) if None in times.values() else start < max(times.values())
    if lateness is None or not isinstance(reader, TopicReader) or reader.since or reader.until:
        return F.when(span.isNull(), final).when(begins_inside | (end > last), partial).otherwise(final)
    # The batch has seen all that the stream has, so an open window goes to whichever of them looked last.
    is_open = end + lateness // timedelta(microseconds=1) > last
    is_partial = begins_inside if reader.truncated else F.lit(False)
    return F.when(span.isNull(), final).when(is_partial, partial).when(is_open, growing).otherwise(final)
