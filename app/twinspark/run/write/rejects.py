"""What a run does with the records that it rejects."""

from collections.abc import Mapping
from decimal import Decimal

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twinspark.compile.compiler import Compiled
from twinspark.connectors.kafka.rejects_writer import RejectsWriter
from twinspark.display.text import as_text, plural
from twinspark.errors import TooManyRejectsError
from twinspark.model.counts import Counts, Reject
from twinspark.model.reject_limit import Amounts, RejectLimit
from twinspark.model.tally import Readings, amounts, tally
from twinspark.run.result import Result

_SHOWN = 10
_SHOWN_IN_AN_ERROR = 5
_DEFAULT_LIMIT = "1%"
RAISE_THE_LIMIT = "Mend the cause, or raise the limit with --max-rejects."


def reject_limit(given: int | str | None, writes: bool) -> RejectLimit | None:
    return RejectLimit.parse(_DEFAULT_LIMIT if given is None and writes else given)


def first_rejects(rejects: DataFrame, source: str) -> list[Reject]:
    # A table's row has no place to find it by, so its values are shown.
    values = F.when(F.col("offset").isNull(), F.substring("value", 1, 200))
    found = rejects.drop("key").withColumn("value", values).take(_SHOWN)
    first = [
        Reject(source, row.partition, row.offset, row.step, row.reason, None, row.value and bytes(row.value))
        for row in found
    ]
    return sorted(first, key=lambda reject: (reject.partition or 0, reject.offset or 0))


def keep_rejects(
    rejects: DataFrame, counted: int, source: str, writer: RejectsWriter | None, result: Result
) -> list[str]:
    """Reads the source again, which a clean run is spared. Returns the problems."""
    missing = 0
    try:
        if writer:
            writer.write(rejects.persist())
            result.rejects_topic, missing = writer.topic, counted - rejects.count()
        shown = (
            rejects.withColumn("value", F.lit(None).cast("binary")) if writer and not writer.keeps_bytes else rejects
        )
        result.rejects = result.rejects or first_rejects(shown, source)
    finally:
        rejects.unpersist()
    problem = (
        f"{plural(missing, 'rejected record')} left out of the result, but not kept in {result.rejects_topic}: read "
        f"again, {source} gave another outcome.\nThe source or the registry changed meanwhile, or a step depends on "
        "the clock or on chance. Run a batch."
    )
    return [problem] if missing > 0 else []


def count_through(plan: Compiled) -> tuple[Counts, Readings]:
    """Runs a batch's plan only for its counters."""
    (counted := plan.frame.agg(F.count(F.lit(1)))).collect()
    readings = plan.counters.read_batch(counted)
    return tally(plan.counters.places, readings), readings


def weigh(plan: Compiled) -> tuple[Counts, dict[str, Amounts]]:
    """Runs a plan that `weighs_rejects`. Only a run with rejects pays for adding up their amounts."""
    if not plan.counters.weighed:
        return Counts(), {}
    counts, readings = count_through(plan)
    return counts, amounts(plan.counters.weighed, plan.counters.places, readings)


def note_amounts(found: Mapping[str, Amounts], result: Result) -> None:
    for name, each in found.items():
        if each.rejected_size:
            result.rejected_amounts[name] = Decimal(as_text(result.rejected_amounts.get(name, 0) + each.rejected))


def too_much_rejected(name: str, found: Amounts, limit: RejectLimit) -> str:
    share = round(100 * found.rejected_size / found.size, 2)
    return f"the rejected records hold {share:g}% of the sum of {name}, and the limit is {limit}"


def refuse_too_many_rejects(counts: Counts, result: Result, limit: RejectLimit | None) -> None:
    if counts.rejected == counts.read - counts.tombstones:
        verdict = f"every record was rejected ({counts.rejected:,})"
        raise rejects_error(verdict, result, advice="Check the topic's format and the steps.")
    if limit and not limit.allows(counts.rejected, counts.read):
        raise rejects_error(too_many_rejected(counts, limit), result)


def too_many_rejected(counts: Counts, limit: RejectLimit, of: str = "") -> str:
    return f"{counts.rejected:,} of {plural(counts.read, 'record')}{of} were rejected, and the limit is {limit}"


def rejects_error(
    verdict: str, result: Result, outcome: str = "No result was written.", advice: str = RAISE_THE_LIMIT
) -> TooManyRejectsError:
    listing = f"\nTo list them all: twinspark rejects {result.rejects_topic}" if result.rejects_topic else ""
    examples = "".join(f"\n  {reject}" for reject in result.rejects[:_SHOWN_IN_AN_ERROR])
    return TooManyRejectsError(f"{verdict}. {outcome}{examples}\n{advice}{listing}")
