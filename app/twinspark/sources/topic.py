"""A Kafka topic, as a batch between two sets of offsets or as a stream."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.clients.kafka import Kafka, Offsets
from twinspark.errors import SchemaError, SetupError, UsageError
from twinspark.launch import tuned_defaults
from twinspark.pipeline import Topic
from twinspark.settings import KafkaConnection, Settings
from twinspark.sources.layout import Inspector, Layout
from twinspark.tracking import KEY, ORIGIN, Outcome, Records
from twinspark.units import parse_moment

_SOURCE = "twinspark.topic.TopicSource"
_TUNING = "spark.twinspark."
_RECORDS_WORTH_A_TASK = 250_000
_READER_OPTIONS = {
    "kafka.isolation.level": "read_committed",
    "kafka.allow.auto.create.topics": "false",
    "kafka.default.api.timeout.ms": "15000",
    "kafka.request.timeout.ms": "15000",
    "kafkaConsumer.pollTimeoutMs": "30000",
    "fetchOffset.numRetries": "1",
}


@dataclass(frozen=True)
class Combining:
    """Has the decoder read only `fields`, and merge the rows that differ in nothing but `summed`. They lose ORIGIN."""

    fields: list[str]
    summed: list[str]

    def spark_options(self) -> dict[str, str]:
        return {"combine.fields": json.dumps(self.fields), "combine.summed": json.dumps(self.summed)}


class TopicReader:
    """Opening it checks the servers and pins the offsets, all before Spark starts."""

    def __init__(self, topic: Topic, settings: Settings) -> None:
        self.topic = topic
        self.since = parse_moment(topic.since) if topic.since else None
        self.until = parse_moment(topic.until) if topic.until else None
        if self.since and self.until and self.since >= self.until:
            raise UsageError(f"since ({self.since.isoformat()}) is not before until ({self.until.isoformat()}).")
        self.kafka = Kafka(settings.connection(KafkaConnection, topic.connection))
        self.kafka.partitions(topic.name)
        # Taken before the offsets, so that whatever is stamped later has seen at least these records.
        self.cut_at = datetime.now(UTC)
        self.offsets = self.kafka.offsets(topic.name)
        self.inspector = Inspector(topic, self.kafka, self.offsets, settings)
        self.key_type: str | None = None  # set to have the key decoded

    @cached_property
    def layout(self) -> Layout:
        return self.inspector.values()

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

    def whole_since(self) -> datetime | None:
        """The Kafka timestamp before which records were deleted or are left out, if any are."""
        heads = self.kafka.consume(self.topic.name, self.truncated, self.offsets.end, only_first=True)
        times = [datetime.fromtimestamp(head.timestamp()[1] / 1000, UTC) for head in heads]
        return max(filter(None, [self.since, *times]), default=None)

    def batch(
        self,
        spark: SparkSession,
        start: Offsets | None = None,
        end: Offsets | None = None,
        combining: Combining | None = None,
    ) -> Records:
        start, end = start or self.start, end or self.offsets.end
        options = {"startingOffsets": self.offsets_json(start), "endingOffsets": self.offsets_json(end)}
        options["assign"] = json.dumps({self.topic.name: list(start)})
        records = sum(end[partition] - start[partition] for partition in start)
        tasks = min(int(str(spark.conf.get("spark.sql.shuffle.partitions"))), records // _RECORDS_WORTH_A_TASK)
        if tasks > sum(end[partition] > start[partition] for partition in start):
            options["minPartitions"] = str(tasks)
        return self._records(spark, options | (combining.spark_options() if combining else {}), is_stream=False)

    def growing(self, spark: SparkSession) -> Records:
        """A batch that reads to the end of the topic each time it is run."""
        return self._records(spark, {"subscribe": self.topic.name}, is_stream=False)

    def stream(
        self, spark: SparkSession, start: Offsets, combining: Combining | None = None, **options: str
    ) -> Records:
        options |= combining.spark_options() if combining else {}
        options |= {"subscribe": self.topic.name, "startingOffsets": self.offsets_json(start)}
        return self._records(spark, options, is_stream=True)

    def offsets_json(self, offsets: Offsets) -> str:
        return json.dumps({self.topic.name: offsets})

    def _records(self, spark: SparkSession, options: Mapping[str, str], is_stream: bool) -> Records:
        reader = spark.readStream if is_stream else spark.read
        try:
            frame = reader.format(_SOURCE).options(**self._options(spark), **options).load()
            frame = frame.select("*", _origin(frame))
            _ = frame.schema
        except Exception as error:
            if "DATA_SOURCE_NOT_FOUND" not in str(error):
                raise
            raise SetupError(
                "this SparkSession lacks twinspark's jars.\n"
                "Start it with twinspark.get_spark(), or with the arguments that `twinspark submit-args` prints."
            ) from error
        if self.since:
            frame = frame.where(F.col(ORIGIN)["timestamp"] >= F.lit(self.since))
        if self.until:
            frame = frame.where(F.col(ORIGIN)["timestamp"] < F.lit(self.until))
        other_types = Outcome("event type", "filtered") if self.topic.record else Outcome("decode", "rejected")
        outcomes = (Outcome("decode", "rejected"), Outcome("decode", "tombstones"), other_types)
        return Records(frame, f'topic "{self.topic.name}"', outcomes, _origin)

    def _options(self, spark: SparkSession) -> dict[str, str]:
        conf = tuned_defaults() | spark.conf.getAll
        tuning = {
            name.removeprefix(_TUNING): value for name, value in conf.items() if name.startswith(f"{_TUNING}kafka.")
        }
        options = _READER_OPTIONS | tuning | self.kafka.spark_options() | self.layout.spark_options()
        if self.layout.format == "avro" or self.key_type == "AVRO":
            options |= self.inspector.registry.spark_options()
        if self.key_type == "AVRO":
            if not (schema := self.inspector.key_schema()):
                raise SchemaError(f'topic "{self.topic.name}" has no Avro subject "{self.topic.name}-key".')
            options["key.schema"] = json.dumps(schema.texts)
        return options | {"topic.name": self.topic.name}

    def metadata(self, frame: DataFrame) -> dict[str, Column]:
        """The columns that tell a record's key and place."""
        origin = F.col(ORIGIN)
        if KEY in frame.columns:
            is_lone_value = frame.select(f"{KEY}.*").columns == ["value"]
            key = F.col(KEY)["value"] if is_lone_value else F.col(KEY)
        else:
            key = as_plain_type(origin["key"], self.key_type or "STRING")
        return {"_key": key, "_partition": origin["partition"], "_offset": origin["offset"], "_ts": origin["timestamp"]}


def as_plain_type(raw: Column, kind: str) -> Column:
    """Bytes as one of Kafka's own serializers wrote them."""
    if kind in ("INT", "LONG"):
        bits = 32 if kind == "INT" else 64
        unsigned = F.conv(F.hex(F.when(F.length(raw) == bits // 8, raw)), 16, -10).cast("long")
        return F.shiftright(F.shiftleft(unsigned, 64 - bits), 64 - bits).cast(kind)
    return raw if kind == "BYTES" else F.make_valid_utf8(raw.cast("string"))


def _origin(frame: DataFrame) -> Column:
    return frame.metadataColumn(ORIGIN)
