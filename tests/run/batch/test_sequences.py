"""Sequences of batches and streams, through late records, corrections, retention and redeploys."""

import json
import threading
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import pytest

import twinspark as api
from support.commands import ROOT, twinspark, twinspark_json, write_job
from support.payments import counts, incomplete, pay, totals, utc
from support.servers import eventually
from twinspark import (
    CassandraTable,
    JdbcTable,
    Pipeline,
    Settings,
    Stream,
    Topic,
    audit,
    run_batch,
    run_stream,
    samples,
    steps,
)
from twinspark.cli.jobs import load_job
from twinspark.errors import CheckpointError, DataError, PartialDataError, PipelineError, SetupError, UsageError

pytestmark = pytest.mark.usefixtures("spark")
slow = pytest.mark.slow
SUM = steps.aggregate(by="currency", sum="amount")
DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
DEDUPLICATE = steps.deduplicate("amount", time="at")


class World:
    def __init__(self, servers, name):
        self.servers, self.name = servers, name
        servers.create_topic(name)
        servers.sql(f"CREATE TABLE {name}_archive (currency text, amount numeric(18,2), at timestamptz)")

    def pipeline(self, *chosen, archive=False, **options):
        history = JdbcTable(f"{self.name}_archive") if archive else None
        options = {"sinks": [JdbcTable(self.name)], "history": history} | options
        return Pipeline(self.name, live=Topic(self.name), steps=chosen, **options)

    def pay(self, *payments, partition=0, **message):
        """Each is an amount of euros, and a day of January with perhaps a time."""
        pay(
            self.servers,
            self.name,
            *(("EUR", str(n), f"2025-01-{at}") for n, at in payments),
            partition=partition,
            **message,
        )

    def archive(self, *payments):
        for amount, at in payments:
            self.servers.sql(f"INSERT INTO {self.name}_archive VALUES ('EUR', %s, %s)", amount, utc(f"2025-01-{at}"))

    def correct(self, old, new):
        self.servers.sql(f"UPDATE {self.name}_archive SET amount = %s WHERE amount = %s", new, old)

    def served(self):
        rows = self.servers.sql(f"SELECT * FROM {self.name}")
        return [row["sum_amount"] for row in sorted(rows, key=lambda row: (row.get("window_start"), row["currency"]))]


@pytest.fixture
def world(servers, name):
    return World(servers, name)


@pytest.fixture
def elsewhere(tmp_path):
    """Settings under which a run finds none of the segments."""
    return Settings(state=tmp_path / "elsewhere")


def stream_once(pipeline, **options):
    return run_stream(pipeline, once=True, **options)


@slow
def test_a_record_within_the_lateness_reaches_a_day_that_history_has(world):
    for add in (world.archive, world.pay):
        add((100, "01 10:00"), (1, "02 00:01"))
    run_batch(pipeline := world.pipeline(DAILY, archive=True))
    world.pay((5, "01 23:59"))
    stream_once(pipeline)
    assert world.served() == [105, 1]

    run_batch(pipeline)
    assert world.served() == [105, 1]


def test_a_running_stream_keeps_a_repair_and_stops_for_other_logic(world):
    pipeline = world.pipeline(DEDUPLICATE, SUM)
    world.pay((100, "09"))
    with Stream(pipeline) as stream:
        eventually(lambda: stream.wait(0.05) or stream.counts.read == 1)
        stream.query.processAllAvailable()
        world.pay((5, "01"))
        eventually(lambda: stream.wait(0.05) or stream.counts.late == 1)
        first_query = stream.query
        run_batch(pipeline)
        eventually(lambda: stream.query is not first_query)  # with no record, and no call of wait
        world.pay((100, "09"), (1, "09 01:00"))  # a duplicate from across the cut, too
        eventually(lambda: stream.wait(0.05) or stream.counts.read == 4)
        assert (world.served(), stream.counts.duplicates) == ([106], 1)

        run_batch(world.pipeline(steps.filter("amount < 100"), SUM))
        with pytest.raises(CheckpointError, match="other steps"):
            eventually(lambda: stream.wait(0.1))
    assert world.served() == [6]
    with pytest.raises(CheckpointError, match="other steps"):
        Stream(pipeline)


