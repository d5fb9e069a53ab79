"""Recomputes a pipeline's result, and compares it with what each sink really serves. Writes nothing."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pyspark.sql import SparkSession

from twinspark.backports import UTC
from twinspark.compile.compiler import prepare_keys
from twinspark.compile.snapshots import Snapshots
from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.display.html import table_html
from twinspark.display.text import plural
from twinspark.errors import PipelineError, ServerError
from twinspark.model.baseline_store import Position
from twinspark.model.counts import Counts
from twinspark.model.ownership import Scope, owner_of
from twinspark.model.pipeline import Pipeline
from twinspark.model.rank import is_ours, standing_of, written_at
from twinspark.model.sink import RANK, StoredRow, Writer
from twinspark.model.source import LiveReader
from twinspark.model.standing import Standing
from twinspark.model.status import is_running
from twinspark.model.writes import has_same_values, is_among
from twinspark.run.batch.backfill import time_column
from twinspark.run.batch.compute import Recomputed, Recomputer
from twinspark.run.batch.scope import scope_of
from twinspark.run.refusals import check_beginning
from twinspark.run.result import SHOWN_ROWS
from twinspark.run.state.baselines import Baselines, has_percentiles
from twinspark.run.write.read_back import as_stored
from twinspark.run.write.sinks import Sinks
from twinspark.spark.errors import translated_errors
from twinspark.spark.hidden_columns import WINDOW
from twinspark.spark.progress import working_on
from twinspark.spark.session import check_session, get_spark

_SECONDS_FOR_A_STILL_PICTURE = 10
Rows = dict[tuple[Any, ...], StoredRow]


@dataclass(frozen=True)
class Difference:
    sink: str
    kind: Literal["missing", "extra", "different"]
    key: dict[str, Any]
    expected: dict[str, Any] | None
    served: dict[str, Any] | None


@dataclass
class Audit:
    counts: Counts = field(default_factory=Counts)
    compared: dict[str, int] = field(default_factory=dict)  # rows, by sink
    differences: list[Difference] = field(default_factory=list)
    unjudged: int = 0  # rows that a running stream was changing, or that know more than the sources still hold
    history_lacks: int = 0  # records that the topic has from before the handover
    counted_from_topic: int = 0  # records that history lacks between the handover and its end

    @property
    def agrees(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        rows = ", ".join(f"{plural(count, 'row')} in {sink}" for sink, count in self.compared.items())
        kinds = [each.kind for each in self.differences]
        found = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds))
        rest = f" {plural(self.unjudged, 'row')} could not be judged." if self.unjudged else ""
        if self.counted_from_topic:
            rest += f" That counts {plural(self.counted_from_topic, 'record')} from the topic that history lacks."
        return (
            f"The sinks agree with the sources ({rows}).{rest}"
            if self.agrees
            else f"The sinks differ from the sources: {found} ({rows}).{rest}"
        )

    def _repr_html_(self) -> str:
        shown = (vars(each).values() for each in self.differences[:SHOWN_ROWS])
        return table_html(["audit"], [[str(self)]]) + ("" if self.agrees else table_html(COLUMNS, shown))


COLUMNS = ["sink", "kind", "key", "expected", "served"]


def audit(
    pipeline: Pipeline,
    *,
    spark: SparkSession | None = None,
    settings: Settings | None = None,
    allow_partial: bool = False,
) -> Audit:
    """While a stream runs, the sources are read just as far as it has written, so its lag is no difference."""
    settings = settings or Settings()
    if not pipeline.sinks:
        raise PipelineError(f'pipeline "{pipeline.name}" has no sink to audit.')
    live = pipeline.live.open_live_reader(settings) if pipeline.live else None
    history = pipeline.batch_source.open_reader(settings)
    pipeline = pipeline.as_opened(pipeline.batch_source, history)
    pipeline = pipeline.as_opened(pipeline.live, live) if live else pipeline
    sinks = Sinks(pipeline.sinks, settings).connect()
    for reader in filter(None, (live, history)):
        prepare_keys(reader, pipeline.steps, sinks.writers)
    spark = check_session(spark) if spark else get_spark(settings)
    with translated_errors(), working_on("Auditing"):
        baselines = Baselines.open(pipeline, live, sinks) if live else None
        position, snapshots = _running_at(pipeline, live), Snapshots(settings)
        if position:  # the sinks' keys must be known before they can be read, and the cut only after that
            assert live
            plan = Recomputer(pipeline, spark, sinks, None, snapshots).from_one(live, True, may_be_part=True).plan
            sinks.check(plan.output(pipeline.name, evolve_schema=False), plan.is_grouped)
            position, served = _still_picture(pipeline, live, sinks.writers, position)

        def layers(percentile_shift: int = 0) -> list[Recomputed]:
            end = position.offsets if position else None
            recomputer = Recomputer(pipeline, spark, sinks, baselines, snapshots, end, percentile_shift)
            whole = recomputer.from_history(history, allow_partial)
            # Where the two layers meet only in the sinks, each row is that of the layer with the higher rank.
            return [whole] if whole.is_twin or live is None else [whole, recomputer.from_one(live, True, True)]

        whole, *_ = unshifted = layers()
        check_beginning(whole.inputs[0].plan, history, whole.inputs[0].coverage.lost, allow_partial)
        found = Audit()
        if whole.joint:
            found.history_lacks, found.counted_from_topic = whole.joint.unarchived.count, whole.joint.unsettled.count
        expected = _expected(unshifted, sinks, found)
        if not position:
            served = [_served(writer) for writer in sinks.writers]
        scope = scope_of(whole, None, time_column(whole.plan, None))
        for writer, wanted, has in zip(sinks.writers, expected, served, strict=True):
            if has is None:
                warn("not-audited", f"{writer.name} has no key or cannot be read, so it is not audited.")
                continue
            found.compared[writer.name] = len(wanted)
            found.differences += _compare(writer, wanted, has, scope, position, found)
        if has_percentiles(pipeline) and any(each.kind == "different" for each in found.differences):
            low, high = (dict(zip(sinks.names, _expected(layers(n), sinks, Audit()), strict=True)) for n in (-1, 1))
            found.differences = [d for d in found.differences if not _is_within(d, low[d.sink], high[d.sink])]
        if not found.compared:
            raise PipelineError("none of the sinks can be audited. That takes a key, and the right to read.")
        return found


def _is_within(difference: Difference, *bounds: Rows) -> bool:
    """Whether each served value lies among those that the error of a percentile allows."""
    expected, served, key = difference.expected, difference.served, tuple(difference.key.values())
    if expected is None or served is None:
        return False
    allowed = [expected, *(rows[key].values for rows in bounds if key in rows)]
    return all(is_among(served.get(name), [row[name] for row in allowed]) for name in expected)


def _running_at(pipeline: Pipeline, live: LiveReader | None) -> Position | None:
    try:
        position = live.announced(pipeline.name) if live else None
    except ServerError as refusal:
        warn("position-unknown", f"cannot tell whether a stream runs, so its lag would show as a difference: {refusal}")
        return None
    return position if position and position.as_of and is_running(position, datetime.now(UTC)) else None


def _still_picture(
    pipeline: Pipeline, live: LiveReader, writers: list[Writer], position: Position
) -> tuple[Position, list[Rows | None]]:
    """The sinks' rows between two micro-batches, if they can be read that fast."""
    deadline = time.monotonic() + _SECONDS_FOR_A_STILL_PICTURE
    while True:
        position = live.announced(pipeline.name) or position
        served = [_served(writer) for writer in writers]
        is_moving = any(_is_after(row, position) for rows in served for row in (rows or {}).values())
        if not is_moving or time.monotonic() > deadline:
            return position, served
        time.sleep(0.1)


