"""One class describes a place both as a source and as a sink, and some of its arguments are for one role only."""

from dataclasses import MISSING, fields
from typing import Any, Literal

from twinspark.errors import PipelineError


def refuse_unused_arguments(place: Any, role: Literal["source", "sink"]) -> None:
    """The class lists them in `source_only` and `sink_only`."""
    other = "sink" if role == "source" else "source"
    unused = getattr(place, f"{other}_only", ())
    for field in (each for each in (fields(place) if unused else ()) if each.name in unused):
        value = getattr(place, field.name)
        if value and (field.default is MISSING or value != field.default):
            advice = "Put them among the pipeline's steps." if field.name == "steps" else "Leave it out."
            raise PipelineError(f"{place} is a {role} here, and {field.name}= is only for a {other}.\n{advice}")
