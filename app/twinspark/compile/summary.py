"""Reads a pipeline's `Summary` from its steps."""

from collections.abc import Sequence
from typing import Any

from twinspark.compile.step import Step
from twinspark.errors import PipelineError
from twinspark.model.coverage import MICROSECOND
from twinspark.model.pipeline import Pipeline, is_change_log
from twinspark.model.source import Source, Transform
from twinspark.model.summary import Layers, Summary
from twinspark.model.units import as_list, parse_duration


def _built_in(steps: Sequence[Transform], name: str) -> list[dict[str, Any]]:
    return [step.arguments for step in steps if isinstance(step, Step) and step.name == name]


def first_combining(steps: Sequence[Transform]) -> int:
    """The position of the first built-in step that looks at several records."""
    combining = (
        at for at, step in enumerate(steps) if _built_in([step], "deduplicate") + _built_in([step], "aggregate")
    )
    return next(combining, len(steps))


def zone_of_windows(steps: Sequence[Transform]) -> str:
    windowed = [step.arguments for step in steps if isinstance(step, Step) and "time" in step.arguments]
    return next((str(given["zone"]) for given in reversed(windowed) if given.get("zone")), "UTC")


def lookup_sources(steps: Sequence[Transform]) -> list[Source]:
    return [given["source"] for given in _built_in(steps, "lookup")]


def summarize(pipeline: Pipeline, has_offsets: bool) -> Summary:
    """`has_offsets` says that the live source can be read from a cut."""
    steps, aggregates = pipeline.steps, _built_in(pipeline.steps, "aggregate")
    aggregate = next(iter(aggregates), {})
    deduplication = next(iter(_built_in(steps[first_combining(steps) :][:1], "deduplicate")), {})
    # Partial results can be added to, but a change cannot be taken out of them.
    has_baselines = bool(aggregates) and has_offsets and not is_change_log(pipeline.live)
    layers = Layers.ONE if not pipeline.has_two_sources else Layers.MATCHED if has_baselines else Layers.APART
    if layers is Layers.APART and (pipeline.handover or pipeline.key):
        raise PipelineError(
            "key= and handover= need steps.aggregate among the pipeline's steps, and a topic of events as live=.\n"
            "Leave them out. To say which row of a table a record replaces, give the sink key=."
        )
    time = deduplication.get("time") or pipeline.handover or aggregate.get("time")
    is_windows_time = bool(time) and str(time).lower() == str(aggregate.get("time")).lower()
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
        rows_are="records" if not aggregates else "windows" if aggregate.get("window") else "totals",
    )
