"""Cassandra's types, as Spark and Python have them."""

import ipaddress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from cassandra.util import Date
from pyspark.sql import types as T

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


def as_held(value: Any, kind: str) -> Any:
    """A value from Spark or from the driver, as a column of that type holds it. The driver can bind the result."""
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
