"""When a row of history and a record of the topic are the same record. Times are in microseconds."""

from dataclasses import dataclass, field
from typing import Literal

SECOND, DAY = 10**6, 86_400 * 10**6
PRECISIONS = (DAY, 60 * SECOND, SECOND, 1000, 1)


@dataclass(frozen=True)
class Identity:
    by: Literal["key", "place", "deduplication", "time"]
    key: dict[str, str] = field(
        default_factory=dict
    )  # how each column is compared: "number", "time", "text", or a type
    time: str | None = None
    zone: str = "UTC"
    formats: list[str] = field(default_factory=list)  # of a time that is text
    precision: int = 1  # times that differ by less are one
    others: list[str] = field(default_factory=list)  # the other columns that both sources have
    is_users_own: bool = False  # the pipeline says key=
    step: int = 0  # how many of the pipeline's steps come first, since they make these columns

    @property
    def has_time(self) -> bool:
        """Whether two records of different times are different records."""
        return self.by in ("deduplication", "time")

    def names_records_as(self, other: "Identity") -> bool:
        return (self.by, self.key, self.time, self.zone) == (other.by, other.key, other.time, other.zone)
