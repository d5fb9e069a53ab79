"""Each line of the table "Who wins a row", for Cassandra and PostgreSQL at once."""

import shutil
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from support.payments import incomplete, pay, totals, utc
from twinspark import CassandraTable, JdbcTable, Pipeline, Topic, run_batch, run_stream, steps
from twinspark.backports import UTC
from twinspark.errors import PipelineError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]
SUM = steps.aggregate(by="currency", sum="amount")
DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")


class Tables:
    def __init__(self, servers, name):
        self.servers, self.name = servers, name
        servers.cql("SELECT * FROM system.local")  # creates the keyspace
        servers.sql(f"CREATE TABLE {name}_history (currency text, amount numeric(18,2), at timestamptz)")

    def pipeline(self, *chosen, key=(), with_history=False):
        sinks = [CassandraTable(f"tests.{self.name}", key=key), JdbcTable(self.name, key=key)]
        history = JdbcTable(f"{self.name}_history") if with_history else None
        return Pipeline(self.name, history=history, live=Topic(self.name), steps=chosen, sinks=sinks)

    def add_history(self, *payments):
        for currency, amount, at in payments:
            self.servers.sql(f"INSERT INTO {self.name}_history VALUES (%s, %s, %s)", currency, amount, utc(at))

    def pay(self, *payments):
        pay(self.servers, self.name, *payments)

    def execute(self, statement):
        self.servers.cql(statement.format(f"tests.{self.name}"))
        self.servers.sql(statement.format(self.name))

    def values(self, column):
        in_cassandra = [row[column] for row in self.servers.cql(f"SELECT * FROM tests.{self.name}")]
        in_postgres = [row[column] for row in self.servers.sql(f"SELECT * FROM {self.name}")]
        assert sorted(in_cassandra, key=str) == sorted(in_postgres, key=str)
        return sorted(in_cassandra, key=lambda value: value or 0)


@pytest.fixture
def tables(servers, name):
    return Tables(servers, name)


def stream_once(pipeline, **options):
    return run_stream(pipeline, once=True, **options)


BOTH_ORDERS = pytest.mark.parametrize(
    "runs", [(run_batch, stream_once), (stream_once, run_batch)], ids=["batch first", "stream first"]
)


@BOTH_ORDERS
def test_the_batchs_cleansed_row_wins_whole(tables, runs):
    tables.add_history(("EUR", None, "2025-01-01"), ("USD", "6.00", "2025-01-01"))
    tables.pay(("EUR", "5.00"), ("USD", "5.00"))
    for run in runs:
        run(tables.pipeline(key="currency", with_history=True))

    assert tables.values("amount") == [None, 6]


@BOTH_ORDERS
def test_history_wins_the_records_that_it_has_and_the_topic_adds_the_rest(tables, runs):
    tables.add_history(
        ("EUR", "1", "2025-01-01 18:00"), ("EUR", "2", "2025-01-02 12:00"), ("EUR", "3", "2025-01-03 06:00")
    )
    tables.pay(("EUR", "10", "2025-01-01 09:00"), ("EUR", "20", "2025-01-02 12:00"), ("EUR", "30", "2025-01-03 09:00"))
    for run in runs:
        run(tables.pipeline(DAILY, with_history=True))

    assert tables.values("sum_amount") == [2, 1 + 10, 3 + 30]


def test_a_mean_from_a_cut_day_goes_to_the_stream_and_a_measured_value_to_the_batch(tables):
    tables.add_history(("EUR", "1", "2025-01-01 09:00"), ("EUR", None, "2025-01-01 10:00"))
    tables.pay(("EUR", "10", "2025-01-01 09:00"), ("EUR", None, "2025-01-01 10:00"), ("EUR", "30", "2025-01-01 11:00"))
    pipeline = tables.pipeline(steps.fill_mean("amount", time="at"), key="at", with_history=True)
    stream_once(pipeline)
    run_batch(pipeline)

    assert tables.values("amount") == [1, 20, 30]


def test_the_later_run_of_one_layer_wins_whole(tables):
    pipeline = tables.pipeline(steps.derive("n", "CAST(10 - amount AS INT)"), key="currency", with_history=True)
    tables.add_history(("EUR", "9", "2025-01-01"))
    run_batch(pipeline)
    tables.servers.sql(f"UPDATE {tables.name}_history SET amount = 4, at = NULL")
    run_batch(pipeline)

    assert (tables.values("amount"), tables.values("n"), tables.values("at")) == ([4], [6], [None])


@pytest.mark.parametrize("total", [SUM, DAILY], ids=["all time", "open window"])
def test_a_growing_total_is_never_frozen(tables, total):
    tables.pay(("EUR", "100"))
    run_batch(tables.pipeline(total))
    tables.pay(("EUR", "5"))
    stream_once(tables.pipeline(total))

    assert tables.values("sum_amount") == [105]


