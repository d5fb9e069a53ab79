"""A CSV file, as batches of text."""

import csv
from collections.abc import Iterator
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from twinspark.errors import DataError
from twinspark.load.layout import csv_reader, find_layout
from twinspark.load.reading import BATCH_BYTES, BATCH_ROWS, MAX_LINE_CHARACTERS, Batch, ReadOptions, TextFile
from twinspark.text import plural


class CsvFile:
    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        self._file = file
        self._nulls = pa.array(["", *options.null], pa.string())
        self.layout = find_layout(file, options)

    def __iter__(self) -> Iterator[Batch]:
        file, layout, width = self._file, self.layout, len(self.layout.names)
        reader = csv_reader(islice(file, layout.header_line - 1, None), layout.separator)
        # One flat list: a list for each row would keep the garbage collector busy.
        cells: list[str] = []
        lines: list[int] = []
        line, full_at = layout.header_line, file.characters_read + BATCH_BYTES
        try:
            next(reader)
            line = layout.header_line + reader.line_num
            for row in reader:
                cells += row if len(row) == width else self._fitted(row, line)
                lines.append(line)
                line = layout.header_line + reader.line_num
                if len(lines) == BATCH_ROWS or file.characters_read > full_at:
                    yield self._batch(cells, lines)
                    cells, lines, full_at = [], [], file.characters_read + BATCH_BYTES
        except csv.Error as error:
            raise DataError(
                f"{file.path}, line {line}: a quote is left open or is out of place ({error}).\n"
                'Put such a value in quotes, and double each quote inside it: "a ""b"" c".'
            ) from None
        if lines:
            yield self._batch(cells, lines)

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Only empty cells may be added or dropped: any other difference may have shifted the values."""
        width, separator = len(self.layout.names), self.layout.separator
        if not "".join(row).strip():
            return [""] * width
        if len(row) > width and not "".join(row[width:]).strip():
            return row[:width]
        raise DataError(
            f"{self._file.path}, line {line}: the row has {plural(len(row), 'cell')}, and the header on line "
            f"{self.layout.header_line} has {plural(width, 'name')}: {separator.join(row)[:120]}\n"
            f"Correct or remove the row; a value with {separator!r} in it needs quotes. "
            "If the table was misread, give --separator or --header-line."
        )

    def _batch(self, cells: list[str], lines: list[int]) -> Batch:
        width = len(self.layout.names)
        columns = [pc.utf8_trim_whitespace(pa.array(cells[index::width], pa.string())) for index in range(width)]
        is_filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
        if is_filled.false_count:
            columns, lines = [column.filter(is_filled) for column in columns], pc.filter(lines, is_filled).to_pylist()
        columns = [pc.if_else(pc.is_in(column, self._nulls), None, column) for column in columns]
        return Batch(lines, dict(zip(self.layout.names, columns, strict=True)))
