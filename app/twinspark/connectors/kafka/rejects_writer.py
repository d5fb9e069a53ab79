"""The topic that keeps a pipeline's rejected records.

Format 1: the key and value are the record's own bytes, and headers hold the rest.
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from twinspark.config.connections import KafkaConnection
from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.reader import TopicReader
from twinspark.connectors.kafka.rejects_topic import FORMAT_VERSION, HEADER_PREFIX
from twinspark.connectors.kafka.topic import Topic
from twinspark.connectors.kafka.writer import headers, produce
from twinspark.errors import ServerError
from twinspark.model.pipeline import Rejects
from twinspark.model.source import Reader, Source


class RejectsWriter:
    def __init__(self, rejects: Rejects, source: Source, source_id: str, kafka: Kafka) -> None:
        """`source_id` tells a topic from an earlier one of the same name."""
        self.topic = str(rejects.topic)
        self.keeps_bytes = rejects.keep_bytes
        self._source, self._source_id = str(source), source_id
        self._kafka = kafka

    @classmethod
    def open(cls, rejects: Rejects, reader: Reader, live: Source | None, settings: Settings) -> "RejectsWriter | None":
        """On the cluster that the records came from, or else on the live topic's or the default one."""
        if isinstance(reader, TopicReader):
            return cls(rejects, reader.topic, reader.kafka.topic_id(reader.topic.name), reader.kafka)
        connection = live.connection if isinstance(live, Topic) else None
        if not settings.has(KafkaConnection, connection):
            warn(
                "rejects-not-copied",
                f"there is no Kafka connection, so the rejected rows stay only in {reader.source}.",
            )
            return None
        return cls(rejects, reader.source, str(reader.source), Kafka(settings.connection(KafkaConnection, connection)))

    @staticmethod
    def warn_if_impossible(rejects: Rejects, reader: Reader) -> None:
        """Before the run, and not at the first reject. A run that rejects nothing needs no such topic."""
        try:
            if isinstance(reader, TopicReader):
                reader.kafka.create_topic(str(rejects.topic), 1, for_large_records=True, only_check=True)
        except ServerError as refusal:
            warn(
                "no-rejects-topic",
                f"the first rejected record will fail the run, unless that topic is created: {refusal}",
            )

    def write(self, rejects: DataFrame) -> None:
        self._kafka.create_topic(self.topic, partitions=1, for_large_records=True)
        fields = {"format": F.lit(FORMAT_VERSION), "id": self._identity(), "source": F.lit(self._source)}
        fields |= {name: F.col(name) for name in ("partition", "offset", "step", "reason")}
        kept = [
            (F.col(name) if self.keeps_bytes else F.lit(None).cast("binary")).alias(name) for name in ("key", "value")
        ]
        records = rejects.select(*kept, headers({HEADER_PREFIX + name: value for name, value in fields.items()}))
        produce(records, self._kafka, self.topic)

    def _identity(self) -> Column:
        """The same in every run, so that a record that is rejected again is listed once."""
        place = F.concat_ws(":", "partition", "offset")
        # A table's row has no place. Identical rows are numbered.
        content = F.sha2("value", 256)
        numbered = F.concat_ws(":", content, F.row_number().over(Window.partitionBy(place, content).orderBy("step")))
        return F.concat_ws(":", F.lit(self._source_id), F.when(F.col("offset").isNull(), numbered).otherwise(place))
