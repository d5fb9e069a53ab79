"""A source, a list of steps or a sink by itself, on a SparkSession that the user already has."""

from collections.abc import Sequence
from datetime import datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.backports import UTC
from twinspark.compile.compiler import compile_steps, prepare_keys
from twinspark.compile.constraints import Constraints
from twinspark.compile.given_frame import GivenFrame
from twinspark.compile.snapshots import Snapshots
from twinspark.config.notices import collecting_warnings
from twinspark.config.settings import Settings
from twinspark.connectors.targets import parse_sink, parse_source
from twinspark.errors import UsageError
from twinspark.model.counts import Counts
from twinspark.model.pipeline import is_change_log
from twinspark.model.rank import batch_rank
from twinspark.model.sink import NO_PIPELINE, RANK, Output, Sink
from twinspark.model.source import LiveSource, ReadRequest, Source, Transform
from twinspark.model.standing import Standing
from twinspark.run.refusals import judge_readings
from twinspark.run.result import Result
from twinspark.run.write.read_back import problems_in
from twinspark.run.write.rejects import first_rejects
from twinspark.run.write.sinks import Sinks
from twinspark.spark.errors import translated_errors
from twinspark.spark.rows import collect
from twinspark.spark.session import check_session, get_spark


def read(
    source: str | Source, *, spark: SparkSession | None = None, settings: Settings | None = None, stream: bool = False
) -> DataFrame:
    """A source's rows, after its own steps. A record that cannot be decoded fails the query."""
    settings, source = settings or Settings(), parse_source(source)
    if stream and not isinstance(source, LiveSource):
        raise UsageError(f"{source} cannot be read as a stream. A topic can.")
    live = source.open_live_reader(settings) if stream and isinstance(source, LiveSource) else None
    if live and is_change_log(live.source):
        raise UsageError(f"{source} is a change log, and a DataFrame stream cannot take a row back. A Pipeline can.")
    reader = live or source.open_reader(settings)
    prepare_keys(reader, ())
    spark = check_session(spark) if spark else get_spark(settings)
    with translated_errors():
        records = live.read_stream(spark, ReadRequest()) if live else reader.read(spark, ReadRequest())
        return compile_steps(reader, records, (), Constraints(snapshots=Snapshots(settings)), is_strict=True).rows


def write(
    frame: DataFrame,
    *sinks: str | Sink,
    key: Sequence[str] = (),
    settings: Settings | None = None,
    dry_run: bool = False,
    evolve_schema: bool = False,
    provisional: bool = False,
    cut_at: datetime | None = None,
) -> Result:
    """Writes a batch's rows to each sink, after checking all. `key` is for sinks that have none of their own.

    The rows win over a stream's for good, unless they are `provisional`, as a total that is still growing is.
    Among their own kind, rows win by `cut_at`: the moment before their input was read, by default now.
    A table that a pipeline writes is refused, unless both give it `shared=True`.
    Raises `IncompleteError` if a sink goes on serving a wrong row in place of one of them.
    """
    check_session(frame.sparkSession)
    rank = batch_rank(cut_at or datetime.now(UTC), Standing.OPEN if provisional else Standing.FINAL)
    opened = Sinks([parse_sink(sink) for sink in sinks], settings or Settings()).connect()
    opened.refuse_other_owners(NO_PIPELINE, adopt=False)
    result = Result(frame.columns, Counts())
    with translated_errors(), collecting_warnings(result.warnings):
        output = Output(frame.schema, tuple(key), provisional, provisional, evolve_schema)
        result.planned = opened.check(output, is_grouped=bool(key))
        if dry_run:
            return result
        ranked = frame.withColumn(RANK, F.lit(rank)).persist()
        try:
            result.row_count, _ = opened.count_rows(ranked)
            opened.validate(ranked, unique_by=None)
            opened.create()
            opened.write_batch(ranked)
            result.writes = opened.report(ranked, result.row_count)
        finally:
            ranked.unpersist()
    result.counts, result.written = Counts(result.row_count), opened.names
    advice = "Write to another table, or empty that one."
    result.problems = [problem for report in result.writes for problem in problems_in(report, advice).values()]
    return result.unless_incomplete()


def try_steps(steps: Sequence[Transform], frame: DataFrame) -> Result:
    """Runs steps over a few rows, and gives the rows, the counts and the rejects. For tests: it needs no server."""
    check_session(frame.sparkSession)
    with translated_errors():
        reader = GivenFrame(frame)
        plan = compile_steps(reader, frame, steps, Constraints(snapshots=Snapshots()))
        rows = collect(result := plan.rows)
        counts = judge_readings(reader, plan, plan.counters.read_batch(result), ())
        rejects = first_rejects(plan.counters.rejects, reader.label) if counts.rejected else []
    return Result(result.columns, counts, len(rows), result, rows, rejects)
