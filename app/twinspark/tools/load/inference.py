"""From the columns' profiles to how each is read, and to the schema of a new topic or table."""

import re
from collections.abc import Iterator

from twinspark.config.notices import warn
from twinspark.errors import NotFoundError, SchemaError, did_you_mean
from twinspark.model.column_names import snake_case
from twinspark.tools.load.profile import MAX_FIELDS, Profile
from twinspark.tools.load.reading import ReadOptions
from twinspark.tools.load.schemas import Schema

PRECISION = 38
_KINDS = ("record", "array", "number", "date", "clock", "boolean")
_DATE_NAME = re.compile(r"(^|[._])(date|datum|day|time|timestamp)($|_)|_(on|at)$")
# A spreadsheet counts days from 1900, so these are the years from 1982 to 2063.
_SERIAL_DATE = re.compile(r"[345]\d{4}([.,]\d+)?")


def column_path(text: str) -> str:
    return ".".join(map(snake_case, text.split(".")))


def settle(rows: Profile, options: ReadOptions) -> None:
    """Gives each column its kind, decimal mark and date order. Where one is left open, its first value fails."""
    columns = list(_walk(rows, ""))
    paths = [path for path, _ in columns]
    as_text = {snake_case(name) if snake_case(name) in paths else column_path(name) for name in options.text}
    for name in as_text - set(paths):
        raise NotFoundError(f'--text: there is no column "{name}".{did_you_mean(name, paths)}')
    for path, column in columns:
        column.kind = "text" if path in as_text else _kind(column, options)
    file_marks = {_own_mark(column) for _, column in columns if column.kind == "number"} - {None}
    for path, column in columns:
        column.mark = options.decimal_mark or _inferred_mark(column, file_marks)
        column.order = options.date_order or _own_order(column)
        column.units = set(options.unit) | {sign for sign, _ in column.currencies.most_common(1)}
        if column.kind == "number" and _DATE_NAME.search(path) and _SERIAL_DATE.fullmatch(column.example):
            warn(
                "serial-dates",
                f'column "{path}" is read as numbers, but {column.example} may be a spreadsheet\'s serial date. '
                "If so, format the column as dates and save the file again.",
            )


def _inferred_mark(column: Profile, file_marks: set[str | None]) -> str | None:
    own = _own_mark(column)
    if column.kind != "number" or "two numbers" not in column.signs:
        return own
    # Here the wrong mark is wrong by a factor of 1,000, so the whole file must agree on it.
    mark = _only(file_marks)
    # 12.50 elsewhere shows that the point in 1.085 is a decimal mark, but not that the comma in 1,085 is none.
    has_only_that_mark = not any(places for other, places in column.scales.items() if other != mark)
    return mark if own or has_only_that_mark else None


def _walk(profile: Profile, prefix: str) -> Iterator[tuple[str, Profile]]:
    for name, column in profile.fields.items():
        level: Profile | None = column
        while level:
            yield prefix + name, level
            yield from _walk(level, f"{prefix}{name}.")
            level = level.items


def _only(choices: set[str | None]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


def _own_mark(column: Profile) -> str | None:
    return column.marks.most_common(1)[0][0] if column.marks else None


def _best_orders(column: Profile) -> list[str]:
    return [order for order, count in column.orders.items() if count == max(column.orders.values())]


def _own_order(column: Profile) -> str | None:
    best = _best_orders(column)
    # A tie is left open only while one order reads every date. Otherwise any choice reports the odd one out.
    is_mixed = best and column.orders[best[0]] < column.votes["date"] and len(column.orders) > 1
    return best[0] if "ordered" in column.signs and (len(best) == 1 or is_mixed) else None


def _kind(column: Profile, options: ReadOptions) -> str:
    """The kind of at least half of the values. The rest are then reported, instead of making the column text."""
    votes = column.votes.copy()
    if "fraction" in column.signs or options.unit:  # 12.50 EUR is an amount, but 12 B is an address
        votes["number"] += votes["measure"]
    kind = max(_KINDS, key=lambda kind: votes[kind])
    if not votes[kind] or votes[kind] * 2 < column.count - votes["placeholder"]:
        return "text"
    if kind == "number" and "fraction" not in column.signs:
        is_quoted_id = "unquoted" not in column.signs and not any(column.scales.values()) and not column.currencies
        if "code" in column.signs or is_quoted_id:
            return "text"
    if kind == "boolean" and "unquoted" not in column.signs:
        return "text"
    return kind


def infer_record(profile: Profile, name: str) -> Schema:
    """Every field is optional, so that a later file with a gap still fits."""
    if "too wide" in profile.signs:
        raise SchemaError(
            f'"{name}" has over {MAX_FIELDS} different keys.\nMake it a map with --schema, or keep it as --text.'
        )
    fields = [
        {"name": field, "type": ["null", _type(column, f"{name}.{field}")], "default": None}
        for field, column in profile.fields.items()
    ]
    return {"type": "record", "name": name, "fields": fields}


def _type(column: Profile, name: str) -> Schema:
    match column.kind:
        case "record":
            return infer_record(column, name)
        case "array":
            return {"type": "array", "items": ["null", _type(column.items or Profile(), name)]}
        case "number":
            scale = min(PRECISION, column.scales[column.mark or "."])
            if scale or "huge" in column.signs or column.currencies:
                return {"type": "bytes", "logicalType": "decimal", "precision": PRECISION, "scale": scale}
            return "long"
        case "date" if "clock" in column.signs:
            return {"type": "long", "logicalType": "timestamp-micros"}
        case "date":
            return {"type": "int", "logicalType": "date"}
    return "boolean" if column.kind == "boolean" else "string"
