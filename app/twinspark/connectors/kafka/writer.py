"""A topic of registered Avro. Kafka cannot refuse a write, so each record carries its rank in a header."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DataType, IntegralType, StructType, TimestampType

from twinspark.backports import UTC
from twinspark.config.connections import KafkaConnection, RegistryConnection
from twinspark.config.settings import Settings
from twinspark.connectors.fitting import FittingWriter
from twinspark.connectors.kafka import failures  # noqa: F401
from twinspark.connectors.kafka.claims import claim_headers, newest_claims
from twinspark.connectors.kafka.client import MAX_RECORD_BYTES, ForbiddenError, Kafka, encoding_of
from twinspark.connectors.kafka.formats.avro_schemas import field_schema, record_schema
from twinspark.connectors.kafka.formats.decoding import Decoder
from twinspark.connectors.kafka.formats.json_schemas import from_json_schema
from twinspark.connectors.kafka.formats.keys import KeyStyle, key_style
from twinspark.connectors.kafka.formats.read_schema import fields_of
from twinspark.connectors.kafka.registry import RegisteredSchema, Registry, avro_name, unknown_subject
from twinspark.connectors.kafka.served import RANK_HEADER
from twinspark.connectors.kafka.served_frame import served_records
from twinspark.connectors.kafka.topic import Topic
from twinspark.display.text import as_text
from twinspark.errors import DataError, SchemaError
from twinspark.model.claims import Claim
from twinspark.model.rank import lowest_rank
from twinspark.model.sink import RANK, StoredRow
from twinspark.model.standing import Standing
from twinspark.spark.conf import temporarily
from twinspark.spark.expressions import column, failure, is_nested, text_of, to_json
from twinspark.spark.keys import with_placeholders
from twinspark.spark.parking import Fetched
from twinspark.spark.session import current_spark
from twinspark.spark.versions.functions import frame_of_rows

MESSAGE_KEY = "_key"
_ENCODE = "twinspark_encode_avro"
_RECORD_OVERHEAD_BYTES = 500  # its headers, and those of the batch around it
_V1_SOURCES = "spark.sql.sources.useV1SourceList"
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
    """Sends the columns key, value, headers and, if it is there, partition."""
    spark = records.sparkSession
    writer = records.write.format("kafka").options(**_PRODUCER_OPTIONS | kafka.spark_options(), topic=topic)
    # Spark's newer Kafka writer would show the password in the plan, and so in the UI and the event log.
    v1_sources = str(spark.conf.get(_V1_SOURCES)).split(",")
    with temporarily(spark, {} if "kafka" in v1_sources else {_V1_SOURCES: ",".join([*v1_sources, "kafka"])}):
        writer.mode("append").save()


def headers(values: dict[str, Column]) -> Column:
    pairs = (
        F.struct(F.lit(name).alias("key"), value.cast("string").cast("binary").alias("value"))
        for name, value in values.items()
    )
    return F.array(*pairs).alias("headers")


class _Subject:
    """The schema that is written: the subject's latest, or one that is yet to be registered."""

    def __init__(self, registry: Registry | None, name: str) -> None:
        self.name = name
        self.registry = registry
        self.schema = registry.to_write(name) if registry else None
        self.planned: Any = None
        if self.schema and self.schema.kind == "PROTOBUF":
            raise SchemaError(f'subject "{name}" is Protobuf, which twinspark cannot write.\nWrite to another topic.')

    def create(self) -> None:
        if self.registry and self.planned is not None:
            self.schema, self.planned = self.registry.register(self.name, self.planned), None

    def encode(self, row: Column, target: str) -> Column:
        # Until it is registered, a schema serves only to check the rows.
        schema = self.schema if self.planned is None else RegisteredSchema(0, "AVRO", (json.dumps(self.planned),))
        if schema is None or schema.kind == "JSON":
            return F.concat(F.lit(schema.prefix if schema else b""), to_json(row).cast("binary"))
        body = F.call_udf(_ENCODE, row, F.lit(json.dumps(schema.texts)), F.lit(target))
        return F.concat(F.lit(schema.prefix), body)


