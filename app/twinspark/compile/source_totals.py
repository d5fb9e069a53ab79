"""Lets a source do a pipeline's aggregation, where that is its only step."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from twinspark.compile.compiler import Compiled
from twinspark.compile.constraints import Constraints
from twinspark.compile.flow import Flow
from twinspark.compile.keys import reads_key
from twinspark.compile.measures import find_measures
from twinspark.compile.step import Step, Trait, has_trait
from twinspark.model.counts import Counts
from twinspark.model.source import Reader, TotalsRequest, Transform
from twinspark.model.units import as_list
from twinspark.spark.expressions import column
from twinspark.spark.keys import PLACEHOLDERS

# Averages round differently on each server, and windows are written differently.
_ARGUMENTS = {"by", "sum", "min", "max", "count", "zone"}


def totals_from_source(
    reader: Reader, records: DataFrame, steps: Sequence[Transform], plan: Compiled
) -> tuple[DataFrame, Counts] | None:
    """The plan's rows and counts. None where Spark must read the records, as when one of them would be rejected."""
    steps = [*reader.steps, *steps]
    step = steps[0] if len(steps) == 1 else None
    if not isinstance(step, Step) or not has_trait(step, Trait.AGGREGATES) or reads_key(step):
        return None
    if any(value for name, value in step.arguments.items() if name not in _ARGUMENTS):
        return None
    source = Flow(records, Constraints(), None)
    keys = [source.field(name) for name in as_list(step.arguments.get("by", ()))]
    measures = find_measures(source, step.arguments)
    fields = [*keys, *(measure.field for measure in measures if measure.field)]
    if any(len(field.path) > 1 for field in fields):
        return None
    wanted = [(measure.function, measure.field.name if measure.field else None) for measure in measures]
    summed = [name for function, name in wanted if function == "sum"]
    wanted += [("count", name) for name in summed]
    request = TotalsRequest([key.name for key in keys], wanted, {field.name: field.type for field in fields})
    if (groups := reader.read_totals(records.sparkSession, request)) is None:
        return None

    *values, record_count = map(column, groups.columns)
    doubtful = F.lit(False)
    for key, value in zip(keys, values, strict=False):  # keys that a table would reject
        doubtful |= value.isin(*PLACEHOLDERS) if isinstance(key.type, StringType) else value.isNull()
    for present in values[len(values) - len(summed) :]:  # a record that lacks its amount
        doubtful |= present.cast("long") < record_count.cast("long")
    read, doubts = groups.agg(F.sum(record_count), F.count_if(doubtful)).collect()[0]
    if doubts:
        return None
    names = [key.name for key in keys] + [measure.name for measure in measures]
    typed = {name: value.cast(plan.frame.schema[name].dataType) for name, value in zip(names, values, strict=False)}
    return groups.select(*(typed.get(name, F.lit("all")).alias(name) for name in plan.columns)), Counts(int(read or 0))
