"""What the rules need to know of a pipeline. `twinspark.compile.summary` reads it from the steps."""

import enum
from dataclasses import dataclass
from typing import Literal


class Layers(enum.Enum):
    """How history and live data come together."""

    ONE = enum.auto()  # there is one source, or both name the same records
    MATCHED = enum.auto()  # each record counts once, in an aggregate over both
    APART = enum.auto()  # each layer writes its own rows, and ranks decide between them


@dataclass(frozen=True)
class Summary:
    layers: Layers
    lateness: int  # in microseconds
    has_live: bool = False
    has_changes: bool = False  # a source is a change log, so no row is ever final
    has_baselines: bool = False  # a stream can go on from a batch's partial results
    has_percentiles: bool = False  # they are estimates, in which two runs over the same records may differ
    time: str | None = None  # the column of event time
    zone: str = "UTC"  # of its values that have no offset
    deduplicates_by: tuple[str, ...] = ()
    dates_windows: bool = False  # its windows go by that column too
    needs_time: bool = False  # a record that lacks it is rejected
    has_segments: bool = False  # its result is a merge of days, as far as the built-in steps tell
    # Until the steps are compiled, these go by the built-in steps alone:
    rows_are: Literal["records", "filled", "windows", "totals"] = "records"
    is_mergeable: bool = True  # another run can add to its aggregate
    is_understood: bool = True  # it is known what each step does to rows
