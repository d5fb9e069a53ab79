"""A running stream's position, kept as the offsets of the consumer group `twinspark.<pipeline>`.

Each offset's metadata is the format Position 2, which adds `problems` to Position 1. The stream never reads it back:
its checkpoint is the truth.
"""

import json

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from twinspark.connectors.kafka.client import Kafka
from twinspark.model.state_store import Position

FORMAT_VERSION = 2
_NOTED = ("as_of", "said_at", "counts", "failure", "problems")


def announce(kafka: Kafka, topic: str, pipeline: str, position: Position) -> None:
    note = json.dumps(
        {"version": FORMAT_VERSION} | {name: getattr(position, name) for name in _NOTED}, ensure_ascii=False
    )
    places = [TopicPartition(topic, partition, offset, note) for partition, offset in position.offsets.items()]
    kafka.commit(ConsumerGroupTopicPartitions(f"twinspark.{pipeline}", places))


def announced(kafka: Kafka, topic: str, pipeline: str) -> Position | None:
    places = [place for place in kafka.committed(f"twinspark.{pipeline}") if place.topic == topic]
    try:
        note = json.loads(places[0].metadata or "")
        offsets = {place.partition: place.offset for place in places}
        noted = {name: note[name] for name in _NOTED if name in note}
        return Position(offsets, **noted) if note["version"] <= FORMAT_VERSION else None
    except (IndexError, ValueError, KeyError, TypeError):  # none, or another consumer's
        return None
