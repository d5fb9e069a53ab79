"""The counters in a plan. `twinspark.model.tally` says what their readings mean."""

import json
import re
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, StringType, TimestampNTZType, TimestampType

from twinspark.model.counts import Outcome
from twinspark.model.effect import Effect
from twinspark.model.tally import CounterPlace, Readings
from twinspark.spark.expressions import column, columns, record_count, to_json, union
from twinspark.spark.hidden_columns import AMOUNTS, DROPPED_BY, ORIGIN, REASON, RECORD_ID, UNREAD, visible
from twinspark.spark.metrics import readings_of_batch
from twinspark.spark.versions.functions import try_cast

_REJECT_COLUMNS = "partition int, offset long, key binary, value binary, step string, reason string"
_QUOTED_VALUE = r"(?s)(?<= is |: )(?!missing$|empty$|null$).*"


@dataclass
class _Counted:
    """The frame that leaves a counter."""

    counter: str
    frame: DataFrame
    feeds_function: bool = False
    is_read_unevenly: bool = False


class Counters:
    def __init__(self, gathers_rejects: bool = False, only: tuple[str, int, int] | None = None) -> None:
        """With `gathers_rejects`, the readings hold the rejects too, for a stream that cannot read them again.

        `only` is a backfill's column of event time, and its range. The records outside it are then counted apart.
        """
        self._only = only
        self.places: list[CounterPlace] = []
        self.deduplicates = False
        self.stateful_steps: list[str] = []  # the step of each of Spark's own de-duplications, in order
        self.weighed: list[str] = []  # the columns in AMOUNTS
        self._redacted_from: int | None = None  # the first mark whose rejects must not show the record as it came
        self._withheld: set[str] = set()
        self._gathers_rejects = gathers_rejects
        # Spark would answer a plan from the cache of an equal one, which an earlier run may have left.
        self._prefix = f"twinspark_{uuid.uuid4().hex[:8]}"
        self._outcomes: list[Outcome] = []
        self._uncounted: list[int] = []
        self._loss: Outcome | None = None
        self._counted: list[_Counted] = []
        self._rejecting: dict[str, tuple[DataFrame, list[int]]] = {}  # by counter

    def new_mark(self, outcome: Outcome) -> int:
        """The number for DROPPED_BY."""
        self._outcomes.append(outcome)
        self._uncounted.append(len(self._outcomes) - 1)
        return self._uncounted[-1]

    def marks_of(self, count: str) -> list[int]:
        return [mark for mark, outcome in enumerate(self._outcomes) if outcome.count == count]

    def expect_loss(self, outcome: Outcome) -> None:
        """The next step removes rows by itself, so they are counted as a difference."""
        self._loss = outcome

    def redact(self, names: Collection[str], earlier_too: bool) -> None:
        """A step has taken these columns out, or replaced them. Rejects then keep only their place and the others."""
        first = 0 if earlier_too else len(self._outcomes)
        self._redacted_from = first if self._redacted_from is None else min(first, self._redacted_from)
        self._withheld |= set(names) if earlier_too else set()

    @property
    def next_name(self) -> str:
        return f"{self._prefix}_{len(self.places)}"

    @property
    def is_up_to_date(self) -> bool:
        return bool(self.places) and not (self._uncounted or self._loss)

    @property
    def ends_in_own_counter(self) -> bool:
        """False where the last counter is inside a function's plan, and so cannot be read by itself."""
        return bool(self._counted) and self._counted[-1].counter == self.places[-1].name

    def count(self, frame: DataFrame, also_measure: Mapping[str, Column], counts_records: bool = True) -> DataFrame:
        """Counts the rows, and removes those that are marked."""
        marks, self._uncounted = self._uncounted, []
        rejecting = [mark for mark in marks if self._outcomes[mark].count == "rejected"]
        measures = {"rows": record_count(frame), **also_measure}
        if RECORD_ID in frame.columns:
            measures |= _by_record(marks, rejecting)
        else:
            measures |= {f"mark{mark}": record_count(frame, F.col(DROPPED_BY) == mark) for mark in marks}
        is_rejected = F.col(DROPPED_BY).isin(*rejecting) if rejecting else F.lit(False)
        is_outside = self._is_outside(frame) if counts_records else None
        if is_outside is not None:
            measures |= {"outside": F.count_if(is_outside), "rejected_outside": F.count_if(is_outside & is_rejected)}
        if AMOUNTS in frame.columns and counts_records:
            filters = [mark for mark in marks if self._outcomes[mark].count == "filtered"]
            measures |= self._weights(is_rejected, is_outside, filters)
        if UNREAD in frame.columns:
            measures |= {
                "unread": record_count(frame, F.col(UNREAD).isNotNull()),
                "unread_names": F.collect_set(UNREAD),
            }
        if rejecting:
            self._rejecting[self.next_name] = (frame, rejecting)
        if rejecting and self._gathers_rejects:
            reject = F.to_json(F.struct(*self._reject_columns(frame, rejecting)))
            measures["rejects"] = F.collect_list(F.when(F.col(DROPPED_BY).isin(*rejecting), reject))
        name = self.next_name
        outcomes = {f"mark{mark}": self._outcomes[mark] for mark in marks}
        self.places.append(CounterPlace(name, outcomes, self._loss, counts_records))
        self._loss = None
        frame = frame.observe(name, *(value.alias(label) for label, value in measures.items()))
        self._counted.append(_Counted(name, frame))
        return (frame.where(F.col(DROPPED_BY).isNull()) if marks else frame).drop(DROPPED_BY, REASON, UNREAD)

    def _is_outside(self, frame: DataFrame) -> Column | None:
        name, start, end = self._only or ("", 0, 0)
        kind = next((each.dataType for each in frame.schema if each.name.lower() == name.lower()), None)
        if not isinstance(kind, TimestampType | TimestampNTZType | DateType | StringType):
            return None
        return ~F.unix_micros(try_cast(column(name), "timestamp")).between(start, end - 1)

    def _weights(self, is_rejected: Column, is_outside: Column | None, filters: list[int]) -> dict[str, Column]:
        measures: dict[str, Column] = {}
        for position in range(len(self.weighed)):
            amount = F.col(AMOUNTS)[position]
            amount = amount if is_outside is None else F.when(is_outside, None).otherwise(amount)
            size = F.abs(amount.cast("double"))
            measures |= {
                f"rejected{position}": F.try_sum(F.when(is_rejected, amount)).cast("string"),
                f"rejected_size{position}": F.sum(F.when(is_rejected, size)),
                f"size{position}": F.sum(size),
            }
            measures |= {
                f"size{position}_mark{mark}": F.sum(F.when(F.col(DROPPED_BY) == mark, size)) for mark in filters
            }
        return measures

    def note_function(self, reads_each_row_once: bool) -> None:
        """A user's function has taken the rows of the last counter, and may not read them all, or only once."""
        self._counted[-1].feeds_function = True
        self._counted[-1].is_read_unevenly |= not reads_each_row_once

    def add_after_function(self, step: str, loss: Outcome | None, may: Effect | None, is_input_counted: bool) -> None:
        """Takes on the counter that the JVM has put into the function's plan, under `next_name`."""
        before = self.places[-1] if is_input_counted else None
        self.places.append(CounterPlace(self.next_name, {}, loss, loss is not None, step, may, before))

    def read_batch(self, collected: DataFrame) -> Readings:
        """`collected` is the frame whose `collect()` was the run's pass over the source."""
        readings = dict(readings_of_batch(collected))
        for each in reversed(self._counted):
            # Spark removes a counter whose rows it can prove are all dropped, and a join with nothing reads no row.
            reading = readings.get(each.counter)
            if reading is None or each.is_read_unevenly or (each.feeds_function and not reading["rows"]):
                whole = each.frame.agg(F.count(F.lit(1)))
                whole.collect()
                readings |= readings_of_batch(whole)
        # To look for rejects at a counter is to run every step before it again.
        for name, (_, marks) in list(self._rejecting.items()):
            if name in readings and not any(readings[name][f"mark{mark}"] for mark in marks):
                del self._rejecting[name]
        return readings

    @property
    def rejects(self) -> DataFrame:
        """Each rejected record's ORIGIN, step and reason. Evaluating it reads the source again."""
        return union(
            [
                frame.where(F.col(DROPPED_BY).isin(*marks)).select(*self._reject_columns(frame, marks))
                for frame, marks in self._rejecting.values()
            ]
        )

    def _reject_columns(self, frame: DataFrame, marks: list[int]) -> list[Column]:
        step = F.coalesce(*(F.when(F.col(DROPPED_BY) == mark, self._outcomes[mark].step) for mark in marks))
        values = {name: F.col(ORIGIN)[name] for name in ("partition", "offset", "key", "value")}
        values |= {"step": step, "reason": F.col(REASON)}
        if self._redacted_from is not None:
            is_redacted = F.col(DROPPED_BY) >= self._redacted_from
            for name, value in _redacted(frame, self._withheld).items():
                values[name] = F.when(is_redacted, value).otherwise(values[name])
        return [value.alias(name) for name, value in values.items()]


