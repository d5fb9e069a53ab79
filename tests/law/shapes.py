"""The kinds of pipeline that the law is tested on."""

import itertools
from dataclasses import dataclass

TRAITS = {
    # What says that a row of history and a record of the topic are the same. A "topic only" pipeline has no history.
    "identity": ("key", "offsets", "deduplicate", "time and id", "time", "topic only"),
    "is_daily": (False, True),
    "partitions": (1, 2, 3),
    # With a zone, the topic has local times as text.
    "zone": (None, "Asia/Tokyo", "America/New_York"),
    # What history keeps of a time.
    "precision": ("microseconds", "seconds", "rounded seconds", "date"),
}


@dataclass(frozen=True)
class Shape:
    identity: str = "key"
    is_daily: bool = False
    partitions: int = 1
    zone: str | None = None
    precision: str = "microseconds"
    sink: str = "postgres"

    @property
    def has_history(self):
        return self.identity != "topic only"


_COMBINATIONS = itertools.starmap(Shape, itertools.product(*TRAITS.values()))
SHAPES = [shape for shape in _COMBINATIONS if shape.has_history or shape.precision == "microseconds"]
