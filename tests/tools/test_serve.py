import json
import os
import signal
import stat
import subprocess
from collections import defaultdict
from decimal import Decimal

import psutil
import pytest

from support.commands import QUICK_CONF, ROOT, in_own_process, running, twinspark, twinspark_json
from support.payments import counts, pay, totals, written
from support.servers import eventually
from twinspark import JdbcTable, TwinsparkError, aggregate, read, samples
from twinspark.config.home import ServerRecord, secret_file, server_folder
from twinspark.spark.versions.installed import spark_home

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark", "served")]


def through_jdbc(query):
    return [tuple(row) for row in read(JdbcTable(query=query, connection="sql")).collect()]


def wait_for_view(topic):
    def is_there():
        try:
            return read(JdbcTable(topic, connection="sql"))
        except TwinsparkError:
            return None

    eventually(is_there)


def test_the_jdbc_job_gives_the_main_jobs_totals(servers):
    servers.produce(
        "cc_payments", samples.PAYMENT_SCHEMA, [each | {"currency": " eur"} for each in samples.payments(5)], key="k"
    )
    expected = defaultdict(Decimal)
    for payment in servers.records("cc_payments"):
        expected[payment["currency"].strip().upper()] += payment["amount"]
    expected.pop("", None)
    wait_for_view("cc_payments")

    for job in ("payments", "payments_jdbc"):
        twinspark("batch", ROOT / "jobs" / f"{job}.py")

    for table in ("aggregated_payments", "aggregated_payments_jdbc"):
        assert totals(servers.cql(f"SELECT * FROM twinspark.{table}"), total="agg_amount") == expected
        assert totals(servers.latest_by_key(table).values(), total="agg_amount") == expected


def test_new_topics_and_records_appear_and_a_bad_record_fails_the_query(servers, served, name):
    topic = f"{name}.pay-ments"
    query = f"SELECT currency, amount FROM `{topic}` WHERE _vtype='AVRO' AND _ktype='STRING' LIMIT 1000000"
    for namesake in (f"{name}_a", f"{name}_A"):
        pay(servers, namesake, ("EUR", "1"))
    pay(servers, topic, ("EUR", "1.50"))
    wait_for_view(f"`{topic}`")
    with pytest.raises(TwinsparkError):  # either topic's total would be wrong for the other
        through_jdbc(f"SELECT * FROM {name}_a")
    pay(servers, topic, ("it's", "2.00"))

    assert sorted(through_jdbc(query)) == [("EUR", Decimal("1.5")), ("it's", 2)]
    pushed = aggregate(JdbcTable(f"`{topic}`", connection="sql"), sum="amount")
    assert (pushed.rows, pushed.counts.read) == ([{"sum_amount": Decimal("3.5")}], 2)
    beeline = [spark_home() / "bin" / "beeline", "-u", served, "-n", "twinspark", "-w", secret_file("sql")]
    beeline += ["--outputformat=csv2", "-e", query]
    assert (
        "EUR,1.50"
        in subprocess.run(beeline, capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL).stdout
    )

    servers.produce_bytes(topic, [b"garbage"])
    with pytest.raises(Exception, match="not registry Avro"):
        through_jdbc(query)


def test_commands_use_the_warm_engine_unasked(servers, name):
    pay(servers, name, ("EUR", "1.50"), ("EUR", "2.00"))
    servers.produce_bytes(name, [b"garbage"])
    sinks = ["--to", f"{name}_out", "--to", f"cassandra:{name}.t", "--to", f"jdbc:{name}", "--max-rejects", "1"]

    summed = in_own_process(
        "aggregate", name, "--by", "currency", "--sum", "amount", *sinks, "--format", "json", *QUICK_CONF
    )
    selected = in_own_process("sql", f"SELECT max(amount) AS most FROM {name}", "--format", "csv", *QUICK_CONF)

    assert "warm engine" in summed.stderr and "warm engine" in selected.stderr
    assert json.loads(summed.stdout) == {
        "rows": [{"currency": "EUR", "sum_amount": "3.50"}],
        "counts": counts(3, 2, rejected=1),
        "writes": [written(sink, 1) for sink in (f"kafka:{name}_out", f"cassandra:{name}.t", f"jdbc:{name}")],
    }
    assert totals(servers.cql(f"SELECT * FROM {name}.t")) == {"EUR": Decimal("3.5")}
    assert selected.stdout == "most\n2.00\n" and "1 rejected" in selected.stderr


