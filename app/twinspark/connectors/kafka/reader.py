"""A Kafka topic, as a batch between two sets of offsets or as a stream."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.backports import UTC
from twinspark.config.connections import KafkaConnection
from twinspark.config.settings import Settings
from twinspark.connectors.kafka import (
    failures,  # noqa: F401
)
from twinspark.connectors.kafka.changes import TOMBSTONE, UNDECODABLE, requiring_keys, without_outdated
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.formats import change_logs, encryption, envelopes, pinning
from twinspark.connectors.kafka.formats.detection import Inspector
from twinspark.connectors.kafka.formats.plain_types import TEXT_OR_HEX, as_plain_type
from twinspark.connectors.kafka.formats.read_schema import UNDECODED, ReadSchema
from twinspark.connectors.kafka.topic import Topic
from twinspark.display.text import plural
from twinspark.errors import DataError, SetupError, UsageError
from twinspark.model.counts import Counts, Outcome
from twinspark.model.coverage import Coverage, Offsets
from twinspark.model.field_use import FieldUse
from twinspark.model.source import LiveReader, Presum, ReadRequest
from twinspark.model.state_store import StateStore
from twinspark.model.status import Backlog
from twinspark.model.stretches import STRETCH, STRETCHES_FROM
from twinspark.model.units import parse_moment
from twinspark.spark.causes import causes_of
from twinspark.spark.hidden_columns import KEY, ORIGIN
from twinspark.spark.launch import tuned_defaults
from twinspark.spark.versions.functions import settings_under

_SOURCE = "twinspark.topic.TopicSource"
_TUNING = "spark.twinspark."
_RECORDS_WORTH_A_TASK = 250_000
_MOST_RECORDS_IN_A_TASK = 2_000_000
_REPLACED = Outcome("a later change", "filtered")
_TOMBSTONE = Outcome("decode", "tombstones")
_KEYLESS_NULL = Outcome("decode, with no key", "tombstones")
_DECODED = ("AVRO", "JSON", "PROTOBUF")
_READER_OPTIONS = {
    "kafka.isolation.level": "read_committed",
    "kafka.allow.auto.create.topics": "false",
    "kafka.default.api.timeout.ms": "15000",
    "kafka.request.timeout.ms": "15000",
    "kafkaConsumer.pollTimeoutMs": "30000",
    "fetchOffset.numRetries": "1",
}


class TopicReader(LiveReader):
    """Opening it checks the servers and pins the offsets."""

    deleting_marks = (UNDECODABLE, TOMBSTONE)

    def __init__(self, topic: Topic, settings: Settings) -> None:
        # This sets `cut_at` before the offsets are taken, so whatever is stamped later has seen at least these records.
        super().__init__(topic, topic.steps)
        self.topic, self.label = topic, f'topic "{topic.name}"'
        other_types = Outcome("event type", "filtered") if topic.record else Outcome("decode", "rejected")
        self.outcomes = (Outcome("decode", "rejected"), _TOMBSTONE, other_types, _REPLACED, _KEYLESS_NULL)
        self.since = parse_moment(topic.since) if topic.since else None
        self.until = parse_moment(topic.until) if topic.until else None
        if self.since and self.until and self.since >= self.until:
            raise UsageError(f"since ({self.since.isoformat()}) is not before until ({self.until.isoformat()}).")
        self.kafka = Kafka(settings.connection(KafkaConnection, topic.connection))
        self.kafka.partitions(topic.name)
        self.offsets = self.kafka.offsets(topic.name)
        self.inspector = Inspector(topic, self.kafka, self.offsets, settings)
        self.key_type = "STRING"  # one of _DECODED has the JVM decode the keys
        self._pinned: ReadSchema | None = None
        self._reads_changes = topic.is_change_log

    @cached_property
    def schema(self) -> ReadSchema:
        return self.inspector.values.schema

    def recognise_changes(self) -> None:
        """From now on `source` says how the topic is read."""
        found = change_logs.as_recognised(self.topic, self.schema)
        if found is not self.topic:
            self.source = self.topic = found
            self._reads_changes = True
            self.label += ' (read as Debezium\'s table; envelope="none" gives its records as they are)'

    def use_fields(self, use: FieldUse) -> None:
        if self.inspector.values.use_fields(use) and not self._pinned:
            self.schema = self.inspector.values.schema

    def use_keys(self, by_field: bool) -> None:
        if self.key_type in ("INT", "LONG", "BYTES"):  # a query has chosen it
            return
        found, is_json = self.inspector.key_type(), by_field and self.inspector.keys.is_plain_json
        self.key_type = found if found in _DECODED else "JSON" if is_json else TEXT_OR_HEX

    @property
    def takes_records_for_events(self) -> bool:
        """Whether a tombstone would show that the topic is misread."""
        return not (self._reads_changes or self.topic.envelope == "none" or self.schema == UNDECODED)

    def refuse_unread_changes(self, counts: Counts) -> None:
        if self.takes_records_for_events and (count := counts.by_step[_TOMBSTONE]):
            raise DataError(
                f"{self.label} has {plural(count, 'tombstone')}, so it is a change log. Read as events, each update "
                "would count again, and no delete would.\nFor its current rows, give latest=True, or --latest. "
                'To count every record, give envelope="none", or --envelope none.'
            )

    def encrypted_fields(self) -> list[str]:
        versions = [] if self.schema == UNDECODED else self.inspector.values.versions
        if not any(each.encrypted_tags for each in versions):
            return []
        return encryption.encrypted_among(change_logs.columns_inside(self.topic, self.schema), versions)

    @cached_property
    def start(self) -> Offsets:
        # The end is never narrowed by time: an older timestamp may follow a newer one.
        return (
            self.kafka.offsets_at(self.topic.name, self.since, self.offsets.end) if self.since else self.offsets.first
        )

    @property
    def truncated(self) -> Offsets:
        """The partitions in which wanted records may have been deleted, with their first offsets."""
        return {
            partition: first for partition, first in self.offsets.first.items() if 0 < first == self.start[partition]
        }

    def coverage(self) -> Coverage:
        name, lost = self.topic.name, self.truncated
        heads = self.kafka.consume(name, lost, self.offsets.end, only_first=True)
        arrived = {head.partition() or 0: datetime.fromtimestamp(head.timestamp()[1] / 1000, UTC) for head in heads}
        if lost.keys() - arrived.keys() and (kept_ms := int(self.kafka.topic_setting(name, "retention.ms") or -1)) >= 0:
            # Retention empties a partition only of records that are older than it keeps them.
            arrived = dict.fromkeys(lost, self.cut_at - timedelta(milliseconds=kept_ms)) | arrived
        return Coverage(self.cut_at, self.since, self.until, self.start, self.offsets.end, lost, arrived)

    def may_be_compacted(self) -> bool:
        return "compact" in (self.kafka.topic_setting(self.topic.name, "cleanup.policy") or "")

    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        end = request.end or self.offsets.end
        start = {partition: (request.start or self.start).get(partition, 0) for partition in end}
        options = {"startingOffsets": self._as_json(start), "endingOffsets": self._as_json(end)}
        options["assign"] = json.dumps({self.topic.name: list(start)})
        records = sum(end[partition] - start[partition] for partition in start)
        tasks = min(int(str(spark.conf.get("spark.sql.shuffle.partitions"))), records // _RECORDS_WORTH_A_TASK)
        tasks = max(tasks, records // _MOST_RECORDS_IN_A_TASK)  # so that progress shows, and a retry costs little
        if tasks > sum(end[partition] > start[partition] for partition in start):
            options["minPartitions"] = str(tasks)
        changes = request.changes or ("latest" if self.topic.is_change_log else "every")
        if changes != "every":
            self._reads_changes = True
            self.use_keys(by_field=True)
        frame = self._records(spark, options | self._presumming(request.presum), is_stream=False)
        return frame if changes == "every" else without_outdated(frame, keeps_versions=changes == "undeleted")

    def read_to_the_end(self, spark: SparkSession, is_whole: bool) -> DataFrame:
        """A batch that reads to the end of the topic each time it is run. If `is_whole`, it fails on lost records."""
        options = {"startingOffsets": self._as_json(dict.fromkeys(self.offsets.end, 0))} if is_whole else {}
        frame = self._records(spark, options | {"subscribe": self.topic.name}, is_stream=False)
        return without_outdated(frame, keeps_versions=False) if self.topic.is_change_log else frame

    def read_stream(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        start = request.start or self.start
        # A partition that is newer than the offsets is read from its beginning.
        start = dict.fromkeys(self.kafka.partitions(self.topic.name), 0) | start
        options = {"subscribe": self.topic.name, "startingOffsets": self._as_json(start)}
        options["failOnDataLoss"] = str(not request.skip_lost).lower()
        # Otherwise no cap: under one watermark, a cap would make a partition that lags behind look late.
        if request.micro_batches:
            records = sum(end - start[partition] for partition, end in self.offsets.end.items())
            options["maxOffsetsPerTrigger"] = str(max(1, math.ceil(records / request.micro_batches)))
        # A stream's state for a count of merged rows would differ from that of the other pipelines.
        presum = None if request.presum and request.presum.is_counted else request.presum
        return self._records(spark, options | self._presumming(presum), is_stream=True)

    def _presumming(self, presum: Presum | None) -> dict[str, str]:
        """Has the decoder merge rows, where they are decimals that it adds up. They lose ORIGIN."""
        types = self.schema.fields
        is_plain = not (
            self.since or self.until or self.topic.has_envelope or self.topic.latest or self.key_type in _DECODED
        )
        if presum is None or not is_plain or not {*presum.fields} <= types.keys():
            return {}
        has_plain_names = len(set(map(str.lower, types))) == len(types) and ":" not in "".join(types)
        if not has_plain_names or not all(_is_decimal(types[name]) for name in presum.summed):
            return {}
        stretches = {"presum.stretch": str(STRETCH), "presum.stretchesFrom": str(STRETCHES_FROM)}
        fields = {"presum.fields": json.dumps(presum.fields), "presum.summed": json.dumps(presum.summed)}
        return fields | (stretches if presum.keeps_stretches else {})

    def _as_json(self, offsets: Offsets) -> str:
        return json.dumps({self.topic.name: offsets})

    def _records(self, spark: SparkSession, options: Mapping[str, str], is_stream: bool) -> DataFrame:
        reader = spark.readStream if is_stream else spark.read
        if self.topic.is_change_log:
            self.use_keys(by_field=True)
        try:
            frame = reader.format(_SOURCE).options(**self._options(spark), **options).load()
            _ = frame.schema
        except (PySparkException, Py4JJavaError) as error:
            if all(cause.condition != "DATA_SOURCE_NOT_FOUND" for cause in causes_of(error)):
                raise
            raise SetupError(
                "this SparkSession lacks twinspark's jars.\n"
                "Start it with twinspark.get_spark(), or with the arguments that `twinspark submit-args` prints."
            ) from error
        if self.since:
            frame = frame.where(F.col(ORIGIN)["timestamp"] >= F.lit(self.since))
        if self.until:
            frame = frame.where(F.col(ORIGIN)["timestamp"] < F.lit(self.until))
        return self._without_envelope(frame)

    def _without_envelope(self, frame: DataFrame) -> DataFrame:
        envelope = self.topic.envelope
        if KEY in frame.columns and frame.select(f"{KEY}.*").columns == ["schema", "payload"]:
            payload = F.col(KEY)["payload"]
            is_row = isinstance(frame.select(payload).schema[0].dataType, StructType)
            frame = frame.withColumn(
                KEY, payload if is_row else F.when(payload.isNotNull(), F.struct(payload.alias("value")))
            )
        if self.topic.has_envelope:
            is_required = (
                envelope == "connect" and self.schema.format == "json" and not self.inspector.values.registered
            )
            frame = envelopes.without_wrapper(frame, self.label, is_required)
        if envelope == "debezium":
            frame = envelopes.without_debezium(frame, self.label)
        return requiring_keys(envelopes.with_deletes_marked(frame)) if self.topic.is_change_log else frame

    def _options(self, spark: SparkSession) -> dict[str, str]:
        options = _client_options(spark, self.kafka)
        parts = {"value": (self.schema, self.inspector.values)}
        if self.key_type in _DECODED:
            parts["key"] = self.inspector.keys.schema, self.inspector.keys
        for part, (schema, encoding) in parts.items():
            options |= schema.spark_options(part)
            if schema.format in ("avro", "protobuf"):
                options |= self._registry_options | (
                    {f"{part}.id": str(encoding.registered.id)} if encoding.registered else {}
                )
        options["value.unread"] = str(self.schema.format == "json" and not self.topic.schema)
        return options | {"topic.name": self.topic.name}

    @cached_property
    def _registry_options(self) -> dict[str, str]:
        return self.inspector.registry.spark_options()

    def key_columns(self, frame: DataFrame) -> dict[str, Column]:
        names = frame.select(f"{KEY}.*").columns if KEY in frame.columns else ["value"]
        return {"_key": self.place_columns(frame)["_key"]} if names == ["value"] else {n: F.col(KEY)[n] for n in names}

    def place_columns(self, frame: DataFrame) -> dict[str, Column]:
        origin = F.col(ORIGIN)
        if KEY in frame.columns:
            is_lone_value = frame.select(f"{KEY}.*").columns == ["value"]
            key = F.col(KEY)["value"] if is_lone_value else F.col(KEY)
        else:
            key = as_plain_type(origin["key"], self.key_type)
        return {"_key": key, "_partition": origin["partition"], "_offset": origin["offset"], "_ts": origin["timestamp"]}

    def identity(self) -> dict[str, Any]:
        return {
            "given schema": self.inspector.values.schema.schema if self.topic.schema else None,
            "topic": self.topic.name,
            "Kafka cluster": self.kafka.cluster_id(),
            "topic id": self.kafka.topic_id(self.topic.name),
        }

    def choices(self) -> list[Any]:
        # Only where they are set, so that an older checkpoint keeps its fingerprint.
        reading = filter(None, [self.topic.has_envelope and self.topic.envelope, self.topic.latest])
        return [self.topic.since, self.topic.until, self.topic.record, self.topic.format, *reading]

    def starting_offsets(self, start: str | None) -> Offsets:
        if start in (None, "earliest"):
            return self.start
        if start == "latest":
            return self.offsets.end
        return self.kafka.offsets_at(self.topic.name, parse_moment(str(start)), self.offsets.end)

    def offsets_in(self, position: Any) -> Offsets:
        return {int(partition): offset for partition, offset in position[self.topic.name].items()}

    def first_offsets(self) -> Offsets:
        return self.kafka.offsets(self.topic.name).first

    def latest_offsets(self) -> Offsets:
        return self.kafka.offsets(self.topic.name).end

    def state_store(self, pipeline: str) -> StateStore:
        from twinspark.connectors.kafka.baseline_topic import BaselineTopic  # which reads its rows with this module

        return BaselineTopic(pipeline, self.kafka, self.topic.name)

    def backlog(self, read_to: Offsets) -> Backlog:
        name = self.topic.name
        # In this order, a record that arrives between the two does not look held back.
        written, offsets = self.kafka.uncommitted_end(name), self.kafka.offsets(name)
        held = {p: end for p, end in offsets.end.items() if end < written.get(p, 0)}
        openers = self.kafka.consume(name, held, written, only_first=True, uncommitted=True)
        began = min((opener.timestamp()[1] for opener in openers), default=None)
        start = {p: max(first, read_to.get(p, 0)) for p, first in offsets.first.items()}
        heads = self.kafka.consume(name, start, offsets.end, only_first=True)
        arrived = min((head.timestamp()[1] for head in heads), default=None)
        is_deleted = "delete" in (self.kafka.topic_setting(name, "cleanup.policy") or "")
        kept_ms = int(self.kafka.topic_setting(name, "retention.ms") or -1) if is_deleted else -1
        return Backlog(
            records=sum(max(0, end - start[p]) for p, end in offsets.end.items()),
            lost=sum(start[p] - read_to.get(p, 0) for p in start),
            oldest=None if arrived is None else datetime.fromtimestamp(arrived / 1000, UTC),
            retention=timedelta(milliseconds=kept_ms) if kept_ms >= 0 else None,
            held_back=sum(written[p] - end for p, end in held.items()),
            held_since=None if began is None else datetime.fromtimestamp(began / 1000, UTC),
        )

    def schema_version(self) -> dict[str, Any]:
        return asdict(self.inspector.values.schema)

    def pin_schema(self, version: dict[str, Any]) -> None:
        self._pinned = ReadSchema(**version)
        self.schema = pinning.schema_to_read(self._pinned, self.inspector)

    def reading_changes(self) -> list[str]:
        return pinning.changes_since(self._pinned, self.inspector) if self._pinned else []


def _client_options(spark: SparkSession, kafka: Kafka) -> dict[str, str]:
    conf = tuned_defaults() | settings_under(spark, _TUNING)
    tuning = {name.removeprefix(_TUNING): value for name, value in conf.items() if name.startswith(f"{_TUNING}kafka.")}
    return _READER_OPTIONS | tuning | kafka.spark_options()


def undecoded_records(
    spark: SparkSession, kafka: Kafka, topic: str, start: Offsets, end: Offsets, as_stream: bool
) -> DataFrame:
    """Only ORIGIN. Nothing asks Kafka until they are read, so a stream that has read them outlives their topic."""
    options = _client_options(spark, kafka) | UNDECODED.spark_options("value") | {"topic.name": topic}
    options |= {"assign": json.dumps({topic: list(end)}), "startingOffsets": json.dumps({topic: start})}
    options["stream.end" if as_stream else "endingOffsets"] = json.dumps({topic: end})
    return (spark.readStream if as_stream else spark.read).format(_SOURCE).options(**options).load()


def _is_decimal(avro_type: object) -> bool:
    members = [each for each in avro_type if each != "null"] if isinstance(avro_type, list) else [avro_type]
    return len(members) == 1 and isinstance(members[0], dict) and members[0].get("logicalType") == "decimal"