@slow
def test_a_backfill_wins_its_range_and_changes_nothing_else(world, caplog):
    world.archive((7, "01"), (100, "02 10:00"), (30, "05"), (40, "06"))
    pipeline = replace(world.pipeline(DAILY, archive=True), live=None)
    run_batch(pipeline)
    world.correct(100, 105)
    world.correct(30, 31)

    one_day = replace(pipeline, history=JdbcTable(query=f"SELECT * FROM {world.name}_archive WHERE amount = 105"))
    assert "only a part" in incomplete(run_batch, one_day).writes[0].reasons[0].reason
    backfill = run_batch(one_day, since="2025-01-02T09:00", until="2025-01-02T11:00")

    assert (world.served(), backfill.writes[0].applied) == ([7, 105, 30, 40], 1)
    assert "widened to run from 2025-01-02T00:00:00+00:00 until 2025-01-03" in caplog.text
    with pytest.raises(UsageError, match="no range"):
        run_batch(replace(pipeline, steps=[SUM], sinks=[]), since="2025-01-02")


@slow
def test_a_backfill_of_an_open_window_stays_and_leaves_the_other_alone(world):
    world.archive((1, "01"), (20, "05 10:00"), (300, "06 09:00"))
    world.pay((300, "06 09:00"))
    stream_once(pipeline := world.pipeline(DAILY, archive=True))
    world.correct(20, 21)
    world.correct(300, 301)

    run_batch(pipeline, since="2025-01-06")
    assert world.served() == [1, 20, 301]
    world.pay((4000, "06 10:00"))
    stream_once(pipeline)

    assert world.served() == [1, 21, 4301]


@slow
def test_an_emptied_partition_does_not_keep_a_later_day_from_being_corrected(world):
    world.pay((1, "01"), partition=1)
    world.pay((100, "20"), (2, "28"))
    run_batch(pipeline := world.pipeline(DAILY))
    world.servers.delete_records(world.name, before=1, partition=1)
    world.pay((5, "20 01:00"))
    run_batch(pipeline)

    assert world.served() == [1, 105, 2]


@pytest.mark.parametrize("has_baseline", [False, pytest.param(True, marks=slow)])
def test_a_rebuild_does_not_replace_a_window_by_the_part_that_retention_left(world, has_baseline, elsewhere):
    pipeline = world.pipeline(DAILY, sinks=[JdbcTable(world.name), Topic(f"{world.name}_out")])
    world.pay((100, "01 09:00"), (5, "01 10:00"))
    (run_batch if has_baseline else stream_once)(pipeline)
    world.servers.delete_records(world.name, before=1)

    with suppress(api.IncompleteError):  # a batch that has only a part says so
        stream_once(pipeline, rebuild=True, settings=elsewhere)

    assert world.served() == [105] == [world.servers.records(f"{world.name}_out")[-1]["sum_amount"]]


@slow
def test_a_year_over_an_archive_and_an_overlapping_topic_has_every_payment_once(world):
    measures = {"sum": "amount", "avg": "amount", "min": "amount", "max": "amount", "count": True}
    yearly = steps.aggregate(by="currency", **measures, window="1 year", time="at")
    world.archive((1, "03"), (20, "10"), (300, "15"))
    world.pay((20, "10"), (300, "15"), (4000, "16"))
    run_batch(pipeline := world.pipeline(yearly, steps.derive("cents", "sum_amount * 100"), archive=True))
    world.pay((50000, "17"), (0, "17"), (0, "17"))
    stream_once(pipeline)

    [row] = world.servers.sql(f"SELECT sum_amount, avg_amount, min_amount, max_amount, count, cents FROM {world.name}")
    assert list(row.values()) == [54321, Decimal("7760.142857"), 0, 50000, 7, 5432100]
    assert audit(pipeline).agrees


@slow
def test_the_live_topics_part_of_a_day_does_not_replace_historys_whole(world):
    world.archive((1, "01"), (100, "02 09:00"), (5, "02 15:00"), (7, "06"))
    world.pay((5, "02 15:00"), (7, "06"))
    run_batch(pipeline := world.pipeline(DAILY, archive=True))

    assert run_batch(pipeline, from_live=True).writes[0].not_applied == 1
    assert world.served() == [1, 105, 7]


