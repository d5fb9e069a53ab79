"""The segments that a batch leaves."""

from collections.abc import Collection
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from twinspark.compile.dating import is_among
from twinspark.compile.partials import Partials, all_united
from twinspark.model.baseline import Saved
from twinspark.model.days import StoredDay, Tally
from twinspark.model.segment import spanning, times_of
from twinspark.model.segment_list import HistoryDays, SegmentList
from twinspark.model.stretches import Stretches
from twinspark.run.batch.compute import Computation
from twinspark.run.state.segment_files import FILE
from twinspark.run.state.segments import GENERATION, HISTORY_KEYS, MONTH, Side, StoredSegments
from twinspark.spark.hidden_columns import DAY, STRETCH_OFFSET, STRETCH_PARTITION

_FEW_ROWS, _FEW_BYTES = 200_000, 4 * 2**20
_NO_PLACE = {STRETCH_PARTITION: "int", STRETCH_OFFSET: "long"}


def save_segments(computed: Computation, time: int, judges: bool) -> Saved:
    """`judges` says that the batch has held all the records that it read against its limit on rejects."""
    assert computed.reuse
    stored, state = computed.reuse.stored, computed.opened.state
    new = _NewFiles(stored)
    history = _of_history(computed, new, judges) if computed.history_reading else None
    topic = _of_topic(computed, new, judges) if computed.topic_reading else None
    kept = spanning([topic.kept, *(each.times for each in topic.missing if each.kind == "gap")]) if topic else None
    if stored.files is None or not computed.opened.sinks:
        return Saved(None, kept)
    types = StructType([StructField(*each) for each in computed.compiled.partials.result_types.items()])
    listed = SegmentList(
        time,
        state.owner,
        state.logic_of_segments,
        types.jsonValue(),
        history,
        topic,
        computed.reached,
        computed.history_from,
    )
    if stored.listed:
        listed = replace(listed, files=stored.listed.files, schemas=stored.listed.schemas)
    name = stored.files.new_name(max(time, stored.listed.at + 1 if stored.listed else 0))
    stored.files.write(name, listed, new.rows, new.replaced, new.are_few)
    return Saved(name, kept, is_complete=True)


def remove_old_segments(computed: Computation, saved: Saved, time: int) -> None:
    """Once the new ones are recorded."""
    stored, state = computed.reuse and computed.reuse.stored, computed.opened.state
    if stored and stored.files and saved.name:
        stored.files.remove_old({saved.name, state.stored().saved.name}, time)
        was_this_pipeline = stored.listed and {*stored.listed.owner.sinks} & {*state.owner.sinks}
        if stored.name and stored.is_anothers and was_this_pipeline:  # with other sinks
            stored.files.remove_owner(stored.name)


