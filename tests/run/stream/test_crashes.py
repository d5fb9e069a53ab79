"""A stream under steady load is killed at seeded moments. `make crash-test` does it 50 times."""

import json
import os
import random
import signal
import threading
import time
from collections import defaultdict
from datetime import timedelta
from decimal import Decimal

import pytest
from confluent_kafka import Producer

from support.commands import QUICK_CONF, in_own_process, running, twinspark, twinspark_json, write_job
from support.payments import pay, totals, utc
from support.servers import eventually

pytestmark = pytest.mark.slow


class Load(threading.Thread):
    """Sends payments, each twice, and now and then a bad record, or a late one that needs a repair."""

    def __init__(self, servers, topic):
        super().__init__()
        self.servers, self.topic = servers, topic
        self.totals, self.bad_records, self.done = defaultdict(Decimal), 0, threading.Event()

    def run(self):
        chance, moment = random.Random(1), utc("2025-01-01")
        while not self.done.wait(0.2):
            payments = []
            for _ in range(10):
                moment += timedelta(seconds=1)
                payments.append((chance.choice(["EUR", "USD"]), Decimal(chance.randint(1, 9999)) / 100, str(moment)))
                self.totals[payments[-1][0]] += payments[-1][1]
            if chance.random() < 0.05:
                payments.append(("EUR", 1, str(moment - timedelta(days=30))))
                self.totals["EUR"] += 1
            pay(self.servers, self.topic, *payments, *payments)
            if chance.random() < 0.1:
                self.servers.produce_bytes(self.topic, [b"garbage"])
                self.bad_records += 1


def progress(log):
    return [
        json.loads(line) for line in log.read_text().splitlines() if line.startswith('{"time"') and line.endswith("}")
    ]


@pytest.mark.usefixtures("spark")
def test_the_serving_table_equals_the_batch_after_kills(servers, name, tmp_path, request):
    cleansing = "steps.deduplicate('currency', time='at'), steps.aggregate(by='currency', sum='amount')"
    sinks = f"[CassandraTable('{name}.t'), JdbcTable('{name}'), Topic('{name}_out')]"
    job = write_job(
        tmp_path, name=repr(name), live=f"Topic('{name}')", steps=f"[{cleansing}]", sinks=sinks, repair="'1 second'"
    )
    pay(servers, name)
    load, chance = Load(servers, name), random.Random(2)

    def wait_for(condition, stream, log):
        eventually(lambda: stream.poll() is not None or any(map(condition, progress(log))), seconds=300)
        assert stream.poll() is None, log.read_text()

    load.start()
    try:
        for kill in range(request.config.getoption("kills")):
            with running("stream", job, *QUICK_CONF, log=(log := tmp_path / f"{kill}.log")) as stream:
                # Half of the kills come before the run's first commit, and half after it.
                wait_for(lambda line, least=(kill + 1) % 2: line["counts"]["read"] >= least, stream, log)
                if kill % 10 == 1:  # so that kills also meet a stream that is moving to a baseline, or has moved
                    twinspark("batch", job, "--max-rejects", "100%")
                time.sleep(chance.uniform(0, 8))
                os.killpg(stream.pid, signal.SIGKILL)
    finally:
        load.done.set()
        load.join()
    pay(servers, name, ("GBP", "1", "2025-01-02"))
    with running("stream", job, *QUICK_CONF, log=(log := tmp_path / "last.log")) as stream:
        wait_for(lambda line: line["lag"] == 0, stream, log)
        os.killpg(stream.pid, signal.SIGINT)  # as Ctrl-C does
        assert stream.wait(60) == 0, log.read_text()
    twinspark("stream", job, "--once")  # a repair may still be due

    expected = load.totals | {"GBP": 1}
    assert totals(servers.cql(f"SELECT * FROM {name}.t")) == totals(servers.sql(f"SELECT * FROM {name}")) == expected
    assert totals(servers.latest_by_key(f"{name}_out").values()) == expected
    assert len(twinspark_json("rejects", name)["rows"]) == load.bad_records
    assert twinspark_json("audit", job)["agrees"]
    assert totals(twinspark_json("batch", job, "--max-rejects", "100%")["rows"]) == expected