@slow
def test_a_total_is_not_recomputed_from_what_compaction_left(servers, name):
    servers.create_topic(
        name, 1, cleanup_policy="delete", segment_ms="1", min_cleanable_dirty_ratio="0.0", retention_ms="-1"
    )
    world = World(servers, name)
    for key, amount in [("a", 100), ("a", 5), ("b", 0), ("c", 0)]:
        world.pay((amount, "01"), key=key)
    stream_once(pipeline := world.pipeline(SUM))
    servers.configure(name, "cleanup.policy", "compact")
    eventually(lambda: len(servers.messages(name)) == 3)

    for run in (run_batch, lambda pipeline: stream_once(pipeline, rebuild=True)):
        with pytest.raises(PartialDataError, match="compaction"):
            run(pipeline)
    assert world.served() == [105]


def test_stale_rows_go_and_a_key_can_come_back(servers, name, tmp_path):
    sinks = f"[CassandraTable('{name}.t'), JdbcTable('{name}'), Topic('{name}_out')]"

    def job(*cleansing):
        chosen = ", ".join([*cleansing, "steps.aggregate(by='currency', sum='amount')"])
        return write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=f"[{chosen}]", sinks=sinks)

    def served():
        in_kafka = totals(filter(None, servers.latest_by_key(f"{name}_out").values()))
        in_cassandra, in_postgres = (
            totals(servers.cql(f"SELECT * FROM {name}.t")),
            totals(servers.sql(f"SELECT * FROM {name}")),
        )
        assert in_cassandra.pop("OWN", 0) == in_postgres.pop("OWN", 0) and in_kafka == in_cassandra == in_postgres
        return in_kafka

    pay(servers, name, ("EUR", "10"), ("EUE", "5"))
    twinspark("batch", job())
    servers.cql(f"INSERT INTO {name}.t (currency, sum_amount) VALUES ('OWN', 9)")
    servers.sql(f"INSERT INTO {name} VALUES ('OWN', 9)")
    mended = job("""steps.derive('currency', "replace(currency, 'EUE', 'EUR')")""")

    assert [each["key"] for each in twinspark_json("batch", mended, "--prune", "--dry-run")["would_prune"]] == [
        {"currency": "EUE"}
    ] * 3
    assert served() == {"EUR": 10, "EUE": 5}
    assert [each["pruned"] for each in twinspark_json("batch", mended)["writes"]] == [1, 1, 1]
    assert served() == {"EUR": 15} and len(servers.sql(f"SELECT * FROM {name}")) == 2
    twinspark("batch", job())
    assert served() == {"EUR": 10, "EUE": 5}


@slow
def test_pruning_refuses_a_shared_table_and_a_topic_that_has_lost_records(world):
    pay(world.servers, world.name, ("EUR", "1"), ("USD", "2"), partition=0)
    euros, dollars = (
        replace(world.pipeline(steps.filter(f"currency = '{each}'"), SUM), name=f"{world.name}_{each}")
        for each in ("EUR", "USD")
    )
    euros, dollars = (replace(p, sinks=[replace(sink, shared=True) for sink in p.sinks]) for p in (euros, dollars))
    for pipeline in (euros, dollars):
        assert run_batch(pipeline).writes[0].stale == 0

    with pytest.raises(PipelineError, match=f"{dollars.name} also writes it"):
        run_batch(euros, prune=True)
    assert audit(euros).agrees and world.served() == [1, 2]
    assert run_batch(euros, adopt=True).writes[0].pruned == 1

    run_batch(archiving := world.pipeline(sinks=[JdbcTable(f"{world.name}_copy")]))
    world.servers.delete_records(world.name, before=1)
    with pytest.raises(PipelineError, match="cannot prune"):
        run_batch(archiving, prune=True)


@slow
def test_a_changed_step_is_rebuilt_from_our_own_archive_and_what_the_topic_has_left(world, caplog, elsewhere):
    archive = JdbcTable(f"{world.name}_copy")
    world.pay((1, "01"), (20, "02"), (300, "03"), (4000, "04"))
    run_batch(replace(world.pipeline(sinks=[archive]), name=f"{world.name}_archiving"))
    world.servers.sql(f"DELETE FROM {archive.name} WHERE _offset = 2")  # as if that task had not committed yet
    world.servers.delete_records(world.name, before=2)
    world.pay((50000, "05"), partition=1)

    rebuilt = stream_once(
        doubled := world.pipeline(steps.derive("amount", "amount * 2"), SUM, history=archive), rebuild=True
    )
    assert (world.served(), rebuilt.counts.as_dict(), "lacks" in caplog.text) == (
        [108642],
        counts(6, 5, duplicates=1),
        False,
    )

    world.servers.delete_records(world.name, before=1, partition=1)
    with pytest.raises(PartialDataError, match=r"gap .* partition 1, offset 0"):
        run_batch(doubled, settings=elsewhere)
    world.servers.admin.delete_topics([world.name])[world.name].result()
    eventually(lambda: world.name not in world.servers.topics())
    world.pay(*[(1, "06")] * 4)
    run_batch(doubled)  # the new records have the offsets of archived ones
    assert world.served() == [108642 + 2 * 4]


