import base64
import gc
import sys
import weakref
from dataclasses import replace
from decimal import Decimal

import pytest
from confluent_kafka.admin import NewPartitions
from pyspark.sql import functions as F

from support.commands import twinspark_json
from support.payments import MOMENT, counts, decimal, incomplete, pay, record, totals, utc
from support.servers import eventually
from twinspark import JdbcTable, Pipeline, Rejects, Stream, Topic, run_batch, run_stream, steps
from twinspark.errors import CheckpointError, DataError, PartialDataError, PipelineError

pytestmark = pytest.mark.usefixtures("spark")
SUM = steps.aggregate(by="currency", sum="amount")
DEDUPLICATE = steps.deduplicate("amount", time="at")


def into_table(name, *chosen, key=(), **options):
    return Pipeline(name, live=Topic(name), steps=chosen, sinks=[JdbcTable(name, key=key)], **options)


def caught_up(stream, read):
    eventually(lambda: stream.wait(0.05) or stream.counts.read == read)


@pytest.mark.matrix
def test_once_takes_only_what_is_new_and_a_bad_record_never_stops_it(servers, name):
    command = ["aggregate", name, "--by", "currency", "--sum", "amount", "--to", f"jdbc:{name}", "--stream", "--once"]
    pay(servers, name, ("EUR", "1.00"), ("USD", "2.00"))
    assert totals(twinspark_json(*command)["rows"]) == {"EUR": 1, "USD": 2}

    pay(servers, name, ("EUR", "10.00"))
    servers.produce_bytes(name, [b"garbage", None])
    assert twinspark_json(*command)["counts"] == counts(3, 1, rejected=1, tombstones=1)
    assert twinspark_json(*command)["counts"] == counts(0, 0)
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 11, "USD": 2}
    assert len(twinspark_json("rejects", name)["rows"]) == 1


@pytest.mark.slow
def test_a_new_schema_version_and_a_new_partition_need_no_restart(servers, name):
    pay(servers, name, ("EUR", "1.00"))
    wider = record("payment", note="string", amount=decimal(20, 4), currency="string", at=MOMENT)
    newer = {"note": "", "amount": Decimal("2.5"), "currency": "EUR", "at": utc("2025-01-01")}

    with Stream(into_table(name, SUM)) as stream:
        caught_up(stream, 1)
        servers.admin.create_partitions([NewPartitions(name, 3)])[name].result()
        eventually(lambda: len(servers.admin.list_topics(name).topics[name].partitions) == 3)
        servers.produce(name, wider, [newer], partition=2)
        caught_up(stream, 2)
        assert stream.progress.lag == 0
    servers.produce(name, wider, [newer])
    run_stream(into_table(name, SUM), once=True)  # nor is it a change that a checkpoint refuses

    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 6}


@pytest.mark.slow
def test_a_reading_shows_at_once_and_its_filled_value_follows_the_mean(servers, name):
    fill = into_table(name, steps.fill_mean("amount", time="at", sentinel=-200), steps.drop_incomplete(), key="at")
    seen = []
    pay(servers, name)
    with Stream(fill) as stream:
        for read, (hour, amount) in enumerate([(9, "10"), (10, "-200"), (11, "30")], 1):
            pay(servers, name, ("EUR", amount, f"2025-01-01 {hour:02}:00"))
            caught_up(stream, read)
            seen.append([row["amount"] for row in servers.sql(f"SELECT amount FROM {name} ORDER BY at")])

    assert seen == [[10], [10, 10], [10, 20, 30]]
    unwritten = replace(fill, name=f"{name}_whole", sinks=[])
    for at_once in (run_batch(unwritten), run_stream(unwritten, once=True)):
        assert sorted(row["amount"] for row in at_once.rows) == [10, 20, 30]


@pytest.mark.slow
def test_a_window_with_more_rows_than_a_stream_holds_is_named(servers, name, monkeypatch):
    monkeypatch.setattr("twinspark.steps.fill.MAX_ROWS_IN_WINDOW", 2)
    pay(servers, name, *[("EUR", "1", "2025-01-01")] * 2, *[("EUR", "1", "2025-01-02")] * 3)

    with pytest.raises(DataError, match=r"2025-01-02.* more than 2 rows.\nUse a shorter window"):
        run_stream(Pipeline(name, live=Topic(name), steps=[steps.fill_mean("amount", time="at")]), once=True)


@pytest.mark.slow
@pytest.mark.matrix
def test_a_total_that_outgrows_its_type_in_a_later_micro_batch_fails_and_is_never_null(servers, name):
    largest = Decimal("9" * 20)
    pipeline = into_table(name, steps.aggregate(sum="amount"))
    servers.produce(name, record("big", amount=decimal(38, 18)), [{"amount": largest}])
    with Stream(pipeline) as stream:
        caught_up(stream, 1)
        servers.produce(name, record("big", amount=decimal(38, 18)), [{"amount": largest}])
        with pytest.raises(DataError, match="overflows"):
            caught_up(stream, 2)

    assert totals(servers.sql(f"SELECT * FROM {name}"), key="scope") == {"all": largest}


