"""Which columns steps use, as far as their arguments tell."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pyspark.sql import Column

from twinspark.compile.sql_text import names_its_columns, summed_in
from twinspark.model.source import Transform
from twinspark.model.units import as_list

if TYPE_CHECKING:
    from twinspark.compile.flow import Flow

_EVERY_COLUMN = re.compile(r"[(,]\s*\*")  # as in struct(*)


def name_of(step: Transform) -> str:
    """Empty for a plain function."""
    return str(getattr(step, "name", "")) if hasattr(step, "arguments") else ""


def _arguments(step: Transform) -> dict[str, Any]:
    return dict(getattr(step, "arguments", {}))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | Column):
        yield str(value)
    elif isinstance(value, list | tuple | Mapping):  # a mapping's keys are columns of the step's input
        for item in value:
            yield from _texts(item)
    elif callable(value):  # it makes a Column
        yield str(value())


def named_by(step: Transform, names: Collection[str]) -> list[str]:
    """Those of `names` that a built-in step may use. In doubt, a name counts as used."""
    text = " ".join(_texts(list(_arguments(step).values())))
    if (_EVERY_COLUMN.search(text) and name_of(step) != "sql") or (name_of(step) == "drop_incomplete" and not text):
        return list(names)
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE)]


def is_users_own(step: Transform) -> bool:
    return name_of(step) in ("", "custom", "sql")


def columns_in_use(steps: Sequence[Transform], columns: Collection[str]) -> set[str]:
    """Those that can reach the result of these steps."""
    used: set[str] = set()
    unused = set(columns)
    for step in steps:
        if name_of(step) == "sql" and names_its_columns(_arguments(step)["query"]):
            return used | set(named_by(step, unused))
        if is_users_own(step):
            break
        named = set(named_by(step, unused))
        unused -= named
        used |= set() if name_of(step) == "drop" else named
        if name_of(step) in ("aggregate", "select"):
            return used
    return used | unused


def _sums_of(step: Transform) -> list[str]:
    given = _arguments(step)
    if name_of(step) == "sql":
        return summed_in(given["query"])
    return (
        [name.rpartition(":")[0] or name for name in as_list(given.get("sum", ()))]
        if name_of(step) == "aggregate"
        else []
    )


def may_sum(steps: Sequence[Transform]) -> bool:
    return any(map(_sums_of, steps))


def summed_columns(flow: "Flow", steps: Sequence[Transform]) -> list[str]:
    """What the first step with a sum adds up. A column that steps derive is traced back to the source's amount."""
    end = next((at for at, step in enumerate(steps) if _sums_of(step)), None)
    if end is None:
        return []
    return list(dict.fromkeys(_traced_back(flow, name, steps[:end]) for name in _sums_of(steps[end])))


def amounts_to_come(flow: "Flow") -> list[str]:
    """The columns that the next aggregate sums, and that no step before it can change or pass over."""
    for at, step in enumerate(flow.steps_to_come):
        if name_of(step) == "aggregate":
            names = [name for name in _sums_of(step) if name in flow.columns]
            return [name for name in names if not any(named_by(each, [name]) for each in flow.steps_to_come[:at])]
        if is_users_own(step) or name_of(step) in ("filter", "lookup"):
            break
    return []


def _traced_back(flow: "Flow", name: str, steps: Sequence[Transform]) -> str:
    for at, step in reversed(list(enumerate(steps))):
        given = _arguments(step)
        if name_of(step) == "rename":
            name = next((old for old, new in given["names"].items() if new.lower() == name.lower()), name)
        elif name_of(step) == "derive" and given["name"].lower() == name.lower():
            made = [_arguments(each)["name"] for each in steps[:at] if name_of(each) == "derive"]
            kinds = {each: flow.field(each).type.typeName() for each in flow.columns}
            # An amount is likelier a decimal than the whole number or the text that a condition tests.
            order = ["decimal", "double", "float", "derived", "long", "integer"]
            inputs = named_by(step, [each for each in [*kinds, *made] if kinds.get(each, "derived") in order])
            text = " ".join(_texts(given["expression"])).lower()
            inputs.sort(key=lambda each: text.find(each.lower()))  # and likelier the first, as in amount - fee
            name = min(inputs, key=lambda each: order.index(kinds.get(each, "derived")), default=name)
    return name
