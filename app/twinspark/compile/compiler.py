"""The one function that turns a source's records and a list of steps into a DataFrame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType, StringType, StructType

from twinspark.compile import keys
from twinspark.compile.amounts import prepare_amounts, summed_columns
from twinspark.compile.apply import apply_steps
from twinspark.compile.constraints import Constraints
from twinspark.compile.counters import Counters
from twinspark.compile.dating import add_days, skip_days
from twinspark.compile.event_time import check_period
from twinspark.compile.flow import Flow
from twinspark.compile.identity import Matching
from twinspark.compile.partials import Partials
from twinspark.compile.sink_checks import check_all_columns
from twinspark.compile.snapshots import LookedUp
from twinspark.compile.step import Step
from twinspark.compile.strict import failing_on_bad_records
from twinspark.compile.summary import first_combining
from twinspark.compile.values import MONEY, convert
from twinspark.errors import NotFoundError, PipelineError
from twinspark.model.counts import Outcome
from twinspark.model.effect import Grain
from twinspark.model.pipeline import is_change_log
from twinspark.model.sink import Output, Writer
from twinspark.model.source import Reader, Transform
from twinspark.model.summary import Summary
from twinspark.model.units import Names, as_list
from twinspark.spark.expressions import columns, row_as_origin
from twinspark.spark.hidden_columns import AMOUNTS, DROPPED_BY, ORIGIN, WINDOW, visible
from twinspark.spark.versions.functions import try_cast

_WHOLE = "scope"  # the key of a total that has no grouping column
_NO_CONSTRAINTS = Constraints()
PLACE = ("_partition", "_offset")


@dataclass
class Compiled:
    frame: DataFrame  # with hidden columns
    grain: Grain
    counters: Counters
    default_key: tuple[str, ...]
    unique_by: tuple[str, ...] | None  # columns that are sure to tell all rows apart
    find_window: Callable[[], Column] | None
    window_of: Callable[[Column], Column] | None
    not_understood: str  # the first step of which nothing is known
    after_each_step: list[tuple[str, DataFrame]]
    event_time: str | None
    is_mergeable: bool  # its one aggregate can be continued by another run
    partials: Partials
    is_local_in_time: bool  # a row depends only on the records of its own time or window
    copies_all_fields: bool  # a further field of the source would be a further column
    lookups: list[LookedUp]

    @property
    def columns(self) -> list[str]:
        return visible(self.frame)

    @property
    def rows(self) -> DataFrame:
        return self.frame.select(*columns(self.columns))

    @property
    def is_grouped(self) -> bool:
        return self.grain.is_aggregate and self.grain.key is not None

    def refine(self, summary: Summary) -> Summary:
        is_understood = not self.not_understood
        return replace(summary, rows_are=self.grain.kind, is_mergeable=self.is_mergeable, is_understood=is_understood)

    def window(self) -> Column | None:
        """The window on which each row's values depend."""
        if WINDOW in self.frame.columns:
            return F.col(WINDOW)
        if self.find_window is None or self.grain.kind == "totals":
            return None
        try:
            _ = self.frame.select(window := self.find_window()).schema
        except AnalysisException:
            raise PipelineError(
                "a function after the window step drops its time columns, so a closed window cannot be told from an "
                "open one.\nKeep those columns."
            ) from None
        return window

    def rows_with_windows(self) -> DataFrame:
        """With WINDOW, if any row depends on one."""
        window = self.window()
        return self.frame.select(*columns(self.columns), *([] if window is None else [window.alias(WINDOW)]))

    def output(self, pipeline: str, evolve_schema: bool) -> Output:
        is_total = self.grain.kind == "totals"
        schema = StructType([self.frame.schema[name] for name in self.columns])
        is_provisional, has_windows = is_total or self.frame.isStreaming, self.grain.kind in ("windows", "filled")
        return Output(schema, self.default_key, is_provisional, is_total, evolve_schema, has_windows, pipeline=pipeline)


