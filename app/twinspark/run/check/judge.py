"""Which of the rows that differ an audit can hold against a sink. Times are in microseconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from twinspark.model.coverage import FOREVER, SeenTimes
from twinspark.model.ownership import Scope, owner_of
from twinspark.model.rank import is_ours, written_at
from twinspark.model.segment import TimeRange
from twinspark.model.sink import RANK, StoredRow, Writer
from twinspark.model.state_store import Position
from twinspark.run.batch.scope import likely_time
from twinspark.run.check.expected import Expected
from twinspark.run.opened import Opened
from twinspark.run.write.ranking import window_bounds
from twinspark.spark.expressions import column, columns
from twinspark.spark.hidden_columns import WINDOW
from twinspark.spark.versions.functions import try_cast

_PRIORITY = "__priority"
Verdict = Literal["missing", "extra", "different", "unjudged", "another's"]


@dataclass(frozen=True)
class AuditJudge:
    writers: Sequence[Writer]
    times: Scope  # reads a row's time
    only: TimeRange | None
    position: Position | None
    history: TimeRange  # the windows that history has whole, as far as its own times tell
    known_from: int  # a row that begins earlier may have counted records that the sources have lost
    first: int  # an extra row from before this may be of a purged day
    may_lack_keys: bool  # the sources have lost whole rows, of any time

    @classmethod
    def of(
        cls,
        opened: Opened,
        expected: Expected,
        seen: SeenTimes,
        time: str | None,
        only: TimeRange | None,
        position: Position | None,
    ) -> "AuditJudge":
        coverage, lateness, compiled = opened.reader.coverage(), opened.summary.lateness, expected.layers[0][1]
        first, last = -FOREVER if seen.first is None else seen.first, FOREVER if seen.last is None else seen.last
        known_from, is_cut = (
            expected.known_from,
            bool(coverage.lost or coverage.is_selection) and not expected.has_all_of_topic,
        )
        if is_cut and compiled.grain.kind in ("windows", "filled"):
            heads = [FOREVER if seen.first_in.get(p) is None else seen.first_in[p] or 0 for p in coverage.lost]
            known_from = max(known_from, max([first, *heads]) + lateness)
        times = Scope(coverage.cut_at, time or likely_time(compiled))
        may_lack_keys = is_cut and compiled.grain.kind == "records"
        # Only a table or files can lose their oldest days without a trace.
        is_traced = coverage.is_log or expected.knows_beginning
        return cls(
            opened.sinks.writers,
            times,
            only,
            position,
            TimeRange(first, last - lateness),
            known_from,
            -FOREVER if is_traced else first,
            may_lack_keys,
        )

    def merged(self, layers: list[DataFrame], key: Sequence[str]) -> DataFrame:
        """Where the layers meet only in the sinks, a row is history's, unless it has just a part of its window."""
        rows = layers[0]
        if len(layers) > 1:
            is_cut = F.lit(False)
            if WINDOW in rows.columns:
                start, end = window_bounds()
                is_cut = F.coalesce((start < self.history.start) | (end > self.history.end), is_cut)
            own = rows.withColumn(_PRIORITY, F.when(is_cut, 2).otherwise(0))
            theirs = layers[1].withColumn(_PRIORITY, F.lit(1))
            theirs = theirs.select(
                *(
                    try_cast(column(each.name), each.dataType).alias(each.name)
                    for each in own.schema
                    if each.name in theirs.columns
                )
            )
            in_order = F.row_number().over(Window.partitionBy(*columns(key)).orderBy(_PRIORITY))
            rows = own.unionByName(theirs, True).withColumn(_PRIORITY, in_order).where(F.col(_PRIORITY) == 1)
        return rows.drop(WINDOW, _PRIORITY).withColumn(RANK, F.lit(0).cast("long"))

    def verdict(self, writer: Writer, wanted: StoredRow | None, has: StoredRow | None) -> Verdict:
        if has is None:
            return "missing"
        time, now, rank = self.times.time_of(has), self.times.cut_at, has.rank
        if wanted is None:
            name = writer.output.pipeline
            owner, is_shared = owner_of(has, name, writer.writers, now), bool(writer.writers.keys() - {name})
            is_outside = self.only and not (time is not None and self.only.start <= time < self.only.end)
            if owner == "other" or (owner == "unknown" and is_shared) or is_outside:
                return "another's"
        is_moving = self.position and rank and is_ours(rank) and written_at(rank, now) > self.position.as_of
        lost_until = self.known_from if wanted else max(self.known_from, self.first)
        may_know_more = writer.output.has_windows and lost_until > (-FOREVER if time is None else time)
        if is_moving or may_know_more or (wanted is None and self.may_lack_keys):
            return "unjudged"
        return "different" if wanted else "extra"
