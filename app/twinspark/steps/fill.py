"""Filling missing values with their window's mean."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DecimalType, DoubleType, FloatType, NumericType

from twinspark.errors import DataError
from twinspark.expressions import column, columns, failure, sentence, to_json
from twinspark.steps.fields import Field
from twinspark.steps.flow import Flow, Shape
from twinspark.steps.step import Names, as_list, step
from twinspark.steps.values import Sentinel, convert, is_sentinel
from twinspark.steps.windows import add_windows, window_of
from twinspark.tracking import GROUP, ORIGIN, SPAN

MAX_ROWS_IN_WINDOW = 250_000
_MEAN_SCALE = 10


@step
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

    A stream writes a row at once, and again whenever the mean moves.
    """
    flow.refuse_second_aggregation()
    filled = [_as_real_values(flow, flow.field(name), sentinel) for name in names]
    flow.check_for_sinks()
    add_windows(flow, window, time, zone)
    # A stream's state holds each row, and has no use for its original bytes.
    carried = flow.columns + ([ORIGIN] if flow.ledger and flow.is_counting and not flow.is_stream else [])
    keys = [flow.field(name).value.alias(f"__by{index}") for index, name in enumerate(as_list(by))]
    types = {name: flow.frame.schema[name].dataType for name in filled}
    means = [F.avg(column(name)).cast(types[name]).alias(f"mean{index}") for index, name in enumerate(filled)]
    windows = flow.frame.groupBy(SPAN, *keys).agg(F.collect_list(F.struct(*columns(carried))).alias("rows"), *means)

    row = F.col("row")
    values = {name: row[name] for name in carried}
    values |= {name: F.coalesce(row[name], F.col(f"mean{index}")) for index, name in enumerate(filled)}
    # Only a row with a filled value depends on how much of its window was seen.
    has_gap = F.array_contains(F.array(*(row[name].isNull() for name in filled)), True)
    values[SPAN] = F.when(has_gap, F.col(SPAN))
    values[GROUP] = to_json(F.struct(SPAN, *(f"__by{index}" for index in range(len(keys)))))
    rows = windows.select("*", F.explode(_within_limit(flow)).alias("row"))
    flow.frame = rows.select(*(value.alias(name) for name, value in values.items()))
    flow.shape = Shape(
        "filled",
        flow.step,
        changing=set(filled),
        never_emptied=set(filled),
        find_span=lambda frame: window_of(F.col(time).cast("timestamp"), window, zone),
    )


def _as_real_values(flow: Flow, field: Field, sentinel: Sentinel | None) -> str:
    """Widens a column so that it can hold a mean, and makes every missing value null."""
    if not isinstance(field.type, NumericType) or len(field.path) > 1:
        flow.fail(f'"{field.name}" is not a column of numbers. Cast or derive it first.')
    if isinstance(field.type, DoubleType | FloatType):
        value = F.when(~F.isnan(field.value), convert(field, DoubleType()))
    else:
        scale = field.type.scale if isinstance(field.type, DecimalType) else 0
        value = field.value.try_cast(DecimalType(38, max(scale, _MEAN_SCALE)))
        too_large = sentence(f"{field.name} is ", field.value, ", too large to average")
        flow.reject_where(F.when(field.value.isNotNull() & value.isNull(), too_large))
    flow.replace(field, value if sentinel is None else F.when(~is_sentinel(field, sentinel), value))
    return field.name


def _within_limit(flow: Flow) -> Column:
    advice = f" holds more than {MAX_ROWS_IN_WINDOW:,} rows.\nUse a shorter window, or by=."
    refusal = failure(DataError, sentence(f"{flow.step}: the window that starts at ", F.col(SPAN)["start"], advice))
    return F.when(F.size("rows") > MAX_ROWS_IN_WINDOW, refusal).otherwise(F.col("rows"))
