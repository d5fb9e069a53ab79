"""What a run gives back."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from html import escape
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame

from twinspark.config.notices import Notice
from twinspark.display.html import table_html
from twinspark.errors import IncompleteError
from twinspark.model.changes import Change
from twinspark.model.counts import Counts, Reject
from twinspark.model.writes import WriteReport
from twinspark.spark.errors import translated_errors
from twinspark.spark.rows import collect, iterate

if TYPE_CHECKING:
    import pandas

SHOWN_ROWS = 20


@dataclass
class Result:
    columns: list[str]
    counts: Counts
    row_count: int = 0
    frame: DataFrame | None = None  # a batch's rows, for further work in Spark
    collected: list[tuple[Any, ...]] | None = None
    rejects: list[Reject] = field(default_factory=list)  # the first few
    rejects_topic: str | None = None  # set if rejects were written to it
    written: list[str] = field(default_factory=list)  # the sinks
    planned: list[str] = field(default_factory=list)  # what was created or, in a dry run, would be
    plan: list[str] = field(default_factory=list)  # what the run reads, reuses and lacks
    writes: list[WriteReport] = field(default_factory=list)  # what each sink did with the rows
    changes: list[Change] = field(default_factory=list)  # to rows that were settled, up to 10,000 for each sink
    rejected_amounts: dict[str, Decimal] = field(default_factory=dict)  # left out of each summed column, where known
    warnings: list[Notice] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why some served rows are known not to be right

    _release: Callable[[], object] = lambda: None

    @property
    def has_reused(self) -> bool:
        return any(line.startswith("reuse ") for line in self.plan)

    def unless_incomplete(self) -> "Result":
        if self.problems:
            raise IncompleteError(self)
        return self

    def hold(self, frame: DataFrame) -> None:
        """Keeps `frame` cached until `release`, or for as long as anyone has this result's own frame."""
        finalizer = weakref.finalize(self.frame, _unpersist, frame.persist().alias("held"))
        finalizer.atexit = False
        self._release = finalizer

    def release(self) -> None:
        self._release()

    def tuples(self, limit: int | None = None) -> Iterator[tuple[Any, ...]]:
        """The rows, a part at a time."""
        if self.collected is not None or self.frame is None:
            yield from itertools.islice(self.collected or [], limit)
            return
        with translated_errors():
            yield from iterate(self.frame, self.row_count) if limit is None else collect(self.frame.limit(limit))

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.tuples()]

    def to_pandas(self, exact: bool = False) -> "pandas.DataFrame":
        """The rows, ready to plot. Decimals become floats, unless `exact`."""
        import pandas

        columns: dict[str, Any] = {name: [] for name in self.columns}
        for row in self.tuples():
            for values, value in zip(columns.values(), row, strict=True):
                values.append(float(value) if isinstance(value, Decimal) and not exact else value)
        for name, values in columns.items():
            # pandas would turn whole numbers into floats to make room for a null.
            if exact and None in values and any(isinstance(value, int) for value in values):
                columns[name] = pandas.array(values)
        return pandas.DataFrame(columns)

    def _repr_html_(self) -> str:
        more = f"<p>{SHOWN_ROWS} of {self.row_count:,} rows</p>" if self.row_count > SHOWN_ROWS else ""
        notes = [
            *map(str, [*self.writes, *self.changes[:SHOWN_ROWS]]),
            *self.problems,
            *(each.message for each in self.warnings),
        ]
        writes = "".join(f"<p>{escape(note)}</p>" for note in notes)
        return table_html(self.columns, self.tuples(SHOWN_ROWS)) + more + self.counts._repr_html_() + writes

    def __repr__(self) -> str:
        return f"Result({self.row_count:,} rows; records: {self.counts})"


def _unpersist(frame: DataFrame) -> None:
    with suppress(Exception):  # the session may have ended first
        frame.unpersist()


def sort_by(rows: list[tuple[Any, ...]], columns: Sequence[str], key: Sequence[str]) -> list[tuple[Any, ...]]:
    """Nulls last. Spark's own sort would cost a further job."""
    positions = [columns.index(name) for name in key]
    return sorted(
        rows,
        key=lambda row: [
            (row[p] is None, str(row[p]) if isinstance(row[p], dict | list) else row[p]) for p in positions
        ],
    )
