"""Timestamps from text."""

from twinspark.compile.event_time import as_timestamp
from twinspark.compile.flow import Flow
from twinspark.compile.step import holding, step_that
from twinspark.model.units import Names, as_list, check_time_zone


@step_that(no_inputs=["into"], writes=lambda given: [given["into"]] if given.get("into") else holding([given["name"]]))
def parse_timestamp(
    flow: Flow, name: str, formats: Names = (), *, zone: str = "UTC", into: str | None = None, optional: bool = False
) -> None:
    """Parses text with the first of `formats` (Spark's patterns) that fits, or as ISO 8601 if there are none.

    Text with no offset is a time in `zone`. A time that the clocks skipped is rejected; one that they showed twice is
    taken as the first. An empty value is rejected, unless `optional`.
    """
    field = flow.field(name)
    moment = as_timestamp(flow, field, as_list(formats), check_time_zone(zone), optional)
    flow.assign(into, moment, field.path[:1]) if into else flow.replace(field, moment)
