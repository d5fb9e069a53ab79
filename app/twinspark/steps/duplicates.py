"""De-duplication."""

import re

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from twinspark.model.counts import Outcome
from twinspark.model.coverage import FOREVER
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import columns, to_json
from twinspark.spark.hidden_columns import ORIGIN, TIME
from twinspark.steps.flow import Flow
from twinspark.steps.partials import Partials, united
from twinspark.steps.step import step
from twinspark.steps.times import use_event_time

_POSITION = "__position"


@step
def deduplicate(flow: Flow, by: Names, *, time: str) -> None:
    """Drops each row that has the same `by` and the same event time `time` as another.

    The time is always part of the key, since a stream could otherwise never forget one. Among duplicates that differ,
    a batch keeps the one whose values sort first as text, and a stream the first that it sees. Their totals may then
    differ, with no warning but `audit`'s. So put checks and filters before this step, and do not use it for updates.
    """
    if flow.grain.kind != "records":
        flow.is_mergeable = False
        flow.refuse_in_stream("it follows an aggregate or a fill. De-duplicate before that.")
    keys = {f"__by{index}": flow.field(name).value for index, name in enumerate(as_list(by))}
    earlier = flow.constraints.continues
    keys_from = earlier.keys_from if earlier else -FOREVER
    use_event_time(flow, time, is_late=F.unix_micros(F.col(TIME)) < keys_from if keys_from > -FOREVER else None)
    frame = flow.frame.withColumns(keys)
    key = [*keys, TIME]
    if earlier:
        frame = _without_earlier_keys(flow, frame, key, earlier)
    frame = frame.dropDuplicates(key) if flow.is_stream else _first_by_value(flow, frame, key)
    flow.frame = frame.drop(*key, _POSITION)
    if flow.counters and flow.is_counting:
        flow.counters.expect_loss(Outcome(flow.step, "duplicates"))
        flow.counters.deduplications.append(flow.step)


def _first_by_value(flow: Flow, frame: DataFrame, key: list[str]) -> DataFrame:
    values = to_json(F.struct(*columns(sorted(flow.columns))))
    order = [values, *([F.col(ORIGIN)["offset"]] if ORIGIN in frame.columns else [])]
    if flow.constraints.replay_of:
        # The stream may have kept any of the duplicates that differ, so a search for its rejects keeps one of each.
        same = Window.partitionBy(*key, values).orderBy(*order)
    elif any(re.search(r"\b(float|double)\b", frame.schema[name].dataType.simpleString()) for name in key):
        same = Window.partitionBy(*key).orderBy(*order)  # Spark rewrites such a key, and would then sort again
    else:
        # A window would make every row's JSON. A sort makes it only for a tie, and the window then needs no other.
        frame = frame.repartition(*key).sortWithinPartitions(*key, TIME, *order)
        same = Window.partitionBy(*key).orderBy(TIME)
    return frame.withColumn(_POSITION, F.row_number().over(same)).where(F.col(_POSITION) == 1)


def _without_earlier_keys(flow: Flow, frame: DataFrame, names: list[str], earlier: Partials) -> DataFrame:
    """A record's first copy may be in what this run goes on from. Also notes the keys that this run leaves."""
    position, own = len(flow.partials.keys), frame.select(*names)
    seen = earlier.keys[position] if position < len(earlier.keys) else None
    flow.partials.keys.append(own if seen is None or flow.is_stream else united(own, seen))
    if seen is None:
        return frame
    theirs = seen.toDF(*(f"seen{name}" for name in names))
    return frame.join(theirs, [F.col(name).eqNullSafe(F.col(f"seen{name}")) for name in names], "left_anti")
