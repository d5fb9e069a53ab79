"""Lookups: one match for each record, in batch and stream, from each kind of source."""

import json
import random
from dataclasses import replace
from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import twinspark as api
from support.payments import counts, pay, totals, utc
from support.servers import eventually
from twinspark import Files, JdbcTable, Pipeline, Stream, Topic, run_batch, run_stream, steps, try_steps, verify
from twinspark.compile.snapshots import Snapshots
from twinspark.connectors.postgres.client import Postgres
from twinspark.errors import CheckpointError, DataError, PipelineError, ServerError, TooManyRejectsError
from twinspark.spark.conf import temporarily

pytestmark = pytest.mark.usefixtures("spark")
AS_OF = {"on": "currency", "as_of": ("at", "valid_from")}
IN_EUR = [steps.derive("eur", "round(amount * rate, 2)"), steps.aggregate(by="currency", sum="eur")]


def csv_file(folder, *lines):
    (folder / "lookup.csv").write_text("\n".join(lines))
    return Files(folder / "lookup.csv")


def rates_table(servers, name, *rates):
    servers.sql(f"CREATE TABLE {name}_rates (currency text, valid_from date, rate numeric)")
    for rate in rates:
        servers.sql(f"INSERT INTO {name}_rates VALUES (%s, %s, %s)", *rate)
    return JdbcTable(f"{name}_rates")


@pytest.mark.parametrize(
    ("missing", "rows", "dropped"),
    [("reject", [], {"rejected": 2}), ("drop", [], {"filtered": 2}), ("keep", [(3, None), (None, None)], {})],
)
def test_a_record_with_no_match(spark, tmp_path, missing, rows, dropped):
    merchants = csv_file(tmp_path, "id,country", "1,DE", "2,FR", ",GB", "9,IT", "9,ES")  # no record needs 9
    step = steps.lookup(merchants, on={"merchant": "id"}, columns="country:land", missing=missing)

    result = try_steps([step], spark.sql("SELECT explode(array(1, 2, 3, NULL)) AS merchant"))

    assert result.columns == ["merchant", "land"]
    assert set(result.tuples()) == {(1, "DE"), (2, "FR"), *rows}
    assert result.counts.as_dict() == counts(4, 2 + len(rows), **dropped)
    assert ('merchant is "3", for which' in str(result.rejects)) == (missing == "reject")


@pytest.mark.matrix
def test_two_candidates_name_the_key_and_a_clashing_column_is_refused(spark, tmp_path):
    rates = csv_file(tmp_path, "currency,valid_from,rate", *["EUR,2025-01-01,1"] * 2, "EUR,2025-01-02,2")

    def at(day, *first):
        frame = spark.sql(f"SELECT 'EUR' AS currency, timestamp '{day}' AS at")
        return try_steps([*first, steps.lookup(rates, **AS_OF)], frame).rows

    assert at("2025-01-02")[0]["rate"] == 2
    assert at("2025-01-01", steps.filter("false")) == []
    with pytest.raises(DataError, match=r'currency is "EUR", for which .* several rows .* from 2025-01-01'):
        at("2025-01-01 23:59:59.999999")
    with pytest.raises(PipelineError, match='a column "rate" already'):
        at("2025-01-02", steps.derive("rate", "1"))


@pytest.mark.parametrize("threshold", ["10m", "-1"], ids=["broadcast", "too big to broadcast"])
def test_as_of_takes_the_latest_row_not_after_the_record(spark, tmp_path, threshold):
    chance, start = random.Random(1), utc("2025-01-01")
    rates = {(c, m): n for n, c in enumerate("A" * 300 + "B" * 20 + "C") for m in [chance.randrange(10_000)]}
    asked = [*rates, *((c, m - 1) for c, m in rates), *((chance.choice("ABCD"), n * 97 - 2000) for n in range(200))]
    lines = (f"{c},{(start + timedelta(minutes=m)).isoformat()},{n}" for (c, m), n in rates.items())
    step = steps.lookup(csv_file(tmp_path, "currency,valid_from,rate", *lines), **AS_OF, missing="keep")
    given = json.dumps([{"currency": c, "m": m} for c, m in asked])
    frame = spark.sql(f"SELECT inline(from_json('{given}', 'array<struct<currency string, m int>>'))")

    with temporarily(spark, {"spark.sql.autoBroadcastJoinThreshold": threshold}):
        result = try_steps([steps.derive("at", "timestampadd(MINUTE, m, timestamp '2025-01-01')"), step], frame)

    def in_force(currency, minute):
        return rates.get(max(((c, m) for c, m in rates if c == currency and m <= minute), default=None))

    assert sorted((r["currency"], r["m"], r["rate"]) for r in result.rows) == sorted((*a, in_force(*a)) for a in asked)
    assert ("BroadcastHashJoin" in result.frame._jdf.queryExecution().toString()) == (threshold != "-1")


