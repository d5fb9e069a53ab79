"""What a user's own steps do to rows is seen, counted and, where it is declared, held to."""

from dataclasses import replace
from decimal import Decimal

import pytest
from pyspark.sql import functions as F

from support.commands import twinspark_json
from support.payments import MOMENT, counts, decimal, incomplete, pay, record, totals, utc
from support.servers import eventually
from twinspark import JdbcTable, Pipeline, Stream, Topic, run_batch, run_stream, steps, try_steps
from twinspark.errors import DataError, DuplicateKeyError, PipelineError, TooManyRejectsError

SUM = steps.aggregate(by="currency", sum="amount")
DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
GROUP_BY = steps.sql("SELECT currency, sum(amount) AS sum_amount FROM input GROUP BY 1")
BY_DAY = "SELECT to_date(at) AS day, sum(amount) AS sum_amount FROM input GROUP BY day"


@pytest.fixture
def payments(spark):
    rows = "('EUR', 100, 1), ('USD', 10, 2), ('GBP', 50, 3)"
    return spark.sql(
        f"SELECT currency, amount, timestamp_seconds(s) AS at FROM VALUES {rows} AS t(currency, amount, s)"
    )


def with_rates(rows, how="inner"):
    def add_rate(frame):
        return frame.join(frame.sparkSession.sql(f"SELECT * FROM VALUES {rows} AS r(currency, rate)"), "currency", how)

    return add_rate


BAD_RATES = with_rates("('EUR', 1), ('EUR', 1), ('USD', 1)")


def stream_once(pipeline, **options):
    return run_stream(pipeline, once=True, **options)


def into_table(name, *chosen, key=(), **options):
    return Pipeline(name, live=Topic(name), steps=chosen, sinks=[JdbcTable(name, key=key)], **options)


@pytest.mark.parametrize("total", [SUM, DAILY, GROUP_BY, steps.fill_mean("amount", time="at")])
def test_steps_follow_a_total(payments, total):
    column = "amount" if total.name == "fill_mean" else "sum_amount"
    after = [steps.derive("cents", f"{column} * 100"), steps.filter(f"{column} > 10"), steps.cast({"cents": "int"})]

    assert totals(try_steps([total, *after], payments).rows, total="cents") == {"EUR": 10000, "GBP": 5000}


@pytest.mark.parametrize(
    "look",
    [
        lambda frame: frame.show(1) or frame,
        lambda frame: frame.isEmpty() or frame,
        lambda frame: frame.cache().first() and frame,
        lambda frame: frame.localCheckpoint(),
        lambda frame: frame.sparkSession.createDataFrame(frame.collect(), frame.schema),
        lambda frame: frame.orderBy("id").limit(1000),
        lambda frame: frame.where("id < 9").union(frame.where("id >= 9")),
    ],
)
def test_looking_at_a_frame_disturbs_no_count(spark, look):
    chosen = [steps.check("id % 2 = 0", "odd"), look, steps.check("id >= 20", "small"), steps.aggregate(count=True)]

    result = try_steps(chosen, spark.range(0, 100, numPartitions=4))

    assert (result.rows, result.counts.as_dict()) == ([{"count": 40}], counts(100, 40, rejected=60))


@pytest.mark.parametrize(
    "step", [steps.filter("false"), lambda f: f.limit(0), lambda f: f.join(f.sparkSession.range(0))]
)
def test_a_step_that_keeps_nothing_still_counts_what_was_read(payments, step):
    assert try_steps([step, SUM], payments).counts.as_dict() == counts(3, 0, filtered=3)


@pytest.mark.usefixtures("spark")
def test_a_look_does_not_defeat_the_limit_on_rejects(servers, name):
    pay(servers, name, *[("EUR", "1"), ("EUR", "-1")] * 50)
    chosen = [steps.check("amount > 0", "a refund"), lambda frame: frame.first() and frame, SUM]

    with pytest.raises(TooManyRejectsError, match="50 of 100 records"):
        run_batch(into_table(name, *chosen, max_rejects=0))
    assert len(twinspark_json("rejects", name)["rows"]) == 50


