"""Decides whether a source may add up amounts itself, before the steps, with no change to any result or count."""

from collections.abc import Sequence

from twinspark.compile.amounts import sums_of
from twinspark.compile.step import Step, Trait, has_trait
from twinspark.model.source import Presum, Transform
from twinspark.model.units import as_list

_PLAIN_SUM = {"by", "sum", "count", "zone"}


def presum_for(steps: Sequence[Transform]) -> Presum | None:
    """For an all-time sum, after steps that never look at an amount's size."""
    by_value: list[str] = []
    by_presence: list[str] = []
    for step in steps:
        if not isinstance(step, Step):
            return None
        given = step.arguments
        if has_trait(step, Trait.AGGREGATES) and given.keys() <= _PLAIN_SUM:
            summed = set(sums_of(step))
            by_value += as_list(given.get("by", ()))
            presum = Presum(sorted({*summed, *by_value, *by_presence}), sorted(summed), bool(given.get("count")))
            return presum if summed.isdisjoint(by_value) else None
        if not has_trait(step, Trait.GOES_BY_VALUE | Trait.GOES_BY_PRESENCE) or not given.get("names"):
            return None
        (by_value if has_trait(step, Trait.GOES_BY_VALUE) else by_presence).extend(given["names"])
    return None
