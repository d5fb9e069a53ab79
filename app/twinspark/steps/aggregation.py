"""Totals, all-time or in windows."""

from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, FloatType, LongType, NumericType, StringType

from twinspark.compile import sketches
from twinspark.compile.dating import segment_columns
from twinspark.compile.flow import Flow
from twinspark.compile.measures import Measure, find_measures
from twinspark.compile.partials import Partials, finished, merged, parts_of, united, wider
from twinspark.compile.sink_checks import check_grouping_keys
from twinspark.compile.step import Trait, step_that
from twinspark.compile.values import MONEY, convert
from twinspark.compile.windows import add_windows
from twinspark.errors import DataError, UsageError
from twinspark.model.coverage import FOREVER
from twinspark.model.effect import Grain
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import column, columns, failure, record_count, text_of
from twinspark.spark.hidden_columns import ORIGIN, SEGMENT, WEIGHT, WINDOW

_FUNCTIONS: dict[str, Callable[[Column], Column]] = {"sum": F.sum, "avg": F.avg, "min": F.min, "max": F.max}
_A_NUMBER = r"^\s*[-+]?(0|[1-9]\d*)(\.\d+)?\s*$"
Percentiles = Mapping[str, float | Sequence[float]]


@step_that(Trait.AGGREGATES | Trait.KEEPS_ONLY_NAMED)
def aggregate(
    flow: Flow,
    *,
    by: Names = (),
    sum: Names = (),
    avg: Names = (),
    min: Names = (),
    max: Names = (),
    count: bool | str = False,
    count_distinct: Names = (),
    percentile: Percentiles | None = None,
    window: str | None = None,
    time: str | None = None,
    zone: str = "UTC",
) -> None:
    """Computes totals for each group of `by`. With `window` and `time`, also for each window of that event time.

    Results are named `sum_amount`, `count` and so on. `sum="amount:total"` and `count="payments"` name them otherwise.
    A record that lacks a value to `sum` is rejected. The other measures leave a null out.
    A window is a length such as "1 day", on the clocks of `zone`, and adds `window_start` and `window_end`.
    `count_distinct="card"` gives `count_distinct_card`, which is exact up to 16,384 values in a group, and then within
    about 2%. `percentile={"amount": 0.95}` gives `p95_amount`, which is exact up to 2,048 records in a group, and then
    one of the values from p94.86 to p95.14.
    """
    if bool(window) != bool(time):
        raise UsageError("a window needs a time column, and a time column needs a window.")
    if zone != "UTC" and not window:
        raise UsageError("zone= is only for windows. Give window= and time=, or leave it out.")
    flow.refuse_second_aggregation()
    keys = [flow.field(name) for name in as_list(by)]
    asked = {"sum": sum, "avg": avg, "min": min, "max": max, "count_distinct": count_distinct}
    measures = find_measures(flow, asked | {"count": count, "percentile": percentile})
    bounds = ["window_start", "window_end"] if window else []
    names = [key.name for key in keys] + bounds + [measure.name for measure in measures]
    if len({name.lower() for name in names}) < len(names):
        raise UsageError(f"two results have one name: {', '.join(names)}\nName one otherwise, as in amount:total.")

    if any(measure.is_sketched for measure in measures):
        sketches.register_functions(flow.frame.sparkSession)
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
    results = [_result(flow, each, value).alias(each.name) for each, value in zip(measures, values, strict=True)]
    grouping = [value if name == WINDOW else value.alias(name) for name, value in groups.items()]
    totals = flow.frame.groupBy(*grouping).agg(*results)
    if earlier and flow.is_mergeable:
        totals = _in_parts(flow, grouping, dict(zip(measures, values, strict=True)), totals, earlier)
    totals = _refusing_numbers_in_text(flow, totals, measures)
    if window:
        totals = totals.withColumns({"window_start": F.col(WINDOW)["start"], "window_end": F.col(WINDOW)["end"]})
        totals = totals.select(*columns(names), WINDOW)
    flow.frame = totals
    flow.grain = Grain(
        "windows" if window and flow.grain.kind != "totals" else "totals",
        flow.step,
        key=(*(key.name for key in keys), *bounds[:1]),
        window_start="window_start" if window else None,
        groups=tuple(map(frozenset, [*([key.name] for key in keys), *([bounds] if bounds else [])])),
        changing=frozenset(measure.name for measure in measures),
        never_emptied=frozenset(measure.name for measure in measures),
    )
    flow.find_window = lambda: F.struct(column("window_start").alias("start"), column("window_end").alias("end"))


def _refusing_numbers_in_text(flow: Flow, totals: DataFrame, measures: list[Measure]) -> DataFrame:
    """The least and greatest of text go by the alphabet, in which "9" comes after "10"."""
    for each in measures:
        if each.field and isinstance(totals.schema[each.name].dataType, StringType):
            value, name = column(each.name), each.field.name
            advice = f'\nCast it first: steps.cast({{"{name}": "decimal(38,18)"}})'
            why = f"{flow.step}: {name} is text that holds numbers, so its {each.function} would go by the alphabet."
            checked = F.when(value.rlike(_A_NUMBER), failure(DataError, F.lit(why + advice))).otherwise(value)
            totals = totals.withColumn(each.name, checked)
    return totals


