"""Distinct counts and percentiles: exact where the manual says so, and within its error elsewhere."""

import bisect
import math
import random
from decimal import Decimal

import pytest

from support.commands import twinspark_json
from support.payments import pay, utc
from twinspark import JdbcTable, Pipeline, Topic, audit, run_batch, run_stream, steps, try_steps, verify
from twinspark.errors import UsageError

pytestmark = pytest.mark.usefixtures("spark")


@pytest.mark.matrix
def test_small_groups_are_exact(spark):
    frame = spark.sql(
        "SELECT id % 2 AS odd, if(id = 0, '', cast(id AS string)) AS card, cast(id / 100 AS decimal(9,2)) AS amount, "
        "if(id < 4096, id, NULL) AS few, cast(NULL AS int) AS none FROM range(2 * 16384)"
    )
    step = steps.aggregate(
        by="odd", count_distinct=["card", "amount:amounts", "none"], percentile={"few": [0, 0.5, 0.999], "none": 0.5}
    )

    rows = sorted(try_steps([step], frame).rows, key=lambda row: row["odd"])

    for odd, row in enumerate(rows):
        few = range(odd, 4096, 2)
        assert row == {
            "odd": odd,
            "count_distinct_card": 16384,
            "amounts": 16384,
            "count_distinct_none": 0,
            "p0_few": odd,
            "p50_few": few[1023],
            "p99_9_few": few[math.ceil(0.999 * 2048) - 1],
            "p50_none": None,
        }
    with pytest.raises(UsageError, match="from 0 to 1"):
        try_steps([steps.aggregate(percentile={"few": 95})], frame)


@pytest.mark.matrix
def test_large_groups_are_within_the_error_and_a_distinct_count_is_the_same_in_any_order(spark):
    step = steps.aggregate(count_distinct="id", percentile={"id": 0.95})

    one, other = (try_steps([step], spark.range(0, 300_000, 1, parts)).rows[0] for parts in (1, 5))

    assert one["count_distinct_id"] == other["count_distinct_id"] == pytest.approx(300_000, rel=0.02)
    assert all(0.9486 <= row["p95_id"] / 300_000 <= 0.9514 for row in (one, other))


def test_the_command_line(servers, name):
    pay(servers, name, ("EUR", "1.10"), ("EUR", "1.10"), ("EUR", "7.25"))

    printed = twinspark_json("aggregate", name, "--count-distinct", "amount", "--percentile", "amount=0.5")

    assert printed["rows"] == [{"count_distinct_amount": 2, "p50_amount": "1.10"}]


@pytest.mark.slow
def test_through_a_baseline_and_an_audit_allows_just_the_error(servers, name, tmp_path):
    """History has the amounts as another type, and some of the same ones."""
    chance = random.Random(2)
    early, late = ([Decimal(chance.randrange(10**5)) / 100 for _ in range(20_000)] for _ in range(2))
    servers.sql(f"CREATE TABLE {name}_archive (currency text, amount numeric, at timestamptz)")
    servers.sql(f"INSERT INTO {name}_archive SELECT 'EUR', unnest(%s), %s", early, utc("2025-01-01 09:00"))
    servers.sql(f"INSERT INTO {name}_archive VALUES ('USD', 1, '2025-01-01 09:00Z'), ('USD', 2, '2025-01-01 09:00Z')")
    measures = steps.aggregate(by="currency", count=True, count_distinct="amount:n", percentile={"amount:p": 0.9})
    chosen = [measures, steps.derive("cents", "p * 100")]
    history, sinks = JdbcTable(f"{name}_archive"), [JdbcTable(name)]
    pipeline = Pipeline(name, history=history, live=Topic(name), handover="at", steps=chosen, sinks=sinks)
    pay(servers, name, ("USD", "2.00"))
    run_batch(pipeline)
    pay(servers, name, ("USD", "3"), *(("EUR", amount) for amount in late))

    run_stream(pipeline, once=True, checkpoint=str(tmp_path))

    euros, dollars = servers.sql(f"SELECT * FROM {name} ORDER BY currency")
    assert (dollars["count"], dollars["n"], dollars["p"]) == (4, 3, 3)
    assert (euros["count"], euros["n"]) == (40_000, pytest.approx(len({*early, *late}), rel=0.02))
    assert bisect.bisect(sorted(early + late), euros["p"]) / 40_000 == pytest.approx(0.9, abs=0.0014)
    assert audit(pipeline).agrees
    servers.sql(f"UPDATE {name} SET p = p + CASE currency WHEN 'EUR' THEN 10 ELSE 0.01 END")
    assert sorted(each.key["currency"] for each in audit(pipeline).differences) == ["EUR", "USD"]
    assert verify(Pipeline(name, live=Topic(name), steps=chosen), micro_batches=2).agrees
