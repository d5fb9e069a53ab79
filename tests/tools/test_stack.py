import json
import os
import subprocess
import sys

import psutil
import pytest

from support.commands import in_own_process, twinspark, twinspark_json
from support.payments import pay
from support.servers import Servers, eventually
from twinspark.config.home import ServerRecord


@pytest.fixture
def other_home(servers, tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    monkeypatch.setenv("TWINSPARK_HOME", str(tmp_path / "a home"))
    yield tmp_path
    twinspark("stack", "down")


@pytest.mark.slow
def test_data_survives_a_kill_and_a_restart_in_a_home_of_its_own(servers, other_home, name):
    services = ["kafka", "registry", "postgres"]
    twinspark("stack", "up", *services)
    addresses = twinspark_json("stack", "status")
    assert list(addresses) == ["kafka", "registry", "jdbc"] and not set(addresses.values()) & set(
        servers.addresses.values()
    )
    own = Servers(addresses)
    own.sql("CREATE TABLE kept AS SELECT 7 AS n")
    pay(own, name, ("EUR", "1"))
    processes = [ServerRecord.read(service).process() for service in services]
    twinspark("stack", "up", *services)
    assert [ServerRecord.read(service).process() for service in services] == processes

    twinspark("stack", "down", "postgres")
    for process in processes[:2]:
        process.kill()
    eventually(lambda: twinspark_json("stack", "status") == {})
    twinspark("stack", "up", *services)

    assert twinspark_json("stack", "status") == addresses
    assert [record["currency"] for record in Servers(addresses).records(name)] == ["EUR"]
    assert own.sql("SELECT * FROM kept") == [{"n": 7}]
    assert other_home.stat().st_mode & 0o777 == 0o700


@pytest.mark.quick
def test_every_server_listens_on_loopback_only(servers):
    for service in ("kafka", "registry", "cassandra", "postgres"):
        sockets = ServerRecord.read(service).process().net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.quick
def test_a_failed_start_shows_the_end_of_the_log(other_home):
    (other_home / "a home" / "stack" / "postgres" / "data").mkdir(parents=True)

    assert "postgresql.conf" in twinspark("stack", "up", "postgres", status=1).stderr


@pytest.mark.quick
def test_down_spares_a_process_that_reuses_a_servers_id(other_home):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        ServerRecord.save("kafka", stranger.pid, [1, 2], "127.0.0.1:1")
        record = other_home / "a home" / "stack" / "kafka" / "server.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"started_after_boot": 0}))

        twinspark("stack", "down")

        assert stranger.poll() is None
        stranger.kill()


@pytest.mark.quick
def test_a_missing_java_says_what_to_install(other_home, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(other_home))
    monkeypatch.setattr("twinspark.spark.java.installed_javas", list)

    assert "openjdk-17-jdk" in twinspark("stack", "up", "kafka", status=1).stderr


@pytest.mark.quick
@pytest.mark.parametrize("arguments", [["--help"], ["stack", "status"], ["aggregate", "--help"]])
def test_help_and_status_never_import_pyspark(arguments):
    imports = in_own_process(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr

    assert "click" in imports and "pyspark" not in imports
