"""Finds the days of history that have changed, and reads no more of it than they need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.compile.constraints import Constraints
from twinspark.compile.lookup_source import digests_by_day
from twinspark.compile.recognising import Records, dated_rows, dating_for
from twinspark.compile.snapshots import LookedUp, digest_of
from twinspark.errors import SchemaError
from twinspark.model.coverage import FOREVER, micros
from twinspark.model.days import Dating, DayFacts, DayPlan, Part, Tally, by_day, choose_days
from twinspark.model.planner import Asked
from twinspark.model.segment import NO_DAY, TimeRange, day_at, times_of
from twinspark.model.segment_list import HistoryDays
from twinspark.model.source import Fingerprint, PartsWanted, ReadRequest
from twinspark.run.batch.reuse import Reuse
from twinspark.run.state.owners import short_digest
from twinspark.spark.expressions import hash_of, sum_of_hashes, union
from twinspark.spark.hidden_columns import DATED_AT, DAY, PART, visible

Wanted = Callable[[Mapping[int, Tally]], dict[int, str]]  # the days that are needed though they have not changed
Names = frozenset[str] | None  # of parts. None stands for all
_LONGEST_RANGE = 400  # days. For more, checksums cost less than rows


@dataclass(frozen=True)
class _Look:
    """What history's columns and the steps say, before any row is read."""

    frame: DataFrame
    dating: Dating
    lookups: Sequence[LookedUp]
    reading: str


