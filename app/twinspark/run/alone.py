"""A source, a list of steps or a sink by itself, on a SparkSession that the user already has."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.errors import BadRecordError, UsageError
from twinspark.expressions import failure, row_as_origin, sentence
from twinspark.pipeline import Sink, Source, Transform
from twinspark.run.batch import open_source
from twinspark.run.counts import Counts
from twinspark.run.rejects import first_rejects
from twinspark.run.result import Result, collect
from twinspark.session import check_session, get_spark
from twinspark.settings import Settings
from twinspark.sinks.group import Sinks
from twinspark.sinks.rank import Tier, batch_rank
from twinspark.sinks.writer import Output
from twinspark.sources.topic import TopicReader
from twinspark.spark_errors import explained
from twinspark.steps.apply import apply_steps
from twinspark.steps.flow import Flow, Rules
from twinspark.steps.ledger import Ledger
from twinspark.targets import parse_sink, parse_source
from twinspark.tracking import FATE, ORIGIN, RANK, REASON, Records, hidden


def strictly(records: Records) -> DataFrame:
    """The kept rows. With nowhere to keep a reject, a record that cannot be decoded fails the query."""
    origin = F.col(ORIGIN)
    place = F.when(
        origin["offset"].isNotNull(), sentence(", partition ", origin["partition"], ", offset ", origin["offset"])
    )
    message = F.concat(F.lit(f"cannot read {records.source}"), F.coalesce(place, F.lit("")), F.lit(": "), F.col(REASON))
    # Spark moves no later condition before one with a random term. There, it could drop a bad record unseen.
    refusal = failure(BadRecordError, message).cast("double") > F.rand(0)
    is_kept = F.when(F.col(FATE).isin(*records.rejected_fates), refusal).otherwise(F.col(FATE).isNull())
    return records.frame.where(is_kept).drop(FATE, REASON)


def read(
    source: str | Source, *, spark: SparkSession | None = None, settings: Settings | None = None, stream: bool = False
) -> DataFrame:
    """A source's rows, after its own steps. A record that cannot be decoded fails the query."""
    settings, source = settings or Settings(), parse_source(source)
    reader = open_source(source, settings)
    if stream and not isinstance(reader, TopicReader):
        raise UsageError("only a topic can be read as a stream.")
    spark = check_session(spark) if spark else get_spark(settings)
    with explained():
        records = (
            reader.stream(spark, reader.start) if stream and isinstance(reader, TopicReader) else reader.batch(spark)
        )
        flow = Flow(strictly(records))
        list(apply_steps(flow, source.steps))
        return flow.frame.drop(*hidden(flow.frame))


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
    """
    check_session(frame.sparkSession)
    rank = batch_rank(cut_at or datetime.now(UTC), Tier.GROWING if provisional else Tier.FINAL)
    opened = Sinks([parse_sink(sink) for sink in sinks], settings or Settings())
    with explained():
        output = Output(frame.schema, tuple(key), provisional, provisional, evolve_schema)
        result = Result(frame.columns, Counts(), planned=opened.check(output, is_grouped=bool(key)))
        if dry_run:
            return result
        ranked = frame.withColumn(RANK, F.lit(rank)).persist()
        try:
            result.row_count = opened.count_rows(ranked)
            opened.validate(ranked, unique_by=None)
            opened.create()
            opened.write(ranked)
        finally:
            ranked.unpersist()
    result.counts, result.written = Counts(result.row_count), [writer.name for writer in opened.writers]
    return result


def try_steps(steps: Sequence[Transform], frame: DataFrame) -> Result:
    """Runs steps over a few rows, and gives the rows, the counts and the rejects. For tests: it needs no server."""
    check_session(frame.sparkSession)
    ledger = Ledger()
    with explained():
        flow = Flow(frame.select("*", row_as_origin(frame)), Rules(), ledger)
        list(apply_steps(flow, steps))
        flow.settle()
        result = flow.frame.drop(*hidden(flow.frame))
        rows = collect(result)
        counts = Counts(*ledger.tally(ledger.batch_readings()))
        rejects = first_rejects(ledger.rejects, "the frame") if counts.rejected else []
    return Result(result.columns, counts, len(rows), result, rows, rejects)
