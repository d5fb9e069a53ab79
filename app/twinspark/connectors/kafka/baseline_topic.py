"""The topic `<pipeline>.baseline`.

Partition 1 has the rows of each stored frame, as JSON. Partition 0 has a record for each baseline, which is written
last and names those rows' offsets, and a note of each batch. Kafka's own retention is off, and each batch deletes
what has become needless.
"""

import json
import random
import time
from collections.abc import Sequence
from dataclasses import asdict

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.formats.read_schema import UNDECODED
from twinspark.connectors.kafka.reader import TopicReader
from twinspark.connectors.kafka.topic import Topic
from twinspark.connectors.kafka.writer import produce
from twinspark.errors import ServerError, SetupError
from twinspark.model.baseline import Baseline, Part
from twinspark.model.baseline_store import BatchNote
from twinspark.model.source import ReadRequest
from twinspark.spark.expressions import columns, from_json, to_json
from twinspark.spark.hidden_columns import ORIGIN

SUFFIX = ".baseline"
_INDEX, _ROWS = 0, 1
_KEY, _NOTE_KEY = b"twinspark-baseline", b"twinspark-batch"
_RECORDS_WITH_THE_LAST_NOTE = 20
_KEEPS_ALL = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
_ATTEMPTS = 4


class BaselineTopic:
    def __init__(self, pipeline: str, kafka: Kafka, connection: str | None, settings: Settings) -> None:
        self._topic = Topic(pipeline + SUFFIX, connection=connection)
        self._name, self._kafka, self._settings = self._topic.name, kafka, settings
        self._read: tuple[int, list[tuple[int, Baseline]]] = (0, [])

    def __str__(self) -> str:
        return f'topic "{self._name}"'

    def baselines(self) -> list[Baseline]:
        return [baseline for _, baseline in self._with_offsets()]

    def _with_offsets(self) -> list[tuple[int, Baseline]]:
        if not (end := self._kafka.end_offset(self._name, _INDEX)):
            return []
        read_to, found = self._read
        if end != read_to:
            offsets = self._kafka.offsets(self._name)
            records = self._kafka.consume(self._name, {_INDEX: offsets.first[_INDEX]}, offsets.end)
            ours = (record for record in records if record.key() == _KEY)
            found = [(each.offset() or 0, Baseline.from_json(json.loads(each.value() or b""))) for each in ours]
            first = offsets.first.get(_ROWS, 0)
            found = [each for each in found if all(part.start >= first for part in each[1].parts)]
            self._read = end, found
        return found

    def prepare(self) -> None:
        if not self._kafka.exists(self._name):
            self._kafka.create_topic(self._name, 2, _KEEPS_ALL, for_large_records=True)
            return
        settings = {name: self._kafka.topic_setting(self._name, name) for name in _KEEPS_ALL}
        if (
            any(value not in (None, _KEEPS_ALL[name]) for name, value in settings.items())
            or len(self._kafka.partitions(self._name)) < 2
        ):
            wanted = ", ".join(f"{name}={value}" for name, value in _KEEPS_ALL.items())
            raise SetupError(f"{self} could lose a baseline.\nGive it 2 partitions, and {wanted}.")

    def write(self, frame: DataFrame) -> Part:
        row_count = frame.count()
        records = frame.select(
            to_json(F.struct(*columns(frame.columns))).alias("value"), F.lit(_ROWS).alias("partition")
        )
        for attempt in range(_ATTEMPTS):
            time.sleep(random.uniform(0, attempt))
            start = self._kafka.offsets(self._name).end[_ROWS]
            produce(records, self._kafka, self._name)
            end = self._kafka.offsets(self._name).end[_ROWS]
            # Any other number means that a task was repeated, or that another batch wrote at the same time.
            if end - start == row_count:
                return Part(frame.schema.jsonValue(), start, end)
        raise ServerError(f"other runs kept writing to {self} at the same time.\nRun one batch at a time.")

    def publish(self, baseline: Baseline, keep: Sequence[Baseline]) -> None:
        self._kafka.send(self._name, [(_KEY, json.dumps(baseline.as_json()).encode(), _INDEX, {})])
        wanted = {each.cut_at for each in keep}
        if kept := [(offset, each) for offset, each in self._with_offsets() if each.cut_at in wanted]:
            before = {_INDEX: kept[0][0], _ROWS: min(part.start for _, each in kept for part in each.parts)}
            try:
                self._kafka.delete_records(self._name, before)
            except ServerError as refusal:
                warn("old-baselines-kept", f"old baselines stay in {self}: {refusal}")

    def note_batch(self, note: BatchNote) -> None:
        self.prepare()
        self._kafka.send(self._name, [(_NOTE_KEY, json.dumps(asdict(note)).encode(), _INDEX, {})])

    def last_batch(self) -> BatchNote | None:
        if not (end := self._kafka.end_offset(self._name, _INDEX)):
            return None
        start = max(self._kafka.offsets(self._name).first[_INDEX], end - _RECORDS_WITH_THE_LAST_NOTE)
        records = self._kafka.consume(self._name, {_INDEX: start}, {_INDEX: end})
        notes = [json.loads(each.value() or b"") for each in records if each.key() == _NOTE_KEY]
        return next((BatchNote(**each) for each in reversed(notes) if each["version"] <= BatchNote.version), None)

    def read(self, spark: SparkSession, part: Part, as_stream: bool = False) -> DataFrame:
        reader = TopicReader(self._topic, self._settings)
        reader.schema = UNDECODED
        request = ReadRequest({_ROWS: part.start}, {_ROWS: part.end})
        records = reader.read_stream(spark, request) if as_stream else reader.read(spark, request)
        row = from_json(F.col(ORIGIN)["value"].cast("string"), StructType.fromJson(part.schema))
        return records.select(row.alias("row")).select("row.*")
