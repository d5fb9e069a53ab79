"""Decides whether the decoder may add up amounts itself, before the steps, with no change to any result or count."""

from collections.abc import Sequence

from twinspark.pipeline import Transform
from twinspark.sources.topic import Combining, TopicReader
from twinspark.steps import Step
from twinspark.steps.step import as_list

# These treat alike all rows that agree in the columns they name. `required` asks only whether a value is there.
_BY_VALUE = ("trim", "upper", "lower", "null_if")
_BY_PRESENCE = ("required", "drop_incomplete")
_PLAIN_SUM = {"by", "sum", "count", "zone"}


def combining(reader: TopicReader, steps: Sequence[Transform], is_stream: bool) -> Combining | None:
    """For an all-time sum of decimals, after steps that never look at an amount's size."""
    if reader.since or reader.until:
        return None
    by_value: list[str] = []
    by_presence: list[str] = []
    for step in [*reader.topic.steps, *steps]:
        if not isinstance(step, Step):
            return None
        given = step.arguments
        # A stream's state for a count of merged rows would differ from that of the other pipelines.
        if step.name == "aggregate" and given.keys() <= _PLAIN_SUM and not (is_stream and given.get("count")):
            summed = [name.partition(":")[0] for name in as_list(given.get("sum", ()))]
            return _if_decimals(reader, summed, by_value + as_list(given.get("by", ())), by_presence)
        if step.name not in _BY_VALUE + _BY_PRESENCE or not given.get("names"):
            return None
        (by_value if step.name in _BY_VALUE else by_presence).extend(given["names"])
    return None


def _if_decimals(
    reader: TopicReader, summed: list[str], by_value: list[str], by_presence: list[str]
) -> Combining | None:
    types = reader.layout.fields
    used = {*summed, *by_value, *by_presence}
    is_plain = used <= types.keys() and len(set(map(str.lower, types))) == len(types) and ":" not in "".join(types)
    if not is_plain or set(summed) & set(by_value) or not all(_is_decimal(types[name]) for name in summed):
        return None
    return Combining(sorted(used), sorted(set(summed)))


def _is_decimal(avro_type: object) -> bool:
    members = [each for each in avro_type if each != "null"] if isinstance(avro_type, list) else [avro_type]
    return len(members) == 1 and isinstance(members[0], dict) and members[0].get("logicalType") == "decimal"