class HistoryReading:
    def __init__(self, reuse: Reuse, spark: SparkSession, constraints: Constraints, asked: Asked) -> None:
        assert reuse.opened.history
        self._reuse, self._spark, self._constraints, self._asked = reuse, spark, constraints, asked
        self._reader, self._summary = reuse.opened.history, reuse.opened.summary
        self._earlier = reuse.stored.listed.history if reuse.stored.listed else None
        self._fingerprints: Mapping[str, Fingerprint] | None = None
        self.has_moved_keys = False

    def read(self, wanted: Wanted, must_hold: bool) -> Records | None:
        """The rows of the days to compute. None if the steps do not allow segments. Sets `plan` and `stored`."""
        earlier, names = self._earlier, self._changed_parts(wanted)
        look = self._look(names)
        if look and earlier and names is not None and look.reading != earlier.reading:
            look = self._look(names := None)
        if look is None:
            return None
        if earlier is None and self._reuse.stored.files:
            self._fingerprints = self._reader.fingerprints(self._spark, self._summary.time)
        parts = {}
        if earlier and names is not None:
            parts = {name: earlier.parts[name] for name in (self._fingerprints or {}).keys() - names}
        lookups, frame, frames, read = self._lookups_by_day(look), look.frame, [], dict[str, Part]()
        while True:
            frames.append(frame if self._reader.is_cheap_to_read_again and not must_hold else self._reader.hold(frame))
            read |= self._tallied(frame if self._reader.is_cheap_to_read_again else frames[-1], look.dating, names)
            self.plan = self._choose(by_day(parts | read), look, lookups, wanted)
            names = frozenset(name for name in parts.keys() - read if parts[name].days.keys() & self.plan.read)
            if not names:
                break
            if (frame := self._frame(names)).schema.simpleString() != look.frame.schema.simpleString():
                raise SchemaError(f"the parts of {self._reader.label} have different columns.")
        self._reuse.is_partial_read |= bool(self.plan.reused)
        self.stored = HistoryDays(
            look.dating.time, self._summary.time, look.reading, parts | read, {**self.plan.stored}
        )
        skipped = frozenset(by_day(read).keys() - self.plan.read.keys())
        return Records(self._reader, union(frames).drop(PART), replace(look.dating, skipped=skipped))

    def _changed_parts(self, wanted: Wanted) -> Names:
        if (earlier := self._earlier) is None:
            return None
        in_range = None if self._reuse.all_because("history") else self._parts_in_range(earlier)
        if in_range is None:
            self._fingerprints = self._reader.fingerprints(self._spark, self._summary.time)
        else:  # a backfill takes the other days as they are stored
            stored = {name: Fingerprint(part.fingerprint or "") for name, part in earlier.parts.items()}
            self._fingerprints = stored | dict.fromkeys(in_range, Fingerprint(""))
        if self._fingerprints is None or self._reuse.all_because("history"):
            return None
        needed = wanted(by_day(earlier.parts)).keys()
        unchanged = (
            name
            for name, part in earlier.parts.items()
            if name in self._fingerprints and part.fingerprint == self._fingerprints[name].text
            if needed.isdisjoint(part.days)
        )
        self._reuse.is_partial_read = True
        return frozenset(self._fingerprints.keys() - {*unchanged})

    def _parts_in_range(self, earlier: HistoryDays) -> set[str] | None:
        """Where the parts are days, and the stored ones show that they go by the event time."""
        only, zone = self._asked.only, self._summary.zone
        if not (
            only
            and self._summary.dates_windows
            and self._reader.has_day_parts
            and only.start > -FOREVER
            and only.end < FOREVER
        ):
            return None
        shifts = [abs(int(name or NO_DAY) - day) for name, part in earlier.parts.items() for day in part.days]
        margin, first, last = max([zone != "UTC", *shifts]), day_at(only.start, zone), day_at(only.end - 1, zone)
        if margin > 1 or not shifts or last - first > _LONGEST_RANGE:
            return None
        return set(map(str, range(first - margin, last + margin + 1)))

    def _frame(self, names: Names) -> DataFrame:
        frame = self._reader.read(self._spark, ReadRequest(parts=PartsWanted(self._summary.time, names)))
        name = F.col(PART) if PART in frame.columns else F.lit("")
        if names and self._reader.has_day_parts and PART in frame.columns:  # it may give the days between them too
            frame = frame.where(f"{PART} IN ({', '.join(repr(each) for each in sorted(names))})")
        return frame.withColumn(PART, F.struct(name.alias("name"), hash_of(frame).alias("hash")))

    def _look(self, names: Names) -> _Look | None:
        frame, pipeline = self._frame(names), self._reuse.opened.pipeline
        records = Records(self._reader, frame.drop(PART))
        dating = dating_for(pipeline, self._summary, records, self._constraints)
        if (lookups := self._reuse.lookups_in(replace(records, dating=dating), self._constraints)) is None:
            return None
        types = [(name, frame.schema[name].dataType.simpleString()) for name in visible(frame)]
        early = digest_of(each for each in lookups if each.decides == "days")
        return _Look(frame, dating, lookups, short_digest([types, dating, early, self._reuse.surroundings]))

    def _lookups_by_day(self, look: _Look) -> Callable[[int], str]:
        whole = digest_of(each for each in look.lookups if each.decides == "results")
        timed = [digests_by_day(each.snapshot, look.dating.zone) for each in look.lookups if each.decides == "its days"]
        return lambda day: short_digest([whole, *(each(day) for each in timed)]) if whole or timed else ""

    def _tallied(self, frame: DataFrame, dating: Dating, names: Names) -> dict[str, Part]:
        if names == frozenset():
            return {}
        rows, is_there = dated_rows(
            self._reuse.opened.pipeline, Records(self._reader, frame, dating), self._constraints
        )
        # A row that needs a time and has none is rejected, whatever else changes.
        has_day = F.col(DAY) != NO_DAY if self._summary.needs_time and not dating.is_guessed else F.lit(True)
        groups = rows.groupBy(F.col(PART)["name"], F.when(has_day, F.col(DAY)), is_there)
        found = groups.agg(F.count("*"), F.min(DATED_AT), F.max(DATED_AT), sum_of_hashes(F.col(PART)["hash"])).collect()
        fingerprints = self._fingerprints or {}
        days: dict[str, dict[int, Tally]] = {name: {} for name in (fingerprints if names is None else names)}
        counts = dict.fromkeys(days, 0)
        for name, day, is_kept, count, first, last, digest in found:
            counts[name] = counts.get(name, 0) + count
            if day is not None:
                first, last = (FOREVER, -FOREVER) if first is None else (first, last)
                tally = Tally(count, first, last, int(digest)) if is_kept else Tally(filtered=count)
                days[name][day] = days.setdefault(name, {}).get(day, Tally()) + tally
        # The fingerprints were taken first. Where the rows do not bear one out, history has changed in between.
        is_known = counts.keys() <= fingerprints.keys()

        def fingerprint(name: str) -> str | None:
            is_borne_out = is_known and fingerprints[name].rows in (None, counts[name])
            return (fingerprints[name].text or None) if is_borne_out else None

        return {name: Part(fingerprint(name), own) for name, own in days.items()}

    def _choose(self, days: dict[int, Tally], look: _Look, lookups: Callable[[int], str], wanted: Wanted) -> DayPlan:
        earlier, asked = self._earlier, self._asked
        has_other_columns = earlier is not None and earlier.reading != look.reading
        facts = DayFacts(
            self._reader.label,
            days,
            look.dating,
            micros(self._reader.cut_at),
            self._summary.lateness,
            lookups,
            wanted(days),
            self._reuse.all_because("history", has_other_columns),
            has_other_columns,
            self.has_moved_keys,
        )

        def is_named(day: int) -> bool:
            return asked.named is not None and asked.named.covers(times_of([day], look.dating.zone) or TimeRange())

        return choose_days(earlier.days if earlier else {}, facts, is_named, asked.prune, asked.allow_partial)
