"""Finds out how a topic's keys and values are encoded, so that the user never pastes a schema."""

import io
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from confluent_kafka import Message

from twinspark.config.connections import RegistryConnection
from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka, TopicOffsets
from twinspark.connectors.kafka.formats import json_columns
from twinspark.connectors.kafka.formats.read_schema import ReadSchema
from twinspark.connectors.kafka.registry import RegisteredSchema, Registry
from twinspark.connectors.kafka.topic import Topic
from twinspark.errors import NotFoundError, SchemaError, did_you_mean
from twinspark.model.field_use import FieldUse

_SAMPLED_PER_END = 500
_MAX_SAMPLED_BYTES = 32 * 1024 * 1024
_MAX_IDS_LOOKED_UP = 20
_PREFIX_BYTES = 5


class Inspector:
    def __init__(self, topic: Topic, kafka: Kafka, offsets: TopicOffsets, settings: Settings) -> None:
        self.topic = topic
        self._kafka = kafka
        self._offsets = offsets
        self._settings = settings
        self.has_registry = settings.has(RegistryConnection, topic.connection)
        self.values = Encoding(self, topic, "value", Message.value, FieldUse())
        self.keys = Encoding(self, Topic(topic.name), "key", Message.key, None)

    @cached_property
    def registry(self) -> Registry:
        return Registry(self._settings.connection(RegistryConnection, self.topic.connection))

    @cached_property
    def sample(self) -> list[Message]:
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

    def latest_registered(self) -> RegisteredSchema | None:
        """Asks anew each time, where `registry` would answer from its cache."""
        return Registry(self.registry.connection).latest(self.values.subject)

    def anew(self, record: str) -> "Inspector":
        """One that has cached nothing yet, for that event type."""
        return Inspector(replace(self.topic, record=record), self._kafka, self._offsets, self._settings)

    def key_type(self) -> str:
        """A key of plain JSON counts as text, unless a run asks for its fields."""
        keys = self.keys.sampled
        if all(map(is_framed, keys)) and (self.keys.registered or any(len(key) != 8 for key in keys)):
            with suppress(SchemaError):
                return self.keys.schema.format.upper()
        return "STRING" if all(key == key.decode(errors="replace").encode() for key in keys) else "BYTES"


