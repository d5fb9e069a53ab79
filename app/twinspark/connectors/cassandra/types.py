"""Cassandra's types, as Spark and Python have them."""

import functools
import ipaddress
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from cassandra.util import Date
from pyspark.sql import types as T

from twinspark.backports import UTC
from twinspark.display.text import as_text

SPARK_TYPES: dict[str, T.DataType] = {
    "boolean": T.BooleanType(),
    "tinyint": T.ByteType(),
    "smallint": T.ShortType(),
    "int": T.IntegerType(),
    "bigint": T.LongType(),
    "varint": T.DecimalType(38, 0),
    "float": T.FloatType(),
    "double": T.DoubleType(),
    "blob": T.BinaryType(),
    "date": T.DateType(),
    "timestamp": T.TimestampType(),
} | dict.fromkeys(["text", "ascii", "uuid", "timeuuid", "inet"], T.StringType())


def cql_type(data_type: T.DataType) -> str:
    if isinstance(data_type, T.DecimalType):
        return "decimal"
    if isinstance(data_type, T.TimestampNTZType):
        return "timestamp"
    return next((kind for kind, spark_type in SPARK_TYPES.items() if spark_type == data_type), "text")


UserTypes = Mapping[str, Mapping[str, str]]


@functools.cache
def parts_of(kind: str) -> tuple[str, list[str]]:
    """`map<text, frozen<list<int>>>` is a map, of text and of list<int>."""
    name, _, inner = kind.strip().partition("<")
    parts, depth = [""], 0
    for character in inner[:-1]:
        depth += {"<": 1, ">": -1}.get(character, 0)
        parts += [""] if character == "," and not depth else []
        parts[-1] += "" if character == "," and not depth else character
    return parts_of(parts[0]) if name == "frozen" else (name.strip('"'), [part.strip() for part in parts if part])


def as_held(value: Any, kind: str, user_types: UserTypes) -> Any:
    """A value from Spark or from the driver, as a column of that type holds it. The driver can bind the result."""
    name, parts = parts_of(kind)
    if value is not None and name in user_types:
        fields = user_types[name]
        given = value.values() if isinstance(value, dict) else value
        return {field: as_held(each, fields[field], user_types) for field, each in zip(fields, given, strict=False)}
    if value is not None and name in ("list", "set", "map"):  # Cassandra does not tell an empty one from null
        items = [as_held(each, parts[0], user_types) for each in value]
        if name == "map":
            return (
                dict(zip(map(as_text, items), (as_held(v, parts[1], user_types) for v in value.values()), strict=True))
                or None
            )
        return (items if name == "list" else sorted({as_text(each) for each in items})) or None
    match value:
        case datetime():
            return value.replace(microsecond=value.microsecond // 1000 * 1000, tzinfo=value.tzinfo or UTC)
        case Date():
            return value.date()
        case str() if kind.endswith("uuid"):
            return UUID(value)
        case str() if kind == "inet":
            return str(ipaddress.ip_address(value))
        case float() if kind == "decimal":
            return Decimal(repr(value))
        case Decimal() if kind == "varint":
            return int(value)
        case bytearray():
            return bytes(value)
    return value
