"""Values as text, for JSON, spreadsheets and terminals."""

import base64
import json
import math
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from twinspark.backports import UTC

# Past this many places, trailing zeros come from a wide type such as decimal(38,18), not from the data.
_WIDE_SCALE = 8
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(value: Any) -> Any:
    """A value as JSON holds it: decimals as strings, times in ISO 8601, bytes in base64."""
    match value:
        case Decimal():
            whole, _, fraction = format(value, "f").partition(".")
            if len(fraction) > _WIDE_SCALE:
                fraction = fraction.rstrip("0").ljust(2, "0")
            return f"{whole}.{fraction}" if fraction else whole
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()
        case date() | time():
            return value.isoformat()
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case dict():
            return {as_text(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case float() if not math.isfinite(value):
            return str(value)
        case None | bool() | int() | float() | str():
            return value
    return str(value)


def as_text(value: Any) -> str:
    simple = plain(value)
    return simple if isinstance(simple, str) else json.dumps(simple, ensure_ascii=False)


def for_terminal(text: str) -> str:
    """Shows control characters instead of letting the terminal obey them."""
    return _CONTROL_CHARACTERS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def for_spreadsheet(text: str) -> str:
    """Keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def first_line(text: str) -> str:
    """Of a message, the cause without the advice."""
    return text.partition("\n")[0].removesuffix(".")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration_text(length: timedelta) -> str:
    """In the largest unit of which there are at least two."""
    seconds = length.total_seconds()
    unit, size = next(((unit, size) for unit, size in _UNITS.items() if seconds >= 2 * size), ("second", 1))
    return plural(int(seconds // size), unit)
