"""Chooses how records are recognised in both sources, and gives each source's identities as a frame.

Its columns are key, time, values, partition and offset, and `stamp`: the event time, or else any time that it has.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType, StringType

from twinspark.compile.compiler import PLACE, flow_of, offer_key, walk
from twinspark.compile.constraints import Constraints
from twinspark.compile.counters import Counters
from twinspark.compile.fields import find_field
from twinspark.compile.identity import compared_as, event_time_of, is_time, key_of, time_of, values_of
from twinspark.compile.step import Step, Trait, has_trait, holding
from twinspark.compile.summary import first_combining
from twinspark.errors import NotFoundError, PipelineError
from twinspark.model.days import Dating
from twinspark.model.identity import DAY, Identity
from twinspark.model.pipeline import Pipeline
from twinspark.model.source import Reader, Transform, likeliest_time
from twinspark.model.summary import Summary
from twinspark.model.units import as_list
from twinspark.spark.expressions import column, is_nested
from twinspark.spark.hidden_columns import DAY as DAY_COLUMN
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, visible

_OF_AN_ARCHIVE = (*PLACE, "_ts", "_key")
_NOTHING = Step("nothing", {}, lambda flow: None)
_NOTHING_NAMES_A_RECORD = (
    "nothing says which of the topic's records history has.\nName the columns that identify a record, as in "
    'Pipeline(key="id"), or the column of event time: Pipeline(handover="paid_at"). An archive that has _partition and '
    "_offset needs neither, and nor does a pipeline with a window or steps.deduplicate."
)


@dataclass(frozen=True)
class Records:
    reader: Reader
    frame: DataFrame
    dating: Dating | None = None


@dataclass(frozen=True)
class _Stage:
    """A source's rows before one of the pipeline's steps."""

    frame: DataFrame
    types: dict[str, DataType]  # of the identity's columns that are there
    is_changed: bool  # the step before has changed one of them


@dataclass(frozen=True)
class Identities:
    identity: Identity
    history: DataFrame
    topic: DataFrame
    # Where a function comes before the matching: history's rows before it, of which it may have dropped some.
    history_before: DataFrame | None = None


def identities(
    pipeline: Pipeline, summary: Summary, history: Records, live: Records, constraints: Constraints
) -> Identities:
    steps = pipeline.steps[: first_combining(pipeline.steps) + 1]
    identity, parsing = _asked_for(pipeline, summary, history)
    sides = (history, _unchecked(pipeline)), (live, steps)
    stages = [_stages(*each, identity, parsing, constraints) for each in sides]
    if identity.by == "place":
        return _by_place(identity, history, live, stages[0][0], stages[1][0])
    at = _first_settled(stages[0], stages[1], _names(identity))
    ours, theirs = (each[at] for each in stages)
    for side, stage in ((history, ours), (live, theirs)):
        for name in _names(identity):
            find_field(stage.frame.schema, name, f"{side.reader.label}, which is matched with the other source,")
    if ORIGIN not in theirs.frame.columns:
        raise PipelineError(
            "a function comes before the matching with history, and its rows cannot be traced to their records.\n"
            "Use built-in steps to make the columns that identify a record."
        )
    identity = _as_typed(replace(identity, step=at), ours, theirs)
    has_function = any(has_trait(step, Trait.USERS_OWN) for step in steps[:at])
    frames = _by_columns(ours.frame, identity, False), _by_columns(theirs.frame, identity, True)
    return Identities(identity, *frames, stages[0][0].frame if has_function else None)


def dating_for(pipeline: Pipeline, summary: Summary, records: Records, constraints: Constraints) -> Dating:
    if summary.time:
        identity, parsing = _with_time(Identity("time"), pipeline, summary)
        stages = _stages(records, _unchecked(pipeline), identity, parsing, constraints)
        at = _first_settled(stages, stages, [summary.time])
        if (kind := stages[at].types.get(summary.time)) and (is_time(kind) or kind == StringType() or identity.formats):
            return Dating(summary.time, identity.zone, tuple(identity.formats), at)
    times = [name for name in visible(records.frame) if is_time(records.frame.schema[name].dataType)]
    return Dating(None if records.reader.coverage().is_log else likeliest_time(times))


def dated_rows(pipeline: Pipeline, records: Records, constraints: Constraints) -> tuple[DataFrame, Column]:
    """A source's rows with their days, and whether it has each. It lacks those that its own steps leave out."""
    assert records.dating
    counters, is_there, left_out = Counters(), F.lit(True), list[int]()
    flow = flow_of(records.reader, records.frame, replace(constraints, dating=records.dating), counters)
    for position in walk(flow, records.reader, _unchecked(pipeline)):
        left_out = counters.marks_of("filtered") if position == 0 else left_out
        if position == (records.dating.step or 0):
            break
    if DROPPED_BY in flow.frame.columns:
        is_there = F.coalesce(~F.col(DROPPED_BY).isin(-1, *left_out), is_there)
    return flow.frame, is_there


