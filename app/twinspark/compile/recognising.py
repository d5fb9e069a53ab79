"""Chooses how records are recognised in both sources, and gives each source's identities as a frame.

Its columns are key, time, values, partition and offset, and `stamp`: the event time, or else any time that it has.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType

from twinspark.compile.compiler import PLACE, flow_of, offer_key, walk
from twinspark.compile.constraints import Constraints
from twinspark.compile.counters import Counters
from twinspark.compile.fields import find_field
from twinspark.compile.identity import compared_as, is_time, key_of, time_of, values_of
from twinspark.compile.step import Step
from twinspark.compile.summary import first_combining
from twinspark.errors import NotFoundError, PipelineError
from twinspark.model.identity import DAY, Identity
from twinspark.model.pipeline import Pipeline
from twinspark.model.source import Reader, Transform
from twinspark.model.summary import Summary
from twinspark.model.units import as_list
from twinspark.spark.expressions import column, is_nested
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, visible

_OF_AN_ARCHIVE = (*PLACE, "_ts", "_key")
_NOTHING_NAMES_A_RECORD = (
    "nothing says which of the topic's records history has.\nName the columns that identify a record, as in "
    'Pipeline(key="id"), or the column of event time: Pipeline(handover="paid_at"). An archive that has _partition and '
    "_offset needs neither, and nor does a pipeline with a window or steps.deduplicate."
)


@dataclass(frozen=True)
class Records:
    reader: Reader
    frame: DataFrame


def identities(
    pipeline: Pipeline, summary: Summary, history: Records, live: Records, constraints: Constraints
) -> tuple[Identity, DataFrame, DataFrame]:
    """History's frame, and then the topic's."""
    names = history.frame.columns
    # Without Kafka's timestamps, nothing would show that the offsets are those of another topic.
    is_archive = (
        {*PLACE} <= {*names} and not history.reader.coverage().is_log and ("_ts" in names or not pipeline.handover)
    )
    if pipeline.key:
        identity = Identity("key", dict.fromkeys(as_list(pipeline.key), "text"), summary.time, summary.zone)
    elif is_archive:
        return Identity("place", {}, summary.time, summary.zone), _by_place(history.frame), _by_place(live.frame, True)
    elif summary.time:
        key = dict.fromkeys(summary.deduplicates_by, "text")
        identity = Identity("deduplication" if key else "time", key, summary.time, summary.zone)
    else:
        raise PipelineError(_NOTHING_NAMES_A_RECORD)

    stages = [_stages(each, pipeline.steps, identity, constraints) for each in (history, live)]
    step = max(map(_first_settled, stages))
    (ours, our_types), (theirs, their_types) = (each[step] for each in stages)
    for side, frame in ((history, ours), (live, theirs)):
        for name in _names(identity):
            find_field(frame.schema, name, f"{side.reader.label}, which is matched with the other source,")
    if ORIGIN not in theirs.columns:
        raise PipelineError(
            "a function comes before the matching with history, and its rows cannot be traced to their records.\n"
            "Use built-in steps to make the columns that identify a record."
        )
    kinds = {name: (our_types[name], their_types[name]) for name in _names(identity)}
    is_by_day = identity.time and any(isinstance(kind, DateType) for kind in kinds[identity.time])
    identity = replace(
        identity,
        key={name: compared_as(*kinds[name]) for name in identity.key},
        precision=DAY if is_by_day else 1,
        others=sorted(_comparable(ours, identity) & _comparable(theirs, identity)) if identity.has_time else [],
        step=step,
    )
    return identity, _by_columns(ours, identity, False), _by_columns(theirs, identity, True)


def _names(identity: Identity) -> list[str]:
    return [*identity.key, *filter(None, [identity.time])]


Stages = dict[int, tuple[DataFrame, dict[str, DataType]]]


def _stages(records: Records, steps: Sequence[Transform], identity: Identity, constraints: Constraints) -> Stages:
    """The frame, and the types of the identity's columns, at each position where the matching could be.

    The earlier the better, since a row that a later step drops still shows that history has that record.
    """
    names, last = _names(identity), first_combining(steps)
    wanted = {name.lower() for name in names} | {name.partition(".")[0].lower() for name in names}
    first = max(
        (at + 1 for at, step in enumerate(steps[:last]) if isinstance(step, Step) and step.writes & wanted), default=0
    )
    counters, stages = Counters(), Stages()
    flow = flow_of(records.reader, records.frame, constraints, counters)
    for position in walk(flow, records.reader, steps):
        if position == 0 and DROPPED_BY in flow.frame.columns:  # what the source's own steps leave out, it lacks
            flow.frame = flow.frame.where(
                F.coalesce(F.col(DROPPED_BY).isin(-1, *counters.marks_of("rejected")), F.lit(True))
            )
        offer_key(flow, records.reader, identity.key)
        types = {}
        for name in names:
            with suppress(NotFoundError):  # a later step may make it
                types[name] = flow.field(name).type
        if position >= first:
            stages[position] = flow.frame.drop(*([ORIGIN] if flow.origin_lost_in else [])), types
        if position == last:
            break
    return stages


def _first_settled(stages: Stages) -> int:
    """From where no step adds one of the identity's columns, or gives it another type."""
    return next(
        position
        for position, (_, types) in stages.items()
        if all(later.items() <= types.items() for at, (_, later) in stages.items() if at > position)
    )


def _comparable(frame: DataFrame, identity: Identity) -> set[str]:
    """A table keeps further times at a precision of its own, and nested values in a spelling of its own."""
    plain = (each.name for each in frame.schema if not (is_time(each.dataType) or is_nested(each.dataType)))
    return {name.lower() for name in {*plain} & {*visible(frame)}} - {*_OF_AN_ARCHIVE, str(identity.time).lower()}


def _any_time(frame: DataFrame, is_topic: bool) -> Column:
    if is_topic:
        return F.unix_micros(F.col(ORIGIN)["timestamp"])
    times = (name for name in visible(frame) if is_time(frame.schema[name].dataType))
    return time_of(frame, "_ts" if "_ts" in frame.columns else next(times, None), "UTC")


def _selected(frame: DataFrame, **values: Column) -> DataFrame:
    return frame.select(*(value.alias(name) for name, value in values.items()))


def _by_columns(frame: DataFrame, identity: Identity, is_topic: bool) -> DataFrame:
    time = time_of(frame, identity.time, identity.zone)
    return _selected(
        frame,
        key=key_of(frame, identity),
        time=time,
        values=values_of(frame, identity),
        partition=F.col(ORIGIN)["partition"] if is_topic else F.lit(None).cast("int"),
        offset=F.col(ORIGIN)["offset"] if is_topic else F.lit(None).cast("long"),
        stamp=time if identity.time else _any_time(frame, is_topic),
    )


def _by_place(frame: DataFrame, is_topic: bool = False) -> DataFrame:
    partition, offset = (F.col(ORIGIN)[name[1:]] if is_topic else column(name) for name in PLACE)
    partition, offset, stamp = partition.cast("int"), offset.cast("long"), _any_time(frame, is_topic)
    return _selected(
        frame,
        key=F.concat(partition.cast("string"), F.lit(":"), offset.cast("string")),
        time=stamp if is_topic or "_ts" in frame.columns else F.lit(None).cast("long"),
        values=F.lit(0).cast("long"),
        partition=partition,
        offset=offset,
        stamp=stamp,
    )
