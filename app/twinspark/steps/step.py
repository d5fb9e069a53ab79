"""A step: a description now, and a change to a Flow when a pipeline is planned."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from twinspark.errors import PipelineError
from twinspark.steps.flow import Flow
from twinspark.tracking import hidden

# A Column cannot be made before Spark starts, so SQL text and functions that make one are taken too.
Expression = str | Column | Callable[[], Column]
Names = str | Sequence[str]
_P = ParamSpec("_P")
_WINDOW_FUNCTION = re.compile(r"\bOVER\b|WindowExpression", re.IGNORECASE)  # the second is Spark Connect's wording


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    arguments: dict[str, Any]  # only those that were given, so that a new option does not alter a fingerprint
    apply: Callable[[Flow], None]

    def __call__(self, frame: DataFrame) -> DataFrame:
        """The step alone. With nowhere to keep a reject, a row that it would reject fails the query."""
        flow = Flow(frame)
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


def as_column(flow: Flow, expression: Expression) -> Column:
    """Also removes the marked rows, where the expression could see them beside its own."""
    if isinstance(expression, str):
        expression = F.expr(expression)
    value = expression if isinstance(expression, Column) else expression()
    if _WINDOW_FUNCTION.search(str(value)):
        flow.settle()
    return value


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
