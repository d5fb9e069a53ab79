"""Finds out how a topic's keys and values are encoded, so that the user never pastes a schema."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from confluent_kafka import Message

from twinspark.config.connections import RegistryConnection
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka, TopicOffsets
from twinspark.connectors.kafka.formats import json_schemas
from twinspark.connectors.kafka.registry import RegisteredSchema, Registry
from twinspark.connectors.kafka.topic import Topic
from twinspark.errors import NotFoundError, SchemaError, did_you_mean

_SAMPLED_PER_END = 500
_MAX_SAMPLED_BYTES = 32 * 1024 * 1024
_MAX_IDS_LOOKED_UP = 20
_PREFIX_BYTES = 5


@dataclass(frozen=True)
class ReadSchema:
    """The format, and the Avro schema that every record is read as."""

    format: str  # avro, json, or bytes for a value that is not decoded
    schema: list[str]  # the schemas that it refers to, then itself
    branch: int | None = None  # the event type, where the schema is a union of them
    # What a record is whose type has this one's name in another namespace: a version of it, unclear, or another type.
    namesakes: Literal["READ", "REJECTED", "OTHER_TYPE"] = "READ"

    @property
    def fields(self) -> dict[str, Any]:
        """The record's own fields, with their Avro types."""
        schema = json.loads(self.schema[-1])
        schema = schema if self.branch is None else schema[self.branch]
        return {field["name"]: field["type"] for field in schema.get("fields", [])} if isinstance(schema, dict) else {}

    def spark_options(self) -> dict[str, str]:
        options = {
            "value.format": self.format,
            "value.schema": json.dumps(self.schema),
            "value.namesakes": self.namesakes,
        }
        return options if self.branch is None else options | {"value.branch": str(self.branch)}


UNDECODED = ReadSchema("bytes", [json.dumps({"type": "record", "name": "nothing", "fields": []})])