@pytest.mark.parametrize("expression", ["round(a {} b, 2)", "cast(a {} b AS decimal(18,2))"])
@pytest.mark.parametrize(("sign", "a", "b"), [("*", "0.04", "0.124999"), ("/", "1", "200.0001")])
@pytest.mark.matrix
def test_wide_decimals_are_rounded_once(spark, expression, sign, a, b):
    frame = spark.sql(f"SELECT cast({a} AS decimal(38,18)) AS a, cast({b} AS decimal(38,18)) AS b")
    text = expression.format(sign)
    with localcontext(prec=60):
        exact = Decimal(a) * Decimal(b) if sign == "*" else Decimal(a) / Decimal(b)

    result = try_steps([steps.derive("c", text), steps.sql(f"SELECT c, {text} AS d FROM input")], frame)

    assert list(result.tuples()) == [(exact.quantize(Decimal("0.01"), ROUND_HALF_UP),) * 2]
    assert frame.selectExpr(text).first()[0] == Decimal("0.01")  # Spark by itself


def test_a_quotient_that_is_multiplied_again_and_a_query_round_as_by_hand(spark, tmp_path):
    file = csv_file(tmp_path, "amount,rate", "10.03,0.124999")
    query = f"SELECT round(amount / 30 * 15, 2), round(0.04 * rate * amount / amount, 2) FROM `{file}` ORDER BY 1"

    assert tuple(api.query(query).first()) == (Decimal("5.02"), 0)


def test_a_topic_is_read_by_its_latest_values(servers, spark, name):
    def send(key, *value):
        fields = dict(zip(["currency", "valid_from", "rate"], value, strict=False))
        servers.produce_bytes(name, [json.dumps(fields).encode() if value else None], partition=0, key=key)

    for change in [("USD", "01", 1), ("USD", "03", 2), ("USD", "03", 3), ("GBP", "01", 4), ("CHF", "01", 5)]:
        send(change[0], change[0], f"2025-01-{change[1]}", change[2])
    send("GBP")
    send(None, "NOK", "2025-01-01", 6)
    send(None, "NOK", "2025-01-01", 7)
    frame = spark.sql("SELECT explode(array('USD', 'GBP', 'CHF', 'NOK')) AS currency, timestamp '2025-01-02' AS at")

    def rates(**options):
        rows = try_steps([steps.lookup(Topic(name), columns="rate", missing="drop", **options)], frame).rows
        return totals(rows, total="rate")

    assert rates(on="currency") == {"USD": 3, "CHF": 5, "NOK": 7}
    assert rates(**AS_OF) == {"USD": 1, "CHF": 5, "NOK": 7}


@pytest.mark.quick
def test_a_refresh_that_fails_in_any_way_keeps_the_old_rows():
    first, snapshots = SimpleNamespace(label="the rates"), Snapshots()
    read = Mock(side_effect=[first, OSError("no answer from https://me:hunter2@rates")])
    snapshots.get("rates", read, timedelta(0))

    assert snapshots.refreshed(even_if_not_due=True).get("rates", read, timedelta(0)) is first
    assert "the lookup goes on with the rows that the rates had" in snapshots.failures[0]
    assert "no answer from https://me:***@rates" in snapshots.failures[0]


