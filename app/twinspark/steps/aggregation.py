"""Totals, all-time or in windows."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType, LongType, NumericType, StringType

from twinspark.errors import UsageError
from twinspark.model.coverage import FOREVER
from twinspark.model.effect import Grain
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import column, columns, record_count, text_of
from twinspark.spark.hidden_columns import WEIGHT, WINDOW
from twinspark.steps.fields import Field
from twinspark.steps.flow import Flow
from twinspark.steps.partials import Partials, finished, merged, parts_of, united, wider
from twinspark.steps.sink_checks import check_grouping_keys
from twinspark.steps.step import step
from twinspark.steps.values import MONEY, convert
from twinspark.steps.windows import add_windows

log = logging.getLogger(__name__)
_FUNCTIONS: dict[str, Callable[[Column], Column]] = {"sum": F.sum, "avg": F.avg, "min": F.min, "max": F.max}


@dataclass(frozen=True)
class Measure:
    function: str
    field: Field | None  # None for the count of rows
    name: str


@step
def aggregate(
    flow: Flow,
    *,
    by: Names = (),
    sum: Names = (),
    avg: Names = (),
    min: Names = (),
    max: Names = (),
    count: bool | str = False,
    window: str | None = None,
    time: str | None = None,
    zone: str = "UTC",
) -> None:
    """Groups by `by`, and by `window` of the column `time` if given.

    Results are named `sum_amount`, `count` and so on. `sum="amount:total"` and `count="payments"` name them otherwise.
    """
    if bool(window) != bool(time):
        raise UsageError("a window needs a time column, and a time column needs a window.")
    flow.refuse_second_aggregation()
    keys = [flow.field(name) for name in as_list(by)]
    measures = find_measures(flow, {"sum": sum, "avg": avg, "min": min, "max": max, "count": count})
    bounds = ["window_start", "window_end"] if window else []
    names = [key.name for key in keys] + bounds + [measure.name for measure in measures]
    if len({name.lower() for name in names}) < len(names):
        raise UsageError(f"two results have one name: {', '.join(names)}\nName one otherwise, as in amount:total.")

    added_up = [measure.field for measure in measures if measure.function in ("sum", "avg")]
    values = [_value(flow, measure, measure.field in added_up) for measure in measures]
    check_grouping_keys(flow, as_list(by))
    groups, earlier = {key.name: key.value for key in keys}, flow.constraints.continues
    if window and time:
        flow.frame = flow.frame.drop(WINDOW)
        add_windows(flow, window, time, zone, earlier.closed_until if earlier else -FOREVER)
        groups[WINDOW] = F.col(WINDOW)
    else:
        flow.remove_dropped()
    results = [
        (record_count(flow.frame) if value is None else _FUNCTIONS[measure.function](value)).alias(measure.name)
        for measure, value in zip(measures, values, strict=True)
    ]
    grouping = [value if name == WINDOW else value.alias(name) for name, value in groups.items()]
    totals = flow.frame.groupBy(*grouping).agg(*results)
    if earlier and flow.is_mergeable:
        totals = _in_parts(flow, grouping, dict(zip(measures, values, strict=True)), totals, earlier)
    if window:
        totals = totals.withColumns({"window_start": F.col(WINDOW)["start"], "window_end": F.col(WINDOW)["end"]})
        totals = totals.select(*columns(names), WINDOW)
    flow.frame = totals
    flow.grain = Grain(
        "windows" if window and flow.grain.kind != "totals" else "totals",
        flow.step,
        key=(*(key.name for key in keys), *bounds[:1]),
        window_start="window_start" if window else None,
        changing=frozenset(measure.name for measure in measures),
        never_emptied=frozenset(measure.name for measure in measures),
    )
    flow.find_window = lambda: F.struct(column("window_start").alias("start"), column("window_end").alias("end"))


def _in_parts(
    flow: Flow, grouping: list[Column], values: dict[Measure, Column | None], plain: DataFrame, earlier: Partials
) -> DataFrame:
    """The rows of `plain`, with what the run goes on from merged in. The flow keeps the merged parts."""
    weight = F.col(WEIGHT) if WEIGHT in flow.frame.columns else F.lit(1).cast("long")
    parts: dict[str, Column] = {}
    for measure, value in values.items():
        kind = measure.field.type if measure.field else LongType()
        parts |= parts_of(measure.function, measure.name, weight if value is None else value, kind)
    rows = flow.frame.select(*grouping, *(value.alias(name) for name, value in parts.items()))
    keys = rows.columns[: len(grouping)]
    if earlier.totals is not None:
        rows = united(rows, earlier.totals.toDF(*rows.columns))
    totals = flow.partials.totals = rows.groupBy(*columns(keys)).agg(*merged(list(parts)))
    own = {measure.name: plain.schema[measure.name].dataType for measure in values}
    types = {name: wider(name, kind, earlier.result_types.get(name, kind)) for name, kind in own.items()}
    flow.partials.result_types = types
    results = (finished(m.function, m.name, types[m.name], totals).alias(m.name) for m in values)
    return totals.select(*columns(keys), *results)


def find_measures(flow: Flow, arguments: Mapping[str, Any]) -> list[Measure]:
    measures = []
    for function in _FUNCTIONS:
        for given in as_list(arguments.get(function, ())):
            is_renamed = ":" in given and given not in flow.columns
            source, _, name = given.rpartition(":") if is_renamed else (given, "", "")
            field = flow.field(source)
            measures.append(Measure(function, field, name or f"{function}_{field.name}"))
    if count := arguments.get("count"):
        measures.append(Measure("count", None, count if isinstance(count, str) else "count"))
    if not measures:
        raise UsageError("there is nothing to compute. Ask for a sum, avg, min, max or count.")
    return measures


def _value(flow: Flow, measure: Measure, is_added_up: bool) -> Column | None:
    """What each record gives to the measure. None for a count."""
    field = measure.field
    if field is None:
        return None
    value = field.value
    if measure.function in ("sum", "avg"):
        if isinstance(field.type, StringType | DoubleType | FloatType):
            # A sum of doubles depends on their order, so a batch and a stream would disagree.
            value = convert(field, MONEY)
            reason = text_of(f'{field.name} is "', field.value, '", which is not a number of up to 20 digits')
            flow.reject_where(F.when(field.value.isNotNull() & value.isNull(), reason))
        elif not isinstance(field.type, NumericType):
            flow.fail(f'"{field.name}" is {field.type.simpleString()}, which has no {measure.function}.')
    elif isinstance(field.type, StringType):
        if is_added_up:
            value = convert(field, MONEY)
        elif not flow.constraints.replay_of:
            log.warning('%s is text, so its %s is alphabetical: "9" comes after "10".', field.name, measure.function)
    return value
