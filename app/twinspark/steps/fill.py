"""Filling missing values with their window's mean."""

from dataclasses import replace

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DecimalType, DoubleType, FloatType, NumericType

from twinspark.compile.fields import Field
from twinspark.compile.flow import Flow
from twinspark.compile.sink_checks import check_all_columns
from twinspark.compile.step import step_that
from twinspark.compile.values import Sentinel, convert, is_sentinel
from twinspark.compile.windows import add_windows, window_of
from twinspark.errors import DataError
from twinspark.model.effect import Grain
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import column, columns, failure, text_of, to_json
from twinspark.spark.hidden_columns import AMOUNTS, GROUP, ORIGIN, RECORD_ID, WINDOW
from twinspark.spark.versions.functions import try_cast

MAX_ROWS_IN_WINDOW = 250_000
_MEAN_SCALE = 10
_ROWS = "__rows"
_OWN_WINDOW = "__own_window"


@step_that(no_inputs=["sentinel"])
def fill_mean(
    flow: Flow,
    *names: str,
    time: str,
    window: str = "1 day",
    by: Names = (),
    zone: str = "UTC",
    sentinel: Sentinel | None = None,
) -> None:
    """Fills each null, or `sentinel`, with the mean of the column's real values in the same window and `by` key.

    A stream writes a row at once, and again whenever the mean moves. Exact numbers become decimals with at least 10
    places.
    """
    flow.refuse_second_aggregation()
    flow.is_mergeable = False
    filled = [_as_real_values(flow, flow.field(name), sentinel) for name in names]
    check_all_columns(flow)
    flow.frame = flow.frame.withColumnRenamed(WINDOW, _OWN_WINDOW)
    add_windows(flow, window, time, zone)
    keys = {f"__by{index}": flow.field(name).value for index, name in enumerate(as_list(by))}
    means = {f"__mean{index}": F.avg(column(name)) for index, name in enumerate(filled)}
    # A stream's state holds each row, and has no use for its original bytes.
    carried = flow.columns + [
        name for name in (ORIGIN, RECORD_ID, AMOUNTS) if name in flow.frame.columns and not flow.is_stream
    ]
    frame, group = flow.frame.withColumns(keys), [WINDOW, *keys]
    if flow.is_stream:
        rows = _gathered_beside_means(frame, carried, group, means, flow.step)
    else:
        rows = frame.withColumns({name: mean.over(Window.partitionBy(*group)) for name, mean in means.items()})

    values = {name: column(name) for name in carried}
    for name, mean in zip(filled, means, strict=True):
        values[name] = F.coalesce(column(name), F.col(mean).cast(frame.schema[name].dataType))
    # Only a row with a filled value depends on how much of its window was seen.
    has_gap = F.array_contains(F.array(*(column(name).isNull() for name in filled)), True)
    values[WINDOW] = F.when(has_gap, F.col(WINDOW))
    if _OWN_WINDOW in carried:  # a total depends on its own window too
        own = values.pop(_OWN_WINDOW)
        start, end = F.least(own["start"], values[WINDOW]["start"]), F.greatest(own["end"], values[WINDOW]["end"])
        values[WINDOW] = F.struct(start.alias("start"), end.alias("end"))
    values[GROUP] = to_json(F.struct(*group))
    flow.frame = rows.select(*(value.alias(name) for name, value in values.items()))
    if flow.grain.is_aggregate:  # its rows are still totals, which now also depend on each other
        flow.grain = replace(flow.grain, changing=flow.grain.changing | set(filled))
        return
    flow.grain = Grain("filled", flow.step, changing=frozenset(filled), never_emptied=frozenset(filled))
    flow.find_window = lambda: window_of(F.col(time).cast("timestamp"), window, zone)


def _as_real_values(flow: Flow, field: Field, sentinel: Sentinel | None) -> str:
    """Widens a column so that it can hold a mean, and makes every missing value null."""
    if not isinstance(field.type, NumericType) or len(field.path) > 1:
        flow.fail(f'"{field.name}" is not a column of numbers. Cast or derive it first.')
    if isinstance(field.type, DoubleType | FloatType):
        value = F.when(~F.isnan(field.value), convert(field, DoubleType()))
    else:
        scale = field.type.scale if isinstance(field.type, DecimalType) else 0
        value = try_cast(field.value, DecimalType(38, max(scale, _MEAN_SCALE)))
        too_large = text_of(f"{field.name} is ", field.value, ", too large to average")
        flow.reject_where(F.when(field.value.isNotNull() & value.isNull(), too_large))
    flow.replace(field, value if sentinel is None else F.when(~is_sentinel(field, sentinel), value))
    return field.name


def _gathered_beside_means(
    frame: DataFrame, carried: list[str], group: list[str], means: dict[str, Column], step_name: str
) -> DataFrame:
    """A stream has no window functions, so its state holds all rows of a window in one value."""
    gathered = F.collect_list(F.struct(*columns(carried))).alias(_ROWS)
    windows = frame.groupBy(*group).agg(gathered, *(mean.alias(name) for name, mean in means.items()))
    advice = f" holds more than {MAX_ROWS_IN_WINDOW:,} rows.\nUse a shorter window, or by=."
    refusal = failure(DataError, text_of(f"{step_name}: the window that starts at ", F.col(WINDOW)["start"], advice))
    within_limit = F.when(F.size(_ROWS) > MAX_ROWS_IN_WINDOW, refusal).otherwise(F.col(_ROWS))
    return windows.select(*group, *means, F.inline(within_limit))