def _result(flow: Flow, measure: Measure, value: Column | None) -> Column:
    if value is None:
        return record_count(flow.frame)
    if not measure.is_sketched:
        return _FUNCTIONS[measure.function](value)
    assert measure.field
    kind = MONEY if isinstance(measure.field.type, StringType) else measure.field.type
    return _estimate(flow, measure, sketches.sketch(measure.function, value), kind)


def _estimate(flow: Flow, measure: Measure, sketch: Column, kind: DataType) -> Column:
    if measure.function == "count_distinct":
        return sketches.distinct_count(sketch)
    return sketches.percentile(sketch, measure.rank, flow.constraints.percentile_shift).cast(kind)


def _in_parts(
    flow: Flow, grouping: list[Column], values: dict[Measure, Column | None], plain: DataFrame, earlier: Partials
) -> DataFrame:
    """The rows of `plain`, with what the run goes on from merged in. The flow keeps the merged parts."""
    weight = F.col(WEIGHT) if WEIGHT in flow.frame.columns else F.lit(1).cast("long")
    parts: dict[str, Column] = {}
    for measure, value in values.items():
        if not measure.is_sketched:
            kind = measure.field.type if measure.field else LongType()
            parts |= parts_of(measure.function, measure.name, weight if value is None else value, kind)
    # A record brings a single value, and a row of an earlier run a sketch.
    singles = {measure: value for measure, value in values.items() if measure.is_sketched and value is not None}
    segment = segment_columns(flow)
    rows = flow.frame.select(
        *segment,
        *grouping,
        *(value.alias(name) for name, value in parts.items()),
        *(F.lit(None).cast("binary").alias(f"sketch:{each.name}") for each in singles),
        *(value.alias(f"single:{each.name}") for each, value in singles.items()),
    )
    keys, single_names = rows.columns[len(segment) :][: len(grouping)], [f"single:{each.name}" for each in singles]
    no_singles = {name: F.lit(None).cast(rows.schema[name].dataType) for name in single_names}

    def merge(frame: DataFrame, apart_by: Sequence[str] = ()) -> DataFrame:
        frame = frame if {*single_names} <= {*frame.columns} else frame.withColumns(no_singles)
        sketched = (
            sketches.sketch(m.function, column(f"single:{m.name}"), column(f"sketch:{m.name}")).alias(
                f"sketch:{m.name}"
            )
            for m in singles
        )
        return frame.groupBy(*columns([*apart_by, *keys])).agg(*merged(list(parts)), *sketched)

    if ORIGIN in flow.frame.columns and not flow.origin_lost_in:
        flow.partials.places = flow.frame.select(f"{ORIGIN}.partition", f"{ORIGIN}.offset")
    if segment:
        segments = flow.partials.segments = merge(rows, SEGMENT)
        rows, flow.partials.merge = segments.drop(*SEGMENT).withColumns(no_singles), merge
    if earlier.totals is not None:
        rows = united(rows, earlier.totals.withColumns(no_singles).toDF(*rows.columns))
    totals = flow.partials.totals = merge(rows)
    own = {measure.name: plain.schema[measure.name].dataType for measure in values}
    types = {name: wider(name, kind, earlier.result_types.get(name, kind)) for name, kind in own.items()}
    flow.partials.result_types = types

    def result(each: Measure) -> Column:
        if each.is_sketched:
            return _estimate(flow, each, column(f"sketch:{each.name}"), types[each.name])
        return finished(each.function, each.name, types[each.name], totals)

    return totals.select(*columns(keys), *(result(each).alias(each.name) for each in values))


def _value(flow: Flow, measure: Measure, is_added_up: bool) -> Column | None:
    """What each record gives to the measure. None for a count."""
    field = measure.field
    if field is None:
        return None
    value = field.value
    if measure.function == "count_distinct":
        return sketches.identity_of(field)
    if measure.function == "percentile" and isinstance(field.type, NumericType):
        return value.cast("double")
    if measure.function in ("sum", "avg", "percentile"):
        if isinstance(field.type, StringType | DoubleType | FloatType):
            # A sum of doubles depends on their order, so a batch and a stream would disagree.
            value = convert(field, MONEY)
            reason = text_of(f'{field.name} is "', field.value, '", which is not a number of up to 20 digits')
            flow.reject_where(F.when(field.value.isNotNull() & value.isNull(), reason))
        elif not isinstance(field.type, NumericType):
            flow.fail(f'"{field.name}" is {field.type.simpleString()}, which has no {measure.function}.')
        if measure.function == "sum" and not flow.grain.is_aggregate:
            flow.reject_where(F.when(field.value.isNull(), f"{field.name} is missing"))
    elif isinstance(field.type, StringType) and is_added_up:
        value = convert(field, MONEY)
    return value.cast("double") if measure.function == "percentile" else value