def flow_of(
    reader: Reader,
    records: DataFrame,
    constraints: Constraints,
    counters: Counters | None,
    outcomes: Sequence[Outcome] = (),
) -> Flow:
    """With no counters, a bad record fails the query. `outcomes` explain the marks after the reader's own."""
    if counters is None:
        records = failing_on_bad_records(reader, records)
    else:
        for outcome in (*reader.outcomes, *outcomes) if DROPPED_BY in records.columns else ():
            counters.new_mark(outcome)
        records = records if ORIGIN in records.columns else records.select("*", row_as_origin(records))
    flow = Flow(records, constraints, counters)
    flow.owner, flow.ciphertext = reader.label, set(reader.encrypted_fields())
    return flow


def walk(flow: Flow, reader: Reader, steps: Sequence[Transform]) -> Iterator[int]:
    """Applies the reader's own steps and then `steps`. Yields the position of each of those before it is applied."""
    flow.steps_to_come = [*reader.steps, *steps]
    weighed: list[str] = []
    if flow.counters and flow.constraints.measuring.weighs_rejects:
        weighed = flow.counters.weighed = summed_columns(flow, flow.steps_to_come)
    dating = flow.constraints.dating
    if dating and dating.is_guessed:
        add_days(flow, dating)
    for step in apply_steps(flow, reader.steps, "source step"):
        _offer_key(flow, reader, step)
        _note_amounts(flow, weighed)
    for position, step in enumerate(apply_steps(flow, steps)):
        _offer_key(flow, reader, step)
        _note_amounts(flow, weighed)
        if dating and position == dating.step:
            add_days(flow, dating)
        if dating and position == (dating.step or 0):
            skip_days(flow, dating)
        yield position


def compile_steps(
    reader: Reader,
    records: DataFrame,
    steps: Sequence[Transform] = (),
    constraints: Constraints = _NO_CONSTRAINTS,
    *,
    is_strict: bool = False,
    gathers_rejects: bool = False,
    matching: Matching | None = None,
    outcomes: Sequence[Outcome] = (),
    until: Literal["combining", "aggregate", "end"] = "end",
) -> Compiled:
    """Runs the reader's own steps and then `steps` over `records`, which is a batch or a stream that the reader gave.

    A strict one counts nothing and keeps no rejects, so a bad record fails its query.
    """
    counters = Counters(gathers_rejects, constraints.measuring.backfill)
    flow = flow_of(reader, records, constraints, None if is_strict else counters, outcomes)
    if matching and matching.identity.time:
        flow.zones[matching.identity.time.lower()] = matching.identity.zone
    for position in walk(flow, reader, steps):
        if matching and position == matching.identity.step:
            if matching.identity.key:
                offer_key(flow, reader, matching.identity.key)
            matching.apply(flow)
        if (
            flow.grain.is_aggregate
            if until == "aggregate"
            else until == "combining" and position == first_combining(steps)
        ):
            break
    flow.step = "the sinks"
    if constraints.measuring.ranged_by and flow.grain.kind == "records" and until == "end":
        check_period(
            flow,
            constraints.measuring.ranged_by,
            try_cast(flow.field(constraints.measuring.ranged_by).value, "timestamp"),
        )
    key = _choose_key(flow, reader) if until == "end" else ()
    flow.remove_dropped()
    grain = flow.grain
    is_unique = grain.is_key_unique and (
        grain.key is not None if grain.is_aggregate else key and not flow.multiplied_in
    )
    return Compiled(
        frame=flow.frame,
        grain=grain,
        counters=counters,
        default_key=key,
        unique_by=key if is_unique else None,
        find_window=flow.find_window,
        window_of=flow.window_of,
        not_understood=flow.not_understood,
        after_each_step=flow.after_each_step,
        event_time=flow.event_time,
        is_mergeable=flow.is_mergeable and grain.is_aggregate,
        partials=flow.partials,
        is_local_in_time=flow.is_mergeable and not flow.looks_across_rows and grain.kind != "totals",
        copies_all_fields=not (grain.is_aggregate or flow.has_chosen_columns),
        lookups=flow.lookups,
    )