@pytest.mark.usefixtures("spark")
def test_a_kill_between_two_sinks_counts_nothing_twice(servers, name, tmp_path):
    pay(servers, name)
    sinks = ["--to", f"cassandra:{name}.t", "--to", f"{name}_out", "--to", f"jdbc:{name}"]
    command = ["aggregate", name, "--by", "currency", "--sum", "amount", *sinks, "--stream", "--once"]
    twinspark(*command)
    pay(servers, name, ("EUR", "10.00"))

    with servers.transaction() as blocker:
        blocker.execute(f"LOCK TABLE {name} IN SHARE MODE")  # holds the stream up before its last sink
        with running(*command, *QUICK_CONF, log=(log := tmp_path / "killed.log")) as stream:
            waiting = "SELECT pid FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
            writers = eventually(lambda: stream.poll() is not None or servers.sql(waiting, name), seconds=300)
            assert stream.poll() is None, log.read_text()
            os.killpg(stream.pid, signal.SIGKILL)
    eventually(lambda: not servers.sql("SELECT 1 FROM pg_stat_activity WHERE pid = %s", writers[0]["pid"]))
    assert totals(servers.cql(f"SELECT * FROM {name}.t")) == {"EUR": 10}
    assert servers.sql(f"SELECT * FROM {name}") == []

    twinspark(*command)

    assert totals(servers.cql(f"SELECT * FROM {name}.t")) == totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 10}
    assert servers.records(f"{name}_out") == [{"currency": "EUR", "sum_amount": 10}] * 2


def test_a_baseline_of_a_million_keys_fits_the_default_heap(servers, name, tmp_path):
    servers.sql(f"""CREATE VIEW {name}_archive AS SELECT 'k' || n AS currency, 1::numeric(18,2) AS amount,
        timestamptz '2024-12-31' - n * interval '1 second' AS at FROM generate_series(1, 1000000) n""")
    pay(servers, name, ("k7", "20", "2024-12-31"))
    sources = {"history": f"JdbcTable('{name}_archive')", "live": f"Topic('{name}')", "handover": "'at'"}
    total = "[steps.aggregate(by='currency', sum='amount')]"
    job = write_job(tmp_path, name=repr(name), **sources, steps=total, sinks=f"[JdbcTable('{name}')]")

    in_own_process("stream", job, "--once")

    by_the_stream = f"SELECT count(*), sum(sum_amount) FROM {name} WHERE twinspark_rank %% 1000 = %s"
    assert servers.sql(by_the_stream, 762) == [{"count": 1_000_000, "sum": 1_000_020}]


@pytest.mark.parametrize("command", [["batch"], ["stream", "--once"]], ids=["batch", "stream"])
def test_finished_partitions_do_not_stay_in_the_heap(servers, name, tmp_path, command):
    """Each partition is one poll of 15 MB, and together they are twice the heap."""
    partitions, each_has = 80, 15_000
    servers.create_topic(name, partitions)
    producer = Producer(servers.kafka_config | {"compression.type": "zstd", "linger.ms": 100})
    payment = json.dumps({"currency": "EUR", "amount": 1, "note": "x" * 1000}).encode()
    for partition in range(partitions):
        for _ in range(each_has):
            producer.produce(name, payment, partition=partition)
        producer.flush()
    total = "[steps.aggregate(by='currency', sum='amount')]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=total, sinks=f"[JdbcTable('{name}')]")

    in_own_process(*command, job, "--conf", "spark.driver.memory=600m")

    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": partitions * each_has}


def test_a_stream_that_exhausts_its_heap_asks_for_more(servers, name, tmp_path):
    pay(servers, name, ("EUR", "1"))
    gigabyte = "steps.derive('n', 'crc32(repeat(currency, 350000000))')"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=f"[{gigabyte}]")

    failed = in_own_process("stream", job, "--once", *QUICK_CONF, "--conf", "spark.driver.memory=512m", status=1)

    assert "Error: Spark ran out of memory" in failed.stderr and "spark.driver.memory=" in failed.stderr
