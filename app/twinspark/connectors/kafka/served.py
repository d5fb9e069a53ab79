"""A topic of results, read as the table that it stands for: for each key, the record of the highest rank."""

from collections.abc import Iterable

from confluent_kafka import Message

from twinspark.connectors.kafka.client import Kafka

RANK_HEADER, PIPELINE_HEADER = "twinspark-rank", "twinspark-pipeline"


def header(record: Message, name: str) -> str | None:
    value = dict(record.headers() or []).get(name)
    return value.decode(errors="replace") if isinstance(value, bytes) else None


def rank_of(record: Message) -> int | None:
    text = header(record, RANK_HEADER)
    return int(text) if text and text.isdecimal() else None


def winners(kafka: Kafka, topic: str) -> Iterable[Message]:
    """For `show`, which has no Spark. Tombstones too.

    A record with no rank replaces what came before it, and is replaced by what comes after.
    """
    offsets = kafka.offsets(topic)
    best: dict[bytes, tuple[int | None, Message]] = {}
    for record in kafka.consume(topic, offsets.first, offsets.end):
        if key := record.key():
            rank, (held, _) = rank_of(record), best.get(key, (None, record))
            if rank is None or held is None or rank >= held:
                best[key] = rank, record
    return [record for _, record in best.values()]