def _is_after(row: StoredRow, position: Position) -> bool:
    return row.rank is not None and is_ours(row.rank) and written_at(row.rank, datetime.now(UTC)) > position.as_of


def _served(writer: Writer) -> Rows | None:
    rows = writer.stored_rows() if writer.output.key and writer.mode != "appends" else None
    return None if rows is None else {row.key: row for row in rows}


def _expected(layers: list[Recomputed], sinks: Sinks, found: Audit) -> list[Rows]:
    expected: list[Rows] = [{} for _ in sinks.writers]
    for number, layer in enumerate(layers):
        plan = layer.plan
        sinks.check(plan.output(layer.pipeline.name, evolve_schema=False), plan.is_grouped)
        frame = plan.rows_with_windows().persist()
        try:
            row_count, collected = sinks.count_rows(frame)
            found.counts += layer.count(collected, sinks.writers)
            ranks = layer.ranks(layer.horizon() if WINDOW in frame.columns else None)
            ranked = frame.withColumn(RANK, ranks).drop(WINDOW)
            for writer, rows in zip(sinks.writers, expected, strict=True):
                for row in (
                    (row for part in as_stored(writer, ranked, row_count) for row in part)
                    if writer.output.key and writer.mode != "appends"
                    else ()
                ):
                    if not number or row.key not in rows or _is_partial(rows[row.key]):
                        rows[row.key] = row
        finally:
            frame.unpersist()
    return expected


def _is_partial(row: StoredRow) -> bool:
    return standing_of(row.rank or 0, datetime.now(UTC)) == Standing.PARTIAL


def _compare(
    writer: Writer, expected: Rows, served: Rows, scope: Scope | str, position: Position | None, found: Audit
) -> Iterator[Difference]:
    def difference(
        kind: Literal["missing", "extra", "different"], one: StoredRow | None, other: StoredRow | None
    ) -> Difference:
        key = dict(zip(writer.output.key, (one or other or StoredRow((), {}, None)).key, strict=True))
        values = [
            None if row is None else {name: value for name, value in row.values.items() if name not in key}
            for row in (one, other)
        ]
        return Difference(writer.name, kind, key, *values)

    for key, row in expected.items():
        if (stored := served.get(key)) is None:
            yield difference("missing", row, None)
        elif not has_same_values(row, stored):
            may_know_more = _is_partial(row) and not _is_partial(stored)
            if may_know_more or (position and _is_after(stored, position)):
                found.unjudged += 1
            else:
                yield difference("different", row, stored)
    name, now = writer.output.pipeline, datetime.now(UTC)
    is_shared = bool(writer.writers.keys() - {name})
    for stored in (row for key, row in served.items() if key not in expected):
        owner = owner_of(stored, name, writer.writers, now)
        if owner == "other" or (owner == "unknown" and is_shared):
            continue
        if not isinstance(scope, str) and scope.has_time_of(stored) and not (position and _is_after(stored, position)):
            yield difference("extra", None, stored)
        else:
            found.unjudged += 1
