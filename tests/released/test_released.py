"""What a released commit stored opens whole. That commit's own code writes it, and main goes on from it.

Before main runs, each test takes away or changes the sources, so that only the stored data can give the expected rows.
"""

import linecache
import os
import shutil
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow.dataset
import pytest

from released.commits import Release
from released.pipelines import pipelines
from support.commands import QUICK_CONF, QUICK_JVM, in_own_process, twinspark, twinspark_json, write_job
from support.payments import PAYMENT, pay, payment, totals, utc
from support.platforms import HAS_ICEBERG
from support.servers import Servers
from twinspark import SparkTable, run_stream, write
from twinspark.errors import SchemaError

pytestmark = pytest.mark.slow
NINE, TEN, ELEVEN, NOON = (f"2025-01-01 {hour:02}:00" for hour in (9, 10, 11, 12))
SUM = "steps.aggregate(by='currency', sum='amount')"
DEDUPLICATE = "steps.deduplicate('currency', time='at')"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release("11c5c60", tmp_path_factory.mktemp("11c5c60"))


@pytest.fixture(scope="module")
def old(release, servers, spark):
    """Runs a command of 11c5c60, with the same Iceberg catalog as main."""
    catalog = {name: value for name, value in spark.sparkContext.getConf().getAll() if ".catalog.lake" in name}
    with release.terminal(catalog | {"spark.driver.memory": "1g", "spark.driver.extraJavaOptions": QUICK_JVM}) as run:
        yield run


class World:
    """A topic, an archive, and a sink of each kind."""

    def __init__(self, servers, name, folder):
        self.servers, self.name, self.folder = servers, name, folder
        self.live, self.history = f"Topic('{name}')", f"JdbcTable('{name}_archive')"
        self.every_sink = (
            f"[JdbcTable('{name}'), CassandraTable('{name}.t'), Topic('{name}_out'), Files('{folder}/lake')]"
        )

    def job(self, *steps, **arguments):
        given = {"live": self.live, "sinks": f"[JdbcTable('{self.name}')]", "max_rejects": 1} | arguments
        return write_job(self.folder, name=repr(self.name), steps=f"[{', '.join(steps)}]", **given)

    def pay(self, *payments):
        pay(self.servers, self.name, *payments, partition=0)

    def send_garbage(self):
        self.servers.produce_bytes(self.name, [b"garbage"], partition=0)

    def empty_the_topic(self):
        self.servers.delete_records(self.name, before=-1)
        assert self.servers.messages(self.name) == []

    def archive(self, *payments):
        table = f"{self.name}_archive"
        self.servers.sql(f"CREATE TABLE {table} (currency text, amount numeric(18,2), at timestamptz)")
        for currency, amount, at in payments:
            self.servers.sql(f"INSERT INTO {table} VALUES (%s, %s, %s)", currency, amount, utc(at))

    def rows(self, columns="*"):
        return self.servers.sql(f"SELECT {columns} FROM {self.name} ORDER BY 1, 2")

    def parquet(self):
        return pyarrow.dataset.dataset(self.folder / "lake", partitioning="hive").to_table().to_pylist()

    def totals_in_every_sink(self):
        """As lists, so that a key which a sink holds twice shows."""
        in_kafka = filter(None, self.servers.latest_by_key(f"{self.name}_out").values())
        sinks = self.rows(), self.servers.cql(f"SELECT * FROM {self.name}.t"), in_kafka, self.parquet()
        return [sorted((row["currency"], row["sum_amount"]) for row in rows) for rows in sinks]


@pytest.fixture
def world(servers, name, tmp_path):
    return World(servers, name, tmp_path)


def nonzero(counts):
    return {outcome: count for outcome, count in counts.items() if count}


def stream_once(job):
    return nonzero(twinspark_json("stream", job, "--once")["counts"])


