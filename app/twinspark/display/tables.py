"""Rows on stdout, as a table, CSV or JSON."""

import csv
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from rich.cells import cell_len

from twinspark.display.text import as_text, for_spreadsheet, for_terminal, plain


def print_in_format(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], output_format: str, extra: Callable[[], Mapping[str, Any]]
) -> None:
    """`extra` gives what goes beside "rows" in JSON, once they are all read. The other formats leave it out."""
    if output_format == "json":
        # Row by row, as there may be millions.
        print('{"rows": [', end="")
        for index, row in enumerate(rows):
            print(", " if index else "", json.dumps(plain(dict(zip(columns, row, strict=True)))), sep="", end="")
        print(
            "]", *(f", {json.dumps(name)}: {json.dumps(plain(value))}" for name, value in extra().items()), "}", sep=""
        )
    elif output_format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_csv_cell, columns))
        writer.writerows(map(_csv_cell, row) for row in rows)
    else:
        _print_table(columns, list(rows))
    sys.stdout.flush()


def print_as_they_come(columns: Sequence[str], rows: Iterable[Sequence[Any]], output_format: str) -> None:
    """A line for each row, for rows that have no end."""
    for row in rows if output_format == "json" else itertools.chain([columns], rows):
        if output_format == "json":
            print(json.dumps(plain(dict(zip(columns, row, strict=True)))))
        elif output_format == "csv":
            csv.writer(sys.stdout, lineterminator="\n").writerow(map(_csv_cell, row))
        else:
            print("  ".join(for_terminal(as_text(value)) for value in row))
        sys.stdout.flush()


def _csv_cell(value: Any) -> str:
    if isinstance(value, str):
        # Line breaks and tabs are data in a file. Other control characters could drive the terminal that shows it.
        pieces = for_spreadsheet(value).replace("\r\n", "\n").split("\n")
        return "\n".join("\t".join(map(for_terminal, piece.split("\t"))) for piece in pieces)
    return "" if value is None else as_text(value)


def _print_table(columns: Sequence[str], rows: list[Sequence[Any]]) -> None:
    """Never wraps or shortens a cell, as that could hide the digits of a total."""
    cells = [[for_terminal(as_text(value)) for value in row] for row in [columns, *rows]]
    widths = [max(cell_len(row[index]) for row in cells) for index in range(len(columns))]
    numeric = [any(isinstance(row[index], int | float | Decimal) for row in rows) for index in range(len(columns))]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        line = (gap + cell if right else cell + gap for cell, gap, right in zip(row, gaps, numeric, strict=True))
        print("  ".join(line).rstrip())
