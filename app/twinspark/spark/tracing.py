"""Asks the JVM what a plan does to its input. See codec/src/twinspark/trace."""

import json
from collections.abc import Sequence

from pyspark.sql import DataFrame

from twinspark.model.effect import Operator, Trace
from twinspark.spark.calls import call_jvm
from twinspark.spark.expressions import columns, quoted, temporary_views
from twinspark.spark.hidden_columns import visible

_INPUT = "twinspark_input"


def as_input(frame: DataFrame) -> DataFrame:
    """The visible columns, marked as the input that `trace` and `thread_through` look for."""
    return frame.select(*columns(visible(frame))).alias(_INPUT)


def trace(result: DataFrame) -> Trace:
    with temporary_views([result]) as [view]:
        facts = json.loads(_ask(result, view=view))
    return Trace(**facts | {"operators": tuple(map(Operator, facts["operators"]))})


def thread_through(
    result: DataFrame, hidden: Sequence[str], counter: str, window_zone: str = "", checks_sums: bool = False
) -> DataFrame:
    """`result`, with those of its input's hidden columns that can pass through its plan.

    A counter of that name, unless it is empty, counts the rows before they are combined or else at the end. With
    `window_zone`, the query fails on a row whose group is of another window than its WINDOW. With `checks_sums`,
    it fails on a row that lacks a value to sum.
    """
    with temporary_views([result]) as [view]:
        options = {"counter": counter, "zone": window_zone, "sums": str(checks_sums)}
        _ask(result, view=view, rewritten=view, carry=json.dumps(list(hidden)), **options)
        return result.sparkSession.table(quoted(view))


def check_streamable(frame: DataFrame) -> None:
    """Raises what Spark would as the stream starts, but allows a window function over a micro-batch."""
    with temporary_views([frame]) as [view]:
        call_jvm(frame.sparkSession, "twinspark.trace.StreamCheck", view=view)


def _ask(frame: DataFrame, **options: str) -> str:
    return call_jvm(frame.sparkSession, "twinspark.trace.TraceSource", **options)
