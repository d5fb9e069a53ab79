"""Where a CSV file's table is: its separator, and the line that names its columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from twinspark.config.notices import warn
from twinspark.errors import DataError
from twinspark.model.column_names import snake_case
from twinspark.tools.load.moments import MOMENT
from twinspark.tools.load.numbers import scan_number
from twinspark.tools.load.profile import PLACEHOLDER
from twinspark.tools.load.reading import BATCH_BYTES, ReadOptions, TextFile

# The comma is last, so it loses a tie: it is the one that also appears inside numbers.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_Rows = dict[int, list[str]]


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    header_line: int
    names: list[str]
    unnamed: set[str]  # the names that were made up for empty cells of the header
    has_header: bool = True  # if not, the rows begin on `header_line`


def csv_reader(lines: Iterable[str], separator: str, *, strict: bool = True) -> Any:
    lines = _without_padding(lines, separator) if strict else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def _without_padding(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Some exports put a space or a tab after a closing quote, to keep a spreadsheet from reading a number."""
    blank = "[" + " \t".replace(separator, "") + "]"
    padding, quotes = re.compile(rf'"{blank}+(?={re.escape(separator)}|\r|\n|$)'), 0
    for line in lines:
        closing = [found for found in padding.finditer(line) if (quotes + line.count('"', 0, found.start())) % 2]
        quotes += line.count('"')
        for found in reversed(closing):
            line = line[: found.start() + 1] + line[found.end() :]
        yield line


def find_layout(file: TextFile, options: ReadOptions) -> CsvLayout:
    lines = []
    skipped = (options.header_line or 1) - 1
    for line in islice(file, skipped, skipped + _SAMPLE_LINES):
        lines.append(line)
        if sum(map(len, lines)) > BATCH_BYTES:
            break
    declared = None
    if lines and len(first := lines[0].rstrip("\r\n").strip('"')) == 5 and first.lower().startswith("sep="):
        declared, lines, skipped = first[4], lines[1:], skipped + 1
    separator = options.separator or declared or _separator(lines)
    rows = _rows(lines, separator, skipped + 1)
    if not rows:
        raise DataError(f"{file.path} has no rows.\nCheck the export that made it.")
    if "\0" in "".join(rows[min(rows)]):
        raise DataError(
            f"{file.path} has NUL bytes in its first row.\nIf it is UTF-16, name it: --encoding utf-16-le or -be."
        )
    header_line = min(rows) if options.header_line else _header_line(rows)
    if options.columns and not options.header_line and not _is_header(header_line, rows, options.columns):
        start = _first_row(rows, len(options.columns))
        _skip_title(file, rows, start)
        return CsvLayout(separator, start, *_names(list(options.columns)), has_header=False)
    if not options.header_line and _has_values(rows[header_line]):
        names = ",".join(f"name{number}" for number in range(1, len(rows[header_line]) + 1))
        raise DataError(
            f'{file.path}, line {header_line}: "{separator.join(rows[header_line])[:80]}" looks like values, not '
            f"column names.\nGive them as --columns {names}, or --header-line N for the line that has them."
        )
    _skip_title(file, rows, header_line)
    if options.columns and not options.header_line:
        warn("header-replaced", f"line {header_line} is a header, and --columns replaces its names.")
    return CsvLayout(separator, header_line, *_names(list(options.columns) or rows[header_line]))


def _skip_title(file: TextFile, rows: _Rows, start: int) -> None:
    """An export's details are a label and a number at most. Any other number above the table may be a payment."""
    is_below_names = False
    for line, row in ((line, row) for line, row in rows.items() if line < start):
        cells = [cell for cell in row if cell]
        is_like_a_row = is_below_names or len(cells) > 2 or _has_values(cells[:1])
        if len(cells) > 1 and any(map(_is_number, cells)) and is_like_a_row:
            raise DataError(
                f"{file.path}, line {line}: this looks like a row, but the table seems to begin on line {start}.\n"
                f"Give --header-line {start} to leave out all above it, or else the line that has the names."
            )
        is_below_names = len(cells) > 1 and not _has_values(cells) and not cells[0].endswith(":")
    if start > min(rows):
        warn("title-skipped", f"the lines above line {start} are skipped as a title.")


