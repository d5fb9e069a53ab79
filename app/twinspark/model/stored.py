"""What a pipeline's earlier runs have left, and which of it a run may use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from twinspark.model.baseline import NEVER_WRITTEN, WHOLE, Baseline, BatchNote, Logic, Saved, TimeBound, WritingRun
from twinspark.model.coverage import FOREVER, Offsets, moment_of

_LONGEST_WRITE = timedelta(minutes=30)


@dataclass(frozen=True)
class Stored:
    logic: Logic | None = None  # of this run, as are the next three
    source: dict[str, Any] = field(default_factory=dict)
    sinks: Sequence[str] = ()
    ignores_imports: bool = False
    baselines: Sequence[Baseline] = ()  # each of these in the order of their times
    runs: Sequence[WritingRun] = ()  # the baselines' too
    notes: Sequence[BatchNote] = ()
    # Those of the same name and sources into other sinks. They may stand in for lost records, and are never changed.
    inherited: Sequence[Baseline] = ()

    def has_this_logic(self, run: WritingRun) -> bool:
        return self.logic is not None and run.logic.is_same(self.logic, self.ignores_imports)

    @property
    def latest_time(self) -> int:
        return max([0, *(run.at for run in self.runs), *(note.cut_at for note in self.notes)])

    @property
    def last_batch(self) -> BatchNote | None:
        return self.notes[-1] if self.notes else None

    @property
    def latest_baseline(self) -> Baseline | None:
        """Whatever its steps."""
        return next(reversed(self.baselines or self.inherited), None)

    @property
    def saved(self) -> Saved:
        runs = self.runs or [each.run for each in self.inherited]
        return runs[-1].saved if runs else Saved()

    @property
    def unwritten(self) -> list[str]:
        """The ranges that a batch has recorded a baseline for, and has not finished writing."""
        latest = self.baselines[-1] if self.baselines else None
        written = {note.range or WHOLE for note in self.notes if latest and note.cut_at == latest.cut_at}
        return [] if latest is None or WHOLE in written else [each for each in latest.unwritten if each not in written]

    def has_dead_batch(self, now: datetime) -> bool:
        """One that has been writing for so long that it is taken to have been killed."""
        return (
            bool({*self.unwritten} - {NEVER_WRITTEN})
            and now - moment_of(self.baselines[-1].recorded_at) > _LONGEST_WRITE
        )

    @property
    def has_other_topic(self) -> bool:
        """Whether the topic has been created again since the last run."""
        return bool(self.runs) and self.runs[-1].source.get("topic id") != self.source.get("topic id")

    def may_use(self, baseline: Baseline) -> bool:
        # The closed windows are not in the baseline, but only in the sinks that its batch wrote.
        has_sinks = set(self.sinks) <= set(baseline.sinks) or baseline.closed_until == -FOREVER
        return has_sinks and baseline.run.source == self.source and self.has_this_logic(baseline.run)

    def best(self, first_offsets: Offsets) -> Baseline | None:
        """To start from: a whole one before a partial one, and then the later cut."""
        return self._best(self.baselines or self.inherited, first_offsets)

    def newer(self, first_offsets: Offsets, after: int, is_partial: bool) -> Baseline | None:
        """To move to, for a stream whose state dates from `after`. It never gives up a whole total for a part."""
        offered = self.baselines if self.sinks else self.baselines or self.inherited
        newer = [each for each in offered if each.cut_at > after and (is_partial or not each.is_partial)]
        return self._best(newer, first_offsets)

    def _best(self, baselines: Sequence[Baseline], first_offsets: Offsets) -> Baseline | None:
        usable = (each for each in baselines if self.may_use(each) and each.can_be_continued(first_offsets))
        return max(usable, key=lambda each: (not each.is_partial, each.cut_at), default=None)

    def fence(self, after: int = 0) -> WritingRun | None:
        """The latest run, if it is of other logic, whose rows a stream that dates from `after` would overwrite."""
        latest = self.runs[-1] if self.runs else None
        return latest if latest and latest.at > after and not self.has_this_logic(latest) else None

    @property
    def time_bounds(self) -> list[TimeBound]:
        own = (each for each in self.baselines if each.run.source == self.source and self.has_this_logic(each.run))
        return [bound for each in own for bound in each.time_bounds]

    @property
    def worth_keeping(self) -> list[Baseline]:
        """The two latest, as a stream may be starting from the one before, and the latest that is whole."""
        return [*self.baselines[-2:], *[each for each in self.baselines if not each.is_partial][-1:]]
