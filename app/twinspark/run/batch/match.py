"""Finds the topic's records that history has, or once had, so that each record counts once."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from twinspark.compile.compiler import PLACE
from twinspark.compile.constraints import Constraints
from twinspark.compile.dating import day_of, is_among
from twinspark.compile.identity import RECENT_ID, RECENT_TIME, RECENT_VALUES, recent_id
from twinspark.compile.offsets import bits_of, block_of, offset_in, offset_set, with_membership
from twinspark.compile.recognising import Identities, Records, identities
from twinspark.display.text import plural
from twinspark.errors import DataError, PipelineError
from twinspark.model.baseline import Baseline, Overlap
from twinspark.model.coverage import FOREVER, Coverage, Offsets
from twinspark.model.days import DayPlan
from twinspark.model.identity import DAY, SECOND, Identity
from twinspark.model.offset_set import OffsetSet
from twinspark.model.pipeline import Pipeline
from twinspark.model.segment import TimeRange, shown_time
from twinspark.model.source import LiveReader, Reader
from twinspark.model.sources import Matches
from twinspark.model.summary import Summary
from twinspark.run.batch.pairing import lookalikes, moved_out_of_reach, paired
from twinspark.run.batch.survey import Survey
from twinspark.run.state.continuing import with_once_had
from twinspark.run.state.segments import HISTORY_KEYS, StoredSegments
from twinspark.run.state.state import State
from twinspark.spark.expressions import column, the, union
from twinspark.spark.hidden_columns import DAY as DAY_COLUMN
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, REASON, STRETCH_OFFSET, STRETCH_PARTITION

_MOST_RECORDS_AWAITED = 200_000
_MOST_KEYS_WITHOUT_TIME = 2_000_000
_IDENTITY = ["key", "time", "values", "partition", "offset", "stamp"]
_NAME_THE_KEY = (
    '\nNothing was written. Name the columns that identify a record in both, as in Pipeline(key="id"). '
    "The time may be one of them."
)


def _rows_then() -> Column:
    return F.when(the.has_expired, the.rows_then).otherwise(the.rows_now).alias("rows_then")


@dataclass(frozen=True)
class Unread:
    """Where a batch reads only some of history's days, and stores the records that only the topic has."""

    days: DayPlan
    zone: str
    stored: StoredSegments
    expired_days: Collection[int]  # those of the stored records that the topic has lost

    @property
    def unread_days(self) -> list[int]:
        return [*self.days.reused, *self.days.kept]

    def history_keys(self, identity: Identity, topic: DataFrame) -> DataFrame | None:
        """A record that is known by its key may have its row on any day. With no time, a stream needs them all."""
        keys = self.stored.of_days("history-keys", HISTORY_KEYS, self.unread_days) if identity.by == "key" else None
        keys = keys and keys.withColumns({"partition": F.col(STRETCH_PARTITION), "offset": F.col(STRETCH_OFFSET)})
        return keys.join(topic, "key", "left_semi") if keys and identity.time else keys

    def expired(self, identity: Identity, history: DataFrame, first: Offsets) -> DataFrame | None:
        """Those that the rows which are read may be of."""
        days = [day for day in self.expired_days if day in self.days.read or not identity.has_time]
        found = self.stored.expired_identities(days, first) if self.days.read else None
        return found.join(history, "key", "left_semi") if found and not identity.has_time else found


@dataclass(frozen=True)
class Match:
    identity: Identity
    found: Matches
    history: DataFrame  # its records, as they were when they were matched
    live: DataFrame  # with a mark for each that history has
    recent_from: int
    recent: DataFrame | None
    pairs: DataFrame
    history_identities: DataFrame  # of the rows that are read
    has_rows_past_the_cut: bool

    @property
    def lacking(self) -> DataFrame:
        """The identities of the records that the topic has, and history lacks."""
        return self.pairs.where(the.in_topic & ~the.is_had & ~the.has_expired).select(*_IDENTITY, _rows_then())

    @property
    def caught_up(self) -> DataFrame:
        """The places of the stored records that history now has."""
        return self.pairs.where(the.is_had & the.stored_day.isNotNull()).select("partition", "offset")

    def only_in_topic(
        self, counted: DataFrame | None, cut: Offsets, keeps_expired: bool
    ) -> tuple[DataFrame | None, Offsets]:
        """The records to look for in history once the topic has lost them, and the offsets before which that is all.

        `counted` has the places of those that the steps have kept.
        """
        found, lacking = self.found, self.pairs.where(the.in_topic & ~the.is_had & the.stored_day.isNull())
        present, seen_until = lacking.where(~the.has_expired), cut
        if found.only_in_topic > _MOST_RECORDS_AWAITED:  # then history must be seen to reach past the newest ones
            seen_until = {partition: found.had.last(partition) + 1 for partition in cut}
            present = present.where(offset_in(seen_until, the.partition) > the.offset)
        if counted is not None:
            present = present.join(counted, ["partition", "offset"], "left_semi")
        frames = [present] * bool(found.only_in_topic) + [lacking.where(the.has_expired)] * bool(
            found.expired and keeps_expired
        )
        return union([each.select(*_IDENTITY, _rows_then()) for each in frames]) if frames else None, seen_until