def _unchecked(pipeline: Pipeline) -> list[Transform]:
    """The steps up to the first that combines records. A row that a check drops still shows that history has it."""
    steps = pipeline.steps[: first_combining(pipeline.steps) + 1]
    return [_NOTHING if has_trait(step, Trait.ONLY_DROPS_ROWS) else step for step in steps]


def _asked_for(pipeline: Pipeline, summary: Summary, history: Records) -> tuple[Identity, Step | None]:
    if pipeline.key:
        identity = Identity("key", dict.fromkeys(as_list(pipeline.key), "text"), is_users_own=True)
    elif {*PLACE} <= {*history.frame.columns} and not history.reader.coverage().is_log:
        identity = Identity("place")
    elif summary.time:
        key = dict.fromkeys(summary.deduplicates_by, "text")
        identity = Identity("deduplication" if key else "time", key)
    else:
        raise PipelineError(_NOTHING_NAMES_A_RECORD)
    return _with_time(identity, pipeline, summary)


def _with_time(identity: Identity, pipeline: Pipeline, summary: Summary) -> tuple[Identity, Step | None]:
    """Also the step that parses the event time. The matching parses it the same way, and so need not wait for it."""
    identity, before = (
        replace(identity, time=summary.time, zone=summary.zone),
        pipeline.steps[: first_combining(pipeline.steps)],
    )
    last = next((s for s in reversed(before) if isinstance(s, Step) and str(summary.time).lower() in s.writes), None)
    if last is None or last.name != "parse_timestamp" or last.arguments.get("into"):
        return identity, None
    return replace(
        identity, formats=as_list(last.arguments.get("formats", ())), zone=last.arguments.get("zone", "UTC")
    ), last


def _as_typed(identity: Identity, ours: _Stage, theirs: _Stage) -> Identity:
    kinds = {name: (ours.types[name], theirs.types[name]) for name in _names(identity)}
    key = {name: compared_as(*kinds[name]) for name in identity.key}
    times = (name for name in key if (name.lower() == identity.time.lower() if identity.time else key[name] == "time"))
    if identity.by == "key" and (time := next(times, None)):  # it is then compared as any event time is
        identity, key = replace(identity, by="deduplication", time=time), {n: k for n, k in key.items() if n != time}
    is_by_day = identity.time and any(isinstance(kind, DateType) for kind in kinds[identity.time])
    others = _comparable(ours.frame, identity) & _comparable(theirs.frame, identity) if identity.has_time else ()
    return replace(identity, key=key, precision=DAY if is_by_day else 1, others=sorted(others))


def _names(identity: Identity) -> list[str]:
    return [*identity.key, *filter(None, [identity.time])]


