"""A stream runs the batches that its rows need, and goes on serving meanwhile."""

import time
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from support.payments import incomplete, pay, totals
from support.servers import eventually
from twinspark import JdbcTable, Pipeline, Stream, Topic, run_batch, run_stream, status, steps
from twinspark.backports import UTC

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]
SUM = steps.aggregate(by="currency", sum="amount")
DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")


def pipeline_of(name, *chosen, **options):
    return Pipeline(
        name, steps=chosen, **{"live": Topic(name), "sinks": [JdbcTable(name)], "repair": "1 second"} | options
    )


def served(servers, name):
    return sorted(row["sum_amount"] for row in servers.sql(f"SELECT * FROM {name}"))


def until(stream, condition):
    eventually(lambda: stream.wait(0.1) or condition())


def test_a_running_stream_mends_a_late_record_a_rate_and_a_truncated_table(servers, name):
    servers.sql(f"CREATE TABLE {name}_rates AS SELECT * FROM (VALUES ('EUR', 100)) t(currency, rate)")
    rates = steps.lookup(JdbcTable(f"{name}_rates"), on="currency", refresh="1 second")
    pay(servers, name, ("EUR", "1", "2025-01-01"), ("EUR", "20", "2025-01-09"), ("USD", "7", "2025-01-09"))
    pipeline = pipeline_of(name, rates, steps.derive("amount", "amount * rate"), DAILY, max_rejects=1)
    run_batch(pipeline)

    with Stream(pipeline) as stream:
        pay(servers, name, ("EUR", "4", "2025-01-01"))
        until(stream, lambda: served(servers, name) == [500, 2000])
        servers.sql(f"UPDATE {name}_rates SET rate = 2; INSERT INTO {name}_rates VALUES ('USD', 1)")
        until(stream, lambda: served(servers, name) == [7, 10, 40])
        until(stream, lambda: stream.result.changes[-1].cause == "a lookup has changed")
        servers.sql(f"TRUNCATE {name}")
        until(stream, lambda: served(servers, name) == [7, 10, 40])
        assert status(pipeline).healthy


def test_a_repair_that_fails_is_unhealthy_and_is_tried_again_while_the_stream_serves(servers, name):
    servers.sql(f"CREATE TABLE {name}_old AS SELECT 'EUR' AS currency, 1.00 AS amount, timestamptz '2025-01-09Z' AS at")
    pay(servers, name, ("EUR", "20", "2025-01-09 10:00"))
    pipeline = pipeline_of(name, SUM, history=JdbcTable(f"{name}_old"), handover="at")

    with Stream(pipeline) as stream:
        with servers.transaction() as blocker:
            blocker.execute(f"LOCK TABLE {name}_old")
            pay(servers, name, ("EUR", "300", "2025-01-01"))
            waiting = "SELECT pid FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
            until(stream, lambda: servers.sql(waiting, f"{name}_old"))
            pay(servers, name, ("EUR", "4000", "2025-01-09 11:00"))
            until(stream, lambda: served(servers, name) == [4021])
            blocker.execute(f"ALTER TABLE {name}_old RENAME TO {name}_away")
        until(stream, lambda: any("a repair has failed" in each for each in status(pipeline).problems))
        servers.sql(f"ALTER TABLE {name}_away RENAME TO {name}_old")
        until(stream, lambda: served(servers, name) == [4321] and status(pipeline).healthy)


def test_with_no_repairs_a_batch_stays_due_until_one_has_run(servers, name):
    pipeline = pipeline_of(name, DAILY, repair=None)
    pay(servers, name, ("EUR", "1", "2025-01-01"), ("EUR", "20", "2025-01-09"))
    run_stream(pipeline, once=True)
    pay(servers, name, ("EUR", "4", "2025-01-01"))

    for _ in range(2):
        assert "a batch is due, as records came late" in incomplete(run_stream, pipeline, once=True).problems[0]
    assert any("due" in each for each in status(pipeline).problems) and served(servers, name) == [1, 20]
    run_batch(pipeline)
    assert run_stream(pipeline, once=True).problems == [] and served(servers, name) == [5, 20]


def test_a_record_from_the_future_counts_once_its_time_has_come(servers, name):
    soon = datetime.now(UTC) + timedelta(seconds=60 + 20)
    pay(servers, name, ("EUR", "1"), ("EUR", "20", soon.replace(tzinfo=None).isoformat()))
    pipeline = pipeline_of(name, steps.deduplicate("amount", time="at"), SUM, lateness="1 minute", max_rejects=1)
    assert run_batch(pipeline).counts.rejected == 1

    time.sleep(max(0, (soon - datetime.now(UTC)).total_seconds() - 60))
    run_stream(pipeline, once=True)

    assert served(servers, name) == [21]


def test_a_cleansing_job_is_mended_only_where_a_batch_adds_no_copies(servers, name):
    pay(servers, name, ("EUR", "1", "2025-01-09"))
    into_a_table = pipeline_of(name, steps.deduplicate("amount", time="at"))
    into_a_topic = replace(into_a_table, name=f"{name}_out", sinks=[Topic(f"{name}_out")])
    for pipeline in (into_a_table, into_a_topic):
        run_stream(pipeline, once=True)
    pay(servers, name, ("USD", "20", "2025-01-01"))

    run_stream(into_a_table, once=True)

    assert totals(servers.sql(f"SELECT * FROM {name}"), total="amount") == {"EUR": 1, "USD": 20}
    assert "late" in incomplete(run_stream, into_a_topic, once=True).problems[0]
    assert len(servers.records(f"{name}_out")) == 1


def test_a_stream_runs_a_batch_before_retention_takes_what_history_has_missed(servers, name, monkeypatch):
    servers.sql(f"CREATE TABLE {name}_old AS SELECT 'EUR' AS currency, 1.00 AS amount, timestamptz '2025-01-09Z' AS at")
    pay(servers, name, ("EUR", "20", "2025-01-09 10:00"), partition=0)
    run_batch(pipeline := pipeline_of(name, SUM, history=JdbcTable(f"{name}_old"), handover="at"))
    pay(servers, name, ("EUR", "300", "2025-01-09 11:00"), partition=0)
    monkeypatch.setattr("twinspark.run.stream.repairs._BETWEEN_BATCHES", timedelta())

    run_stream(pipeline, once=True)
    servers.delete_records(name, before=2)
    run_batch(pipeline)

    assert served(servers, name) == [321]


def test_a_backfill_does_not_hide_a_late_record_from_the_stream(servers, name):
    pay(servers, name, ("EUR", "20", "2025-01-01"), ("EUR", "1", "2025-01-05"), ("EUR", "3", "2025-01-09"))
    run_batch(pipeline := pipeline_of(name, DAILY))
    pay(servers, name, ("EUR", "500", "2025-01-01"))
    run_batch(pipeline, since="2025-01-05", until="2025-01-06")

    run_stream(pipeline, once=True)

    assert served(servers, name) == [1, 3, 520]