def test_a_relayed_command_imports_no_pyspark_and_keeps_its_folder_input_environment_and_status(tmp_path):
    (tmp_path / "shops.csv").write_text("shop,amount\nCafé,1.50\nCafé,2.00\n", encoding="utf-8")
    query = "SELECT shop, sum(amount) AS total FROM `files:shops.csv` GROUP BY shop"
    arguments = ["sql", "-", "--format", "csv", *QUICK_CONF]
    profiled = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}

    summed = in_own_process(*arguments, input=query, cwd=tmp_path, env=profiled)

    assert summed.stdout == "shop,total\nCafé,3.50\n"
    assert "twinspark.cli" in summed.stderr and "pyspark" not in summed.stderr
    assert "shops.csv" in in_own_process(*arguments, input=query, status=1).stderr
    assert "Logger" not in in_own_process("sql", "SELECT absent", *QUICK_CONF, status=1).stderr
    assert "--wrong" in in_own_process("sql", "--wrong", status=2).stderr
    elsewhere = os.environ | {"TWINSPARK_CONFIG": str(tmp_path / "shops.csv")}
    assert "shops.csv" in in_own_process("sql", "SHOW TABLES", env=elsewhere, status=1).stderr
    assert stat.S_IMODE((server_folder("sql") / "commands.socket").stat().st_mode) == 0o700


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_relayed_command_ends_with_its_client(tmp_path, number, status):
    (ready,) = (
        each for each in ServerRecord.read("sql").process().children() if "twinspark.cli.relayed" in each.cmdline()
    )
    endless = "SELECT max(hash(id)) FROM range(0, 1000000000000, 1, 1)"
    with running("sql", endless, *QUICK_CONF, log=tmp_path / "log") as client:
        eventually(lambda: "warm engine" in (tmp_path / "log").read_text())
        client.send_signal(number)

        assert client.wait(60) == status
        eventually(lambda: not ready.children())
    # Two endless queries that went on would leave this one no thread.
    last = in_own_process("sql", "SELECT max(id) AS n FROM range(8)", "--format", "csv", *QUICK_CONF, timeout=90)
    assert last.stdout == "n\n7\n"


def test_a_detached_server_outlives_its_command_until_it_is_stopped(servers, tmp_path):
    own_home = {"env": os.environ | {"TWINSPARK_HOME": str(tmp_path)}}
    addresses = twinspark_json("stack", "status")
    given = ["--kafka", addresses["kafka"], "--registry", addresses["registry"], *QUICK_CONF]
    assert "serve --detach" in in_own_process("sql", "SELECT 1", *given, **own_home).stderr
    assert "did not start" in in_own_process("serve", "--detach", status=1, **own_home).stderr

    try:
        assert in_own_process("serve", "--detach", *given, **own_home).stdout.startswith("jdbc:hive2://127.0.0.1:")
        assert "warm engine" in in_own_process("sql", "SELECT 1", *given, **own_home).stderr
    finally:
        in_own_process("serve", "--stop", **own_home)

    assert in_own_process("stack", "status", "--format", "json", **own_home).stdout == "{}\n"


def test_it_listens_on_loopback_only_and_wants_its_token():
    from grpc import RpcError, StatusCode, insecure_channel

    record = ServerRecord.read("sql")
    sockets = [s for child in record.process().children(recursive=True) for s in child.net_connections()]
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    with insecure_channel(f"127.0.0.1:{record.ports[1]}") as channel, pytest.raises(RpcError) as refusal:
        channel.unary_unary("/spark.connect.SparkConnectService/Config")(b"")
    assert refusal.value.code() == StatusCode.UNAUTHENTICATED
