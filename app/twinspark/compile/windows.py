"""Tumbling windows in a time zone, which Spark's own `window` does not have."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from twinspark.compile.event_time import use_event_time
from twinspark.compile.flow import Flow
from twinspark.model.coverage import FOREVER
from twinspark.model.units import check_time_zone, parse_window
from twinspark.spark.hidden_columns import TIME, WINDOW

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_HOUR = 3600 * 10**6
_WEEK = 7 * 24 * _HOUR
_FIRST_MONDAY = 4 * 24 * _HOUR


def add_windows(flow: Flow, size: str, time: str, zone: str, closed_until: int = -FOREVER) -> None:
    """Puts each row's window into WINDOW, and removes the dropped rows."""
    window = window_of(F.col(TIME), size, zone)
    flow.window_of = lambda moment: window_of(moment, size, zone)
    use_event_time(flow, time, zone, measure_range=True, is_late=is_closed(flow, window, closed_until))
    # With the watermark's mark on it, Spark frees a window's state once the watermark passes its end.
    marked = window.alias(WINDOW, metadata=flow.watermark[1] if flow.watermark else {})
    flow.frame = flow.frame.select("*", marked).drop(TIME)


def is_closed(flow: Flow, window: Column, closed_until: int = -FOREVER) -> Column | None:
    closed_until = max(closed_until, flow.constraints.timing.watermark)
    return F.unix_micros(window["end"]) <= closed_until if closed_until > -FOREVER else None


def window_of(moment: Column, size: str, zone: str) -> Column:
    length = parse_window(size)
    is_utc = check_time_zone(zone) == "UTC"  # Spark would convert each row's time even so
    wall_clock = moment if is_utc else F.from_utc_timestamp(moment, zone)
    if isinstance(length, str):
        first = F.date_trunc(length, wall_clock)
        bounds = [
            F.to_utc_timestamp(bound, zone) for bound in (first, first + F.make_interval(months=F.lit(_MONTHS[length])))
        ]
    else:
        micros = int(length.total_seconds()) * 10**6
        into_window = F.pmod(F.unix_micros(wall_clock) - (0 if micros % _WEEK else _FIRST_MONDAY), F.lit(micros))
        # A short window keeps its length when the clocks change. A long one keeps its place on the wall clock.
        is_short = _HOUR % micros == 0
        start = F.unix_micros(moment if is_short else wall_clock) - into_window
        bounds = [F.timestamp_micros(bound) for bound in (start, start + micros)]
        if not (is_short or is_utc):
            bounds = [F.to_utc_timestamp(bound, zone) for bound in bounds]
    return F.struct(bounds[0].alias("start"), bounds[1].alias("end"))
