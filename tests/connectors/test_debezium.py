"""Real Debezium, in Kafka Connect, on the stack's PostgreSQL."""

import random
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from support.payments import totals
from support.servers import eventually
from twinspark import JdbcTable, Pipeline, Topic, aggregate, run_stream
from twinspark.config.ports import ports_for
from twinspark.spark.artifacts import Bundle

CONNECT = Bundle(
    "debezium",
    (
        "org.apache.kafka:connect-runtime:4.4.0",
        "io.debezium:debezium-connector-postgres:3.7.1.Final",
        "org.slf4j:slf4j-simple:2.0.17",
    ),
    excluded=("org.apache.logging.log4j:log4j-slf4j-impl",),
)


@pytest.fixture
def debezium(servers, name, tmp_path):
    """Captures the table `name`, which it makes, and gives its topic."""
    columns = (
        "id int PRIMARY KEY, currency text, amount numeric(12,2), fee numeric, paid timestamp, at timestamptz, day date"
    )
    servers.sql(f"CREATE TABLE {name} ({columns})")
    servers.sql(f"INSERT INTO {name} VALUES (0, 'EUR', 1, 0.125, '2025-01-01 10:00:00.000001', now(), '2025-01-01')")
    url = urlsplit(servers.addresses["jdbc"].removeprefix("jdbc:"))
    worker = {"bootstrap.servers": servers.addresses["kafka"], "offset.storage.file.filename": "offsets"}
    worker |= dict.fromkeys(["key.converter", "value.converter"], "org.apache.kafka.connect.json.JsonConverter")
    worker |= {"listeners": f"http://127.0.0.1:{ports_for('connect', 1, set())[0]}", "plugin.discovery": "service_load"}
    connector = {"name": name, "connector.class": "io.debezium.connector.postgresql.PostgresConnector"}
    connector |= {"database.hostname": url.hostname, "database.port": url.port, "database.dbname": url.path[1:]}
    connector |= {"database.user": parse_qs(url.query)["user"][0], "database.password": servers.password}
    connector |= {
        "plugin.name": "pgoutput",
        "table.include.list": f"public.{name}",
        "publication.autocreate.mode": "filtered",
    }
    connector |= dict.fromkeys(["topic.prefix", "slot.name", "publication.name"], name)
    for file, settings in {"worker": worker, "connector": connector}.items():
        (tmp_path / f"{file}.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    servers.create_topic(topic := f"{name}.public.{name}")
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", ":".join(map(str, CONNECT.fetch()))]
    command = [*java, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties"]
    with (
        (tmp_path / "connect.log").open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log) as connect,
    ):
        try:
            eventually(lambda: connect.poll() is not None or servers.messages(topic))
            assert connect.poll() is None, (tmp_path / "connect.log").read_text()[-3000:]
            yield topic
        finally:
            connect.kill()
    slot = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s AND NOT active"
    eventually(lambda: servers.sql(slot, name))


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_after_inserts_updates_and_deletes_our_total_and_mirror_equal_the_databases(servers, name, debezium, tmp_path):
    chance, source = random.Random(0), Topic(debezium, envelope="debezium")
    mirror = Pipeline(name, live=source, sinks=[JdbcTable(f"{name}_mirror")])
    for turn in (1, 2):
        for number in range(100 * turn, 100 * turn + 60):
            other, amount = chance.randrange(100, number + 1), chance.randrange(-(10**6), 10**6) / 100
            row = "%s, %s, %s, %s / 8, localtimestamp, now(), current_date"
            servers.sql(f"INSERT INTO {name} VALUES ({row})", number, chance.choice(["EUR", "USD"]), amount, amount)
            change = chance.choice(
                ["UPDATE {} SET amount = amount + 1, currency = 'GBP'", "UPDATE {} SET id = -id", "DELETE FROM {}"]
            )
            servers.sql(f"{change.format(name)} WHERE id = %s", other)
        servers.sql(f"INSERT INTO {name} VALUES (%s, %s, 0, 0)", turn, last := f"last {turn}")
        eventually(lambda last=last: any(last.encode() in (each.value() or b"") for each in servers.messages(debezium)))

        ours = aggregate(debezium, by="currency", sum=["amount", "fee"]).rows
        run_stream(mirror, once=True, checkpoint=str(tmp_path / "checkpoint"))

        theirs = servers.sql(f"SELECT currency, sum(amount) AS sum_amount, sum(fee) AS sum_fee FROM {name} GROUP BY 1")
        assert (totals(ours), totals(ours, total="sum_fee")) == (totals(theirs), totals(theirs, total="sum_fee"))
        every_row = "SELECT id, currency, amount, fee, paid::timestamptz, at, day FROM {} ORDER BY id"
        assert servers.sql(every_row.format(f"{name}_mirror")) == servers.sql(every_row.format(name))
