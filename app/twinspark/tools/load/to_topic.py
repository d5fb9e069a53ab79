"""A topic as the target: which schema is written, and each row's key and Avro bytes."""

import io
from collections.abc import Callable, Iterable
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.compute as pc

from twinspark.config.connections import KafkaConnection, RegistryConnection
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.registry import Registry, avro_name, unknown_subject
from twinspark.connectors.kafka.topic import Topic
from twinspark.display.text import as_text
from twinspark.errors import DataError, NotFoundError, SchemaError, UsageError, did_you_mean
from twinspark.model.column_names import match_names
from twinspark.tools.load.columns import Column, bind
from twinspark.tools.load.converters import default_of, untagged
from twinspark.tools.load.plain_avro import concatenate, encode_plain
from twinspark.tools.load.producer import Encoded, produce
from twinspark.tools.load.reading import Batch
from twinspark.tools.load.scalars import ValueRules
from twinspark.tools.load.schemas import Schema, declared, describe, extended, resolve
from twinspark.tools.load.source import SourceFile

_DEFAULT_MAX_BYTES = 1024 * 1024
_RECORD_OVERHEAD = 128  # the schema's id, and Kafka's own headers


class TopicTarget:
    def __init__(self, topic: Topic, settings: Settings, evolve_schema: bool) -> None:
        if len(topic.key) > 1:
            raise UsageError("a loaded row's key is one column.")
        self._topic, self._evolve_schema, self._subject = topic, evolve_schema, f"{topic.name}-value"
        self._kafka = Kafka(settings.connection(KafkaConnection, topic.connection))
        self._registry = Registry(settings.connection(RegistryConnection, topic.connection))
        self.exists = self._kafka.exists(topic.name)
        self._has_records = self.exists and self._kafka.offsets(topic.name).size > 0
        self._latest = self._registry.to_write(self._subject)
        unregistered = None if self._latest else self._kafka.encoding(topic.name)
        if unregistered == "registry":
            raise unknown_subject(topic.name)
        if unregistered == "json":
            raise SchemaError(f'topic "{topic.name}" holds plain JSON, and load writes Avro.\nLoad into another topic.')
        self._max_bytes = int(self._setting("max.message.bytes") or _DEFAULT_MAX_BYTES)
        self._is_compacted = "compact" in (self._setting("cleanup.policy") or "")

    def _setting(self, name: str) -> str | None:
        return self._kafka.topic_setting(self._topic.name, name) if self.exists else None

    def prepare(self, source: SourceFile, given: Schema, rules: ValueRules) -> None:
        self._source, self._rules = source, rules
        self._schema, typed_by = self._choose_schema(source, given)
        remedy = "Rename or remove the column, or " + ("add it to the schema." if given else "give --evolve-schema.")
        self.columns = bind(source, self._schema, rules, typed_by, remedy, appends=self._has_records)
        self.types = {field["name"]: describe(field["type"]) for field in self._schema["fields"]}
        self._writers = {field["name"]: _writer(field["type"]) for field in self._schema["fields"]}
        self._key = self._key_column(self._topic.key[0]) if self._topic.key else None
        self.changes = []
        if not self.exists:
            partitions = self._topic.partitions or self._kafka.connection.partitions
            self.changes.append(f'topic "{self._topic.name}", with {partitions} partitions')
        if self._is_new_schema:
            self.changes.append(f'{"a new version of " if self._latest else ""}subject "{self._subject}"')

    def _choose_schema(self, source: SourceFile, given: Schema) -> tuple[Schema, str | None]:
        record_name = avro_name(self._topic.record or self._topic.name) + ("" if self._topic.record else "_record")
        self._is_new_schema = True
        if self._latest is None:
            return (given, "--schema") if given else (source.schema(record_name), None)
        subject = f'subject "{self._subject}"'
        if self._latest.kind != "AVRO":
            raise SchemaError(f"{subject} holds a {self._latest.kind} schema, not Avro.\nLoad into another topic.")
        registered = resolve(self._latest.texts, f"the schema of {subject}")
        wanted = given or (extended(registered, source.schema(record_name)) if self._evolve_schema else registered)
        self._is_new_schema = wanted != registered
        if self._is_new_schema and not self._evolve_schema:
            raise SchemaError(
                f"--schema differs from the latest schema of {subject}.\n"
                "Leave it out to write with the registered one, or give --evolve-schema to register it."
            )
        if self._is_new_schema and not self._registry.accepts(self._subject, declared(wanted)):
            raise SchemaError(
                f"the registry's compatibility rule for {subject} does not allow the new schema.\n"
                "Load into another topic, or change the rule."
            )
        return wanted, "--schema" if given else subject

    def _key_column(self, name: str) -> Column:
        for field in match_names([name], self.columns).values():
            return self.columns[field]
        raise NotFoundError(
            f'--key: {self._source.path} has no column "{name}".{did_you_mean(name, self.columns)}\n'
            f"Its columns: {', '.join(self.columns)}"
        )

    def encode(self, batch: Batch) -> Encoded:
        bodies = concatenate([part for field in self._schema["fields"] for part in self._parts(field, batch)])
        keys = self._key.map(batch, _key_text) if self._key else None
        if self._is_compacted and (keys is None or None in keys):
            raise DataError(
                f"{self._source.place(batch.lines[keys.index(None) if keys else 0])}: the row has no key, and topic "
                f'"{self._topic.name}" is compacted.\nGive --key, with a column that is never empty.'
            )
        sizes = pc.binary_length(bodies).to_numpy()
        if keys:
            sizes = sizes + pc.binary_length(pa.array(keys, pa.string())).fill_null(0).to_numpy()
        if sizes.max() + _RECORD_OVERHEAD > self._max_bytes:
            raise DataError(
                f"{self._source.place(batch.lines[sizes.argmax()])}: the row takes {sizes.max():,} bytes, too many for "
                f"the topic's limit of {self._max_bytes:,}.\nShorten it, or raise the topic's max.message.bytes."
            )
        return bodies, keys

    def _parts(self, field: Schema, batch: Batch) -> list[Any]:
        write, column = self._writers[field["name"]], self.columns.get(field["name"])
        if column is None:
            return [write(default_of(field))]
        if self._rules.is_csv:
            encoded = encode_plain(batch.columns[column.name], field["type"], column.profile, self._rules.zone)
            if encoded is not None:
                return encoded
        return [pa.array(column.map(batch, write), pa.binary())]

    def write(self, batches: Iterable[Encoded], rows: int) -> None:
        # The schema goes first: the registry may still refuse it, and then no topic is left behind.
        schema = self._latest
        if schema is None or self._is_new_schema:
            schema = self._registry.register(self._subject, declared(self._schema))
        self._kafka.create_topic(self._topic.name, self._topic.partitions)
        produce(self._kafka, self._topic.name, schema.prefix, batches, rows, self._max_bytes)


def _writer(schema: Schema) -> Callable[[Any], bytes]:
    """A record's bytes are those of its fields in turn, so each field can be written by itself."""
    parsed = fastavro.parse_schema({"type": "record", "name": "_", "fields": [{"name": "_", "type": declared(schema)}]})

    def write(value: Any) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, parsed, {"_": value})
        return body.getvalue()

    return write


def _key_text(value: Any) -> str | None:
    return None if value is None else as_text(untagged(value))
