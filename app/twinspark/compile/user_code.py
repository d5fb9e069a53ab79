"""Applies a user's function. It may declare what it does, and its plan is checked."""

import functools
from dataclasses import dataclass, replace
from typing import get_args

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, StructType, TimestampNTZType, TimestampType

from twinspark.compile.event_time import use_event_time
from twinspark.compile.fields import Field
from twinspark.compile.flow import Flow
from twinspark.compile.windows import is_closed, window_of
from twinspark.config.notices import warn
from twinspark.errors import UsageError
from twinspark.model.counts import Outcome
from twinspark.model.effect import Effect, Grain, Operator, Trace
from twinspark.model.source import Transform
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import row_as_origin
from twinspark.spark.hidden_columns import ORIGIN, ROW_ID, TIME, WINDOW, hidden
from twinspark.spark.tracing import as_input, thread_through, trace


@dataclass(frozen=True)
class Declaration:
    effect: Effect | None = None
    by: Names | None = None
    window: str | None = None
    time: str | None = None
    zone: str = "UTC"

    def __post_init__(self) -> None:
        if self.effect not in (None, *get_args(Effect)):
            raise UsageError(f'an effect is one of {", ".join(get_args(Effect))}, and not "{self.effect}".')
        if bool(self.window) != bool(self.time) or (self.window and self.by is None):
            raise UsageError('window=, time= and by= go together, as in: by="day", window="1 day", time="paid_at"')
        if self.zone != "UTC" and not self.window:
            raise UsageError("zone= is only for windows. Give window= and time=, or leave it out.")
        if self.by is not None:
            if self.effect not in (None, "combines"):
                raise UsageError(f'by= is for a step that combines rows, and not for effect="{self.effect}".')
            object.__setattr__(self, "effect", "combines")


def apply_function(flow: Flow, function: Transform, declared: Declaration = Declaration()) -> None:
    """The function is called once. It sees no hidden column, which would change what `distinct()` or `"*"` means."""
    if declared.time and declared.window:
        _use_declared_time(flow, declared.time, declared.window, declared.zone)
    flow.remove_dropped()
    counters, is_input_counted = flow.counters, flow.is_counting or declared.effect in ("keeps", "drops")
    if counters and is_input_counted and not (flow.is_counting and counters.ends_in_own_counter):
        flow.frame = counters.count(flow.frame, {}, flow.is_counting)
    result = function(as_input(flow.frame))
    if not isinstance(result, DataFrame):
        flow.fail(f"it returned {type(result).__name__}, not a DataFrame.")
    found = trace(result)
    if found.effect == "combines" and declared.effect not in (None, "combines"):
        flow.fail(f'it is declared with effect="{declared.effect}", but it combines rows.')
    effect = declared.effect or found.effect
    _refuse_what_a_stream_cannot_do(flow, found, effect)
    _refuse_other_records(flow, found)
    changed = {name for result, inputs in found.inputs.items() if result not in found.unchanged for name in inputs}
    grouped = found.inputs.keys() if effect == "combines" else set()
    flow.refuse_ciphertext(flow.ciphertext & {*changed, *found.selects_by, *grouped})
    if effect == "combines" or found.has(Operator.DEDUPLICATES, Operator.SORTS_OR_LIMITS, Operator.WINDOW_FUNCTION):
        flow.is_mergeable = False
    flow.looks_across_rows |= found.reads != 1 or not found.is_understood
    if not (found.is_understood or declared.effect):
        _warn_not_understood(flow)

    counter = _count_through(flow, found, declared.effect, is_input_counted)
    columns, checked_in = flow.columns, declared.zone if declared.window else ""
    flow.frame = thread_through(result, hidden(flow.frame), counter, checked_in, not flow.grain.is_aggregate).drop(
        ROW_ID
    )
    if effect == "combines":
        _combine(flow, found, declared)
        return
    if found.is_understood:
        flow.changed_by_function |= {*flow.columns} - {*found.unchanged}
    if taken_out := {*columns} - {*found.unchanged}:
        flow.redact_rejects(taken_out)
    flow.has_chosen_columns |= not {*columns} <= {*flow.columns}
    flow.grain = flow.grain.after(found, effect)
    if effect == "multiplies":
        flow.multiplied_in = flow.multiplied_in or flow.step
    if flow.is_counting and ORIGIN not in flow.frame.columns:
        flow.frame = flow.frame.select("*", row_as_origin(flow.frame))
        flow.origin_lost_in = flow.origin_lost_in or flow.step


def _refuse_what_a_stream_cannot_do(flow: Flow, found: Trace, effect: Effect) -> None:
    if found.has(Operator.SORTS_OR_LIMITS, Operator.WINDOW_FUNCTION):
        flow.refuse_in_stream("it sorts, limits or uses a window function, and a stream has no end to do that from.")
    if found.has(Operator.FUNCTION_OF_GROUP) or (effect == "combines" and not found.has(Operator.AGGREGATES)):
        flow.refuse_in_stream("a function of a group, as in applyInPandas, would see only one micro-batch's rows.")
    if effect == "combines":
        flow.refuse_second_aggregation()
    flow.refuse_taking_back(found.selects_by)


