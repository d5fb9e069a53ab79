"""Reads and records what a pipeline's runs leave for each other, in the one store that is this pipeline's own."""

from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.compile.offsets import offset_in
from twinspark.errors import PipelineError, ServerError
from twinspark.model import clock
from twinspark.model.baseline import Baseline, BatchNote, Logic, Overlap, Owner, Saved, StoredFrame, WritingRun
from twinspark.model.coverage import micros
from twinspark.model.identity import Identity
from twinspark.model.offset_set import OffsetSet
from twinspark.model.pipeline import Pipeline
from twinspark.model.source import LiveReader
from twinspark.model.state_store import EntryKind, Position, StateStore
from twinspark.model.stored import Stored
from twinspark.model.stretches import Stretches
from twinspark.model.summary import Layers, Summary
from twinspark.model.units import as_list
from twinspark.run.state.fingerprint import fingerprint, logic_of
from twinspark.run.state.migrations import baseline_from, sink_alias
from twinspark.run.state.owners import short_digest
from twinspark.run.write.sinks import Sinks

_ENTRIES_KEPT = 20  # of a pipeline with no baselines


class State:
    def __init__(
        self,
        pipeline: Pipeline,
        summary: Summary,
        live: LiveReader | None,
        sinks: Sinks,
        owner: Owner,
        ignores_imports: bool,
        like: "State | None" = None,
    ) -> None:
        """`like` is that of a stream which runs the same steps, and has taken their fingerprints already."""
        self._pipeline, self.sinks, self.owner = pipeline, sinks, owner
        history = pipeline.history
        self.history_digest: str = (
            like.history_digest
            if like
            else fingerprint([str(history), *(getattr(history, name, None) for name in ("steps", "selection"))], False)
        )
        self.store: StateStore | None = None
        self._inherited: StateStore | None = None
        self._parsed: dict[str, tuple[object, Stored]] = {}
        self._empty: Stored = Stored()
        if summary.has_segments:
            of_history = [str(history), *(getattr(history, name, None) for name in ("steps", "selection"))]
            of_live = [*live.steps, live.choices()] if live else []
            deciding = [of_history, of_live, *pipeline.steps, as_list(pipeline.key)]
            self.logic_of_segments: Logic = like.logic_of_segments if like else logic_of(deciding)
        if live is None or (store := live.state_store(pipeline.name)) is None:
            return
        parts: list[object] = [*live.steps, *pipeline.steps, live.choices()]
        if summary.layers is Layers.MATCHED:
            own = [getattr(history, name, None) for name in ("steps", "selection")]
            parts += [str(history), *own, pipeline.handover, *([as_list(pipeline.key)] if pipeline.key else [])]
        # Before any step has run, and perhaps changed a value that it uses.
        self._empty = Stored(
            like._empty.logic if like else logic_of(parts), live.identity(), sinks.names, ignores_imports
        )
        self._find_own(store)

    def _find_own(self, first: StateStore) -> None:
        """The one whose runs wrote one of these sinks. Otherwise the first, if it is free, or else a new one."""
        last_runs = [(store, next(reversed(self._in(store).runs), None)) for store in first.namesakes()]
        used = [(store, run) for store, run in last_runs if run]
        self.store = next((store for store, run in used if self._has_a_sink_of(run.owner)), None)
        if self.store is None:
            is_free = not any(
                store is first and (run.owner.sinks or run.owner.conflicts(self.owner)) for store, run in used
            )
            self.store = first if is_free else first.beside(short_digest(self.owner)[:8])
        alike = (pair for pair in used if pair[0] is not self.store and pair[1].owner.sources == self.owner.sources)
        self._inherited, _ = max(alike, key=lambda pair: pair[1].at, default=(None, None))

    def _has_a_sink_of(self, other: Owner) -> bool:
        if not {*self.owner.sinks}.isdisjoint(other.sinks):
            return True
        named = (writer for writer in self.sinks.writers if sink_alias(writer.name, None) in other.sinks)
        return any(
            not self.sinks.is_connected or sink_alias(each.name, each.identity()) in other.sinks for each in named
        )

    def _baseline_in(self, store: StateStore, fields: dict[str, Any]) -> Baseline:
        return baseline_from(fields, store.name, bool(self._pipeline.handover))

    def _in(self, store: StateStore) -> Stored:
        entries, first_row = found = store.entries()
        if self._parsed.get(store.name, (None,))[0] is not found:

            def of_kind(kind: EntryKind) -> list[dict[str, Any]]:
                return [entry.fields for entry in entries if entry.kind == kind]

            baselines = [self._baseline_in(store, each) for each in of_kind("baseline")]
            runs = [*map(WritingRun.from_json, of_kind("run")), *(each.run for each in baselines)]
            whole = (each for each in baselines if all(frame.start >= first_row for frame in each.frames))
            self._parsed[store.name] = (
                found,
                replace(
                    self._empty,
                    baselines=sorted(whole, key=lambda each: each.cut_at),
                    runs=sorted(runs, key=lambda each: (each.at, each.revision)),
                    notes=[BatchNote(**each) for each in of_kind("batch") if each["version"] <= BatchNote.version],
                ),
            )
        return self._parsed[store.name][1]

    def stored(self) -> Stored:
        """Cheap enough to ask for before each micro-batch."""
        own = self._in(self.store) if self.store else self._empty
        return (
            replace(own, inherited=self._in(self._inherited).baselines)
            if self._inherited and not own.baselines
            else own
        )

    def refuse_other_sources(self) -> None:
        """A table says so too, but a user's own sink cannot."""
        runs = self.stored().runs
        if runs and runs[-1].owner.sinks and (differing := runs[-1].owner.conflicts(self.owner)):
            raise PipelineError(
                f'another pipeline named "{self._pipeline.name}" writes these sinks. These differ: '
                f"{', '.join(differing)}.\n"
                "Give this one sinks of its own or, if its source has moved, run: batch --adopt"
            )

    def announced(self) -> Position | None:
        return self.store.announced() if self.store else None

    def time_after_others(self, cut_at: datetime) -> int:
        """The time for this run's ranks. It is later than that of every run before, whatever their clocks said."""
        latest = self.stored().latest_time
        with suppress(ServerError):  # a run needs no right to the consumer group
            if (position := self.announced()) and position.as_of > micros(clock.now()):
                latest = max(latest, position.as_of)
        return clock.not_before(micros(cut_at), latest)

    def run_at(self, time: int, saved: Saved | None = None) -> WritingRun:
        """By default it counts records that no segment has."""
        assert self._empty.logic
        saved = saved or replace(self.stored().saved, is_complete=False)
        return WritingRun(time, self.owner, self._empty.logic, self._empty.source, saved)

    def sink_ids(self) -> list[str]:
        return sorted(str(writer.identity()) for writer in self.sinks.writers)

    def prepare(self) -> None:
        """Call it just before this run's first entry. Another pipeline may have found the store free too."""
        if self.store:
            self.store.prepare()
            runs = [run for run in self.stored().runs if run.owner.sinks]
            if runs and not self._has_a_sink_of(runs[-1].owner):
                raise ServerError(f'another pipeline named "{self._pipeline.name}" began at the same time.\nRun again.')

    def record_run(self, time: int) -> None:
        if self.store:
            self.store.append("run", asdict(self.run_at(time)))

    def revise(self, run: WritingRun, saved: Saved | None = None) -> None:
        """It keeps its time, so it fences off no stream that it did not before."""
        assert self.store
        self.store.append("run", asdict(replace(self.run_at(run.at, saved), revision=run.revision + 1)))

    def record(self, baseline: Baseline) -> None:
        assert self.store
        self.store.append("baseline", replace(baseline, recorded_at=micros(clock.now())).as_json())

    def note_batch(self, note: BatchNote) -> None:
        """Also removes what has become needless."""
        if not self.store:
            return
        self.store.append("batch", asdict(note))
        stored, (entries, _) = self.stored(), self.store.entries()
        kept = stored.worth_keeping
        times = {each.cut_at for each in kept}
        places = [
            each.place
            for each in entries
            if each.kind == "baseline" and self._baseline_in(self.store, each.fields).cut_at in times
        ]
        if (first := min(places, default=entries[-_ENTRIES_KEPT:][0].place)) > entries[0].place:
            self.store.trim(first, min((frame.start for each in kept for frame in each.frames), default=None))

    def write(self, frame: DataFrame) -> StoredFrame:
        assert self.store
        return self.store.write(frame)

    def read(self, spark: SparkSession, frame: StoredFrame, as_stream: bool = False) -> DataFrame:
        assert self.store
        return self.store.read(spark, frame, as_stream)

    def once_had(self) -> OffsetSet:
        stored = self.stored()
        baseline = stored.latest_baseline
        is_same_topic = baseline and baseline.run.source.get("topic id") == stored.source.get("topic id")
        return baseline.overlap.once_had if baseline and baseline.overlap and is_same_topic else OffsetSet()

    def overlap(
        self, spark: SparkSession, identity: Identity, stretches: Stretches | None
    ) -> tuple[Overlap | None, DataFrame | None]:
        """What batches have seen of this history and the topic, and the identities that only the topic had.

        Those among the `stretches`, as they were stored, are left out.
        """
        stored = self.stored()
        baseline = stored.latest_baseline
        if not (baseline and (earlier := baseline.overlap)):
            return None, None
        if earlier.identity.time != identity.time:
            earlier = replace(earlier, history_from=None)
        awaited = self.read(spark, earlier.only_in_topic) if earlier.only_in_topic else None
        if not earlier.identity.names_records_as(identity):  # so history must be seen to reach past them
            earlier, awaited = replace(earlier, seen_until={}) if earlier.only_in_topic else earlier, None
        if stretches and stretches.topic_id == baseline.run.source.get("topic id"):
            partition, offset = F.col("partition"), F.col("offset")
            is_stored = offset.between(offset_in(stretches.floor, partition), offset_in(stretches.cut, partition) - 1)
            seen_until = {p: max(at, earlier.seen_until.get(p, 0)) for p, at in stretches.judged.items()}
            earlier, awaited = (
                replace(earlier, seen_until=earlier.seen_until | seen_until),
                awaited and awaited.where(~is_stored),
            )
        if baseline.run.source.get("topic id") != stored.source.get("topic id"):  # its offsets have begun again
            earlier = replace(earlier, once_had=OffsetSet(), removed=OffsetSet(), presumed_had=None, seen_until={})
            awaited = None if awaited is None else awaited.withColumn("offset", F.lit(-1).cast("long"))
        return earlier, awaited