def test_a_checkpoint_that_continues_a_baseline_knows_the_totals_and_keys_of_both(world, old):
    measures = "sum='amount', avg='amount', count=True, count_distinct='amount', percentile={'amount': 0.5}"
    job = world.job(DEDUPLICATE, f"steps.aggregate(by='currency', {measures})", sinks=world.every_sink)
    world.pay(("EUR", "10", NINE), ("USD", "7", NINE))
    world.send_garbage()
    old("batch", job)
    world.pay(("EUR", "20", TEN))
    old("stream", job, "--once")
    world.empty_the_topic()
    world.pay(("EUR", "10", NINE), ("EUR", "20", TEN), ("EUR", "60", ELEVEN), ("EUR", "10", NOON))
    world.send_garbage()

    assert stream_once(job) == {"read": 5, "kept": 2, "duplicates": 2, "rejected": 1}

    assert world.totals_in_every_sink() == [[("EUR", 100), ("USD", 7)]] * 4
    others = world.rows("currency, avg_amount, count, count_distinct_amount, p50_amount")
    assert [tuple(row.values()) for row in others] == [("EUR", 25, 4, 3, 10), ("USD", 7, 1, 1, 7)]
    assert [row["offset"] for row in twinspark_json("rejects", world.name)["rows"]] == [2, 8]


def test_a_new_stream_and_a_batch_go_on_from_a_baseline(world, old):
    job = world.job(DEDUPLICATE, SUM)
    world.pay(("EUR", "10", NINE), ("USD", "7", NINE))
    old("batch", job)
    world.empty_the_topic()
    world.pay(("EUR", "10", NINE), ("EUR", "20", TEN))

    assert stream_once(job) == {"read": 2, "kept": 1, "duplicates": 1}
    assert totals(world.rows()) == {"EUR": 30, "USD": 7}

    world.pay(("USD", "7", NINE), ("USD", "1", TEN))
    twinspark("batch", job)
    assert totals(world.rows()) == {"EUR": 30, "USD": 8}

    world.empty_the_topic()  # from now on the segments have it all
    world.pay(("EUR", "10", NINE), ("EUR", "1", NOON))
    twinspark("batch", job, "--full")
    assert totals(world.rows()) == {"EUR": 31, "USD": 8} and twinspark_json("audit", job)["agrees"]


def test_a_stream_keeps_historys_total_until_a_new_batch_corrects_it(servers, world, old):
    job = world.job(SUM, history=world.history, handover="'at'")
    world.archive(("EUR", 1, "2024-06-01"), ("EUR", 2, NINE))
    world.pay(("EUR", "2", NINE), ("EUR", "4", TEN))
    old("batch", job)
    world.pay(("EUR", "8", ELEVEN))
    old("stream", job, "--once")
    servers.sql(f"UPDATE {world.name}_archive SET amount = 1000 WHERE amount = 1")
    world.pay(("EUR", "16", NOON))

    assert stream_once(job) == {"read": 1, "kept": 1}
    assert totals(world.rows()) == {"EUR": 1 + 2 + 4 + 8 + 16}

    twinspark("batch", job)
    world.pay(("EUR", "32", "2025-01-01 13:00"))
    assert stream_once(job) == {"read": 1, "kept": 1}
    assert totals(world.rows()) == {"EUR": 1000 + 2 + 4 + 8 + 16 + 32}


def test_a_record_that_was_removed_before_the_boundary_does_not_come_back(world, old):
    job = world.job(SUM, history=world.history, handover="'at'")
    world.archive(("EUR", 1, "2024-06-01"), ("EUR", 2, NINE))
    world.pay(("EUR", "1", "2024-06-01"), ("EUR", "500", "2024-07-01"), ("EUR", "2", NINE))
    old("batch", job)
    world.pay(("EUR", "40", "2024-08-01"))

    for _ in range(2):  # the second goes by what the first has stored
        twinspark("batch", job)
        assert totals(world.rows()) == {"EUR": 43}


def test_open_windows_grow_and_a_closed_one_keeps_its_rank(world, old):
    job = world.job("steps.aggregate(by='currency', sum='amount', window='1 day', time='at')")
    world.pay(("EUR", "1", "2025-01-01 10:00"), ("EUR", "2", "2025-01-05 10:00"))
    old("batch", job)
    world.pay(("EUR", "4", "2025-01-05 11:00"), ("EUR", "8", "2025-01-06 01:00"))
    old("stream", job, "--once")
    world.empty_the_topic()
    world.pay(("EUR", "16", "2025-01-05 12:00"), ("EUR", "32", "2025-01-06 02:00"))

    assert stream_once(job) == {"read": 2, "kept": 2}

    assert [row["sum_amount"] for row in world.rows("window_start, sum_amount")] == [1, 2 + 4 + 16, 8 + 32]
    shown = sorted(twinspark_json("show", f"jdbc:{world.name}")["rows"], key=lambda row: row["window_start"])
    assert [(row["_layer"], row["_standing"]) for row in shown] == [("batch", "final"), *[("stream", "open")] * 2]


