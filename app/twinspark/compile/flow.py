"""A frame on its way through the steps, with what is known of it and of the rows that it lost.

A step does not remove the rows that it drops, but marks them. They are counted and removed together, just before a
step that must not see them, because each counter ends Spark's fused code.
"""

from collections.abc import Callable, Collection
from typing import Literal, NoReturn

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from twinspark.compile.constraints import Constraints
from twinspark.compile.counters import Counters
from twinspark.compile.fields import Field, find_field
from twinspark.compile.partials import Partials
from twinspark.compile.snapshots import LookedUp
from twinspark.errors import DataError, PipelineError
from twinspark.model.counts import Outcome
from twinspark.model.effect import Grain
from twinspark.model.source import Transform
from twinspark.spark.expressions import columns, failure, text_of, to_json
from twinspark.spark.hidden_columns import DROPPED_BY, REASON, visible


class Flow:
    def __init__(self, frame: DataFrame, constraints: Constraints, counters: Counters | None) -> None:
        """With no counters there is nowhere to keep a reject, so a row that a step rejects fails the query."""
        self.frame = frame
        self.constraints = constraints
        self.counters = counters
        self.grain = Grain()
        self.step = "the source"
        self.owner = "the frame"  # names the frame in a message
        self.is_stream = frame.isStreaming
        self.watermark: tuple[str, dict[str, object]] | None = None  # its column, and Spark's mark for it
        self.find_window: Callable[[], Column] | None = None  # WINDOW from visible columns, should it be lost
        self.window_of: Callable[[Column], Column] | None = None  # the window of a moment, as the last such step has it
        self.after_each_step: list[tuple[str, DataFrame]] = []
        self.steps_to_come: list[Transform] = []
        self.zones: dict[str, str] = {}  # of the local times in a column that both sources must read alike
        self.changed_by_function: set[str] = (
            set()
        )  # the columns that a user's function is known to have made or changed
        self.ciphertext: set[str] = set()  # the columns, and nested fields, that the source has only encrypted
        self.earlier_names: dict[str, set[str]] = {}  # of each column that was renamed
        self.has_checked = False  # one of the user's steps may have rejected a row
        self.has_chosen_columns = False  # a further field of the source would not reach the result
        self.partials = Partials()  # what it leaves for another run
        self.lookups: list[LookedUp] = []
        self.is_dated = False  # no later step decides which day a row is of, or whether the source has it
        # False once a step has kept state, or looked across rows, in a way that no other run can carry on.
        self.is_mergeable = True
        self.looks_across_rows = False  # a function may have joined the rows to each other
        self.event_time: str | None = None  # the column that the last step with an event time went by
        # The first step after which a row cannot be traced to its record, or a record may have several rows, or
        # nothing is known of the rows.
        self.origin_lost_in = self.multiplied_in = self.not_understood = ""

    @property
    def columns(self) -> list[str]:
        return visible(self.frame)

    @property
    def is_counting(self) -> bool:
        """Whether a row still belongs to one record, and is seen once. A stream sees a filled row many times."""
        return self.counters is not None and (
            self.grain.kind == "records" or (self.grain.kind == "filled" and not self.is_stream)
        )

    def field(self, name: str) -> Field:
        return find_field(self.frame.schema, name, self.owner)

    def assign(self, name: str, value: Column, inputs: Collection[str] | None = None) -> None:
        """Adds or replaces a column that depends on `inputs`, or on any column. Dropped rows do not evaluate it."""
        own_name = next((each for each in self.columns if each.lower() == name.lower()), name)
        self.grain = self.grain.with_column(own_name, self.columns if inputs is None else inputs)
        if own_name != name:
            self.grain = self.grain.renamed(
                {each: each for each in self.columns if each != own_name} | {name: own_name}
            )
        is_marked = DROPPED_BY in self.frame.columns
        self.frame = self.frame.withColumn(name, F.when(F.col(DROPPED_BY).isNull(), value) if is_marked else value)

    def replace(self, target: Field, value: Column) -> None:
        """Replaces a field by a value that is computed from that field alone."""
        self.grain = self.grain.with_column(target.path[0], target.path[:1])
        self.frame = target.replaced_in(self.frame, value)

    def redact_rejects(self, names: Collection[str], earlier_too: bool = False) -> None:
        """For a step that takes these columns out or replaces them, as it may do to keep them secret.

        It may name none that is known, since a record's bytes can have fields for which there is no column.
        """
        if self.counters and not self.grain.is_aggregate:
            self.counters.redact(
                {*names, *(old for name in names for old in self.earlier_names.get(name, ()))}, earlier_too
            )

    def keep_where(self, condition: Column, others: Literal["filtered", "duplicates", "late"] = "filtered") -> None:
        if self.counters and self.is_counting:
            self._mark(~F.coalesce(condition, F.lit(False)), self.counters.new_mark(Outcome(self.step, others)))
        else:
            self.frame = self.frame.where(condition)

    def reject_where(self, reason: Column) -> None:
        """Rejects the rows whose `reason` is not null. Where a row is no longer a record, it fails the run."""
        if self.counters and self.is_counting:
            self._mark(reason.isNotNull(), self.counters.new_mark(Outcome(self.step, "rejected")), reason)
        else:
            fail = failure(DataError, self._failure_message(reason))
            self.frame = self.frame.where(F.when(reason.isNotNull(), fail.cast("boolean")).otherwise(True))

    def _failure_message(self, reason: Column) -> Column:
        message = F.concat(F.lit(f"{self.step}: "), reason)
        if not self.grain.is_aggregate:
            return message
        key = [name for name in self.grain.key or () if name in self.columns]
        group = text_of(", in the group ", to_json(F.struct(*columns(key)))) if key else F.lit("")
        advice = "\nA total cannot be left out as a reject, so the run fails. To drop it, use a filter."
        return F.concat(message, group, F.lit(advice))

    def _mark(self, condition: Column, mark: int, reason: Column | None = None) -> None:
        if DROPPED_BY not in self.frame.columns:
            unmarked = {DROPPED_BY: F.lit(None).cast("int"), REASON: F.lit(None).cast("string")}
            self.frame = self.frame.withColumns(unmarked)
        marks = {DROPPED_BY: F.coalesce(F.col(DROPPED_BY), F.when(condition, mark))}
        if reason is not None:
            marks[REASON] = F.when(F.col(DROPPED_BY).isNull(), reason).otherwise(F.col(REASON))
        self.frame = self.frame.withColumns(marks)

    def remove_dropped(self, **also_measure: Column) -> None:
        """Counts the marked rows, and removes them."""
        if self.counters and self.is_counting and (also_measure or not self.counters.is_up_to_date):
            self.frame = self.counters.count(self.frame, also_measure)

    def refuse_in_stream(self, why: str) -> None:
        if self.is_stream:
            raise PipelineError(f"{self.step} cannot run as a stream: {why}")

    def refuse_second_aggregation(self) -> None:
        if self.grain.kind != "records":
            self.is_mergeable = False
            self.refuse_in_stream("it follows an aggregate or a fill, and a stream can have only one.")

    def refuse_taking_back(self, selects_by: Collection[str]) -> None:
        """For a step that keeps or drops a row by the values of these columns."""
        if self.grain.can_change(selects_by):
            self.refuse_in_stream(
                "it could drop a row that the stream has already written, and a stream never takes a row back.\n"
                "Filter before the aggregate or fill, or when you query the table."
            )

    def refuse_ciphertext(self, used: Collection[str]) -> None:
        for name in sorted(used):
            self.fail(
                f'it uses "{name}", which the registry\'s rules encrypt. Equal values have different ciphertexts, '
                "so the result would be wrong.\nUse another field, or a topic that has it decrypted."
            )

    def fail(self, problem: str) -> NoReturn:
        raise PipelineError(f"{self.step}: {problem}")