@dataclass(frozen=True)
class _Unpaired:
    last_row: int  # the time of history's last row that the topic lacks
    first_record: int  # and of the topic's first record that history lacks


def match(
    pipeline: Pipeline,
    summary: Summary,
    history: Records,
    live: Records,
    constraints: Constraints,
    state: State,
    coverage: Coverage,
    allow_partial: bool,
    unread: Unread | None,
) -> tuple[Match, Overlap | None]:
    """`history` must be held. Also returns what earlier batches have seen, as far as it still holds."""
    sides = identities(pipeline, summary, history, live, constraints)
    identity, listed = sides.identity, unread.stored.listed if unread else None
    earlier, awaited = state.overlap(history.frame.sparkSession, identity, listed.topic if listed else None)
    is_read_otherwise = earlier is not None and earlier.is_read_otherwise(identity, state.history_digest)
    if earlier and is_read_otherwise and allow_partial:
        earlier = replace(earlier, once_had=earlier.removed)
    both = _both(sides, awaited, unread, earlier, state.stored().latest_baseline, coverage)
    both = both.localCheckpoint(eager=False)
    survey = Survey.of(both, identity, coverage, earlier, unread.days.times if unread else None)
    if identity.has_time and identity.precision < DAY:  # a few whole hours do not show that a source has only dates
        identity = replace(identity, precision=min(SECOND, max(survey.precisions, default=1)))
    recent_from = -FOREVER
    if identity.time and identity.by != "place" and survey.history:
        recent_from = min(survey.history.end, (survey.topic or survey.history).end) - summary.lateness
    elif identity.by == "key" and survey.history_rows > _MOST_KEYS_WITHOUT_TIME:
        raise PipelineError(
            "with no event time, a stream would have to hold every key of history.\n"
            'Name its column: Pipeline(handover="paid_at")'
        )

    is_known = the.key.isNotNull() & (the.time.isNotNull() if identity.has_time else F.lit(True))
    known = both.where(is_known | (the.in_topic & the.was_had))
    if identity.has_time:  # older rows can meet no record
        known = known.where(the.in_topic | (min(recent_from, survey.earliest_awaited) - 2 * DAY <= the.time))
    is_partial_view = bool(unread and unread.unread_days) and identity.by != "key"
    if unread and is_partial_view and identity.time:  # such a record's row is not read, and so not known to be gone
        known = known.withColumn("day", day_of(the.stamp, unread.zone))
        known = known.where(~(the.was_had & ~the.has_expired & is_among(unread.unread_days, "day"))).drop("day")
    pairs = paired(known, identity, survey.lost_until, earlier is not None).localCheckpoint(eager=False)
    found, unpaired = _found(pairs, identity, survey, history.reader, live.reader)
    if earlier:
        found = replace(found, had=found.had | earlier.once_had.trimmed(coverage.lost))
    if earlier and is_partial_view:
        found = replace(
            found,
            removed=(earlier.removed | found.removed if identity.time else earlier.removed).trimmed(coverage.lost),
        )
    if earlier and is_read_otherwise:
        found = replace(found, newly_unmatched=len(found.removed - earlier.removed))
    if found.has_holes and sides.history_before is not None and sides.history_before.count() > survey.history_rows:
        raise PipelineError(
            f"a function drops rows of {history.reader.label} before they can be matched, so the topic's copies of "
            "those records would count.\nPut it after the steps that make or change the key and the event time."
        )
    if identity.has_time and found.only_in_topic:
        _refuse_lookalikes(both, pairs, identity, survey, unpaired, history.reader, live.reader)

    rows = history.frame
    if identity.by == "place":  # the archive may have grown past the cut
        partition, offset = (column(name).cast("long") for name in PLACE)
        rows = rows.where(F.coalesce(offset < offset_in(coverage.end, partition), F.lit(True)))
        latest = live.reader.latest_offsets() if isinstance(live.reader, LiveReader) else {}
        if any(top >= latest.get(partition, 0) for partition, top in survey.highest.items()):
            raise _other_topic(history.reader, live.reader)
    has_none = identity.by == "place" or (
        identity.by == "time" and unpaired.last_row <= recent_from - identity.precision
    )
    recent = None if has_none else _recent(pairs, identity, recent_from)
    is_past = identity.by == "place" and any(top >= coverage.end.get(p, 0) for p, top in survey.highest.items())
    return Match(
        identity, found, rows, marked(live, found.had), recent_from, recent, pairs, sides.history, is_past
    ), earlier


