"""The fields that a producer encrypts, as the registry's rules tell it to. twinspark has no keys for them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from twinspark.connectors.kafka.formats.column_types import Type
from twinspark.connectors.kafka.registry import RegisteredSchema

_PROTOBUF_FIELD = re.compile(r"(\w+)\s*=\s*\d+\s*\[([^;]*);")


def encrypted_among(columns: Mapping[str, Type], versions: Sequence[RegisteredSchema]) -> list[str]:
    """By the last part of their names. Where a rule's fields cannot be told, all text and bytes."""
    tagged = [_tagged(version, tag) for version in versions for tag in version.encrypted_tags]
    names = {name for each in tagged for name in each}
    is_known = all(tagged) and not any("*" in name for name in names)
    return [
        ".".join(path)
        for path, kind in _leaves(columns, ())
        if tagged
        and re.search(r"\b(string|binary)\b", kind)
        and (not is_known or names & {*path, *re.findall(r"(\w+):", kind)})
    ]


def _leaves(columns: Mapping[str, Type], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, kind in columns.items():
        if isinstance(kind, str):
            yield (*above, name), kind
        else:
            yield from _leaves(kind, (*above, name))


def _tagged(version: RegisteredSchema, tag: str) -> set[str]:
    """A field's tags stand in the schema, or beside it in the version's metadata."""
    names = {path.rpartition(".")[2] for path, tags in version.tags_by_path.items() if tag in tags}
    if version.kind == "PROTOBUF":
        fields = (found for text in version.texts for found in _PROTOBUF_FIELD.findall(text))
        return names | {name for name, options in fields if f'"{tag}"' in options}
    return names | {*_tagged_in(list(map(json.loads, version.texts)), tag, "*")}


def _tagged_in(node: Any, tag: str, name: str) -> Iterator[str]:
    """`name` is that of the field which `node` describes, or "*" where that is not known, as in a definition."""
    if isinstance(node, list):
        for item in node:
            yield from _tagged_in(item, tag, name)
    elif isinstance(node, dict):
        if tag in (node.get("confluent:tags") or ()):
            yield str(node.get("name", name))
        for keyword, value in node.items():
            if keyword == "properties" and isinstance(value, dict):
                yield from (found for field, schema in value.items() for found in _tagged_in(schema, tag, field))
            else:
                yield from _tagged_in(value, tag, name)