class _NewFiles:
    def __init__(self, stored: StoredSegments) -> None:
        self.stored = stored
        self.rows: dict[str, DataFrame] = {}  # by kind
        self.replaced: set[str] = set()
        self.fresh_rows = 0

    @property
    def are_few(self) -> bool:
        """Then one task does all, with no exchange of rows."""
        files = self.stored.listed.files if self.stored.listed else {}
        return (
            self.fresh_rows < _FEW_ROWS and sum(files[name].size for name in self.replaced & files.keys()) < _FEW_BYTES
        )

    def add(self, prefix: str, number: Column, kind: str, rows: DataFrame) -> None:
        lacking = {name: F.lit(None).cast(own) for name, own in (_NO_PLACE | {DAY: "int"}).items()}
        rows = rows.withColumn(FILE, F.concat(F.lit(f"{prefix}_"), number.cast("string"))).drop("__month")
        rows = rows.withColumns({name: value for name, value in lacking.items() if name not in rows.columns})
        self.rows[kind] = all_united([self.rows.get(kind), rows]) or rows

    def with_other_days(self, prefix: str, kind: str, rows: DataFrame, days: Collection[int]) -> DataFrame | None:
        """All rows of the months of these days, which it then replaces."""
        months = {day // MONTH for day in days} | (self.stored.months(prefix) if self.stored.is_anothers else set())
        self.replaced |= {f"{prefix}_{month}" for month in months}
        others = self.stored.of_other_days(prefix, kind, months, days)
        return all_united([rows.drop(*_NO_PLACE), others and others.drop(*_NO_PLACE)]) if months else None

    def add_totals(self, side: Side, partials: Partials, rows: DataFrame, days: Collection[int]) -> None:
        assert partials.merge
        if months := self.with_other_days(f"{side}-days", side, rows, days):
            self.replaced |= {name.replace("-days", "-sum") for name in self.replaced}
            months = months.coalesce(1) if self.are_few else months
            self.add(f"{side}-days", _month(), side, partials.merge(months, [DAY]))
            sums = partials.merge(months.withColumn("__month", _month()), ["__month"])
            self.add(f"{side}-sum", F.col("__month"), side, sums)


def _month() -> Column:
    return F.floor(F.col(DAY) / MONTH)


def _of_history(computed: Computation, new: _NewFiles, judges: bool) -> HistoryDays:
    reading, partials, match = computed.history_reading, computed.inputs[0].compiled.partials, computed.match
    assert reading and partials.segments is not None
    read, days = reading.plan.read, reading.stored.days
    # A step may have counted a row that seemed to have no day. Then its part cannot be told, so all are read next time.
    counts = {row[0]: row[1] for row in partials.segments.groupBy(DAY).count().collect()}
    strays, has_keys = counts.keys() - days.keys(), bool(match and match.identity.by == "key")
    new.fresh_rows += sum(counts.values()) + sum(days[day].tally.count for day in read if day in days and has_keys)
    new.add_totals("history", partials, partials.segments, {*read, *strays})
    if match and has_keys:
        own = match.history_identities.where(is_among(read)).select(DAY, "key", "time", "values", "stamp")
        if keys := new.with_other_days("history-keys", HISTORY_KEYS, own, read):
            new.add("history-keys", _month(), HISTORY_KEYS, keys)
    # The next batch must look at them again: for their rejects, or for an archive's rows from after the cut.
    is_settled = judges and not (match and match.has_rows_past_the_cut)
    days = days | {day: replace(days[day], lookups=None) for day in read if day in days and not is_settled}
    parts = {name: replace(part, fingerprint=None) if strays else part for name, part in reading.stored.parts.items()}
    return replace(reading.stored, parts=parts, days=days | dict.fromkeys(strays, StoredDay(Tally(), None)))


def _of_topic(computed: Computation, new: _NewFiles, judges: bool) -> Stretches:
    reading, plan, asked, coverage = computed.topic_reading, computed.plan, computed.asked, computed.coverage
    assert reading
    earlier, days = reading.earlier, reading.stored_days()
    changed = {*reading.reopened, *reading.spans, *(earlier.days if new.stored.is_anothers else ())}
    new.fresh_rows += reading.row_count
    new.replaced |= {f"stretches_{day}" for day in changed}
    for kind, fresh in reading.fresh.items() if changed else ():
        rows = all_united([fresh, reading.unread(kind, changed)]) or fresh
        if kind == "topic":
            new.add_totals("topic", computed.compiled.partials, rows, changed)
        shifted = rows.withColumn(STRETCH_OFFSET, F.col(STRETCH_OFFSET) + earlier.generation * GENERATION)
        new.add("stretches", F.col(DAY), kind, shifted)

    stretches = replace(earlier, cut=coverage.end, days=days)
    kept = None if earlier.kept and asked.named and asked.named.covers(earlier.kept) else earlier.kept
    judged = coverage.end if judges else {p: min(at, earlier.judged.get(p, 0)) for p, at in reading.plan.start.items()}
    if plan.matches:
        kept = times_of(stretches.days_before(coverage.start), reading.dating.zone)
        judged = {} if plan.gaps or asked.only else coverage.end
    lasting = (each for each in plan.missing if each.lasts)
    missing = (replace(each, why="") if each.kind == "edge" else each for each in lasting)
    return replace(stretches, judged=judged, kept=kept, missing=tuple(dict.fromkeys(missing)))
