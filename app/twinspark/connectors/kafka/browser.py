"""A topic, looked at without Spark."""

import itertools
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from confluent_kafka import Message

from twinspark.backports import UTC
from twinspark.config.connections import KafkaConnection, RegistryConnection
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.formats.change_logs import as_recognised, columns_inside
from twinspark.connectors.kafka.formats.column_types import as_sql
from twinspark.connectors.kafka.formats.decoding import Decoder
from twinspark.connectors.kafka.formats.detection import Inspector, is_framed
from twinspark.connectors.kafka.registry import Registry
from twinspark.connectors.kafka.served import rank_of, winners
from twinspark.connectors.kafka.topic import Topic
from twinspark.model.browsing import Description, ServedRow

_SECONDS_BETWEEN_LOOKS = 0.3


class Record(NamedTuple):
    partition: int
    offset: int
    timestamp: datetime | None
    key: Any
    value: Any


class TopicBrowser:
    def __init__(self, topic: Topic, settings: Settings) -> None:
        self._topic, self._settings = topic, settings
        self._kafka = Kafka(settings.connection(KafkaConnection, topic.connection))
        self._offsets = self._kafka.offsets(topic.name)
        has_registry = settings.has(RegistryConnection, topic.connection)
        self._decoder = Decoder(
            Registry(settings.connection(RegistryConnection, topic.connection)) if has_registry else None
        )

    def describe(self) -> Description:
        topic, offsets = self._topic, self._offsets
        schema = Inspector(topic, self._kafka, offsets, self._settings).values.schema
        topic = as_recognised(topic, schema)
        columns = columns_inside(topic, schema)
        facts = {"format": schema.format, "partitions": len(offsets.end), "records": offsets.size}
        facts |= {
            name: self._kafka.topic_setting(topic.name, name) or "?" for name in ("cleanup.policy", "retention.ms")
        }
        facts |= {"envelope": str(topic.envelope)} if topic.has_envelope else {}
        return Description({name: as_sql(kind) for name, kind in columns.items()}, facts)

    def rows(self, limit: int | None) -> list[ServedRow]:
        served = (each for each in winners(self._kafka, self._topic.name) if each.value())
        return [
            ServedRow(self._decoder.decode(each.value()) or {"value": self._shown(each.value())}, rank_of(each))
            for each in itertools.islice(sorted(served, key=lambda each: each.key() or b""), limit)
        ]

    def last_records(self, count: int) -> list[Record]:
        """By their timestamps."""
        first, end, found = self._offsets.first, self._offsets.end, list[Message]()
        reach, wanting = count, dict.fromkeys(end, count)
        while any(wanting.values()):  # compaction and transactions leave offsets with no record
            start = {p: max(first[p], end[p] - reach) for p in wanting if wanting[p]}
            for each in self._kafka.consume(self._topic.name, start, end):
                found.append(each)
                wanting[each.partition() or 0] = max(0, wanting[each.partition() or 0] - 1)
            wanting = {p: wanting[p] for p in start if start[p] > first[p]}
            end, reach = start, reach * 10
        found.sort(key=lambda each: (each.timestamp()[1], each.offset()))
        return list(map(self._record, found[len(found) - count :] if len(found) > count else found))

    def new_records(self) -> Iterator[Record]:
        """It never ends."""
        read_to = self._offsets.end
        while True:
            end = self._kafka.offsets(self._topic.name).end
            yield from map(self._record, self._kafka.consume(self._topic.name, dict.fromkeys(end, 0) | read_to, end))
            read_to = end
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _record(self, message: Message) -> Record:
        stamp = message.timestamp()[1]
        moment = datetime.fromtimestamp(stamp / 1000, UTC) if 0 <= stamp < 2**47 else None
        key, value = self._shown(message.key()), self._shown(message.value())
        return Record(message.partition() or 0, message.offset() or 0, moment, key, value)

    def _shown(self, raw: bytes | None) -> Any:
        """Decoded, or else as text, or else in hexadecimal."""
        if raw is None:
            return None
        if (is_framed(raw) or raw.lstrip()[:1] == b"{") and (decoded := self._decoder.decode_any(raw)) is not None:
            return decoded
        text = raw.decode(errors="replace")
        return text if text.encode() == raw and "\0" not in text else f"0x{raw.hex().upper()}"