def _is_header(line: int, rows: _Rows, names: Sequence[str]) -> bool:
    """It has a word right above numbers or dates, as no row could, or has the very names that were given."""
    cells = [snake_case(cell) for cell in rows[line] if cell]
    words = [position for position, cell in enumerate(rows[line]) if cell and not PLACEHOLDER.fullmatch(cell)]
    below = ([row[at] for later, row in rows.items() if later > line and any(row[at : at + 1])] for at in words)
    is_above_values = not _has_values(rows[line]) and any(
        2 * sum(_has_values([cell]) for cell in column) >= len(column) > 0 for column in below
    )
    return (is_above_values and len(cells) > len(names) / 2) or cells == list(map(snake_case, names))[: len(cells)]


def _first_row(rows: _Rows, width: int) -> int:
    """A line above it is skipped only if it is short and holds no value, so that no payment can be."""
    return next((line for line, row in rows.items() if len(row) >= width or _has_values(row)), min(rows))


def _rows(lines: list[str], separator: str, first_line: int = 1) -> _Rows:
    """The rows that are not empty, by the line on which they begin."""
    reader, rows, line = csv_reader(lines, separator, strict=False), {}, first_line
    with suppress(csv.Error):  # the full read reports it, with its line
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[line] = cells
            line = first_line + reader.line_num
    return rows


def _separator(lines: list[str]) -> str:
    def rows_of_one_width(separator: str) -> int:
        widths = Counter(len(row) for row in _rows(lines, separator).values() if len(row) > 1)
        return max(widths.values(), default=0)

    filled = [line.strip() for line in lines if line.strip()]
    is_one_column = filled and "," not in filled[0] and 2 * sum(map(_is_number, filled)) >= len(filled) - 1
    best = max(_SEPARATORS.replace(",", "") if is_one_column else _SEPARATORS, key=rows_of_one_width)
    # A separator that few lines have is only part of some text.
    return best if rows_of_one_width(best) * 4 > len(_rows(lines, best)) else "\t"


def _is_number(text: str) -> bool:
    return scan_number(text) is not None


def _has_values(row: list[str]) -> bool:
    return any(_is_number(cell) or MOMENT.fullmatch(cell) for cell in row)


def _header_line(rows: _Rows) -> int:
    lines = list(rows)
    # A row index, as pandas writes it, has no name.
    filled = [1 + sum(map(bool, row[1:])) for row in rows.values()]
    widths = Counter(len(row) for row in rows.values())
    width = min(max(filled), max(widths, key=lambda size: (widths[size], size)))
    first = next(index for index, count in enumerate(filled) if count >= width or count > max(2, width / 2))
    has_values = [_has_values(rows[line]) for line in lines[: first + 3]]
    if has_values[first]:  # a row with too many cells, below the header
        above = [index for index in range(first) if filled[index] > 1 and not has_values[index]]
        return lines[above[-1] if above else first]
    names_groups = has_values[first:] == [False, False, True] and len(set(rows[lines[first]]) - {""}) <= width / 2
    return lines[first + 1] if names_groups and filled[first + 1] >= width else lines[first]


def _names(header: list[str]) -> tuple[list[str], set[str]]:
    while not header[-1]:
        header = header[:-1]
    names: list[str] = []
    unnamed = set()
    for position, cell in enumerate(header, 1):
        name = wanted = f"column_{position}" if snake_case(cell) == "_" else snake_case(cell)
        copy = 1
        while name in names:
            copy += 1
            name = f"{wanted}_{copy}"
        if name != wanted:
            warn("column-renamed", f'two columns are named "{wanted}", so column {position} becomes "{name}".')
        if not cell:
            unnamed.add(name)
        names.append(name)
    return names, unnamed
