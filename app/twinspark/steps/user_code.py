"""Steps that users write themselves: a function, or SQL."""

import re

from pyspark.sql import DataFrame

from twinspark.compile.flow import Flow
from twinspark.compile.step import Trait, step_that
from twinspark.compile.user_code import Declaration, apply_function
from twinspark.model.effect import Effect
from twinspark.model.source import Transform
from twinspark.model.units import Names
from twinspark.spark.expressions import temporary_views

_OWN_WITH = re.compile(r"(?:\s|--[^\n]*\n|/\*(?:(?!\*/).)*\*/)*WITH\b(\s+RECURSIVE\b)?", re.IGNORECASE | re.DOTALL)


@step_that(Trait.USERS_OWN)
def custom(
    flow: Flow,
    function: Transform,
    *,
    effect: Effect | None = None,
    by: Names | None = None,
    window: str | None = None,
    time: str | None = None,
    zone: str = "UTC",
) -> None:
    """Runs a function from DataFrame to DataFrame, and declares what it does to rows.

    `effect` is "keeps", "drops", "multiplies" or "combines", and a run fails if the function does more. For one that
    combines rows, `by` names the result's grouping columns. If one of them is the start of a window, `window` is its
    length, and `time` is the input's column of event time. Each row must lie in the window of its group.
    """
    apply_function(flow, function, Declaration(effect, by, window, time, zone))


@step_that(Trait.USERS_OWN)
def sql(
    flow: Flow,
    query: str,
    *,
    effect: Effect | None = None,
    by: Names | None = None,
    window: str | None = None,
    time: str | None = None,
    zone: str = "UTC",
) -> None:
    """Runs Spark SQL, in which the table `input` holds the rows so far. It declares its effect as `custom` does."""

    def run(frame: DataFrame) -> DataFrame:
        own = _OWN_WITH.match(query)
        start, rest = (f"WITH{own[1] or ''}", f", {query[own.end() :]}") if own else ("WITH", query)
        with temporary_views([frame]) as [view]:
            return frame.sparkSession.sql(f"{start} input AS (SELECT * FROM {view}) {rest}")

    apply_function(flow, run, Declaration(effect, by, window, time, zone))