def test_a_time_in_the_future_does_not_close_an_ad_hoc_batchs_open_window(tables):
    tables.pay(("EUR", "100"), ("EUR", "1", "2099-01-01"))
    run_batch(replace(tables.pipeline(DAILY), history=Topic(tables.name), live=None))
    tables.pay(("EUR", "5"))
    stream_once(tables.pipeline(DAILY))

    assert tables.values("sum_amount") == [1, 105]


@pytest.mark.parametrize("cut", ["retention", "since"])
def test_a_late_record_does_not_make_a_window_that_was_cut_look_whole(tables, cut):
    now = datetime.now(UTC).replace(hour=0)
    # Each is (its hour, and the hour at which it arrived), from six days ago.
    for at, arrived in [(9, 9), (15, 15), (-72, 16), (60, 60), (140, 140)]:
        at, arrived = (now + timedelta(days=-6, hours=hours) for hours in (at, arrived))
        stamp = int(arrived.timestamp() * 1000)
        pay(tables.servers, tables.name, ("EUR", "1", at.isoformat()), partition=0, timestamp=stamp)
    stream_once(tables.pipeline(DAILY))
    history = Topic(tables.name, since=now + timedelta(days=-6, hours=12) if cut == "since" else None)
    if cut == "retention":
        tables.servers.delete_records(tables.name, before=1)
    run_batch(
        replace(tables.pipeline(steps.derive("amount", "CAST(amount * 10 AS DECIMAL(18,2))"), DAILY), history=history)
    )

    days = tables.servers.sql(f"SELECT sum_amount FROM {tables.name} ORDER BY window_start")
    assert [day["sum_amount"] for day in days[1:3]] == [
        2,
        10,
    ]  # the cut day is the stream's, and a whole one the batch's


def test_a_slow_batch_does_not_undo_a_later_payment(tables):
    tables.pay(("EUR", "100"))
    overtaken = []

    def let_the_stream_overtake(frame):  # planning comes after the batch has cut its input
        if not overtaken:
            tables.pay(("EUR", "5"))
            overtaken.append(stream_once(tables.pipeline(SUM)))
        return frame

    slow = run_batch(tables.pipeline(let_the_stream_overtake, SUM))

    assert totals(slow.rows) == {"EUR": 100}
    assert tables.values("sum_amount") == [105]


def test_a_replayed_micro_batch_changes_nothing(tables, tmp_path):
    pipeline = replace(tables.pipeline(SUM), sinks=[*tables.pipeline().sinks, Topic(f"{tables.name}_out")])
    tables.pay(("EUR", "10"))
    stream_once(pipeline, checkpoint=str(tmp_path))
    shutil.rmtree(tmp_path / "spark" / "commits")  # as after a kill between the sinks and the commit
    stream_once(pipeline, checkpoint=str(tmp_path))

    assert tables.values("sum_amount") == [10]
    first, replayed = tables.servers.messages(f"{tables.name}_out")
    assert (first.key(), first.value(), first.headers()) == (replayed.key(), replayed.value(), replayed.headers())


def test_an_operators_change_shows_at_once_and_the_next_batch_overwrites_it(tables):
    tables.pay(("EUR", "1"), ("USD", "2"))
    run_batch(tables.pipeline(key="currency"))
    tables.execute("UPDATE {} SET amount = 7 WHERE currency = 'EUR'")
    tables.execute("DELETE FROM {} WHERE currency = 'USD'")
    assert tables.values("amount") == [7]

    run_batch(tables.pipeline(key="currency"))
    assert tables.values("amount") == [1, 2]


def test_an_edited_total_in_cassandra_ends_each_run_with_3_until_it_is_adopted(tables):
    tables.pay(("EUR", "1"))
    run_batch(tables.pipeline(SUM))
    tables.execute("UPDATE {} SET sum_amount = 7 WHERE currency = 'EUR'")

    for run in (stream_once, run_batch):
        assert [each.not_applied for each in incomplete(run, tables.pipeline(SUM)).writes] == [1, 0]
    run_batch(tables.pipeline(SUM), adopt=True)
    stream_once(tables.pipeline(SUM))
    assert tables.values("sum_amount") == [1]


def test_a_total_that_cannot_outrank_a_batchs_rows_is_incomplete_until_it_adopts_them(tables):
    tables.pay(("EUR", "1"))
    run_batch(tables.pipeline(key="currency"))
    tables.pay(("EUR", "2"))
    total = tables.pipeline(steps.aggregate(by="currency", sum="amount:amount"))

    assert len(incomplete(run_batch, total).problems) == 2
    run_batch(total, adopt=True)
    assert tables.values("amount") == [3]


def test_an_all_time_total_from_two_sources_needs_a_handover(tables):
    tables.pay(("EUR", "1"))
    for run in (run_batch, stream_once):
        with pytest.raises(PipelineError, match="handover="):
            run(tables.pipeline(SUM, with_history=True))
    with pytest.raises(PipelineError, match="handover="):
        run_batch(replace(tables.pipeline(SUM), history=Topic(tables.name, until="2025-06-01")))
