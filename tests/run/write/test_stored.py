"""A sink's rows are compared in Spark, whether they are few or come in many parts."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
from pyspark.sql import functions as F

from twinspark import CassandraTable, Files, JdbcTable, Settings, Topic, write
from twinspark.backports import UTC
from twinspark.connectors.targets import open_browser
from twinspark.model.coverage import micros
from twinspark.model.ownership import Scope
from twinspark.model.rank import batch_rank
from twinspark.model.sink import RANK, Output
from twinspark.model.standing import Standing
from twinspark.model.writes import WriteReport, key_text
from twinspark.run.write import prune
from twinspark.run.write.prune import Search, Stale
from twinspark.run.write.sinks import Sinks
from twinspark.run.write.stored import StoredRows
from twinspark.spark import parking

slow = pytest.mark.slow
EARLIER = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)


def rows(spark, ids, amount="id", mean="0.3D"):
    values = "CAST(id AS decimal(9,1)) AS id", f"CAST({amount} AS decimal(18,2)) AS amount", f"{mean} AS mean"
    return spark.range(ids.start, ids.stop).selectExpr(*values)


def opened(sink, frame, key=("id",)):
    sinks = Sinks([sink], Settings()).connect()
    sinks.check(Output(frame.schema, key), is_grouped=True)
    return sinks.writers[0]


def ranked(frame):
    return frame.withColumn(RANK, F.lit(batch_rank(datetime.now(UTC), Standing.FINAL)))


def test_keys_have_one_text_just_if_they_are_equal():
    moment = datetime(2026, 1, 1, 9, tzinfo=timezone(timedelta(hours=9)))
    parts = [1, 1.0, Decimal("1.00"), "1", b"1", bytearray(b"1"), None, "None", 0.1, Decimal("0.1"), 0, -0.0]
    parts += [moment, moment.astimezone(UTC), moment.date(), Decimal(10**37), Decimal(10**37 + 1), float("inf")]
    for one in parts:
        assert [key_text([one]) == key_text([other]) for other in parts] == [one == other for other in parts]


@slow
@pytest.mark.parametrize("kind", ["postgres", "cassandra", "topic", "files"])
def test_only_missing_extra_and_other_rows_differ(servers, spark, name, tmp_path, kind):
    sinks = {"postgres": JdbcTable(name), "cassandra": CassandraTable(f"{name}.t"), "topic": Topic(name)}
    sink = sinks.get(kind, Files(tmp_path / "out"))
    expected = rows(spark, range(1, 6), amount="IF(id = 2, 99, id)", mean="0.1D + 0.2D")
    assert StoredRows.read(opened(sink, expected), spark).latest_write(datetime.now(UTC)) == 0
    write(rows(spark, range(3)), sink, key=["id"], cut_at=EARLIER - timedelta(hours=1))
    write(rows(spark, range(3, 5)), sink, key=["id"], cut_at=EARLIER, provisional=True)

    stored = StoredRows.read(opened(sink, expected), spark)
    write(expected, sink, key=["id"])  # the snapshot does not follow
    pairs = stored.compare(ranked(expected), 5).differing()

    amounts = {tuple(row and row.values["amount"] for row in pair) for pair in pairs}
    assert amounts == {(None, 0), (99, 2), (5, None)}
    assert stored.latest_write(datetime.now(UTC)) == micros(EARLIER)


@slow
@pytest.mark.parametrize("sink", [JdbcTable, Topic])
def test_rows_that_come_in_many_parts_are_pruned(servers, spark, name, monkeypatch, sink):
    monkeypatch.setattr(parking, "_BYTES_IN_A_PART", 3_000_000)
    monkeypatch.setattr(prune, "_ROWS_IN_A_DELETE", 15_000)
    write(rows(spark, range(22_000)), sink(name), key=["id"], cut_at=EARLIER)
    kept = rows(spark, range(10))
    writer = opened(sink(name), kept)
    search = Search(ranked(kept), 10, Scope(datetime.now(UTC)), False, False, False, {}, prune=True, adopt=False)

    report = Stale.find(writer, search, StoredRows.read(writer, spark)).remove(WriteReport(name))

    assert (report.pruned, len(report.stale_keys)) == (21_990, 5)
    assert sorted(row.key[0] for row in writer.stored_rows()) == list(range(10))


@slow
def test_a_topic_serves_each_keys_highest_rank_since_its_last_unranked_record(servers, spark, name):
    histories = {
        "outranked": [(1, 9), (2, 5)],
        "tied": [(1, 5), (2, 5)],
        "edited": [(1, 9), (2, None)],
        "written again": [(1, 9), (2, None), (3, 5), (4, 4)],
        "deleted": [(1, 5), (None, 6), (3, 5)],
    }
    for key, records in histories.items():
        for n, rank in records:
            value = n and f'{{"id": "{key}", "n": {n}}}'.encode()
            servers.produce_bytes(name, [value], 0, key=key, headers={"twinspark-rank": str(rank)} if rank else {})

    served = opened(Topic(name), spark.sql("SELECT 'a' AS id, 1 AS n")).stored_rows()

    shown = open_browser(name, Settings()).rows(None)  # which needs no Spark
    assert (
        {row.values["id"]: row.values["n"] for row in shown}
        == {row.key[0]: row.values["n"] for row in served}
        == {
            "outranked": 1,
            "tied": 2,
            "edited": 2,
            "written again": 3,
        }
    )


@slow
def test_a_small_table_is_compared_in_two_jobs(servers, spark, name):
    write(frame := rows(spark, range(3)), JdbcTable(name), key=["id"])
    writer, context = opened(JdbcTable(name), frame), spark.sparkContext

    context.setLocalProperty("spark.jobGroup.id", name)
    differing = list(StoredRows.read(writer, spark).compare(ranked(frame), 3).differing())
    context.setLocalProperty("spark.jobGroup.id", None)

    assert differing == [] and len(context.statusTracker().getJobIdsForGroup(name)) <= 2
