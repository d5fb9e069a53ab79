import csv
import io
import random
from collections import defaultdict
from decimal import Decimal

import pytest

import twinspark as api
from support.commands import shared_data, twinspark, twinspark_json
from support.payments import counts, decimal, pay, record, totals, utc, written

pytestmark = pytest.mark.usefixtures("spark")
BY_CURRENCY = ["--by", "currency", "--sum", "amount"]


@pytest.mark.quick
def test_real_purchase_cards_reach_the_screen_and_both_sinks(servers, name):
    file = shared_data("payments/birmingham-purchase-cards.csv")
    expected = defaultdict(Decimal)
    for row in csv.DictReader(file.read_text().splitlines()):
        expected[row["ORIGINAL CUR"]] += Decimal(row["ORIGINAL GROSS AMT"])
    twinspark("load", file, "--to", f"kafka:{name}")
    columns = ("original_cur", "sum_original_gross_amt")

    for _ in range(2):  # a second run must not double them
        sinks = ["--to", f"kafka:{name}_totals", "--to", f"cassandra:{name}.totals"]
        printed = twinspark_json("aggregate", name, "--by", "original_cur", "--sum", "original_gross_amt", *sinks)

        assert totals(printed["rows"], *columns) == expected
        assert printed["counts"] == counts(54229, 54229)
        assert totals(servers.cql(f"SELECT * FROM {name}.totals"), *columns) == expected
        in_kafka = servers.latest_by_key(f"{name}_totals")
        assert {currency: value[columns[1]] for currency, value in in_kafka.items()} == expected
    assert expected["GBP"] == Decimal("11203480.94")


@pytest.mark.quick
def test_every_measure_and_a_filter(servers, name):
    pay(servers, name, ("EUR", "1.10"), ("EUR", "2.20"), ("USD", "5.00"), ("USD", "-1.00"))
    measures = ["--sum", "amount:total", "--avg", "amount", "--min", "amount", "--max", "amount", "--count"]

    printed = twinspark_json("aggregate", name, "--by", "currency", *measures, "--where", "amount > 0")

    assert [list(row.values()) for row in printed["rows"]] == [
        ["EUR", "3.30", "1.650000", "1.10", "2.20", 2],
        ["USD", "5.00", "5.000000", "5.00", "5.00", 1],
    ]
    assert list(printed["rows"][0]) == ["currency", "total", "avg_amount", "min_amount", "max_amount", "count"]
    assert printed["counts"] == counts(4, 3, filtered=1)


def test_nested_fields_and_doubles_from_python(servers, name):
    schema = record("sale", price=record("price", currency="string", amount="double"))
    amounts = [0.1, 0.2, float("nan")]
    servers.produce(name, schema, [{"price": {"currency": "EUR", "amount": amount}} for amount in amounts])

    result = api.aggregate(name, by="price.currency", sum="price.amount")

    assert result.rows == [{"price_currency": "EUR", "sum_price_amount": Decimal("0.3")}]
    assert "NaN" in result.rejects[0].reason


def test_windows_follow_their_time_zone_through_a_change_of_clocks(servers, name):
    times = ["2025-10-25 21:59", "2025-10-25 22:00", "2025-10-26 22:59", "2025-10-26 23:00"]
    pay(servers, name, *(("EUR", "1.00", time) for time in times))

    rows = api.aggregate(name, count=True, window="1 day", time="at", zone="Europe/Rome").rows

    assert [tuple(row.values()) for row in rows] == [
        (utc("2025-10-24 22:00"), utc("2025-10-25 22:00"), 1),
        (utc("2025-10-25 22:00"), utc("2025-10-26 23:00"), 2),
        (utc("2025-10-26 23:00"), utc("2025-10-27 23:00"), 1),
    ]


def test_a_time_range_that_misses_a_partition_and_is_out_of_order(servers, name):
    servers.create_topic(name, partitions=3)
    for partition, day, amount in [(0, 1, "1"), (1, 9, "20"), (1, 5, "300"), (1, 1, "4000"), (1, 6, "50000")]:
        pay(
            servers,
            name,
            ("EUR", amount),
            partition=partition,
            timestamp=int(utc(f"2025-01-0{day}").timestamp() * 1000),
        )

    printed = twinspark_json("aggregate", name, *BY_CURRENCY, "--since", "2025-01-05", "--until", "2025-01-07")

    assert totals(printed["rows"]) == {"EUR": 50300}
    assert printed["counts"] == counts(2, 2)


def test_an_empty_topic_and_a_filter_that_keeps_nothing(servers, name):
    pay(servers, name)
    assert twinspark_json("aggregate", name, *BY_CURRENCY) == {"rows": [], "counts": counts(0, 0), "warnings": []}

    pay(servers, name, ("EUR", "1.00"))
    printed = twinspark_json("aggregate", name, *BY_CURRENCY, "--where", "amount > 5", "--to", f"jdbc:{name}")
    assert (printed["rows"], printed["counts"]) == ([], counts(1, 0, filtered=1))
    assert printed["writes"] == [written(f"jdbc:{name}", 0)]