@pytest.mark.slow
@pytest.mark.matrix
def test_the_future_is_rejected_the_late_are_counted_and_state_stays_bounded(servers, name, caplog):
    pipeline = into_table(name, DEDUPLICATE, key="amount", lateness="1 hour", max_rejects=1)
    arrivals = [
        [("1", "2025-01-01 10:00"), ("1", "2025-01-01 10:00")],
        [("2", "2099-01-01 10:00")],
        [("3", "2025-01-01 10:01")],
        [("4", "2025-01-05 10:00")],
        [("5", "2025-01-01 10:02")],
    ]
    pay(servers, name)
    read = 0
    with Stream(pipeline) as stream:
        for payments in arrivals:
            pay(servers, name, *(("EUR", *each) for each in payments))
            caught_up(stream, read := read + len(payments))
            stream.query.processAllAvailable()
        states = stream.query.lastProgress["stateOperators"]

    def stored():
        return sorted(row["amount"] for row in servers.sql(f"SELECT amount FROM {name}"))

    assert stream.result.counts.as_dict() == counts(6, 3, duplicates=1, rejected=1, late=1)
    assert "1 record came more than 1 hour late" in caplog.text
    assert (stored(), [each["numRowsTotal"] for each in states]) == ([1, 3, 4], [1, 1])
    run_batch(pipeline)
    assert stored() == [1, 3, 4, 5]


@pytest.mark.slow
def test_a_skewed_backlog_loses_nothing_and_closed_windows_leave_the_state(servers, name):
    pay(servers, name, *[("EUR", "1", "2025-01-01 10:00")] * 500, partition=0)
    pay(servers, name, ("EUR", "1", "2025-06-01 10:00"), partition=1)
    daily = steps.aggregate(sum="amount", window="1 day", time="at", zone="Asia/Kolkata")

    with Stream(into_table(name, daily)) as stream:
        stream.query.processAllAvailable()
        [state] = stream.query.lastProgress["stateOperators"]

    assert sorted(row["sum_amount"] for row in servers.sql(f"SELECT * FROM {name}")) == [1, 500]
    assert state["numRowsTotal"] == 1


@pytest.mark.parametrize("run", [run_batch, lambda pipeline: run_stream(pipeline, once=True)], ids=["batch", "stream"])
@pytest.mark.slow
def test_a_reject_keeps_its_place_and_remaining_columns_through_users_own_steps(servers, name, run):
    pay(servers, name, ("EUR", "1.00"), ("EUR", "1.00"), ("EUR", "-2.00"), partition=1)
    chosen = [
        lambda frame: frame.select("amount", "at"),
        DEDUPLICATE,
        steps.sql("SELECT amount * 2 AS doubled FROM input"),
        steps.check("doubled > 0", "a refund"),
    ]

    result = run(into_table(name, *chosen, key="doubled", max_rejects=1))

    assert result.counts.as_dict() == counts(3, 1, duplicates=1, rejected=1)
    [reject] = twinspark_json("rejects", name)["rows"]
    assert [reject[field] for field in ("partition", "offset", "step", "reason")] == [
        1,
        2,
        "step 4 (check)",
        "a refund",
    ]
    assert base64.b64decode(reject["value"]) == b'{"doubled":-4.00}'


def test_the_rejects_topic_and_its_bytes_are_settings(servers, name):
    pay(servers, name, ("EUR", "1.00"))
    servers.produce_bytes(name, [b"a card number"])

    run_batch(into_table(name, SUM, max_rejects=1, rejects=Rejects(f"{name}_bad", keep_bytes=False)))

    assert [message.value() for message in servers.messages(f"{name}_bad")] == [None]
    assert [row["offset"] for row in twinspark_json("rejects", f"{name}_bad")["rows"]] == [1]


def test_a_reject_that_a_second_read_does_not_find_is_not_lost_in_silence(servers, name):
    pay(servers, name, ("EUR", "1.00"))

    def fickle(frame):
        return frame.withColumn("is_fine", F.lit(not frame.isStreaming))

    result = incomplete(
        run_stream, into_table(name, fickle, steps.check("is_fine", "not now"), key="currency"), once=True
    )

    assert f"1 rejected record left out of the result, but not kept in {name}.rejects" in result.problems[0]


def sort(frame):
    return frame.orderBy("amount")


def large_totals(frame):
    return frame.where("sum_amount > 100")


def distinct_amounts(frame):
    return frame.agg(F.count_distinct("amount"))


