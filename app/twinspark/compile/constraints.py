"""What the pipeline, its source and its sinks ask of every step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from twinspark.compile.partials import Partials
from twinspark.compile.snapshots import Snapshots
from twinspark.model.coverage import FOREVER, Coverage
from twinspark.model.days import Dating
from twinspark.model.pipeline import Pipeline
from twinspark.model.sink import Writer
from twinspark.model.units import parse_duration


@dataclass(frozen=True)
class Timing:
    """When a record is late, or too early."""

    lateness: timedelta = timedelta(days=1)
    max_future: timedelta | None = None
    # For a batch that goes over a micro-batch again: when that one ran, and Spark's watermark then, in microseconds.
    replay_of: datetime | None = None
    watermark: int = -FOREVER


@dataclass(frozen=True)
class Measuring:
    """What the counters measure beside the number of records."""

    newest_in: tuple[int, ...] = ()  # the latest event time of these partitions
    first_in: tuple[int, ...] = ()  # the first of these, which have lost their beginning
    backfill: tuple[str, int, int] | None = None  # a column of event time and its range, to count the rest apart
    ranged_by: str | None = None  # the result's column of event time, where a backfill's user has named it
    weighs_rejects: bool = False  # the amounts that the pipeline sums


@dataclass(frozen=True)
class Constraints:
    timing: Timing = Timing()
    measuring: Measuring = Measuring()
    writers: Sequence[Writer] = ()
    has_live: bool = False
    adds_place: bool = True  # a table with no key gets each record's place as one
    # Set where the aggregate is to be computed in parts that can be merged: what it goes on from, if anything.
    continues: Partials | None = None
    dating: Dating | None = None  # set where it is also computed for each segment
    snapshots: Snapshots | None = None  # with none, each lookup reads its source when it is applied
    compares_copies: bool = False  # a stream's state tells a copy that differs from an equal one
    percentile_shift: int = 0  # -1 or 1 asks for the least or greatest value that another run's estimate may have

    def with_timing(self, **changes: Any) -> "Constraints":
        return replace(self, timing=replace(self.timing, **changes))

    def with_measuring(self, **changes: Any) -> "Constraints":
        return replace(self, measuring=replace(self.measuring, **changes))


def constraints_for(
    pipeline: Pipeline, writers: Sequence[Writer], coverage: Coverage, snapshots: Snapshots
) -> Constraints:
    lateness = parse_duration(pipeline.lateness)
    # So that the watermark never passes the present.
    max_future = max(lateness, timedelta(minutes=1)) if pipeline.live else None
    return Constraints(
        Timing(lateness, max_future),
        Measuring(first_in=tuple(coverage.lost)),
        writers,
        has_live=pipeline.live is not None,
        snapshots=snapshots,
        compares_copies=True,
    )