class Encoding:
    """Of a topic's keys, or of its values."""

    def __init__(
        self, inspector: Inspector, topic: Topic, part: str, of: Callable[[Message], bytes | None], use: FieldUse | None
    ) -> None:
        self._inspector, self._topic, self._of = inspector, topic, of
        self.subject, self._label = f"{topic.name}-{part}", f'topic "{topic.name}"'
        self._use, self._is_sampled = use, False

    def use_fields(self, use: FieldUse) -> bool:
        """Whether that may have changed the schema."""
        self._use = use
        if self._is_sampled:
            vars(self).pop("schema", None)
        return self._is_sampled

    @cached_property
    def sampled(self) -> list[bytes]:
        return [found for message in self._inspector.sample if (found := self._of(message))]

    @cached_property
    def registered(self) -> RegisteredSchema | None:
        return self._inspector.registry.latest(self.subject) if self._inspector.has_registry else None

    @cached_property
    def versions(self) -> list[RegisteredSchema]:
        """Those of its subject or, where subjects are named after records, those that the sample was written with."""
        is_given_json = self._topic.schema and self.schema.format == "json" and not any(map(is_framed, self.sampled))
        if is_given_json or not self._inspector.has_registry:
            return []
        return self._inspector.registry.versions(self.subject) if self.registered else self._writers

    @cached_property
    def _writer_ids(self) -> Counter[int]:
        return Counter(_id_of(value) for value in self.sampled if is_framed(value))

    @cached_property
    def _writers(self) -> list[RegisteredSchema]:
        """The newest first."""
        commonest = (each for each, _ in self._writer_ids.most_common(_MAX_IDS_LOOKED_UP) if each < 2**31)
        looked_up = (self._inspector.registry.by_id(schema_id, self.subject) for schema_id in commonest)
        return sorted(filter(None, looked_up), key=lambda schema: -schema.id)

    @property
    def is_plain_json(self) -> bool:
        return bool(self.sampled) and len(self._json_objects) == len(self.sampled)

    @cached_property
    def schema(self) -> ReadSchema:
        schema, wanted = self._find_schema(), self._topic.record
        if wanted and schema.format == "json":
            raise SchemaError(
                f'{self._label} holds JSON, which has no event types such as "{wanted}".\n'
                "Filter on the field that tells the type instead."
            )
        return replace(schema, namesakes="OTHER_TYPE") if wanted and "." in wanted else schema

    def _find_schema(self) -> ReadSchema:
        topic = self._topic
        if topic.schema:
            return ReadSchema(topic.format or self._format_of_sample(), [_read_schema_file(topic.schema)])
        registered = self.registered
        if registered and registered.kind == "AVRO" and topic.format != "json":
            if isinstance(registered.parsed, list):
                return self._branch_of(registered)
            if topic.record is None or topic.record in _names(registered.parsed):
                return ReadSchema("avro", list(registered.texts))
        if registered and registered.kind == "PROTOBUF" and topic.format in (None, "protobuf"):
            versions = self._inspector.registry.versions(self.subject, deleted=True)
            return self._protobuf([registered], [each for each in versions if each.kind == "PROTOBUF"])
        if registered and registered.kind == "JSON" and (schema := self._json_schema(registered)):
            return schema
        if not self.sampled:
            raise SchemaError(
                f'{self._label} has no records and no subject "{self.subject}", so its fields '
                "are not known.\nRegister its schema or load a file into it, or give the schema with --schema."
            )
        if (topic.format or self._format_of_sample()) == "json" and any(self._json_objects):
            self._is_sampled = True
            return ReadSchema("json", [json.dumps(json_columns.from_samples(self._json_objects, self._use))])
        return self._from_writers()

    def _json_schema(self, registered: RegisteredSchema) -> ReadSchema | None:
        from twinspark.connectors.kafka.formats.json_schemas import from_json_schema

        columns, notes = from_json_schema(registered.parsed, registered.by_name)
        if columns is None and registered.parsed.get("type") in ("string", "integer", "number"):
            columns = {"string": "string", "integer": "long"}.get(registered.parsed["type"], json_columns.DECIMAL)
        if notes:
            warn("fields-read-as-json", f"these fields of {self._label} are read as JSON text: {'; '.join(notes)}.")
        # Base64 has no decimal point, so a record's digits mean nothing without the scale of its own version.
        versions = self._inspector.registry.versions(self.subject) if _scales(columns) else []
        for each in versions:
            theirs = _scales(from_json_schema(each.parsed, each.by_name)[0])
            if changed := [name for name, scale in _scales(columns).items() if theirs.get(name, scale) != scale]:
                raise SchemaError(
                    f'the decimal "{changed[0]}" has different scales in the versions of subject "{self.subject}", '
                    "and twinspark reads JSON by the latest.\nDelete the version that no record has any more."
                )
        return ReadSchema("json", [json.dumps(columns)]) if columns else None

    def _protobuf(self, newest_first: list[RegisteredSchema], versions: list[RegisteredSchema]) -> ReadSchema:
        from twinspark.connectors.kafka.formats import proto_files, protobuf

        known = {each.id: dict(protobuf.messages_in(proto_files.file_of(each))) for each in (*newest_first, *versions)}
        messages = [message for each in newest_first for message in known[each.id].values()]
        if not messages:
            raise SchemaError(f'the Protobuf schema of subject "{self.subject}" has no message.')
        seen: Counter[str] = Counter()
        for each in filter(is_framed, self.sampled) if len(messages) > 1 else ():
            indexes = protobuf.read_indexes(io.BytesIO(each[_PREFIX_BYTES:]))
            if message := known.get(_id_of(each), {}).get(indexes or ()):
                seen[message.full_name] += 1
        names = [(message.name, message.full_name) for message in messages]
        chosen = messages[self._choose(names, [seen[full] for _, full in names])]
        columns, notes = protobuf.columns_of(chosen)
        if notes:
            warn("fields-read-as-bytes", f"these fields of {self._label} stay bytes: {'; '.join(notes)}.")
        columns["proto.unreadable"] = {
            f"id {schema_id}": why
            for schema_id, own in known.items()
            for message in own.values()
            if message.full_name == chosen.full_name and (why := protobuf.conflict(message, chosen))
        }
        return ReadSchema("protobuf", [json.dumps(columns)])

    def _format_of_sample(self) -> str:
        is_json = self._json_objects and len(self._json_objects) >= sum(map(is_framed, self.sampled))
        return "json" if is_json else "avro"

    @cached_property
    def _json_objects(self) -> list[dict[str, Any]]:
        objects = []
        for value in self.sampled:
            with suppress(ValueError, RecursionError):
                objects.append(json.loads(value[_PREFIX_BYTES:] if is_framed(value) else value, parse_float=Decimal))
        return [parsed for parsed in objects if isinstance(parsed, dict)]

    def _from_writers(self) -> ReadSchema:
        """For subjects named after records: the newest schema of the chosen, or else the commonest, event type."""
        ids, found = self._writer_ids, self._writers
        writers = [schema for schema in found if schema.kind == "AVRO"]
        if not writers and (others := [schema for schema in found if schema.kind == "PROTOBUF"]):
            return self._protobuf(others, [])
        if not writers:
            what = "schema ids that the registry does not know" if ids else "neither registry Avro, Protobuf nor JSON"
            raise SchemaError(f"{self._label} holds {what}.\nIn sql, WHERE _vtype = 'STRING' shows its values.")
        names = [_names(writer.parsed) for writer in writers]
        weights = [sum(ids[other.id] for other in writers if _names(other.parsed) == name) for name in names]
        chosen = writers[self._choose(names, weights)]
        if isinstance(chosen.parsed, list):
            return self._branch_of(chosen)
        return ReadSchema("avro", list(chosen.texts), namesakes="REJECTED")

    def _branch_of(self, union: RegisteredSchema) -> ReadSchema:
        # A union's index is a zigzag number, which for the first 64 branches is one byte.
        seen = Counter(each[_PREFIX_BYTES] // 2 for each in self.sampled if each.startswith(union.prefix) and each[5:])
        weights = [-1 if branch == "null" else seen[index] for index, branch in enumerate(union.parsed)]
        chosen = self._choose([_names(branch) for branch in union.parsed], weights)
        return ReadSchema("avro", list(union.texts), chosen, namesakes="REJECTED")

    def _choose(self, names: list[tuple[str, str]], weights: list[int]) -> int:
        wanted = self._topic.record
        if wanted is None:
            return weights.index(max(weights))
        if len(meant := sorted({name[1] for name in names if wanted in name})) > 1 and wanted not in meant:
            raise SchemaError(f'{self._label} has several event types "{wanted}". Choose one: {", ".join(meant)}')
        for index, name in sorted(enumerate(names), key=lambda each: each[1][1] != wanted):
            if wanted in name:
                return index
        known = sorted({short for short, _ in names})
        raise NotFoundError(
            f'{self._label} has no event type "{wanted}".{did_you_mean(wanted, known)}\nIts types: {", ".join(known)}'
        )


def _scales(columns: Any, path: str = "") -> dict[str, str]:
    """Of each of Connect's decimals."""
    kind = columns[-1] if isinstance(columns, list) else columns
    if not isinstance(kind, dict):
        return {}
    if "scale" in kind.get("connect.parameters", {}):
        return {path[1:]: str(kind["connect.parameters"]["scale"])}
    parts = [(f"{path}.{each['name']}", each["type"]) for each in kind.get("fields", [])] + [(path, kind.get("items"))]
    return {name: scale for inner, part in parts for name, scale in _scales(part, inner).items()}


def _id_of(framed: bytes) -> int:
    return int.from_bytes(framed[1:_PREFIX_BYTES], "big")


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
