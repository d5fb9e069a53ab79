"""spark-submit, on a standalone master with two workers."""

import base64
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from support.commands import QUICK_JVM, ROOT, twinspark, write_job
from support.guarded import PASSWORD
from support.mariadb import free_port
from support.payments import pay, totals
from support.servers import eventually
from twinspark import samples
from twinspark.config.home import secret_file
from twinspark.config.ports import is_listening
from twinspark.spark.versions.installed import spark_home

pytestmark = pytest.mark.deploy
ENVIRONMENT = {"SPARK_HOME": str(spark_home()), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
ENVIRONMENT |= {"SPARK_SCALA_VERSION": "2.13", "SPARK_DAEMON_JAVA_OPTS": QUICK_JVM}


@contextmanager
def spark_program(name, *arguments, log):
    command = [spark_home() / "bin" / name, *map(str, arguments)]
    with log.open("w") as errors:
        options = {"stdout": subprocess.PIPE, "stderr": errors, "text": True, "start_new_session": True}
        process = subprocess.Popen(command, env=os.environ | ENVIRONMENT, cwd=log.parent, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # the group holds only what this process started
        process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    (folder / "daemon.conf").write_text("spark.master.rest.enabled false")
    common = ["--host", "127.0.0.1", "--webui-port", 0, "--properties-file", folder / "daemon.conf"]
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as running:

        def start(role, *arguments, log):
            program = f"org.apache.spark.deploy.{role.lower()}.{role}"
            return running.enter_context(spark_program("spark-class", program, *common, *arguments, log=folder / log))

        start("Master", "--port", port, log="master.log")
        eventually(lambda: is_listening(port))
        workers = [
            start("Worker", "--cores", 1, "--work-dir", folder / f"work{n}", url, log=f"worker{n}.log") for n in (0, 1)
        ]
        quick = [f"--conf=spark.{side}.extraJavaOptions={QUICK_JVM}" for side in ("driver", "executor")]
        yield (
            ["--master", url, "--conf=spark.ui.enabled=false", *quick],
            [psutil.Process(worker.pid) for worker in workers],
        )


def submit_args(job):
    return shlex.split(twinspark("submit-args", job).stdout)


def test_totals_survive_a_killed_executor_and_no_password_shows(cluster, guarded, servers, name, tmp_path):
    master, workers = cluster
    for _ in range(20):
        pay(guarded.servers, name, *[("EUR", "0.01"), ("USD", "1.00")] * 2500)
    sinks = f"[Topic('{name}_out'), CassandraTable('{name}.t'), JdbcTable('{name}')]"
    job = write_job(
        tmp_path,
        name=repr(name),
        live=f"Topic('{name}')",
        steps="[steps.aggregate(by='currency', sum='amount')]",
        sinks=sinks,
    )
    (events := tmp_path / "events").mkdir()
    logging = [f"--conf=spark.eventLog.{each}" for each in ("enabled=true", "compress=false", f"dir={events.as_uri()}")]
    options = ["--config", guarded.config(), "--jdbc", servers.addresses["jdbc"], "--format", "json"]

    with spark_program(
        "spark-submit", *master, *logging, *submit_args(job), job, *options, log=(log := tmp_path / "log")
    ) as driver:
        eventually(lambda: driver.poll() is not None or "Finished task" in log.read_text(), seconds=300)
        processes = [p for parent in (psutil.Process(driver.pid), *workers) for p in parent.children(recursive=True)]
        commands = {p: " ".join(p.as_dict(["cmdline"], ad_value=[])["cmdline"]) for p in processes}  # some are zombies
        finished_on = log.read_text().split("Finished task")[1].split("(executor ")[1][0]
        next(p for p in processes if f"--executor-id {finished_on}" in commands[p]).kill()
        printed = driver.communicate(timeout=600)[0]

    assert driver.returncode == 0 and "Lost executor" in log.read_text(), log.read_text()[-3000:]
    expected = {"EUR": 500, "USD": 50_000}
    [result] = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert totals(result["rows"]) == totals(guarded.cql(f"SELECT * FROM {name}.t")) == expected
    assert totals(guarded.servers.records(f"{name}_out")) == totals(servers.sql(f"SELECT * FROM {name}")) == expected
    event_log = "".join(file.read_text() for file in events.rglob("events*") if not file.name.endswith(".crc"))
    assert "SparkListenerSQLExecutionStart" in event_log
    for secret in (
        "s3cret",
        base64.b64encode(f"ada:{PASSWORD}".encode()).decode(),
        secret_file("postgres").read_text(),
    ):
        assert secret not in event_log + "".join(commands.values()) + printed + log.read_text()


@pytest.mark.parametrize(
    ("job", "arguments", "table"),
    [
        ("payments.py", ["stream", "--once", "--rebuild"], "aggregated_payments"),
        ("payments_jdbc.py", [], "aggregated_payments_jdbc"),
        ("air_quality.py", ["--from-live", "--max-rejects", "5%"], "air_quality"),
    ],
)
def test_each_job_runs_with_the_properties_file_alone(cluster, servers, job, arguments, table, tmp_path, request):
    servers.produce("cc_payments", samples.PAYMENT_SCHEMA, samples.payments(100), key="k")
    servers.produce("air_quality", samples.READING_SCHEMA, samples.readings(48))
    if "jdbc" in job:
        request.getfixturevalue("served")
    command = [*cluster[0], "--properties-file", ROOT / "spark-defaults.conf", ROOT / "jobs" / job, *arguments]

    with spark_program("spark-submit", *command, log=(log := tmp_path / "log")) as driver:
        driver.communicate(timeout=600)

    assert driver.returncode == 0, log.read_text()[-3000:]
    stored = servers.cql(f"SELECT * FROM twinspark.{table}")
    if table == "air_quality":
        assert len(stored) == len(
            {(each["date"], each["time"]) for each in samples.readings(48) if "31/02" not in each["date"]}
        )
    else:
        assert sum(row["agg_amount"] for row in stored) == sum(
            each["amount"] for each in servers.records("cc_payments")
        )