@pytest.mark.parametrize(
    "chosen",
    [
        [BAD_RATES, SUM],
        [lambda frame: BAD_RATES(frame).groupBy("currency").agg(F.sum("amount").alias("sum_amount"))],
    ],
)
def test_a_dropped_row_does_not_hide_behind_a_doubled_one(payments, chosen):
    with pytest.raises(DataError, match="multiplied rows: it made 3 out of 2 rows, and dropped 1"):
        try_steps(chosen, payments)


def test_a_join_is_watched_after_an_explode_and_after_a_total_too(spark, payments):
    order = spark.sql("SELECT array('EUR', 'GBP') AS items")

    with pytest.raises(DataError, match=r"step 2 \(add_rate\) multiplied rows: it made 2"):
        try_steps([steps.derive("currency", "explode(items)"), BAD_RATES], order)
    with pytest.raises(DataError, match=r"step 2 \(add_rate\) multiplied rows: it made 3"):
        try_steps([SUM, BAD_RATES], payments)
    declared = [steps.custom(BAD_RATES, effect="multiplies"), with_rates("('EUR', 1)", "left_semi")]
    assert try_steps(declared, payments).counts.as_dict() == counts(3, 1, filtered=2)


def test_a_declaration_is_held_to(payments, caplog):
    def unknown(frame):
        return frame.sparkSession.createDataFrame(frame.collect()[:2], frame.schema)

    for function, effect, error, message in [
        (BAD_RATES, "drops", DataError, "add_rate.* multiplied rows"),
        (with_rates("('EUR', 1)"), "keeps", DataError, "dropped 2 of 3 rows"),
        (unknown, "keeps", DataError, "dropped 1 of 3 rows"),
        (lambda frame: frame.groupBy("currency").count(), "keeps", PipelineError, "but it combines rows"),
    ]:
        with pytest.raises(error, match=message):
            try_steps([steps.custom(function, effect=effect)], payments)
    assert caplog.text == ""
    assert try_steps([unknown], payments).counts.as_dict() == counts(3, 2, filtered=1)
    assert "cannot be seen in its plan" in caplog.text


def test_a_misspelt_field_shows_only_the_users_columns(payments):
    for step in (steps.filter("ammount > 0"), steps.derive("a", "__fat"), steps.sql("SELECT ammount FROM input")):
        with pytest.raises(PipelineError, match="cannot be resolved") as refusal:
            try_steps([steps.required("amount"), steps.fill_mean("amount", time="at"), step], payments)
        assert "`__" not in str(refusal.value).replace("`__fat`", "") and "twinspark_" not in str(refusal.value)


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("run", [run_batch, stream_once])
def test_a_join_with_a_grouped_lookup_leaves_records_that_keep_their_place(servers, name, run):
    pay(servers, name, ("EUR", "1"), ("EUR", "1"), ("USD", "-2"), key="k", partition=1)

    def add_rate(frame):
        rates = frame.sparkSession.sql("SELECT * FROM VALUES ('EUR', 1), ('EUR', 3), ('USD', 1) AS r(currency, rate)")
        return frame.join(rates.groupBy("currency").agg(F.max("rate").alias("rate")), "currency").distinct()

    result = run(into_table(name, add_rate, steps.check("amount > 0", "a refund"), key="currency", max_rejects=1))

    assert result.counts.as_dict() == counts(3, 1, duplicates=1, rejected=1)
    assert totals(servers.sql(f"SELECT * FROM {name}"), total="rate") == {"EUR": 3}
    assert [(r["partition"], r["offset"], r["key"]) for r in twinspark_json("rejects", name)["rows"]] == [
        (1, 2, "aw==")
    ]


