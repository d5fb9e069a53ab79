from decimal import Decimal

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

from support.payments import counts, utc
from twinspark import steps, try_steps
from twinspark.errors import DataError, PipelineError

pytestmark = pytest.mark.quick


@pytest.fixture
def run(spark):
    def run(chosen, columns, *rows):
        values = ", ".join(f"({row})" for row in rows)
        return try_steps(chosen, spark.sql(f"SELECT * FROM VALUES {values} AS t({columns})"))

    return run


def test_columns_are_joined_chosen_and_renamed(run):
    chosen = [
        steps.trim("a"),
        steps.upper("a"),
        steps.lower("b"),
        steps.null_if("c", sentinel=-200),
        steps.join_columns("a", "b", into="ab", separator="/"),
        steps.rename({"c": "n"}),
        steps.drop("a"),
        steps.select("ab", "n"),
    ]

    result = run(chosen, "a, b, c", "' x\\t', 'Y', -200.0", "NULL, 'Z', 1.5")

    assert result.rows == [{"ab": "X/y", "n": None}, {"ab": None, "n": Decimal("1.5")}]


def test_timestamps_in_several_formats_and_a_zone(run):
    parse = steps.parse_timestamp(
        "t", ["dd/MM/yyyy HH.mm", "yyyy-MM-dd HH:mm", "yyyy-MM-dd HH:mmXXX"], zone="Europe/Rome"
    )
    good = ["'01/02/2025 10.00'", "'2025-10-26 02:30'", "'2025-07-01 10:00+09:00'"]

    result = run([parse], "t", *good, "'2025-03-30 02:30'", "'31/02/2025 10.00'", "''", "NULL")

    # 02:30 came twice on 26 October, and the first is meant.
    assert list(result.tuples()) == [(utc("2025-02-01 09:00"),), (utc("2025-10-26 00:30"),), (utc("2025-07-01 01:00"),)]
    assert [reject.reason.split(", which ")[-1][:9] for reject in result.rejects] == [
        "never was",
        "is not dd",
        "t is empt",
        "t is empt",
    ]


def test_a_cast_rejects_what_it_would_lose(run):
    rows = ["'12.50'", "NULL", "'12,5x'", "'1.005'", "'1e30'"]

    exact = run([steps.cast({"amount": "decimal(10,2)"})], "amount", *rows)
    rounded = run([steps.cast({"amount": "decimal(10,2)"}, rounding=True)], "amount", *rows)

    assert list(exact.tuples()) == [(Decimal("12.50"),), (None,)]
    assert 'amount is "12,5x"' in exact.rejects[0].reason
    assert list(rounded.tuples()) == [(Decimal("12.50"),), (None,), (Decimal("1.01"),)]


def test_each_dropped_record_is_counted_at_its_step(run):
    def no_fives(frame):
        assert frame.columns == ["n", "at"]
        return frame.where("10 / n != 2").orderBy("n")

    chosen = [
        steps.check("n != 0", "zero"),
        steps.filter("100 / n > 10"),
        steps.deduplicate("n", time="at"),
        no_fives,
        steps.sql("SELECT n * 2 AS n FROM input WHERE n != 4"),
        steps.in_range("n", 0, 4),
    ]

    result = run(chosen, "n, at", *(f"{n}, '2025-01-01'" for n in (0, 1, 1, 2, 3, 4, 5, 50)))

    assert sorted(result.tuples()) == [(2,), (4,)]
    assert result.counts.as_dict() == counts(8, 2, rejected=2, filtered=3, duplicates=1)
    assert sorted(outcome.step[:6] for outcome in result.counts.by_step) == [f"step {n}" for n in range(1, 7)]


@pytest.mark.parametrize("total", ["sum(n) over ()", lambda: F.sum("n").over(Window.partitionBy())])
def test_a_window_function_does_not_see_the_rows_that_were_dropped(run, total):
    chosen = [steps.check("n < 900", "large"), steps.filter("n > 0"), steps.derive("total", total)]

    result = run(chosen, "n", "10", "20", "-500", "1000")

    assert sorted(result.tuples()) == [(10, 30), (20, 30)]
    assert result.counts.as_dict() == counts(4, 2, filtered=1, rejected=1)


def test_a_batch_keeps_the_same_duplicate_in_any_order(run):
    rows = ["'a', '2025-01-01', 2", "'a', '2025-01-01', 1", "'a', '2025-01-02', 3"]
    one, other = (run([steps.deduplicate("id", time="at")], "id, at, n", *order) for order in (rows, rows[::-1]))

    assert sorted(row["n"] for row in one.rows) == sorted(row["n"] for row in other.rows) in ([1, 3], [2, 3])
    assert one.counts.as_dict() == counts(3, 2, rejected=1)


def test_a_mean_is_per_key_and_never_includes_the_sentinel(run):
    readings = [("a", 10), ("a", -200), ("a", 30), ("b", 1), ("b", "NULL"), ("c", -200)]
    fill_by_key = steps.fill_mean("n", time="at", by="k", sentinel=-200)

    result = run(
        [fill_by_key, steps.drop_incomplete()], "k, n, at", *(f"'{k}', {n}, '2025-01-01'" for k, n in readings)
    )

    assert sorted(row[:2] for row in result.tuples()) == [("a", 10), ("a", 20), ("a", 30), ("b", 1), ("b", 1)]
    assert result.counts.as_dict() == counts(6, 5, filtered=1)


def test_amounts_in_text_are_compared_as_the_numbers_they_are_summed_as(run):
    result = run([steps.aggregate(sum="amount", max="amount")], "amount", "'9.99'", "'100.00'")

    assert list(result.tuples()) == [(Decimal("109.99"), 100)]


@pytest.mark.slow
def test_a_batch_fills_a_window_that_is_larger_than_the_tests_heap(spark):
    body = "repeat(lpad(id, 64, '0'), 64) AS body"
    frame = spark.range(300_001).selectExpr("nullif(id, 0) AS n", "timestamp '2025-01-01' AS at", body)
    chosen = [steps.fill_mean("n", time="at"), steps.filter("octet_length(body) = 4096"), steps.aggregate(sum="n")]

    assert try_steps(chosen, frame).rows == [{"sum_n": sum(range(300_001)) + Decimal("150000.5")}]


def test_a_step_alone_is_a_dataframe_function_that_loses_nothing_silently(spark):
    frame = spark.sql("SELECT * FROM VALUES ('1'), ('x') AS t(n)")

    assert frame.transform(steps.filter("n = '1'")).transform(steps.cast({"n": "int"})).collect() == [(1,)]
    with pytest.raises(Exception, match='n is "x"'):
        steps.cast({"n": "int"})(frame).collect()


def test_a_total_that_fails_a_check_is_named(run):
    chosen = [steps.aggregate(by="shop", sum="n"), steps.check("sum_n > 5", "too small")]

    with pytest.raises(DataError, match=r'too small, in the group \{"shop":"b"\}\nA total cannot be left out'):
        run(chosen, "shop, n", "'a', 9", "'b', 1")


def test_a_broken_step_is_named(run):
    with pytest.raises(PipelineError, match=r"step 2 \(filter\).*`m`"):
        run([steps.select("n"), steps.filter("m > 0")], "n", "1")
