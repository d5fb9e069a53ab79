"""Which columns steps use, as far as their arguments tell."""

import re
from collections.abc import Collection, Sequence

from pyspark.sql import Column

from twinspark.compile.sql_text import names_its_columns
from twinspark.compile.step import Step, Trait, has_trait
from twinspark.model.source import Transform

_EVERY_COLUMN = re.compile(r"[(,]\s*\*")  # as in struct(*)


def is_users_own(step: Transform) -> bool:
    return has_trait(step, Trait.USERS_OWN)


def query_of(step: Transform) -> str | None:
    return step.arguments.get("query") if isinstance(step, Step) else None


def wording_of(step: Transform, argument: str | None = None) -> str:
    """The names and expressions in a built-in step's arguments, or in one of them."""
    values = [value for name, value in step.given() if argument in (None, name)] if isinstance(step, Step) else []
    worded = (value for value in values if isinstance(value, str | Column) or callable(value))
    return " ".join(str(value() if callable(value) else value) for value in worded)  # a function makes a Column


def named_by(step: Transform, names: Collection[str]) -> list[str]:
    """Those of `names` that a built-in step may use. In doubt, a name counts as used."""
    text = wording_of(step)
    has_star = _EVERY_COLUMN.search(text) and not query_of(step)
    if has_star or (has_trait(step, Trait.DEFAULTS_TO_ALL_COLUMNS) and not text):
        return list(names)
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE)]


def columns_in_use(steps: Sequence[Transform], columns: Collection[str]) -> set[str]:
    """Those that can reach the result of these steps."""
    used: set[str] = set()
    unused = set(columns)
    for step in steps:
        if (query := query_of(step)) and names_its_columns(query):
            return used | set(named_by(step, unused))
        if is_users_own(step):
            break
        named = set(named_by(step, unused))
        unused -= named
        used |= set() if has_trait(step, Trait.REMOVES_NAMED) else named
        if has_trait(step, Trait.KEEPS_ONLY_NAMED):
            return used
    return used | unused


def text_up_to_aggregate(steps: Sequence[Transform]) -> str | None:
    """For a source whose columns are not known yet: the steps' arguments, if they name all that reach an aggregate."""
    values: list[object] = []
    for step in steps:
        if not isinstance(step, Step) or is_users_own(step):
            break
        values += (value for _, value in step.given())
        if has_trait(step, Trait.AGGREGATES):
            return None if any(map(callable, values)) else " ".join(map(str, values)).lower()
    return None