def test_an_archive_in_files_keeps_each_record_once(world, old):
    job = world.job(sinks=f"[Files('{world.folder}/lake', partition_by='currency')]")
    world.pay(("EUR", "1"), ("USD", "2"), ("EUR", "4"))
    old("stream", job, "--once")
    world.servers.delete_records(world.name, before=2)
    world.pay(("EUR", "8"))

    assert stream_once(job) == {"read": 1, "kept": 1}
    twinspark("batch", job)  # writes the record at offset 2 again

    stored = sorted((row["_offset"], row["currency"], row["amount"]) for row in world.parquet())
    assert stored == [(0, "EUR", 1), (1, "USD", 2), (2, "EUR", 4), (3, "EUR", 8)]


def test_a_stale_row_is_known_to_be_this_pipelines_in_every_sink(servers, world, old):
    """Without the old list of writers, the row would be older than the list, and pruning would be refused."""
    job = world.job(SUM, history=world.history, live=None, sinks=world.every_sink)
    world.archive(("EUR", 1, NINE), ("EUE", 2, NINE), ("GBP", 4, NINE), ("USD", 8, NINE))
    old("batch", job)
    assert world.totals_in_every_sink() == [[("EUE", 2), ("EUR", 1), ("GBP", 4), ("USD", 8)]] * 4
    servers.sql(f"UPDATE {world.name}_archive SET currency = 'EUR' WHERE currency = 'EUE'")

    twinspark("batch", job, "--prune")

    assert world.totals_in_every_sink() == [[("EUR", 3), ("GBP", 4), ("USD", 8)]] * 4


def test_status_reads_the_position_and_the_batch_note(world, old):
    job = world.job(SUM)
    world.pay(*[("EUR", "1")] * 3)
    old("batch", job)
    world.pay(*[("EUR", "1")] * 2)
    world.send_garbage()
    old("stream", job, "--once")
    world.pay(("EUR", "1"))

    found = twinspark_json("status", job, status=1)  # since the stream has stopped

    assert (found["running"], found["lag"]) == (False, 1)
    assert nonzero(found["counts"]) == {"read": 3, "kept": 2, "rejected": 1}
    assert nonzero(found["last_batch"]["counts"]) == {"read": 3, "kept": 3}
    assert found["last_batch"]["cut_at"] == found["baseline"]["cut_at"] < found["last_micro_batch"]
    assert found["baseline"]["has_these_steps"]


