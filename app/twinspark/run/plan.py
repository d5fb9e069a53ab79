"""A pipeline's steps over one source: the same plan for a batch, a stream and `verify`."""

import logging
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.clients.kafka import Offsets
from twinspark.errors import PartialDataError, PipelineError
from twinspark.expressions import columns
from twinspark.pipeline import Pipeline, Source, has_same_records, is_same_place
from twinspark.sinks.group import Sinks
from twinspark.sinks.writer import Output
from twinspark.sources.jdbc import TableReader
from twinspark.sources.topic import TopicReader
from twinspark.steps.apply import apply_steps
from twinspark.steps.flow import Flow, Rules, Shape
from twinspark.steps.ledger import Ledger
from twinspark.tracking import ORIGIN, SPAN, Records, visible
from twinspark.units import parse_duration

log = logging.getLogger(__name__)
Reader = TopicReader | TableReader
_WHOLE = "scope"  # the key of a total that has no grouping column
_PLACE = ("_partition", "_offset")


@dataclass
class Plan:
    frame: DataFrame  # with hidden columns
    shape: Shape
    ledger: Ledger
    default_key: tuple[str, ...]
    after_each_step: list[tuple[str, DataFrame]]

    @property
    def columns(self) -> list[str]:
        return visible(self.frame)

    @property
    def rows(self) -> DataFrame:
        return self.frame.select(*columns(self.columns))

    @property
    def is_grouped(self) -> bool:
        return self.shape.kind in ("windows", "totals") and self.shape.key is not None

    @property
    def unique_by(self) -> tuple[str, ...] | None:
        """Columns that are sure to tell all rows apart."""
        is_sure = self.shape.is_key_unique and (self.is_grouped or (self.default_key and self.ledger.rows_are_records))
        return self.default_key if is_sure else None

    def span(self) -> Column | None:
        """The window on which each row's values depend. A user's function drops the hidden column that says so."""
        if SPAN in self.frame.columns:
            return F.col(SPAN)
        if self.shape.find_span is None or self.shape.kind == "totals":
            return None
        try:
            _ = self.frame.select(span := self.shape.find_span(self.frame)).schema
        except AnalysisException:
            raise PipelineError(
                "a function after the window step drops its time columns, so a closed window cannot be told from an "
                "open one.\nKeep those columns."
            ) from None
        return span

    def check_beginning(self, reader: TopicReader, missing: Offsets, may_write_partial: bool) -> None:
        if self.shape.kind != "rows":
            check_beginning(reader, missing, is_refused=self.shape.kind == "totals" and not may_write_partial)

    def check_sinks(self, sinks: Sinks, evolve_schema: bool) -> list[str]:
        is_total = self.shape.kind == "totals"
        schema = StructType([self.frame.schema[name] for name in self.columns])
        output = Output(schema, self.default_key, is_total or self.frame.isStreaming, is_total, evolve_schema)
        return sinks.check(output, self.is_grouped)


def rules_for(pipeline: Pipeline, sinks: Sinks, rejects_future: bool) -> Rules:
    lateness = parse_duration(pipeline.lateness)
    tables = [key for key, writer in zip(sinks.known_keys, sinks.writers, strict=True) if writer.needs_key]
    return Rules(
        lateness=lateness,
        # So the watermark never passes the present.
        max_future=max(lateness, parse_duration("1 minute")) if rejects_future else None,
        has_sinks=bool(pipeline.sinks),
        has_table=bool(tables),
        millisecond_keys=any(writer.millisecond_keys for writer in sinks.writers),
        forbids_nul=any(writer.forbids_nul for writer in sinks.writers),
        sink_keys=frozenset(name.lower() for key in tables for name in key),
    )


def make_plan(pipeline: Pipeline, source: Source, reader: Reader, records: Records, rules: Rules, sinks: Sinks) -> Plan:
    ledger = Ledger()
    flow = Flow.of(records, rules, ledger)
    after_each_step = [
        (flow.step, flow.frame)
        for steps, label in ((source.steps, "source step"), (pipeline.steps, "step"))
        for _ in apply_steps(flow, steps, label)
    ]
    flow.step = "the sinks"
    default_key = flow.shape.key or ()
    if flow.shape.kind == "rows":
        if isinstance(reader, TopicReader) and _keys_by_place(sinks):
            flow.frame, default_key = _with_place(flow, reader), _PLACE
        flow.check_for_sinks()
    elif flow.shape.key == () and rules.has_table:
        flow.frame, default_key = flow.frame.select(F.lit("all").alias(_WHOLE), "*"), (_WHOLE,)
    flow.settle()
    if flow.shape.kind == "totals" and pipeline.history and pipeline.live:
        _refuse_split_total(pipeline.history, pipeline.live)
    return Plan(flow.frame.drop(ORIGIN), flow.shape, ledger, default_key, after_each_step)


def _refuse_split_total(history: Source, live: Source) -> None:
    if has_same_records(history, live):
        return
    other = "another part of it (since, until or record differs)" if is_same_place(history, live) else live
    raise PipelineError(
        f"an all-time total cannot take history from {history} and live data from {other}: "
        'each would overwrite the other with a part of the total.\nGive the aggregate a window, such as "1 day".'
    )


def _keys_by_place(sinks: Sinks) -> bool:
    """Whether a table has no other key than a record's place in its topic, as in an archive."""
    keys = (key for key, writer in zip(sinks.known_keys, sinks.writers, strict=True) if writer.needs_key)
    return any(set(key) <= set(_PLACE) for key in keys)


def _with_place(flow: Flow, reader: TopicReader) -> DataFrame:
    place = {name: value for name, value in reader.metadata(flow.frame).items() if name not in flow.columns}
    if flow.origin_lost_in and place.keys() & set(_PLACE):
        raise PipelineError(
            "a table with no key is keyed by each record's _partition and _offset, and rows have none after "
            f"{flow.origin_lost_in}.\nGive the table key=[...]."
        )
    return flow.frame.withColumns(place)


def check_beginning(reader: TopicReader, missing: Offsets, is_refused: bool) -> None:
    """`missing` has the first offset that is read, for each partition whose earlier records are not."""
    if not missing:
        return
    covered = ", ".join(f"partition {partition} from offset {offset}" for partition, offset in missing.items())
    was_deleted = any(reader.offsets.first[partition] for partition in missing)
    cause = "has lost its beginning" if was_deleted else "is not read from its beginning"
    message = f'topic "{reader.topic.name}" {cause}, so the result covers only {covered}.'
    if is_refused:
        raise PartialDataError(f"{message}\nNothing was written. To write a partial total anyway: --allow-partial")
    log.warning(message)