class Inspector:
    def __init__(self, topic: Topic, kafka: Kafka, offsets: TopicOffsets, settings: Settings) -> None:
        self.topic = topic
        self._kafka = kafka
        self._offsets = offsets
        self._settings = settings
        self.has_registry = settings.has(RegistryConnection, topic.connection)

    @cached_property
    def registry(self) -> Registry:
        return Registry(self._settings.connection(RegistryConnection, self.topic.connection))

    @cached_property
    def _sample(self) -> list[Message]:
        """Records from both ends of each partition."""
        first, end = self._offsets.first, self._offsets.end
        head_end = {partition: min(end[partition], first[partition] + _SAMPLED_PER_END) for partition in end}
        tail_start = {partition: max(head_end[partition], end[partition] - _SAMPLED_PER_END) for partition in end}
        sample = []
        for start, stop in ((first, head_end), (tail_start, end)):
            size = 0
            for message in self._kafka.consume(self.topic.name, start, stop):
                sample.append(message)
                if (size := size + len(message)) > _MAX_SAMPLED_BYTES:
                    break
        return sample

    @cached_property
    def _values(self) -> list[bytes]:
        return [value for message in self._sample if (value := message.value())]

    def _subject(self, part: str) -> RegisteredSchema | None:
        return self.registry.latest(f"{self.topic.name}-{part}") if self.has_registry else None

    def latest_registered(self) -> RegisteredSchema | None:
        """Asks anew each time, where `registry` would answer from its cache."""
        registry = Registry(self.registry.connection)
        return registry.latest(f"{self.topic.name}-value")

    @cached_property
    def value_schema(self) -> ReadSchema:
        schema, wanted = self._find_schema(), self.topic.record
        if wanted and schema.format == "json":
            raise SchemaError(
                f'topic "{self.topic.name}" holds JSON, which has no event types such as "{wanted}".\n'
                "Filter on the field that tells the type instead."
            )
        return replace(schema, namesakes="OTHER_TYPE") if wanted and "." in wanted else schema

    def _find_schema(self) -> ReadSchema:
        if self.topic.schema:
            return ReadSchema(self.topic.format or self._format_of_sample(), [_read_schema_file(self.topic.schema)])
        registered = self._subject("value")
        if registered and registered.kind == "AVRO" and self.topic.format != "json":
            if isinstance(registered.parsed, list):
                return self._branch_of(registered)
            if self.topic.record is None or self.topic.record in _names(registered.parsed):
                return ReadSchema("avro", list(registered.texts))
        if registered and registered.kind == "PROTOBUF":
            raise SchemaError(f'topic "{self.topic.name}" holds Protobuf. twinspark reads Avro and JSON.')
        if registered and registered.kind == "JSON" and registered.parsed.get("properties"):
            return ReadSchema("json", [json.dumps(json_schemas.from_json_schema(registered.parsed))])
        if not self._values:
            raise SchemaError(
                f'topic "{self.topic.name}" has no records and no subject "{self.topic.name}-value", so its fields '
                "are not known.\nRegister its schema or load a file into it, or give the schema with --schema."
            )
        if (self.topic.format or self._format_of_sample()) == "json" and any(self._json_objects):
            return ReadSchema("json", [json.dumps(json_schemas.from_samples(self._json_objects))])
        return self._from_writers()

    def _format_of_sample(self) -> str:
        is_json = self._json_objects and len(self._json_objects) >= sum(map(is_framed, self._values))
        return "json" if is_json else "avro"

    @cached_property
    def _json_objects(self) -> list[dict[str, Any]]:
        objects = []
        for value in self._values:
            with suppress(ValueError, RecursionError):
                objects.append(json.loads(value[_PREFIX_BYTES:] if is_framed(value) else value, parse_float=Decimal))
        return [parsed for parsed in objects if isinstance(parsed, dict)]

    def _from_writers(self) -> ReadSchema:
        """For subjects named after records: the newest schema of the chosen, or else the commonest, event type."""
        ids = Counter(int.from_bytes(value[1:_PREFIX_BYTES]) for value in self._values if is_framed(value))
        found = (
            self.registry.by_id(schema_id) for schema_id, _ in ids.most_common(_MAX_IDS_LOOKED_UP) if schema_id < 2**31
        )
        writers = sorted(
            (schema for schema in found if schema and schema.kind == "AVRO"), key=lambda schema: -schema.id
        )
        if not writers:
            what = "schema ids that the registry does not know as Avro" if ids else "neither registry Avro nor JSON"
            raise SchemaError(
                f"topic \"{self.topic.name}\" holds {what}.\nIn sql, WHERE _vtype = 'STRING' shows its values."
            )
        names = [_names(writer.parsed) for writer in writers]
        weights = [sum(ids[other.id] for other in writers if _names(other.parsed) == name) for name in names]
        chosen = writers[self._choose(names, weights)]
        if isinstance(chosen.parsed, list):
            return self._branch_of(chosen)
        return ReadSchema("avro", list(chosen.texts), namesakes="REJECTED")

    def _branch_of(self, union: RegisteredSchema) -> ReadSchema:
        # A union's index is a zigzag number, which for the first 64 branches is one byte.
        seen = Counter(
            value[_PREFIX_BYTES] // 2 for value in self._values if value.startswith(union.prefix) and value[5:]
        )
        weights = [-1 if branch == "null" else seen[index] for index, branch in enumerate(union.parsed)]
        chosen = self._choose([_names(branch) for branch in union.parsed], weights)
        return ReadSchema("avro", list(union.texts), chosen, namesakes="REJECTED")

    def _choose(self, names: list[tuple[str, str]], weights: list[int]) -> int:
        wanted = self.topic.record
        if wanted is None:
            return weights.index(max(weights))
        if len(meant := sorted({name[1] for name in names if wanted in name})) > 1 and wanted not in meant:
            raise SchemaError(
                f'topic "{self.topic.name}" has several event types "{wanted}". Choose one: {", ".join(meant)}'
            )
        for index, name in sorted(enumerate(names), key=lambda each: each[1][1] != wanted):
            if wanted in name:
                return index
        known = sorted({short for short, _ in names})
        raise NotFoundError(
            f'topic "{self.topic.name}" has no event type "{wanted}".{did_you_mean(wanted, known)}\n'
            f"Its types: {', '.join(known)}"
        )

    def key_type(self) -> str:
        keys = [key for message in self._sample if (key := message.key())]
        if all(map(is_framed, keys)) and self.key_schema():
            return "AVRO"
        return "STRING" if all(key == key.decode(errors="replace").encode() for key in keys) else "BYTES"

    def key_schema(self) -> RegisteredSchema | None:
        schema = self._subject("key")
        return schema if schema and schema.kind == "AVRO" else None


def is_framed(value: bytes) -> bool:
    return len(value) >= _PREFIX_BYTES and value[0] == 0


def _names(schema: Any) -> tuple[str, str]:
    """A type's short and full name."""
    if isinstance(schema, list):
        return "union", "union"
    name = schema if isinstance(schema, str) else str(schema.get("name") or schema["type"])
    namespace = None if isinstance(schema, str) or "." in name else schema.get("namespace")
    return name.rpartition(".")[2], f"{namespace}.{name}" if namespace else name


def _read_schema_file(path: str) -> str:
    try:
        return json.dumps(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError) as error:
        raise SchemaError(f"cannot read the Avro schema {path}: {error}") from None
