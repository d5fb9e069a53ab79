"""Turns a batch's plan into one DataFrame, and tells the planner what the reading has shown."""

import functools
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pyspark.sql import DataFrame, SparkSession

from twinspark.compile.compiler import PLACE, Compiled, compile_steps
from twinspark.compile.constraints import Constraints, constraints_for
from twinspark.compile.identity import IN_HISTORY, Matching
from twinspark.compile.lookup_source import digest_until
from twinspark.compile.partials import Partials, all_united
from twinspark.compile.presums import presum_for
from twinspark.compile.recognising import Records
from twinspark.compile.snapshots import Snapshots
from twinspark.compile.summary import is_left_as_it_is
from twinspark.model.baseline import Baseline
from twinspark.model.counts import Counts, Outcome
from twinspark.model.coverage import FOREVER, Coverage, SeenTimes, micros
from twinspark.model.days import Dating, Tally, days_beside_topic, recent_from
from twinspark.model.offset_set import OffsetSet
from twinspark.model.plan import Plan
from twinspark.model.planner import Asked, choose, history_from
from twinspark.model.segment import TimeRange, day_at
from twinspark.model.segment_list import Reached
from twinspark.model.source import LiveReader, Reader, ReadRequest, TimesWanted
from twinspark.model.sources import Sources
from twinspark.model.stretches import Stretches
from twinspark.model.summary import Layers
from twinspark.model.tally import Readings, retry_at
from twinspark.run.batch.backfill import widened
from twinspark.run.batch.history_days import HistoryReading
from twinspark.run.batch.match import Match, Unread, has_moved_keys, match
from twinspark.run.batch.reuse import Reuse
from twinspark.run.batch.topic_days import TopicReading
from twinspark.run.opened import Opened, facts_of
from twinspark.run.refusals import judge_readings
from twinspark.run.state.continuing import matching_after, partials_of
from twinspark.run.state.segments import Side
from twinspark.run.write.ranking import measured, seen_times
from twinspark.spark.hidden_columns import WEIGHT

log = logging.getLogger(__name__)


@dataclass
class Input:
    """One source's part in the result."""

    reader: Reader
    records: DataFrame
    compiled: Compiled
    rejects: Callable[[], DataFrame]
    weighing: Callable[[], Compiled]  # compiles it anew, to add up the amounts of its records and rejects
    readings: Readings = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)


