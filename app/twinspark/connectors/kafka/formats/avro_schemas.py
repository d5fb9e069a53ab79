"""The Avro schema that a new subject gets."""

from typing import Any

from pyspark.sql import types as T

from twinspark.connectors.kafka.registry import avro_name
from twinspark.errors import SchemaError

_SIMPLE: dict[type[T.DataType], Any] = {
    T.StringType: "string",
    T.NullType: "string",
    T.BooleanType: "boolean",
    T.ByteType: "int",
    T.ShortType: "int",
    T.IntegerType: "int",
    T.LongType: "long",
    T.FloatType: "float",
    T.DoubleType: "double",
    T.BinaryType: "bytes",
    T.DateType: {"type": "int", "logicalType": "date"},
    T.TimestampType: {"type": "long", "logicalType": "timestamp-micros"},
    T.TimestampNTZType: {"type": "long", "logicalType": "local-timestamp-micros"},
}


def record_schema(struct: T.StructType, name: str) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [field_schema(field, name) for field in struct.fields]}


def field_schema(field: T.StructField, record: str) -> dict[str, Any]:
    """Always optional, since what Spark knows of nulls differs between a batch and a stream."""
    if field.name != avro_name(field.name):
        raise SchemaError(f'Avro allows no field named "{field.name}".\nRename it, say to "{avro_name(field.name)}".')
    return {"name": field.name, "type": ["null", _type(field.dataType, f"{record}_{field.name}")], "default": None}


def _type(data_type: T.DataType, name: str) -> Any:
    match data_type:
        case T.DecimalType():
            # The widest precision, so that the total never outgrows its schema.
            return {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": data_type.scale}
        case T.StructType():
            return record_schema(data_type, name)
        case T.ArrayType():
            return {"type": "array", "items": ["null", _type(data_type.elementType, name)]}
        case T.MapType() if isinstance(data_type.keyType, T.StringType):
            return {"type": "map", "values": ["null", _type(data_type.valueType, name)]}
    if type(data_type) not in _SIMPLE:
        raise SchemaError(f"Avro has no type for {data_type.simpleString()} ({name}).\nCast it in a step.")
    return _SIMPLE[type(data_type)]
