"""Reads a pipeline's `Summary` from its steps."""

import inspect
import itertools
import re
from collections.abc import Sequence
from typing import Any

from twinspark.compile.step import Step, Trait, has_trait
from twinspark.errors import PipelineError
from twinspark.model.coverage import MICROSECOND
from twinspark.model.pipeline import OneOffQuery, Pipeline, is_change_log
from twinspark.model.source import Source, Transform
from twinspark.model.summary import Layers, Summary
from twinspark.model.units import as_list, parse_duration

_CHANGES_BY_ITSELF = re.compile(
    r"(?i)\b(current_(date|time\w*)|localtime\w*|sysdate|(now|curdate|getdate|rand\w*|uuid|shuffle)\s*\(|"
    r"unix_timestamp\s*\(\s*\))"
)


def _built_in(steps: Sequence[Transform], name: str) -> list[dict[str, Any]]:
    return [step.arguments for step in steps if isinstance(step, Step) and step.name == name]


def first_combining(steps: Sequence[Transform]) -> int:
    """The position of the first built-in step that looks at several records."""
    combining = (
        at for at, step in enumerate(steps) if _built_in([step], "deduplicate") + _built_in([step], "aggregate")
    )
    return next(combining, len(steps))


def deduplications(steps: Sequence[Transform]) -> int:
    return len(_built_in(steps, "deduplicate"))


def zone_of_windows(steps: Sequence[Transform]) -> str:
    windowed = [step.arguments for step in steps if isinstance(step, Step) and "time" in step.arguments]
    return next((str(given["zone"]) for given in reversed(windowed) if given.get("zone")), "UTC")


def lookup_sources(steps: Sequence[Transform]) -> list[Source]:
    return [given["source"] for given in _built_in(steps, "lookup")]


def depends_on_the_clock(text: str) -> bool:
    return bool(_CHANGES_BY_ITSELF.search(text))


def is_left_as_it_is(name: str, steps: Sequence[Transform]) -> bool:
    """Whether a column is sure to have the source's own values when it is aggregated or written."""
    before = itertools.takewhile(lambda step: not has_trait(step, Trait.AGGREGATES), steps)
    return not any(
        not isinstance(step, Step) or has_trait(step, Trait.USERS_OWN) or name.lower() in step.writes for step in before
    )


def why_never_reused(steps: Sequence[Transform]) -> str:
    """Why a day's result may change though its rows have not, if it may."""
    before = list(itertools.takewhile(lambda step: not has_trait(step, Trait.AGGREGATES), steps))
    if any(has_trait(step, Trait.USERS_OWN) for step in before):
        return "a function may read more than its input"
    given = (value for step in before if isinstance(step, Step) for name, value in step.given() if name != "source")
    texts = [str(value() if inspect.isfunction(value) else value) for value in given]
    if any(depends_on_the_clock(text) or re.search(r"(?i)\bselect\b|lambda", text) for text in texts):
        return "a step may depend on more than its input"
    return "duplicates may be of different days" if deduplications(before) > 1 else ""


def summarize(pipeline: Pipeline, has_offsets: bool) -> Summary:
    """`has_offsets` says that the live source can be read from a cut."""
    steps, aggregates = pipeline.steps, _built_in(pipeline.steps, "aggregate")
    aggregate = next(iter(aggregates), {})
    deduplication = next(iter(_built_in(steps[first_combining(steps) :][:1], "deduplicate")), {})
    # Partial results can be added to, but a change cannot be taken out of them.
    has_baselines = bool(aggregates) and has_offsets and not is_change_log(pipeline.live)
    layers = Layers.ONE if not pipeline.has_two_sources else Layers.MATCHED if has_baselines else Layers.APART
    if (layers is Layers.APART or not aggregates) and (pipeline.handover or pipeline.key):
        raise PipelineError(
            "key= and handover= need steps.aggregate among the pipeline's steps, and a topic of events as live=.\n"
            "Leave them out. To say which row of a table a record replaces, give the sink key=."
        )
    time = deduplication.get("time") or pipeline.handover or aggregate.get("time")
    is_windows_time = bool(time) and str(time).lower() == str(aggregate.get("time")).lower()
    is_batch_only = pipeline.live is None and not isinstance(pipeline, OneOffQuery)
    return Summary(
        layers,
        parse_duration(pipeline.lateness) // MICROSECOND,
        has_live=pipeline.live is not None,
        has_changes=pipeline.has_changes,
        has_baselines=has_baselines,
        has_percentiles=any(given.get("percentile") for given in aggregates),
        time=time,
        zone=aggregate.get("zone", "UTC") if is_windows_time else "UTC",
        deduplicates_by=tuple(as_list(deduplication.get("by", ()))),
        dates_windows=is_windows_time,
        needs_time=bool(deduplication) or is_windows_time,
        has_segments=len(aggregates) == 1 and not pipeline.has_changes and (has_baselines or is_batch_only),
        rows_are="records" if not aggregates else "windows" if aggregate.get("window") else "totals",
    )
