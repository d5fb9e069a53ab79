"""What the three readers share: their options, the batches that they yield, and how bytes become text."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
from bs4.dammit import UnicodeDammit

from twinspark.config.notices import warn
from twinspark.errors import DataError, UsageError
from twinspark.model.units import check_time_zone

BATCH_ROWS = 20_000
BATCH_BYTES = 4 * 1024 * 1024
MAX_LINE_CHARACTERS = 16 * 1024 * 1024
_SAMPLE_BYTES = 1024 * 1024
# The first that fits, after a byte-order mark. A statistical guess would misread some valid UTF-8.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
# Read as Western European, these come from another script, from UTF-8 with a stray byte, or from no letter at all.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x82\xac|[\x81\x8d\x8f\x90\x9d]")
_CHOICES = {"decimal_mark": (".", ","), "date_order": ("dmy", "mdy", "ymd"), "totals": ("skip", "keep")}


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that can be read in more than one way."""

    encoding: str | None
    separator: str | None
    header_line: int | None
    decimal_mark: str | None
    date_order: str | None
    time_zone: str
    totals: str | None
    text: Sequence[str]
    null: Sequence[str]
    unit: Sequence[str]
    columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise UsageError(f'{name} is one of {" ".join(choices)}, not "{getattr(self, name)}".')
        for name in ("text", "null", "unit"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, [getattr(self, name)])
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", next(csv.reader([self.columns], skipinitialspace=True), []))
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UsageError(f'"{self.separator}" cannot separate columns. Give one character, or "tab".')
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f'"{self.encoding}" is not an encoding. Use a name such as utf-8 or cp1252.') from None
        check_time_zone(self.time_zone)


@dataclass(frozen=True)
class Batch:
    """Some rows, by column. A CSV column is an Arrow array of text, and any other is a list."""

    lines: list[int]  # where each row begins; in an Avro file, its number
    columns: dict[str, Any]

    def values(self, name: str) -> list[Any]:
        column = self.columns.get(name, [None] * len(self.lines))
        values: list[Any] = column.to_pylist() if isinstance(column, pa.Array) else column
        return values


class BadValue(Exception):
    """A value does not fit. Whoever knows its line turns this into a DataError."""

    def __init__(self, reason: str, advice: str = "") -> None:
        self.reason, self.advice = reason, advice
        self.path: list[str] = []  # from the column down to a nested value
        self.innermost: list[Any] = []  # that value, once it is known


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Unpacks gzip on the way."""
    with path.open("rb") as file:
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as damage:
            raise DataError(f"{path} cannot be unpacked: {damage}\nCopy or export it again.") from None


def guess_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        sample = _whole_lines(file)
    encoding = UnicodeDammit(sample, user_encodings=_ENCODINGS).original_encoding or "utf-8"
    if not encoding.startswith("utf"):
        if _NOT_WESTERN.search(sample):
            raise DataError(
                f"{path} is not UTF-8 throughout, and does not look Western European.\n"
                "Name its encoding, as in --encoding cp1251."
            )
        warn("encoding-guessed", f"{path.name} is read as {encoding}. If letters look wrong, give --encoding.")
    return encoding


def _whole_lines(file: BinaryIO) -> bytes:
    """The start of a file, with no character cut in two: in UTF-16, a line's end has a second byte."""
    sample = file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)
    return sample.removesuffix(b"\n") if len(sample) % 2 else sample


def lines_of(chunks: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(chunk, newline="") for chunk in chunks)


class TextFile:
    """Lines of text, with accents composed so that equal names group together."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        self.characters_read = 0

    def __iter__(self) -> Iterator[str]:
        return lines_of(self.chunks(_SAMPLE_BYTES // 16))

    def chunks(self, size: int, skipped_lines: int = 0) -> Iterator[str]:
        """Pieces of whole lines."""
        try:
            with open_bytes(self.path) as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
                for _ in range(skipped_lines):
                    file.readline()
                chunk = file.read(size).removeprefix("\ufeff")
                while chunk:
                    rest_of_line = file.readline(MAX_LINE_CHARACTERS)
                    if len(rest_of_line) == MAX_LINE_CHARACTERS:
                        raise DataError(f"{self.path} has a line of over 16 MiB.\nSave it with one row a line.")
                    self.characters_read += len(chunk) + len(rest_of_line)
                    yield unicodedata.normalize("NFC", chunk + rest_of_line)
                    chunk = file.read(size)
        except UnicodeError as error:
            raise DataError(
                f"{self.path} is not {self.encoding} text: {error}\nName its encoding, as in --encoding cp1252."
            ) from None
