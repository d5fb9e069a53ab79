"""One value of the file, as one value of a simple Avro type: exactly, or not at all."""

import json
import math
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any

import numpy as np

from twinspark.display.text import as_text
from twinspark.tools.load.json_file import json_text
from twinspark.tools.load.moments import in_utc, read_clock, read_moment
from twinspark.tools.load.numbers import is_code, read_number
from twinspark.tools.load.profile import Profile
from twinspark.tools.load.reading import BadValue
from twinspark.tools.load.schemas import Schema, describe, kind, logical_kind

Converter = Callable[[Any], Any]
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_BITS = {"smallint": 16, "int": 32, "long": 64}


@dataclass(frozen=True)
class ValueRules:
    """What holds for every column of a load."""

    zone: tzinfo
    is_csv: bool
    codes_are_numbers: bool  # the user's own --schema says that 00123 is a number


@dataclass(frozen=True)
class Scalar:
    """Beside Avro's own attributes, a table's column may have "maxLength", or a "precision" for its seconds."""

    schema: Schema
    column: Profile
    rules: ValueRules

    def converter(self) -> Converter:
        by_kind: dict[str, Converter] = {"decimal": self._decimal, "date": self._date, "uuid": self._uuid}
        by_kind |= {"string": self._string, "enum": self._symbol, "json": self._json, "boolean": self._boolean}
        by_kind |= dict.fromkeys(("int", "long"), self._whole) | dict.fromkeys(("float", "double"), self._float)
        by_kind |= dict.fromkeys(("bytes", "fixed"), self._bytes) | {"null": self._refuse}
        for unit in ("millis", "micros"):
            by_kind |= {f"time-{unit}": self._clock, f"timestamp-{unit}": self._timestamp}
            by_kind[f"local-timestamp-{unit}"] = self._timestamp
        return by_kind.get(logical_kind(self.schema)) or by_kind[kind(self.schema)]

    def _attribute(self, name: str, default: Any = None) -> Any:
        return self.schema.get(name, default) if isinstance(self.schema, dict) else default

    def _refuse(self, value: Any) -> Any:
        raise BadValue(f"does not fit the type {describe(self.schema)}")

    def _number(self, value: Any) -> Decimal:
        if isinstance(value, str):
            is_amount = "fraction" in self.column.signs
            if is_code(value.strip()) and not (is_amount or self.rules.codes_are_numbers):
                raise BadValue(f"is a code, and would lose its first character as {describe(self.schema)}")
            return read_number(value, self.column.mark, self.column.units)
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal) or not math.isfinite(value):
            raise BadValue("is not a number")
        return Decimal(str(value))

    def _whole(self, value: Any) -> int:
        number = self._number(value)
        bound = 2 ** (_BITS.get(logical_kind(self.schema), _BITS[kind(self.schema)]) - 1)
        if not -bound <= number < bound:
            raise BadValue(f"is too large for the type {describe(self.schema)}")
        if number != int(number):
            raise BadValue(f"is not a whole number, as the type {describe(self.schema)} needs")
        return int(number)

    def _decimal(self, value: Any) -> Decimal:
        number, precision = self._number(value), self._attribute("precision")
        if precision is not None:  # PostgreSQL's plain numeric has none
            exact = Context(prec=precision, traps=[Inexact, InvalidOperation])
            try:
                number = number.quantize(Decimal(f"1e{-self._attribute('scale', 0)}"), context=exact)
            except Inexact:
                raise BadValue(f"has more decimal places than {describe(self.schema)} holds") from None
            except InvalidOperation:
                raise BadValue(f"has more digits than {describe(self.schema)} holds") from None
        return number or number.copy_abs()

    def _float(self, value: Any) -> float:
        is_single = kind(self.schema) == "float"
        if isinstance(value, str) and re.fullmatch(r"nan|[-+]?inf(inity)?", value, re.IGNORECASE):
            return float(value)
        with np.errstate(over="ignore"):
            if isinstance(value, float) and (not is_single or math.isnan(value) or float(np.float32(value)) == value):
                return value
            number = self._number(value)
            read_back = str(np.float32(number) if is_single else float(number))
        if Decimal(read_back) != number:
            raise BadValue(f"would become {read_back} as a {kind(self.schema)}")
        return float(number)

    def _moment(self, value: Any) -> datetime:
        if isinstance(value, str):
            return read_moment(value, self.column.order)
        if not isinstance(value, date):
            raise BadValue("is not a date")
        return value if isinstance(value, datetime) else datetime.combine(value, time())

    def _date(self, value: Any) -> date:
        moment = self._moment(value)
        if moment.time() != time() or moment.utcoffset():
            raise BadValue("has a time of day, which the type date would lose")
        return moment.date()

    def _timestamp(self, value: Any) -> datetime:
        moment = self._moment(value)
        self._check_fraction(moment.microsecond)
        if not logical_kind(self.schema).startswith("local"):
            return in_utc(moment, self.rules.zone)
        if moment.tzinfo:
            raise BadValue("has a time zone, which a local timestamp would lose")
        return moment

    def _clock(self, value: Any) -> time:
        clock: time = value if isinstance(value, time) else read_clock(as_text(value))
        self._check_fraction(clock.microsecond)
        return clock

    def _check_fraction(self, microsecond: int) -> None:
        digits = 3 if logical_kind(self.schema).endswith("millis") else self._attribute("precision", 6)
        if microsecond % 10 ** (6 - digits):
            raise BadValue(f"has more than the {digits} decimal places of a second that its column holds")

    def _string(self, value: Any) -> str:
        if isinstance(value, str):
            text = read_clock(value).isoformat() if self.column.kind == "clock" and value else str(value)
        elif isinstance(value, dict | list | Decimal):
            text = json_text(value)
        else:
            text = self._refuse(value) if isinstance(value, bytes) else as_text(value)
        if len(text) > self._attribute("maxLength", len(text)):
            raise BadValue(f"is longer than the {self._attribute('maxLength')} characters that its column holds")
        return text

    def _symbol(self, value: Any) -> Any:
        if value not in self.schema["symbols"]:
            raise BadValue(f"is not one of {', '.join(self.schema['symbols'])}")
        return str(value)

    def _uuid(self, value: Any) -> Any:
        if kind(self.schema) == "fixed" and isinstance(value, bytes):
            return self._bytes(value)
        try:
            parsed = uuid.UUID(str(value))
        except ValueError:
            raise BadValue("is not a UUID") from None
        return parsed.bytes if kind(self.schema) == "fixed" else str(parsed)

    def _json(self, value: Any) -> str:
        if not self.rules.is_csv:
            return json_text(value)
        try:
            json.loads(value)
        except ValueError:
            raise BadValue("is not JSON") from None
        return str(value)

    def _boolean(self, value: Any) -> bool:
        found = _BOOLEANS.get(str(value).strip().lower())
        if found is None:
            raise BadValue("is not true or false")
        return found

    def _bytes(self, value: Any) -> Any:
        fits = isinstance(value, bytes) and len(value) == self._attribute("size", len(value))
        return value if fits else self._refuse(value)
