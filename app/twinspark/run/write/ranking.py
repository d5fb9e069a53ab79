"""Ranks, as columns."""

from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from twinspark.model.coverage import FOREVER, SeenTimes, moment_of
from twinspark.model.plan import Plan
from twinspark.model.rank import batch_rank, stream_rank_offset
from twinspark.model.standing import Standing
from twinspark.model.summary import Summary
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


def window_bounds() -> tuple[Column, Column]:
    return F.unix_micros(F.col(WINDOW)["start"]), F.unix_micros(F.col(WINDOW)["end"])


def batch_ranks(time: int, plan: Plan, summary: Summary, has_windows: bool) -> Column:
    """A row that depends on no window is final, unless it is a total or a change log may yet replace it."""
    can_grow = summary.has_changes or summary.rows_are == "totals"
    standings = plan.standings(*window_bounds()) if has_windows and not summary.has_changes else []
    otherwise = F.lit(batch_rank(moment_of(time), Standing.OPEN if can_grow else Standing.FINAL))
    return F.coalesce(*(F.when(holds, batch_rank(moment_of(time), then)) for holds, then in standings), otherwise)


def stream_ranks(window: Column | None, whole_from: int) -> Column:
    """Must be part of the streaming plan, where the time is the same when a micro-batch is replayed."""
    offset = F.lit(stream_rank_offset(Standing.OPEN))
    if window is not None and whole_from > -FOREVER:
        offset = F.when(F.unix_micros(window["start"]) < whole_from, stream_rank_offset(Standing.PARTIAL)).otherwise(
            offset
        )
    return F.unix_millis(F.current_timestamp()) * 1000 + offset
