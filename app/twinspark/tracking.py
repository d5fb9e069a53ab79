"""Hidden columns that travel beside the data, so that every record can be accounted for and ranked.

The decoder in the JVM uses the same names and fate numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import Column, DataFrame

FATE = "__fate"  # null while a row is kept, else the index of its Outcome
REASON = "__reason"  # why a row is rejected
ORIGIN = "__origin"  # struct(partition, offset, timestamp, key, value) of the record that a row came from
KEY = "__key"  # a record's decoded Avro key
WEIGHT = "__weight"  # the number of records that the decoder has merged into a row
TIME = "__time"  # event time, which carries a stream's watermark
SPAN = "__span"  # struct(start, end) of the window on which a row's values depend
GROUP = "__group"  # the rows that a stream writes again together
RANK = "__rank"  # who wins a row in a serving table
HIDDEN = (FATE, REASON, ORIGIN, KEY, WEIGHT, TIME, SPAN, GROUP, RANK)


@dataclass(frozen=True)
class Outcome:
    """One way in which a record is not kept."""

    step: str
    count: Literal["filtered", "duplicates", "tombstones", "rejected", "late"]


@dataclass(frozen=True)
class Records:
    """What a source gives: a row for every record, with FATE, REASON and ORIGIN."""

    frame: DataFrame
    source: str
    outcomes: tuple[Outcome, ...]
    # ORIGIN for a frame that has lost it in a user's function. May raise AnalysisException.
    find_origin: Callable[[DataFrame], Column] | None = None

    @property
    def rejected_fates(self) -> list[int]:
        return [fate for fate, outcome in enumerate(self.outcomes) if outcome.count == "rejected"]


def visible(frame: DataFrame) -> list[str]:
    return [name for name in frame.columns if name not in HIDDEN]


def hidden(frame: DataFrame) -> list[str]:
    return [name for name in frame.columns if name in HIDDEN]
