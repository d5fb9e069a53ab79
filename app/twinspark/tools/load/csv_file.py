"""A CSV file, as batches of text."""

import csv
from collections.abc import Iterator
from functools import reduce
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from twinspark.display.text import plural
from twinspark.errors import DataError
from twinspark.tools.load.csv_layout import csv_reader, find_layout
from twinspark.tools.load.reading import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_LINE_CHARACTERS,
    Batch,
    ReadOptions,
    TextFile,
    lines_of,
)


class CsvFile:
    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        self._file = file
        self._nulls = ["", *options.null]
        self.layout = find_layout(file, options)

    def __iter__(self) -> Iterator[Batch]:
        header = csv_reader(islice(self._file, self.layout.header_line - 1, None), self.layout.separator, strict=False)
        if self.layout.has_header:
            next(header)
        line = self.layout.header_line + header.line_num
        chunks = self._file.chunks(BATCH_BYTES, skipped_lines=line - 1)
        for chunk in chunks:
            if not (columns := self._split_plain(chunk)):
                yield from self._parse(lines_of(chain([chunk], chunks)), line)
                return
            yield self._batch(columns, list(range(line, line + len(columns[0]))))
            line += len(columns[0])

    def _split_plain(self, chunk: str) -> list[Any] | None:
        """A shortcut for text with no quotes, in which every line is one whole row."""
        if '"' in chunk or not self.layout.separator.isascii():
            return None
        names = self.layout.names
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(chunk.encode()),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.layout.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        return [column.combine_chunks() for column in table.columns]

    def _parse(self, text: Iterator[str], first_line: int) -> Iterator[Batch]:
        file, width = self._file, len(self.layout.names)
        reader = csv_reader(text, self.layout.separator)
        # One flat list: a list for each row would keep the garbage collector busy.
        cells: list[str] = []
        lines: list[int] = []

        def batch() -> Batch:
            return self._batch([pa.array(cells[index::width], pa.string()) for index in range(width)], lines)

        line, full_at = first_line, file.characters_read + BATCH_BYTES
        try:
            for row in reader:
                cells += row if len(row) == width else self._fitted(row, line)
                lines.append(line)
                line = first_line + reader.line_num
                if len(lines) == BATCH_ROWS or file.characters_read > full_at:
                    yield batch()
                    cells, lines, full_at = [], [], file.characters_read + BATCH_BYTES
        except csv.Error as error:
            raise DataError(
                f"{file.path}, line {line}: a quote is left open or is out of place ({error}).\n"
                'Put such a value in quotes, and double each quote inside it: "a ""b"" c".'
            ) from None
        if lines:
            yield batch()

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Only empty cells may be added or dropped: any other difference may have shifted the values."""
        width, separator = len(self.layout.names), self.layout.separator
        if not "".join(row).strip():
            return [""] * width
        if len(row) > width and not "".join(row[width:]).strip():
            return row[:width]
        layout, more = self.layout, [f"name{number}" for number in range(width + 1, len(row) + 1)]
        named = f"the header on line {layout.header_line}" if layout.has_header else "--columns"
        naming = f" If the last have no name: --columns {','.join([*layout.names, *more])}" if more else ""
        raise DataError(
            f"{self._file.path}, line {line}: the row has {plural(len(row), 'cell')}, and {named} "
            f"has {plural(width, 'name')}: {separator.join(row)[:120]}\n"
            f"Correct or remove the row; a value with {separator!r} in it needs quotes. "
            f"If the table was misread, give --separator or --header-line.{naming}"
        )

    def _batch(self, columns: list[Any], lines: list[int]) -> Batch:
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
        is_filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
        if is_filled.false_count:
            columns, lines = [column.filter(is_filled) for column in columns], pc.filter(lines, is_filled).to_pylist()
        return Batch(lines, dict(zip(self.layout.names, map(self._with_nulls, columns), strict=True)))

    def _with_nulls(self, column: Any) -> Any:
        is_null = reduce(pc.or_, (pc.equal(column, null) for null in self._nulls))
        return pc.if_else(is_null, None, column) if is_null.true_count else column
