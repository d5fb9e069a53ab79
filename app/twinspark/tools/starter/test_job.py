"""Tests the job's steps. It needs no server: run it with pytest."""

from decimal import Decimal

from job import pipeline

from twinspark import get_spark, try_steps


def test_payments_are_cleansed_and_summed_by_day() -> None:
    payments = get_spark().sql("""
        SELECT * FROM VALUES
            ('EUR',   1.10, '2026-01-01T09:00:00Z'),
            (' eur ', 2.20, '2026-01-01T23:59:59Z'),
            (NULL,    5.00, '2026-01-01T12:00:00Z')
        AS payments(currency, amount, time)""")

    result = try_steps(pipeline.steps, payments)

    assert [(row["currency"], row["total"], row["count"]) for row in result.rows] == [("EUR", Decimal("3.30"), 2)]
    assert [reject.reason for reject in result.rejects] == ["currency is missing"]
