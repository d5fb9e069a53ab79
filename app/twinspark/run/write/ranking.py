"""The rules of `twinspark.model.standing` and `twinspark.model.rank`, as columns."""

from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from twinspark.model.coverage import FOREVER, Coverage, SeenTimes
from twinspark.model.rank import batch_rank, stream_rank_offset
from twinspark.model.standing import Horizon, Standing
from twinspark.model.tally import Readings
from twinspark.spark.hidden_columns import WINDOW


def measured(readings: Readings, kind: str) -> dict[str, Any]:
    """The event times that the last "window" or "event" step has measured."""
    measures = (each for reading in readings.values() for each in reading.items())
    return {name.removeprefix(f"{kind}_"): time for name, time in measures if name.startswith(f"{kind}_")}


def seen_times(readings: Readings) -> SeenTimes:
    times = measured(readings, "window")
    first_in = {int(name.removeprefix("first_")): time for name, time in times.items() if name.startswith("first_")}
    return SeenTimes(times.get("first"), times.get("last"), first_in)


def batch_ranks(coverage: Coverage, horizon: Horizon | None, can_grow: bool) -> Column:
    """For a frame that has WINDOW if there is a horizon. A row that depends on no window is final."""
    final, still_open, partial = (F.lit(batch_rank(coverage.cut_at, standing)) for standing in Standing)
    if horizon is None:
        return still_open if can_grow else final
    is_cut = F.unix_micros(F.col(WINDOW)["start"]) < horizon.whole_from
    is_open = F.unix_micros(F.col(WINDOW)["end"]) > horizon.whole_until
    return (
        F.when(is_cut & ~(is_open & F.lit(horizon.open_is_whole)), partial)
        .when(is_open, batch_rank(coverage.cut_at, horizon.past_the_end))
        .otherwise(final)
    )


def stream_ranks(window: Column | None, whole_from: int) -> Column:
    """Must be part of the streaming plan, where the time is the same when a micro-batch is replayed."""
    offset = F.lit(stream_rank_offset(Standing.OPEN))
    if window is not None and whole_from > -FOREVER:
        offset = F.when(F.unix_micros(window["start"]) < whole_from, stream_rank_offset(Standing.PARTIAL)).otherwise(
            offset
        )
    return F.unix_millis(F.current_timestamp()) * 1000 + offset
