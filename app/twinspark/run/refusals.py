"""Where a run's result would be wrong without showing it, the run is refused."""

from collections.abc import Sequence

from twinspark.compile.compiler import PLACE, Compiled
from twinspark.config.notices import warn, warn_once
from twinspark.display.text import for_terminal, plural
from twinspark.errors import PartialDataError, PipelineError, SchemaError
from twinspark.model.counts import Counts
from twinspark.model.coverage import Coverage
from twinspark.model.segment import Missing
from twinspark.model.sink import Writer
from twinspark.model.source import Reader
from twinspark.model.tally import Readings, refuse_surprises, tally, unread_fields


def refuse_missing(missing: Sequence[Missing], is_allowed: bool) -> None:
    for each in missing:
        if each.kind == "loss" or (each.kind != "edge" and not is_allowed):
            raise PartialDataError(f"{each.why}\nNothing was written. {each.advice}")
    for each in (each for each in missing if each.why):
        warn("partial-source", each.why)


def _offset_count(coverage: Coverage) -> int:
    return sum(end - coverage.start.get(partition, 0) for partition, end in coverage.end.items())


def has_holes(reader: Reader, coverage: Coverage, counts: Counts) -> bool:
    """Whether compaction may have removed records."""
    return counts.read < _offset_count(coverage) and not coverage.is_selection and reader.may_be_compacted()


def check_compaction(
    reader: Reader, coverage: Coverage, counts: Counts, plan: Compiled, writers: Sequence[Writer], allow_partial: bool
) -> bool:
    """Whether the rows that are there may have counted records which compaction has removed since."""
    used = [writer.name for writer in writers if not writer.is_new]
    is_compacted = bool(plan.grain.is_aggregate and used and has_holes(reader, coverage, counts))
    if is_compacted and not allow_partial:
        raise PartialDataError(
            f"{reader.label} is compacted, and holds {counts.read:,} records at {_offset_count(coverage):,} offsets. "
            f"The totals in {used[0]} may include records that compaction has removed.\n"
            "Nothing was written. To write anyway: --allow-partial"
        )
    return is_compacted


def check_stream_keys(plan: Compiled, writers: Sequence[Writer]) -> None:
    """Each micro-batch is checked by itself, so the key must also tell rows of different micro-batches apart."""
    grain = plan.grain
    for writer in writers:
        key = set(writer.output.key)
        lacking = set(plan.default_key) - key if plan.is_grouped else set()
        if lacking and (key or writer.mode == "upserts"):
            raise PipelineError(
                f"the key of {writer.name} lacks {', '.join(sorted(lacking))}, "
                "so different totals would overwrite each other."
            )
        if grain.is_aggregate and key and not all(group & key for group in grain.groups):
            raise PipelineError(
                f"the key of {writer.name} lacks something that {grain.step} groups by, or a later step has changed "
                "it, so different totals could overwrite each other.\n"
                "Keep each grouping column as it is, and in the key. Change such a column before the grouping."
            )
        if grain.key is not None and (moving := key & grain.changing):
            raise PipelineError(
                f"the key of {writer.name} has {', '.join(sorted(moving))}, "
                "which changes as records arrive and would leave stale rows."
            )


def judge_readings(reader: Reader, plan: Compiled, readings: Readings, writers: Sequence[Writer]) -> Counts:
    """What became of the records. Raises if the rows are not what the user takes them for."""
    places = plan.counters.places
    refuse_surprises(places, readings)
    counts = tally(places, readings)
    # An archive keeps every event, but a total or a table with a key of its own would keep what was deleted.
    is_keyed = any(writer.mode == "upserts" and {*writer.output.key} - {*PLACE} for writer in writers)
    if plan.grain.is_aggregate or is_keyed:
        reader.refuse_unread_changes(counts)
    count, names = unread_fields(places, readings)
    if count and writers and plan.copies_all_fields:
        raise SchemaError(
            f"{plural(count, 'record')} of {reader.label} had fields that its schema or sample lacks, and the sinks "
            f"would lose them: {for_terminal(', '.join(names))[:300]}.\n"
            "Nothing was written. Give all the columns with schema=, or choose some with steps.select."
        )
    if count:
        warn_once(
            "unread-fields",
            f"records of {reader.label} have fields that its schema or sample lacks: "
            f"{for_terminal(', '.join(names))[:300]}. To read them, give the columns with schema=.",
        )
    return counts
