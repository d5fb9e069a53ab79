"""The topic that keeps a pipeline's rejected records.

Format 1: the key and value are the record's own bytes, and headers hold the rest.
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from twinspark.clients.kafka import MAX_RECORD_BYTES, Kafka
from twinspark.clients.rejects import FORMAT_VERSION, HEADER_PREFIX
from twinspark.pipeline import Rejects, Source, Topic
from twinspark.sinks.kafka import headers, produce


class RejectsWriter:
    def __init__(self, rejects: Rejects, source: Source, source_id: str, kafka: Kafka) -> None:
        """`source_id` tells a topic from an earlier one of the same name."""
        self.topic = str(rejects.topic)
        self._keeps_bytes = rejects.keep_bytes
        self._source, self._source_id = str(source), source_id
        self._kafka = kafka

    @classmethod
    def beside(cls, source: Topic, kafka: Kafka, rejects: Rejects) -> "RejectsWriter":
        """On the cluster that the records came from."""
        return cls(rejects, source, kafka.topic_id(source.name), kafka)

    def write(self, rejects: DataFrame) -> None:
        self._kafka.create_topic(self.topic, partitions=1, config={"max.message.bytes": str(MAX_RECORD_BYTES)})
        fields = {"format": F.lit(FORMAT_VERSION), "id": self._identity(), "source": F.lit(self._source)}
        fields |= {name: F.col(name) for name in ("partition", "offset", "step", "reason")}
        kept = [
            (F.col(name) if self._keeps_bytes else F.lit(None).cast("binary")).alias(name) for name in ("key", "value")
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
