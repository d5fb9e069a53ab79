"""The segments that a pipeline's last batch has stored, as frames.

Each source has a file with the totals of each day for a month of 32 days, and one with that month's sum. So a changed
day costs one month, and a result is the merge of the months. A topic also has a file with each day's stretches.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from twinspark.compile.dating import is_among
from twinspark.compile.offsets import offset_in
from twinspark.compile.partials import all_united
from twinspark.compile.summary import depends_on_the_clock
from twinspark.model.coverage import Offsets
from twinspark.model.segment import times_of
from twinspark.model.segment_list import Reached, SegmentList
from twinspark.model.source import LiveReader
from twinspark.model.stretches import Stretches
from twinspark.model.summary import Layers
from twinspark.run.opened import Opened
from twinspark.run.state.owners import short_digest
from twinspark.run.state.segment_files import SegmentFiles
from twinspark.spark.hidden_columns import DAY, SEGMENT, STRETCH_OFFSET, STRETCH_PARTITION

Side = Literal["history", "topic"]
MONTH = 32  # days
GENERATION = 2**48  # added to the stored offsets each time that the topic is created again
# Kinds of row, as are each side and `keys_kind`: of the records that only the topic has, and of history's rows.
IDENTITIES, HISTORY_KEYS = "identities", "history_keys"


def keys_kind(position: int) -> str:
    return f"keys{position}"


def may_have_segments(opened: Opened) -> bool:
    """For a batch that reads all layers. A table whose query goes by the clock has days that are meant to go."""
    summary, history = opened.summary, opened.history
    is_matched = summary.layers is Layers.MATCHED
    if not summary.has_segments or (history is None if is_matched else history and summary.has_live):
        return False
    readers = [reader for reader in (history, opened.live) if reader]
    if any(
        reader.coverage().is_selection or depends_on_the_clock(str(getattr(reader.source, "query", "")))
        for reader in readers
    ):
        return False
    return history is None or not history.coverage().is_log or (isinstance(history, LiveReader) and not is_matched)


@dataclass
class StoredSegments:
    files: SegmentFiles | None  # None where none can be stored
    name: str | None = None
    listed: SegmentList | None = None  # None where there are none that this run may use
    history_from: int | None = None  # which outlives a change of the steps
    stretches: Stretches | None = None  # by the offsets of the topic as it is now

    @classmethod
    def find(cls, opened: Opened, spark: SparkSession) -> "StoredSegments":
        state, stored, time = opened.state, opened.state.stored(), opened.summary.time
        files = SegmentFiles.open(spark, opened.settings, opened.pipeline.name, short_digest(state.owner))
        if files is None:
            return cls(None)

        def fits(listed: SegmentList) -> bool:
            is_dated_alike = not listed.history or str(time).lower() in map(
                str.lower, map(str, (listed.history.time, listed.history.named_time))
            )
            is_same_logic = listed.logic.is_same(state.logic_of_segments, stored.ignores_imports)
            return is_same_logic and is_dated_alike and listed.owner.sources == state.owner.sources

        def is_own(listed: SegmentList) -> bool:
            return not {*listed.owner.sinks}.isdisjoint(state.owner.sinks)

        name = stored.saved.name
        listed = files.listed(name) if name else None
        # Only a baseline says what history once had. A topic's offsets speak for themselves.
        if not (name or stored.baselines or opened.summary.layers is Layers.MATCHED):
            found = {name: each for name, each in files.newest_of_each_owner().items() if is_own(each) or fits(each)}
            name = max(found, key=lambda name: (is_own(found[name]), found[name].at), default=None)
            listed = found.get(name or "")
        began = listed.history_from if listed and is_own(listed) else None
        if not (listed and fits(listed)):
            return cls(files, history_from=began)
        segments = cls(files, name, listed, listed.history_from)
        if listed.topic and isinstance(topic := opened.live or opened.history, LiveReader):
            zone = opened.summary.zone
            segments.stretches = listed.topic.of_topic(topic.identity().get("topic id"), lambda d: times_of(d, zone))
        return segments

    def without_list(self) -> "StoredSegments":
        return StoredSegments(self.files, history_from=self.history_from)

    @property
    def is_anothers(self) -> bool:
        """Then its files are copied, since that owner may remove them."""
        return bool(self.files and self.name and not self.name.startswith(f"{self.files.owner}/"))

    @property
    def result_types(self) -> dict[str, DataType]:
        return (
            {each.name: each.dataType for each in StructType.fromJson(self.listed.result_types)} if self.listed else {}
        )

    def reached(self, side: Side) -> Reached:
        return self.listed.reached.get(side, Reached()) if self.listed else Reached()

    def is_named_in(self, error: BaseException | None) -> bool:
        """Whether one of its files has failed the run."""
        if error is None or self.name is None:
            return False
        return f"/{self.name.partition('/')[0]}/" in str(error) or self.is_named_in(error.__cause__)

    def months(self, prefix: str) -> set[int]:
        names = self.listed.files if self.listed else ()
        return {int(name.removeprefix(f"{prefix}_")) for name in names if name.startswith(f"{prefix}_")}

    def read(self, prefix: str, numbers: Iterable[int], kind: str) -> DataFrame | None:
        if self.files is None or self.listed is None:
            return None
        return self.files.read(self.listed, (f"{prefix}_{number}" for number in sorted(numbers)), kind)

    def of_days(self, prefix: str, kind: str, days: Collection[int]) -> DataFrame | None:
        """From files that each have a month."""
        rows = self.read(prefix, {day // MONTH for day in days}, kind)
        return rows and rows.where(is_among(days))

    def of_other_days(self, prefix: str, kind: str, months: Iterable[int], days: Collection[int]) -> DataFrame | None:
        rows = self.read(prefix, months, kind)
        return rows and rows.where(~is_among(days))

    def totals(self, side: Side, without: Collection[int]) -> DataFrame | None:
        """Of all its days but these."""
        cut_into = {day // MONTH for day in without}
        whole = self.read(f"{side}-sum", self.months(f"{side}-sum") - cut_into, side)
        rows = all_united([whole, self.of_other_days(f"{side}-days", side, cut_into, without)])
        return rows and rows.drop(*SEGMENT)

    def stretch_rows(self, kind: str, days: Iterable[int], before: Offsets) -> DataFrame | None:
        if self.stretches is None or (rows := self.read("stretches", days, kind)) is None:
            return None
        rows = rows.withColumn(STRETCH_OFFSET, F.col(STRETCH_OFFSET) - self.stretches.generation * GENERATION)
        return rows.where(F.col(STRETCH_OFFSET) < offset_in(before, F.col(STRETCH_PARTITION)))

    def expired_identities(self, days: Iterable[int], first: Offsets) -> DataFrame | None:
        """Of the counted records that only the topic had, with their DAY."""
        rows = self.stretch_rows(IDENTITIES, days, first)
        places = {"partition": F.col(STRETCH_PARTITION), "offset": F.col(STRETCH_OFFSET)}
        return rows and rows.withColumns(places).drop(*{*SEGMENT} - {DAY})