def test_a_sum_beyond_its_type_fails_loudly(servers, name):
    servers.produce(name, record("big", amount=decimal(38, 18)), [{"amount": Decimal("9" * 20)}] * 2)

    message = twinspark("aggregate", name, "--sum", "amount", status=1).stderr
    assert "overflows" in message and "try_sum" not in message and "ansi" not in message
    assert "overflows" in twinspark("sql", f"SELECT sum(amount) FROM {name}", status=1).stderr


def test_sums_in_the_decoder_survive_a_narrow_type_nulls_and_many_groups(servers, name):
    chance = random.Random(0)
    keys = [f"k{number}" for number in range(12_000)] + ["EUR", " eur"] * 2000
    sales = [{"currency": key, "amount": chance.choice([None, Decimal("99.99"), Decimal("-0.01")])} for key in keys]
    servers.produce(name, record("sale", currency="string", amount=["null", decimal(4, 2)]), sales, partition=0)
    expected = defaultdict(list)
    for sale in (sale for sale in sales if sale["amount"] is not None):
        expected[sale["currency"].strip().upper()].append(sale["amount"])
    cleansing = [api.steps.trim("currency"), api.steps.upper("currency"), api.steps.required("amount")]
    total = api.steps.aggregate(by="currency", sum="amount", count=True)

    result = api.run_batch(api.Pipeline(name, live=api.Topic(name), steps=[*cleansing, total]))

    assert "__weight" in result.frame._jdf.queryExecution().optimizedPlan().toString()
    assert list(result.tuples()) == sorted((key, sum(each), len(each)) for key, each in expected.items())
    kept = sum(map(len, expected.values()))
    assert result.counts.as_dict() == counts(16_000, kept, rejected=16_000 - kept)
    assert all(sales[reject.offset]["amount"] is None for reject in result.rejects)


def test_a_clean_topic_is_scanned_once_for_three_sinks(servers, spark, name):
    pay(servers, name, ("EUR", "1.00"), ("USD", "2.00"), ("EUR", "3.00"))
    seen = spark.sparkContext.accumulator(0)

    def count_each_row(frame):
        from pyspark.sql.functions import udf

        return frame.where(udf(lambda _: seen.add(1) or True, "boolean", useArrow=False)("currency"))

    sinks = [api.Topic(f"{name}_out"), api.CassandraTable(f"{name}.out"), api.JdbcTable(name)]
    steps = [count_each_row, api.steps.aggregate(by="currency", sum="amount")]
    api.run_batch(api.Pipeline(name, live=api.Topic(name), steps=steps, sinks=sinks))

    assert seen.value == 3


def test_keys_stay_text_in_terminals_and_spreadsheets(servers, name):
    keys = ["\x1b[2Jx", "=1+1", "[red]x"]
    pay(servers, name, *((key, "-1.00") for key in keys))

    table = twinspark("aggregate", name, *BY_CURRENCY).stdout
    sheet = list(csv.reader(io.StringIO(twinspark("aggregate", name, *BY_CURRENCY, "--format", "csv").stdout)))

    assert "\x1b" not in table and "\\x1b[2Jx" in table and "[red]x" in table
    assert sheet[2] == ["'=1+1", "-1.00"]
    assert list(totals(twinspark_json("aggregate", name, *BY_CURRENCY)["rows"])) == keys


@pytest.mark.quick
def test_misspelt_names_get_a_suggestion_and_create_nothing(servers, name):
    pay(servers, name, ("EUR", "1.00"))

    field = twinspark("aggregate", name, "--sum", "ammount", status=1).stderr
    topic = twinspark("aggregate", f"{name}x", "--count", status=1).stderr

    assert f'topic "{name}" has no field "ammount". Did you mean "amount"?' in field
    assert f'Did you mean "{name}"?' in topic
    assert "repeat the option" in twinspark("aggregate", name, "--by", "currency,at", "--count", status=1).stderr
    assert 'Did you mean "SELECT"?' in twinspark("sql", f"SELEC * FROM {name}", status=2).stderr
    assert 'Did you mean "up"?' in twinspark("stack", "start", status=2).stderr
    assert f"{name}x" not in servers.topics()


@pytest.mark.quick
@pytest.mark.parametrize(
    "arguments",
    [
        ["t"],
        ["t", "--count", "--window", "1 hour"],
        ["t", "--count", "--window", "soon", "--time", "at"],
        ["t", "--count", "--once"],
        ["t", "--count", "--since", "yesterday"],
        ["t", "--count", "--max-rejects", "many"],
        ["t", "--count", "--to", "casandra:a.b"],
        ["cassandra:a.b", "--count"],
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert twinspark("aggregate", *arguments, status=2).stderr.startswith("Error: ")


def test_a_session_in_another_zone_or_without_ansi_is_refused(servers, spark, name):
    pay(servers, name, ("EUR", "1.00"))
    other = spark.newSession()
    other.conf.set("spark.sql.ansi.enabled", "false")

    with pytest.raises(api.errors.SetupError, match=r"spark\.sql\.session\.timeZone.*spark\.sql\.ansi\.enabled"):
        api.aggregate(name, count=True, spark=other)
