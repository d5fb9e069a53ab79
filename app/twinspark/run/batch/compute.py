"""A pipeline's result over all that it can read. A batch writes it, and an audit compares the sinks with it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pyspark.sql import Column, DataFrame, SparkSession

from twinspark.compile.compiler import PLACE, Compiled, compile_steps, constraints_for
from twinspark.compile.event_time import PARTITION_GROUPS
from twinspark.compile.flow import Constraints
from twinspark.compile.partials import Partials
from twinspark.compile.presums import presum_for
from twinspark.compile.snapshots import Snapshots
from twinspark.compile.step import Step
from twinspark.config.notices import warn
from twinspark.display.text import first_line
from twinspark.errors import PartialDataError, PipelineError, TwinsparkError
from twinspark.model.baseline import Baseline, Mark, lost_before
from twinspark.model.counts import Counts
from twinspark.model.coverage import FOREVER, MICROSECOND, Coverage, Offsets, moment_of
from twinspark.model.pipeline import Pipeline
from twinspark.model.sink import Writer
from twinspark.model.source import Reader, ReadRequest, TimesWanted
from twinspark.model.standing import Horizon, Standing, horizon, whole_from
from twinspark.model.tally import Readings
from twinspark.run.batch.match import Joint, Side, explain, join_by_offsets, join_by_time, refuse_gap
from twinspark.run.refusals import judge_readings, refuse_split_total
from twinspark.run.state.baselines import Baselines, after_the_cut, aggregate_step, needs_baseline
from twinspark.run.write.ranking import batch_ranks, measured, seen_times
from twinspark.run.write.sinks import Sinks
from twinspark.spark.hidden_columns import WEIGHT

log = logging.getLogger(__name__)


@dataclass
class Input:
    """One source's part in the result."""

    reader: Reader
    records: DataFrame
    coverage: Coverage
    plan: Compiled
    rejects: Callable[[], DataFrame]
    weighing: Callable[[], Compiled]  # makes a plan that adds up the amounts of its records and rejects
    readings: Readings = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)


@dataclass
class Recomputed:
    pipeline: Pipeline
    inputs: list[Input]  # history first. The last one's plan gives the result
    constraints: Constraints
    joint: Joint | None = None
    continued: Baseline | None = None  # it stands in for records that the source has lost
    open_is_whole: bool = False  # history has not lost the beginning of a window that is still open
    is_compacted: bool = False  # the source has lost records that the sinks may have counted

    @property
    def plan(self) -> Compiled:
        return self.inputs[-1].plan

    @property
    def coverage(self) -> Coverage:
        return self.inputs[-1].coverage

    @property
    def is_twin(self) -> bool:
        """Whether it has read all that the pipeline's stream reads."""
        return self.joint is not None or not self.pipeline.is_split

    @property
    def has_empty_source(self) -> bool:
        """Once it is counted. A log that has lost its records, or a selection of none, is no surprise."""
        is_part = self.continued or any(each.coverage.lost or each.coverage.is_selection for each in self.inputs)
        return not (is_part or any(each.counts.read for each in self.inputs))

    def count(self, collected: DataFrame, writers: Sequence[Writer]) -> Counts:
        """`collected` is the frame whose `collect()` has just evaluated the plan."""
        for each in self.inputs:
            names = {place.name for place in each.plan.counters.places}
            readings = each.plan.counters.read_batch(collected)
            each.readings = {
                name: readings[name] for name in sorted(names & readings.keys(), key=lambda name: (len(name), name))
            }
            each.counts = judge_readings(each.reader, each.plan, each.readings, writers)
        return sum((each.counts for each in self.inputs), Counts())

    def horizon(self) -> Horizon:
        lateness, first = self.constraints.lateness, self.inputs[0]
        seen = seen_times(first.readings)
        if self.joint is None:
            return horizon(first.coverage, seen, lateness, self.is_twin, has_stream=self.pipeline.live is not None)
        last = self.latest("window")
        begins_whole = self.joint.is_complete or (first.coverage.is_log and not first.coverage.is_selection)
        start = max(whole_from(first.coverage, seen, lateness, begins_whole), self.joint.gap_end)
        until = -FOREVER if last is None else last - lateness // MICROSECOND
        return Horizon(start, until, Standing.OPEN, self.open_is_whole)

    def ranks(self, horizon: Horizon | None) -> Column:
        """Any row of a change log may yet be replaced, so the run that read it last wins."""
        has_changes = self.pipeline.has_changes
        return batch_ranks(
            self.coverage, None if has_changes else horizon, has_changes or self.plan.grain.kind == "totals"
        )

    def latest(self, kind: str) -> int | None:
        """The latest event time that a "window" step, or any other "event" step, has seen."""
        times = (measured(each.readings, kind).get("last") for each in self.inputs)
        return max((time for time in times if time is not None), default=None)

    def marks(self, subject: str) -> list[Mark]:
        if self.joint:
            return self.joint.marks
        times = measured(self.inputs[-1].readings, "window")
        newest = {p: times.get(f"newest_{p % PARTITION_GROUPS}") for p in self.coverage.end}
        return [Mark(subject, p, self.coverage.end[p], time + 1) for p, time in newest.items() if time is not None]