class TopicWriter(FittingWriter):
    mode = "log"
    rows_in_a_lookup = 100_000  # each reads the whole topic

    def __init__(self, topic: Topic, settings: Settings) -> None:
        super().__init__(topic, topic.key, topic.connection)
        self.topic, self._settings, self.is_shared = topic, settings, True
        if topic.format == "protobuf":
            raise SchemaError(f"{topic} is a sink here, and twinspark cannot write Protobuf.\nLeave format= out.")

    def connect(self) -> None:
        topic, settings = self.topic, self._settings
        self.kafka = kafka = Kafka(settings.connection(KafkaConnection, topic.connection))
        self._exists = kafka.exists(topic.name)
        try:
            records, self._may_read = kafka.first_records(topic.name) if self._exists else [], True
        except ForbiddenError:  # it has records, or nothing would have been fetched
            records, self._may_read = [], False
        self.writers = newest_claims(kafka, topic.name) if records else {}
        encoding = encoding_of(records)
        self._is_plain_json = "json" in (topic.format, encoding)
        has_registry = not self._is_plain_json or settings.has(RegistryConnection, topic.connection)
        registry = Registry(settings.connection(RegistryConnection, topic.connection)) if has_registry else None
        self._keys, self._values = (_Subject(registry, f"{topic.name}-{part}") for part in ("key", "value"))
        self._decoder, self.is_new = Decoder(registry), self._may_read and not records
        if (encoding == "registry" or not (self._may_read or self._is_plain_json)) and self._values.schema is None:
            raise unknown_subject(topic.name)
        partitions = len(kafka.partitions(topic.name)) if records else 0
        self._key_style = key_style(records, partitions, has_subject=self._keys.schema is not None)
        if not self._may_read and self._keys.schema is None:
            self._key_style = KeyStyle("text", None)
        limit = kafka.topic_setting(topic.name, "max.message.bytes") if self._exists else None
        limit = limit if self._exists else kafka.broker_setting("message.max.bytes")
        is_compressed = kafka.connection.java_properties.get("compression.type", "none") != "none"
        self._max_bytes = MAX_RECORD_BYTES if is_compressed or not limit else min(int(limit), MAX_RECORD_BYTES)

    def check(self) -> list[str]:
        output = self.output
        # With no other key, a column _key is the record's own, and no field.
        self._has_message_key = not output.key and MESSAGE_KEY in output.schema.names
        fields = StructType([f for f in output.schema.fields if not (self._has_message_key and f.name == MESSAGE_KEY)])
        self._names = {name: name for name in fields.names}
        registered = self._values.schema
        if registered and registered.kind == "JSON":
            self._fit_json(registered, fields)
        elif registered:
            self._fit_avro(registered.parsed, fields, output.evolve_schema)
        elif not self._is_plain_json:
            self._values.planned = record_schema(fields, self.topic.record or avro_name(self.topic.name))
        if self._key_style and self._key_style.kind != "registry":
            self._keys.schema = None
        elif output.key and self._keys.schema is None and not self._is_plain_json:
            self._keys.planned = "string"
        partitions = self.topic.partitions or self.kafka.connection.partitions
        topics = [] if self._exists else [f"topic {self.topic.name}, with {partitions} partitions"]
        subjects = (subject for subject in (self._keys, self._values) if subject.planned is not None)
        return topics + [f"subject {subject.name}: {json.dumps(subject.planned)}" for subject in subjects]

    def _fit_avro(self, registered: Any, columns: StructType, evolve_schema: bool) -> None:
        subject, registry = self._values.name, self._values.registry
        if not isinstance(registered, dict) or registered.get("type") != "record":
            raise SchemaError(f'subject "{subject}" is not one record type.\nWrite to another topic.')
        fields = registered["fields"]
        known = {field["name"].lower() for field in fields}
        if registry and evolve_schema and (new := [f for f in columns.fields if f.name.lower() not in known]):
            fields = fields + [field_schema(field, registered["name"]) for field in new]
            self._values.planned = registered | {"fields": fields}
            if not registry.accepts(subject, self._values.planned):
                added = ", ".join(field.name for field in new)
                raise SchemaError(f'the compatibility rule of subject "{subject}" does not allow adding {added}.')
        advice = "Rename or drop the column, or register a new schema version with --evolve-schema."
        self._names = self.match_names(columns.names, (field["name"] for field in fields), advice)
        nullable = [field for field in fields if isinstance(field["type"], list) and "null" in field["type"]]
        self._require(field["name"] for field in fields if "default" not in field and field not in nullable)

    def _fit_json(self, registered: RegisteredSchema, columns: StructType) -> None:
        if properties := fields_of(from_json_schema(registered.parsed, registered.by_name)[0]):
            self._names = self.match_names(columns.names, properties, "Rename or drop the column.")
        self._require(registered.parsed.get("required", []))

    def _require(self, fields: Iterable[str]) -> None:
        if lacking := [field for field in fields if field not in self._names.values()]:
            raise SchemaError(f'subject "{self._values.name}" requires {", ".join(lacking)}, which the rows lack.')

    def encode(self, frame: DataFrame) -> DataFrame:
        frame.sparkSession.udf.registerJavaFunction(_ENCODE, "twinspark.codec.AvroEncoder", BinaryType())
        row = F.struct(*(column(name).alias(field) for name, field in self._names.items()))
        key, value = F.col("key"), F.col("value")
        encoded = [self._key().cast("binary").alias("key"), self._values.encode(row, self.name).alias("value")]
        size = F.coalesce(F.length(key), F.lit(0)) + F.length(value) + _RECORD_OVERHEAD_BYTES
        advice = f" bytes, and the topic's limit (max.message.bytes) is {self._max_bytes:,}."
        too_large = failure(DataError, text_of(f"cannot write to {self.name}: a row takes ", size, advice))
        notes = {RANK_HEADER: F.col(RANK)} | {name: F.lit(text) for name, text in self._own_headers.items()}
        placing = self._key_style and self._key_style.crc32_partitions
        return frame.select(*encoded, headers(notes), F.col(RANK)).select(
            key,
            RANK,
            F.when(size > self._max_bytes, too_large).otherwise(value).alias("value"),
            "headers",
            *([(F.crc32(key) % placing).cast("int").alias("partition")] if placing else []),
        )

    @property
    def _own_headers(self) -> dict[str, str]:
        return claim_headers(self.output.pipeline, self.writers.get(self.output.pipeline, Claim()))

    def _key(self) -> Column:
        schema, key = self.output.schema, (MESSAGE_KEY,) if self._has_message_key else self.output.key
        if not key:
            return F.lit(None)
        kind = self._key_style.kind if self._key_style else "registry"
        if kind in ("int", "long", "bytes") and not self._has_message_key:
            fits = BinaryType if kind == "bytes" else IntegralType
            if len(key) > 1 or not isinstance(schema[key[0]].dataType, fits):
                raise SchemaError(
                    f"the keys of {self.name} are of the type {kind}, which ({', '.join(key)}) is not.\n"
                    "Give the sink a key of that type, or write to another topic."
                )
            number = F.lpad(F.hex(column(key[0]).cast(kind).cast("long")), 16, "0") if kind != "bytes" else None
            return column(key[0]) if number is None else F.unhex(F.right(number, F.lit(8 if kind == "int" else 16)))
        parts = [_as_text(column(name), schema[name].dataType) for name in key]
        text = parts[0] if self._has_message_key else with_placeholders(parts[0])
        text = text if len(parts) == 1 else to_json(F.array(*parts))
        registered = self._keys.schema.parsed if self._keys.schema else self._keys.planned
        if registered is None:
            return text
        is_string = registered == "string" or (isinstance(registered, dict) and registered.get("type") == "string")
        row = F.struct(text) if is_string else F.struct(*map(column, key))
        return F.when(text.isNotNull(), self._keys.encode(row, f"the key of {self.name}"))

    def create(self) -> None:
        self._values.create()
        self._keys.create()
        self.kafka.create_topic(self.topic.name, self.topic.partitions)

    def identity(self) -> str | None:
        return self.kafka.topic_id(self.topic.name) if self.kafka.exists(self.topic.name) else None

    def write(self, frame: DataFrame) -> None:
        records = self.encode(frame)
        if self.output.may_be_partial and self.output.key and self._may_read:
            records = self._without_outranked_parts(records)
        produce(records.drop(RANK), self.kafka, self.topic.name)

    def _without_outranked_parts(self, records: DataFrame) -> DataFrame:
        """Many readers keep each key's last record, so a part of a window is never sent after its whole."""
        is_partial = F.col(RANK) < lowest_rank(Standing.OPEN, datetime.now(UTC))
        if records.where(is_partial).isEmpty() or not (offsets := self.kafka.offsets(self.topic.name)).size:
            return records
        held = served_records(records.sparkSession, self.kafka, self.topic.name, offsets)
        held = held.select(F.col("key").alias("held_key"), F.col("rank").alias("held_rank"))
        is_outranked = (F.col("key") == F.col("held_key")) & is_partial & (F.col("held_rank") > F.col(RANK))
        return records.join(held, is_outranked, "left_anti")

    def as_stored(self, encoded: Sequence[dict[str, Any]]) -> list[StoredRow]:
        pipeline = self.output.pipeline
        rows = (self._row(bytes(each["value"]), each[RANK], pipeline, (each["key"], None)) for each in encoded)
        return list(filter(None, rows))

    def stored_rows(self, among: Sequence[StoredRow] | None = None) -> Iterable[StoredRow] | None:
        kafka, topic = self.kafka, self.topic.name
        if not (self.output.key and self._may_read):
            return None
        if not kafka.exists(topic) or not (offsets := kafka.offsets(topic)).size:
            return []
        spark = current_spark(self._settings)
        records, at_most = served_records(spark, kafka, topic, offsets), offsets.size
        if among is not None:
            keys = frame_of_rows(spark, [row.place[:1] for row in among], StructType().add("key", BinaryType()))
            records, at_most = records.join(F.broadcast(keys), "key", "left_semi"), len(among)
        rows = (
            self._row(bytes(value), rank, pipeline, (bytes(key), partition))
            for key, value, partition, rank, pipeline in Fetched(records, at_most)
        )
        return filter(None, rows)

    def _row(self, value: bytes | None, rank: int | None, pipeline: str | None, place: Any) -> StoredRow | None:
        if (fields := self._decoder.decode(value)) is None:
            return None
        values = {name: fields.get(field) for name, field in self._names.items()}
        key = (as_text(part) if isinstance(part := values[name], dict | list) else part for name in self.output.key)
        return StoredRow(tuple(key), values, rank, pipeline, place)

    def delete(self, rows: Sequence[StoredRow]) -> None:
        # A millisecond after the row's own rank, so that any later write of the key outranks the tombstone.
        notes = ({RANK_HEADER: str((row.rank or 0) + 1000)} | self._own_headers for row in rows)
        self.kafka.send(
            self.topic.name, ((row.place[0], None, row.place[1], note) for row, note in zip(rows, notes, strict=True))
        )


def _as_text(value: Column, data_type: DataType) -> Column:
    if isinstance(data_type, TimestampType):
        return F.concat(F.replace(value.cast("string"), F.lit(" "), F.lit("T")), F.lit("Z"))
    return to_json(value) if is_nested(data_type) else value.cast("string")
