"""De-duplication."""

from pyspark.sql import Window
from pyspark.sql import functions as F

from twinspark.expressions import columns, to_json
from twinspark.steps.flow import Flow
from twinspark.steps.step import Names, as_list, step
from twinspark.steps.times import use_event_time
from twinspark.tracking import TIME, Outcome

_POSITION = "__position"


@step
def deduplicate(flow: Flow, by: Names, *, time: str) -> None:
    """Keeps one row for each value of `by` and the event time `time`.

    The time is always part of the key, since a stream could otherwise never forget one. Among duplicates that differ,
    a batch always keeps the same one, and a stream keeps the first that it sees.
    """
    if flow.shape.kind != "rows":
        flow.refuse_in_stream("it follows an aggregate or a fill. De-duplicate before that.")
    keys = {f"__by{index}": flow.field(name).value for index, name in enumerate(as_list(by))}
    use_event_time(flow, time)
    frame = flow.frame.withColumns(keys)
    if flow.is_stream:
        frame = frame.dropDuplicates([*keys, TIME])
    else:
        by_value = Window.partitionBy(*keys, TIME).orderBy(to_json(F.struct(*columns(sorted(flow.columns)))))
        frame = frame.withColumn(_POSITION, F.row_number().over(by_value)).where(F.col(_POSITION) == 1)
    flow.frame = frame.drop(*keys, TIME, _POSITION)
    if flow.ledger and flow.is_counting:
        flow.ledger.expect_loss(Outcome(flow.step, "duplicates"))
        flow.ledger.deduplications.append(flow.step)
