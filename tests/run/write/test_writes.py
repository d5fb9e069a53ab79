"""A sink's report is true, and what a sink cannot take is named before anything is written."""

import os
import random
import signal
import struct
import zlib

import pytest

import twinspark as api
from support.commands import QUICK_CONF, running, twinspark, twinspark_json
from support.payments import incomplete, pay, totals, utc, written
from support.servers import eventually
from twinspark.errors import DataError, SchemaError, ServerError, TooManyRejectsError

pytestmark = pytest.mark.usefixtures("spark")
BY_CURRENCY = ["--by", "currency", "--sum", "amount"]


def test_rows_that_outrank_a_run_and_differ_from_it_are_named(servers, spark, name):
    tables = [f"cassandra:{name}.t", f"jdbc:{name}"]
    final = spark.sql("SELECT * FROM VALUES ('EUR', 100.00), ('USD', 7.00) AS t(currency, sum_amount)")
    api.write(final, *tables, key=["currency"])
    # As tables that nobody has claimed.
    servers.cql(f"ALTER TABLE {name}.t WITH comment = ''")
    servers.sql(f"COMMENT ON COLUMN {name}.twinspark_rank IS NULL")
    servers.cql(f"DELETE FROM {name}.t WHERE currency = 'CHF'")
    pay(servers, name, ("EUR", "105"), ("USD", "7"), ("GBP", "1"), ("CHF", "2"))
    command = ["aggregate", name, *BY_CURRENCY, "--to", tables[0], "--to", tables[1], "--to", f"{name}_out"]

    for mode in ([], ["--stream", "--once"]):
        in_cassandra, in_postgres, in_kafka = twinspark_json(*command, *mode, status=3)["writes"]

        assert (in_cassandra["applied"], in_cassandra["not_applied"]) == (2, 2)
        deleted, outranked = sorted(in_cassandra["reasons"], key=lambda each: each["reason"])
        assert "deleted" in deleted["reason"] and deleted["keys"] == [{"currency": "CHF"}]
        assert "final row" in outranked["reason"] and outranked["keys"] == [{"currency": "EUR"}]
        assert (in_postgres["applied"], in_postgres["reasons"]) == (3, [outranked])
        assert in_kafka == written(f"kafka:{name}_out", 4)
    text = twinspark(*command, status=3).stderr
    assert f"Wrote 3 rows to jdbc:{name}; 1 not applied" in text and '{"currency": "EUR"}' in text


@pytest.mark.slow
@pytest.mark.parametrize("scanned", [1000, 1], ids=["by a scan", "by queries, after a scan that was given up"])
def test_every_row_of_a_large_provisional_write_is_read_back(servers, spark, name, monkeypatch, scanned):
    monkeypatch.setattr("twinspark.connectors.cassandra.writer._QUERIES_WORTH_A_SCAN", 50)
    monkeypatch.setattr("twinspark.connectors.cassandra.writer._SCANNED_FOR_ONE_QUERY", scanned)
    tables = [f"cassandra:{name}.t", f"jdbc:{name}"]
    rows = spark.range(2500).selectExpr("id % 3 AS part", "timestamp_seconds(id) AS at", "id / 3 AS third")
    api.write(
        rows.where("at > timestamp_seconds(2490)").withColumn("third", rows.third + 1), *tables, key=["part", "at"]
    )

    reports = incomplete(api.write, rows, *tables, provisional=True).writes

    assert [(each.applied, each.not_applied, len(each.reasons[0].keys)) for each in reports] == [(2491, 9, 5)] * 2
    assert [(each.applied, each.not_applied) for each in api.write(rows, *tables).writes] == [(2500, 0)] * 2


def test_equal_values_of_every_type_count_as_applied(servers, spark, name):
    values = """X'00ff' AS raw, TIMESTAMP '2025-01-01 03:00:00.123' AS at, DATE '1500-03-01' AS day, 1.50BD AS n,
        TIMESTAMP '2025-01-01 03:00:00.123456' AS fine, TIMESTAMP_NTZ '2025-01-01 03:00:00' AS wall, 0.1F AS f,
        double('NaN') AS nan, named_struct('n', array(1.10)) AS nested, CAST(NULL AS INT) AS `100%`, true AS yes"""
    tables, key = [f"cassandra:{name}.t", f"jdbc:{name}"], ["raw", "at", "day", "n", "yes"]
    api.write(spark.sql(f"SELECT {values}"), *tables, key=key)

    outranked = api.write(spark.sql(f"SELECT {values}"), *tables, key=key, provisional=True)

    assert [each.as_dict() for each in outranked.writes] == [written(table, 1) for table in tables]