class Recomputer:
    def __init__(
        self,
        pipeline: Pipeline,
        spark: SparkSession,
        sinks: Sinks,
        baselines: Baselines | None,
        snapshots: Snapshots,
        end: Offsets | None = None,
        percentile_shift: int = 0,
    ) -> None:
        """With `baselines`, an aggregate is computed in parts. `end` cuts the live source elsewhere than at its end."""
        self._pipeline, self._spark, self._sinks, self._baselines, self._end = pipeline, spark, sinks, baselines, end
        self._snapshots, self._shift = snapshots, percentile_shift
        self._times: TimesWanted | None = None
        self._ranged_by: str | None = None
        self._only: tuple[str, int, int] | None = None

    def read_only(self, times: TimesWanted | None, ranged_by: str | None, only: tuple[str, int, int] | None) -> None:
        """From now on, history may leave out the records of other times. So only rows of these times are whole."""
        self._times, self._ranged_by, self._only = times, ranged_by, only

    def _coverage(self, reader: Reader, is_live: bool) -> Coverage:
        coverage = reader.coverage()
        return replace(coverage, end=self._end) if is_live and self._end else coverage

    def _constraints(self, coverage: Coverage) -> Constraints:
        constraints = constraints_for(self._pipeline, self._sinks.writers, coverage, self._snapshots)
        return replace(constraints, percentile_shift=self._shift, ranged_by=self._ranged_by, only=self._only)

    def from_one(self, reader: Reader, is_live: bool, may_be_part: bool = False) -> Recomputed:
        """`is_live` says that the reader is of the live source's records."""
        coverage, baselines = self._coverage(reader, is_live), self._baselines
        constraints = self._constraints(coverage)
        if baselines and not self._pipeline.is_split:
            step = aggregate_step(self._pipeline)
            has_windows = bool(step and step.arguments.get("window"))
            if not has_windows and coverage.lost and (earlier := baselines.best()) and not earlier.is_partial:
                log.info(
                    "%s has lost its beginning, so the baseline of %s stands in for it.",
                    reader.label,
                    moment_of(earlier.cut_at).isoformat(),
                )
                return self.from_baseline(earlier)
            known = lost_before(baselines.marks(), baselines.follower.logic.steps, coverage.lost)
            coverage = replace(coverage, lost_before=known)
            marked = tuple(coverage.end) if has_windows else ()
            constraints = replace(constraints, continues=Partials(), marked_partitions=marked)
        whole = Recomputed(self._pipeline, [self._input(reader, coverage, constraints)], constraints)
        if not may_be_part:
            refuse_split_total(self._pipeline, whole.plan)
        return whole

    def from_baseline(self, baseline: Baseline) -> Recomputed:
        """What a stream that went on from that baseline would have."""
        assert self._baselines
        live = self._baselines.live
        coverage = replace(self._coverage(live, True), start=baseline.cut, lost={})
        earlier = self._baselines.partials(self._spark, baseline, as_stream=False)
        constraints = replace(self._constraints(coverage), continues=earlier)
        records = live.read(self._spark, ReadRequest(coverage.start, coverage.end))
        part = self._compiled(Side(live, records, after_the_cut(baseline)), coverage, constraints)
        return Recomputed(self._pipeline, [part], constraints, continued=baseline)

    def _input(self, reader: Reader, coverage: Coverage, constraints: Constraints) -> Input:
        presum = presum_for([*reader.steps, *self._pipeline.steps])
        request = ReadRequest(end=coverage.end, presum=presum, times=self._times)
        part = self._compiled(Side(reader, reader.read(self._spark, request)), coverage, constraints)
        if WEIGHT in part.records.columns:  # merged rows have lost their origin, and each one's own amount

            def one_by_one() -> Input:
                records = reader.read(self._spark, replace(request, presum=None))
                return self._compiled(Side(reader, records), coverage, constraints)

            part.rejects, part.weighing = lambda: one_by_one().rejects(), lambda: one_by_one().weighing()
        return part

    def _compiled(self, side: Side, coverage: Coverage, constraints: Constraints, is_last: bool = True) -> Input:
        def compiled(constraints: Constraints, until: Literal["aggregate", "end"]) -> Compiled:
            steps, handover = self._pipeline.steps, side.handover
            return compile_steps(
                side.reader, side.records, steps, constraints, handover=handover, outcomes=side.outcomes, until=until
            )

        def weighing() -> Compiled:
            earlier = constraints.continues and replace(constraints.continues, totals=None)
            return compiled(replace(constraints, weighs_rejects=True, continues=earlier), "aggregate")

        plan = compiled(constraints, "end" if is_last else "aggregate")
        return Input(side.reader, side.records, coverage, plan, lambda: plan.counters.rejects, weighing)

    def from_history(self, history: Reader, allow_partial: bool) -> Recomputed:
        """Joins history to the live source where an aggregate allows it. Otherwise their rows meet in the sinks."""
        pipeline = self._pipeline
        if pipeline.is_split and self._baselines:
            try:
                return self._joined(history, self._baselines, allow_partial)
            except TwinsparkError as obstacle:
                if needs_baseline(pipeline):
                    raise
                warn(
                    "history-not-joined",
                    "history is not joined to the live data, so a window that both have a part of may be served in "
                    f"part: {first_line(str(obstacle))}",
                )
        if pipeline.handover:
            raise PipelineError("handover= needs steps.aggregate among the pipeline's steps, and a topic as live=.")
        return self.from_one(history, is_live=not pipeline.is_split)

    def _joined(self, history: Reader, baselines: Baselines, allow_partial: bool) -> Recomputed:
        pipeline, live, spark = self._pipeline, baselines.live, self._spark
        coverage, topic = history.coverage(), self._coverage(live, True)
        sides = (
            Side(history, history.read(spark, ReadRequest(times=self._times))),
            Side(live, live.read(spark, ReadRequest(end=topic.end))),
        )
        step, constraints = aggregate_step(pipeline), self._constraints(coverage)
        if not needs_baseline(pipeline) and (_may_be_a_part(history) or live.may_be_compacted()):
            raise PipelineError("history is a query or a selection, or the topic is compacted. To join them: handover=")
        time = pipeline.handover or (step.arguments.get("time") if step else None)
        if not pipeline.handover and set(PLACE) <= set(sides[0].records.columns) and not coverage.is_log:
            archive = history.read(spark, ReadRequest()) if self._times else sides[0].records
            joint = join_by_offsets(*sides, archive, live, topic, baselines.marks())
        elif time:
            joint = join_by_time(
                *sides, topic, pipeline.steps, time, constraints, baselines.marks(), not pipeline.handover, self._times
            )
        else:
            return self.from_one(history, is_live=False)  # which says what is missing
        refuse_gap(joint, allow_partial)
        has_kept_beginning = self._check_beginning_of_history(history, joint, constraints, allow_partial)
        is_safe = has_kept_beginning or not topic.lost or all(writer.is_new for writer in self._sinks.writers)
        earlier = self._compiled(joint.history, coverage, replace(constraints, continues=Partials()), is_last=False)
        if not earlier.plan.is_mergeable:
            raise PipelineError(_NOT_MERGEABLE)
        constraints = replace(self._constraints(topic), continues=earlier.plan.partials)
        later = self._compiled(joint.live, topic, constraints)
        explain(joint)
        open_is_whole = (is_safe or allow_partial) and not (coverage.is_log or joint.gap)
        return Recomputed(pipeline, [earlier, later], constraints, joint, open_is_whole=open_is_whole)

    def _check_beginning_of_history(
        self, history: Reader, joint: Joint, constraints: Constraints, allow_partial: bool
    ) -> bool:
        """Whether history still begins where it did for the last whole baseline. An all-time total needs it to."""
        assert self._baselines
        follower, step = self._baselines.follower, aggregate_step(self._pipeline)
        earlier = [each for each in self._baselines.stored() if each.source == follower.source and not each.is_partial]
        latest = max(earlier, key=lambda each: each.cut_at, default=None)
        if latest is None or latest.history_from is None:
            return False
        if joint.history_from is not None and joint.history_from <= latest.history_from:
            return True
        is_emptied, is_total = joint.history_from is None, step and not step.arguments.get("window")
        if latest.logic.is_same(follower.logic) and (is_emptied or is_total):
            message = f"{history.label} has lost its beginning since the last batch, so the result lacks those records."
            # Removing its very first rows may be a correction.
            margin = constraints.lateness // MICROSECOND if latest.handover else 0
            if not allow_partial and (joint.history_from is None or joint.history_from > latest.history_from + margin):
                raise PartialDataError(f"{message}\nNothing was written. If that is meant: --allow-partial")
            warn("history-lost-beginning", message)
        return False


def _may_be_a_part(history: Reader) -> bool:
    """The topic must not stand in for days that the user has only left out of this run."""
    has_filter = any(not isinstance(step, Step) or step.name in ("filter", "sql", "custom") for step in history.steps)
    return has_filter or any(getattr(history.source, "selection", ()))


_NOT_MERGEABLE = (
    "history and live data can be joined only at the first step that combines records, and it must be steps.aggregate. "
    "Before it, a function may not de-duplicate, sort or use a window function.\nUse steps.deduplicate instead."
)
