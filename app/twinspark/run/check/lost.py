"""What the sources have lost. It is all that an audit takes from the stored segments."""

from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.compile.constraints import Constraints
from twinspark.compile.partials import Partials, all_united
from twinspark.compile.recognising import Records, dated_rows, dating_for
from twinspark.compile.summary import deduplications
from twinspark.model.coverage import FOREVER, Offsets
from twinspark.model.days import Tally, purged_days
from twinspark.model.segment import shown_days
from twinspark.model.source import Reader
from twinspark.model.stretches import STRETCH, choose_stretches
from twinspark.model.summary import Layers
from twinspark.run.opened import Opened
from twinspark.run.state.segments import StoredSegments, keys_kind, may_have_segments
from twinspark.spark.expressions import columns
from twinspark.spark.hidden_columns import DATED_AT, DAY, SEGMENT, STRETCH_OFFSET, STRETCH_PARTITION


@dataclass
class Lost:
    opened: Opened
    stored: StoredSegments
    purged: set[int] = field(default_factory=set)  # history's days
    first: int = FOREVER  # the earliest time in those
    start: Offsets | None = None  # the topic is read from here
    expired: list[int] = field(default_factory=list)  # the days of its stored records before that
    has_all_of_topic: bool = False  # with those, no record of the topic is missing

    @classmethod
    def of(cls, opened: Opened, spark: SparkSession) -> "Lost":
        lost = cls(opened, StoredSegments.find(opened, spark) if may_have_segments(opened) else StoredSegments(None))
        if stretches := lost.stored.stretches:
            is_by_record = opened.summary.layers is Layers.MATCHED or opened.summary.deduplicates_by
            coverage = (opened.live or opened.reader).coverage()
            found = choose_stretches(stretches, coverage, 1 if is_by_record else STRETCH, "an audit", judges=False)
            lost.start, lost.expired = found.start, stretches.days_before(found.start)
            lost.has_all_of_topic = not (found.unseen or stretches.missing)
        return lost

    def without_purged_days(self, history: Records, constraints: Constraints) -> Records:
        if not (self.stored.listed and (listed := self.stored.listed.history)):
            return history
        dating = dating_for(self.opened.pipeline, self.opened.summary, history, constraints)
        if dating.is_guessed:
            return history
        rows, is_there = dated_rows(self.opened.pipeline, replace(history, dating=dating), constraints)
        time = F.when(is_there, F.col(DATED_AT))
        first, last = F.coalesce(F.min(time), F.lit(FOREVER)), F.coalesce(F.max(time), F.lit(-FOREVER))
        found = rows.groupBy(DAY).agg(F.count_if(is_there), first, last, F.count_if(~is_there)).collect()
        now = {day: Tally(count, first, last, filtered=filtered) for day, count, first, last, filtered in found}
        self.purged = purged_days(listed.days, now) if any(each.count for each in now.values()) else set()
        self.first = min((listed.days[day].tally.first for day in self.purged), default=FOREVER)
        return replace(history, dating=replace(dating, skipped=frozenset(self.purged)))

    def partials(self, reader: Reader, now_in_history: DataFrame | None = None) -> Partials | None:
        """`now_in_history` has the partition and offset of each stored record that must not count from the topic."""

        def of_topic(kind: str) -> DataFrame | None:
            rows = self.stored.stretch_rows(kind, self.expired, self.start or {})
            if rows and now_in_history:
                places = [STRETCH_PARTITION, STRETCH_OFFSET]
                rows = rows.join(now_in_history.toDF(*places), places, "left_anti").select(*columns(rows.columns))
            return rows and rows.drop(*SEGMENT)

        of_history = self.stored.of_days("history-days", "history", self.purged)
        totals = all_united([of_history and of_history.drop(*SEGMENT), of_topic("topic")])
        own = deduplications(reader.steps) if now_in_history else 0  # a source's own steps have been applied by then
        count = deduplications([*reader.steps, *self.opened.pipeline.steps])
        keys = [rows for at in range(own, count) if (rows := of_topic(keys_kind(at)))]
        keys_from = self.stored.stretches.keys_from if self.stored.stretches else -FOREVER
        return Partials(totals, self.stored.result_types, keys, keys_from=keys_from) if totals or keys else None

    @property
    def remarks(self) -> list[str]:
        lost = {"History has been purged of": self.purged, "The topic has lost records of": self.expired}
        return [f"{how} {shown_days(days)}, which are taken as they were stored." for how, days in lost.items() if days]
