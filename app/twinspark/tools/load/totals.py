"""Rows of totals in a CSV file. Loaded as data, one would double every sum."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import pyarrow.compute as pc

from twinspark.config.notices import warn
from twinspark.display.text import plural
from twinspark.errors import DataError
from twinspark.tools.load.moments import MOMENT
from twinspark.tools.load.numbers import places, scan_number
from twinspark.tools.load.profile import Profile
from twinspark.tools.load.reading import Batch

_WORD = r"(?i)^((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|gesamtsumme)"
_LABEL = rf"{_WORD}($|[ :])|. total:?$"
_Row = dict[str, str]


class Totals:
    """A labelled last row that holds a column's sum is skipped. For any other, the user must choose."""

    def __init__(self, path: Path, choice: str | None) -> None:
        self._path, self._choice = path, choice
        self._held: tuple[int, _Row] | None = None
        self._last: tuple[int, _Row] = (0, {})
        self.skipped = 0

    def remove_from(self, batch: Batch) -> Batch:
        if self._choice == "keep" or not batch.lines:
            return batch
        first_cells = pc.coalesce(*batch.columns.values())
        labelled = pc.indices_nonzero(pc.match_substring_regex(first_cells, _LABEL)).to_pylist()
        found = {index for index in labelled if _is_summary(_row(batch, index), len(batch.columns))}
        if found:
            self._held = self._held or (batch.lines[min(found)], _row(batch, min(found)))
            self.skipped += len(found)
            kept = [index not in found for index in range(len(batch.lines))]
            lines = [line for line, keep in zip(batch.lines, kept, strict=True) if keep]
            batch = Batch(lines, {name: column.filter(kept) for name, column in batch.columns.items()})
        if batch.lines:
            self._last = (batch.lines[-1], _row(batch, -1))
        return batch

    def check(self, batches: Iterable[Batch], profile: Profile) -> None:
        last_line, last = self._last
        if self._held:
            line, row = self._held
            # Below a single row, an equal amount proves nothing.
            is_alone_and_last = self.skipped == 1 and line > last_line and profile.count > 1
            is_proven = is_alone_and_last and any(_are_sums(row, batches, profile, times=1))
            if not (is_proven or self._choice == "skip"):
                raise self._unsure(line, row, "Give --totals skip to leave such rows out")
            warn("totals-skipped", f"skipped {plural(self.skipped, 'row')} of totals, from line {line}.")
        elif profile.count > 2 and _is_last_a_total(last, batches, profile):
            raise self._unsure(last_line, last, "Remove it from the file")

    def _unsure(self, line: int, row: _Row, advice: str) -> DataError:
        return DataError(
            f'{self._path}, line {line}: "{", ".join(row.values())[:80]}" looks like a row of totals.\n'
            f"{advice}, or give --totals keep to load it as data."
        )


def _row(batch: Batch, index: int) -> _Row:
    return {name: column[index].as_py() for name, column in batch.columns.items() if column[index].is_valid}


def _is_summary(row: _Row, width: int) -> bool:
    """A payment to a shop named Total has a date or an id before the name, or else a longer name and no empty cell."""
    numbers = sum(bool(scan_number(cell)) for cell in row.values())
    has_date = any(map(MOMENT.fullmatch, row.values()))
    is_bare_label = bool(re.fullmatch(f"{_WORD}:?", next(iter(row.values()))))
    return numbers > 0 and not has_date and (is_bare_label or len(row) < width or numbers == width - 1)


def _is_last_a_total(last: _Row, batches: Iterable[Batch], profile: Profile) -> bool:
    """The row is among the batches, so a column that it totals adds up to twice its value."""
    if any(re.search(_LABEL, cell) for cell in last.values()):
        return any(_are_sums(last, batches, profile, times=2))
    is_only_gap = any(name not in last and c.count == profile.count - 1 for name, c in profile.fields.items())
    return is_only_gap and set(_are_sums(last, batches, profile, times=2)) == {True}


def _are_sums(row: _Row, batches: Iterable[Batch], profile: Profile, times: int) -> Iterable[bool]:
    """For each number in the row, whether its column adds up to it."""
    for name, cell in row.items():
        mark = profile.fields[name].mark
        if stated := _value(cell, mark):
            total = sum(_value(text, mark) for batch in batches for text in batch.values(name) if text)
            yield abs(total - times * stated) * 2 <= Decimal(1).scaleb(-places(stated))
        elif scan_number(cell):
            yield False


def _value(text: str, mark: str | None) -> Decimal:
    numeral = scan_number(text)
    return numeral.readings.get(mark or ".", Decimal()) if numeral else Decimal()
