"""Steps that users write themselves: a function, or SQL. What they do is read from the plan that they make."""

import re

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twinspark.expressions import columns, plan_operators, temporary_views
from twinspark.pipeline import Transform
from twinspark.steps.flow import Flow, Shape
from twinspark.steps.step import step
from twinspark.tracking import ORIGIN, Outcome

_MULTIPLYING = {"Generate", "Union", "Expand", "Unpivot"}
_FUNCTION_OF_A_GROUP = {
    f"FlatMap{groups}In{library}" for groups in ("Groups", "CoGroups") for library in ("Pandas", "Arrow")
}
_AGGREGATING = {"Aggregate", *_FUNCTION_OF_A_GROUP}
_DEDUPLICATING = {"Deduplicate", "Distinct"}
_ORDERING = {"Sort", "GlobalLimit", "Offset"}
# Whatever is not listed here may drop rows.
_ROW_FOR_ROW = {"Project", "SubqueryAlias", "View", "Range", "WithCTE", "CTERelationDef"}
_ROW_FOR_ROW |= {"CTERelationRef", "ResolvedHint", "Repartition", "RepartitionByExpression", "EventTimeWatermark"}


@step
def sql(flow: Flow, query: str) -> None:
    """Runs Spark SQL, in which the table `input` holds the rows so far."""

    def run(frame: DataFrame, query: str = query) -> DataFrame:
        merged = re.sub(r"^WITH\b", ",", query.strip(), flags=re.IGNORECASE)
        with temporary_views([frame]) as [view]:
            return frame.sparkSession.sql(f"WITH input AS (SELECT * FROM {view}) {merged}")

    if _keeps_rows_apart(query) and ORIGIN in flow.frame.columns:
        with_origin = re.sub(r"^SELECT\b", f"SELECT {ORIGIN} AS __kept_origin,", query.strip(), flags=re.IGNORECASE)
        operators = _operators(flow, run)
        if "Aggregate" not in operators:
            _prepare(flow, operators)
            result = run(flow.frame.select(*columns(flow.columns), ORIGIN), with_origin)
            flow.frame = result.drop(ORIGIN).withColumnRenamed("__kept_origin", ORIGIN)
            return
    apply_function(flow, run)


def _keeps_rows_apart(query: str) -> bool:
    """Whether one more column can pass through the query, and change nothing else."""
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(query, "spark")
    except sqlglot.errors.SqlglotError:
        return False
    clauses = {name for name, value in tree.args.items() if value}
    stars_are_plain = all(star.parent is tree for star in tree.find_all(exp.Star))
    is_simple = clauses <= {"expressions", "from", "from_", "where"} and len(list(tree.find_all(exp.Select))) == 1
    return query.strip().upper().startswith("SELECT") and is_simple and stars_are_plain


def apply_function(flow: Flow, function: Transform) -> None:
    """The function sees no hidden column, which would change what `distinct()` or `"*"` means."""
    operators = _operators(flow, function)
    _prepare(flow, operators)
    before = set(flow.columns)
    flow.frame = function(flow.frame.select(*columns(flow.columns)))
    flow.shape.is_key_unique = False  # a join, say, may have repeated a row
    if _AGGREGATING & set(operators):
        flow.shape = Shape("totals", flow.step, changing=set(flow.columns))
    elif flow.shape.kind != "rows":
        # It may have made any column from a changing one.
        flow.shape.changing |= set(flow.columns) - before
        flow.shape.never_emptied.clear()
        if flow.shape.key and not set(flow.shape.key) <= set(flow.columns):
            flow.shape.key = None
    flow.restore_origin()


def _prepare(flow: Flow, operators: list[str]) -> None:
    """Refuses what a stream cannot do, and arranges for the rows that the step drops to be counted."""
    present = set(operators)
    if present & (_ORDERING | {"Window"}):
        flow.refuse_in_stream("it sorts, limits or uses a window function, and a stream has no end to do that from.")
    if present & _FUNCTION_OF_A_GROUP:
        flow.refuse_in_stream("applyInPandas or applyInArrow would see only one micro-batch's rows of each group.")
    if "Aggregate" in present:
        flow.refuse_second_aggregation()
        if set(operators[: operators.index("Aggregate")]) - _ROW_FOR_ROW:
            flow.refuse_taking_back()
    elif flow.shape.kind != "rows" and present - _ROW_FOR_ROW:
        flow.refuse_taking_back()
    flow.settle()
    if flow.ledger is None or not flow.is_counting:
        return
    if present & _ORDERING:
        # A sort reads its input twice and a limit only in part. Behind a shuffle, the counters see it once.
        flow.frame = flow.frame.repartition(int(str(flow.frame.sparkSession.conf.get("spark.sql.shuffle.partitions"))))
    if present & _MULTIPLYING:
        flow.ledger.rows_are_records = False
    if present - _ROW_FOR_ROW and not present & _AGGREGATING:
        flow.ledger.expect_loss(Outcome(flow.step, "duplicates" if present & _DEDUPLICATING else "filtered"))
    flow.ledger.deduplications += [flow.step] * sum(operator in _DEDUPLICATING for operator in operators)


def _operators(flow: Flow, function: Transform) -> list[str]:
    """The operators that the function puts on top of its input, from the last applied to the first."""
    empty = (F.lit(None).cast(flow.field(name).type).alias(name) for name in flow.columns)
    result = function(flow.frame.sparkSession.range(0).select(*empty))
    if not isinstance(result, DataFrame):
        flow.fail(f"it returned {type(result).__name__}, not a DataFrame.")
    return plan_operators(result)
