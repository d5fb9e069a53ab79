"""Describes a JSON topic's columns as an Avro schema, which is what the decoder reads by."""

import itertools
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

_DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18}
_FORMATS = {
    "date": {"type": "int", "logicalType": "date"},
    "date-time": {"type": "long", "logicalType": "timestamp-micros"},
}
_SCALARS: dict[str, Any] = {"integer": "long", "number": _DECIMAL, "boolean": "boolean"}
_MAX_DEPTH = 32


def from_samples(objects: Sequence[dict[str, Any]]) -> Any:
    """`objects` must have been parsed with Decimal for fractions."""
    return _infer(objects, itertools.count(), 0)


def from_json_schema(schema: dict[str, Any]) -> Any:
    return _translate(schema, schema, itertools.count(), 0)


def _infer(values: Sequence[Any], numbers: Iterator[int], depth: int) -> Any:
    values = [value for value in values if value is not None]
    kinds = {type(value) for value in values}
    if kinds == {dict} and any(values) and depth < _MAX_DEPTH:
        names = dict.fromkeys(name for value in values for name in value)
        return _record({name: _infer([v.get(name) for v in values], numbers, depth + 1) for name in names}, numbers)
    if kinds == {list} and depth < _MAX_DEPTH:
        return {"type": "array", "items": ["null", _infer([i for v in values for i in v], numbers, depth + 1)]}
    if kinds == {bool}:
        return "boolean"
    if kinds == {int} and all(abs(value) < 2**63 for value in values):
        return "long"
    # Text holds any JSON value, so a field of mixed kinds loses nothing.
    return _DECIMAL if kinds and kinds <= {int, Decimal} else "string"


def _translate(schema: Any, root: dict[str, Any], numbers: Iterator[int], depth: int) -> Any:
    if not isinstance(schema, dict) or depth >= _MAX_DEPTH:
        return "string"
    if str(schema.get("$ref", "")).startswith("#/"):
        target: Any = root
        for part in schema["$ref"].split("/")[1:]:
            target = target.get(part, {})
        return _translate(target, root, numbers, depth + _MAX_DEPTH // 4)  # a reference may be recursive
    if choices := [c for c in schema.get("oneOf") or schema.get("anyOf") or [] if c != {"type": "null"}]:
        return _translate(choices[0], root, numbers, depth + 1) if len(choices) == 1 else "string"
    declared = schema.get("type", "object")
    kinds = set(declared if isinstance(declared, list) else [declared]) - {"null"}
    kind = kinds.pop() if len(kinds) == 1 else "string"
    if kind == "object" and schema.get("properties"):
        fields = {name: _translate(field, root, numbers, depth + 1) for name, field in schema["properties"].items()}
        return _record(fields, numbers)
    if kind == "array":
        return {"type": "array", "items": ["null", _translate(schema.get("items"), root, numbers, depth + 1)]}
    return _SCALARS.get(kind) or _FORMATS.get(schema.get("format", ""), "string")


def _record(fields: dict[str, Any], numbers: Iterator[int]) -> Any:
    optional = [{"name": name, "type": ["null", kind], "default": None} for name, kind in fields.items()]
    return {"type": "record", "name": f"object{next(numbers)}", "fields": optional}
