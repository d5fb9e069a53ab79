"""The topic `<pipeline>.baseline`.

Partition 1 has the rows of each stored frame, as JSON. Partition 0 has the entries: runs, notes of batches, and
baselines, each of which is written after its rows and names their offsets. Kafka's own retention is off, and each batch
deletes what has become needless.
"""

import json
import re
from typing import Any, get_args

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from twinspark.config.notices import warn
from twinspark.connectors.kafka import positions
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.reader import undecoded_records
from twinspark.connectors.kafka.writer import produce
from twinspark.errors import ServerError, SetupError
from twinspark.model.baseline import StoredFrame
from twinspark.model.state_store import Entry, EntryKind, Position, StateStore
from twinspark.retrying import growing_random_pause, retry
from twinspark.spark.expressions import columns, from_json, to_json
from twinspark.spark.hidden_columns import ORIGIN

SUFFIX = ".baseline"
_INDEX, _ROWS = 0, 1
_KINDS: dict[bytes, EntryKind] = {f"twinspark-{kind}".encode(): kind for kind in get_args(EntryKind)}
_KEEPS_ALL = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
_ATTEMPTS = 4
_NOTHING: tuple[list[Entry], int] = ([], 0)


class BaselineTopic:
    def __init__(self, name: str, kafka: Kafka, live_topic: str) -> None:
        self.name, self._topic, self._kafka, self._live_topic = name, name + SUFFIX, kafka, live_topic
        self._read_to, self._read = 0, _NOTHING

    def __str__(self) -> str:
        return f'topic "{self._topic}"'

    def namesakes(self) -> list[StateStore]:
        pattern = re.compile(rf"{re.escape(self.name)}\.([0-9a-f]{{8}}){re.escape(SUFFIX)}")
        return [self, *(self.beside(found[1]) for found in map(pattern.fullmatch, self._kafka.topics()) if found)]

    def beside(self, suffix: str) -> StateStore:
        return BaselineTopic(f"{self.name}.{suffix}", self._kafka, self._live_topic)

    def entries(self) -> tuple[list[Entry], int]:
        end = self._kafka.end_offset(self._topic, _INDEX) or 0
        if not end:
            self._read = _NOTHING
        elif end != self._read_to:
            offsets = self._kafka.offsets(self._topic)
            entries = [
                Entry(_KINDS[key], json.loads(each.value() or b""), each.offset() or 0)
                for each in self._kafka.consume(self._topic, {_INDEX: offsets.first[_INDEX]}, offsets.end)
                if (key := each.key() or b"") in _KINDS
            ]
            self._read = entries, offsets.first.get(_ROWS, 0)
        self._read_to = end
        return self._read

    def prepare(self) -> None:
        if not self._kafka.exists(self._topic):
            self._kafka.create_topic(self._topic, 2, _KEEPS_ALL, for_large_records=True)
            return
        settings = {name: self._kafka.topic_setting(self._topic, name) for name in _KEEPS_ALL}
        if (
            any(value not in (None, _KEEPS_ALL[name]) for name, value in settings.items())
            or len(self._kafka.partitions(self._topic)) < 2
        ):
            wanted = ", ".join(f"{name}={value}" for name, value in _KEEPS_ALL.items())
            raise SetupError(f"{self} could lose a baseline.\nGive it 2 partitions, and {wanted}.")

    def append(self, kind: EntryKind, fields: dict[str, Any]) -> None:
        self._kafka.send(self._topic, [(f"twinspark-{kind}".encode(), json.dumps(fields).encode(), _INDEX, {})])

    def trim(self, first_entry: int, first_row: int | None) -> None:
        try:
            self._kafka.delete_records(self._topic, {_INDEX: first_entry} | ({_ROWS: first_row} if first_row else {}))
        except ServerError as refusal:
            warn("old-baselines-kept", f"old baselines stay in {self}: {refusal}")

    def write(self, frame: DataFrame) -> StoredFrame:
        row = to_json(F.struct(*columns(frame.columns)))
        records = frame.select(row.alias("value"), F.lit(_ROWS).alias("partition")).localCheckpoint(eager=False)
        row_count = records.count()

        def write_once() -> StoredFrame | None:
            start = self._kafka.offsets(self._topic).end[_ROWS]
            if row_count:
                produce(records, self._kafka, self._topic)
            end = self._kafka.offsets(self._topic).end[_ROWS]
            # Any other number means that a task was repeated, or that another batch wrote at the same time.
            return StoredFrame(self.name, frame.schema.jsonValue(), start, end) if end - start == row_count else None

        if written := retry(write_once, attempts=_ATTEMPTS, pause=growing_random_pause):
            return written
        raise ServerError(f"other runs kept writing to {self} at the same time.\nRun one batch at a time.")

    def read(self, spark: SparkSession, frame: StoredFrame, as_stream: bool = False) -> DataFrame:
        start, end = {_ROWS: frame.start}, {_ROWS: frame.end}
        records = undecoded_records(spark, self._kafka, frame.store + SUFFIX, start, end, as_stream)
        row = from_json(F.col(ORIGIN)["value"].cast("string"), StructType.fromJson(frame.schema))
        return records.select(row.alias("row")).select("row.*")

    def announce(self, position: Position) -> None:
        positions.announce(self._kafka, self._live_topic, self.name, position)

    def announced(self) -> Position | None:
        return positions.announced(self._kafka, self._live_topic, self.name)