def test_keys_are_written_as_the_topic_has_them(servers, spark, name):
    keys = ["EUR", "USD", "GBP", "CHF", "NOK"]
    servers.create_topic(name, partitions=5)
    for key in keys:  # where librdkafka puts them
        pay(servers, name, (key, "1"), key=key, partition=zlib.crc32(key.encode()) % 5)
    pay(servers, f"{name}_long", ("EUR", "1"), key=struct.pack(">q", -2))

    api.write(api.read(name), name, key=["currency"])
    api.write(api.read(f"{name}_long").selectExpr("*"), f"{name}_long", dry_run=True)
    with pytest.raises(SchemaError, match="type long"):
        api.write(api.read(name), f"{name}_long", key=["currency"])

    found = sorted((message.key().decode(), message.partition()) for message in servers.messages(name))
    assert found == sorted([(key, zlib.crc32(key.encode()) % 5) for key in keys] * 2)
    assert f"{name}-key" not in servers.registry.get_subjects()


def test_a_column_that_was_dropped_and_added_again_is_refused(servers, name):
    pay(servers, name, ("EUR", "1"))
    servers.cql(f"CREATE TABLE tests.{name} (currency text PRIMARY KEY, sum_amount decimal)")
    servers.cql(f"ALTER TABLE tests.{name} DROP sum_amount")
    servers.cql(f"ALTER TABLE tests.{name} ADD sum_amount decimal")

    with pytest.raises(SchemaError, match=r'"sum_amount" .* was once dropped'):
        api.aggregate(name, by="currency", sum="amount", to=f"cassandra:tests.{name}")


def test_a_key_past_a_sinks_limit_is_refused_before_any_write(servers, spark, name):
    pay(servers, name, ("EUR", "1"), (random.Random(0).randbytes(450_000).hex(), "2"), ("USD", "3"))

    for sink, error, limit in [
        (f"cassandra:{name}.t", TooManyRejectsError, "limit is 65,535"),
        (f"jdbc:{name}", DataError, "maximum size is 8191"),
        (f"{name}_out", DataError, r"max.message.bytes\) is 1,048,588"),
    ]:
        with pytest.raises(error, match=limit) as refusal:
            api.aggregate(name, by="currency", sum="amount", to=sink)
        assert "again" not in str(refusal.value)
    assert servers.sql("SELECT to_regclass(%s) AS found", name) == [{"found": None}]
    assert f"{name}_out" not in servers.topics()
    api.write(spark.sql("SELECT repeat('compresses well', 300) AS k"), f"jdbc:{name}", key=["k"])


def test_what_a_database_refuses_is_no_outage(servers, spark, name):
    servers.sql(f"CREATE TABLE {name} (k int PRIMARY KEY CHECK (k > 0), at timestamptz)")
    servers.sql(f"CREATE VIEW {name}_v AS SELECT 1 / (n - 1) AS k FROM generate_series(1, 2) n")

    for row, cause in [("1 AS k, timestamp_millis(1736935200000000) AS at", "57011"), ("0 AS k", "check constraint")]:
        with pytest.raises(DataError, match=cause) as refusal:
            api.write(spark.sql(f"SELECT {row}"), f"jdbc:{name}")
        assert "Run again" not in str(refusal.value)
    with pytest.raises((DataError, ServerError), match="division by zero") as refusal:
        api.aggregate(f"jdbc:{name}_v", avg="k")
    assert "Run again" not in str(refusal.value)


def test_a_value_that_reads_like_an_error_is_not_taken_for_one(servers, name):
    pay(servers, name, ("twinspark.SetupError: OutOfMemoryError com.datastax.", "1", utc("2025-01-01").isoformat()))

    failed = twinspark("aggregate", name, "--count", "--where", "CAST(currency AS INT) > 0", status=1).stderr

    assert failed.startswith("Error: Spark failed: The value")


def test_a_checkpoint_that_cannot_be_written_is_named(servers, name, tmp_path):
    pay(servers, name)
    (tmp_path / "file").touch()

    failed = twinspark("aggregate", name, "--count", "--stream", "--checkpoint", tmp_path / "file" / "x", status=1)

    assert "cannot write the checkpoint" in failed.stderr and "another --checkpoint" in failed.stderr


@pytest.mark.slow
def test_sigterm_between_two_sinks_says_what_was_written(servers, name, tmp_path):
    pay(servers, name, ("EUR", "4"))
    sinks = ["--to", f"cassandra:{name}.t", "--to", f"jdbc:{name}", "--to", f"{name}_out"]
    twinspark("aggregate", name, *BY_CURRENCY, *sinks)  # or the lock would hold up the table's first claim
    pay(servers, name, ("EUR", "6"))

    with servers.transaction() as blocker:
        blocker.execute(f"LOCK TABLE {name} IN SHARE MODE")
        with running("aggregate", name, *BY_CURRENCY, *sinks, *QUICK_CONF, log=(log := tmp_path / "log")) as batch:
            waiting = "SELECT 1 FROM pg_locks WHERE relation = %s::regclass AND mode = 'RowExclusiveLock'"
            eventually(lambda: batch.poll() is not None or servers.sql(waiting, name), seconds=300)
            os.kill(batch.pid, signal.SIGTERM)
            assert batch.wait(60) == 143

    said = log.read_text()
    assert f"Stopped by SIGTERM.\ncassandra:{name}.t is written; jdbc:{name} may be written in part; kafka:" in said
    assert totals(servers.cql(f"SELECT * FROM {name}.t")) == {"EUR": 10}
