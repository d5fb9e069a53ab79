"""Reads a rejects topic back, without Spark."""

from collections.abc import Iterator

from twinspark.connectors.kafka.client import Kafka
from twinspark.errors import SetupError
from twinspark.model.counts import Reject

FORMAT_VERSION = 1
HEADER_PREFIX = "twinspark-"


def is_rejects_topic(kafka: Kafka, topic: str) -> bool:
    """False for the ordinary topic that often shares a pipeline's name."""
    first = kafka.first_record(topic)
    return first is None or f"{HEADER_PREFIX}format" in dict(first.headers() or [])


def read_rejects(kafka: Kafka, topic: str) -> Iterator[Reject]:
    """Each rejected record once, however many runs have rejected it."""
    offsets = kafka.offsets(topic)
    seen = set()
    for message in kafka.consume(topic, offsets.first, offsets.end):
        pairs = dict(message.headers() or [])
        fields = {name.removeprefix(HEADER_PREFIX): v.decode() for name, v in pairs.items() if isinstance(v, bytes)}
        if fields.get("format") != str(FORMAT_VERSION):
            raise SetupError(f'topic "{topic}" holds records that are not rejects, or that a newer twinspark wrote.')
        if fields["id"] not in seen:
            seen.add(fields["id"])
            partition, offset = (int(fields[name]) if name in fields else None for name in ("partition", "offset"))
            yield Reject(
                fields["source"], partition, offset, fields["step"], fields["reason"], message.key(), message.value()
            )
