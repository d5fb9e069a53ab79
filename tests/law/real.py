"""The same world on Kafka, PostgreSQL, Cassandra and Spark."""

from datetime import timedelta

from law.sequences import LostRecordsError
from support.payments import pay, utc
from twinspark import CassandraTable, JdbcTable, Pipeline, Topic, run_batch, run_stream, steps
from twinspark.errors import PartialDataError

MIDNIGHT = utc("2025-01-01")


class RealWorld:
    def __init__(self, is_daily, servers, name, checkpoint):
        self.is_daily, self.has_run, self.ran_batch_for_stream = is_daily, False, False
        self.servers, self.name, self.checkpoint, self.sent = servers, name, checkpoint, []
        servers.create_topic(name, partitions=1)
        servers.cql("SELECT * FROM system.local")  # creates the keyspace
        servers.sql(f"CREATE TABLE {name}_archive (currency text, amount numeric(18,2), at timestamptz PRIMARY KEY)")
        self.deploy(1)

    def deploy(self, factor):
        window = {"window": "1 day", "time": "at"} if self.is_daily else {}
        self.pipeline = Pipeline(
            self.name,
            history=JdbcTable(f"{self.name}_archive"),
            live=Topic(self.name),
            handover="at",
            steps=[
                steps.deduplicate("at", time="at"),
                steps.derive("amount", f"amount * {factor}"),
                steps.aggregate(by="currency", sum="amount:total", **window),
            ],
            sinks=[CassandraTable(f"tests.{self.name}"), JdbcTable(self.name)],
            max_rejects="100%",
        )

    def send(self, payment):
        self.sent.append(payment)
        if payment is None:
            self.servers.produce_bytes(self.name, [b"garbage"], partition=0)
        else:
            at = MIDNIGHT + timedelta(minutes=payment.at)
            pay(self.servers, self.name, (payment.currency, payment.amount, at.isoformat()), partition=0)

    def store(self, payment):
        row = payment.currency, payment.amount, MIDNIGHT + timedelta(minutes=payment.at)
        update = "ON CONFLICT (at) DO UPDATE SET amount = excluded.amount, currency = excluded.currency"
        self.servers.sql(f"INSERT INTO {self.name}_archive VALUES (%s, %s, %s) {update}", *row)

    def expire(self, before):
        self.servers.delete_records(self.name, before)

    def served(self):
        if not self.has_run:
            return {}
        in_cassandra, in_postgres = (
            {
                (row["currency"], (utc(str(row["window_start"])[:10]) - MIDNIGHT).days if self.is_daily else None): row[
                    "total"
                ]
                for row in rows
            }
            for rows in (
                self.servers.cql(f"SELECT * FROM tests.{self.name}"),
                self.servers.sql(f"SELECT * FROM {self.name}"),
            )
        )
        assert in_cassandra == in_postgres
        return in_cassandra

    def run(self, how, **options):
        """These tables are so small that one correction can make most of their rows stale."""
        try:
            how(self.pipeline, **options)
        except PartialDataError as refusal:
            if "--prune" not in str(refusal):
                raise
            how(self.pipeline, **options | {"prune": True} | ({"rebuild": True} if how is run_stream else {}))

    def batch(self, prune=False, day=None):
        days = {} if day is None else {"since": MIDNIGHT + timedelta(day), "until": MIDNIGHT + timedelta(day + 1)}
        self.run(run_batch, prune=prune, **days)
        self.has_run = True

    def baselines(self):
        topic = f"{self.name}.baseline"
        return [m.offset() for m in self.servers.messages(topic) if m.partition() == 0] if self.has_run else []

    def stream(self, rebuild=False):
        before = self.baselines()
        try:
            self.run(run_stream, once=True, rebuild=rebuild, checkpoint=str(self.checkpoint))
        except PartialDataError as lost:
            raise LostRecordsError from lost
        self.has_run = True
        self.ran_batch_for_stream = self.baselines() != before

    def forget_last_commit(self):
        if commits := sorted(self.checkpoint.glob("spark-*/commits/[0-9]*"), key=lambda file: int(file.name)):
            for file in (commits[-1], commits[-1].with_name(f".{commits[-1].name}.crc")):
                file.unlink(missing_ok=True)
