"""A topic of registered Avro. Kafka cannot refuse a write, so each record carries its rank in a header."""

import json
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DataType, TimestampType

from twinspark.clients.kafka import MAX_RECORD_BYTES, Kafka
from twinspark.clients.registry import RegisteredSchema, Registry, avro_name
from twinspark.errors import SchemaError
from twinspark.expressions import column, is_nested, to_json
from twinspark.keys import with_placeholders
from twinspark.pipeline import Topic
from twinspark.settings import KafkaConnection, RegistryConnection, Settings
from twinspark.sinks.avro_schemas import field_schema, record_schema
from twinspark.sinks.writer import Output, Writer
from twinspark.tracking import RANK

RANK_HEADER = "twinspark-rank"
_ENCODE = "twinspark_encode_avro"
_PRODUCER_OPTIONS = {
    "kafka.acks": "all",
    "kafka.enable.idempotence": "true",
    "kafka.max.block.ms": "15000",
    "kafka.request.timeout.ms": "15000",
    "kafka.delivery.timeout.ms": "60000",
    "kafka.max.request.size": str(MAX_RECORD_BYTES),
    "kafka.buffer.memory": str(MAX_RECORD_BYTES),
}


def produce(records: DataFrame, kafka: Kafka, topic: str) -> None:
    """Sends the columns key, value and headers."""
    records.write.format("kafka").options(**_PRODUCER_OPTIONS | kafka.spark_options(), topic=topic).mode(
        "append"
    ).save()


def headers(values: dict[str, Column]) -> Column:
    pairs = (
        F.struct(F.lit(name).alias("key"), value.cast("string").cast("binary").alias("value"))
        for name, value in values.items()
    )
    return F.array(*pairs).alias("headers")


class _Subject:
    """The schema that is written: the subject's latest, or one that is yet to be registered."""

    def __init__(self, registry: Registry, name: str) -> None:
        self.name = name
        self.registry = registry
        self.schema = registry.latest(name)
        self.planned: Any = None
        if self.schema and self.schema.kind != "AVRO":
            raise SchemaError(
                f'subject "{name}" is {self.schema.kind}, and a sink writes Avro.\nWrite to another topic.'
            )

    def create(self) -> None:
        if self.planned is not None:
            self.schema, self.planned = self.registry.register(self.name, self.planned), None

    def encode(self, row: Column, target: str) -> Column:
        # Until it is registered, a schema serves only to check the rows.
        schema = self.schema if self.planned is None else RegisteredSchema(0, "AVRO", (json.dumps(self.planned),))
        assert schema is not None
        body = F.call_udf(_ENCODE, row, F.lit(json.dumps(schema.texts)), F.lit(target))
        return F.concat(F.lit(schema.prefix), body)


class TopicWriter(Writer):
    needs_key = False

    def __init__(self, topic: Topic, settings: Settings) -> None:
        self.name = str(topic)
        self.topic = topic
        self.kafka = Kafka(settings.connection(KafkaConnection, topic.connection))
        self._exists = self.kafka.exists(topic.name)
        registry = Registry(settings.connection(RegistryConnection, topic.connection))
        self._keys, self._values = (_Subject(registry, f"{topic.name}-{part}") for part in ("key", "value"))

    def check(self, output: Output) -> list[str]:
        self._output = output
        self._names = {name: name for name in output.schema.names}
        if self._values.schema is None:
            self._values.planned = record_schema(output.schema, self.topic.record or avro_name(self.topic.name))
        else:
            self._fit_values(self._values.schema.parsed, output)
        if output.key and self._keys.schema is None:
            self._keys.planned = "string"
        partitions = self.topic.partitions or self.kafka.connection.partitions
        topics = [] if self._exists else [f"topic {self.topic.name}, with {partitions} partitions"]
        subjects = (subject for subject in (self._keys, self._values) if subject.planned is not None)
        return topics + [f"subject {subject.name}: {json.dumps(subject.planned)}" for subject in subjects]

    def _fit_values(self, registered: Any, output: Output) -> None:
        subject = self._values.name
        if not isinstance(registered, dict) or registered.get("type") != "record":
            raise SchemaError(f'subject "{subject}" is not one record type.\nWrite to another topic.')
        fields = registered["fields"]
        known = {field["name"].lower() for field in fields}
        if output.evolve_schema and (new := [f for f in output.schema.fields if f.name.lower() not in known]):
            fields = fields + [field_schema(field, registered["name"]) for field in new]
            self._values.planned = registered | {"fields": fields}
            if not self._values.registry.accepts(subject, self._values.planned):
                added = ", ".join(field.name for field in new)
                raise SchemaError(f'the compatibility rule of subject "{subject}" does not allow adding {added}.')
        advice = "Rename or drop the column, or register a new schema version with --evolve-schema."
        self._names = self.match_names(output.schema.names, (field["name"] for field in fields), advice)
        for field in fields:
            is_optional = "default" in field or (isinstance(field["type"], list) and "null" in field["type"])
            if field["name"] not in self._names.values() and not is_optional:
                raise SchemaError(f'subject "{subject}" requires the field "{field["name"]}", which the rows lack.')

    def encode(self, frame: DataFrame) -> DataFrame:
        frame.sparkSession.udf.registerJavaFunction(_ENCODE, "twinspark.codec.AvroEncoder", BinaryType())
        row = F.struct(*(column(name).alias(field) for name, field in self._names.items()))
        key = self._keys.encode(self._key_row(), f"the key of {self.name}") if self._output.key else F.lit(None)
        value = self._values.encode(row, self.name)
        return frame.select(key.cast("binary").alias("key"), value.alias("value"), headers({RANK_HEADER: F.col(RANK)}))

    def _key_row(self) -> Column:
        schema, key = self._output.schema, self._output.key
        registered = self._keys.schema.parsed if self._keys.schema else "string"
        if "string" not in (registered, registered.get("type") if isinstance(registered, dict) else None):
            return F.struct(*map(column, key))
        parts = [_as_text(column(name), schema[name].dataType) for name in key]
        return F.struct(with_placeholders(parts[0]) if len(parts) == 1 else to_json(F.array(*parts)))

    def create(self) -> None:
        self._values.create()
        self._keys.create()
        self.kafka.create_topic(self.topic.name, self.topic.partitions)

    def write(self, frame: DataFrame) -> None:
        produce(self.encode(frame), self.kafka, self.topic.name)


def _as_text(value: Column, data_type: DataType) -> Column:
    if isinstance(data_type, TimestampType):
        return F.concat(F.replace(value.cast("string"), F.lit(" "), F.lit("T")), F.lit("Z"))
    return to_json(value) if is_nested(data_type) else value.cast("string")