@slow
def test_a_gap_is_refused_and_nothing_falls_between_the_two_unnoticed(world, elsewhere):
    world.archive((1, "01"), (20, "05"))
    world.servers.sql(f"INSERT INTO {world.name}_archive VALUES ('EUR', 7, NULL)")
    world.pay((20, "05"), (300, "06"), (4000, "07"))
    world.pay((9, "02"), partition=1)
    pipeline = world.pipeline(SUM, archive=True, handover="at", max_rejects=1)

    assert run_batch(pipeline).counts.as_dict() == counts(7, 5, rejected=1, duplicates=1)
    assert (world.served(), audit(pipeline).counted_from_topic) == ([4330], 3)
    world.servers.delete_records(world.name, before=2)
    with pytest.raises(PartialDataError, match=r"gap .* lost 1 record .* partition 0, offset 1, of 2025-01-06"):
        run_batch(pipeline, settings=elsewhere)
    world.pay((5, "03"))
    unrepaired = incomplete(stream_once, pipeline, settings=elsewhere)
    assert (unrepaired.counts.late, world.served()) == (1, [4330])

    run_batch(pipeline, allow_partial=True, prune=True, settings=elsewhere)
    run_batch(pipeline, settings=elsewhere)
    assert world.served() == [4035]


@slow
def test_a_record_that_history_lacks_does_not_hide_behind_another_of_its_time(world):
    world.archive((1, "01"), (20, "02"), (300, "09"))
    world.pay((20, "02"), (300, "09"), (4000, "02"))
    world.servers.delete_records(world.name, before=1)

    with pytest.raises(DataError, match="key="):
        run_batch(world.pipeline(SUM, archive=True, handover="at"))
    run_batch(world.pipeline(SUM, archive=True, key=["at", "amount"]))

    assert world.served() == [4321]


def test_a_baseline_topic_that_could_lose_records_is_refused(world):
    world.servers.create_topic(f"{world.name}.baseline", retention_ms="1000")
    world.pay((1, "01"))

    with pytest.raises(SetupError, match=r"retention\.ms=-1"):
        run_batch(world.pipeline(SUM))


@slow
def test_a_backfills_dates_are_days_of_the_windows_zone(world):
    world.archive((1, "02 03:00"), (20, "02 12:00"), (300, "03 03:00"), (4000, "03 12:00"))
    daily = steps.aggregate(by="currency", sum="amount", window="1 day", time="at", zone="America/New_York")

    run_batch(replace(world.pipeline(daily, archive=True), live=None), since="2025-01-02", until="2025-01-03")

    assert world.served() == [320]


@slow
def test_a_history_that_lost_its_beginning_does_not_replace_the_whole(world, elsewhere):
    world.archive((1, "01"), (20, "10"), (300, "15"))
    world.pay((20, "10"), (300, "15"))
    world.servers.delete_records(world.name, before=1)
    monthly = world.pipeline(steps.aggregate(by="currency", sum="amount", window="1 month", time="at"), archive=True)
    total = replace(
        world.pipeline(SUM, archive=True, handover="at", sinks=[JdbcTable(f"{world.name}_t")]), name=f"{world.name}_t"
    )
    for pipeline in (monthly, total):
        run_batch(pipeline)
    world.servers.sql(f"DELETE FROM {world.name}_archive WHERE amount = 1")

    assert incomplete(run_batch, monthly, settings=elsewhere).writes[0].not_applied == 1
    with pytest.raises(PartialDataError, match="lost its beginning since the last batch"):
        run_batch(total, settings=elsewhere)
    world.pay((4000, "16"))
    stream_once(monthly)
    assert world.served() == [4321]