def _both(
    sides: Identities,
    awaited: DataFrame | None,
    unread: Unread | None,
    earlier: Overlap | None,
    baseline: Baseline | None,
    coverage: Coverage,
) -> DataFrame:
    def side(frame: DataFrame, in_topic: bool, has_expired: bool = False, is_stored: bool = False) -> DataFrame:
        was_had = the.was_had if "was_had" in frame.columns else F.lit(False).alias("was_had")
        marks = {"in_topic": F.lit(in_topic), "has_expired": F.lit(has_expired)}
        marks["rows_then"] = the.rows_then if has_expired else F.lit(-1).cast("long")
        marks["stored_day"] = F.col(DAY_COLUMN) if is_stored else F.lit(None).cast("int")
        return frame.select(*_IDENTITY, was_had, *(value.alias(name) for name, value in marks.items()))

    frames = [side(sides.history, False), side(with_once_had(sides.topic, earlier, baseline), True)]
    if awaited is not None:
        frames.append(side(awaited.where(offset_in(coverage.lost, the.partition) > the.offset), True, True))
    if unread and (keys := unread.history_keys(sides.identity, sides.topic)):
        frames.append(side(keys, False))
    if unread and (expired := unread.expired(sides.identity, sides.history, coverage.start)):
        frames.append(side(expired, True, True, True))
    return union(frames)


def _found(
    pairs: DataFrame, identity: Identity, survey: Survey, history: Reader, live: Reader
) -> tuple[Matches, _Unpaired]:
    is_lacking, record = ~the.is_had & ~the.has_expired, F.struct("stamp", "partition", "offset")
    is_lost = ~the.is_had & the.has_expired & the.stored_day.isNull()
    rows = (
        pairs.where(the.in_topic | the.is_spare)
        .groupBy("in_topic", "partition", block_of(the.offset).alias("block"))
        .agg(
            bits_of(F.when(the.is_had & ~the.has_expired, the.offset)).alias("bits"),
            bits_of(F.when(the.is_removed, the.offset)).alias("removed"),
            bits_of(F.when(is_lacking, the.offset)).alias("lacking_bits"),
            F.count_if(the.is_had & ~the.is_removed).alias("paired"),
            F.count_if(the.is_doubtful).alias("doubts"),
            F.count_if(is_lacking).alias("lacking"),
            F.min(F.when(is_lacking, the.offset)).alias("first_lacking"),
            F.count_if(is_lost).alias("lost"),
            F.min(F.when(is_lost, record)).alias("first_lost"),
            F.max(F.when(is_lost, the.stamp)).alias("last_lost"),
            F.min(F.when(the.is_doubtful, record)).alias("doubt"),
            F.collect_set(F.when(the.is_had, the.stored_day)).alias("caught_up"),
            F.max("time").alias("last"),
            F.min(F.when(is_lacking, the.time)).alias("first"),
        )
        .collect()
    )
    blocks = [row for row in rows if row.in_topic]
    last_spare = max((row.last for row in rows if not row.in_topic and row.last is not None), default=-FOREVER)
    if doubt := next((row.doubt for row in blocks if row.doubt), None):
        if identity.by != "place":
            raise DataError(
                f"cannot tell whether {history.label} has the record of {live.label} {_described(doubt)}: it has a "
                f"row of that time, which may be of this record or of another.{_NAME_THE_KEY}"
            )
        if not identity.others or sum(2 * row.doubts - row.paired for row in blocks) > 0:
            raise _other_topic(history, live)
    had, removed, lacking = (
        offset_set((row.partition, row.block, row[name]) for row in blocks)
        for name in ("bits", "removed", "lacking_bits")
    )
    if in_part := len(had) - len(had - lacking):
        raise DataError(
            f"a step makes several rows of a record, and for {plural(in_part, 'record')} of {live.label}, "
            f"{history.label} has only some of those rows.\nNothing was written. Add the others to history."
        )
    lost = sorted((row for row in blocks if row.lost), key=lambda row: row.first_lost.stamp or 0)
    has_times = lost and all(row.first_lost.stamp is not None for row in lost)
    found = Matches(
        had,
        survey.history,
        survey.topic,
        has_event_times=bool(identity.time),
        removed=removed,
        heads=survey.heads,
        archived_unseen=survey.archived_unseen if identity.by == "place" else None,
        only_in_topic=sum(row.lacking for row in blocks),
        has_holes=any(row.lacking and row.first_lacking < had.last(row.partition) for row in blocks),
        expired=sum(row.lost for row in lost),
        expired_times=TimeRange(lost[0].first_lost.stamp, max(row.last_lost for row in lost) + 1)
        if has_times
        else TimeRange(),
        expired_example=_described(lost[0].first_lost) if lost else "",
        caught_up=frozenset(day for row in blocks for day in row.caught_up),
    )
    return found, _Unpaired(
        last_spare, min((row["first"] for row in blocks if row["first"] is not None), default=FOREVER)
    )


