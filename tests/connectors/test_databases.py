"""Databases as sources, and other databases than PostgreSQL as sinks."""

from decimal import Decimal

import pytest

from support.commands import twinspark, twinspark_json
from support.payments import counts, pay, totals, utc, written
from twinspark import JdbcTable, Pipeline, Settings, Topic, aggregate, run_batch
from twinspark.errors import PipelineError

pytestmark = pytest.mark.usefixtures("spark")


def read_all(*table, **options):
    return run_batch(Pipeline("reading", history=JdbcTable(*table, **options)))


def ran_on_server(result):
    return "Aggregate" not in result.frame._jdf.queryExecution().optimizedPlan().toString()


def test_values_that_spark_cannot_hold_are_rejected_and_times_ignore_the_hosts_zone(servers, name):
    servers.sql(f"""CREATE TABLE {name} (n numeric, wall timestamp, moment timestamptz);
        INSERT INTO {name} VALUES (4.20, '2025-01-01 03:00', '2025-01-01 03:00+01'), ('NaN', NULL, NULL),
            (1e45, NULL, NULL), (1e-30, NULL, NULL), (1, 'infinity', NULL), (1, NULL, '0044-03-15 BC')""")

    result = read_all(name)

    assert list(result.tuples()) == [(Decimal("4.20"), utc("2025-01-01 03:00"), utc("2025-01-01 02:00"))]
    assert result.counts.as_dict() == counts(6, 1, rejected=5)


def test_identical_rejected_rows_are_each_listed_once(servers, name):
    servers.sql(f"CREATE TABLE {name} (n numeric); INSERT INTO {name} VALUES (1), ('NaN'), ('NaN')")
    for _ in range(2):
        printed = twinspark_json("aggregate", f"jdbc:{name}", "--sum", "n", "--to", f"{name}_out", "--max-rejects", "2")

    assert printed == {
        "rows": [{"sum_n": "1.00"}],
        "counts": counts(3, 1, rejected=2),
        "writes": [written(f"kafka:{name}_out", 1)],
        "warnings": [],
    }
    assert [row["source"] for row in twinspark_json("rejects", f"{name}_out")["rows"]] == [f"jdbc:{name}"] * 2


def test_a_partitioned_read_gives_each_row_once_and_names_stay_names(servers, name):
    table = f'"{name} ""Order"""'
    servers.sql(f'CREATE TABLE {table} ("Select Id" int); INSERT INTO {table} VALUES (1), (15), (99), (NULL)')
    split = {"partition_by": "Select Id", "partitions": 3}

    for result in (read_all(f'{name} "Order"', **split), read_all(query=f"SELECT * FROM {table} -- all", **split)):
        assert sorted(row["Select Id"] or 0 for row in result.rows) == [0, 1, 15, 99]
        assert result.frame.rdd.getNumPartitions() == 3


def test_postgres_aggregates_only_where_spark_would_agree(servers, name):
    servers.sql(f"""CREATE TABLE {name} (currency text, amount numeric(10,2), rate float8);
        INSERT INTO {name} VALUES ('EUR', 1.10, 0.1), ('EUR', 2.20, 0.2), ('eur', 5, 1), (NULL, 7, 1)""")

    exact = aggregate(f"jdbc:{name}", by="currency", sum="amount", max="amount", count=True)
    doubles = aggregate(f"jdbc:{name}", by="currency", sum="rate")

    assert list(exact.tuples()) == [("EUR", Decimal("3.30"), Decimal("2.20"), 2), ("eur", 5, 5, 1), (None, 7, 7, 1)]
    assert exact.counts.as_dict() == counts(4, 4)
    assert doubles.rows[0] == {"currency": "EUR", "sum_rate": Decimal("0.3")}
    assert ran_on_server(exact) and not ran_on_server(doubles)


def test_mariadb_aggregates_whatever_its_collation(mariadb, name):
    mariadb.sql(f"""CREATE TABLE {name} (`the currency` varchar(9), amount decimal(10,2));
        INSERT INTO {name} VALUES ('EUR', 1.10), ('EUR', 2.20), ('eur', 5), ('EUR ', 7)""")

    result = aggregate(f"jdbc:{name}", by="the currency", sum="amount", settings=Settings(jdbc=mariadb.url))

    assert totals(result.rows, "the currency") == {"EUR": Decimal("3.30"), "eur": 5, "EUR ": 7}
    assert ran_on_server(result)


def test_mariadb_has_each_record_once_and_with_no_key_refuses_a_second_run(servers, mariadb, name):
    pay(servers, name, ("EUR", "1.10"), ("it's", "2.20"))
    settings = Settings(jdbc=mariadb.url)
    by_offset = Pipeline(name, live=Topic(name), sinks=[JdbcTable(name, batchsize=1)])
    keyless = Pipeline(f"{name}_copy", live=Topic(name), sinks=[JdbcTable(f"{name}_copy")])
    mariadb.sql(f"CREATE TABLE {name}_copy (id serial, currency text, amount decimal(9,2), at datetime)")

    for pipeline in (by_offset, by_offset, keyless):
        run_batch(pipeline, settings=settings)
    with pytest.raises(PipelineError, match="has rows already") as refusal:
        run_batch(keyless, settings=settings)
    assert mariadb.sql(f"SELECT count(*) FROM {name}_copy") == [("2",)]
    mariadb.sql(str(refusal.value).rpartition("empty it first: ")[2])
    run_batch(keyless, settings=settings)

    for table in (name, f"{name}_copy"):
        assert mariadb.sql(f"SELECT currency, amount FROM {table} ORDER BY 2") == [("EUR", "1.10"), ("it's", "2.20")]


def test_a_misspelt_table_gets_a_suggestion(servers, name):
    servers.sql(f"CREATE TABLE {name} (n int)")

    assert f'Did you mean "{name}"?' in twinspark("aggregate", f"jdbc:{name}x", "--count", status=1).stderr


@pytest.mark.slow
def test_a_million_rows_of_a_kilobyte_fit_the_tests_heap_of_one_gigabyte(servers, name):
    servers.sql(f"CREATE VIEW {name} AS SELECT n, lpad(n::text, 1024, '0') AS body FROM generate_series(1, 1000000) n")

    result = aggregate(f"jdbc:{name}", where="length(body) = 1024", sum="n")

    assert result.rows == [{"sum_n": 500_000_500_000}]