@slow
def test_a_batch_over_one_day_leaves_the_others_and_a_stream_takes_in_a_new_history(world):
    world.archive((1, "01"), (20, "03"), (305, "05"), (4000, "09"))
    world.pay((20, "03"), (300, "05"), (4000, "09"))
    stream_once(total := replace(world.pipeline(SUM, sinks=[JdbcTable(f"{world.name}_t")]), name=f"{world.name}_t"))
    run_batch(daily := world.pipeline(DAILY, archive=True))

    one_day = replace(daily, history=JdbcTable(query=f"SELECT * FROM {world.name}_archive WHERE amount = 20"))
    run_batch(one_day, since="2025-01-03", until="2025-01-04")
    assert world.served() == [1, 20, 305, 4000]
    with pytest.raises(PipelineError, match="Run a whole batch"):
        run_batch(one_day, since="2025-01-09")

    stream_once(replace(total, history=daily.history, handover="at"))
    assert totals(world.servers.sql(f"SELECT * FROM {world.name}_t")) == {"EUR": 4326}


@slow
def test_a_stream_that_makes_its_baseline_writes_historys_wider_type(world):
    world.servers.sql(f"ALTER TABLE {world.name}_archive ALTER amount TYPE numeric(18,4)")
    world.archive((Decimal("1.0005"), "01"))
    world.pay((20, "02"))

    stream_once(world.pipeline(SUM, archive=True, handover="at", sinks=[Topic(f"{world.name}_out")]))

    assert {each["sum_amount"] for each in world.servers.records(f"{world.name}_out")} == {Decimal("21.0005")}
    assert world.servers.registry.get_versions(f"{world.name}_out-value") == [1]


@slow
def test_only_a_batch_of_the_whole_pipeline_leaves_a_baseline(world):
    world.pay((1, "01"))
    pipeline, topic = world.pipeline(SUM), f"{world.name}.baseline"
    run_batch(pipeline, dry_run=True)
    run_batch(replace(pipeline, sinks=[]))
    api.aggregate(world.name, by="currency", sum="amount", to=f"jdbc:{world.name}", name=world.name)
    assert audit(pipeline).agrees and topic not in world.servers.topics()

    for _ in range(4):
        run_batch(pipeline)
    kept = sorted(message.key() or b"row" for message in world.servers.messages(topic))
    assert kept == sorted(2 * [b"row", b"twinspark-baseline", b"twinspark-batch"])  # of the last two batches
    world.servers.sql(f"ALTER TABLE {world.name} ADD CHECK (sum_amount < 10)")
    world.pay((20, "01"))
    with pytest.raises(api.errors.DataError):
        run_batch(pipeline)
    world.servers.sql(f"ALTER TABLE {world.name} DROP CONSTRAINT {world.name}_sum_amount_check")
    assert stream_once(pipeline).has_reused and world.served() == [21]  # it runs the batch again


@slow
def test_a_total_outlives_retention_through_its_baseline(world):
    world.pay((1, "01"))
    run_batch(pipeline := world.pipeline(SUM))
    world.pay((20, "02"))
    world.servers.delete_records(world.name, before=1)

    run_batch(pipeline)
    world.pay((300, "03"))
    stream_once(replace(pipeline, sinks=[*pipeline.sinks, Topic(f"{world.name}_out")]), rebuild=True)

    assert world.served() == [321] and audit(pipeline).agrees


def test_an_audit_shows_missing_extra_and_different_rows(servers, name, tmp_path):
    total = "[steps.aggregate(by='currency', sum='amount')]"
    sinks = f"[CassandraTable('{name}.t'), JdbcTable('{name}'), Topic('{name}_out')]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=total, sinks=sinks)
    pay(servers, name, ("EUR", "1"), ("USD", "2"))
    twinspark("batch", job)
    assert twinspark_json("audit", job)["agrees"]
    servers.cql(f"UPDATE {name}.t SET sum_amount = 7 WHERE currency = 'EUR'")
    servers.sql(f"UPDATE {name} SET currency = 'UDS' WHERE currency = 'USD'")

    assert [list(row.values()) for row in twinspark_json("audit", job, status=1)["rows"]] == [
        [f"cassandra:{name}.t", "different", {"currency": "EUR"}, {"sum_amount": "1.00"}, {"sum_amount": "7"}],
        [f"jdbc:{name}", "missing", {"currency": "USD"}, {"sum_amount": "2.00"}, None],
        [f"jdbc:{name}", "extra", {"currency": "UDS"}, None, {"sum_amount": "2.00"}],
    ]


