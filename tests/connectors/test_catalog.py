"""SparkTable, with Iceberg. It has no build for the newest Spark, so `make test-matrix` runs these."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from support.commands import twinspark_json
from support.payments import incomplete, pay, totals
from support.platforms import HAS_ICEBERG
from twinspark import Pipeline, SparkTable, Topic, audit, read, run_batch, run_stream, steps, write
from twinspark.backports import UTC
from twinspark.errors import NotFoundError, PipelineError, SchemaError

pytestmark = [pytest.mark.matrix, pytest.mark.slow, pytest.mark.usefixtures("spark")]
needs_iceberg = pytest.mark.skipif(not HAS_ICEBERG, reason="Iceberg has no build for this Spark")


def rows_of(spark, table):
    spark.catalog.refreshTable(table)
    return [row.asDict() for row in spark.table(table).collect()]


@needs_iceberg
def test_as_history_lookup_and_sink_through_a_correction(servers, spark, name):
    history, rates, served = (f"lake.{name}.{table}" for table in ("history", "rates", "served"))
    spark.sql(
        f"CREATE TABLE {history} AS SELECT currency, cast(amount AS decimal(18,2)) AS amount, timestamp(at) AS at FROM "
        "VALUES ('EUR', 1, '2024-01-01'), ('EUE', 2, '2024-06-01'), ('EUR', 4, '2025-01-01 10:00') "
        "t(currency, amount, at)"
    )
    spark.sql(f"CREATE TABLE {rates} AS SELECT * FROM VALUES ('EUR', 1), ('EUE', 1), ('GBP', 2) t(currency, rate)")
    pay(servers, name, ("EUR", "4"), ("GBP", "8", "2025-01-01 11:00"))
    pipeline = Pipeline(
        name,
        history=SparkTable(history),
        live=Topic(name),
        handover="at",
        steps=[
            steps.lookup(SparkTable(rates), on="currency"),
            steps.derive("amount", "amount * rate"),
            steps.aggregate(by="currency", sum="amount"),
        ],
        sinks=[SparkTable(served)],
    )

    run_batch(pipeline)
    pay(servers, name, ("EUR", "16", "2025-01-01 12:00"))
    run_stream(pipeline, once=True)
    assert totals(rows_of(spark, served)) == {"EUR": 21, "EUE": 2, "GBP": 16}

    spark.sql(f"UPDATE {history} SET currency = 'EUR' WHERE currency = 'EUE'")
    assert sorted(each.kind for each in audit(pipeline).differences) == ["different", "extra"]
    assert run_batch(pipeline).writes[0].pruned == 1
    assert totals(rows_of(spark, served)) == {"EUR": 23, "GBP": 16}


@needs_iceberg
def test_ranks_decide_also_between_runs_at_the_same_time(spark, name):
    table, now = f"lake.{name}.`it's`", datetime.now(UTC)

    def put(amount, seconds_ago, **options):
        frame = spark.sql(f"SELECT 'EUR' AS currency, cast({amount} AS decimal(9,2)) AS amount")
        return write(frame, SparkTable(table, key="currency"), cut_at=now - timedelta(seconds=seconds_ago), **options)

    put(1, 9)
    with ThreadPoolExecutor() as pool:
        list(pool.map(put, [2, 3, 4], [8, 6, 7]))
    assert incomplete(put, 5, 0, provisional=True).writes[0].not_applied == 1

    assert [row.asDict() for row in read(SparkTable(table)).collect()] == [{"currency": "EUR", "amount": 3}]
    with pytest.raises(SchemaError, match="is keyed by"):
        write(spark.sql("SELECT 'EUR' AS currency, 1.0 AS amount"), SparkTable(table, key="amount"))


@needs_iceberg
def test_a_users_own_table_gets_a_rank_and_keeps_its_other_columns(spark, name):
    table = f"lake.{name}.t"
    spark.sql(f"CREATE TABLE {table} AS SELECT 'EUR' AS Currency, 1.00 AS total, 'ours' AS note")
    before = read(SparkTable(table))

    write(
        spark.sql("SELECT * FROM VALUES ('EUR', 2.5), ('USD', 3.0) t(currency, total)"),
        f"table:{table}",
        key=["currency"],
    )

    assert [row.total for row in before.collect()] == [1]  # a source is read as it was when it was opened
    assert twinspark_json("sql", f"SELECT * FROM `table:{table}` ORDER BY 1")["rows"] == [
        {"Currency": "EUR", "total": "2.50", "note": "ours"},
        {"Currency": "USD", "total": "3.00", "note": None},
    ]


def test_the_built_in_catalog_is_appended_to_once_and_takes_no_key(spark, name):
    frame = spark.sql("SELECT 'EUR' AS currency, 1.50 AS amount")

    write(frame, SparkTable(name))
    with pytest.raises(PipelineError, match="has rows already") as refusal:
        write(frame, SparkTable(name))
    spark.sql(str(refusal.value).rpartition("empty it first: ")[2])
    write(frame, SparkTable(name))

    assert rows_of(spark, name) == [{"currency": "EUR", "amount": Decimal("1.50")}]
    with pytest.raises(SchemaError, match="cannot replace a row"):
        write(frame, SparkTable(name, key="currency"))
    with pytest.raises(NotFoundError, match='no catalog "lkae"'):
        read("table:lkae.db.t")
