"""Steps that change each value of a column."""

from collections.abc import Callable, Mapping
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DecimalType, IntegralType, NumericType, StringType

from twinspark.compile.flow import Flow
from twinspark.compile.step import Trait, holding, step_that
from twinspark.compile.values import MONEY, Sentinel, convert, is_sentinel
from twinspark.spark.expressions import text_of
from twinspark.spark.versions.functions import try_cast

# Spark's own trim removes only the plain space.
_WHITE_SPACE = " \t\r\n\u00a0"
_EACH_VALUE = Trait.GOES_BY_VALUE | Trait.NEVER_REJECTS


def _changed(given: Mapping[str, Any]) -> list[str]:
    return holding(given.get("names", ()))


@step_that(_EACH_VALUE, writes=_changed)
def trim(flow: Flow, *names: str) -> None:
    """Removes spaces, tabs and line breaks from both ends of text."""
    _change_text(flow, names, lambda text: F.btrim(text, F.lit(_WHITE_SPACE)))


@step_that(_EACH_VALUE, writes=_changed)
def upper(flow: Flow, *names: str) -> None:
    """Turns text to upper case."""
    _change_text(flow, names, F.upper)


@step_that(_EACH_VALUE, writes=_changed)
def lower(flow: Flow, *names: str) -> None:
    """Turns text to lower case."""
    _change_text(flow, names, F.lower)


@step_that(_EACH_VALUE, no_inputs=["sentinel"], writes=_changed)
def null_if(flow: Flow, *names: str, sentinel: Sentinel) -> None:
    """Turns a value that stands for "missing", such as -200 or "N/A", into null."""
    for field in map(flow.field, names):
        flow.replace(field, F.when(~is_sentinel(field, sentinel), field.value))


@step_that(writes=lambda given: holding(given["types"]))
def cast(flow: Flow, types: Mapping[str, str], *, rounding: bool = False) -> None:
    """Changes types: `cast({"amount": "decimal(18,2)"})`.

    A value that is not of the type is rejected, and so is a number that would lose digits, unless `rounding`.
    """
    for name, type_name in types.items():
        field = flow.field(name)
        target = flow.frame.select(try_cast(field.value, type_name)).schema[0].dataType
        if target == field.type:
            continue
        converted = convert(field, target)
        unfit = field.value.isNotNull() & converted.isNull()
        if isinstance(target, DecimalType | IntegralType) and isinstance(field.type, NumericType | StringType):
            exact = convert(field, MONEY)
            if not rounding:
                unfit |= try_cast(converted, MONEY) != exact
            elif isinstance(target, IntegralType):  # where Spark would cut the fraction off
                converted = F.coalesce(try_cast(F.round(exact), target), converted)
                unfit = field.value.isNotNull() & converted.isNull()
        flow.reject_where(F.when(unfit, text_of(f'{name} is "', field.value, f'", which is not a {type_name}')))
        flow.replace(field, converted)


def _change_text(flow: Flow, names: tuple[str, ...], change: Callable[[Column], Column]) -> None:
    for field in map(flow.field, names):
        if not isinstance(field.type, StringType):
            flow.fail(f'"{field.name}" is {field.type.simpleString()}, not text.')
        flow.replace(field, change(field.value))
