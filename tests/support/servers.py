"""The stack through independent clients: nothing here uses the code under test."""

import io
import json
import os
import time
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

import fastavro
import psycopg2
from cassandra.cluster import Cluster
from cassandra.query import dict_factory
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return outcome


def avro_body(schema, record):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return body.getvalue()


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4, "big") + body


class Servers:
    def __init__(self, addresses):
        self.addresses = addresses
        self.kafka_config = {"bootstrap.servers": addresses["kafka"], "log_level": 0}
        self.admin = AdminClient(self.kafka_config)
        self.registry = SchemaRegistryClient({"url": addresses["registry"]})

    def topics(self):
        return set(self.admin.list_topics(timeout=20).topics)

    def create_topic(self, topic, partitions=2, **config):
        if topic not in self.topics():
            settings = {name.replace("_", "."): value for name, value in config.items()}
            self.admin.create_topics([NewTopic(topic, partitions, 1, config=settings)])[topic].result()
            eventually(lambda: topic in self.topics())

    def configure(self, topic, setting, value):
        entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
        [request] = self.admin.incremental_alter_configs(
            [ConfigResource("topic", topic, incremental_configs=[entry])]
        ).values()
        request.result()

    def delete_records(self, topic, before, partition=0):
        [request] = self.admin.delete_records([TopicPartition(topic, partition, before)]).values()
        request.result()

    def register(self, subject, schema, kind="AVRO", references=()):
        return self.registry.register_schema(subject, Schema(json.dumps(schema), kind, list(references)))

    def produce_bytes(self, topic, values, partition=None, **message):
        """Sends each value as it is: to one partition, or in turn to partitions 0 and 1."""
        self.create_topic(topic)
        config = {"acks": "all", "max.in.flight": 1, "message.max.bytes": 100_000_000, "retry.backoff.ms": 20}
        producer = Producer(self.kafka_config | config)
        failures = []
        for index, value in enumerate(values):
            place = index % 2 if partition is None else partition
            producer.produce(
                topic, value, partition=place, on_delivery=lambda e, _: e and failures.append(e), **message
            )
        assert producer.flush(60) == 0
        assert failures == []

    def produce(self, topic, schema, records, **message):
        schema_id = self.register(f"{topic}-value", schema)
        parsed = fastavro.parse_schema(schema)
        self.produce_bytes(topic, [framed(schema_id, avro_body(parsed, record)) for record in records], **message)
        return schema_id

    def messages(self, topic):
        config = {
            "group.id": "test",
            "enable.partition.eof": True,
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 10,
        }
        unread = set(self.admin.list_topics(timeout=20).topics[topic].partitions)
        messages = []
        with closing(Consumer(self.kafka_config | config)) as consumer:
            consumer.assign([TopicPartition(topic, partition, -2) for partition in unread])
            while unread:
                message = consumer.poll(30)
                if message.error():
                    assert message.error().code() == KafkaError._PARTITION_EOF
                    unread.discard(message.partition())
                else:
                    messages.append(message)
        return messages

    def records(self, topic):
        """Each value, as confluent-kafka's deserializer reads it."""
        read = AvroDeserializer(self.registry)
        return [read(message.value(), SerializationContext(topic, "value")) for message in self.messages(topic)]

    def latest_by_key(self, topic):
        read = AvroDeserializer(self.registry)
        key, value = SerializationContext(topic, "key"), SerializationContext(topic, "value")
        return {read(message.key(), key): read(message.value(), value) for message in self.messages(topic)}

    @cached_property
    def cassandra(self):
        host, port = self.addresses["cassandra"].split(":")
        session = Cluster([host], int(port), protocol_version=5, schema_metadata_enabled=False).connect()
        session.row_factory = dict_factory
        session.default_timeout = 60
        replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
        session.execute(f"CREATE KEYSPACE IF NOT EXISTS tests WITH replication = {replication}")
        return session

    def cql(self, statement, *parameters):
        return list(self.cassandra.execute(statement, parameters or None))

    @property
    def password(self):
        """PostgreSQL's."""
        return Path(os.environ["TWINSPARK_HOME"], "stack", "postgres", "secret").read_text()

    @contextmanager
    def transaction(self):
        url = self.addresses["jdbc"].removeprefix("jdbc:")
        with closing(psycopg2.connect(url, password=self.password)) as database, database, database.cursor() as cursor:
            yield cursor

    def sql(self, statement, *parameters):
        with self.transaction() as cursor:
            cursor.execute(statement, parameters or None)
            columns = [column.name for column in cursor.description or []]
            return [dict(zip(columns, row, strict=True)) for row in cursor] if columns else []
