"""Goes on from a topic's stored stretches, and gathers those that are to be stored."""

import functools
import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.compile.constraints import Constraints
from twinspark.compile.dating import day_of, is_among
from twinspark.compile.offsets import offset_in, with_membership
from twinspark.compile.partials import Partials, all_united
from twinspark.compile.recognising import Records, dated_rows, dating_for
from twinspark.compile.snapshots import digest_of
from twinspark.compile.summary import deduplications
from twinspark.model.baseline import Baseline
from twinspark.model.coverage import FOREVER, Coverage, Offsets
from twinspark.model.days import ASKED_FOR, LOOKUP_CHANGED
from twinspark.model.offset_set import OffsetSet
from twinspark.model.planner import Asked
from twinspark.model.segment import NO_DAY, TimeRange, day_at, times_of
from twinspark.model.source import LiveReader, ReadRequest
from twinspark.model.stretches import LOST, STRETCH, Spans, Stretches, choose_stretches, stretch_of
from twinspark.run.batch.reuse import Reuse
from twinspark.run.state.continuing import partials_of
from twinspark.run.state.owners import short_digest
from twinspark.run.state.segments import IDENTITIES, keys_kind
from twinspark.spark.expressions import columns, union
from twinspark.spark.hidden_columns import DATED_AT, DAY, ORIGIN, SEGMENT, STRETCH_OFFSET, STRETCH_PARTITION, TIME

_PLACE = [STRETCH_PARTITION, STRETCH_OFFSET]


