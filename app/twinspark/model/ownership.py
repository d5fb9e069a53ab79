"""Whose a sink's rows are, and of which a batch knows all.

A rank says that twinspark wrote a row, but not which pipeline did. So a table's comment lists the pipelines that write
it, each with the time of its first write. That list is the format Writers 1.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any, Literal

from twinspark.backports import UTC, parse_iso_time
from twinspark.model.coverage import FOREVER, micros
from twinspark.model.rank import is_from_batch, is_ours, written_at
from twinspark.model.sink import StoredRow

_LINE = re.compile(r"\n?^twinspark-writers/1 (\{.*\})$", re.MULTILINE)


def writers_in(comment: str | None) -> dict[str, int]:
    found = _LINE.search(comment or "")
    return dict(json.loads(found[1])) if found else {}


def with_writers(comment: str | None, writers: Mapping[str, int]) -> str:
    """Whatever else the comment says is kept."""
    return f"{_LINE.sub('', comment or '')}\ntwinspark-writers/1 {json.dumps(writers)}".lstrip("\n")


@dataclass(frozen=True)
class Scope:
    """The rows of which a batch knows all: if it does not produce one of them, nothing does."""

    cut_at: datetime
    time_column: str | None = None
    start: int = -FOREVER
    end: int = FOREVER
    only_batch_rows: bool = False  # a stream may have written rows that the batch's source does not have yet
    is_time_guessed: bool = False  # the column may not be the event time, so it only ever keeps a row
    is_log: bool = False  # the source tells what it has lost, so none of its days is missing unnoticed

    def is_earlier_run(self, row: StoredRow) -> bool:
        """Whether twinspark wrote the row from records that this batch would have seen too."""
        if row.rank is None or not is_ours(row.rank) or written_at(row.rank, self.cut_at) > micros(self.cut_at):
            return False
        return is_from_batch(row.rank) or not self.only_batch_rows

    def time_of(self, row: StoredRow) -> int | None:
        return _as_micros(row.values.get(self.time_column)) if self.time_column else None

    def has_time_of(self, row: StoredRow) -> bool:
        if (self.start, self.end) == (-FOREVER, FOREVER):
            return True
        moment = self.time_of(row)
        return moment is not None and self.start <= moment < self.end


def owner_of(
    row: StoredRow, pipeline: str, writers: Mapping[str, int], now: datetime
) -> Literal["us", "other", "unknown"]:
    if row.pipeline is not None:
        return "us" if row.pipeline == pipeline else "other"
    is_ours_alone = writers.keys() == {pipeline} and written_at(row.rank or 0, now) >= writers[pipeline]
    return "us" if is_ours_alone else "unknown"


def _as_micros(value: Any) -> int | None:
    try:
        value = parse_iso_time(value) if isinstance(value, str) else value
    except ValueError:
        return None
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return micros(value.replace(tzinfo=value.tzinfo or UTC)) if isinstance(value, datetime) else None