@pytest.mark.parametrize(
    ("chosen", "culprit"),
    [
        ([SUM, steps.filter("sum_amount > 100")], r"step 2 \(filter\)"),
        ([SUM, steps.derive("big", "sum_amount > 100"), steps.rename({"big": "b"}), steps.filter("b")], "step 4"),
        ([SUM, large_totals], r"step 2 \(large_totals\)"),
        ([steps.sql("SELECT currency FROM input GROUP BY currency HAVING sum(amount) > 100")], r"step 1 \(sql\)"),
        ([steps.fill_mean("amount", time="at"), SUM], r"step 2 \(aggregate\)"),
        ([sort], r"step 1 \(sort\)"),
        ([steps.trim("currency"), distinct_amounts], r"step 2 \(distinct_amounts\)"),
        ([lambda frame: frame.groupBy("currency").applyInPandas(lambda rows: rows[:1], frame.schema)], "step 1"),
    ],
)
def test_what_cannot_stream_is_refused_by_its_step(servers, name, chosen, culprit):
    pay(servers, name, ("EUR", "150.00"))

    with pytest.raises(PipelineError, match=f"{culprit}.* cannot run as a stream"):
        Stream(Pipeline(name, live=Topic(name), steps=chosen))


def test_a_filter_on_the_group_is_safe_and_a_stream_can_start_at_the_end(servers, name):
    pay(servers, name, ("EUR", "1.00"))
    pipeline = Pipeline(name, live=Topic(name), steps=[SUM, steps.filter("currency = 'EUR'")])
    assert run_stream(pipeline, once=True, start="latest").rows == []

    pay(servers, name, ("EUR", "20.00"), ("USD", "300.00"))
    assert totals(run_stream(pipeline, once=True).rows) == {"EUR": 20}


def test_a_checkpoint_refuses_other_logic_other_data_and_a_second_stream(servers, name):
    pay(servers, name, ("EUR", "1.00"))
    pipeline = into_table(name, SUM)
    with Stream(pipeline) as stream:
        caught_up(stream, 1)
        with pytest.raises(CheckpointError, match="already running"):
            Stream(pipeline)

    tenfold = replace(pipeline, steps=[steps.derive("amount", "amount * 10"), SUM])
    for other, cause in [
        (tenfold, "steps"),
        (replace(pipeline, sinks=[JdbcTable(f"{name}_2")]), "sinks"),
        (into_table(name, SUM, key=["currency", "sum_amount"]), "keys"),
    ]:
        with pytest.raises(CheckpointError, match=f"{cause}.*\n.*--rebuild"):
            Stream(other)
    run_stream(tenfold, once=True, rebuild=True)
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 10}

    servers.sql(f"DROP TABLE {name}")
    with pytest.raises(CheckpointError, match="tables"):
        Stream(tenfold)
    run_stream(tenfold, once=True, rebuild=True)

    servers.admin.delete_topics([name])[name].result()
    eventually(lambda: name not in servers.topics())
    pay(servers, name, ("EUR", "2.00"), ("EUR", "2.00"))
    with pytest.raises(CheckpointError, match="created again"):
        Stream(tenfold)


def test_a_folder_that_is_no_checkpoint_is_never_emptied(servers, name, tmp_path):
    pay(servers, name)
    (tmp_path / "spark").mkdir()

    with pytest.raises(CheckpointError, match="no checkpoint"):
        Stream(into_table(name, SUM), checkpoint=tmp_path.as_uri(), rebuild=True)
    assert (tmp_path / "spark").exists()


@pytest.mark.slow
@pytest.mark.matrix
def test_records_deleted_past_the_checkpoint_are_named(servers, name):
    pay(servers, name, *[("EUR", "1")] * 2, partition=0)
    run_stream(into_table(name, SUM), once=True)
    pay(servers, name, *[("EUR", "10")] * 5, partition=0)
    servers.delete_records(name, before=6)

    with pytest.raises(PartialDataError, match="partition 0, offsets 2 to 5"):
        Stream(into_table(name, SUM))
    run_stream(into_table(name, SUM), once=True, skip_lost=True)
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 12}


def test_a_change_in_imported_code_is_refused_until_it_is_vouched_for(servers, name, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").write_text("FACTOR = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "factors", __import__(name))

    def scale(frame):
        from factors import FACTOR

        return frame.withColumn("factor", F.lit(FACTOR))

    pay(servers, name, ("EUR", "1"))
    run_stream(pipeline := into_table(name, scale, SUM), once=True)
    sys.modules["factors"].FACTOR = 2

    with pytest.raises(CheckpointError, match=r"code or values that the steps use.*\n.*--same-logic"):
        Stream(pipeline)
    assert Stream(pipeline, same_logic=True, dry_run=True).is_resumed


def test_a_stopped_stream_can_be_freed(servers, name, tmp_path):
    """Or a long-lived process would keep the plan and the broadcasts of every query that it has run."""
    pay(servers, name, ("EUR", "1"))
    with Stream(Pipeline(name, live=Topic(name)), once=True, checkpoint=str(tmp_path)) as stream:
        while not stream.wait(1):
            pass
        query = weakref.ref(stream.query)

    del stream
    gc.collect()

    assert query() is None