def prepare_keys(reader: Reader, steps: Sequence[Transform], writers: Sequence[Writer] = (), key: Names = ()) -> None:
    """Has the reader decode keys, if a step names one or an archive keeps them. Call it before `read`."""
    # The matching reads the pipeline's key as a step would.
    naming = [Step("key", {"names": as_list(key)}, lambda _: None)] if key else []
    steps = [*reader.steps, *naming, *steps]
    prepare_amounts(reader, steps)
    combines = any(isinstance(step, Step) and step.name == "aggregate" for step in steps)
    if any(map(keys.reads_key, steps)) or (_wants_place(writers) and not combines):
        reader.use_keys(keys.reads_key_field(steps))


def offer_key(flow: Flow, reader: Reader, names: Iterable[str] = (keys.KEY_COLUMN,)) -> None:
    """Adds the record's own key as a column, if it is among these names."""
    is_named = any(name.partition(".")[0] == keys.KEY_COLUMN for name in names)
    is_lacking = keys.KEY_COLUMN not in flow.columns and ORIGIN in flow.frame.columns and not flow.origin_lost_in
    if is_named and is_lacking and keys.KEY_COLUMN in (place := reader.place_columns(flow.frame)):
        flow.frame = flow.frame.withColumn(keys.KEY_COLUMN, place[keys.KEY_COLUMN])


def _offer_key(flow: Flow, reader: Reader, step: Transform) -> None:
    if keys.reads_key(step):
        offer_key(flow, reader)


def _note_amounts(flow: Flow, names: Sequence[str]) -> None:
    """Keeps the first value of each that can be read, since a later step may null a rejected row's columns."""
    if not (names and flow.is_counting):
        return
    amounts = []
    for position, name in enumerate(names):
        values = [F.col(AMOUNTS)[position] if AMOUNTS in flow.frame.columns else F.lit(None).cast(MONEY)]
        with suppress(NotFoundError):  # a later step may make it
            if isinstance((field := flow.field(name)).type, NumericType | StringType):
                values.append(convert(field, MONEY))
        amounts.append(F.coalesce(*values))
    flow.frame = flow.frame.withColumn(AMOUNTS, F.array(*amounts))


def _table_keys(writers: Sequence[Writer]) -> list[tuple[str, ...]]:
    return [writer.key or writer.existing_key for writer in writers if writer.mode == "upserts"]


def _wants_place(writers: Sequence[Writer]) -> bool:
    """As in an archive, a table may have no other key than a record's place in its topic."""
    return any(set(key) <= set(PLACE) for key in _table_keys(writers))


def _choose_key(flow: Flow, reader: Reader) -> tuple[str, ...]:
    """The key of a sink that has none of its own. Adds its columns where the rows lack them."""
    table_keys = _table_keys(flow.constraints.writers)
    if flow.grain.kind == "records" and is_change_log(reader.source) and () in table_keys:
        own = reader.key_columns(flow.frame)
        flow.frame = flow.frame.withColumns({name: value for name, value in own.items() if name not in flow.columns})
        flow.grain = replace(flow.grain, is_key_unique=False)  # a step may have changed it
        check_all_columns(flow)
        return tuple(own)
    if flow.grain.kind == "records":
        wants_place = flow.constraints.adds_place and _wants_place(flow.constraints.writers)
        is_by_place = wants_place and _add_place(flow, reader)
        check_all_columns(flow)
        return PLACE if is_by_place else ()
    if flow.grain.key == () and table_keys:
        flow.frame = flow.frame.select(F.lit("all").alias(_WHOLE), "*")
        return (_WHOLE,)
    return flow.grain.key or ()


def _add_place(flow: Flow, reader: Reader) -> bool:
    place = reader.place_columns(flow.frame)
    lacking = {name: value for name, value in place.items() if name not in flow.columns}
    if flow.origin_lost_in and lacking.keys() & set(PLACE):
        raise PipelineError(
            "a table with no key is keyed by each record's _partition and _offset, and rows have none after "
            f"{flow.origin_lost_in}.\nGive the table key=[...]."
        )
    flow.frame = flow.frame.withColumns(lacking)
    return bool(place)