def test_a_table_that_vanishes_while_it_is_opened(servers, spark, name, monkeypatch):
    lookup = steps.lookup(rates_table(servers, name), **AS_OF)
    monkeypatch.setattr(Postgres, "unique_keys", lambda *_: servers.sql(f"DROP TABLE {name}_rates"))

    with pytest.raises(ServerError, match=f'"{name}_rates" does not exist'):
        try_steps([lookup], spark.sql("SELECT 'USD' AS currency, now() AS at"))


@pytest.mark.slow
def test_a_stream_refreshes_and_outlives_an_outage_of_the_lookup(servers, name, tmp_path, caplog):
    rates = rates_table(servers, name, ("USD", "2025-01-01", "0.5"))
    lookup = steps.lookup(rates, **AS_OF, refresh="1 second")
    pipeline = Pipeline(name, live=Topic(name), steps=[lookup, *IN_EUR], sinks=[JdbcTable(name)])
    pay(servers, name, ("USD", "10"), ("GBP", "1"))

    def serves(**expected):
        eventually(
            lambda: stream.wait(0.1) or totals(servers.sql(f"SELECT * FROM {name}"), total="sum_eur") == expected
        )

    with Stream(pipeline, checkpoint=str(tmp_path)) as stream:
        serves(USD=5)
        servers.sql(f"ALTER TABLE {name}_rates RENAME TO {name}_away")
        eventually(lambda: "the lookup goes on with the rows" in caplog.text)
        pay(servers, name, ("USD", "2"))
        serves(USD=6)
        first_query = stream.query
        servers.sql(f"INSERT INTO {name}_away VALUES ('USD', '2025-01-02', 2), ('GBP', '2025-01-01', 3)")
        servers.sql(f"ALTER TABLE {name}_away RENAME TO {name}_rates")
        eventually(lambda: stream.query is not first_query)
        pay(servers, name, ("USD", "100", "2025-01-02 00:00"))
        serves(USD=206)
        assert "keep their old match until the next batch" in caplog.text
        run_batch(pipeline)
        pay(servers, name, ("GBP", "1"))
        serves(USD=206, GBP=6)

    assert len(servers.messages(f"{name}.rejects")) == 1
    other = steps.lookup(JdbcTable(query=f"SELECT * FROM {name}_rates"), **AS_OF)
    with pytest.raises(CheckpointError, match="steps"):
        run_stream(replace(pipeline, steps=[other, *IN_EUR]), once=True, checkpoint=str(tmp_path))


@pytest.mark.slow
def test_a_lookup_after_a_total_and_one_that_is_shuffled(servers, spark, name, tmp_path):
    rates = rates_table(servers, name, ("USD", "2025-01-01", "0.5"), ("USD", "2025-01-02", "0.25"))
    names = steps.lookup(csv_file(tmp_path, "currency,name", "USD,dollar"), on="currency")
    chosen = [steps.lookup(rates, **AS_OF), steps.deduplicate("amount", time="at"), *IN_EUR, names]
    pay(servers, name, ("USD", "10"), ("USD", "10"), ("USD", "8", "2025-01-02 10:00"))

    with temporarily(spark, {"spark.sql.autoBroadcastJoinThreshold": "-1"}):
        outcome = verify(Pipeline(name, live=Topic(name), steps=chosen))

    assert outcome.agrees
    assert [tuple(row) for row in outcome.stream.collect()] == [("USD", 7, "dollar")]


@pytest.mark.slow
def test_a_backfills_reject_limit_goes_by_its_own_days(servers, name, tmp_path):
    pay(
        servers, name, *[("USD", "1", "2025-01-01")] * 300, ("USD", "1", "2025-01-02"), ("XXX", "9", "2025-01-02 23:00")
    )
    daily = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
    chosen = [steps.lookup(csv_file(tmp_path, "currency,rate", "USD,1.0"), on="currency"), IN_EUR[0], daily]
    pipeline = Pipeline(name, history=Topic(name), steps=chosen)

    assert run_batch(pipeline, since="2025-01-01", until="2025-01-02", max_rejects=0).row_count == 1
    with pytest.raises(TooManyRejectsError, match="1 of 2 records"):
        run_batch(pipeline, since="2025-01-02", until="2025-01-02 01:00", max_rejects="1%")