def test_imported_code_is_refused_if_it_has_changed_and_else_goes_on(world, old, monkeypatch):
    module = f"rates_{world.name}"
    monkeypatch.syspath_prepend(world.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def set_rate(rate):
        source = f"def convert(frame):\n    return frame.withColumn('amount', frame.amount * {rate})\n"
        (world.folder / f"{module}.py").write_text(source)
        sys.modules.pop(module, None)
        linecache.clearcache()

    job = world.job("converted", SUM)
    # Only `imports.json` knows of code that a function imports as it runs.
    step = f"def converted(frame):\n    from {module} import convert\n    return convert(frame)\n"
    job.write_text(step + job.read_text())
    set_rate(2)
    world.pay(("EUR", "1"))
    old("stream", job, "--once")
    world.empty_the_topic()
    world.pay(("EUR", "10"))

    set_rate(300)
    assert "--same-logic" in twinspark("stream", job, "--once", status=1).stderr
    set_rate(2)
    assert stream_once(job) == {"read": 1, "kept": 1}
    assert totals(world.rows()) == {"EUR": 22}


def test_a_job_is_submitted_with_the_jars_of_a_bundle(world, old):
    job, bundle = world.job(DEDUPLICATE, SUM), world.folder / "bundle"
    old("bundle", job, "--to", bundle)
    world.pay(("EUR", "1", NINE), ("EUR", "1", NINE), ("EUR", "2", TEN))
    nowhere = world.folder / "nowhere"
    without_jars = os.environ | {"XDG_CACHE_HOME": str(nowhere), "TWINSPARK_MAVEN_MIRROR": nowhere.as_uri()}

    try:
        in_own_process("submit", job, "--bundle", bundle, *QUICK_CONF, env=without_jars)
    finally:
        shutil.rmtree(bundle)  # it is large, and pytest keeps its folders

    assert totals(world.rows()) == {"EUR": 3}


@pytest.mark.matrix
@pytest.mark.skipif(not HAS_ICEBERG, reason="Iceberg has no build for this Spark")
def test_an_iceberg_tables_id_key_and_writers_are_read(servers, spark, world, old):
    table = f"lake.{world.name}.served"
    job = world.job(SUM, history=world.history, handover="'at'", sinks=f"[SparkTable('{table}')]")
    world.archive(("EUE", 1, "2024-06-01"), ("GBP", 2, "2024-06-01"), ("USD", 4, "2024-06-01"), ("EUR", 8, NINE))
    world.pay(("EUR", "8", NINE))
    old("stream", job, "--once")
    servers.sql(f"UPDATE {world.name}_archive SET currency = 'EUR' WHERE currency = 'EUE'")
    world.pay(("EUR", "16", TEN))

    def served():
        spark.catalog.refreshTable(table)
        return sorted((row.currency, row.sum_amount) for row in spark.table(table).collect())

    row = spark.sql("SELECT 'EUR' AS currency, 1.00 AS sum_amount")
    with pytest.raises(SchemaError, match="is keyed by"):
        write(row, SparkTable(table, key="sum_amount", shared=True))
    assert stream_once(job) == {"read": 1, "kept": 1}  # a table with another id would be refused
    assert served() == [("EUE", 1), ("EUR", 24), ("GBP", 2), ("USD", 4)]
    twinspark("batch", job, "--prune")
    assert served() == [("EUR", 25), ("GBP", 2), ("USD", 4)]


def test_local_servers_are_found_and_restarted_with_their_data(release, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINSPARK_HOME", str(tmp_path / "home"))
    try:
        release.python("-m", "twinspark", "stack", "up")
        before = Servers(addresses := twinspark_json("stack", "status"))
        before.produce("kept", PAYMENT, [payment("EUR", "1")])
        before.sql("CREATE TABLE kept AS SELECT 2 AS n")
        before.cql("CREATE TABLE tests.kept (n int PRIMARY KEY)")
        before.cql("INSERT INTO tests.kept (n) VALUES (3)")
        before.cassandra.cluster.shutdown()

        twinspark("stack", "down")
        twinspark("stack", "up")

        after = Servers(addresses)
        assert after.records("kept") == [payment("EUR", "1")]
        assert after.sql("SELECT n FROM kept") + after.cql("SELECT n FROM tests.kept") == [{"n": 2}, {"n": 3}]
        after.cassandra.cluster.shutdown()
    finally:
        twinspark("stack", "down")


@pytest.mark.usefixtures("spark")
def test_main_goes_on_from_the_checkpoints_rows_and_rejects_of_9754acb(servers, name, tmp_path):
    pay(servers, name, ("EUR", "10", NINE), ("EUR", None, TEN), ("USD", "7", NINE), partition=0)
    servers.produce_bytes(name, [b"old garbage"], partition=0)
    Release("9754acb", tmp_path).python(Path(__file__).parent / "pipelines.py", name, QUICK_JVM)
    servers.delete_records(name, before=4)  # so that only the checkpoints know the first records
    pay(servers, name, ("EUR", "40", ELEVEN), ("USD", "7", NINE), partition=0)
    servers.produce_bytes(name, [b"new garbage"], partition=0)

    found = {
        kind: nonzero(run_stream(pipeline, once=True, max_rejects=1).counts.as_dict())
        for kind, pipeline in pipelines(name).items()
    }

    def table(kind, columns="*"):
        return servers.sql(f"SELECT {columns} FROM {name}_{kind} ORDER BY 1, 2")

    assert found.pop("unique") == {"read": 3, "kept": 1, "duplicates": 1, "rejected": 1}
    assert list(found.values()) == [{"read": 3, "kept": 2, "rejected": 1}] * 4
    in_kafka, in_cassandra = servers.latest_by_key(f"{name}_out").values(), servers.cql(f"SELECT * FROM {name}.total")
    for rows in (table("total"), table("window"), table("sql"), in_kafka, in_cassandra):
        assert totals(rows) == {"EUR": 50, "USD": 14}
    assert totals(table("unique")) == {"EUR": 100, "USD": 14}
    measures = table("window", "currency, avg_amount, min_amount, max_amount, count")
    assert [tuple(row.values()) for row in measures] == [("EUR", 25, 10, 40, 3), ("USD", 7, 7, 7, 2)]
    assert [row["amount"] for row in table("fill", "currency, at, amount")] == [10, Decimal(25), 40, 7]
    assert [row["offset"] for row in twinspark_json("rejects", f"{name}_total")["rows"]] == [3, 6]