class Computation:
    def __init__(
        self, opened: Opened, spark: SparkSession, asked: Asked, reuse: Reuse | None, ranged_by: str | None = None
    ) -> None:
        """With `reuse`, it is computed in segments if the steps allow that. `ranged_by` is a backfill's --time."""
        self.opened, self.asked, self.summary, self.stored = opened, asked, opened.summary, opened.state.stored()
        self._spark, self._steps, self._snapshots = spark, opened.pipeline.steps, Snapshots(opened.settings)
        self._ranged_by, self.reuse = ranged_by, reuse
        self._times: TimesWanted | None = None
        self._only: tuple[str, int, int] | None = None
        reads_live = opened.history is None or self.summary.layers is Layers.MATCHED
        live = facts_of(opened.live) if opened.live and reads_live else None
        history = facts_of(opened.history) if opened.history else None
        self.sources = Sources(history, live, history_from=self._known_beginning())
        self.inputs: list[Input] = []  # history first. The last one gives the result
        self.match: Match | None = None
        self.history_reading: HistoryReading | None = None
        self.topic_reading: TopicReading | None = None
        self.reached: dict[str, Reached] = {}
        self.keys_from = -FOREVER  # it may lack the keys of earlier records

    def _known_beginning(self) -> int | None:
        if baseline := self.stored.latest_baseline:
            return baseline.overlap.history_from if baseline.overlap else None
        stored = self.reuse.stored.history_from if self.reuse else None
        return self.opened.sinks.history_from(self.opened.pipeline.name) if stored is None else stored

    @property
    def history_from(self) -> int | None:
        """As the next run is to know it."""
        sources, only, known = self.sources, self.asked.only, self.sources.history_from
        if sources.matches or sources.days:
            return history_from(sources, self.asked, self.summary.rows_are)
        first = sources.history.times.first if sources.history and sources.history.times else None
        if only and first is not None and not sources.live and (known is not None or self.asked.has_new_sinks):
            return first if known is None or only.overlaps(known, known + 1) else min(known, first)
        return known

    @property
    def plan(self) -> Plan:
        return choose(self.summary, self.sources, self.stored, self.asked)

    @property
    def compiled(self) -> Compiled:
        return self.inputs[-1].compiled

    @property
    def coverage(self) -> Coverage:
        """Of the last source that it reads."""
        source = self.sources.live or self.sources.history
        assert source
        return source.coverage

    @property
    def first_coverage(self) -> Coverage:
        return self.sources.history.coverage if self.sources.history else self.coverage

    @property
    def has_baseline(self) -> bool:
        """Whether a stream can go on from its result."""
        return self.summary.has_baselines and self.sources.live is not None and self.plan.has_all_layers

    @property
    def has_empty_source(self) -> bool:
        """Once it is counted. A log that has lost its records, or a selection of none, is no surprise."""
        coverages = [each.coverage for each in (self.sources.history, self.sources.live) if each]
        is_part = any(each.lost or each.is_selection for each in coverages)
        return not (is_part or self.plan.reuse or any(each.counts.read for each in self.inputs))

    def outdated_lookups(self) -> tuple[int, str] | None:
        """Those that a baseline's records were counted with, if they have changed, and the topic still has some."""
        topic, baseline = self.topic_reading, self.plan.baseline
        if (stored := topic.earlier if topic else baseline) is None or (then := stored.counted_with) is None:
            return None
        floor = stored.floor if isinstance(stored, Stretches) else stored.cut
        is_in_reach = any(first < floor.get(partition, 0) for partition, first in self.coverage.start.items())
        return then if is_in_reach and digest_until(self.compiled.lookups, then[0]) != then[1] else None

    def read_of(self, source: Input) -> Coverage:
        """With the offsets from which the source is read."""
        start = self.plan.read[-1].start if source is self.inputs[-1] and self.coverage.is_log else None
        coverage = self.coverage if source is self.inputs[-1] else self.first_coverage
        return coverage if start is None else replace(coverage, start=start)

    def compile(self) -> None:
        asked, is_total = self.asked, self.summary.rows_are == "totals"
        if asked.only and not (self.reuse and is_total):
            self._narrow(asked.only)
        if self.reuse and (is_total or not asked.only or self.reuse.stored.listed):
            ranged, named = self.asked, asked.only if is_total or self.summary.dates_windows else None
            self.asked = replace(ranged, only=None if is_total else ranged.only, named=named)
            if inputs := self._in_segments(self.reuse):
                self.inputs, self.summary = inputs, inputs[-1].compiled.refine(self.summary)
                return
            self.asked, self.sources = ranged, replace(self.sources, days=None, stretches=None)
            if ranged.only and is_total:
                self._narrow(ranged.only)
        self.reuse = self.history_reading = self.topic_reading = None
        plan = self.plan
        if plan.matches:
            self.inputs = self._matched_whole()
        elif plan.baseline:
            log.info("%s has lost its beginning, so it reuses %s.", self.opened.reader.label, plan.reuse[0].reason)
            self.inputs = [self.continued(plan.baseline)]
        else:
            self.inputs = [self._alone()]
        self.summary = self.compiled.refine(self.summary)

    def count(self, collected: DataFrame) -> Counts:
        """`collected` is the frame whose `collect()` has just evaluated the result."""
        for each in self.inputs:
            names = {place.name for place in each.compiled.counters.places}
            readings = each.compiled.counters.read_batch(collected)
            each.readings = {
                name: readings[name] for name in sorted(names & readings.keys(), key=lambda name: (len(name), name))
            }
            each.counts = judge_readings(each.reader, each.compiled, each.readings, self.opened.sinks.writers)
        history, live = self.sources.history, self.sources.live
        sides: list[Side] = (
            ["topic" if self.topic_reading else "history"] if len(self.inputs) == 1 else ["history", "topic"]
        )
        times = [self._reach(side, each.readings) for side, each in zip(sides, self.inputs, strict=True)]
        self.sources = replace(
            self.sources,
            history=history and replace(history, times=times[0]),
            live=live and replace(live, times=times[-1]),
        )
        for partials in (each.compiled.partials for each in self.inputs):  # what follows then plans with less
            partials.segments = partials.segments and partials.segments.localCheckpoint(eager=False)
        if self.topic_reading:
            self.topic_reading.gather(self.compiled.partials, self.match.lacking if self.match else None)
        return sum((each.counts for each in self.inputs), Counts())

    def _reach(self, side: Side, readings: Readings) -> SeenTimes:
        """Notes the times of its records, with those of the stored ones."""
        seen, earlier = seen_times(readings), self.reuse.stored.reached(side) if self.reuse else Reached()
        is_retried = self.reuse is None or (self.asked.judges and bool(self.reuse.all_because(side)))

        def furthest(choose: Callable[..., int], *times: int | None) -> int | None:
            return choose((time for time in times if time is not None), default=None)

        reached = self.reached[side] = Reached(
            furthest(min, seen.first, earlier.first_in_window),
            furthest(max, seen.last, earlier.last_in_window),
            furthest(max, measured(readings, "event").get("last"), earlier.last_deduplicated),
            min(retry_at(readings), FOREVER if is_retried else earlier.retry_at),
        )
        return replace(seen, first=reached.first_in_window, last=reached.last_in_window)

    def _narrow(self, only: TimeRange) -> None:
        """Widens the range to whole windows. History may skip what lies outside, where no row inside depends on it."""
        reader, given = self.opened.reader, self._ranged_by
        ends = self.summary.lateness if self.summary.has_live else None
        self._times = TimesWanted(only.start, only.end, ends) if reader.skips_by_time else None
        first = self._alone()
        compiled = first.compiled
        only = widened(only, compiled)
        time = compiled.event_time if compiled.grain.is_aggregate else given or compiled.event_time
        # A record that is known by its key or its place may have been moved to any other day.
        may_have_moved = self.plan.matches and (self.opened.pipeline.key or {*PLACE} <= {*first.records.columns})
        may_skip = reader.skips_by_time and compiled.is_local_in_time and not may_have_moved
        column = time if time and is_left_as_it_is(time, [*reader.steps, *self._steps]) else None
        self._times = TimesWanted(only.start, only.end, ends, column) if may_skip else None
        self.asked, self._only = replace(self.asked, only=only), (time, only.start, only.end) if time else None

    def _constraints(self, coverage: Coverage, continues: Partials | None = None) -> Constraints:
        constraints = constraints_for(self.opened.pipeline, self.opened.sinks.writers, coverage, self._snapshots)
        return replace(constraints, continues=continues).with_measuring(ranged_by=self._ranged_by, backfill=self._only)

    def _alone(self) -> Input:
        reader, coverage = self.opened.reader, self.first_coverage
        is_continued = self.has_baseline and self.sources.history is None
        constraints = self._constraints(coverage, Partials() if is_continued else None)
        if is_continued and self.summary.rows_are == "windows":
            constraints = constraints.with_measuring(newest_in=tuple(coverage.end))
        request = ReadRequest(end=coverage.end, presum=presum_for([*reader.steps, *self._steps]), times=self._times)
        return self._read_alone(reader, request, constraints)

    def _read_alone(self, reader: Reader, request: ReadRequest, constraints: Constraints) -> Input:
        found = self._input(reader, reader.read(self._spark, request), constraints)
        if WEIGHT in found.records.columns:  # merged rows have lost their origin, and each one's own amount

            def one_by_one() -> Input:
                return self._input(reader, reader.read(self._spark, replace(request, presum=None)), constraints)

            found.rejects, found.weighing = lambda: one_by_one().rejects(), lambda: one_by_one().weighing()
        return found

    def continued(self, baseline: Baseline) -> Input:
        """What a stream that went on from that baseline would have."""
        live, read = self.opened.live, functools.partial(self.opened.state.read, self._spark)
        assert live
        constraints = self._constraints(
            replace(self.coverage, lost={}), partials_of(baseline, read, read(baseline.totals))
        )
        records = live.read(self._spark, ReadRequest(baseline.cut, self.coverage.end))
        return self._input(live, records, constraints, matching_after(baseline, read))

    def _in_segments(self, reuse: Reuse) -> list[Input] | None:
        """None if the steps do not allow it."""
        opened, is_matched = self.opened, self.plan.matches
        topic = opened.live or opened.history
        if isinstance(topic, LiveReader) and self.coverage.is_log:
            self.topic_reading = TopicReading(reuse, self._spark, topic, self.coverage, self.asked)
            if not self.topic_reading.choose(self._constraints(self.coverage), is_matched, self.asked.judges):
                return None
            self.sources = replace(self.sources, stretches=self.topic_reading.plan)
            if not is_matched:
                return [self._topic_in_segments(reuse, topic, self.topic_reading)]
        constraints = self._constraints(self.first_coverage)
        reading = self.history_reading = HistoryReading(reuse, self._spark, constraints, self.asked)
        if self.topic_reading:
            return self._matched_in_segments(reuse, reading, self.topic_reading)
        if (records := reading.read(lambda days: {}, must_hold=False)) is None:
            return None
        self.sources = replace(self.sources, days=reading.plan)
        earlier = Partials(reuse.stored.totals("history", reading.plan.read), reuse.stored.result_types)
        return [
            self._input(records.reader, records.frame, replace(constraints, continues=earlier, dating=records.dating))
        ]

    def _topic_in_segments(self, reuse: Reuse, reader: Reader, reading: TopicReading) -> Input:
        if baseline := self.plan.baseline:
            log.info("%s has lost its beginning, so it reuses %s.", reader.label, self.plan.reuse[0].reason)
            earlier = reading.begin_from(baseline)
        else:
            needs_days = self.summary.deduplicates_by and reading.earlier.days_before(reading.plan.start)
            days = reading.days_in(reading.read(reading.plan.start), OffsetSet())[0] if needs_days else set()
            earlier = Partials(
                reading.totals(), reuse.stored.result_types, reading.keys(days), keys_from=reading.earlier.keys_from
            )
        self.keys_from = earlier.keys_from
        lost = reading.plan.unseen if reading.plan.stored else {} if baseline else self.coverage.lost
        constraints = replace(self._constraints(replace(self.coverage, lost=lost), earlier), dating=reading.dating)
        if self.has_baseline and self.summary.rows_are == "windows":
            constraints = constraints.with_measuring(newest_in=tuple(self.coverage.end))
        presum = None if self.summary.time else presum_for([*reader.steps, *self._steps])
        request = ReadRequest(reading.plan.start, self.coverage.end, presum and replace(presum, keeps_stretches=True))
        return self._read_alone(reader, request, constraints)

    def _matched_in_segments(self, reuse: Reuse, history: HistoryReading, topic: TopicReading) -> list[Input] | None:
        stored, summary = reuse.stored, self.summary
        assert self.opened.live
        live = Records(self.opened.live, topic.read(self.coverage.start))
        is_timed = stored.listed and stored.listed.history and summary.time and not topic.dating.is_guessed
        lacking, last = topic.days_in(live.frame, self.opened.state.once_had()) if is_timed else (set(), None)

        now = micros(self.coverage.cut_at)

        def wanted(days: Mapping[int, Tally]) -> dict[int, str]:
            newest = (
                day_at(recent_from(days.values(), last, summary.lateness, now), summary.zone) if is_timed else FOREVER
            )
            return days_beside_topic(days, lacking, newest)

        if (records := history.read(wanted, must_hold=True)) is None:
            return None
        days, expired = history.plan, {*topic.earlier.days_before(self.coverage.start)} - topic.forgotten
        self.sources = replace(self.sources, days=days)
        found = self._match(records, live, Unread(days, summary.zone, stored, expired))
        if not history.has_moved_keys and has_moved_keys(found, days, stored):
            history.has_moved_keys = True
            return self._matched_in_segments(reuse, history, topic)
        if is_timed and days.reused:
            self.keys_from = recent_from((each.tally for each in days.stored.values()), last, summary.lateness, now)
        topic.leave_out(found.caught_up, found.found.caught_up)
        earlier = Partials(stored.totals("history", days.read), stored.result_types)
        first = self._history_input(records, found, earlier)
        own = first.compiled.partials
        keys = [all_united(each) or each[0] for each in itertools.zip_longest(own.keys, topic.keys(lacking))]
        topic.earlier_keys = keys
        return [
            first,
            self._live_input(
                live, found, replace(own, totals=all_united([own.totals, topic.totals()]), keys=keys), topic.dating
            ),
        ]

    def _matched_whole(self) -> list[Input]:
        history, live = self.opened.history, self.opened.live
        assert history and live
        # History changes while it is read, so it is read once.
        rows = Records(history, history.hold(history.read(self._spark, ReadRequest(times=self._times))))
        records = Records(live, live.read(self._spark, ReadRequest(end=self.coverage.end)))
        found = self._match(rows, records, None)
        first = self._history_input(rows, found, Partials())
        return [first, self._live_input(records, found, first.compiled.partials, None)]

    def _match(self, history: Records, live: Records, unread: Unread | None) -> Match:
        opened, constraints = self.opened, self._constraints(self.first_coverage)
        self.match, earlier = match(
            opened.pipeline,
            self.summary,
            history,
            live,
            constraints,
            opened.state,
            self.coverage,
            self.asked.allow_partial,
            unread,
        )
        began = earlier.history_from if earlier else self.sources.history_from
        self.sources = replace(self.sources, matches=self.match.found, earlier=earlier, history_from=began)
        return self.match

    def _history_input(self, history: Records, found: Match, earlier: Partials) -> Input:
        constraints = replace(self._constraints(self.first_coverage, earlier), dating=history.dating)
        return self._input(history.reader, found.history, constraints, Matching(found.identity, is_history=True))

    def _live_input(self, live: Records, found: Match, earlier: Partials, dating: Dating | None) -> Input:
        constraints = replace(self._constraints(self.coverage, earlier), dating=dating)
        return self._input(live.reader, found.live, constraints, Matching(found.identity), [IN_HISTORY])

    def _input(
        self,
        reader: Reader,
        records: DataFrame,
        constraints: Constraints,
        matching: Matching | None = None,
        outcomes: Sequence[Outcome] = (),
    ) -> Input:
        def compiled(constraints: Constraints, until: Literal["aggregate", "end"]) -> Compiled:
            return compile_steps(
                reader, records, self._steps, constraints, matching=matching, outcomes=outcomes, until=until
            )

        def weighing() -> Compiled:
            earlier = constraints.continues and replace(constraints.continues, totals=None)
            return compiled(replace(constraints, continues=earlier).with_measuring(weighs_rejects=True), "aggregate")

        own = compiled(constraints, "aggregate" if matching and matching.is_history else "end")
        return Input(reader, records, own, lambda: own.counters.rejects, weighing)
