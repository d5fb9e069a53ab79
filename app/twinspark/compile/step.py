"""A step: a description now, and a change to a Flow when a pipeline is compiled."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from twinspark.compile.flow import Constraints, Flow
from twinspark.errors import PipelineError
from twinspark.model.effect import Operator, Trace
from twinspark.spark.hidden_columns import hidden
from twinspark.spark.tracing import as_input, trace

# A Column cannot be made before Spark starts, so SQL text and functions that make one are taken too.
Expression = str | Column | Callable[[], Column]
_P = ParamSpec("_P")
_VALUE = "value"


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    arguments: dict[str, Any]  # only those that were given, so that a new option does not alter a fingerprint
    apply: Callable[[Flow], None]

    def __call__(self, frame: DataFrame) -> DataFrame:
        """The step by itself. With nowhere to keep a reject, a row that it would reject fails the query."""
        flow = Flow(frame, Constraints(), None)
        flow.step = self.name
        self.apply(flow)
        return flow.frame.drop(*hidden(flow.frame))

    def __repr__(self) -> str:
        return f"steps.{self.name}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"


def step(change: Callable[Concatenate[Flow, _P], None]) -> Callable[_P, Step]:
    """Turns `change(flow, ...)` into the public `change(...)`, which describes the step."""
    whole = inspect.signature(change)
    signature = whole.replace(parameters=list(whole.parameters.values())[1:], return_annotation=Step)

    @functools.wraps(change)
    def describe(*args: _P.args, **kwargs: _P.kwargs) -> Step:
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as wrong:
            raise PipelineError(f"steps.{change.__name__}: {wrong}. See help(steps.{change.__name__}).") from None
        return Step(change.__name__, arguments, lambda flow: change(flow, *args, **kwargs))

    describe.__signature__ = signature  # type: ignore[attr-defined]
    return describe


@dataclass(frozen=True)
class TracedExpression:
    value: Column
    trace: Trace

    @property
    def inputs(self) -> set[str]:
        return {name for inputs in self.trace.inputs.values() for name in inputs}


def traced(flow: Flow, expression: Expression) -> TracedExpression:
    """A user's expression. Also removes the marked rows, where it could see them beside its own."""
    if isinstance(expression, str):
        expression = F.expr(expression)
    value = expression if isinstance(expression, Column) else expression()
    found = trace(as_input(flow.frame).select(value.alias(_VALUE)))
    if found.has(Operator.WINDOW_FUNCTION):
        flow.refuse_in_stream("it uses a window function, and a stream has no end to do that from.")
        flow.is_mergeable = False
        flow.remove_dropped()
    return TracedExpression(value, found)
