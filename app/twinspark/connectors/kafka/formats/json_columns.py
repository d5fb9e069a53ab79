"""The columns of JSON that has no registered schema: from sampled records, or from Kafka Connect's wrapper."""

import itertools
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from twinspark.model.field_use import FieldUse

DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18}
MAX_DEPTH = 32
_CONNECT_TYPES: dict[str, Any] = {"int8": "long", "int16": "long", "int32": "long", "int64": "long"}
_CONNECT_TYPES |= {"boolean": "boolean", "float": DECIMAL, "double": DECIMAL, "float32": DECIMAL, "float64": DECIMAL}


def from_samples(objects: Sequence[dict[str, Any]], use: FieldUse | None = None) -> Any:
    """`objects` must have been parsed with Decimal for fractions. With no `use`, as for keys, only the values count."""
    numbers = itertools.count()
    wrapped = [each["schema"] for each in objects if _is_wrapped(each)]
    if len(wrapped) * 2 <= len(objects):
        return _infer(objects, numbers, (), use)
    fields = {"schema": _infer(wrapped, numbers, ("schema",), None), "payload": _from_connect(wrapped, numbers, 1)}
    # The decoder then reads each payload by the schema beside it.
    name = next((each["name"] for each in wrapped if isinstance(each, dict) and "name" in each), None)
    return record(fields, numbers) | {"twinspark.wrapped": True} | ({"twinspark.name": str(name)} if name else {})


def _is_wrapped(value: dict[str, Any]) -> bool:
    return value.keys() == {"schema", "payload"} and isinstance(value["schema"], dict) and "type" in value["schema"]


def _infer(values: Sequence[Any], numbers: Iterator[int], path: tuple[str, ...], use: FieldUse | None) -> Any:
    values = [value for value in values if value is not None]
    kinds = {type(value) for value in values}
    if kinds == {dict} and any(values) and len(path) < MAX_DEPTH:
        names = dict.fromkeys(name for value in values for name in value)
        return record({n: _infer([v.get(n) for v in values], numbers, (*path, n), use) for n in names}, numbers)
    if kinds == {list} and len(path) < MAX_DEPTH:
        return array(_infer([item for value in values for item in value], numbers, (*path, path[-1]), use))
    if kinds == {bool}:
        return "boolean"
    if kinds == {int} and all(abs(value) < 2**63 for value in values):
        return DECIMAL if use and (use.is_amount(path) or use.ignores(path)) else "long"
    if not kinds and use and path and use.adds_up(path):  # SQL would add text up as doubles
        return DECIMAL
    # Text holds any JSON value, so a field of mixed kinds loses nothing.
    return DECIMAL if kinds and kinds <= {int, Decimal} else "string"


def _from_connect(versions: Sequence[Any], numbers: Iterator[int], depth: int) -> Any:
    """The last version's type, with the fields of all."""
    versions = [each for each in versions if isinstance(each, dict)] or [{}]
    last = versions[-1]
    if named := named_type(last.get("name"), last.get("parameters") or {}):
        scales = {str((each.get("parameters") or {}).get("scale")) for each in versions}
        return DECIMAL if len(scales) > 1 else named
    if last.get("type") == "struct" and depth < MAX_DEPTH:
        by_name: dict[str, list[Any]] = {}
        for field in (field for version in versions for field in version.get("fields") or []):
            by_name.setdefault(str(field.get("field")), []).append(field)
        fields = {name: _from_connect(found, numbers, depth + 1) for name, found in by_name.items()}
        return record(fields, numbers) if fields else "string"
    if last.get("type") == "array" and depth < MAX_DEPTH:
        return array(_from_connect([each.get("items") for each in versions], numbers, depth + 1))
    return _CONNECT_TYPES.get(str(last.get("type")), "string")


def named_type(name: Any, parameters: dict[str, Any]) -> Any:
    """For one of Connect's or Debezium's decimals, dates and times, to which ConnectTypes.java gives its column."""
    package, _, short = str(name).rpartition(".")
    if name in ("org.apache.kafka.connect.data.Decimal", "io.debezium.data.VariableScaleDecimal"):
        return {"type": "bytes", "connect.name": name, "connect.parameters": parameters}
    is_time = short.endswith(("Date", "Time", "Timestamp")) and short not in ("ZonedTime", "IsoTime")
    is_named = is_time and package in ("org.apache.kafka.connect.data", "io.debezium.time")
    return {"type": "long", "connect.name": name} if is_named else None


def array(items: Any) -> Any:
    return {"type": "array", "items": ["null", items]}


def record(fields: dict[str, Any], numbers: Iterator[int]) -> dict[str, Any]:
    optional = [{"name": name, "type": ["null", kind], "default": None} for name, kind in fields.items()]
    return {"type": "record", "name": f"object{next(numbers)}", "fields": optional}
