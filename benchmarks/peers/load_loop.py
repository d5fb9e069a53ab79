"""Loads a CSV file of payments into a topic as a confluent-kafka user would: a loop with AvroSerializer.

Usage: python load_loop.py FILE TOPIC KAFKA REGISTRY

It writes the same types as `twinspark load`, with the same producer guarantees and batching.
"""

import csv
import json
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

SCHEMA = {
    "type": "record",
    "name": "payment",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}},
        {"name": "currency", "type": "string"},
        {"name": "creditCardId", "type": "string"},
        {"name": "merchantId", "type": "long"},
    ],
}


def main(file: str, topic: str, kafka: str, registry: str) -> None:
    admin = AdminClient({"bootstrap.servers": kafka})
    if topic not in admin.list_topics(timeout=10).topics:
        admin.create_topics([NewTopic(topic, 4)])[topic].result()
    failures: list[KafkaError] = []

    def on_failure(error: KafkaError, _: Message) -> None:
        failures.append(error)

    config = {"bootstrap.servers": kafka, "enable.idempotence": True, "compression.type": "lz4", "linger.ms": 50}
    producer = Producer(config | {"delivery.report.only.error": True, "on_delivery": on_failure})
    serialize = AvroSerializer(SchemaRegistryClient({"url": registry}), json.dumps(SCHEMA))
    context = SerializationContext(topic, MessageField.VALUE)
    with Path(file).open(newline="", encoding="utf-8") as lines:
        rows = csv.reader(lines)
        next(rows)
        for number, (payment_id, time, amount, currency, card, merchant) in enumerate(rows):
            payment = {
                "id": payment_id,
                "time": datetime.fromisoformat(time),
                "amount": Decimal(amount),
                "currency": currency,
                "creditCardId": card,
                "merchantId": int(merchant),
            }
            value = serialize(payment, context)
            while True:
                try:
                    producer.produce(topic, value)
                    break
                except BufferError:
                    producer.poll(0.05)
            if number % 10_000 == 0:
                producer.poll(0)
    producer.flush()
    if failures:
        sys.exit(f"{len(failures)} records were not delivered: {failures[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
