"""A step: a description now, and a change to a Flow when a pipeline is compiled."""

import enum
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from twinspark.compile.constraints import Constraints
from twinspark.compile.flow import Flow
from twinspark.errors import PipelineError
from twinspark.model.effect import Operator, Trace
from twinspark.model.source import Transform
from twinspark.spark.hidden_columns import hidden
from twinspark.spark.tracing import as_input, trace

# A Column cannot be made before Spark starts, so SQL text and functions that make one are taken too.
Expression = str | Column | Callable[[], Column]
_FindColumns = Callable[[Mapping[str, Any]], Iterable[str]]  # from a step's arguments
_P = ParamSpec("_P")
_VALUE = "value"


class Trait(enum.Flag):
    """What is known of a step before it meets any data."""

    NONE = 0
    USERS_OWN = enum.auto()  # it may do anything, with any column
    AGGREGATES = enum.auto()
    NEVER_REJECTS = enum.auto()
    PASSES_OVER_ROWS = enum.auto()  # it may leave out a record whose amount it never looked at
    ONLY_DROPS_ROWS = enum.auto()  # it changes no value
    ONLY_MOVES_COLUMNS = enum.auto()  # it looks at no value
    KEEPS_ONLY_NAMED = enum.auto()  # no other column gets past it
    REMOVES_NAMED = enum.auto()
    DEFAULTS_TO_ALL_COLUMNS = enum.auto()
    GOES_BY_VALUE = enum.auto()  # it treats alike all rows that agree in the columns `names`
    GOES_BY_PRESENCE = enum.auto()  # it asks only whether the columns `names` have a value


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    arguments: dict[str, Any]  # only those that were given, so that a new option does not alter a fingerprint
    apply: Callable[[Flow], None]
    traits: Trait = Trait.NONE
    no_inputs: Collection[str] = ()  # the arguments whose plain text names no column that it reads
    find_written: _FindColumns = lambda given: ()

    @property
    def writes(self) -> frozenset[str]:
        """The top-level columns that it is told to add or to give other values, in lower case."""
        return frozenset(name.lower() for name in self.find_written(self.arguments))

    def given(self) -> Iterator[tuple[str, Any]]:
        """Each single value in its arguments, with the argument's name."""
        return ((name, value) for name, argument in self.arguments.items() for value in _single_values(argument))

    def __call__(self, frame: DataFrame) -> DataFrame:
        """The step by itself. With nowhere to keep a reject, a row that it would reject fails the query."""
        flow = Flow(frame, Constraints(), None)
        flow.step = self.name
        self.apply(flow)
        return flow.frame.drop(*hidden(flow.frame))

    def __repr__(self) -> str:
        return f"steps.{self.name}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"


def _single_values(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):  # a mapping's keys are columns of the step's input
        yield from (single for item in value for single in _single_values(item))
    else:
        yield value


def has_trait(step: Transform, any_of: Trait) -> bool:
    """A plain function is the user's own, and nothing else is known of it."""
    return bool(any_of & (step.traits if isinstance(step, Step) else Trait.USERS_OWN))


def holding(names: Iterable[str]) -> list[str]:
    """The top-level columns that may hold these fields. Only the data tells whether `a.b` is a column, or is in `a`."""
    return [column for name in names for column in (name, name.partition(".")[0])]


def step_that(
    traits: Trait = Trait.NONE, *, no_inputs: Collection[str] = (), writes: _FindColumns = lambda given: ()
) -> Callable[[Callable[Concatenate[Flow, _P], None]], Callable[_P, Step]]:
    """Turns `change(flow, ...)` into the public `change(...)`, which describes the step."""

    def define(change: Callable[Concatenate[Flow, _P], None]) -> Callable[_P, Step]:
        name, whole = change.__name__, inspect.signature(change)
        signature = whole.replace(parameters=list(whole.parameters.values())[1:], return_annotation=Step)

        @functools.wraps(change)
        def describe(*args: _P.args, **kwargs: _P.kwargs) -> Step:
            try:
                arguments = signature.bind(*args, **kwargs).arguments
            except TypeError as wrong:
                raise PipelineError(f"steps.{name}: {wrong}. See help(steps.{name}).") from None
            return Step(name, arguments, lambda flow: change(flow, *args, **kwargs), traits, no_inputs, writes)

        describe.__signature__ = signature  # type: ignore[attr-defined]
        return describe

    return define


step = step_that()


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
