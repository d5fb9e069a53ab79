"""A source as an SQL table. A topic has its fields, and columns for each record's key and place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.config.settings import Settings
from twinspark.connectors.kafka.formats.plain_types import as_plain_type
from twinspark.connectors.kafka.formats.read_schema import UNDECODED
from twinspark.connectors.kafka.reader import TopicReader
from twinspark.connectors.kafka.topic import Topic
from twinspark.connectors.targets import parse_source
from twinspark.model.source import Reader, ReadRequest
from twinspark.spark.expressions import columns
from twinspark.spark.hidden_columns import ORIGIN, visible

_FORMATS: dict[str, Any] = {"AVRO": "avro", "JSON": "json", "PROTOBUF": "protobuf"}


def open_table(
    name: str,
    settings: Settings,
    metadata: Iterable[str],
    topic_options: Mapping[str, Any],
    key_type: str | None = None,
    value_type: str | None = None,
) -> "TopicTable | PlainTable":
    source = parse_source(name)
    if isinstance(source, Topic):
        source = replace(source, **{name: getattr(source, name) or given for name, given in topic_options.items()})
        return TopicTable(source, settings, metadata, key_type, value_type)
    return PlainTable(source.open_reader(settings))


@dataclass(frozen=True)
class PlainTable:
    reader: Reader

    def schema(self, spark: SparkSession) -> StructType:
        return self.select(self.reader.read(spark, ReadRequest())).schema

    def select(self, kept: DataFrame) -> DataFrame:
        return kept.select(*columns(visible(kept)))


class TopicTable:
    def __init__(
        self,
        topic: Topic,
        settings: Settings,
        metadata: Iterable[str],
        key_type: str | None = None,
        value_type: str | None = None,
    ) -> None:
        """The two types choose the decoders. Where they are None, the topic itself is looked at."""
        chosen = (value_type or "").upper()
        if chosen in _FORMATS:
            topic = replace(topic, format=_FORMATS[chosen])
        self.reader = reader = TopicReader(topic, settings)
        if chosen not in ("", *_FORMATS):
            reader.schema = UNDECODED
        reader.recognise_changes()
        self.metadata = list(metadata)
        self.value_type = value_type or reader.schema.format.upper()
        self.key_type = key_type or (reader.inspector.key_type() if {"_key", "_ktype"} & {*self.metadata} else "STRING")
        if "_key" in self.metadata:
            # A key of plain JSON is text, unless the query names one of its fields.
            is_text = self.key_type.upper() == "JSON" and reader.inspector.key_type() != "JSON"
            reader.key_type = "STRING" if is_text else self.key_type.upper()

    def schema(self, spark: SparkSession) -> StructType:
        return self.select(self.reader.read(spark, ReadRequest())).schema

    def added_columns(self, frame: DataFrame) -> list[str]:
        """A field of the topic's own hides the column of its name."""
        return [name for name in self.metadata if name not in frame.columns]

    def select(self, kept: DataFrame) -> DataFrame:
        """`kept` is the reader's frame, without the records that were dropped."""
        extra = self.reader.place_columns(kept)
        extra["_meta"] = F.struct(
            extra["_partition"].alias("partition"), extra["_offset"].alias("offset"), extra["_ts"].alias("timestamp")
        )
        extra |= {"_ktype": F.lit(self.key_type), "_vtype": F.lit(self.value_type)}
        fields = columns(visible(kept))
        if self.reader.schema == UNDECODED:
            fields = [as_plain_type(F.col(ORIGIN)["value"], self.value_type.upper()).alias("_value")]
        return kept.select(*fields, *(extra[name].alias(name) for name in self.added_columns(kept)))
