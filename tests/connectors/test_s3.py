"""Files and checkpoints on S3, as SeaweedFS offers it. The commands run on Java 21."""

import json
import os
import signal
import subprocess
from decimal import Decimal

import pyarrow
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet
import pytest

from support.commands import QUICK_CONF, in_own_process, running, write_job
from support.mariadb import free_port
from support.payments import pay, totals, utc
from support.platforms import program
from support.servers import eventually
from twinspark import Settings
from twinspark.spark.jars import jars

pytestmark = pytest.mark.deploy
SECRET = "s3cret-of-the-bucket"


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """pyarrow's view of it. twinspark finds it through its settings file."""
    folder, port = tmp_path / "weed", free_port()
    folder.mkdir()
    user = {"name": "etl", "credentials": [{"accessKey": "etl", "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [program("bin/weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-s3.config=users.json", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
    command += [f"-{role}.port{kind}={free_port()}" for role in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command += ["-master.volumeSizeLimitMB=64", "-master.telemetry=false"]
    (config := tmp_path / "twinspark.toml").write_text(
        f"""[spark.spark.hadoop.fs.s3a]
        "endpoint" = "http://127.0.0.1:{port}"
        "endpoint.region" = "us-east-1"
        "path.style.access" = true
        "aws.credentials.provider" = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
        "access.key" = "etl"
        "secret.key" = "{SECRET}"
        """
    )
    monkeypatch.setenv("TWINSPARK_CONFIG", str(config))
    # Fetched with the system's Java, since only that one trusts the CA of a company's proxy.
    jars(Settings(), {"spark.hadoop.fs.s3a.endpoint": ""})
    monkeypatch.setenv("JAVA_HOME", str(program("lib/jvm")))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            eventually(lambda: server.poll() is not None or "Start Seaweed S3 API" in (folder / "log").read_text())
            assert server.poll() is None, (folder / "log").read_text()[-2000:]
            place = {"endpoint_override": f"http://127.0.0.1:{port}", "region": "us-east-1"}
            files = pyarrow.fs.S3FileSystem(access_key="etl", secret_key=SECRET, allow_bucket_creation=True, **place)
            files.create_dir("lake")
            yield files
        finally:
            server.kill()


def test_history_sink_and_checkpoint_through_a_kill(servers, s3, name, tmp_path):
    history = {"currency": ["EUR", "EUR"], "amount": [Decimal("1.25"), Decimal("2.00")]}
    history["at"] = [utc("2024-01-01"), utc("2025-01-01 10:00")]
    pyarrow.parquet.write_table(pyarrow.table(history), "lake/history/a.parquet", filesystem=s3)
    pay(servers, name, ("EUR", "2.00"), ("USD", "4", "2025-01-01 11:00"))
    job = write_job(
        tmp_path,
        name=repr(name),
        history="Files('s3a://lake/history')",
        live=f"Topic('{name}')",
        handover="'at'",
        steps="[steps.aggregate(by='currency', sum='amount')]",
        sinks="[Files('s3a://lake/totals')]",
    )
    stream = ["stream", job, "--checkpoint", "s3a://lake/checkpoint", *QUICK_CONF]

    def served():
        return totals(pyarrow.dataset.dataset("lake/totals", filesystem=s3).to_table().to_pylist())

    with running(*stream, log=(log := tmp_path / "log")) as first:
        eventually(lambda: first.poll() is not None or '"lag": 0' in log.read_text(), seconds=400)
        assert first.poll() is None, log.read_text()
        second = in_own_process(*stream, status=1)
        pay(servers, name, ("EUR", "8", "2025-01-01 12:00"))
        eventually(lambda: served()["EUR"] == Decimal("11.25"))
        os.killpg(first.pid, signal.SIGKILL)
    pay(servers, name, ("USD", "16", "2025-01-01 13:00"))
    resumed = in_own_process(*stream, "--once", "--format", "json")

    assert "another stream is already running" in second.stderr
    assert served() == {"EUR": Decimal("11.25"), "USD": 20}
    assert json.loads(resumed.stdout)["counts"]["read"] <= 3  # only the last micro-batch may be repeated
    assert SECRET not in log.read_text() + second.stderr + resumed.stderr


def test_segments_keep_a_purged_day(servers, s3, name, tmp_path, monkeypatch):
    def store(day, amount):
        rows = {"currency": ["EUR"], "amount": [Decimal(amount)], "at": [utc(f"2025-01-0{day}")]}
        pyarrow.parquet.write_table(pyarrow.table(rows), f"lake/history/{day}.parquet", filesystem=s3)

    for day in (1, 2, 3):
        store(day, "100")
    places = {"history": "Files('s3a://lake/history')", "sinks": f"[JdbcTable('{name}')]", "handover": "'at'"}
    job = write_job(tmp_path, name=repr(name), steps="[steps.aggregate(by='currency', sum='amount')]", **places)
    monkeypatch.setenv("TWINSPARK_STATE", "s3a://lake/state")
    in_own_process("batch", job, *QUICK_CONF)
    s3.delete_file("lake/history/1.parquet")
    store(2, "105")

    second = json.loads(in_own_process("batch", job, *QUICK_CONF, "--format", "json").stdout)

    assert (second["counts"]["read"], totals(servers.sql(f"SELECT * FROM {name}"))) == (1, {"EUR": 305})
    assert s3.get_file_info(f"lake/state/{name}").type == pyarrow.fs.FileType.Directory
