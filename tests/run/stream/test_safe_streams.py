"""With default settings, a stream that knows of a wrong number says so to a scheduler and to a monitor."""

import time
import urllib.request
from dataclasses import replace

import pytest

from support.commands import twinspark, twinspark_json, write_job
from support.mariadb import free_port
from support.payments import MOMENT, counts, decimal, pay, payment, record, totals
from support.servers import eventually
from twinspark import (
    CassandraTable,
    IncompleteError,
    JdbcTable,
    Pipeline,
    Stream,
    Topic,
    run_batch,
    run_stream,
    status,
    steps,
)
from twinspark.errors import PipelineError, TooManyRejectsError

pytestmark = [pytest.mark.usefixtures("spark"), pytest.mark.slow]
SUM = steps.aggregate(by="currency", sum="amount")
KNOWN = steps.check("currency = 'EUR'", "unknown")
WITH_ID = record("payment", id="int", currency="string", amount=decimal(18, 2), at=MOMENT)


def into_table(name, *chosen, **options):
    return Pipeline(name, live=Topic(name), steps=chosen, sinks=[JdbcTable(name)], **options)


def served(servers, name):
    return totals(servers.sql(f"SELECT * FROM {name}"))


def caught_up(stream, read):
    eventually(lambda: stream.wait(0.05) or stream.counts.read == read)


def is_healthy_by_metrics(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        [line] = [each for each in answer.read().decode().splitlines() if each.startswith("twinspark_healthy")]
    return line.endswith(" 1.0")


def test_one_bad_record_is_harmless_and_a_changed_format_stops_the_stream(servers, name):
    pipeline, port = into_table(name, SUM), free_port()
    pay(servers, name, ("EUR", "50"))

    with pytest.raises(TooManyRejectsError, match="--max-rejects"), Stream(pipeline, metrics_port=port) as stream:
        servers.produce_bytes(name, [b"garbage"])
        caught_up(stream, 2)
        eventually(lambda: status(pipeline).counts.get("rejected"))
        assert status(pipeline).healthy and is_healthy_by_metrics(port)

        servers.produce_bytes(name, [b"garbage"] * 2)
        caught_up(stream, 4)
        assert "rejected more" in eventually(lambda: status(pipeline).problems)[0]
        assert not is_healthy_by_metrics(port)

        servers.produce_bytes(name, [b"garbage"] * 20)
        stream.wait(60)

    assert any("has failed" in problem for problem in status(pipeline).problems)
    pay(servers, name, ("EUR", "1"))
    run_stream(pipeline, once=True, max_rejects="100%")
    run_stream(pipeline, once=True)
    assert served(servers, name) == {"EUR": 51}
    assert len(twinspark_json("rejects", name)["rows"]) == 23


def test_a_large_reject_ends_each_run_with_3_until_a_batch_has_passed_it(servers, name, tmp_path):
    chosen = "[steps.check(\"currency = 'EUR'\", 'unknown'), steps.aggregate(by='currency', sum='amount')]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=chosen, sinks=f"[JdbcTable('{name}')]")
    pay(servers, name, *[("EUR", "1")] * 199)
    twinspark("stream", job, "--once")
    pay(servers, name, ("???", "1000000"))

    first = twinspark_json("stream", job, "--once", status=3)

    assert first["rejected_amounts"] == {"amount": "1000000.00"} and "99.98%" in first["problems"][0]
    assert [each["name"] for each in first["warnings"]] == ["rejected-records"]
    twinspark("stream", job, "--once", status=3)
    twinspark("batch", job, "--max-rejects", "1")
    twinspark("stream", job, "--once")


def test_a_write_that_is_not_applied_is_unhealthy_until_the_table_is_adopted(servers, name):
    pipeline = replace(into_table(name, SUM), sinks=[CassandraTable(f"{name}.t")])
    pay(servers, name, ("EUR", "1"), ("USD", "2"))
    with Stream(pipeline) as stream:
        caught_up(stream, 2)
        servers.cql(f"UPDATE {name}.t SET sum_amount = 7 WHERE currency = 'EUR'")
        pay(servers, name, ("EUR", "49"))
        assert "not applied" in eventually(lambda: status(pipeline).problems)[0]

        run_batch(pipeline, adopt=True)
        began = time.monotonic()
        assert stream.wait(5) is False and time.monotonic() - began >= 5  # though it moves to the new baseline
        eventually(lambda: status(pipeline).healthy)

    assert totals(servers.cql(f"SELECT * FROM {name}.t")) == {"EUR": 50, "USD": 2}


def test_a_batch_makes_a_stream_with_no_baseline_healthy_again(servers, name):
    pipeline = into_table(name, KNOWN)
    pay(servers, name, ("EUR", "1"), ("USD", "1"), ("GBP", "1"))
    with pytest.raises(IncompleteError) as incomplete:
        run_stream(pipeline, once=True)
    assert incomplete.value.result.counts.rejected == 2

    run_batch(pipeline, max_rejects=2)

    assert run_stream(pipeline, once=True).problems == []


@pytest.mark.matrix
def test_of_copies_that_differ_the_first_counts_in_both_layers(servers, name):
    def send(*copies):
        servers.produce(name, WITH_ID, [payment("EUR", amount) | {"id": key} for key, amount in copies], partition=0)

    pipeline = into_table(name, steps.deduplicate("id", time="at"), SUM, max_rejects=5)
    send((1, "90"), (1, "100"), (1, "90"), (2, "100"))
    assert run_stream(pipeline, once=True).counts.as_dict() == counts(4, 2, rejected=1, duplicates=1)
    send((2, "900"), (2, "100"))
    assert run_stream(pipeline, once=True).counts.as_dict() == counts(2, 0, rejected=1, duplicates=1)
    assert served(servers, name) == {"EUR": 190}
    assert [row["offset"] for row in twinspark_json("rejects", name)["rows"]] == [1, 4]

    assert totals(run_batch(pipeline).rows) == {"EUR": 190}
    send((1, "5"), (3, "1"))  # the first copy is now in the baseline
    assert run_stream(pipeline, once=True).counts.as_dict() == counts(2, 1, rejected=1)
    assert served(servers, name) == {"EUR": 191}


def test_each_late_record_is_counted(servers, name):
    pipeline = into_table(name, steps.aggregate(by="currency", sum="amount", window="1 day", time="at"))
    pay(servers, name, ("EUR", "1", "2025-01-10 10:00"))
    run_stream(pipeline, once=True)
    pay(servers, name, *[("EUR", "1", "2025-01-02 10:00")] * 50, ("EUR", "1", "2025-01-09 10:00"), partition=0)

    result = run_stream(pipeline, once=True)

    assert result.counts.as_dict() == counts(51, 1, late=50)
    assert sorted(row["sum_amount"] for row in servers.sql(f"SELECT * FROM {name}")) == [1, 1, 50]


def test_a_key_that_does_not_tell_the_groups_apart_is_refused(servers, name):
    pay(servers, name, ("EUR", "1"))
    by_two = steps.sql("SELECT currency, sum(amount) AS total FROM input GROUP BY currency, to_date(at)")
    for chosen in ([by_two], [SUM, steps.upper("currency")]):
        with pytest.raises(PipelineError, match="overwrite each other"):
            Stream(replace(into_table(name, *chosen), sinks=[JdbcTable(name, key="currency")]), dry_run=True)
