"""`twinspark submit` on Hadoop's mini cluster, with secured servers."""

import base64
import json
import os
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.commands import QUICK_CONF, QUICK_JVM, in_own_process, running, twinspark, write_job
from support.guarded import PASSWORD
from support.payments import pay, totals
from support.servers import eventually
from twinspark.config.home import home, secret_file
from twinspark.spark.artifacts import Bundle
from twinspark.spark.versions.installed import shipped_version, spark_home

pytestmark = pytest.mark.deploy


class Yarn:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process

    def containers(self):
        """The command line of each."""
        found = {each: each.as_dict(["cmdline"], ad_value=[])["cmdline"] for each in self.process.children(True)}
        return {each: " ".join(words or []) for each, words in found.items()}

    def everything_logged(self):
        files = (each for name in ("stdout", "stderr", "launch_container.sh") for each in self.folder.rglob(name))
        return "".join(each.read_text(errors="replace") for each in files)


@pytest.fixture(scope="module")
def yarn(tmp_path_factory):
    folder, hadoop = tmp_path_factory.mktemp("yarn"), shipped_version("hadoop-client-api")
    (folder / "conf").mkdir()
    needed = (f"org.apache.hadoop:hadoop-client-minicluster:{hadoop}", "org.mockito:mockito-core:4.11.0")
    needed += (
        "junit:junit:4.13.2",
        "org.junit.jupiter:junit-jupiter-api:5.10.2",
        "org.bouncycastle:bcpkix-jdk18on:1.78.1",
    )
    jars = [
        *Bundle("minicluster", needed).fetch(),
        *spark_home().glob("jars/*log4j*"),
        *spark_home().glob("jars/slf4j*"),
    ]
    command = ["java", "-Xmx1g", *QUICK_JVM.split(), "--add-opens=java.base/java.lang=ALL-UNNAMED"]
    command += [
        "-cp",
        os.pathsep.join(map(str, jars)),
        Path(__file__).parents[1] / "support" / "MiniCluster.java",
        folder,
    ]
    # A node has a plain Python, and none of twinspark's packages or variables.
    environment = {"PATH": f"{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin", "LANG": "C.UTF-8"}
    environment["JAVA_HOME"] = str(Path(os.path.realpath("/usr/bin/java")).parent.parent)
    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        cluster = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
        try:
            assert "ready\n" in cluster.stdout, (folder / "log").read_text()[-3000:]
            patch.setenv("HADOOP_CONF_DIR", str(folder / "conf"))
            patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
            yield Yarn(folder, cluster)
        finally:
            for each in [*cluster.children(recursive=True), cluster]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


class Submitted:
    """A job over secured servers, with a module of its own beside it."""

    def __init__(self, guarded, servers, name, folder):
        self.guarded, self.servers, self.name, self.log = guarded, servers, name, folder / "log"
        (folder / "house_rules.py").write_text("def positive(frame):\n    return frame.where('amount > 0')\n")
        self.job = write_job(
            folder,
            name=repr(name),
            live=f"Topic('{name}')",
            steps="[positive, steps.aggregate(by='currency', sum='amount')]",
            sinks=f"[Topic('{name}_out'), JdbcTable('{name}')]",
        )
        self.job.write_text("from house_rules import positive\n" + self.job.read_text())
        conf = {"spark.yarn.jars": f"local:{spark_home()}/jars/*", "spark.sql.shuffle.partitions": 2}
        conf |= {f"spark.{side}.extraJavaOptions": QUICK_JVM for side in ("driver", "executor", "yarn.am")}
        conf |= {f"spark.{side}.SPARK_LOCAL_IP": "127.0.0.1" for side in ("executorEnv", "yarn.appMasterEnv")}
        self.options = ["--master", "yarn", "--num-executors", 2, *(f"--conf={n}={v}" for n, v in conf.items())]
        self.options += ["--config", guarded.config(), "--jdbc", servers.addresses["jdbc"]]

    def served(self):
        exists = self.servers.sql("SELECT to_regclass(%s) AS found", self.name)[0]["found"]
        return totals(self.servers.sql(f"SELECT * FROM {self.name}") if exists else [])

    def pay(self, *payments):
        pay(self.guarded.servers, self.name, *payments)

    def running(self, *arguments):
        return running("submit", self.job, *arguments, *self.options, log=self.log)

    def shows_no_secret_in(self, *texts):
        secrets = ("s3cret", base64.b64encode(f"ada:{PASSWORD}".encode()).decode(), secret_file("postgres").read_text())
        return not any(secret in text for secret in secrets for text in (*texts, self.log.read_text()))


@pytest.fixture
def submitted(guarded, servers, name, tmp_path):
    return Submitted(guarded, servers, name, tmp_path)


