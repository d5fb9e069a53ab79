"""With default settings, a batch leaks nothing, and serves no number that it knows is wrong."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest
from pyspark.sql import functions as F

import twinspark as api
from support.commands import twinspark, twinspark_json, write_job
from support.payments import pay, totals
from support.servers import eventually
from twinspark import CassandraTable, Files, JdbcTable, Pipeline, SparkTable, Topic, run_batch, steps
from twinspark.errors import DataError, PartialDataError, PipelineError, SchemaError, TooManyRejectsError, UsageError

pytestmark = [pytest.mark.usefixtures("spark"), pytest.mark.slow]
SUM = steps.aggregate(by="currency", sum="amount")
DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
CARD = "4111111111111111"


def ledger(servers, name, *rows):
    """Each row is an id, a currency, an amount and a day of January 2025."""
    servers.sql(f"CREATE TABLE {name}_in (id int, currency text, amount numeric(18,2), at timestamptz, card text)")
    for number, currency, amount, day in rows:
        values = number, currency, amount, f"2025-01-{day:02} 10:00+00", CARD
        servers.sql(f"INSERT INTO {name}_in VALUES (%s, %s, %s, %s, %s)", *values)
    return JdbcTable(f"{name}_in")


def in_postgres(servers, name):
    return totals(servers.sql(f"SELECT * FROM {name}"))


def in_cassandra(servers, name):
    return totals(servers.cql(f"SELECT * FROM {name}.t"))


def as_json(servers, topic, *records):
    servers.produce_bytes(topic, [json.dumps(each).encode() for each in records])


def test_no_argument_of_a_source_or_sink_is_ignored(servers, name, tmp_path):
    history, without_card = ledger(servers, name, (1, "EUR", 1, 1)), [steps.drop("card")]
    sinks = [
        JdbcTable(name, key="id", steps=without_card),
        Topic(name, steps=without_card),
        Files(tmp_path / "out", steps=without_card),
        SparkTable(name, steps=without_card),
        Topic(name, since="2025-01-01"),
    ]
    for sink in sinks:
        with pytest.raises(PipelineError, match="= is only for a source"):
            run_batch(Pipeline(name, history=history, sinks=[sink]))
    with pytest.raises(PipelineError, match="key= is only for a sink"):
        run_batch(Pipeline(name, history=replace(history, key="id")))
    with pytest.raises(UsageError, match="zone= is only for windows"):
        run_batch(Pipeline(name, history=history, steps=[steps.aggregate(sum="amount", zone="Asia/Tokyo")]))
    with pytest.raises(UsageError, match="no --time"):
        run_batch(Pipeline(name, history=history, steps=[SUM]), time="at")
    assert name not in servers.topics() and not (tmp_path / "out").exists()

    run_batch(Pipeline(name, history=history, steps=without_card, sinks=[JdbcTable(name, key="id")]))
    assert CARD not in str(servers.sql(f"SELECT * FROM {name}"))


@pytest.mark.parametrize(
    ("source", "taking_out"),
    [
        ("JdbcTable('{}_in', steps=[steps.drop('card')])", ""),
        ("Topic('{}_in')", "steps.select('id', 'currency', 'amount'), "),
        ("Topic('{}_in')", "steps.derive('card', 'sha2(card, 256)'), "),
        (
            "Topic('{}_in')",
            "steps.check('amount > 0', 'not positive'), steps.rename({'card': 'pan'}), steps.drop('pan'), ",
        ),
        ("Topic('{}_in')", "lambda frame: frame.drop('card'), "),
    ],
    ids=["drop", "select", "derive", "renamed", "a function"],
)
def test_a_column_that_was_taken_out_is_in_no_reject(servers, name, tmp_path, source, taking_out):
    ledger(servers, name, (1, "EUR", 5, 1), (2, "NOK", -7, 1))
    rows = [{"id": 1, "currency": "EUR", "amount": 5}, {"id": 2, "currency": "NOK", "amount": -7}]
    servers.produce_bytes(f"{name}_in", [json.dumps(row | {"card": CARD}).encode() for row in rows], key=CARD)
    chosen = f"[{taking_out}steps.check('amount > 0', 'not positive')]"
    job = write_job(
        tmp_path, name=repr(name), history=source.format(name), steps=chosen, sinks=f"[JdbcTable('{name}', key='id')]"
    )

    refused, listed = twinspark("batch", job, status=1), twinspark("rejects", name, "--format", "json")

    [kept] = servers.messages(f"{name}.rejects")
    assert "not positive" in refused.stderr and b"NOK" in kept.value()
    assert CARD not in f"{refused.output} {listed.output} {kept.key()} {kept.value()} {kept.headers()}"
    assert ("Topic" in source) == (dict(kept.headers())["twinspark-offset"] == b"0")


def test_a_missing_amount_is_a_reject(servers, name):
    as_json(servers, name, *[{"currency": "EUR", "amount": 1}] * 3, *[{"currency": "EUR", "amt": 1}] * 2)
    history = ledger(servers, name, (1, "EUR", 5, 1), (2, "EUR", None, 1))

    from_topic, from_table = (run_batch(Pipeline(name, history=each, steps=[SUM])) for each in (Topic(name), history))

    assert (from_topic.counts.kept, from_topic.counts.rejected, from_table.counts.rejected) == (3, 2, 1)
    assert from_topic.rejects[0].reason == "amount is missing"


def test_the_limit_holds_for_the_topic_beside_a_long_history(servers, name):
    history = ledger(servers, name)
    servers.sql(f"INSERT INTO {name}_in SELECT n, 'EUR', 1, '2025-01-01 10:00+00' FROM generate_series(1, 5000) n")
    pay(servers, name, *[("EUR", None, "2025-01-01 11:00")] * 20)
    pipeline = Pipeline(name, history=history, live=Topic(name), steps=[DAILY], sinks=[JdbcTable(name)])

    for limit in (0, None):
        with pytest.raises(TooManyRejectsError, match="20 of"):
            run_batch(pipeline, max_rejects=limit)
    assert servers.sql("SELECT to_regclass(%s) AS found", name) == [{"found": None}]


@pytest.mark.parametrize("converts", [False, True])
def test_the_limit_holds_for_amounts(servers, name, tmp_path, converts):
    pay(servers, name, *[("EUR", "1")] * 199, ("???", "1000000"))
    convert = "steps.derive('cents', 'amount * 100'), " if converts else ""
    total = f"steps.aggregate(by='currency', sum='{'cents' if converts else 'amount'}:total')"
    chosen = f"[steps.check(\"currency = 'EUR'\", 'unknown'), {convert}{total}]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=chosen, sinks=f"[JdbcTable('{name}')]")

    assert "99.98% of the sum of amount" in twinspark("batch", job, status=1).stderr
    allowed = twinspark_json("batch", job, "--max-rejects", "1")

    assert {name: Decimal(amount) for name, amount in allowed["rejected_amounts"].items()} == {"amount": 1_000_000}
    assert allowed["warnings"] == []


def test_what_a_function_does_is_checked(servers, spark, name):
    pay(servers, name, ("EUR", "100", "2025-01-07 10:00"))
    twice = spark.createDataFrame([("EUR",), ("EUR",)], "currency string")

    def run(*chosen):
        return run_batch(Pipeline(name, live=Topic(name), steps=chosen))

    def joined(frame):
        return frame.join(twice, "currency")

    def weeks(slide):
        query = f"SELECT window.start AS week, sum(amount) AS total FROM input GROUP BY window(at, '7 days', '{slide}')"
        return steps.sql(query, by="week", window="7 days", time="at")

    with pytest.raises(DataError, match='effect="multiplies"'):
        run(joined, SUM)
    assert totals(run(steps.custom(joined, effect="multiplies"), SUM).rows) == {"EUR": 200}
    with pytest.raises(PipelineError, match="records of another source"):
        run(lambda frame: frame.unionByName(api.read(f"kafka:{name}", stream=frame.isStreaming)), SUM)
    with pytest.raises(PipelineError, match="windows must not overlap"):
        run(weeks("1 day"))
    with pytest.raises(DataError, match="another window than it declares"):  # Spark's weeks begin on Thursday
        run(weeks("7 days"), steps.select("total"))
    commented = steps.sql(
        "-- all of them\n/* twice */ WITH doubled AS (SELECT amount * 2 AS n FROM input) FROM doubled SELECT n"
    )
    assert run(commented).rows == [{"n": 200}]
    with pytest.raises(DataError, match="alphabet"):
        run(steps.derive("amount", "string(amount)"), steps.aggregate(max="amount"))


def test_own_stale_rows_go_from_every_kind_of_sink(servers, spark, name, tmp_path):
    history = ledger(servers, name, (1, "EUR", 100, 1), (2, "EUE", 5, 1), (3, "USD", 7, 1))
    sinks = [JdbcTable(name), CassandraTable(f"{name}.t"), Topic(name), Files(tmp_path / "out")]
    pipeline = Pipeline(name, history=history, steps=[SUM], sinks=sinks)
    run_batch(pipeline)
    servers.sql(f"UPDATE {name}_in SET currency = 'EUR' WHERE id = 2")

    assert [each.pruned for each in run_batch(pipeline).writes] == [1] * 4

    in_topic = totals(filter(None, servers.latest_by_key(name).values()))
    in_files = totals(spark.read.parquet(str(tmp_path / "out")).collect())
    assert [in_postgres(servers, name), in_cassandra(servers, name), in_topic, in_files] == [{"EUR": 105, "USD": 7}] * 4


def test_a_stale_row_goes_among_many(servers, name):
    history = ledger(servers, name)
    servers.sql(f"INSERT INTO {name}_in SELECT n, 'c' || n, 1 FROM generate_series(1, 101000) n")
    pipeline = Pipeline(name, history=history, steps=[SUM], sinks=[JdbcTable(name)])
    run_batch(pipeline)
    servers.sql(f"UPDATE {name}_in SET currency = 'c1' WHERE id = 2")

    run_batch(pipeline)
    shown = run_batch(replace(pipeline, sinks=[]))

    assert servers.sql(f"SELECT count(*) AS n, sum(sum_amount) AS total FROM {name}") == [
        {"n": 100_999, "total": 101_000}
    ]
    assert (shown.row_count, shown.counts.read, shown.collected) == (100_999, 101_000, None)


def test_most_of_a_table_or_an_empty_source_takes_prune(servers, spark, name, tmp_path):
    history = ledger(servers, name, (1, "EUR", 1, 1), (2, "USD", 2, 1), (3, "GBP", 3, 1))
    by_currency = Pipeline(name, history=history, steps=[SUM], sinks=[JdbcTable(name)])
    in_all = replace(by_currency, steps=[steps.aggregate(sum="amount")], sinks=[JdbcTable(f"{name}_all")])
    copy = replace(by_currency, steps=[], sinks=[Files(tmp_path / "out")])
    for pipeline in (by_currency, in_all, copy):
        run_batch(pipeline)

    servers.sql(f"DELETE FROM {name}_in WHERE id > 1")
    for pipeline in (by_currency, copy):
        with pytest.raises(PartialDataError, match="--prune"):
            run_batch(pipeline)
    assert len(in_postgres(servers, name)) == spark.read.parquet(str(tmp_path / "out")).count() == 3
    for pipeline in (by_currency, copy):
        run_batch(pipeline, prune=True)
    assert len(in_postgres(servers, name)) == spark.read.parquet(str(tmp_path / "out")).count() == 1

    servers.sql(f"DELETE FROM {name}_in")
    for pipeline in (by_currency, in_all):
        with pytest.raises(PartialDataError, match="the source has no record"):
            run_batch(pipeline)
    assert servers.sql(f"SELECT sum_amount FROM {name}_all") == [{"sum_amount": 6}]
    run_batch(by_currency, prune=True)
    assert in_postgres(servers, name) == {}


def test_stale_windows_at_the_ends_of_history_with_no_segments(servers, name, tmp_path):
    history = ledger(servers, name, (0, "EUE", 5, 2), *((day, "EUR", 1, day) for day in (1, 2, 3, 4, 5, 20)))
    servers.sql(f"UPDATE {name}_in SET at = '2025-01-01 11:00+00' WHERE id = 0")
    pipeline = Pipeline(name, history=history, steps=[DAILY], sinks=[JdbcTable(name)])
    run_batch(pipeline)
    servers.sql(f"UPDATE {name}_in SET currency = 'EUR'")
    servers.sql(f"UPDATE {name}_in SET at = '2025-01-02 10:00+00' WHERE id = 20")

    with pytest.raises(api.IncompleteError, match=r"(?s)after the source's last record.*2025-01-20.*--since"):
        run_batch(pipeline, settings=api.Settings(state=tmp_path))
    run_batch(pipeline, since="2025-01-01")

    served = servers.sql(f"SELECT currency, sum_amount FROM {name} ORDER BY window_start")
    assert [tuple(row.values()) for row in served] == [("EUR", amount) for amount in (6, 2, 1, 1, 1)]


def test_a_purge_of_history_takes_no_cleansed_row(servers, name):
    history = ledger(servers, name, *((day, "EUR", 1, day) for day in range(1, 6)))
    chosen = [steps.deduplicate("id", time="at")]
    pipeline = Pipeline(name, history=history, steps=chosen, sinks=[JdbcTable(name, key="id")])
    run_batch(pipeline)
    servers.sql(f"DELETE FROM {name}_in WHERE id IN (1, 3)")

    assert [each.name for each in run_batch(pipeline).warnings] == ["older-rows-kept"]
    assert [row["id"] for row in servers.sql(f"SELECT id FROM {name} ORDER BY id")] == [1, 2, 4, 5]


def test_a_table_that_was_filled_by_hand(servers, name, tmp_path):
    pay(servers, name, ("EUR", "50"))
    servers.cql(f"CREATE KEYSPACE {name} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}")
    for run, table in ((servers.cql, f"{name}.t"), (servers.sql, name)):
        run(f"CREATE TABLE {table} (currency text PRIMARY KEY, sum_amount decimal)")
        for values in ("'EUR', 7", "'XXX', 9"):
            run(f"INSERT INTO {table} (currency, sum_amount) VALUES ({values})")
    sinks = f"[CassandraTable('{name}.t'), JdbcTable('{name}')]"
    chosen = "[steps.aggregate(by='currency', sum='amount')]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=chosen, sinks=sinks)

    masked = twinspark_json("batch", job, status=3)

    [problem] = masked["problems"]
    assert f"cassandra:{name}.t" in problem and "EUR" in problem and "--adopt" in problem
    assert {each["name"] for each in masked["warnings"]} == {"foreign-rows"}
    assert problem in twinspark_json("status", job, status=1)["problems"]

    twinspark("batch", job, "--adopt")
    assert in_cassandra(servers, name) == in_postgres(servers, name) == {"EUR": 50}
    assert problem not in twinspark_json("status", job, status=1)["problems"]
    pay(servers, name, ("XXX", "1"))
    twinspark("batch", job)
    assert in_cassandra(servers, name) == {"EUR": 50, "XXX": 1}


def test_a_column_that_would_merge_or_repeat_values_is_refused(servers, spark, name):
    rows = spark.sql("SELECT 1 AS id, array(1, 2) AS items")
    servers.cql("CREATE TABLE tests.%s (id int PRIMARY KEY, items list<int>)".replace("%s", name))
    with pytest.raises(SchemaError, match=r"frozen<list<int>>"):
        api.write(rows, f"cassandra:tests.{name}", key=["id"])

    servers.cql(f"CREATE TABLE tests.{name}_2 (id int PRIMARY KEY, items frozen<list<int>>)")
    api.write(rows, f"cassandra:tests.{name}_2", key=["id"])
    assert servers.cql(f"SELECT items FROM tests.{name}_2") == [{"items": [1, 2]}]

    servers.sql(f"CREATE EXTENSION IF NOT EXISTS citext; CREATE TABLE {name} (id citext PRIMARY KEY)")
    with pytest.raises(SchemaError, match="differ only in case"):
        api.write(rows.select(F.lit("a").alias("id")), f"jdbc:{name}", key=["id"])


def test_an_archive_is_not_overwritten_by_a_topic_that_was_created_again(servers, name):
    archive = Pipeline(name, live=Topic(name), sinks=[JdbcTable(name)])
    pay(servers, name, ("EUR", "1"), ("EUR", "2"), ("EUR", "3"))
    for _ in range(2):
        run_batch(archive)
    servers.admin.delete_topics([name])[name].result()
    eventually(lambda: name not in servers.topics())
    pay(servers, name, *[("USD", "9")] * 4)

    with pytest.raises(PartialDataError, match="created again"):
        run_batch(archive)
    assert servers.sql(f"SELECT sum(amount) AS total FROM {name}") == [{"total": 6}]


def test_no_reject_has_a_field_that_the_sample_lacked_or_text_that_is_no_json(servers, name):
    values = [json.dumps({"id": n, "amount": 1}).encode() for n in range(1500)]
    values[700:702] = b'{"id": 1, "amount": -1, "card": "%s"}' % CARD.encode(), b'{"card": x%s}' % CARD.encode()
    servers.produce_bytes(name, values, partition=0)
    chosen = [steps.select("id", "amount"), steps.check("amount > 0", "not positive")]

    result = run_batch(Pipeline(name, live=Topic(name), steps=chosen, sinks=[JdbcTable(name)]))

    kept = [(each.value(), each.headers()) for each in servers.messages(f"{name}.rejects")]
    assert len(kept) == 2 and CARD not in f"{kept} {result.rejects}"


def test_a_sum_of_ones_own_is_held_to_the_same_rules(spark):
    rows = spark.sql(
        "SELECT * FROM VALUES ('EUR', 100, 'a'), ('EUR', 5, NULL), ('USD', NULL, '1') t(currency, amount, note)"
    )
    twice = "JOIN VALUES ('EUR'), ('EUR') r(c) ON c = currency"

    def total(query, *before):
        return api.try_steps([*before, steps.sql(query)], rows).rows[0]["n"]

    with pytest.raises(DataError, match=r"(?s)sums amount.*steps\.required"):
        total("SELECT sum(amount) n FROM input")
    assert total("SELECT sum(amount) n FROM input", steps.required("amount")) == 105
    assert total("SELECT sum(coalesce(amount, 0)) + sum(CASE WHEN amount < 9 THEN amount END) n FROM input") == 110
    assert total("SELECT sum(amount) n FROM input WHERE currency = 'EUR'") == 105
    with pytest.raises(PipelineError, match="sums the text note"):
        total("SELECT sum(note) n FROM input")
    with pytest.raises(DataError, match="multiplied rows"):
        total(f"SELECT sum(amount) n FROM input {twice} WHERE amount <= (SELECT max(amount) FROM input)")
    with pytest.raises(DataError, match="multiplied rows"):
        total("SELECT count(*) n FROM input", lambda frame: frame.unionByName(frame.where("amount = 5")))


@pytest.mark.parametrize(
    "chosen",
    [
        [steps.check("id > 0", "no id"), steps.sql("SELECT sum(amount) AS n FROM input")],
        [steps.check("id > 0", "no id"), steps.derive("net", "amount - fee"), steps.aggregate(sum="net")],
        [steps.filter("kind = 'refund'"), steps.check("id > 0", "no id"), steps.aggregate(sum="amount")],
    ],
    ids=["in SQL", "derived", "behind a filter"],
)
def test_a_large_reject_is_past_the_limit_however_it_is_summed(servers, name, chosen):
    refunds = [{"fee": 0.1, "kind": "refund", "id": n, "amount": 1 if n else 1000} for n in range(200)]
    as_json(
        servers,
        name,
        *refunds,
        *(
            [{"fee": 0.1, "kind": "sale", "id": 1, "amount": 10**9}]
            if len(chosen) > 2 and chosen[0].name == "filter"
            else []
        ),
    )

    with pytest.raises(TooManyRejectsError, match=r"(?s)83\.4% of the sum of amount.*--max-rejects 1\."):
        run_batch(Pipeline(name, live=Topic(name), steps=chosen), max_rejects="1%")


def test_which_records_are_copies(spark):
    rows = spark.sql(
        """SELECT *, TIMESTAMP '2025-01-01' AS at, 0 AS _partition FROM VALUES (1, NULL, 1, 0), (1, 10, 2, 1),
           (1, 10, 3, 2), (NULL, 7, 1, 3), (NULL, 7, 1, 4) t(id, amount, attempt, _offset)"""
    )
    first = steps.deduplicate("id", time="at")

    built_in = api.try_steps([first, steps.aggregate(sum="amount:n")], rows)
    own = api.try_steps([steps.required("amount"), first, steps.sql("SELECT sum(amount) n, count(*) FROM input")], rows)

    for result in (built_in, own):
        assert (result.rows[0]["n"], result.counts.duplicates, result.counts.rejected) == (10, 1, 3)


def test_rows_with_no_known_event_time_go_when_stale_and_stay_when_purged(servers, name):
    history = ledger(servers, name, (0, "EUE", 500, 3), *((day, "EUR", 10, day) for day in range(1, 6)))
    by_day = [steps.derive("day", "to_date(at)"), steps.aggregate(by=["currency", "day"], sum="amount")]
    renamed = [DAILY, steps.derive("day", "to_date(window_start)"), steps.select("currency", "day", "sum_amount")]
    copy = [steps.rename({"amount": "sum_amount"})]
    shapes = {"a": (by_day, ()), "b": (renamed, ["currency", "day"]), "c": (copy, "id")}
    pipelines = [
        Pipeline(name + each, history=history, steps=chosen, sinks=[JdbcTable(name + each, key=key)])
        for each, (chosen, key) in shapes.items()
    ]
    for pipeline in pipelines:
        run_batch(pipeline)
    servers.sql(f"UPDATE {name}_in SET currency = 'EUR'; DELETE FROM {name}_in WHERE id = 1")

    for pipeline in [replace(pipelines[0], handover="at"), *pipelines[1:]]:
        is_copy = pipeline.steps is copy
        assert [each.name for each in run_batch(pipeline).warnings] == ["older-rows-kept"] * is_copy
        assert servers.sql(f"SELECT sum(sum_amount) AS n FROM {pipeline.name}") == [{"n": 550}]
