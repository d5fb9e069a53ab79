"""A second opinion on what the sinks serve. It shares the steps and the decoders with a batch, and not its plan."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.backports import UTC
from twinspark.compile.snapshots import Snapshots
from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.display.html import table_html
from twinspark.display.text import plural
from twinspark.errors import PipelineError, ServerError, UsageError
from twinspark.model.counts import Counts
from twinspark.model.coverage import SeenTimes
from twinspark.model.pipeline import Pipeline
from twinspark.model.segment import TimeRange
from twinspark.model.sink import StoredRow, Writer
from twinspark.model.state_store import Position
from twinspark.model.status import is_running
from twinspark.model.writes import is_among
from twinspark.retrying import retry
from twinspark.run.batch.backfill import parse_range, rows_in, time_column, widened
from twinspark.run.check.expected import Expected, Recount
from twinspark.run.check.judge import AuditJudge
from twinspark.run.opened import Opened
from twinspark.run.refusals import judge_readings
from twinspark.run.result import SHOWN_ROWS
from twinspark.run.write.ranking import seen_times
from twinspark.run.write.read_back import as_stored
from twinspark.run.write.stored import StoredRows
from twinspark.spark.errors import translated_errors
from twinspark.spark.progress import working_on
from twinspark.spark.session import check_session, get_spark

_SECONDS_FOR_A_STILL_PICTURE = 10
_MOST_DIFFERENCES_KEPT = 100_000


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
    compared: dict[str, int] = field(default_factory=dict)  # the rows that were judged, by sink
    differences: list[Difference] = field(default_factory=list)  # up to 100,000
    difference_counts: Counter[str] = field(default_factory=Counter)  # by kind
    unjudged: int = 0  # rows that a running stream was changing, or that know more than the sources still hold
    history_lacks: int = 0  # the topic's records that history once had, and that therefore do not count
    counted_from_topic: int = 0  # those that it never had
    remarks: list[str] = field(default_factory=list)

    @property
    def agrees(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        rows = ", ".join(f"{plural(count, 'row')} in {sink}" for sink, count in self.compared.items())
        found = ", ".join(f"{count:,} {kind}" for kind, count in self.difference_counts.items())
        verdict = f"The sinks differ from the sources: {found} ({rows})."
        if self.agrees:
            verdict = (
                f"The {'rows that could be judged' if self.unjudged else 'sinks'} agree with the sources ({rows})."
            )
        unjudged = [f"{plural(self.unjudged, 'row')} could not be judged."] if self.unjudged else []
        return " ".join([verdict, *unjudged, *self.remarks])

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
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    time: str | None = None,
) -> Audit:
    """While a stream runs, the sources are read just as far as it has written, so its lag is no difference.

    `since` and `until` choose the windows or rows to judge, by event time. `time` names its column, if no step does.
    """
    settings, only = settings or Settings(), parse_range(since, until, pipeline.steps)
    if not pipeline.sinks:
        raise PipelineError(f'pipeline "{pipeline.name}" has no sink to audit.')
    opened = Opened.open(pipeline, settings)
    spark = check_session(spark) if spark else get_spark(settings)
    with translated_errors(), working_on("Auditing"), ExitStack() as cached:
        position, snapshots, writers = _running_at(opened), Snapshots(settings), opened.sinks.writers
        served = None
        if position:  # the sinks' keys must be known before they can be read, and the cut only after that
            _fit_sinks(opened, Recount(opened, spark, None, allow_partial, snapshots).expected())
            position, served = _still_picture(opened, spark, position)
        recount = Recount(opened, spark, position.offsets if position else None, allow_partial, snapshots)
        expected = recount.expected()
        _fit_sinks(opened, expected)
        found = Audit(
            history_lacks=expected.removed, counted_from_topic=expected.only_in_topic, remarks=expected.remarks
        )
        compiled = expected.layers[0][1]
        if only and compiled.grain.kind == "totals":
            raise UsageError("an all-time total has no range to audit.\nLeave out --since and --until.")
        only, time = only and widened(only, compiled), time_column(compiled, time)
        frames, found.counts, seen = _evaluate(opened, expected, only, time, cached)
        judge = AuditJudge.of(opened, expected, seen, time, only, position)
        for writer, rows in zip(writers, served or [StoredRows.read(each, spark) for each in writers], strict=True):
            if rows is None:
                warn("not-audited", f"{writer.name} has no key or cannot be read, so it is not audited.")
            else:
                _compare(writer, rows, judge.merged(frames, writer.output.key), judge, found)
        if opened.summary.has_percentiles and found.difference_counts["different"]:
            _allow_for_estimates(found, opened, recount, judge, only, time, cached)
        if not found.compared:
            raise PipelineError("none of the sinks can be audited. That takes a key, and the right to read.")
        return found


def _fit_sinks(opened: Opened, expected: Expected) -> None:
    compiled = expected.layers[0][1]
    opened.sinks.check(compiled.output(opened.pipeline.name, evolve_schema=False), compiled.is_grouped)


def _evaluate(
    opened: Opened, expected: Expected, only: TimeRange | None, time: str | None, cached: ExitStack
) -> tuple[list[DataFrame], Counts, SeenTimes]:
    """Each layer's rows, what became of the records, and the times of the first layer's."""
    frames, counts, seen = [], Counts(), []
    for reader, compiled in expected.layers:
        frame = compiled.rows_with_windows()
        frames.append((rows_in(only, compiled, frame, time) if only else frame).persist())
        cached.callback(frames[-1].unpersist)
        (collected := frames[-1].agg(F.count(F.lit(1)))).collect()
        readings = compiled.counters.read_batch(collected)
        own = judge_readings(reader, compiled, readings, opened.sinks.writers)
        before = (judge_readings(*each, each[1].counters.read_batch(collected), ()) for each in expected.earlier)
        counts += sum(before, Counts(0, own.by_step)) if expected.earlier else own
        seen.append(seen_times(readings))
    return frames, counts, seen[0]


def _compare(writer: Writer, served: StoredRows, rows: DataFrame, judge: AuditJudge, found: Audit) -> None:
    found.compared[writer.name] = row_count = rows.count()
    for wanted, has in served.compare(rows, row_count).differing():
        verdict = judge.verdict(writer, wanted, has)
        if verdict == "unjudged":
            found.unjudged += 1
            found.compared[writer.name] -= wanted is not None
        elif verdict != "another's":
            found.difference_counts[verdict] += 1
            if len(found.differences) < _MOST_DIFFERENCES_KEPT:
                found.differences.append(_difference(writer, verdict, wanted, has))
    order = [writer.name for writer in judge.writers]
    found.differences.sort(key=lambda each: (order.index(each.sink), each.kind == "extra"))


def _difference(
    writer: Writer, kind: Literal["missing", "extra", "different"], wanted: StoredRow | None, has: StoredRow | None
) -> Difference:
    key = dict(zip(writer.output.key, (wanted or has or StoredRow((), {}, None)).key, strict=True))
    values = [
        {name: value for name, value in row.values.items() if name not in key} if row else None for row in (wanted, has)
    ]
    return Difference(writer.name, kind, key, *values)


def _allow_for_estimates(
    found: Audit,
    opened: Opened,
    recount: Recount,
    judge: AuditJudge,
    only: TimeRange | None,
    time: str | None,
    cached: ExitStack,
) -> None:
    """A served value is no difference if it lies among those that the error of a percentile allows."""
    allowed = {
        (each.sink, *each.key.values()): [each.expected] for each in found.differences if each.expected and each.served
    }
    for shift in (-1, 1):
        frames, _, _ = _evaluate(opened, recount.expected(shift), only, time, cached)
        for writer in (each for each in opened.sinks.writers if each.name in found.compared):
            rows = judge.merged(frames, writer.output.key)
            for row in (row for part in as_stored(writer, rows, rows.count()) for row in part):
                allowed.get((writer.name, *row.key), []).append(row.values)

    def is_within(each: Difference) -> bool:
        rows, served = allowed.get((each.sink, *each.key.values())), each.served or {}
        return bool(rows and all(is_among(served.get(name), [row[name] for row in rows]) for name in rows[0]))

    found.difference_counts -= Counter(each.kind for each in found.differences if is_within(each))
    found.differences = [each for each in found.differences if not is_within(each)]


def _running_at(opened: Opened) -> Position | None:
    try:
        position = opened.state.announced()
    except ServerError as refusal:
        warn("position-unknown", f"cannot tell whether a stream runs, so its lag would show as a difference: {refusal}")
        return None
    return position if position and position.as_of and is_running(position, datetime.now(UTC)) else None


def _still_picture(opened: Opened, spark: SparkSession, first: Position) -> tuple[Position, list[StoredRows | None]]:
    """The sinks' rows between two micro-batches, if they can be read that fast."""

    def look() -> tuple[Position, list[StoredRows | None]]:
        return opened.state.announced() or first, [StoredRows.read(each, spark) for each in opened.sinks.writers]

    def is_still(picture: tuple[Position, list[StoredRows | None]]) -> bool:
        return all(rows.latest_write(datetime.now(UTC)) <= picture[0].as_of for rows in picture[1] if rows)

    return retry(look, seconds=_SECONDS_FOR_A_STILL_PICTURE, until=is_still)