def _redacted(frame: DataFrame, withheld: set[str]) -> dict[str, Column]:
    """The key goes too, as it may repeat a column. Bytes that could not be decoded have no columns to keep."""
    names = [name for name in visible(frame) if name not in withheld and not name.startswith("__")]
    has_values = F.array_contains(F.array(F.lit(False), *(column(name).isNotNull() for name in names)), True)
    reason = F.regexp_replace(REASON, "(?s)(?<=^not JSON): .*", "")  # the parser quotes the text
    if withheld:
        is_about_one = reason.rlike(rf"(?i)(?<!\w)({'|'.join(map(re.escape, sorted(withheld)))})(?!\w)")
        reason = F.when(is_about_one, F.regexp_replace(reason, _QUOTED_VALUE, "...")).otherwise(reason)
    value = F.when(has_values, to_json(F.struct(*columns(names)))) if names else F.lit(None)
    return {"key": F.lit(None).cast("binary"), "value": value.cast("binary"), "reason": reason}


def gathered_rejects(spark: SparkSession, readings: Readings) -> DataFrame:
    """As `Counters.rejects`, from counters that gather them."""
    texts = json.dumps([json.loads(text) for reading in readings.values() for text in reading.get("rejects", [])])
    return spark.range(1).select(F.inline(F.from_json(F.lit(texts), f"array<struct<{_REJECT_COLUMNS}>>")))


def _by_record(marks: list[int], rejecting: list[int]) -> dict[str, Column]:
    """For records of several rows. One is rejected with its first rejected row, and filtered with its last row."""

    def records(where: Column) -> Column:
        return F.call_udf("twinspark_count_ids", F.when(where, F.col(RECORD_ID)))

    measures, mark_of = {"records": records(F.lit(True))}, F.col(DROPPED_BY)
    for mark in marks:
        was_rejected = mark_of.isin([earlier for earlier in rejecting if earlier < mark])
        staying = was_rejected if mark in rejecting else was_rejected | mark_of.isNull() | (mark_of > mark)
        measures[f"mark{mark}"] = records(staying | (mark_of == mark)) - records(staying)
    if marks:
        measures |= {"records_left": records(mark_of.isNull()), "rows_left": F.count_if(mark_of.isNull())}
    return measures
