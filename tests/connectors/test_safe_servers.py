"""Databases, clusters and twinspark's own server: no row twice, and no secret where others can read it."""

import json
import os
import re
import shlex
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler

import pytest

from support.commands import QUICK_CONF, in_own_process, running, twinspark, write_job
from support.guarded import make_certificate
from support.payments import pay, totals
from support.servers import eventually
from twinspark import JdbcTable, Pipeline, Settings, Topic, audit, read, run_batch, run_stream, steps, write
from twinspark.config.connections import CassandraConnection
from twinspark.connectors.cassandra.client import Cassandra
from twinspark.errors import DataError, DuplicateKeyError, PipelineError, ServerError, SetupError
from twinspark.tools.cluster.bundle import Target

pytestmark = pytest.mark.slow
BY_CURRENCY = [steps.aggregate(by="currency", sum="amount")]


@contextmanager
def listening(handler):
    """A server of the test's own. Yields its port."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


# Sinks


@pytest.mark.usefixtures("spark")
def test_mariadb_keeps_one_total_for_each_key_through_batches_a_correction_and_a_stream(servers, mariadb, name):
    mariadb.sql(f"""CREATE TABLE {name}_in (currency text, amount decimal(18,2), at datetime);
        INSERT INTO {name}_in VALUES ('EUE', 2, '2024-01-01'), ('eur', 4, '2024-01-01'),
            ('EUR', 1, '2025-01-01 10:00')""")
    pay(servers, name, ("EUR", "1"), ("GBP", "8", "2025-01-01 10:30"))
    sources = {"history": JdbcTable(f"{name}_in"), "live": Topic(name), "handover": "at"}
    pipeline = Pipeline(name, **sources, steps=BY_CURRENCY, sinks=[JdbcTable(name)])
    settings = Settings(jdbc=mariadb.url)

    run_batch(pipeline, settings=settings)
    mariadb.sql(f"UPDATE {name}_in SET currency = 'EUR' WHERE currency = 'EUE'")
    [report] = run_batch(pipeline, settings=settings).writes
    pay(servers, name, ("EUR", "16", "2025-01-01 11:00"))
    run_stream(pipeline, settings=settings, once=True)

    assert (report.applied, report.pruned) == (3, 1)
    stored = mariadb.sql(f"SELECT currency, sum_amount + 0e0 FROM {name} ORDER BY currency")
    assert stored == [("EUR", "19"), ("GBP", "8"), ("eur", "4")]
    assert audit(pipeline, settings=settings).differences == []


def test_mariadb_takes_each_type_exactly_and_only_from_a_higher_rank(spark, mariadb, name):
    now, table = datetime.now(UTC), JdbcTable(f"`{name} it's ``?`", key=["the `key`?", "id", "at"])

    def put(note, seconds_ago):
        frame = spark.sql(f"""SELECT 'ü \\'\\\\😀' AS `the ``key``?`, 9007199254740993 AS id, '{note}' AS note,
            TIMESTAMP '2024-03-10 02:30:00.000001' AS at, DATE '1582-10-10' AS day, X'00FF' AS raw, true AS flag,
            12345678901234567890.123456789012345678 AS amount, 1.2345678F AS ratio,
            array(1, 2) AS list, NULL AS none""")
        cut_at = now - timedelta(seconds=seconds_ago)
        return write(frame, table, settings=Settings(jdbc=mariadb.url), cut_at=cut_at).writes[0].applied

    assert [put("first", 5), put("newer", 1), put("older", 3)] == [1, 1, 0]
    columns = "`the ``key``?`, id, note, at, day, HEX(raw), flag, amount, ROUND(ratio, 7), list, none"
    assert mariadb.sql(f"SELECT {columns} FROM {table.name}") == [
        (
            *("ü '\\😀", "9007199254740993", "newer", "2024-03-10 02:30:00.000001", "1582-10-10", "00FF", "1"),
            *("12345678901234567890.123456789012345678", "1.2345678", "[1,2]", None),
        )
    ]


def test_a_mariadb_table_of_the_users_own_neither_merges_keys_nor_rounds(spark, mariadb, name):
    mariadb.sql(f"""CREATE TABLE {name} (id serial, Currency varchar(4) CHARACTER SET latin1 UNIQUE, total decimal(5,1),
        at datetime, note text); INSERT INTO {name} (currency, total, note) VALUES ('EUR', 7, 'ours')""")

    def put(row):
        frame = spark.sql(f"SELECT currency, total, timestamp(at) AS at FROM VALUES ({row}) t(currency, total, at)")
        assert write(frame, JdbcTable(name), settings=Settings(jdbc=mariadb.url)).writes[0].applied == 1

    put("'EUR', 1.5, '2025-01-01'")
    for row in ("'USD', 1.55, '2025-01-01'", "'USD', 1, '2025-01-01 00:00:00.5'", "'USD  ', 1, '2025-01-01'"):
        with pytest.raises(DataError, match="cannot hold"):
            put(row)
    with pytest.raises(DuplicateKeyError, match="collation") as refusal:
        put("'eur', 2, '2025-01-01'")
    collation = re.search(r"with the collation (\w+)", str(refusal.value))[1]
    mariadb.sql(f"ALTER TABLE {name} MODIFY Currency varchar(4) COLLATE {collation}")
    put("'eur', 2, '2025-01-01'")

    stored = mariadb.sql(f"SELECT currency, total, note FROM {name} ORDER BY id")
    assert stored == [("EUR", "1.5", "ours"), ("eur", "2.0", None)]


def test_a_database_that_is_only_appended_to_refuses_a_second_run(spark, servers, name, tmp_path):
    pay(servers, name, ("EUR", "1"))
    spark._jvm.System.setProperty("derby.stream.error.file", str(tmp_path / "derby.log"))
    url, frame = f"jdbc:derby:memory:{name};create=true", spark.range(2)

    write(frame, JdbcTable(name), settings=Settings(jdbc=url))
    with pytest.raises(PipelineError, match="has rows already") as refusal:
        write(frame, JdbcTable(name), settings=Settings(jdbc=url))
    assert spark.read.jdbc(url, name).count() == 2
    with pytest.raises(PipelineError, match="appended"):
        local = Settings(jdbc=url, kafka=servers.addresses["kafka"])
        run_stream(Pipeline(name, live=Topic(name), sinks=[JdbcTable(name)]), settings=local, once=True)
    derby = spark._jvm.java.sql.DriverManager.getConnection(url)
    derby.createStatement().execute(str(refusal.value).rpartition("empty it first: ")[2])
    write(frame, JdbcTable(name), settings=Settings(jdbc=url))

    assert sorted(row.id for row in spark.read.jdbc(url, name).collect()) == [0, 1]


def test_a_mysql_url_is_read_and_written(spark, mariadb, name):
    mariadb.sql(f"""CREATE TABLE {name} (currency varchar(3), amount decimal(9,2), at timestamp(6));
        INSERT INTO {name} VALUES ('EUR', 1.5, '2025-01-01 23:30'), ('eur', 2, '2025-01-01 23:30');
        CREATE TABLE {name}_out (currency varchar(3) PRIMARY KEY, total decimal(9,2), at timestamp(6) NULL);
        INSERT INTO {name}_out VALUES ('eur', 7, NULL)""")
    url = mariadb.url.replace("jdbc:mariadb:", "jdbc:mysql:")
    query = (
        f"SELECT currency, sum(amount) AS total, max(at) AS at FROM `jdbc:{name}` WHERE currency <> 'EUR' GROUP BY 1"
    )

    in_own_process("sql", query, "--to", f"jdbc:{name}_out", "--key", "currency", "--jdbc", url, *QUICK_CONF)

    assert mariadb.sql(f"SELECT currency, total, at FROM {name}_out") == [("eur", "2.00", "2025-01-01 23:30:00.000000")]
    with pytest.raises(SetupError, match="started without MySQL's driver"):
        read(f"jdbc:{name}", spark=spark, settings=Settings(jdbc=url))


@pytest.mark.parametrize(
    ("in_certificate", "host", "is_trusted"),
    [
        ("localhost", "localhost", True),
        ("127.0.0.1", "localhost", True),
        ("127.0.0.1", "127.0.0.1", True),
        ("localhost", "127.0.0.1", False),
        ("another.invalid", "localhost", False),
    ],
)
def test_spark_talks_only_to_a_cassandra_whose_certificate_names_it(spark, tmp_path, in_certificate, host, is_trusted):
    make_certificate(tmp_path, [in_certificate])
    tls, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")

    class Node(socketserver.BaseRequestHandler):
        def handle(self):
            heard.append(b"")
            with suppress(OSError), tls.wrap_socket(self.request, server_side=True) as client:
                heard.append(client.recv(9))

    with listening(Node) as port:
        options = Cassandra(CassandraConnection(address=f"{host}:{port}", ca_file=tmp_path / "ca.pem")).spark_options()
        rows = spark.range(1).write.format("org.apache.spark.sql.cassandra").mode("append")
        with pytest.raises(Exception, match="Failed to open native connection"):
            rows.options(**options, keyspace="k", table="t").save()

    assert heard and any(heard) == is_trusted


# Clusters


@pytest.mark.usefixtures("spark")
def test_a_stream_that_yarn_starts_again_goes_on_where_it_was(servers, name, tmp_path, monkeypatch):
    aggregate = "[steps.aggregate(by='currency', sum='amount')]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=aggregate, sinks=f"[JdbcTable('{name}')]")
    anew = ["--rebuild", "--start", "latest", "--allow-partial", "--checkpoint", tmp_path / "checkpoint"]

    def after(amount, container):
        pay(servers, name, ("EUR", amount))
        monkeypatch.setenv("CONTAINER_ID", f"container_e17_1700000000000_{container}_000001")
        twinspark("stream", job, "--once", *anew)
        return totals(servers.sql(f"SELECT * FROM {name}"))

    assert after("1", "0001_02") == {}  # the first attempt died before it began
    assert after("2", "0001_03") == {"EUR": 2}
    assert after("4", "0002_03") == {"EUR": 2}  # another application, which starts anew
    assert after("8", "0002_04") == {"EUR": 8}


def test_no_connection_is_uploaded_for_a_driver_on_kubernetes(tmp_path):
    job, requests = write_job(tmp_path, name="'a'", live="Topic('a')"), []
    (tmp_path / "key.pem").write_text("s3cret-key")
    kafka = 'address = "127.0.0.1:1"\nuser = "ada"\npassword = "s3cret"\ncert_file = "key.pem"'
    (config := tmp_path / "twinspark.toml").write_text(f"[kafka]\n{kafka}")
    for part in ("jars", "python"):  # the real ones are 1 GB
        (tmp_path / "bundle" / part).mkdir(parents=True)
    (tmp_path / "bundle" / "bundle.json").write_text(json.dumps({"version": 1, **asdict(Target.here())}))

    class ApiServer(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_error(403)

    with listening(ApiServer) as port:
        submit = ["submit", job, "--master", f"k8s://http://127.0.0.1:{port}", "--deploy-mode", "cluster"]
        submit += ["--bundle", tmp_path / "bundle", "--config", config, "--conf=spark.kubernetes.container.image=spark"]
        submit += [f"--conf=spark.kubernetes.file.upload.path={(tmp_path / 'bucket').as_uri()}"]
        advice = shlex.split(twinspark(*submit, status=2).stderr.partition("Then submit with:")[2])
        for unsafe in ("--kafka=127.0.0.1:1", "--conf=spark.hadoop.fs.s3a.secret.key=s3cret"):
            assert "in private" in twinspark(*submit, *advice, unsafe, status=2).stderr
        alone = os.environ | {"KUBECONFIG": str(tmp_path / "none"), "SPARK_LOCAL_IP": "127.0.0.1"}
        in_own_process(*submit, *advice, status=1, env=alone, cwd=tmp_path)

    uploaded = {each.name: each.read_bytes() for each in (tmp_path / "bucket").rglob("[!.]*") if each.is_file()}
    assert uploaded.keys() == {"job.py", "twinspark_entry.py", "twinspark_python.tar"}
    [pod] = requests
    assert '"secretName":"twinspark"' in pod and "/etc/twinspark/twinspark.toml" in pod
    assert "s3cret" not in pod + str(uploaded)


# twinspark serve


@pytest.mark.usefixtures("spark")
def test_serve_wants_its_password_and_gives_no_part_of_a_topic_for_the_whole(servers, name, tmp_path, monkeypatch):
    for topic in (name, f"{name}_cut", f"{name}_changes"):
        pay(servers, topic, ("EUR", "1"), ("EUR", "2"), partition=0)
    servers.delete_records(f"{name}_cut", before=1)
    servers.produce_bytes(f"{name}_changes", [None], key="k")
    monkeypatch.setenv("TWINSPARK_HOME", str(tmp_path))
    given = ["--kafka", servers.addresses["kafka"], "--registry", servers.addresses["registry"], *QUICK_CONF]

    def total(topic, url=None):
        query = JdbcTable(query=f"SELECT sum(amount) AS total FROM {topic}", connection=None if url else "sql")
        return read(query, settings=Settings(jdbc=url)).collect()[0].total

    with running("serve", *given, log=(log := tmp_path / "log")) as server:
        eventually(lambda: server.poll() is not None or "Try: " in log.read_text(), seconds=300)
        beeline = shlex.split(re.search("Try: (.*)", log.read_text())[1])
        url, query = beeline[2], ["--outputformat=csv2", "-e", f"SELECT sum(amount) FROM {name}"]

        assert total(name) == 3
        assert "3.00" in subprocess.check_output([*beeline, *query], text=True, stdin=subprocess.DEVNULL)
        for login in ("", "guess"):
            with pytest.raises(ServerError, match="validating the login"):
                total(name, f"{url};user=twinspark;password={login}")
        with pytest.raises(Exception, match=r"lost its beginning.*--allow-partial"):
            total(f"{name}_cut")
        with pytest.raises(Exception, match="tombstone"):
            total(f"{name}_changes")
        servers.delete_records(name, before=1)
        with pytest.raises(Exception, match=r"lost its beginning|[Oo]ut ?[Oo]f ?[Rr]ange"):
            total(name)
    assert (tmp_path / "stack" / "sql" / "secret").read_text() not in log.read_text()
