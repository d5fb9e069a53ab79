"""Decides whether a source may add up amounts itself, before the steps, with no change to any result or count."""

from collections.abc import Sequence

from twinspark.compile.step import Step
from twinspark.model.source import Presum, Transform
from twinspark.model.units import as_list

# These treat alike all rows that agree in the columns they name. `required` asks only whether a value is there.
_BY_VALUE = ("trim", "upper", "lower", "null_if")
_BY_PRESENCE = ("required", "drop_incomplete")
_PLAIN_SUM = {"by", "sum", "count", "zone"}


def presum_for(steps: Sequence[Transform]) -> Presum | None:
    """For an all-time sum, after steps that never look at an amount's size."""
    by_value: list[str] = []
    by_presence: list[str] = []
    for step in steps:
        if not isinstance(step, Step):
            return None
        given = step.arguments
        if step.name == "aggregate" and given.keys() <= _PLAIN_SUM:
            summed = {name.partition(":")[0] for name in as_list(given.get("sum", ()))}
            by_value += as_list(given.get("by", ()))
            presum = Presum(sorted({*summed, *by_value, *by_presence}), sorted(summed), bool(given.get("count")))
            return presum if summed.isdisjoint(by_value) else None
        if step.name not in _BY_VALUE + _BY_PRESENCE or not given.get("names"):
            return None
        (by_value if step.name in _BY_VALUE else by_presence).extend(given["names"])
    return None