def _refuse_other_records(flow: Flow, found: Trace) -> None:
    """No cut covers them, so the batch and the stream would both count them, as would history and the topic."""
    if found.reads_a_stream or (found.adds_rows and flow.constraints.has_live and not flow.grain.is_aggregate):
        flow.fail(
            "it brings in records of another source, which would be counted more than once.\n"
            "Give that source a pipeline of its own. To add columns from it, use steps.lookup."
        )


def _warn_not_understood(flow: Flow) -> None:
    flow.not_understood = flow.not_understood or flow.step
    if not flow.constraints.timing.replay_of:
        warn(
            "step-not-traced",
            f"what {flow.step} does to rows cannot be seen in its plan, so only their number is checked. "
            'Declare it, as in steps.custom(function, effect="keeps").',
        )


def _count_through(flow: Flow, found: Trace, declared: Effect | None, is_input_counted: bool) -> str:
    """Arranges for the rows that the step drops or multiplies to be counted. Returns that counter's name, if any."""
    counters, on_rows = flow.counters, found.before_combining
    if counters is None:
        return ""
    if is_input_counted or not counters.places[-1].counts_records:
        counters.note_function(found.reads_each_row_once)
    if flow.is_counting:
        counters.deduplicates |= on_rows.has(Operator.DEDUPLICATES)
        counters.stateful_steps += [flow.step] * on_rows.operators.count(Operator.DEDUPLICATES)
    combines = "combines" in (declared, found.effect)
    has_no_place = combines and not (found.is_countable and on_rows.is_understood)
    is_needed = on_rows.effect == "multiplies" or (on_rows.effect == "drops" and is_input_counted)
    if has_no_place or not is_needed:
        return ""
    loss = Outcome(flow.step, "duplicates" if on_rows.has(Operator.DEDUPLICATES) else "filtered")
    is_meant = on_rows.has(Operator.EXPANDS) and not on_rows.has(Operator.JOINS) and found.reads == 1
    name = counters.next_name
    is_trusted = declared == "multiplies" or (is_meant and declared in (None, "combines"))
    may = "multiplies" if is_trusted else None if combines else declared
    counters.add_after_function(flow.step, loss if flow.is_counting else None, may, is_input_counted)
    return name


def _use_declared_time(flow: Flow, time: str, size: str, zone: str) -> None:
    window = window_of(F.col(TIME), size, zone)
    use_event_time(flow, time, zone, measure_range=True, is_late=is_closed(flow, window))
    flow.frame, field = flow.frame.withColumn(WINDOW, window).drop(TIME), flow.field(time)
    if flow.watermark and isinstance(field.type, TimestampType) and len(field.path) == 1:
        # So that Spark frees the state of its own window() once the watermark has passed.
        flow.frame = flow.frame.withMetadata(field.name, flow.watermark[1])


def _combine(flow: Flow, found: Trace, declared: Declaration) -> None:
    flow.frame, flow.owner = flow.frame.drop(*hidden(flow.frame)), f"the result of {flow.step}"
    keys = [flow.field(name) for name in as_list(declared.by or ())]
    if nested := [key for key in keys if len(key.path) > 1]:
        flow.fail(f'by= takes columns, and "{".".join(nested[0].path)}" is a nested field. Select it as a column.')
    has_windows = declared.window and flow.grain.kind != "totals"
    flow.grain = Grain(
        "windows" if has_windows else "totals",
        flow.step,
        key=None if declared.by is None else tuple(key.name for key in keys),
        is_key_unique=False,
        groups=tuple(map(frozenset, found.groups)),
        changing=frozenset(name for name, inputs in found.inputs.items() if flow.grain.can_change(inputs)),
    )
    if declared.window and declared.time:
        time = declared.time.lower()
        of_time = [key for key in keys if any(time.startswith(each.lower()) for each in found.inputs[key.name])]
        starts = {key.name: start for key in of_time or keys if (start := _as_moment(key, declared.zone)) is not None}
        if not starts:
            flow.fail("none of the columns in by= is a date, a timestamp or Spark's window(), so none is a window.")
        if len(starts) == 1 and declared.zone == "UTC":
            flow.grain = replace(flow.grain, window_start=next(iter(starts)))
        window = window_of(F.array_min(F.array(*starts.values())), declared.window, declared.zone)
        flow.window_of = functools.partial(window_of, size=declared.window, zone=declared.zone)
        flow.frame, flow.find_window = flow.frame.withColumn(WINDOW, window), lambda: window


def _as_moment(key: Field, zone: str) -> Column | None:
    if isinstance(key.type, StructType) and key.type.names == ["start", "end"]:
        return key.value["start"]
    if isinstance(key.type, DateType | TimestampNTZType):
        return F.to_utc_timestamp(key.value.cast("timestamp"), zone)
    return key.value if isinstance(key.type, TimestampType) else None
