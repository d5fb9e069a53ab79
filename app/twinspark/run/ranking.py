"""The rules of `twinspark.model.standing` and `twinspark.model.rank`, as columns."""

from datetime import datetime

from pyspark.sql import Column
from pyspark.sql import functions as F

from twinspark.model.coverage import SeenTimes
from twinspark.model.rank import STREAM_RANK_OFFSET, batch_rank
from twinspark.model.standing import Horizon, Standing
from twinspark.model.tally import Readings


def seen_times(readings: Readings) -> SeenTimes:
    """Those of the last step that has windows."""
    measures = (each for reading in readings.values() for each in reading.items() if each[0].startswith("window_"))
    return SeenTimes.of((name.removeprefix("window_"), time) for name, time in measures)


def window_rank(window: Column, horizon: Horizon, cut_at: datetime) -> Column:
    """A row that depends on no window is final."""
    start, end = F.unix_micros(window["start"]), F.unix_micros(window["end"])
    return (
        F.when(start < horizon.whole_from, batch_rank(cut_at, Standing.PARTIAL))
        .when(end > horizon.whole_until, batch_rank(cut_at, horizon.past_the_end))
        .otherwise(batch_rank(cut_at, Standing.FINAL))
    )


def stream_rank() -> Column:
    """Must be part of the streaming plan, where the time is the same when a micro-batch is replayed."""
    return F.unix_millis(F.current_timestamp()) * 1000 + F.lit(STREAM_RANK_OFFSET)