def test_a_batch_from_a_bundle_in_cluster_mode_and_its_stream_in_client_mode(yarn, submitted, tmp_path, monkeypatch):
    submitted.pay(("EUR", "1.50"), ("EUR", "-9"), ("USD", "2"))
    twinspark("bundle", submitted.job, "--to", tmp_path / "bundle")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("TWINSPARK_MAVEN_MIRROR", (tmp_path / "empty").as_uri())
    # The script runs on a plain Python too.
    plain = os.environ | {"SPARK_HOME": str(spark_home()), "PYSPARK_DRIVER_PYTHON": f"{sys.base_prefix}/bin/python3"}
    command = [
        tmp_path / "bundle" / "twinspark",
        "submit",
        submitted.job,
        "--deploy-mode",
        "cluster",
        *submitted.options,
    ]

    with submitted.log.open("w") as log:
        status = subprocess.run(list(map(str, command)), env=plain, stdout=log, stderr=log, timeout=600).returncode

    assert status == 0, submitted.log.read_text()[-2000:] + yarn.everything_logged()[-3000:]
    assert (
        submitted.served()
        == totals(submitted.guarded.servers.records(f"{submitted.name}_out"))
        == {"EUR": 1.5, "USD": 2}
    )

    submitted.pay(("USD", "3"))
    checkpoint = f"hdfs:///checkpoints/{submitted.name}"
    with submitted.running("stream", "--once", "--checkpoint", checkpoint, "--bundle", tmp_path / "bundle") as client:
        assert client.wait(600) == 0, submitted.log.read_text()[-3000:]
    assert submitted.served() == {"EUR": 1.5, "USD": 5}
    assert submitted.shows_no_secret_in(yarn.everything_logged())


def test_a_stream_in_cluster_mode_outlives_its_driver_and_shows_no_secret(yarn, submitted):
    submitted.pay(("EUR", "100"))
    checkpoint = f"hdfs:///checkpoints/{submitted.name}"
    anew = ["--rebuild", "--start", "latest", "--allow-partial"]

    with submitted.running("stream", *anew, "--deploy-mode", "cluster", "--checkpoint", checkpoint) as client:
        eventually(lambda: client.poll() is not None or "Streaming " in yarn.everything_logged(), seconds=400)
        submitted.pay(("EUR", "1"))
        eventually(lambda: client.poll() is not None or submitted.served() == {"EUR": 1}, seconds=400)
        assert client.poll() is None, submitted.log.read_text()[-2000:] + yarn.everything_logged()[-3000:]
        containers = yarn.containers()
        assert len([line for line in containers.values() if "ExecutorBackend" in line and "bash" not in line]) == 2
        ours = [" ".join(each.cmdline()) for each in psutil.Process(client.pid).children(recursive=True)]
        [driver] = (each for each, line in containers.items() if "ApplicationMaster" in line and "bash" not in line)
        pages = list(ui_pages(driver))
        assert "spark.sql.ansi.enabled" in "".join(pages) and "decoded" in "".join(pages)
        assert '["spark.network.crypto.enabled", "true"]' in "".join(pages)
        for each in [*driver.children(recursive=True), driver]:
            each.kill()
        submitted.pay(("EUR", "2"))
        eventually(lambda: client.poll() is not None or submitted.served() == {"EUR": 3}, seconds=400)

    assert submitted.served() == {"EUR": 3}, yarn.everything_logged()[-3000:]
    assert submitted.shows_no_secret_in(*containers.values(), *ours, *pages, yarn.everything_logged())


def test_segments_on_hdfs_keep_a_purged_day(yarn, servers, name, tmp_path):
    days = "SELECT 'EUR' AS currency, 100 AS amount, date '2025-01-01' + n AS at FROM generate_series(0, 2) n"
    servers.sql(f"CREATE TABLE {name}_history AS {days}")
    places = {"history": f"JdbcTable('{name}_history')", "sinks": f"[JdbcTable('{name}')]", "handover": "'at'"}
    job = write_job(tmp_path, name=repr(name), steps="[steps.aggregate(by='currency', sum='amount')]", **places)
    (config := tmp_path / "twinspark.toml").write_text('state = "hdfs:///state"')
    batch = ["batch", job, "--config", config, *QUICK_CONF, "--format", "json"]
    in_own_process(*batch)
    servers.sql(f"DELETE FROM {name}_history WHERE at = '2025-01-01'")
    servers.sql(f"UPDATE {name}_history SET amount = 105 WHERE at = '2025-01-02'")

    second = json.loads(in_own_process(*batch).stdout)

    assert (second["counts"]["read"], totals(servers.sql(f"SELECT * FROM {name}"))) == (1, {"EUR": 305})
    assert not (home() / "state" / name).exists()


def ui_pages(driver):
    """Spark's settings and plans, through YARN's proxy."""
    application = driver.environ()["APPLICATION_WEB_PROXY_BASE"]
    conf = Path(os.environ["HADOOP_CONF_DIR"], "yarn-site.xml").read_text()
    proxy = conf.split("<name>yarn.resourcemanager.webapp.address</name><value>")[1].partition("<")[0]
    for page in ("environment", "sql?length=200"):
        url = f"http://{proxy}{application}/api/v1/applications/{application.split('/')[-1]}/1/{page}"
        with urllib.request.urlopen(url) as answer:
            yield json.dumps(json.load(answer))


def test_what_cannot_work_on_a_cluster_is_refused_at_once(tmp_path):
    job = write_job(tmp_path, name="'a'", live="Topic('a')")

    assert "needs a checkpoint" in twinspark("submit", job, "stream", "--master", "yarn", status=2).stderr
    assert "No such option" in twinspark("submit", job, "--once", "--master", "yarn", status=2).stderr
    assert "is no bundle" in twinspark("submit", job, "--bundle", tmp_path, status=1).stderr
