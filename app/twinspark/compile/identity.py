"""Keeps one source's side of a handover in event time."""

from dataclasses import dataclass
from typing import Literal

from pyspark.sql import functions as F
from pyspark.sql.types import DateType, TimestampNTZType, TimestampType

from twinspark.compile.event_time import as_timestamp
from twinspark.compile.flow import Flow
from twinspark.compile.step import Step
from twinspark.errors import NotFoundError
from twinspark.model.coverage import FOREVER
from twinspark.model.source import Transform
from twinspark.spark.expressions import text_of
from twinspark.spark.hidden_columns import TIME

STEP = "the handover"


@dataclass(frozen=True)
class Handover:
    """This side counts the times from `start` up to `end`, and those before `also_before`."""

    column: str
    start: int = -FOREVER
    end: int = FOREVER
    also_before: int = -FOREVER
    others: Literal["filtered", "duplicates", "late"] = "filtered"  # how the rest is counted
    latest: int = FOREVER  # a time after this is rejected


def is_due(flow: Flow, column: str, next_step: Transform) -> bool:
    """As soon as the column is a time, and at the latest before the first step that looks at several records."""
    if isinstance(next_step, Step) and next_step.name in ("deduplicate", "aggregate"):
        return True
    try:
        return isinstance(flow.field(column).type, TimestampType | TimestampNTZType | DateType)
    except NotFoundError:  # a later step may make it
        return False


def add_time(flow: Flow, column: str) -> None:
    """Puts the column into TIME. A record without a time belongs to neither side, so it is rejected."""
    flow.step = STEP
    flow.assign(TIME, as_timestamp(flow, flow.field(column), [], "UTC", optional=False), ())


def hand_over(flow: Flow, side: Handover) -> None:
    add_time(flow, side.column)
    time = F.unix_micros(F.col(TIME))
    if side.latest < FOREVER:
        flow.reject_where(
            F.when(time > side.latest, text_of(f"{side.column} is ", F.col(TIME), ", which is in the future"))
        )
    flow.keep_where(time.between(side.start, side.end - 1) | (time < side.also_before), side.others)
    flow.frame = flow.frame.drop(TIME)
