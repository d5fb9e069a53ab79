"""A frame on its way through the steps, with what is known of it and of the rows that it lost.

A step does not remove the rows that it drops, but marks them with a fate. They are counted and removed together, just
before a step that must not see them, because each counter ends Spark's fused code.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NoReturn

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, TimestampNTZType, TimestampType

from twinspark.errors import DataError, PipelineError
from twinspark.expressions import failure, is_nested, row_as_origin, sentence, to_json
from twinspark.keys import PLACEHOLDERS
from twinspark.steps.fields import Field, find_field
from twinspark.steps.ledger import Ledger
from twinspark.tracking import FATE, ORIGIN, REASON, Outcome, Records, visible

_NUL_IN_JSON = r"(?<!\\)(\\\\)*\\u0000"


@dataclass(frozen=True)
class Rules:
    """What the pipeline and its sinks ask of every step."""

    lateness: timedelta = timedelta(days=1)
    max_future: timedelta | None = None
    has_sinks: bool = False
    has_table: bool = False  # a sink that cannot hold a null key
    millisecond_keys: bool = False
    forbids_nul: bool = False
    sink_keys: frozenset[str] = frozenset()
    # Partitions that have lost their beginning. History is whole only from the latest of their first event times.
    truncated_partitions: tuple[int, ...] = ()
    # Set for a batch that goes over a micro-batch again to find its rejects: the time at which that one ran.
    replay_of: datetime | None = None


@dataclass
class Shape:
    """What the rows stand for, once a step has combined records."""

    kind: Literal["rows", "filled", "windows", "totals"] = "rows"
    step: str = ""  # the one that combined them
    key: tuple[str, ...] | None = None  # the grouping columns, where they are known
    is_key_unique: bool = True  # false once a step may have changed them
    changing: set[str] = field(default_factory=set)  # columns that a later record can change
    never_emptied: set[str] = field(default_factory=set)  # those of them that keep a value once they have one
    find_span: Callable[[DataFrame], Column] | None = None  # SPAN, for a frame that lost it in a user's function


class Flow:
    def __init__(self, frame: DataFrame, rules: Rules = Rules(), ledger: Ledger | None = None) -> None:
        self.frame = frame
        self.rules = rules
        self.ledger = ledger
        self.shape = Shape()
        self.step = "the source"
        self.owner = "the frame"  # names the frame in a message
        self.is_stream = frame.isStreaming
        self.watermark: tuple[str, dict[str, object]] | None = None  # its column, and Spark's mark for it
        self.find_origin: Callable[[DataFrame], Column] | None = None
        self.origin_lost_in = ""  # the first step after which a row cannot be traced to its record

    @classmethod
    def of(cls, records: Records, rules: Rules, ledger: Ledger) -> "Flow":
        flow = cls(records.frame, rules, ledger)
        flow.owner = records.source
        flow.find_origin = records.find_origin
        for outcome in records.outcomes:
            ledger.new_fate(outcome)
        return flow

    @property
    def columns(self) -> list[str]:
        return visible(self.frame)

    @property
    def is_counting(self) -> bool:
        """Whether a row is still one record, seen once. A stream sees a filled row again with each new mean."""
        return self.ledger is not None and (
            self.shape.kind == "rows" or (self.shape.kind == "filled" and not self.is_stream)
        )

    def field(self, name: str) -> Field:
        return find_field(self.frame.schema, name, self.owner)

    def assign(self, name: str, value: Column) -> None:
        """Adds or replaces a column. Dropped rows do not evaluate it, so it cannot fail on them."""
        self._note_change(name, value)
        self.frame = self.frame.withColumn(name, self._if_kept(value))

    def replace(self, target: Field, value: Column) -> None:
        self._note_change(target.path[0], value)
        self.frame = target.replaced_in(self.frame, value)

    def _note_change(self, name: str, value: Column) -> None:
        if self.can_change(value):
            self.shape.changing.add(name)
            self.shape.never_emptied.discard(name)
        if self.shape.key and name in self.shape.key:
            self.shape.is_key_unique = False

    def can_change(self, value: Column) -> bool:
        """Whether a later record can change this value of a row."""
        if not self.shape.changing:
            return False
        try:
            _ = self.frame.drop(*self.shape.changing).select(value).schema
        except AnalysisException:
            return True
        return False

    def _if_kept(self, value: Column) -> Column:
        return F.when(F.col(FATE).isNull(), value) if FATE in self.frame.columns else value

    def keep_where(self, condition: Column) -> None:
        if self.ledger and self.is_counting and self.ledger.rows_are_records:
            self._mark(~F.coalesce(condition, F.lit(False)), self.ledger.new_fate(Outcome(self.step, "filtered")))
        else:
            self.settle()
            self.frame = self.frame.where(condition)

    def reject_where(self, reason: Column) -> None:
        """Rejects the rows whose `reason` is not null. Where a row is no longer a record, it fails the run."""
        if self.ledger and self.is_counting:
            self._mark(reason.isNotNull(), self.ledger.new_fate(Outcome(self.step, "rejected")), reason)
        else:
            fail = failure(DataError, F.concat(F.lit(f"{self.step}: "), reason))
            self.frame = self.frame.where(F.when(reason.isNotNull(), fail.cast("boolean")).otherwise(True))

    def _mark(self, condition: Column, fate: int, reason: Column | None = None) -> None:
        if FATE not in self.frame.columns:
            self.frame = self.frame.withColumns({FATE: F.lit(None).cast("int"), REASON: F.lit(None).cast("string")})
        marks = {FATE: F.coalesce(F.col(FATE), F.when(condition, fate))}
        if reason is not None:
            marks[REASON] = F.when(F.col(FATE).isNull(), reason).otherwise(F.col(REASON))
        self.frame = self.frame.withColumns(marks)

    def settle(self, **also_measure: Column) -> None:
        """Counts the marked rows, and removes them."""
        if self.ledger and self.is_counting:
            self.frame = self.ledger.settle(self.frame, also_measure)

    def restore_origin(self) -> None:
        if ORIGIN in self.frame.columns or not self.is_counting:
            return
        try:
            origin = self.find_origin(self.frame) if self.find_origin else row_as_origin(self.frame)
            restored = self.frame.withColumn(ORIGIN, origin)
            _ = restored.schema  # Spark Connect analyses only when asked
            self.frame = restored
        except AnalysisException:
            self.frame = self.frame.withColumn(ORIGIN, row_as_origin(self.frame))
            self.origin_lost_in = self.origin_lost_in or self.step

    def check_keys(self, names: Iterable[str]) -> None:
        """Rejects the records whose key a sink could not hold, while they can still be told apart."""
        if not self.rules.has_sinks:
            return
        names, reasons = list(names), []
        self._check_text(names)
        for key in map(self.field, names):
            if isinstance(key.type, StringType):
                reason = sentence(f'key {key.name} is "', key.value, '", which stands for a missing key')
                reasons.append(F.when(key.value.isin(*PLACEHOLDERS), reason))
            elif self.rules.has_table:
                reasons.append(F.when(key.value.isNull(), f"key {key.name} is null"))
            if self.rules.millisecond_keys and isinstance(key.type, TimestampType | TimestampNTZType):
                reason = sentence(f"key {key.name} is ", key.value, ", finer than Cassandra's milliseconds")
                reasons.append(F.when(F.unix_micros(key.value.cast("timestamp")) % 1000 != 0, reason))
        if reasons:
            self.reject_where(F.coalesce(*reasons))

    def _check_text(self, names: Iterable[str]) -> None:
        if not self.rules.forbids_nul:
            return
        reasons = []
        for each in map(self.field, names):
            if isinstance(each.type, StringType) or is_nested(each.type):
                has_nul = to_json(each.value).rlike(_NUL_IN_JSON) if is_nested(each.type) else each.value.contains("\0")
                reasons.append(F.when(has_nul, f"{each.name} holds a NUL character, which PostgreSQL cannot store"))
        if reasons:
            self.reject_where(F.coalesce(*reasons))

    def check_for_sinks(self) -> None:
        self._check_text(name for name in self.columns if name.lower() not in self.rules.sink_keys)
        self.check_keys(name for name in self.columns if name.lower() in self.rules.sink_keys)

    def refuse_in_stream(self, why: str) -> None:
        if self.is_stream:
            raise PipelineError(f"{self.step} cannot run as a stream: {why}")

    def refuse_second_aggregation(self) -> None:
        if self.shape.kind != "rows":
            self.refuse_in_stream("it follows an aggregate or a fill, and a stream can have only one.")

    def refuse_taking_back(self) -> None:
        self.refuse_in_stream(
            "it could drop a row that the stream has already written, and a stream never takes a row back.\n"
            "Filter before the aggregate or fill, or when you query the table."
        )

    def fail(self, problem: str) -> NoReturn:
        raise PipelineError(f"{self.step}: {problem}")
