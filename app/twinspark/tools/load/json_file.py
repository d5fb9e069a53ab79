"""A JSON Lines file, as batches, and values as JSON again. No number passes through a float."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from twinspark.display.text import plain
from twinspark.errors import DataError
from twinspark.model.column_names import snake_case
from twinspark.tools.load.numbers import JsonNumber
from twinspark.tools.load.reading import BATCH_BYTES, BATCH_ROWS, Batch, ReadOptions, TextFile


def read_json_lines(file: TextFile, options: ReadOptions) -> Iterator[Batch]:
    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return {key: None if value in options.null else value for key, value in pairs} if options.null else found

    decoder = json.JSONDecoder(
        parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=str, object_pairs_hook=as_object
    )
    rows: dict[int, dict[str, Any]] = {}
    full_at = file.characters_read + BATCH_BYTES
    for line, text in enumerate(file, 1):
        if not text.strip():
            continue
        try:
            rows[line] = _row(decoder, text)
        except (ValueError, RecursionError) as error:
            reason = f"{error.msg} at character {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise DataError(
                f"{file.path}, line {line}: {reason}: {text.strip()[:80]}\n"
                "JSON Lines is one whole object on each line, with no array around them, commas between or comments."
            ) from None
        if len(rows) == BATCH_ROWS or file.characters_read > full_at:
            yield by_column(rows)
            rows, full_at = {}, file.characters_read + BATCH_BYTES
    yield by_column(rows)


def _row(decoder: json.JSONDecoder, text: str) -> dict[str, Any]:
    found = decoder.decode(text)
    if not isinstance(found, dict):
        raise ValueError("this is not a JSON object")
    if "\\ud" in text or "\\uD" in text:
        json_text(found).encode()  # half of a surrogate pair is valid JSON, but is not text
    return with_column_names(found)


def with_column_names(record: dict[str, Any]) -> dict[str, Any]:
    row = {snake_case(key): value for key, value in record.items()}
    if len(row) < len(record):
        names = [snake_case(key) for key in record]
        raise ValueError(f'two keys both become the column "{max(names, key=names.count)}"')
    return row


def by_column(rows: dict[int, dict[str, Any]]) -> Batch:
    names = dict.fromkeys(name for row in rows.values() for name in row)
    return Batch(list(rows), {name: [row.get(name) for row in rows.values()] for name in names})


def json_text(value: Any) -> str:
    match value:
        case JsonNumber():
            return str(value)
        case Decimal():
            return format(value, "f")
        case tuple():  # a union's branch, and its value
            return json_text(value[1])
        case dict():
            return "{" + ", ".join(f"{json_text(key)}: {json_text(item)}" for key, item in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(json_text, value)) + "]"
    return json.dumps(plain(value), ensure_ascii=False)
