"""Steps that drop rows. A filter counts them; a check also keeps them as rejects, with a reason."""

import functools
import operator
from decimal import Decimal

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from twinspark.compile.flow import Flow
from twinspark.compile.step import Expression, Trait, step_that, traced
from twinspark.spark.expressions import text_of


@step_that(Trait.ONLY_DROPS_ROWS | Trait.NEVER_REJECTS | Trait.PASSES_OVER_ROWS)
def filter(flow: Flow, condition: Expression) -> None:
    """Keeps the rows for which `condition` is true: `filter("amount > 0")`."""
    keep = traced(flow, condition)
    flow.refuse_taking_back(keep.inputs)
    flow.keep_where(keep.value)


@step_that(Trait.ONLY_DROPS_ROWS | Trait.GOES_BY_PRESENCE | Trait.DEFAULTS_TO_ALL_COLUMNS)
def drop_incomplete(flow: Flow, *names: str) -> None:
    """Keeps the rows that have a value in each of these columns, or in all."""
    fields = [flow.field(name) for name in names or flow.columns]
    # A fill or an aggregate that has a value never loses it, but a column computed from one may.
    flow.refuse_taking_back({field.path[0] for field in fields} - flow.grain.never_emptied)
    flow.keep_where(functools.reduce(operator.and_, (field.value.isNotNull() for field in fields)))


@step_that(Trait.ONLY_DROPS_ROWS, no_inputs=["reason"])
def check(flow: Flow, condition: Expression, reason: str | Expression) -> None:
    """Rejects the rows for which `condition` is not true: `check("amount > 0", "not a payment")`.

    `reason` is plain text, or a Column that can quote the value.
    """
    text = (
        F.lit(reason)
        if isinstance(reason, str)
        else F.coalesce(traced(flow, reason).value.cast("string"), F.lit("check failed"))
    )
    _reject(flow, F.when(~F.coalesce(traced(flow, condition).value, F.lit(False)), text))


@step_that(Trait.ONLY_DROPS_ROWS | Trait.GOES_BY_PRESENCE)
def required(flow: Flow, *names: str) -> None:
    """Rejects the rows in which one of these columns is null, or empty text."""
    reasons = []
    for name in names:
        field = flow.field(name)
        missing = (
            field.value.isNull() | (field.value == "") if isinstance(field.type, StringType) else field.value.isNull()
        )
        reasons.append(F.when(missing, f"{name} is missing"))
    _reject(flow, F.coalesce(*reasons))


@step_that(Trait.ONLY_DROPS_ROWS)
def in_range(flow: Flow, name: str, low: float | Decimal, high: float | Decimal) -> None:
    """Rejects the rows whose value is outside `low` to `high`. A null passes."""
    value = flow.field(name).value
    _reject(flow, F.when(~value.between(low, high), text_of(f"{name} is ", value, f", not {low} to {high}")))


def _reject(flow: Flow, reason: Column) -> None:
    if flow.grain.kind != "records":
        flow.refuse_in_stream("its rows are no longer single records. Check before the aggregate or fill.")
    flow.reject_where(reason)