def _described(record: Row) -> str:
    time, partition, offset = record
    place = f"at partition {partition}, offset {offset}" if offset >= 0 else "from before it was created again"
    return place if time is None else f"{place}, of {shown_time(time)}"


def _refuse_lookalikes(
    both: DataFrame,
    pairs: DataFrame,
    identity: Identity,
    survey: Survey,
    unpaired: _Unpaired,
    history: Reader,
    live: Reader,
) -> None:
    if not (survey.history and survey.topic):
        return
    slack = max(survey.precisions) - 1 if len(set(survey.precisions)) > 1 or identity.precision == DAY else 0
    if identity.is_users_own and not slack:
        return
    same = ["key"] if survey.has_unique_keys else ["key", "values"]
    topic_from, history_until = survey.topic.start - slack, survey.history.end + slack
    suspects = []
    if unpaired.last_row >= topic_from:
        suspects.append(lookalikes(pairs, same, topic_from, survey.lost_until - slack, history_until))
    if unpaired.first_record <= history_until and survey.history.start < topic_from and not identity.is_users_own:
        suspects.append(moved_out_of_reach(both, pairs, topic_from, history_until))
    for row_time, *record in union(suspects).limit(1).collect() if suspects else ():
        alike = ", ".join(identity.key if survey.has_unique_keys else identity.others)
        raise DataError(
            f"these may be one record with two times, or two records. Each is in only one source, and they agree in "
            f"{alike or 'all else'}:\n  the row of {history.label} of {shown_time(row_time)}\n"
            f"  the record of {live.label} {_described(Row(*record))}{_NAME_THE_KEY}"
        )


def _other_topic(history: Reader, live: Reader) -> PipelineError:
    return PipelineError(
        f"{history.label} has other records at the offsets of {live.label}. The topic was created again, or this is "
        'the archive of another.\nMatch them by their own columns, as in Pipeline(key="id").'
    )


def _recent(pairs: DataFrame, identity: Identity, recent_from: int) -> DataFrame:
    """What a record after the cut may turn out to be. Where equal records are two, only a spare row can be one."""
    is_awaited = the.is_spare if identity.by == "time" else ~the.in_topic | the.was_had
    rows = pairs.where(is_awaited & F.coalesce(recent_from - identity.precision < the.time, F.lit(True)))
    own = recent_id(the.key, the.time, identity).alias(RECENT_ID)
    return rows.groupBy(own).agg(F.collect_set("values").alias(RECENT_VALUES), F.max("time").alias(RECENT_TIME))


def marked(live: Records, had: OffsetSet) -> DataFrame:
    """The topic's records. Those that history has get the mark after the reader's own."""
    origin, is_had = F.col(ORIGIN), F.col("__is_had")
    records = with_membership(live.frame, "__is_had", had, origin["partition"], origin["offset"])
    dropped = F.when(is_had, len(live.reader.outcomes)).otherwise(F.col(DROPPED_BY))
    return records.withColumns({DROPPED_BY: dropped, REASON: F.when(~is_had, F.col(REASON))}).drop("__is_had")


def has_moved_keys(found: Match, days: DayPlan, stored: StoredSegments) -> bool:
    """Whether a row that is read has the key of one that counts as purged."""
    kept = stored.of_days("history-keys", HISTORY_KEYS, days.kept) if found.identity.by == "key" else None
    read = found.history_identities.where(is_among(days.read)) if kept else None
    return bool(kept and read and not kept.join(read, "key", "left_semi").isEmpty())
