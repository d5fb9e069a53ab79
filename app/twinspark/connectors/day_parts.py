"""A table's parts are its days in UTC, each named by its number. Rows with no usable time are one more part."""

import itertools
from collections.abc import Collection
from datetime import date, timedelta

REST = ""
FIRST, END = date(1600, 1, 1), date(9999, 1, 1)  # calendars differ before, and many tables write "never" after
_EPOCH = date(1970, 1, 1)
_MOST_RANGES = 50


def date_of(day: int) -> date:
    return _EPOCH + timedelta(day)


def ranges_of(names: Collection[str]) -> list[tuple[date, date]]:
    """Each begins on its first day and ends before its last. Many are joined into one, which has more days."""
    in_order = enumerate(sorted(int(name) for name in names if name != REST))
    runs = [[day for _, day in run] for _, run in itertools.groupby(in_order, lambda each: each[1] - each[0])]
    runs = runs if len(runs) <= _MOST_RANGES else [[runs[0][0], runs[-1][-1]]]
    return [(date_of(run[0]), date_of(run[-1] + 1)) for run in runs]
