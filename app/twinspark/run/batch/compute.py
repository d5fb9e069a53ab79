"""Turns a batch's plan into one DataFrame, and tells the planner what the reading has shown."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pyspark.sql import DataFrame, SparkSession

from twinspark.compile.compiler import PLACE, Compiled, compile_steps
from twinspark.compile.constraints import Constraints, constraints_for
from twinspark.compile.identity import IN_HISTORY, Matching
from twinspark.compile.partials import Partials
from twinspark.compile.presums import presum_for
from twinspark.compile.recognising import Records
from twinspark.compile.snapshots import Snapshots
from twinspark.model.baseline import Baseline
from twinspark.model.counts import Counts, Outcome
from twinspark.model.coverage import Coverage
from twinspark.model.plan import Plan
from twinspark.model.planner import Asked, choose
from twinspark.model.segment import TimeRange
from twinspark.model.source import Reader, ReadRequest, TimesWanted
from twinspark.model.sources import Sources
from twinspark.model.summary import Layers
from twinspark.model.tally import Readings
from twinspark.run.batch.backfill import widened
from twinspark.run.batch.match import Match, match
from twinspark.run.opened import Opened, facts_of
from twinspark.run.refusals import judge_readings
from twinspark.run.state.continuing import matching_after, partials_of
from twinspark.run.write.ranking import seen_times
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
    def __init__(self, opened: Opened, spark: SparkSession, asked: Asked, ranged_by: str | None = None) -> None:
        """`ranged_by` is the column that a backfill's user has named."""
        self.opened, self.asked, self.summary, self.stored = opened, asked, opened.summary, opened.state.stored()
        self._spark, self._steps, self._snapshots = spark, opened.pipeline.steps, Snapshots(opened.settings)
        self._ranged_by = ranged_by
        self._times: TimesWanted | None = None
        self._only: tuple[str, int, int] | None = None
        reads_live = opened.history is None or self.summary.layers is Layers.MATCHED
        live = facts_of(opened.live) if opened.live and reads_live else None
        self.sources = Sources(facts_of(opened.history) if opened.history else None, live)
        self.inputs: list[Input] = []  # history first. The last one gives the result
        self.match: Match | None = None
        if asked.only:
            self._narrow(asked.only)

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
        return not (is_part or any(each.counts.read for each in self.inputs))

    def compile(self) -> None:
        plan = self.plan
        if plan.matches:
            self.inputs = self._matched()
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
        self.sources = replace(
            self.sources,
            history=history and replace(history, times=seen_times(self.inputs[0].readings)),
            live=live and replace(live, times=seen_times(self.inputs[-1].readings)),
        )
        return sum((each.counts for each in self.inputs), Counts())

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
        self._times = TimesWanted(only.start, only.end, ends) if may_skip else None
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

    def _matched(self) -> list[Input]:
        opened, end = self.opened, self.coverage.end
        assert opened.history and opened.live and self.sources.history
        history = Records(opened.history, opened.history.read(self._spark, ReadRequest(times=self._times)))
        live = Records(opened.live, opened.live.read(self._spark, ReadRequest(end=end)))
        constraints = self._constraints(self.sources.history.coverage)
        found, earlier = match(
            opened.pipeline,
            self.summary,
            history,
            live,
            constraints,
            opened.state,
            self.coverage,
            self.asked.allow_partial,
        )
        self.match, self.sources = found, replace(self.sources, matches=found.found, earlier=earlier)
        constraints = replace(constraints, continues=Partials())
        first = self._input(history.reader, found.history, constraints, Matching(found.identity, is_history=True))
        constraints = self._constraints(self.coverage, first.compiled.partials)
        return [first, self._input(live.reader, found.live, constraints, Matching(found.identity), [IN_HISTORY])]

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
