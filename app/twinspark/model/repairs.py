"""Which of a stream's wrong rows a batch can put right, and when the stream runs that batch. Times are in seconds."""

import math
from dataclasses import dataclass, replace

from twinspark.model.summary import Layers, Summary

LATE, LOOKUP_CHANGED = "records came late", "a lookup has changed"
ROWS_GONE, NO_LONGER_EARLY = "rows have gone from a sink", "a record that was in the future no longer is"
_SHARE_OF_TIME = 0.2
_LONGEST_BACKOFF = 3600


@dataclass(frozen=True)
class Schedule:
    interval: float
    not_before: float = -math.inf
    failures: int = 0

    def after(self, began: float, ended: float, has_failed: bool) -> "Schedule":
        failures = self.failures + 1 if has_failed else 0
        backoff = min(_LONGEST_BACKOFF, max(self.interval, 1) * 2 ** min(failures, 20)) if has_failed else 0
        pause = max(self.interval, backoff, (ended - began) * (1 / _SHARE_OF_TIME - 1))
        return replace(self, not_before=ended + pause, failures=failures)


def batch_mends(why: str, pipeline: Summary, has_keys: bool) -> bool:
    """`has_keys` says that every sink has a key, so that a batch replaces rows and adds no copies of them."""
    if pipeline.has_baselines and pipeline.is_mergeable:
        return True
    # With no baseline, the stream keeps its state. And history may lack the records that the stream has left out.
    is_out_of_state = pipeline.rows_are == "records" if why == LOOKUP_CHANGED else pipeline.rows_are != "totals"
    return has_keys and pipeline.layers is Layers.ONE and (why == ROWS_GONE or is_out_of_state)


def have_rows_gone(held: int, expected: int, pipeline: Summary) -> bool:
    """A table of records may be purged of its oldest ones on purpose."""
    return held < expected if pipeline.rows_are in ("windows", "totals") else 2 * held < expected
