"""De-duplication."""

from pyspark.sql import Column, Window
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, NumericType

from twinspark.compile.amounts import amounts_to_come
from twinspark.compile.dating import segment_columns
from twinspark.compile.event_time import use_event_time
from twinspark.compile.flow import Flow
from twinspark.compile.mentions import columns_in_use
from twinspark.compile.partials import united
from twinspark.compile.step import step
from twinspark.compile.values import MONEY, convert
from twinspark.model.counts import Outcome
from twinspark.model.coverage import FOREVER
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import is_nested, text_of, to_json
from twinspark.spark.hidden_columns import ORIGIN, TIME, VERSION
from twinspark.spark.versions.functions import try_cast

_POSITION, _FIRST, _DIFFERS, _SEEN = "__position", "__first", "__differs", "__seen"
_PLACE = ("__partition", "__offset", "__stamp")
_OF_AN_ARCHIVE = {"_partition": "int", "_offset": "long", "_ts": "timestamp"}


@step
def deduplicate(flow: Flow, by: Names, *, time: str) -> None:
    """Keeps the first of the rows that have the same `by` and the same event time `time`.

    The first is the topic's first copy, in a batch and in a stream. A later copy is a duplicate or, if it differs in a
    column that later steps or the sinks use, a reject. So this step is not for updates, and checks belong before
    it. Rows of a table or file have no order, unless it is an archive, so there a hash of their values chooses.
    A record with no key is rejected. The time is always part of the key, since a stream could otherwise never forget
    one.
    """
    if flow.grain.kind != "records":
        flow.is_mergeable = False
        flow.refuse_in_stream("it follows an aggregate or a fill. De-duplicate before that.")
    keys = {f"__by{index}": flow.field(name).value for index, name in enumerate(as_list(by))}
    # Records with no key are not copies of each other, and one that cannot be summed must not pass for the first copy.
    for names in filter(None, [as_list(by), *([name] for name in amounts_to_come(flow))]):
        is_missing = F.greatest(F.lit(False), *(flow.field(name).value.isNotNull() for name in names)) == F.lit(False)
        flow.reject_where(F.when(is_missing, f"{' and '.join(names)} is missing"))
    earlier = flow.constraints.continues
    keys_from = earlier.keys_from if earlier else -FOREVER
    use_event_time(flow, time, is_late=F.unix_micros(F.col(TIME)) < keys_from if keys_from > -FOREVER else None)
    in_key = {flow.field(name).name for name in (*as_list(by), time)}
    compared = columns_in_use(flow.steps_to_come, flow.columns) - in_key - {*_OF_AN_ARCHIVE, "_key"}
    flow.frame = flow.frame.withColumns(keys | {VERSION: _version(flow, sorted(compared, key=str.lower))})
    key, position = [*keys, TIME], len(flow.partials.keys)
    reason = text_of(f"an earlier copy with the same {', '.join([*as_list(by), time])} has other values")

    seen = earlier.keys[position] if earlier and position < len(earlier.keys) else None
    if seen is not None:
        theirs = seen.select(*(F.col(name).alias(f"{_SEEN}{name}") for name in [*key, VERSION]))
        is_same_key = [F.col(name).eqNullSafe(F.col(f"{_SEEN}{name}")) for name in key]
        flow.frame = flow.frame.join(theirs, is_same_key, "left")
        flow.reject_where(F.when(F.col(VERSION) != F.col(f"{_SEEN}{VERSION}"), reason))
        flow.keep_where(F.col(f"{_SEEN}{TIME}").isNull(), "duplicates")
        flow.frame = flow.frame.drop(*theirs.columns)
    if not flow.is_stream:
        _drop_equal_copies(flow, key)
        flow.reject_where(F.when(F.col(_DIFFERS), reason))
        flow.remove_dropped()
    elif flow.constraints.compares_copies:
        # Spark's state drops a row without a word. So one state drops equal copies, and a second those that differ.
        _drop_equal_copies(flow, key)
        _drop_by_state(flow, [*key, VERSION], Outcome(flow.step, "duplicates"))
        flow.reject_where(F.when(F.col(_DIFFERS), reason))
        _drop_by_state(flow, key, Outcome(flow.step, "rejected"))
    else:
        _drop_by_state(flow, key, Outcome(flow.step, "duplicates"))
    if earlier:
        own = flow.frame.select(*key, VERSION)
        flow.partials.keys.append(own if seen is None or flow.is_stream else united(own, seen))
        flow.partials.own_keys.append(flow.frame.select(*segment_columns(flow), *key, VERSION))
    flow.frame = flow.frame.drop(*key, VERSION, _DIFFERS)
    if flow.counters and flow.is_counting:
        flow.counters.deduplicates = True


def _version(flow: Flow, names: list[str]) -> Column:
    """Equal for equal values, though history and the topic may give them different types."""
    values = []
    for field in map(flow.field, names):
        if isinstance(field.type, NumericType | BinaryType):
            value = convert(field, MONEY) if isinstance(field.type, NumericType) else field.value
        else:
            value = to_json(field.value) if is_nested(field.type) else field.value.cast("string")
        values += [value, field.value.isNull()]  # xxhash64 passes over a null
    return F.xxhash64(F.lit(0), *values)


def _drop_equal_copies(flow: Flow, key: list[str]) -> None:
    """Keeps the first copy, and those that differ from it, which _DIFFERS marks.

    Offsets order the copies in a partition, and timestamps the partitions. A stream orders each micro-batch.
    """
    # As columns, both windows are seen to have one order, and share a sort.
    placed = flow.frame.withColumns(dict(zip(_PLACE, _place(flow), strict=True)))
    partition, offset, stamp = map(F.col, _PLACE)
    in_order = Window.partitionBy(*key).orderBy(partition, offset, VERSION)
    is_head = (F.row_number().over(in_order) == 1) | (F.lag(partition).over(in_order) != partition)
    numbered = placed.withColumns({_POSITION: F.row_number().over(in_order), _FIRST: is_head})
    heads = F.when(F.col(_FIRST), F.struct(stamp.alias("stamp"), _POSITION, VERSION))
    all_copies = in_order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    flow.frame = numbered.withColumn(_FIRST, F.min(heads).over(all_copies))
    flow.frame = flow.frame.withColumn(_DIFFERS, F.col(VERSION) != F.col(_FIRST)[VERSION])
    flow.keep_where(F.col(_DIFFERS) | (F.col(_POSITION) == F.col(_FIRST)[_POSITION]), "duplicates")
    flow.frame = flow.frame.drop(_POSITION, _FIRST, *_PLACE)


def _place(flow: Flow) -> list[Column]:
    """In the topic, or as an archive of it says. Nulls where neither is known."""
    return [
        F.coalesce(
            F.col(ORIGIN)[own] if ORIGIN in flow.frame.columns else F.lit(None).cast(kind),
            try_cast(F.col(name).cast("string"), kind) if name in flow.columns else F.lit(None).cast(kind),
        )
        for own, (name, kind) in zip(("partition", "offset", "timestamp"), _OF_AN_ARCHIVE.items(), strict=True)
    ]


def _drop_by_state(flow: Flow, key: list[str], outcome: Outcome) -> None:
    flow.remove_dropped()
    flow.frame = flow.frame.dropDuplicates(key)
    if flow.counters and flow.is_counting:
        flow.counters.expect_loss(outcome)
        flow.counters.stateful_steps.append(flow.step)
        flow.remove_dropped()
