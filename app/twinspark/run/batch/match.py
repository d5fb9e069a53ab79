"""Finds where history hands over to the live source, so that each record counts once and none falls between them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.compile.compiler import PLACE, compile_steps
from twinspark.compile.flow import Constraints
from twinspark.compile.identity import STEP, Handover
from twinspark.compile.step import Step
from twinspark.config.notices import warn
from twinspark.display.text import plural
from twinspark.errors import PartialDataError, PipelineError
from twinspark.model.baseline import Mark, lost_before
from twinspark.model.counts import Outcome
from twinspark.model.coverage import FOREVER, MICROSECOND, Coverage, Offsets, micros, moment_of
from twinspark.model.handover import Gap, boundary, find_gap
from twinspark.model.source import LiveReader, Reader, TimesWanted, Transform
from twinspark.model.units import as_list
from twinspark.spark.expressions import column, to_json
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, REASON, TIME, visible
from twinspark.spark.versions.functions import try_cast

log = logging.getLogger(__name__)
_CLOCK_SKEW = 60 * 10**6
_ARCHIVED = "archived before"  # the subject of a mark


@dataclass(frozen=True)
class Side:
    reader: Reader
    records: DataFrame
    handover: Handover | None = None
    outcomes: Sequence[Outcome] = ()


@dataclass(frozen=True)
class OnlyInTopic:
    """Records of the overlap that history lacks."""

    count: int = 0
    first: str = ""  # the place and time of one


@dataclass(frozen=True)
class Joint:
    history: Side
    live: Side
    gap: str = ""  # describes the records that neither side has
    gap_end: int = -FOREVER  # the event time from which they have all again
    is_complete: bool = False  # together they are known to hold the topic from its first record
    history_from: int | None = None
    unarchived: OnlyInTopic = field(default_factory=OnlyInTopic)  # before the boundary, so they do not count
    unsettled: OnlyInTopic = field(default_factory=OnlyInTopic)  # from there to history's end, so they do
    marks: list[Mark] = field(default_factory=list)


def join_by_time(
    history: Side,
    live: Side,
    topic: Coverage,
    steps: Sequence[Transform],
    name: str,
    limits: Constraints,
    marks: list[Mark],
    is_implied: bool,
    only: TimesWanted | None,
) -> Joint:
    """With `is_implied`, the topic also counts before history begins, as a stream has always served those windows."""
    frames = [
        compile_steps(side.reader, side.records, steps, limits, handover=Handover(name), until="handover").frame
        for side in (history, live)
    ]
    time, now, lateness = F.unix_micros(F.col(TIME)), micros(topic.cut_at), limits.lateness // MICROSECOND
    first, last = frames[0].where(time <= now).agg(F.min(time), F.max(time)).collect()[0]
    partition, offset = F.col(ORIGIN)["partition"], F.col(ORIGIN)["offset"]
    by_partition = (
        frames[1]
        .where(partition.isNotNull())
        .groupBy(partition)
        .agg(F.min_by(time, offset), F.min(time), F.max(time), F.min(F.when(time > F.lit(last).cast("long"), offset)))
        .collect()
    )
    subject = f"time {name}"
    known = replace(topic, lost_before=lost_before(marks, subject, topic.lost))
    gap = find_gap(last, {row[0]: row[1] for row in by_partition}, known, lateness)
    marks = [Mark(subject, row[0], topic.end[row[0]], row[3] + 1) for row in by_partition]
    marks += [Mark(subject, row[0], row[4], last + 1) for row in by_partition if row[4] is not None]

    cut, unarchived, unsettled = -FOREVER, OnlyInTopic(), OnlyInTopic()
    if last is not None:
        overlap_from = min([last - lateness, *(row[2] for row in by_partition)])
        in_history, in_topic = (frame.where(time.between(overlap_from, last)) for frame in frames)
        overlap = _compared(in_history, in_topic, _key_of(steps)).persist()
        unmatched = overlap.where(F.col("in_history") > F.col("in_topic")).agg(F.max("time")).collect()[0][0]
        cut = boundary(last, lateness, unmatched)
        # A corrected record is no missing one. But where retention has cut, history's record may be another.
        cut_until = max((row[1] for row in by_partition if row[0] in topic.lost), default=-FOREVER)
        identity = F.coalesce("key", F.when(F.col("time") <= cut_until, F.col("digest")))
        wanted = overlap.where(F.col("time").between(only.start, only.end - 1)) if only else overlap
        unarchived, unsettled = _only_in_topic(
            wanted.where(F.col("time") >= (first if is_implied else -FOREVER)), identity, cut
        )
        overlap.unpersist()
    also_before = first if is_implied and first is not None else -FOREVER
    return Joint(
        replace(history, handover=Handover(name, end=cut, others="duplicates", latest=now + _CLOCK_SKEW)),
        replace(live, handover=Handover(name, start=cut, also_before=also_before)),
        _describe(gap, history.reader, live.reader, name) if gap else "",
        (FOREVER if gap.end is None else gap.end) if gap else -FOREVER,
        history_from=first,
        unarchived=unarchived,
        unsettled=unsettled,
        marks=marks,
    )


def _only_in_topic(overlap: DataFrame, identity: Column, cut: int) -> tuple[OnlyInTopic, OnlyInTopic]:
    """Those before the cut, and those from it on."""
    surplus = F.count_if(F.col("in_topic") > 0) - F.sum("in_history")
    example = F.min(F.when(F.col("in_history") == 0, F.struct("time", "place")))
    lacking = overlap.groupBy("time", identity).agg(surplus.alias("n"), example.alias("example")).where("n > 0")
    found = {
        is_before: OnlyInTopic(count, f"from {moment_of(time).isoformat()}, at partition {place[0]}, offset {place[1]}")
        for is_before, count, (time, place) in lacking.groupBy(F.col("time") < cut)
        .agg(F.sum("n"), F.min("example"))
        .collect()
    }
    return found.get(True, OnlyInTopic()), found.get(False, OnlyInTopic())


def explain(joint: Joint) -> None:
    """Says where the boundary is, and warns of each record on which the two sources disagree."""
    side, history, live = joint.live.handover, joint.history.reader.label, joint.live.reader.label
    if side is None or side.start == -FOREVER:
        return
    log.info(
        "The handover is at %s %s. Before it, history counts and the topic's records are filtered. From it on, the "
        "topic counts and history's records are duplicates.",
        side.column,
        moment_of(side.start).isoformat(),
    )
    if joint.unarchived.count:
        warn(
            "history-lacks-records",
            f"{history} lacks {plural(joint.unarchived.count, 'record')} that {live} has from before the handover. The "
            f"first is {joint.unarchived.first}. Such a record is not counted.\n"
            "If you removed it on purpose, there is nothing to do. Otherwise add it to history, or mend it if it was "
            "rejected there, and run a batch.",
        )
    if joint.unsettled.count:
        warn(
            "counted-from-topic",
            f"{history} lacks {plural(joint.unsettled.count, 'record')} that {live} has from after the handover. The "
            f"first is {joint.unsettled.first}. Such a record is counted, since history may still be filling there.\n"
            "So if you removed it from history, it still counts, and if you moved it to an earlier time, it counts "
            "twice. To take it out, keep it in history with its time and an amount of 0.",
        )


def _key_of(steps: Sequence[Transform]) -> set[str]:
    """The columns that name a record, in lower case, if a de-duplication tells."""
    keys = (step.arguments["by"] for step in steps if isinstance(step, Step) and step.name == "deduplicate")
    return {name.lower() for name in as_list(next(keys, ()))}


def _compared(history: DataFrame, topic: DataFrame, key: set[str]) -> DataFrame:
    """How often each side has each record, going by the columns that both have."""
    theirs = {name.lower(): name for name in visible(topic)}
    shared = [(name, theirs[name.lower()]) for name in visible(history) if name.lower() in theirs]

    place = F.array(F.col(ORIGIN)["partition"], F.col(ORIGIN)["offset"])

    def digests(frame: DataFrame, side: int) -> DataFrame:
        kinds = [(history.schema[pair[0]].dataType, topic.schema[pair[1]].dataType) for pair in shared]
        values = {
            pair[0].lower(): _comparable(column(pair[side]), both).alias(f"c{n}")
            for n, (pair, both) in enumerate(zip(shared, kinds, strict=True))
        }
        own_key = [values[name] for name in sorted(key)] if key and key <= values.keys() else None
        return frame.select(
            F.unix_micros(F.col(TIME)).alias("time"),
            (F.xxhash64(to_json(F.struct(*own_key))) if own_key else F.lit(None).cast("long")).alias("key"),
            F.xxhash64(to_json(F.struct(F.col(TIME), *values.values()))).alias("digest"),
            F.lit(side).alias("side"),
            (place if side else F.lit(None)).alias("place"),
        )

    counts = (F.count_if(F.col("side") == side).alias(name) for side, name in enumerate(["in_history", "in_topic"]))
    return (
        digests(history, 0)
        .union(digests(topic, 1))
        .groupBy("time", "key", "digest")
        .agg(*counts, F.min("place").alias("place"))
    )


def _comparable(value: Column, kinds: tuple[T.DataType, T.DataType]) -> Column:
    if any(isinstance(kind, T.StructType | T.ArrayType | T.MapType) for kind in kinds):
        return F.lit(None).cast("string")  # a table has it as JSON, in a spelling of its own
    if any(isinstance(kind, T.NumericType) for kind in kinds):
        return try_cast(value.cast("string"), "decimal(38,18)")
    is_time = any(isinstance(kind, T.TimestampType | T.TimestampNTZType | T.DateType) for kind in kinds)
    return try_cast(value.cast("string"), "timestamp") if is_time else value.cast("string")


def _describe(gap: Gap, history: Reader, live: Reader, name: str) -> str:
    ends = "is empty" if gap.start is None else f"ends at {name} {moment_of(gap.start).isoformat()}"
    where = live.label if gap.partition is None else f"partition {gap.partition} of {live.label}"
    begins = "has lost all its records" if gap.end is None else f"begins at {moment_of(gap.end).isoformat()}"
    length = "" if gap.start is None or gap.end is None else f" of {(gap.end - gap.start) * MICROSECOND}"
    return f"there is a gap{length} between history and live data: {history.label} {ends}, and {where} {begins}."


def join_by_offsets(
    history: Side, live: Side, archive: DataFrame, reader: LiveReader, topic: Coverage, marks: list[Mark]
) -> Joint:
    """Each of the archive's rows counts, and each of the topic's records that the archive does not have.

    `archive` is all of history, of which a backfill may need only a part.
    """
    partition, offset = (column(name).cast("long") for name in PLACE)
    is_in_topic = F.coalesce(offset >= _lookup(topic.start, partition), F.lit(False))
    # An archive grows while it is read, so what decides about the topic's records is read only once.
    overlap = archive.where(is_in_topic).localCheckpoint()
    older = history.records.where(~is_in_topic)
    stamp = try_cast(column("_ts"), "timestamp") if "_ts" in overlap.columns else F.lit(None).cast("timestamp")
    places = overlap.select(partition.alias("__p"), offset.alias("__o"), stamp.alias("__ts")).dropDuplicates(
        ["__p", "__o"]
    )
    origin = F.col(ORIGIN)
    records = live.records.join(
        places, (origin["partition"] == F.col("__p")) & (origin["offset"] == F.col("__o")), "left"
    )
    is_archived, is_good = F.col("__o").isNotNull(), F.col(DROPPED_BY).isNull()
    is_other = F.abs(F.unix_millis(origin["timestamp"]) - F.unix_millis(F.col("__ts"))) >= 1000
    highest = {row[0]: row[1] for row in places.groupBy("__p").agg(F.max("__o")).collect()}
    is_ahead = is_good & (origin["offset"] > F.coalesce(_lookup(highest, origin["partition"].cast("long")), F.lit(-1)))
    measures = F.count_if(is_other), F.min(F.when(is_ahead, origin["offset"]))
    found, latest = records.groupBy(origin["partition"]).agg(*measures).collect(), reader.latest_offsets()
    if any(row[1] for row in found) or any(top >= latest.get(p, 0) for p, top in highest.items()):
        raise PipelineError(
            f"{history.reader.label} has other records at the offsets of {reader.label}. The topic was created "
            'again, or this is the archive of another.\nJoin them by event time: Pipeline(handover="COLUMN")'
        )
    gaps, holes, begins = _lost_from_both(archive.where(~is_in_topic), set(highest), topic.lost, marks)
    if holes and not gaps:
        warn(
            "archive-holes",
            f"{history.reader.label} lacks {plural(holes, 'offset')} that {reader.label} no longer has. That is "
            "harmless if they held rejects, tombstones or transaction markers, or rows that it left out. Otherwise the "
            "totals lack those records.",
        )
    unarchived = {row[0]: row[2] for row in found if row[2] is not None}
    marks = [Mark(_ARCHIVED, p, unarchived.get(p, end), 0) for p, end in topic.end.items()]
    dropped = F.when(is_archived, len(reader.outcomes)).otherwise(F.col(DROPPED_BY))
    records = records.withColumns({DROPPED_BY: dropped, REASON: F.when(~is_archived, F.col(REASON))})
    gap = f"there is a gap between history and live data: neither {history.reader.label} nor {reader.label} has "
    return Joint(
        replace(history, records=older.unionByName(overlap.where(offset < _lookup(topic.end, partition)), True)),
        replace(live, records=records.drop("__p", "__o", "__ts"), outcomes=[Outcome(STEP, "duplicates")]),
        f"{gap}{'; '.join(gaps)}." if gaps else "",
        FOREVER if gaps else -FOREVER,
        is_complete=not holes,
        history_from=begins,
        marks=marks,
    )


def _lost_from_both(
    older: DataFrame, reaching: set[int], lost: Offsets, marks: list[Mark]
) -> tuple[list[str], int, int]:
    """The gaps; the number of missing offsets, which need not have held a record; and where the archive begins."""
    if not lost:
        return [], 0, 0
    partition, offset = (column(name).cast("long") for name in PLACE)
    measured = older.groupBy(partition).agg(F.min(offset), F.max(offset), F.count(offset))
    found = {row[0]: row[1:] for row in measured.collect()}
    gaps, holes, begins = [], 0, 0
    for p, first in lost.items():
        lowest, top, count = found.get(p, (first, -1, 0))
        holes, begins = holes + max(0, first - count), begins + lowest
        # An earlier batch may have seen that the offsets after the archive's last held no record.
        known = (mark.offset for mark in marks if (mark.subject, mark.partition) == (_ARCHIVED, p) and count)
        if (reach := max([top + 1, *known])) < first and p not in reaching:
            gaps.append(f"partition {p}, offsets {reach} to {first - 1}")
    return gaps, holes, begins


def _lookup(offsets: Offsets, partition: Column) -> Column:
    pairs = (F.lit(number).cast("long") for pair in offsets.items() for number in pair)
    return F.try_element_at(F.create_map(*pairs), partition) if offsets else F.lit(None).cast("long")


def refuse_gap(joint: Joint, allow_partial: bool) -> None:
    if joint.gap and not allow_partial:
        raise PartialDataError(
            f"{joint.gap}\nNothing was written. Fill the archive or, to go on without: --allow-partial"
        )
    if joint.gap:
        warn("partial-source", joint.gap)
