"""`status`, the consumer group, metrics, logs and progress."""

import json
import logging
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from datetime import timedelta

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from prometheus_client.parser import text_string_to_metric_families

from support.commands import QUICK_CONF, ROOT, running, twinspark, twinspark_json, write_job
from support.mariadb import free_port
from support.payments import counts, pay, utc
from support.platforms import program
from support.servers import eventually
from twinspark import Stream
from twinspark.cli.jobs import load_job
from twinspark.model.coverage import micros
from twinspark.model.state_store import Position
from twinspark.model.status import Backlog, problems
from twinspark.spark import progress

NOW = utc("2026-01-10 12:00")
SUM = "[steps.aggregate(by='currency', sum='amount')]"


def ago(**length):
    return NOW - timedelta(**length)


def position(said=NOW, last_micro_batch=NOW, failure=""):
    return Position({}, micros(last_micro_batch), micros(said) if said else 0, failure=failure)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("heard", "backlog", "expected"),
    [
        (position(ago(seconds=19), ago(days=3)), Backlog(0, retention=timedelta(days=7)), []),
        (position(ago(seconds=21)), Backlog(0), ["silent for 21 seconds"]),
        (None, Backlog(5, oldest=ago(days=1)), ["no stream"]),
        (position(None, failure="Cassandra failed"), Backlog(0), ["has failed: Cassandra failed"]),
        (position(NOW, ago(minutes=9)), Backlog(1, oldest=ago(minutes=6)), ["waited for 6 minutes"]),
        (position(NOW, ago(seconds=1)), Backlog(1, oldest=ago(days=400)), []),  # a replayed record with an old stamp
        (
            position(None, ago(days=6)),
            Backlog(1, 0, ago(days=6), timedelta(days=7)),
            ["stopped", "6 days", "in 24 hours"],
        ),
        (position(None), Backlog(0, lost=3), ["stopped", "3 offsets"]),
    ],
)
def test_what_counts_as_unhealthy(heard, backlog, expected):
    found = problems(heard, backlog, timedelta(minutes=5), NOW)

    assert len(found) == len(expected) and all(words in each for words, each in zip(expected, found, strict=True))


def committed(servers, name):
    [request] = servers.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(f"twinspark.{name}")]).values()
    return sum(each.offset for each in request.result().topic_partitions)


def scrape(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {(each.name, each.labels.get("outcome")): each.value for family in families for each in family.samples}


@pytest.mark.usefixtures("spark")
def test_status_the_consumer_group_and_metrics_follow_a_stream(servers, name, tmp_path):
    servers.create_topic(name, retention_ms=str(7 * 86_400_000))
    pay(servers, name, ("EUR", "1"))
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=SUM, sinks=f"[JdbcTable('{name}')]")
    before, port = twinspark_json("status", job, status=1), free_port()
    twinspark("batch", job)

    with Stream(load_job(str(job), None), metrics_port=port):
        pay(servers, name, ("EUR", "2"))
        servers.produce_bytes(name, [b"garbage"])
        eventually(lambda: scrape(port)["twinspark_records_total", "rejected"] and committed(servers, name) == 3)
        eventually(lambda: twinspark_json("status", job)["counts"].get("rejected"))
        during, metrics, table = twinspark_json("status", job), scrape(port), twinspark("status", job)
    pay(servers, name, ("EUR", "4"), ("EUR", "8"))
    after = twinspark_json("status", job, status=1)

    assert (before["running"], before["lag"], before["last_batch"], before["baseline"]) == (False, 1, None, None)
    assert (during["running"], during["lag"], during["last_batch"]["counts"]) == (True, 0, counts(1, 1))
    assert during["baseline"]["has_these_steps"] and "Healthy." in table.stderr
    assert re.search(r"^stream +running$", table.stdout, re.MULTILINE)
    assert (metrics["twinspark_lag_records", None], metrics["twinspark_retention_left_seconds", None]) == (
        0,
        7 * 86_400,
    )
    named_in_alerts = set(re.findall(r"twinspark_\w+", (ROOT / "examples" / "alerts.yml").read_text()))
    assert named_in_alerts <= {metric for metric, _ in metrics}
    assert (after["running"], after["lag"], after["problems"]) == (False, 2, ["the stream has stopped"])


@pytest.mark.slow
def test_a_killed_stream_shows_as_dead_in_20_seconds_and_its_log_is_json(servers, name, tmp_path):
    pay(servers, name, ("EUR", "1"))
    servers.produce_bytes(name, [b"garbage"])
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", sinks=f"[JdbcTable('{name}')]")

    with running("stream", job, "--log-format", "json", *QUICK_CONF, log=(log := tmp_path / "log")) as stream:
        eventually(lambda: stream.poll() is not None or '"read": 2' in log.read_text(), seconds=200)
        assert twinspark_json("status", job)["running"]
        os.killpg(stream.pid, signal.SIGKILL)
    time.sleep(20)

    assert "was killed" in twinspark("status", job, status=1).stderr
    assert {json.loads(line)["level"] for line in log.read_text().splitlines()} == {"info", "warning"}


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_status_tells_why_a_stream_failed_and_of_a_batch_that_leaves_no_baseline(servers, name, tmp_path):
    pay(servers, name, ("EUR", "1"))
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", sinks=f"[JdbcTable('{name}')]")
    twinspark("batch", job)
    servers.produce_bytes(name, [b"garbage"])

    twinspark("stream", job, "--once", "--max-rejects", 0, status=1)

    found = twinspark_json("status", job, status=1)
    assert found["problems"][0].startswith("the stream has failed: the stream has lately rejected more than")
    assert (found["lag"], found["last_batch"]["counts"], found["baseline"]) == (2, counts(1, 1), None)


@pytest.mark.deploy
def test_the_alert_rules_fire_as_meant():
    for arguments in (["check", "rules", "examples/alerts.yml"], ["test", "rules", "tests/alerts_test.yml"]):
        done = subprocess.run([program("usr/bin/promtool"), *arguments], cwd=ROOT, capture_output=True, text=True)
        assert "SUCCESS" in done.stdout, done.stdout + done.stderr


def test_long_work_says_how_far_it_has_got(spark, caplog, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_WORDS", 0.1)
    slow = spark.range(0, 12, 1, 12).selectExpr("reflect('java.lang.Thread', 'sleep', 300L)")

    with caplog.at_level(logging.INFO, "twinspark"), progress.working_on("Reading"):
        slow.collect()

    assert any(
        re.fullmatch(r"Reading: \d+ s so far, \d+ of 12 tasks, about \d+ s left", each) for each in caplog.messages
    )


@pytest.mark.quick
def test_an_error_as_json(tmp_path):
    (job := tmp_path / "job.py").write_text("")

    line = json.loads(twinspark("batch", job, "--log-format", "json", status=1).stderr)

    assert (line["level"], line["error"]) == ("error", "PipelineError")


@pytest.mark.quick
def test_bash_completes_a_command():
    script = """eval "$(twinspark completion bash)"; COMP_WORDS=(twinspark stat); COMP_CWORD=1
                _twinspark_completion twinspark; echo "${COMPREPLY[@]}" """
    path = f"{sys.prefix}/bin:{os.environ['PATH']}"

    assert (
        subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True).stdout
        == b"status\n"
    )
