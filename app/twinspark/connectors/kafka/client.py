"""Kafka's topics and offsets, and the client properties for Python and for Spark."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from twinspark.config.connections import TIMEOUT_SECONDS, KafkaConnection, as_text
from twinspark.errors import NotFoundError, ServerError, SettingsError, did_you_mean
from twinspark.model.coverage import Offsets
from twinspark.retrying import retry

MAX_RECORD_BYTES = 64 * 1024 * 1024
_SAMPLED_VALUES = 100
_SENT_AT_ONCE = 50_000
_FORBIDDEN = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
_HOSTED_RECORD_BYTES = 8 * 1024 * 1024  # the most that Confluent Cloud's shared clusters allow

# librdkafka would otherwise write to the terminal by itself.
_client_log = logging.getLogger("librdkafka")
_client_log.addHandler(logging.NullHandler())


class ForbiddenError(ServerError):
    """The user lacks an ACL."""


@dataclass(frozen=True)
class TopicOffsets:
    """Per partition, the first offset that is still kept, and the end of what is committed."""

    first: Offsets
    end: Offsets

    @property
    def size(self) -> int:
        """At least the number of records, as compaction and transactions leave offsets with none."""
        return sum(self.end.values()) - sum(self.first.values())


class Kafka:
    def __init__(self, connection: KafkaConnection) -> None:
        self.connection = connection
        self._errors: list[KafkaError] = []

    def client_config(self) -> dict[str, Any]:
        """For any of confluent-kafka's clients."""
        connection = self.connection
        config: dict[str, Any] = {"bootstrap.servers": connection.address, "security.protocol": self._protocol()}
        config |= {"allow.auto.create.topics": False, "logger": _client_log, "error_cb": self._errors.append}
        config["reconnect.backoff.ms"] = 20  # a new client waits half of it between its first two connections
        if connection.user:
            config |= {"sasl.mechanism": connection.sasl_mechanism, "sasl.username": connection.user}
            config["sasl.password"] = connection.plain_password
        if connection.ca_file:
            config["ssl.ca.location"] = str(connection.ca_file)
        if connection.certificate:
            config["ssl.certificate.pem"], config["ssl.key.pem"] = connection.certificate.as_pem()
        return config | connection.properties

    def spark_options(self) -> dict[str, str]:
        connection = self.connection
        config = {"bootstrap.servers": connection.address, "security.protocol": self._protocol()}
        if connection.user:
            module = "plain.PlainLoginModule" if connection.sasl_mechanism == "PLAIN" else "scram.ScramLoginModule"
            login = f"username={_jaas_quote(connection.user)} password={_jaas_quote(connection.plain_password)}"
            config["sasl.mechanism"] = connection.sasl_mechanism
            config["sasl.jaas.config"] = f"org.apache.kafka.common.security.{module} required {login};"
        if connection.ca_file:
            # By value, so that executors need no copy of the file.
            config |= {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": connection.ca_file.read_text()}
        if connection.certificate:
            config["ssl.keystore.type"] = "PEM"
            config["ssl.keystore.certificate.chain"], config["ssl.keystore.key"] = connection.certificate.as_pem()
        return {f"kafka.{name}": value for name, value in (config | as_text(connection.java_properties)).items()}

    def _protocol(self) -> str:
        transport = (
            "SSL" if self.connection.tls or self.connection.ca_file or self.connection.cert_file else "PLAINTEXT"
        )
        return f"SASL_{transport}" if self.connection.user else transport

    @cached_property
    def _admin(self) -> AdminClient:
        try:
            return AdminClient(self.client_config())
        except KafkaException as invalid:
            raise SettingsError(f"the kafka connection is not valid: {invalid.args[0].str()}") from None

    def _metadata(self) -> Any:
        try:
            return self._admin.list_topics(timeout=TIMEOUT_SECONDS)
        except KafkaException as error:
            self._admin.poll(0)
            raise self.failure(error.args[0]) from error

    def failure(self, error: KafkaError) -> ServerError:
        """The error to raise. A request only times out, and the cause has come through the error callback."""
        server = f"Kafka at {self.connection.shown}"
        causes = {cause.code(): cause.str() for cause in self._errors}
        if KafkaError._AUTHENTICATION in causes:
            return ServerError(
                f'{server} refused the password of user "{self.connection.user}" (authentication failed).\n'
                "Check the user, password and sasl_mechanism of the kafka connection."
            )
        if KafkaError._SSL in causes:
            return ServerError(f"TLS to {server} failed: {causes[KafkaError._SSL]}\nCheck the connection's ca_file.")
        if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT):
            detail = causes.get(KafkaError._TRANSPORT, error.str())
            return ServerError(f"cannot reach {server}: {detail}\nCheck that it is up, and its address and security.")
        if error.code() in _FORBIDDEN:
            return ForbiddenError(
                f"{server} refused a request: {error.str()}\nGive this user the ACLs that the manual lists."
            )
        return ServerError(f"{server} refused a request: {error.str()}")

    def _wait(self, request: "Future[Any]") -> Any:
        try:
            return request.result()
        except KafkaException as error:
            raise self.failure(error.args[0]) from error

    def topics(self) -> list[str]:
        return sorted(name for name in self._metadata().topics if not name.startswith("_"))

    def exists(self, topic: str) -> bool:
        return topic in self._metadata().topics

    def partitions(self, topic: str) -> list[int]:
        # Asking for all topics can never make a broker create this one.
        topics = self._metadata().topics
        if topic not in topics:
            raise NotFoundError(
                f'Kafka at {self.connection.shown} has no topic "{topic}".{did_you_mean(topic, topics)}\n'
                "One that this user may not describe looks the same. To list its topics: twinspark topics"
            )
        return sorted(topics[topic].partitions)

    def cluster_id(self) -> str:
        return str(self._metadata().cluster_id)

    def topic_id(self, topic: str) -> str:
        """Differs when a topic is deleted and created again."""
        request = self._admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT_SECONDS)[topic]
        return str(self._wait(request).topic_id)

    def topic_setting(self, topic: str, name: str) -> str | None:
        """A topic's setting, or None where this user may not read it."""
        return self._setting(ConfigResource(ConfigResource.Type.TOPIC, topic), name)

    def broker_setting(self, name: str) -> str | None:
        return self._setting(ConfigResource(ConfigResource.Type.BROKER, str(min(self._metadata().brokers))), name)

    def _setting(self, resource: ConfigResource, name: str) -> str | None:
        try:
            request = self._admin.describe_configs([resource], request_timeout=TIMEOUT_SECONDS)[resource]
            return str(request.result()[name].value)
        except (KafkaException, KeyError):
            return None

    def offsets(self, topic: str) -> TopicOffsets:
        return self._offsets_of({topic: self.partitions(topic)})[topic]

    def all_offsets(self) -> dict[str, TopicOffsets]:
        topics = sorted(self._metadata().topics.items())
        return self._offsets_of({name: list(topic.partitions) for name, topic in topics if not name.startswith("_")})

    def _offsets_of(self, partitions: Mapping[str, list[int]]) -> dict[str, TopicOffsets]:
        first, end = (self._list_offsets(partitions, spec) for spec in (OffsetSpec.earliest(), OffsetSpec.latest()))
        return {topic: TopicOffsets(first[topic], end[topic]) for topic in partitions}

    def end_offset(self, topic: str, partition: int) -> int | None:
        """None if there is no such topic, or none that this user may see. Cheap enough to ask every second."""
        request = self._admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT_SECONDS)[topic]
        error, unseen = request.exception(), (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED)
        if isinstance(error, KafkaException) and error.args[0].code() in unseen:
            return None
        self._wait(request)
        return self._list_offsets({topic: [partition]}, OffsetSpec.latest())[topic][partition]

    def uncommitted_end(self, topic: str) -> Offsets:
        """Past the end of what is committed wherever a transaction is open."""
        partitions = {topic: self.partitions(topic)}
        return self._list_offsets(partitions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)[topic]

    def offsets_at(self, topic: str, moment: datetime, end: Offsets) -> Offsets:
        """Per partition, the first offset with a timestamp from `moment` on, or `end` where there is none."""
        spec = OffsetSpec.for_timestamp(max(0, int(moment.timestamp() * 1000)))
        found = self._list_offsets({topic: list(end)}, spec)[topic]
        return {
            partition: offset if 0 <= offset < end[partition] else end[partition] for partition, offset in found.items()
        }

    def _list_offsets(
        self, partitions: Mapping[str, list[int]], spec: Any, isolation: IsolationLevel = IsolationLevel.READ_COMMITTED
    ) -> dict[str, Offsets]:
        wanted = {TopicPartition(topic, each): spec for topic, own in partitions.items() for each in own}
        found: dict[str, Offsets] = {topic: {} for topic in partitions}
        if not wanted:
            return found
        # A new topic, or a broker that has just started, needs a moment to have leaders.
        requests = retry(
            lambda: self._admin.list_offsets(wanted, isolation_level=isolation, request_timeout=TIMEOUT_SECONDS),
            until=lambda asked: not any(request.exception() for request in asked.values()),
            seconds=TIMEOUT_SECONDS,
            pause=0.2,
        )
        for place in sorted(requests):
            found[place.topic][place.partition] = self._wait(requests[place]).offset
        return found

    def create_topic(
        self,
        topic: str,
        partitions: int | None = None,
        config: Mapping[str, str] | None = None,
        for_large_records: bool = False,
        only_check: bool = False,
    ) -> None:
        """Creates a topic that is missing. One that exists needs no right to create."""
        if self.exists(topic):
            return
        replication = self.connection.replication or min(3, len(self._metadata().brokers))
        sizes = (MAX_RECORD_BYTES, _HOSTED_RECORD_BYTES) if for_large_records else ()
        for limit in [*({"max.message.bytes": str(size)} for size in sizes), {}]:
            new = NewTopic(
                topic, partitions or self.connection.partitions, replication, config={**(config or {}), **limit}
            )
            request = self._admin.create_topics([new], request_timeout=TIMEOUT_SECONDS * 2, validate_only=only_check)
            error = request[topic].exception()
            code = error.args[0].code() if isinstance(error, KafkaException) else None
            if code not in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
                break
        if error and code != KafkaError.TOPIC_ALREADY_EXISTS:
            raise ServerError(f'Kafka did not create topic "{topic}": {error.args[0].str()}')
        if not only_check:
            retry(lambda: self.exists(topic), seconds=TIMEOUT_SECONDS, pause=0.05)

    def send(self, topic: str, records: Iterable[tuple[bytes, bytes | None, int, dict[str, str]]]) -> None:
        """Each record is a key, a value, a partition and headers. They keep their order, and one may be repeated."""
        # An idempotent producer would first wait half a second for its id.
        config = {
            "acks": "all",
            "max.in.flight": 1,
            "message.max.bytes": MAX_RECORD_BYTES,
            "message.timeout.ms": 30_000,
        }
        producer = Producer(config | self.client_config())
        failures: list[KafkaError | None] = []
        for number, (key, value, partition, headers) in enumerate(records, 1):
            pairs: list[tuple[str, str | bytes | None]] = list(headers.items())
            producer.produce(topic, value, key, partition, headers=pairs, on_delivery=lambda e, _: failures.append(e))
            if number % _SENT_AT_ONCE == 0:
                producer.flush()
        producer.flush()
        if failure := next(filter(None, failures), None):
            raise self.failure(failure)

    def delete_records(self, topic: str, before: Offsets) -> None:
        places = [TopicPartition(topic, partition, offset) for partition, offset in before.items()]
        for request in self._admin.delete_records(places, request_timeout=TIMEOUT_SECONDS).values():
            self._wait(request)

    def commit(self, offsets: ConsumerGroupTopicPartitions) -> None:
        for request in self._admin.alter_consumer_group_offsets([offsets], request_timeout=TIMEOUT_SECONDS).values():
            self._wait(request)

    def committed(self, group: str) -> list[TopicPartition]:
        asked = [ConsumerGroupTopicPartitions(group)]
        request = self._admin.list_consumer_group_offsets(asked, request_timeout=TIMEOUT_SECONDS)[group]
        return list(self._wait(request).topic_partitions or [])

    def first_record(self, topic: str) -> Message | None:
        offsets = self.offsets(topic)
        return next(self.consume(topic, offsets.first, offsets.end), None)

    def first_records(self, topic: str) -> list[Message]:
        """Enough of them to tell how its keys and values are written."""
        offsets = self.offsets(topic)
        records = (message for message in self.consume(topic, offsets.first, offsets.end) if message.value())
        return list(itertools.islice(records, _SAMPLED_VALUES))

    def encoding(self, topic: str) -> Literal["json", "registry"] | None:
        return encoding_of(self.first_records(topic)) if self.exists(topic) else None

    def consume(
        self, topic: str, start: Offsets, end: Offsets, only_first: bool = False, uncommitted: bool = False
    ) -> Iterator[Message]:
        """The committed records from `start` up to `end`, with no consumer group's offsets touched."""
        unread = {partition for partition in start if start[partition] < end[partition]}
        if not unread:
            return
        config = {"group.id": "twinspark", "enable.auto.commit": False, "enable.partition.eof": True}
        config |= {"fetch.wait.max.ms": 10, "auto.offset.reset": "earliest"}
        config["isolation.level"] = "read_uncommitted" if uncommitted else "read_committed"
        with closing(Consumer(config | self.client_config())) as consumer:
            consumer.assign([TopicPartition(topic, partition, start[partition]) for partition in unread])
            while unread:
                message = consumer.poll(TIMEOUT_SECONDS)
                error = KafkaError(KafkaError._TIMED_OUT) if message is None else message.error()
                if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                    continue  # librdkafka insists on a group, and looks it up, but reads without it
                if message is None or (error and error.code() != KafkaError._PARTITION_EOF):
                    raise self.failure(error or KafkaError(KafkaError._TIMED_OUT))
                partition, offset = message.partition() or 0, message.offset() or 0
                if not error and offset < end[partition] and partition in unread:
                    yield message
                if partition in unread and (error or only_first or offset >= end[partition] - 1):
                    unread.remove(partition)
                    consumer.pause([TopicPartition(topic, partition)])


def encoding_of(records: Iterable[Message]) -> Literal["json", "registry"] | None:
    """How most values are written: as plain JSON, or after a schema's id. None if neither."""
    first_bytes = Counter((record.value() or b"").lstrip()[:1] for record in records)
    json_count, framed_count = first_bytes[b"{"], first_bytes[b"\0"]
    return "registry" if framed_count > json_count else "json" if json_count else None


def _jaas_quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