class TopicReading:
    """Beside a history, each record is a stretch by itself, and all that the topic still has is read."""

    def __init__(self, reuse: Reuse, spark: SparkSession, reader: LiveReader, coverage: Coverage, asked: Asked) -> None:
        self._reuse, self._stored, self._spark, self._asked = reuse, reuse.stored, spark, asked
        self._reader, self._coverage, self._summary = reader, coverage, reuse.opened.summary
        self._seed: dict[str, DataFrame] = {}  # by kind, what a baseline has in place of stored stretches
        self.earlier_keys: list[DataFrame] = []
        self._caught_up: DataFrame | None = None
        self.fresh: dict[str, DataFrame] = {}  # by kind
        self.row_count = 0  # of those, and of the others of their days
        self.spans: dict[int, Spans] = {}  # of the days that have changed

    def choose(self, constraints: Constraints, is_matched: bool, judges: bool) -> bool:
        """Sets `plan` and `dating`. False if the steps do not allow segments."""
        stored, pipeline, named = self._stored.stretches, self._reuse.opened.pipeline, self._asked.named
        self._constraints, records = constraints, Records(self._reader, self.read(self._coverage.start))
        dating = dating_for(pipeline, self._summary, records, constraints)
        self.dating = replace(dating, stretch=1 if is_matched or self._summary.deduplicates_by else STRETCH)
        if (lookups := self._reuse.lookups_in(replace(records, dating=self.dating), constraints)) is None:
            return False
        digest = digest_of(each for each in lookups if each.decides != "totals")
        reading = short_digest([self._reader.schema_version(), self._reuse.surroundings])
        self.has_other_lookups = stored is not None and stored.lookups != digest
        days = stored.days if stored and named else {}
        self.forgotten = {day for day in days if named and named.covers(times_of([day], dating.zone) or TimeRange())}
        why = self._reuse.all_because("topic", stored is not None and stored.reading != reading)
        why = LOOKUP_CHANGED if self.has_other_lookups else why or (ASKED_FOR if is_matched or named else "")
        if why and stored and not judges:  # a run that may refuse the outcome is to compute them again
            why, digest = "", "several" if self.has_other_lookups else digest
            reading = reading if stored.reading == reading else "several"
        plan = choose_stretches(stored, self._coverage, self.dating.stretch, why, judges)
        last = self._stored.reached("topic").last_in_window
        self.plan = replace(plan, closed_until=-FOREVER if last is None else last - self._summary.lateness)
        self._reuse.is_partial_read |= plan.is_partial_read
        self.earlier = stored or Stretches.beginning_at(self._reader.identity().get("topic id"), plan.start)
        self.earlier = replace(self.earlier, lookups=digest, reading=reading)
        self.reopened = {*self.earlier.days_from(plan.start), *self.forgotten}
        return True

    def read(self, start: Offsets) -> DataFrame:
        return self._reader.read(self._spark, ReadRequest(start, self._coverage.end))

    def begin_from(self, baseline: Baseline) -> Partials:
        """Its totals become one stretch, which is never computed again."""
        read = functools.partial(self._reuse.opened.state.read, self._spark)
        partials = partials_of(baseline, read, totals := read(baseline.totals))
        place = F.lit(0).alias(STRETCH_PARTITION), F.lit(-1).cast("long").alias(STRETCH_OFFSET)
        day = day_of(F.unix_micros(F.col(TIME)), self.dating.zone).alias(DAY)
        self._seed = {keys_kind(at): keys.select(day, *place, "*") for at, keys in enumerate(partials.keys)}
        self._seed["topic"] = totals.select(F.lit(NO_DAY).alias(DAY), *place, "*")
        self.earlier_keys = partials.keys
        self.plan, cut = replace(self.plan, start=baseline.cut), baseline.cut
        self.earlier = replace(self.earlier, floor=cut, cut=cut, judged=cut, keys_from=baseline.keys_from)
        self.earlier = replace(self.earlier, kept=baseline.run.saved.kept, counted_with=baseline.counted_with)
        return partials

    def days_in(self, records: DataFrame, had: OffsetSet) -> tuple[set[int], int | None]:
        """Of the records that history is not known to have. Also the latest time of any."""
        rows, _ = dated_rows(
            self._reuse.opened.pipeline, Records(self._reader, records, self.dating), self._constraints
        )
        rows = with_membership(rows, "__was_had", had, F.col(ORIGIN)["partition"], F.col(ORIGIN)["offset"])
        found = rows.groupBy(DAY).agg(F.bool_and("__was_had"), F.max(DATED_AT)).collect()
        last = max((last for _, _, last in found if last is not None), default=None)
        return {day for day, is_had, _ in found if not is_had}, last

    def leave_out(self, caught_up: DataFrame, days: Collection[int]) -> None:
        """Stored records that history now has. The frame has their partitions and offsets."""
        if days:
            self._caught_up, self.reopened = caught_up.toDF(*_PLACE), self.reopened | {*days}

    def unread(self, kind: str, days: Collection[int]) -> DataFrame | None:
        """The stored rows of these days that the run does not compute again."""
        rows = self._stored.stretch_rows(kind, days, self.plan.start)
        if rows and self.forgotten:  # but not the stretch that retention has cut, which is not read again
            cut = {p: stretch_of(first, self.dating.stretch) for p, first in self._coverage.start.items()}
            rows = rows.where(
                ~is_among(self.forgotten) | (F.col(STRETCH_OFFSET) >= offset_in(cut, F.col(STRETCH_PARTITION)))
            )
        if rows and self._caught_up:
            rows = rows.join(self._caught_up, _PLACE, "left_anti").select(*columns(rows.columns))
        return all_united([rows, self._seed.get(kind)])

    def totals(self) -> DataFrame | None:
        reopened = self.unread("topic", self.reopened)
        return all_united([self._stored.totals("topic", self.reopened), reopened and reopened.drop(*SEGMENT)])

    def keys(self, of_days: Collection[int]) -> list[DataFrame]:
        """For each de-duplication: those that these days' records may meet, and those that a stream will need."""
        steps, last = self._reuse.opened.pipeline.steps, self._stored.reached("topic").last_deduplicated
        count = deduplications([*self._reader.steps, *steps])
        recent = FOREVER if last is None else day_at(last - self._summary.lateness, self.dating.zone)
        goes_by_day = count == 1 and self._summary.deduplicates_by and not deduplications(self._reader.steps)
        days = [
            day
            for day in self.earlier.days_before(self.plan.start)
            if day in of_days or day >= recent or not goes_by_day
        ]
        self.earlier_keys = [rows.drop(*SEGMENT) for at in range(count) if (rows := self.unread(keys_kind(at), days))]
        return self.earlier_keys

    def gather(self, partials: Partials, lacking: DataFrame | None) -> None:
        """Once its result is computed. `lacking` has the identities of the records that history does not have."""
        assert partials.segments is not None
        self.fresh = {keys_kind(at): keys.localCheckpoint(eager=False) for at, keys in enumerate(partials.own_keys)}
        own_keys, self.fresh["topic"] = [keys.drop(*SEGMENT) for keys in self.fresh.values()], partials.segments
        # These spare the baseline another reading of the topic.
        partials.keys = [all_united(each) or each[0] for each in itertools.zip_longest(own_keys, self.earlier_keys)]
        if lacking is not None:
            partials.places = partials.segments.select(*_PLACE).toDF("partition", "offset")
            named = lacking.withColumnsRenamed(dict(zip(("partition", "offset"), _PLACE, strict=True)))
            rows = partials.segments.select(*SEGMENT).distinct().join(named, _PLACE)
            self.fresh[IDENTITIES] = rows.select(*SEGMENT, *(name for name in named.columns if name not in _PLACE))
        kinds = [kind for kind in self.fresh if kind != IDENTITIES]
        frames = [*(self.fresh[kind] for kind in kinds), *(self.unread(kind, self.reopened) for kind in kinds)]
        places = union([frame.select(*SEGMENT) for frame in frames if frame is not None])
        measures = F.min(STRETCH_OFFSET), F.max(STRETCH_OFFSET), F.count("*")
        for day, partition, low, high, count in places.groupBy(DAY, STRETCH_PARTITION).agg(*measures).collect():
            self.row_count += count
            self.spans.setdefault(day, {})[partition] = (low, high)

    @property
    def days_with_news(self) -> list[int]:
        """Those that have records which no batch that writes had counted."""
        return replace(self.earlier, days=self.spans).days_from(self.earlier.judged)

    def stored_days(self) -> dict[int, Spans]:
        days = {day: spans for day, spans in self.earlier.days.items() if day not in self.reopened}
        for day, spans in self.spans.items():
            days[day] = _joined(days.get(day, {}), spans)
        present = {*replace(self.earlier, days=days).days_from(self._coverage.start)}
        return {day: spans if day in present else LOST for day, spans in days.items()}


def _joined(one: Mapping[int, tuple[int, int]], other: Mapping[int, tuple[int, int]]) -> Spans:
    ends = {p: [*one.get(p, ()), *other.get(p, ())] for p in {*one, *other}}
    return {partition: (min(own), max(own)) for partition, own in ends.items()}
