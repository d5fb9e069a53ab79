"""Runs one SQL statement over topics, tables and files."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from twinspark.config.connections import KafkaConnection
from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.connectors.kafka.topic import Topic
from twinspark.connectors.targets import parse_sink
from twinspark.display.text import plural
from twinspark.errors import BadRecordError, IncompleteError, UsageError
from twinspark.model.counts import Counts
from twinspark.model.effect import Operator
from twinspark.model.pipeline import Rejects, is_change_log
from twinspark.model.planner import beginning_not_read
from twinspark.model.reject_limit import RejectLimit
from twinspark.model.segment import Missing
from twinspark.model.sink import Sink
from twinspark.run.adhoc import name_after
from twinspark.run.refusals import refuse_missing
from twinspark.run.result import Result
from twinspark.run.standalone import write
from twinspark.run.write.rejects import keep_rejects, refuse_too_many_rejects, reject_limit
from twinspark.spark.errors import translated_errors
from twinspark.spark.progress import working_on
from twinspark.spark.rows import ROWS_FETCHED_AT_ONCE, collect
from twinspark.spark.session import check_session, get_spark
from twinspark.spark.tracing import trace
from twinspark.tools.sql.inserting import as_fields
from twinspark.tools.sql.select import Scan, Selection
from twinspark.tools.sql.statement import METADATA, as_insert, described_topic, is_show_tables
from twinspark.tools.sql.tables import open_table


def query(
    statement: str,
    *,
    spark: SparkSession | None = None,
    settings: Settings | None = None,
    max_rejects: int | str = "1%",
) -> DataFrame:
    """Runs SQL over topics, `jdbc:TABLE` and `files:PATH`. Up to `max_rejects` unreadable records are left out."""
    spark = spark or get_spark(settings)
    result = run_sql(statement, spark=spark, settings=settings, max_rejects=max_rejects)
    if result.counts.rejected:
        warn("rejected-records", f"rejected {plural(result.counts.rejected, 'record')}, such as {result.rejects[0]}")
    if result.frame is None:
        return spark.createDataFrame(result.collected or [], ", ".join(f"{name} string" for name in result.columns))
    return result.frame


def run_sql(
    statement: str,
    *,
    spark: SparkSession | None = None,
    settings: Settings | None = None,
    to: Sequence[str | Sink] = (),
    key: Sequence[str] = (),
    dry_run: bool = False,
    max_rejects: int | str | None = None,
    allow_partial: bool = False,
    evolve_schema: bool = False,
    envelope: str | None = None,
    latest: bool = False,
) -> Result:
    """As `query`, and writes the rows to each sink of `to`. They are keyed by `key`, or else by their GROUP BY."""
    settings = settings or Settings()
    sinks = [parse_sink(sink) for sink in to]
    topic_options = {"envelope": envelope, "latest": latest}

    def session() -> SparkSession:
        return check_session(spark) if spark else get_spark(settings)

    with translated_errors():
        if about_topics := _describe(statement, settings, topic_options, session):
            if sinks:
                raise UsageError("--to takes the rows of a query.")
            return about_topics
        if insert := as_insert(statement):
            if sinks or key:
                raise UsageError("INSERT names its own topic and _key, so it takes no --to or --key.")
            sinks = [Topic(insert.topic)]
        limit = reject_limit(max_rejects, writes=bool(sinks))
        selection = Selection(insert.query if insert else statement, settings, topic_options)
        engine = session()

        def plan(skip_undecodable: bool = False, stops_at_tombstones: bool = False) -> Result:
            frame = selection.frame(engine, skip_undecodable, stops_at_tombstones)
            frame = as_fields(frame, insert, settings, evolve_schema) if insert else frame
            return Result(frame.columns, Counts(), frame=frame)

        result = plan()
        is_total = result.frame is not None and _combines_rows(result.frame)
        # As in a total, a row that was deleted would stay in a table that is keyed by the rows' own columns.
        refuses_changes = is_total or bool(key)
        for scan in selection.scans if is_total else []:
            if scan.missing:
                why = beginning_not_read(scan.table.reader.label, scan.table.reader.coverage(), scan.missing)
                refuse_missing([Missing("gap", why=why)], allow_partial or not sinks)

        for scan in selection.scans if sinks and selection.query.ends_in_star else []:
            scan.refuse_incomplete_copy()
        if refuses_changes:
            result = plan(stops_at_tombstones=True)

        try:
            # Most topics are clean, and then one read with no counters is enough.
            if not dry_run:
                _materialize(result, keep=bool(sinks))
        except BadRecordError:
            result.release()
            result = plan(skip_undecodable=True)
            for scan in selection.scans:
                _account(scan, result, sinks, limit, settings, refuses_changes)
            _materialize(result, keep=bool(sinks))
        if sinks and result.frame is not None:
            key = () if insert else key or selection.query.grouping
            try:
                written = write(
                    result.frame,
                    *sinks,
                    key=key,
                    settings=settings,
                    dry_run=dry_run,
                    evolve_schema=evolve_schema,
                    provisional=is_total or any(is_change_log(scan.table.reader.source) for scan in selection.scans),
                    cut_at=selection.cut_at,
                )
            except IncompleteError as incomplete:
                written = incomplete.result
            result.planned, result.written, result.writes = written.planned, written.written, written.writes
            result.warnings, result.problems = written.warnings, result.problems + written.problems
        return result.unless_incomplete()


def _combines_rows(frame: DataFrame) -> bool:
    return trace(frame).has(Operator.AGGREGATES, Operator.WINDOW_FUNCTION, Operator.UNKNOWN)


def _account(
    scan: Scan,
    result: Result,
    sinks: Sequence[Sink],
    limit: RejectLimit | None,
    settings: Settings,
    refuses_changes: bool,
) -> None:
    counts, counters = scan.account()
    if refuses_changes:
        scan.table.reader.refuse_unread_changes(counts)
    result.counts += counts
    if counts.rejected:
        reader = scan.table.reader
        writer = (
            RejectsWriter.open(Rejects(f"{name_after(sinks[0])}.rejects"), reader, None, settings) if sinks else None
        )
        result.problems += keep_rejects(counters.rejects, counts.rejected, str(reader.source), writer, result)
        refuse_too_many_rejects(counts, result, limit)


def _materialize(result: Result, keep: bool) -> None:
    frame = result.frame
    assert frame is not None
    with translated_errors(), working_on("Running the query"):
        if not keep and len(rows := collect(frame.limit(ROWS_FETCHED_AT_ONCE + 1))) <= ROWS_FETCHED_AT_ONCE:
            result.collected, result.row_count = rows, len(rows)
        else:
            result.hold(frame)
            result.row_count = frame.count()


def _describe(
    statement: str, settings: Settings, topic_options: Mapping[str, Any], session: Callable[[], SparkSession]
) -> Result | None:
    if is_show_tables(statement):
        topics = Kafka(settings.connection(KafkaConnection)).topics()
        return Result(["table"], Counts(), len(topics), collected=[(topic,) for topic in topics])
    if (topic := described_topic(statement)) is None:
        return None
    table = open_table(topic, settings, [name for name in METADATA if name != "_meta"], topic_options)
    fields = table.schema(session()).fields
    return Result(
        ["column", "type"], Counts(), len(fields), collected=[(f.name, f.dataType.simpleString()) for f in fields]
    )
