"""One pipeline's topic and tables on real servers, changed and read through independent clients."""

import copy
import importlib
import os
from contextlib import closing, suppress
from datetime import timezone
from pathlib import Path
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import psycopg2
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from support.payments import MOMENT, decimal, record
from support.servers import eventually
from twinspark import CassandraTable, JdbcTable, Pipeline, Settings, Topic, steps

STAGING = "law_staging"
TIME_TYPES = {"rounded seconds": "timestamptz(0)", "date": "date"}
INTERRUPTIONS = []


def let_others_in(frame):
    """A step, so it runs after its run has connected and before it writes. The list is no part of its fingerprint."""
    waiting = importlib.import_module(__name__).INTERRUPTIONS
    while waiting:
        waiting.pop()()
    return frame


class World:
    def __init__(self, shape, servers, name, folder):
        self.shape, self.servers, self.folder = shape, servers, folder
        self.name = self.topic = self.table = name
        self.archive, self.rates, self.second_table = f"{name}_archive", f"{name}_rates", f"{name}_second"
        self.checkpoint, self.settings = folder / "checkpoint", None
        self.sink, self.sink_options, self.archive_connection = shape.sink, {}, None
        self.second_table_place = None  # among the sinks
        self.id_column = "line" if shape.identity == "time" else "id"
        self.key = {"key": "id"} if shape.identity == "key" else {}
        self.factor, self.first_steps, self.has_topic, self.always_names_handover = 1, [], True, False
        self.window_zone = ZoneInfo(shape.zone if shape.is_daily and shape.zone else "UTC")

    @property
    def segments(self):
        return Path(os.environ["TWINSPARK_HOME"]) / "state" / self.name

    def but(self, **changes):
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def pipeline(self):
        shape, deduplicates = self.shape, self.shape.identity == "deduplicate"
        window = {"window": "1 day", "time": "at", "zone": shape.zone or "UTC"} if shape.is_daily else {}
        parsing = [steps.parse_timestamp("at", zone=shape.zone)] if shape.zone and not window else []
        sources = {"live": Topic(self.topic, steps=parsing)} if self.has_topic else {}
        if shape.has_history:
            sources["history"] = JdbcTable(self.archive, connection=self.archive_connection)
        if shape.has_history and (self.always_names_handover or not (window or deduplicates)):
            sources["handover"] = "at"
        return Pipeline(
            self.name,
            **sources,
            **(self.key if self.has_topic else {}),
            steps=[
                *([steps.deduplicate("id", time="at")] if deduplicates else []),
                *self.first_steps,
                *([steps.derive("amount", f"amount * {self.factor}")] if self.factor != 1 else []),
                steps.aggregate(by="currency", sum="amount:total", **window),
            ],
            sinks=self._sinks(),
            max_rejects="100%",
        )

    def _sinks(self):
        kind, name = {
            "postgres": (JdbcTable, self.table),
            "cassandra": (CassandraTable, f"tests.{self.table}"),
            "kafka": (Topic, f"{self.table}_totals"),
        }[self.sink]
        sinks = [kind(name, **self.sink_options)]
        if self.second_table_place is not None:
            sinks.insert(self.second_table_place, JdbcTable(self.second_table))
        return sinks

    def add_key(self):
        if self.id_column != "id":
            self.servers.sql(f"ALTER TABLE {self.archive} RENAME {self.id_column} TO id")
        self.id_column, self.key = "id", {"key": "id"}

    # The topic

    def create_topic(self):
        self.servers.create_topic(self.topic, partitions=self.shape.partitions)

    def delete_topic(self, topic):
        self.servers.admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.servers.topics())

    def truncate_topic(self, topic):
        for partition in self.servers.admin.list_topics(topic, timeout=20).topics[topic].partitions:
            self.servers.delete_records(topic, -1, partition)

    def send(self, payment, partition):
        if payment is None:
            return self.servers.produce_bytes(self.topic, [b"garbage"], partition=partition)
        zone, fields = self.shape.zone, payment._asdict()
        if zone:
            fields["at"] = f"{payment.at.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S.%f}"
        schema = record("payment", id="long", currency="string", amount=decimal(18, 2), at="string" if zone else MOMENT)
        return self.servers.produce(self.topic, schema, [fields], partition=partition)

    # History and rates

    def create_archive(self):
        at = TIME_TYPES.get(self.shape.precision, "timestamptz")
        place = ", _partition int, _offset bigint" if self.shape.identity == "offsets" else ""
        columns = f"{self.id_column} bigint UNIQUE, currency text, amount numeric(18,2), at {at}{place}"
        self.servers.sql(f"CREATE TABLE {self.archive} ({columns})")

    def store(self, payment, place):
        at = {
            "seconds": payment.at.replace(microsecond=0),
            "date": payment.at.astimezone(self.window_zone).date(),
        }.get(self.shape.precision, payment.at)
        row = (*payment._replace(at=at), *(place if self.shape.identity == "offsets" else ()))
        delete = f"DELETE FROM {self.archive} WHERE {self.id_column} = %s"
        self.servers.sql(f"{delete}; INSERT INTO {self.archive} VALUES %s", payment.id, row)

    def delete(self, payment):
        self.servers.sql(f"DELETE FROM {self.archive} WHERE {self.id_column} = %s", payment.id)

    def set_rates(self, rates):
        self.servers.sql(f"CREATE TABLE IF NOT EXISTS {self.rates} (currency text, rate int); TRUNCATE {self.rates}")
        for row in rates.items():
            self.servers.sql(f"INSERT INTO {self.rates} VALUES %s", row)
        self.first_steps = [steps.lookup(JdbcTable(self.rates), on="currency"), steps.derive("amount", "amount * rate")]

    def in_staging(self):
        """The same names in a second database, with an empty archive, and the same Kafka."""
        url = urlsplit(self.servers.addresses["jdbc"].removeprefix("jdbc:"))
        with closing(psycopg2.connect(url.geturl(), password=self.servers.password)) as database:
            database.autocommit = True
            with suppress(psycopg2.errors.DuplicateDatabase, psycopg2.errors.UniqueViolation):
                database.cursor().execute(f"CREATE DATABASE {STAGING}")
        servers = copy.copy(self.servers)
        servers.addresses = servers.addresses | {"jdbc": f"jdbc:{url._replace(path=f'/{STAGING}').geturl()}"}
        settings = Settings(jdbc=servers.addresses["jdbc"])
        staging = self.but(servers=servers, settings=settings, sink="postgres", checkpoint=self.folder / "staging")
        staging.create_archive()
        return staging

    # The sinks

    def served(self):
        """For each sink, its totals by currency and day."""
        read = {"postgres": self._postgres_rows, "cassandra": self._cassandra_rows, "kafka": self._kafka_rows}
        rows = {self.sink: read[self.sink](self.table)}
        if self.second_table_place is not None:
            rows["second table"] = self._postgres_rows(self.second_table)
        return {sink: {self._key(row): row["total"] for row in each} for sink, each in rows.items()}

    def _key(self, row):
        if not self.shape.is_daily:
            return row["currency"], None
        start = row["window_start"]
        return row["currency"], start.replace(tzinfo=start.tzinfo or timezone.utc).astimezone(self.window_zone).date()

    def _postgres_rows(self, table):
        [found] = self.servers.sql("SELECT to_regclass(%s) AS name", table)
        return self.servers.sql(f"SELECT * FROM {table}") if found["name"] else []

    def _cassandra_rows(self, table):
        found = self.servers.cql(
            "SELECT id FROM system_schema.tables WHERE keyspace_name = 'tests' AND table_name = %s", table
        )
        return self.servers.cql(f"SELECT * FROM tests.{table}") if found else []

    def _kafka_rows(self, table):
        topic, best = f"{table}_totals", {}
        for message in self.servers.messages(topic) if topic in self.servers.topics() else []:
            rank = int(dict(message.headers())["twinspark-rank"])
            if rank >= best.get(message.key(), (rank,))[0]:
                best[message.key()] = rank, message.value()
        read, context = AvroDeserializer(self.servers.registry), SerializationContext(topic, "value")
        return [read(value, context) for _, value in best.values() if value is not None]

    def truncate_sink(self):
        if self.sink == "cassandra":
            self.servers.cql(f"TRUNCATE tests.{self.table}")
        else:
            self.servers.sql(f"TRUNCATE {self.table}")

    def forget_last_commit(self):
        """As if the stream was killed between the writes of its last micro-batch and the commit."""
        if commits := sorted(self.checkpoint.glob("**/commits/[0-9]*"), key=lambda file: file.stat().st_mtime):
            for file in (commits[-1], commits[-1].with_name(f".{commits[-1].name}.crc")):
                file.unlink(missing_ok=True)