@pytest.mark.usefixtures("spark")
def test_exploded_rows_do_not_share_a_records_place(servers, name):
    order = record("order", id="long", at=MOMENT, items={"type": "array", "items": "string"})
    servers.produce(name, order, [{"id": n, "at": utc("2025-01-01"), "items": ["a"] * n} for n in (2, 3)])
    chosen = [steps.deduplicate("id", time="at"), steps.derive("item", "explode(items)")]

    with pytest.raises(DuplicateKeyError, match="_offset"):
        run_batch(into_table(name, *chosen))


def by_sparks_window(frame):
    days = frame.groupBy(F.window("at", "1 day")).agg(F.sum("amount").alias("sum_amount"))
    return days.select(F.col("window.start").alias("day"), "sum_amount")


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(
    ("kind", "own"), [(steps.sql, BY_DAY), (steps.custom, by_sparks_window)], ids=["sql", "function"]
)
@pytest.mark.slow
def test_a_users_own_window_runs_once_it_is_declared(servers, name, kind, own):
    servers.sql(f"""CREATE TABLE {name}_history AS SELECT amount::numeric(18,2), at::timestamptz
        FROM (VALUES (1, '2025-01-01'), (2, '2025-01-02'), (3, '2025-01-09')) AS t(amount, at)""")
    pay(servers, name, ("EUR", "20", "2025-01-02"), ("EUR", "30", "2025-01-09"))
    pipeline = into_table(name, kind(own), key="day", history=JdbcTable(f"{name}_history"))

    with pytest.raises(PipelineError, match=r'declare that.*window="1 day"'):
        run_batch(pipeline)
    declared = replace(pipeline, steps=[kind(own, by="day", window="1 day", time="at")])
    run_batch(declared)
    stream_once(declared)

    assert [row["sum_amount"] for row in servers.sql(f"SELECT * FROM {name} ORDER BY day")] == [1, 2, 30]


@pytest.mark.usefixtures("spark")
def test_a_stream_stops_before_it_writes_too_many_rejects_and_goes_on_once_it_may(servers, name):
    pay(servers, name, ("EUR", "1"))
    pipeline = into_table(name, SUM, max_rejects=0)
    stream_once(pipeline)
    pay(servers, name, ("EUR", "20"))
    servers.produce_bytes(name, [b"garbage"])

    with pytest.raises(TooManyRejectsError, match=r"1 of the last 2 records\. It stopped before"):
        stream_once(pipeline)
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 1}
    stream_once(pipeline, max_rejects=1)
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 21}
    assert len(twinspark_json("rejects", name)["rows"]) == 1


@pytest.mark.usefixtures("spark")
def test_a_stream_reads_a_new_symbol_as_a_batch_does_and_names_other_changes(servers, name):
    def send(symbols, currency, amount, **default):
        enum = {"type": "enum", "name": "currency", "symbols": symbols, "default": "OTHER"}
        schema = record("payment", currency=enum, amount=decimal(9, 2))
        schema["fields"][0] |= default
        servers.produce(name, schema, [{"currency": currency, "amount": Decimal(amount)}])

    send(["EUR", "DEM", "OTHER"], "DEM", 500)
    send(["EUR", "OTHER"], "EUR", 1)
    with Stream(pipeline := into_table(name, SUM)) as stream:
        eventually(lambda: stream.wait(0.05) or stream.counts.read == 2)
        send(["EUR", "OTHER", "CHF"], "CHF", 7)
        eventually(lambda: stream.wait(0.05) or stream.counts.read == 3)

    expected = {"EUR": 1, "CHF": 7, "OTHER": 500}
    assert (
        totals(servers.sql(f"SELECT * FROM {name}")) == totals(run_batch(replace(pipeline, sinks=[])).rows) == expected
    )
    send(["EUR", "OTHER", "CHF"], "CHF", 7, default="EUR")
    assert 'the field "currency" has another default' in incomplete(stream_once, pipeline).problems[0]
    assert stream_once(pipeline, rebuild=True).problems == []
