"""De-duplication."""

from pyspark.sql import Window
from pyspark.sql import functions as F

from twinspark.model.counts import Outcome
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import columns, to_json
from twinspark.spark.hidden_columns import ORIGIN, TIME
from twinspark.steps.flow import Flow
from twinspark.steps.step import step
from twinspark.steps.times import use_event_time

_POSITION = "__position"


@step
def deduplicate(flow: Flow, by: Names, *, time: str) -> None:
    """Keeps one row for each value of `by` and the event time `time`.

    The time is always part of the key, since a stream could otherwise never forget one. Among duplicates that differ,
    a batch always keeps the same one, and a stream keeps the first that it sees.
    """
    if flow.grain.kind != "records":
        flow.refuse_in_stream("it follows an aggregate or a fill. De-duplicate before that.")
    keys = {f"__by{index}": flow.field(name).value for index, name in enumerate(as_list(by))}
    use_event_time(flow, time)
    frame = flow.frame.withColumns(keys)
    if flow.is_stream:
        frame = frame.dropDuplicates([*keys, TIME])
    else:
        values = to_json(F.struct(*columns(sorted(flow.columns))))
        # The stream may have kept any of the duplicates that differ, so a search for its rejects keeps one of each.
        same = Window.partitionBy(*keys, TIME, *([values] if flow.constraints.replay_of else []))
        by_value = same.orderBy(values, *([F.col(ORIGIN)["offset"]] if ORIGIN in frame.columns else []))
        frame = frame.withColumn(_POSITION, F.row_number().over(by_value)).where(F.col(_POSITION) == 1)
    flow.frame = frame.drop(*keys, TIME, _POSITION)
    if flow.counters and flow.is_counting:
        flow.counters.expect_loss(Outcome(flow.step, "duplicates"))
        flow.counters.deduplications.append(flow.step)