def _stages(
    records: Records, steps: Sequence[Transform], identity: Identity, parsing: Step | None, constraints: Constraints
) -> list[_Stage]:
    """One for each of these steps, the last of which combines records."""
    names, counters, stages = _names(identity), Counters(), list[_Stage]()
    wanted = {name.lower() for name in holding(names)}
    flow = flow_of(records.reader, records.frame, replace(constraints, dating=records.dating), counters)
    for position in walk(flow, records.reader, steps):
        if position == 0 and DROPPED_BY in flow.frame.columns:  # what the source's own steps leave out, it lacks
            is_there = F.col(DROPPED_BY).isin(-1, *counters.marks_of("rejected"))
            flow.frame = flow.frame.where(F.coalesce(is_there, F.lit(True)))
        offer_key(flow, records.reader, identity.key)
        types = {}
        for name in names:
            with suppress(NotFoundError):  # a later step may make it
                types[name] = flow.field(name).type
        last = steps[position - 1] if position else parsing
        written = last.writes if isinstance(last, Step) and last is not parsing else set()
        written |= {name.lower() for name in flow.changed_by_function if position}
        # Of a function that cannot be traced, only the types tell.
        is_retyped = bool(stages) and last is not parsing and not types.items() <= stages[-1].types.items()
        frame = flow.frame.drop(*([ORIGIN] if flow.origin_lost_in else []))
        stages.append(_Stage(frame, types, is_retyped or bool(written & wanted)))
        flow.changed_by_function = set()
        if position == len(steps) - 1 or identity.by == "place":
            break
    return stages


def _first_settled(ours: list[_Stage], theirs: list[_Stage], names: list[str]) -> int:
    """The position after the last change to the identity's columns, as long as the rows still have them all."""
    pairs = list(enumerate(zip(ours, theirs, strict=True)))
    complete = [(at, pair) for at, pair in pairs if all(each.types.keys() >= {*names} for each in pair)]
    changed = [at for at, pair in complete if any(each.is_changed for each in pair)]
    return max([*changed, complete[0][0]]) if complete else len(pairs) - 1


def _by_place(identity: Identity, history: Records, live: Records, ours: _Stage, theirs: _Stage) -> Identities:
    """`time` and `values` only serve to tell an archive of another topic. Kafka's timestamp tells it best."""
    archive = ours.frame if {*PLACE} <= {*ours.frame.columns} else history.frame
    topic, has_stamps = theirs.frame if ORIGIN in theirs.frame.columns else live.frame, "_ts" in archive.columns
    kinds = [kind for stage in (ours, theirs) for kind in stage.types.values() if is_time(kind) or kind == StringType()]
    is_timed = archive is ours.frame and topic is theirs.frame and len(kinds) == 2
    others = [] if has_stamps else sorted(_comparable(archive, identity) & _comparable(topic, identity))
    precision = DAY if is_timed and DateType() in kinds and not has_stamps else 1
    identity = replace(identity, others=others, time=identity.time if is_timed else None, precision=precision)

    def places(frame: DataFrame, is_topic: bool) -> DataFrame:
        partition, offset = (F.col(ORIGIN)[name[1:]] if is_topic else column(name) for name in PLACE)
        partition, offset, time = partition.cast("int"), offset.cast("long"), event_time_of(frame, identity)
        return _selected(
            frame,
            key=F.concat(partition.cast("string"), F.lit(":"), offset.cast("string")),
            time=_any_time(frame, is_topic) if has_stamps else time,
            values=values_of(frame, identity),
            partition=partition,
            offset=offset,
            stamp=time if is_timed else _any_time(frame, is_topic),
        )

    return Identities(identity, places(archive, False), places(topic, True))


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
    return frame.select(*(value.alias(name) for name, value in values.items()), *({DAY_COLUMN} & {*frame.columns}))


def _by_columns(frame: DataFrame, identity: Identity, is_topic: bool) -> DataFrame:
    time = event_time_of(frame, identity)
    return _selected(
        frame,
        key=key_of(frame, identity),
        time=time,
        values=values_of(frame, identity),
        partition=F.col(ORIGIN)["partition"] if is_topic else F.lit(None).cast("int"),
        offset=F.col(ORIGIN)["offset"] if is_topic else F.lit(None).cast("long"),
        stamp=time if identity.time else _any_time(frame, is_topic),
    )
