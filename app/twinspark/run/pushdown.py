"""Lets a database do an aggregation, where its answer is sure to be the one that Spark would give."""

from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.expressions import column
from twinspark.keys import PLACEHOLDERS
from twinspark.pipeline import Pipeline
from twinspark.run.plan import Plan
from twinspark.sources.jdbc import TableReader
from twinspark.steps import Step
from twinspark.steps.aggregation import Measure, find_measures
from twinspark.steps.fields import Field
from twinspark.steps.flow import Flow
from twinspark.steps.step import as_list

# Averages round differently on each server, and windows are written differently.
_PUSHED_ARGUMENTS = {"by", "sum", "min", "max", "count"}
_EXACT_NUMBERS = T.IntegralType | T.DecimalType


@dataclass(frozen=True)
class ServerTotals:
    frame: DataFrame
    records: int


def aggregate_on_server(
    pipeline: Pipeline, reader: TableReader, plan: Plan, spark: SparkSession
) -> ServerTotals | None:
    """None where Spark must read the rows: other steps come first, the server would differ, or a row is rejected."""
    steps = [*reader.table.steps, *pipeline.steps]
    step = steps[0] if len(steps) == 1 else None
    if (
        not isinstance(step, Step)
        or step.name != "aggregate"
        or not reader.database.is_kind("postgresql", "mariadb", "hive2")
    ):
        return None
    if any(value for name, value in step.arguments.items() if name not in _PUSHED_ARGUMENTS | {"zone"}):
        return None
    source = Flow(reader.batch(spark).frame)
    keys = [source.field(name) for name in as_list(step.arguments.get("by", ()))]
    measures = find_measures(source, step.arguments)
    query = _query(reader, keys, measures)
    if query is None:
        return None

    groups = reader.load(spark, query=query).localCheckpoint()
    doubtful = F.col("unfit") > 0
    for index, key in enumerate(keys):  # keys that a table would reject
        value = F.col(f"c{index}")
        doubtful |= value.isin(*PLACEHOLDERS) if isinstance(key.type, T.StringType) else value.isNull()
    records, doubts = groups.agg(F.sum("records"), F.count_if(doubtful)).collect()[0]
    if doubts:
        return None
    names = [key.name for key in keys] + [measure.name for measure in measures]
    values = {name: column(f"c{index}").cast(plan.frame.schema[name].dataType) for index, name in enumerate(names)}
    frame = groups.select(*(values.get(name, F.lit("all")).alias(name) for name in plan.columns))
    return ServerTotals(frame, int(records or 0))


def _query(reader: TableReader, keys: list[Field], measures: list[Measure]) -> str | None:
    postgres = {each.name: each for each in reader.postgres_columns or []}

    def sql(field: Field) -> str:
        return postgres[field.name].sql if postgres else reader.database.quote(field.name)

    def is_comparable(field: Field) -> bool:
        is_text = isinstance(field.type, T.StringType) and (not postgres or postgres[field.name].is_plain_text)
        return len(field.path) == 1 and (is_text or isinstance(field.type, T.IntegralType | T.DateType))

    inputs = [measure.field for measure in measures if measure.field]
    if not all(map(is_comparable, keys)) or not all(
        len(f.path) == 1 and isinstance(f.type, _EXACT_NUMBERS) for f in inputs
    ):
        return None
    groups = [sql(key) for key in keys]
    values = groups + [f"{m.function}({sql(m.field)})" if m.field else "count(*)" for m in measures]
    # A collation may take "eur" and "EUR " for one key, so text is also grouped by its bytes.
    texts = [sql(key) for key in keys if isinstance(key.type, T.StringType)]
    if reader.database.is_kind("mariadb"):
        groups += [f"CAST({text} AS BINARY)" for text in texts]
    if postgres:
        groups += [f'{text} COLLATE "C"' for text in texts]
        values = [f"{value}::text" for value in values]  # or the driver would round a numeric total
    unfit = " OR ".join(filter(None, (each.unfit_sql for each in postgres.values()))) or "1 = 0"
    selected = ", ".join(f"{value} AS c{index}" for index, value in enumerate(values))
    grouping = f" GROUP BY {', '.join(groups)}" if groups else ""
    counts = f"count(*) AS records, count(CASE WHEN {unfit} THEN 1 END) AS unfit"
    return f"SELECT {selected}, {counts} FROM {reader.relation}{grouping}"
