"""Encoded rows, delivered to a topic."""

from collections.abc import Iterable, Iterator
from itertools import cycle, repeat
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from twinspark.config.connections import TIMEOUT_SECONDS
from twinspark.connectors.kafka.client import Kafka
from twinspark.errors import ServerError
from twinspark.tools.load.plain_avro import concatenate

# Each row's Avro bytes as an Arrow array, and the rows' keys if they have any.
Encoded = tuple[Any, list[str | None] | None]
_ANY_PARTITION = -1
_CONFIG = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # a key goes where Java's producer would send it
    "compression.type": "lz4",
    "linger.ms": 50,
    "message.timeout.ms": 30_000,
    "queue.buffering.max.kbytes": 131_072,
    "delivery.report.only.error": True,
}


def produce(kafka: Kafka, topic: str, prefix: bytes, batches: Iterable[Encoded], total: int, max_bytes: int) -> None:
    partitions = kafka.partitions(topic)
    failures: list[KafkaError] = []
    config = _CONFIG | {"message.max.bytes": max(1000, max_bytes), "on_delivery": lambda e, _: failures.append(e)}
    producer = Producer(config | kafka.client_config())
    send, sent = producer.produce, 0
    try:
        producer.list_topics(topic, TIMEOUT_SECONDS)  # or the first rows wait for the client's next look at the cluster
        for bodies, keys in batches:
            for value, key, partition in _placed(concatenate([prefix, bodies]).to_pylist(), keys, partitions, sent):
                while True:
                    try:
                        send(topic, value, key, partition)
                        break
                    except BufferError:
                        producer.poll(0.05)
                sent += 1
            producer.poll(0)
            if failures:
                break
        producer.flush()
    except KafkaException as error:
        raise _incomplete(kafka, topic, error.args[0], sent - len(failures) - len(producer), total) from error
    except KeyboardInterrupt:
        producer.purge()
        raise ServerError(f"interrupted. {_partly_loaded(topic, sent, total)}") from None
    if failures:
        raise _incomplete(kafka, topic, failures[0], sent - len(failures), total)


def _placed(
    values: list[bytes], keys: list[str | None] | None, partitions: list[int], sent: int
) -> Iterator[tuple[bytes, str | None, int]]:
    """Rows with no key go to the partitions in turn."""
    if keys is not None:
        return zip(values, keys, repeat(_ANY_PARTITION))
    turn = sent % len(partitions)
    return zip(values, repeat(None), cycle(partitions[turn:] + partitions[:turn]))


def _incomplete(kafka: Kafka, topic: str, error: KafkaError, confirmed: int, total: int) -> ServerError:
    return ServerError(f"{kafka.failure(error)}\n{_partly_loaded(topic, max(0, confirmed), total)}")


def _partly_loaded(topic: str, rows: int, total: int) -> str:
    return (
        f'About {rows:,} of {total:,} rows reached topic "{topic}". '
        "Loading the file into it again would repeat them: use a new topic."
    )