@slow
def test_a_running_streams_lag_is_no_difference_but_a_wrong_row_is(world):
    def load():
        while not done.wait(0.1):
            world.pay((1, "01"))

    pay(world.servers, world.name, ("USD", "2"))
    done, sender = threading.Event(), threading.Thread(target=load)
    with Stream(pipeline := world.pipeline(SUM)) as stream:
        sender.start()
        try:
            eventually(lambda: stream.wait(0.1) or stream.counts.read > 60)
            world.servers.sql(f"UPDATE {world.name} SET sum_amount = 3 WHERE currency = 'USD'")
            outcome = audit(pipeline)
        finally:
            done.set()
            sender.join()

    assert ([each.key for each in outcome.differences], outcome.unjudged) == ([{"currency": "USD"}], 0)


@slow
def test_the_all_time_job_agrees_with_its_audit_through_everything(servers, name, tmp_path):
    payments = [
        each | {"time": f"2025-01-{1 + n // 10:02}T{n % 10:02}:00:00Z"} for n, each in enumerate(samples.payments(100))
    ]
    servers.sql(f"CREATE TABLE {name} (id text, time timestamptz, amount numeric(18,2), currency text)")

    def archive(*chosen):
        for each in chosen:
            servers.sql(
                f"INSERT INTO {name} VALUES (%s, %s, %s, %s)", *(each[n] for n in ("id", "time", "amount", "currency"))
            )

    def is_right(factor=1):
        expected = {
            each["currency"]: sum(p["amount"] for p in payments if p["currency"] == each["currency"]) * factor
            for each in payments
        }
        in_cassandra = totals(servers.cql(f"SELECT * FROM {name}.t"), total="total")
        return in_cassandra == totals(servers.latest_by_key(f"{name}_out").values(), total="total") == expected

    archive(*payments[:80])
    servers.produce(name, samples.PAYMENT_SCHEMA, payments[50:])
    sinks = [CassandraTable(f"{name}.t"), Topic(f"{name}_out")]
    pipeline = load_job(str(ROOT / "jobs" / "all_time_payments.py"), Settings())
    pipeline = replace(pipeline, name=name, history=JdbcTable(name), live=Topic(name), sinks=sinks)
    with Stream(pipeline, checkpoint=str(tmp_path)) as stream:
        assert is_right() and audit(pipeline).agrees
        payments.append(payments[0] | {"id": "late", "time": "2025-01-02T12:00:00Z"})
        servers.produce(name, samples.PAYMENT_SCHEMA, payments[-1:])
        eventually(lambda: stream.wait(0.1) or stream.counts.late)
        archive(payments[-1])
        payments[25]["amount"] += 5
        servers.sql(f"UPDATE {name} SET amount = amount + 5 WHERE id = %s", payments[25]["id"])
        for partition in (0, 1):
            servers.delete_records(name, before=10, partition=partition)
        run_batch(pipeline)
        payments.append(payments[1] | {"id": "new", "time": "2025-01-10T12:00:00Z"})
        servers.produce(name, samples.PAYMENT_SCHEMA, payments[-1:])
        eventually(lambda: stream.wait(0.1) or is_right())
        assert audit(pipeline).agrees
    changed = replace(pipeline, steps=[steps.derive("amount", "amount * 2"), *pipeline.steps])
    stream_once(changed, rebuild=True, checkpoint=str(tmp_path))

    assert is_right(factor=2) and audit(changed).agrees


@slow
def test_rejects_are_decoded_grouped_and_exported(world):
    world.pay(*((-n, "01") for n in range(1, 26)), (1, "01"))
    world.servers.produce_bytes(world.name, [b"garbage"], partition=1)
    run_batch(world.pipeline(steps.in_range("amount", 0, 9), SUM, max_rejects=26))

    table, everything = twinspark("rejects", world.name), twinspark_json("rejects", world.name, "--all")

    assert table.stdout.count("\n") == 22 and "25  step 1 (in_range): amount is ..., not 0 to 9" in table.stderr
    assert twinspark("rejects", world.name, "--all").stdout.count("\n") == 28
    assert [each["count"] for each in everything["reasons"]] == [25, 1]
    fields = {json.dumps(row["fields"]) for row in everything["rows"]}
    assert fields >= {"null", '{"currency": "EUR", "amount": "-3.00", "at": "2025-01-01T00:00:00+00:00"}'}
