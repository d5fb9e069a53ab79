from datetime import date
from decimal import Decimal

import pytest

import twinspark as api
from support.commands import twinspark, twinspark_json
from support.payments import MOMENT, counts, pay, record, totals, utc
from twinspark.errors import DataError, DuplicateKeyError, PipelineError, SchemaError

pytestmark = pytest.mark.usefixtures("spark")
BY_CURRENCY = ["--by", "currency", "--sum", "amount"]


def test_an_existing_subjects_schema_and_id_are_the_ones_written(servers, name):
    pay(servers, name, ("EUR", "1.25"))
    schema = record("total", sum_amount="double", currency="string", source="string")
    schema["fields"][2]["default"] = "unknown"
    schema_id = servers.register(f"{name}_out-value", schema)

    api.aggregate(name, by="currency", sum="amount", to=f"{name}_out")

    assert servers.latest_by_key(f"{name}_out") == {"EUR": {"sum_amount": 1.25, "currency": "EUR", "source": "unknown"}}
    assert servers.messages(f"{name}_out")[0].value()[1:5] == schema_id.to_bytes(4, "big")
    assert servers.registry.get_versions(f"{name}_out-value") == [1]


def test_a_null_in_a_required_field_is_named_before_any_sink_is_written(servers, name):
    pay(servers, name, ("EUR", None))
    servers.register(f"{name}_out-value", record("total", currency="string", max_amount="double"))

    with pytest.raises(DataError, match='field "max_amount" is null'):
        api.aggregate(name, by="currency", max="amount", to=[f"jdbc:{name}", f"{name}_out"])
    assert servers.sql("SELECT to_regclass(%s) AS found", name) == [{"found": None}]


def test_a_column_that_the_subject_lacks_needs_evolve_schema(servers, name):
    pay(servers, name, ("EUR", "1.25"))
    servers.register(f"{name}_out-value", record("total", currency="string", sum_amount="double"))
    command = ["aggregate", name, *BY_CURRENCY, "--count", "--to", f"jdbc:{name}", "--to", f"{name}_out"]

    assert 'no column "count"' in twinspark(*command, status=1).stderr
    assert servers.sql("SELECT to_regclass(%s) AS found", name) == [{"found": None}]
    twinspark(*command, "--evolve-schema")
    assert servers.records(f"{name}_out") == [{"currency": "EUR", "sum_amount": 1.25, "count": 1}]


def test_a_dry_run_prints_what_it_would_create_and_creates_nothing(servers, name):
    pay(servers, name, ("EUR", "1.25"))
    sinks = ["--to", f"{name}_out", "--to", f"cassandra:{name}.out", "--to", f"jdbc:{name}"]

    for mode in ([], ["--stream"]):
        printed = twinspark("aggregate", name, *BY_CURRENCY, *sinks, *mode, "--dry-run").stdout
        for planned in (
            f"topic {name}_out",
            f"subject {name}_out-key",
            "CREATE KEYSPACE",
            f'TABLE IF NOT EXISTS "{name}" ',
        ):
            assert planned in printed
    assert f"{name}_out" not in servers.topics()
    assert f"{name}_out-value" not in servers.registry.get_subjects()
    assert servers.cql("SELECT * FROM system_schema.keyspaces WHERE keyspace_name = %s", name) == []


def test_every_type_and_awkward_name_arrives_in_both_tables(servers, spark, name):
    values = """1 AS `order`, 'it''s' AS `Say 'hi'`, 1.5BD AS `a b`, DATE '1500-03-01' AS day, X'00ff' AS raw,
        TIMESTAMP '2025-01-01 03:00:00.123' AS at, TIMESTAMP_NTZ '2025-01-01 03:00:00' AS wall, true AS `a.b?`,
        named_struct('n', array(1)) AS nested, CAST(NULL AS DOUBLE) AS nothing"""
    common = {"order": 1, "Say 'hi'": "it's", "a b": Decimal("1.5"), "a.b?": True, "nothing": None}

    api.write(spark.sql(f"SELECT {values}"), f"cassandra:{name}.Table", f'jdbc:{name} "Table', key=["order"])

    [in_postgres] = servers.sql(f'SELECT * FROM "{name} ""Table"')
    assert in_postgres.items() >= (common | {"at": utc("2025-01-01 03:00:00.123"), "nested": {"n": [1]}}).items()
    assert (in_postgres["day"], bytes(in_postgres["raw"]), in_postgres["wall"].hour) == (date(1500, 3, 1), b"\0\xff", 3)
    [in_cassandra] = servers.cql(f'SELECT * FROM {name}."Table"')
    assert in_cassandra.items() >= (common | {"raw": b"\0\xff", "nested": '{"n":[1]}'}).items()
    assert (str(in_cassandra["day"]), str(in_cassandra["at"])) == ("1500-03-01", "2025-01-01 03:00:00.123000")
    assert in_cassandra["wall"].hour == 3
    with pytest.raises(SchemaError, match="quote"):
        api.write(spark.sql('SELECT 1 AS `a"b`'), f"cassandra:{name}.other", key=['a"b'])


def test_an_existing_cassandra_table_is_mapped_or_refused(servers, spark, name):
    servers.cql(f"CREATE TABLE tests.{name} (k text PRIMARY KEY, totalAmount decimal, n int)")
    sink = f"cassandra:tests.{name}"

    api.write(spark.sql("SELECT 'a' AS k, 1.50 AS totalAmount, 7L AS n"), sink)

    for error, columns, key in [
        (SchemaError, "2 AS other", []),
        (SchemaError, "'two' AS n", []),
        (SchemaError, "2 AS n", ["n"]),
        (DataError, "2.5 AS n", []),
    ]:
        with pytest.raises(error):
            api.write(spark.sql(f"SELECT 'a' AS k, {columns}"), sink, key=key)
    assert servers.cql(f"SELECT * FROM tests.{name}") == [{"k": "a", "totalamount": Decimal("1.50"), "n": 7}]


def test_money_with_no_currency_is_stored_under_a_placeholder(servers, name):
    pay(servers, name, (None, "1.00"), ("", "2.00"), ("EUR", "3.00"))

    run = twinspark("aggregate", name, *BY_CURRENCY, "--to", f"cassandra:{name}.t", "--to", f"jdbc:{name}")

    expected = {"(null)": 1, "(empty)": 2, "EUR": 3}
    assert totals(servers.cql(f"SELECT * FROM {name}.t")) == totals(servers.sql(f"SELECT * FROM {name}")) == expected
    assert '"(null)"' in run.stderr


@pytest.mark.slow
def test_keys_that_a_sink_would_merge_never_share_a_row(servers, spark, name):
    pay(servers, name, (None, "1.00"), ("(null)", "2.00"))
    servers.sql(f"CREATE TABLE {name}_u (k uuid PRIMARY KEY, n int)")
    key = "0a1b2c3d-0000-4000-8000-00000000000f"

    by_sql = twinspark("sql", f"SELECT currency, sum(amount) FROM {name} GROUP BY 1", "--to", f"jdbc:{name}", status=1)
    into_topic = api.aggregate(name, by="currency", sum="amount", to=f"{name}_out", max_rejects=1)
    api.write(spark.sql(f"SELECT '{key}' AS k, 1 AS n"), f"jdbc:{name}_u")

    assert 'the key {"currency":"(null)"}' in by_sql.stderr
    assert into_topic.counts.as_dict() == counts(2, 1, rejected=1)
    with pytest.raises(DataError, match="lower case"):
        api.write(spark.sql(f"SELECT upper('{key}') AS k, 2 AS n"), f"jdbc:{name}_u")
    assert servers.sql(f"SELECT n FROM {name}_u") == [{"n": 1}]


def test_keys_that_cassandra_cannot_hold_are_rejected(servers, name):
    times = [None, *(utc(f"2025-01-01 10:00:00.{micros}") for micros in ("000100", "000900", "001000"))]
    servers.produce(name, record("event", at=["null", MOMENT]), [{"at": at} for at in times])

    result = api.aggregate(name, by="at", count=True, to=f"cassandra:{name}.t", max_rejects=3)

    assert result.counts.as_dict() == counts(4, 1, rejected=3)
    assert [row["count"] for row in servers.cql(f"SELECT * FROM {name}.t")] == [1]


def test_two_different_rows_with_one_key_are_an_error_that_shows_it(servers, name):
    pay(servers, name, ("EUR", "1.00"), ("EUR", "2.00"), ("USD", "3.00"), ("USD", "3.00"))
    pipeline = api.Pipeline(name, live=api.Topic(name), sinks=[api.JdbcTable(name, key="currency")])

    with pytest.raises(DuplicateKeyError, match=r'the key \{"currency":"EUR"}'):
        api.run_batch(pipeline)
    with pytest.raises(DuplicateKeyError, match=r'the key \{"currency":"EUR"}'):
        api.run_stream(pipeline, once=True)
    with pytest.raises(DuplicateKeyError, match=r'the key \{"currency":"EUR"}'):
        api.verify(pipeline)


def test_equal_rows_with_one_key_are_written_once(servers, name):
    pay(servers, name, ("USD", "3.00"), ("USD", "3.00"), ("EUR", "1.00"))

    api.run_batch(api.Pipeline(name, live=api.Topic(name), sinks=[api.CassandraTable(f"{name}.t", key="currency")]))

    assert totals(servers.cql(f"SELECT * FROM {name}.t"), total="amount") == {"USD": 3, "EUR": 1}


def test_a_wide_cassandra_partition_arrives_whole_with_rows_larger_than_a_batch(servers, name):
    rows = [{"day": 1, "n": n, "note": "x" * (100_000 if n % 500 == 0 else 5)} for n in range(2000)]
    servers.produce(name, record("event", day="int", n="int", note="string"), rows)

    api.run_batch(api.Pipeline(name, live=api.Topic(name), sinks=[api.CassandraTable(f"{name}.t", key=["day", "n"])]))

    assert servers.cql(f"SELECT * FROM {name}.t") == rows


@pytest.mark.parametrize("bad", [["-1.00"], ["500.00"], ["-1.00", "500.00"]], ids=["before", "after", "both"])
def test_rejects_are_kept_from_either_side_of_a_shuffle(servers, name, bad):
    pay(servers, name, ("EUR", "1.00"), *(("EUR", amount) for amount in bad))
    steps = [
        api.steps.check("amount > 0", "-1.00"),
        api.steps.deduplicate("amount", time="at"),
        api.steps.check("amount < 100", "500.00"),
    ]
    pipeline = api.Pipeline(name, live=api.Topic(name), steps=steps, sinks=[api.Topic(f"{name}_out")], max_rejects=2)

    assert api.run_batch(pipeline).counts.as_dict() == counts(1 + len(bad), 1, rejected=len(bad))
    assert sorted(row["reason"] for row in twinspark_json("rejects", name)["rows"]) == bad


@pytest.mark.slow
def test_what_postgres_would_refuse_merge_or_round_is_caught_first(servers, spark, name):
    pay(servers, name, ("a\0", "1.00"), ("EUR", "2.00"))
    archived = api.run_batch(api.Pipeline(name, live=api.Topic(name), sinks=[api.JdbcTable(name)], max_rejects=1))
    assert archived.row_count == 1 and "NUL" in archived.rejects[0].reason

    servers.sql(f"CREATE DOMAIN {name}_eur numeric(9,2); CREATE TABLE {name}_t (k char(3) PRIMARY KEY, v {name}_eur)")
    for row in ("'EUR ' AS k, 1.00 AS v", "'EUR' AS k, 1.005 AS v"):
        with pytest.raises(DataError):
            api.write(spark.sql(f"SELECT {row}"), f"jdbc:{name}_t")


def test_a_total_with_no_grouping_gets_one_row(servers, name):
    pay(servers, name, ("EUR", "1.00"), ("USD", "2.00"))

    api.aggregate(name, sum="amount", to=f"cassandra:{name}.t")

    assert totals(servers.cql(f"SELECT * FROM {name}.t"), key="scope") == {"all": 3}


def test_a_topic_is_archived_by_its_offsets(servers, name):
    pay(servers, name, ("EUR", "1.00"), ("EUR", "1.00"), key="k", partition=1)
    archive = api.Pipeline(name, live=api.Topic(name), sinks=[api.JdbcTable(name)])

    api.run_batch(archive)
    pay(servers, name, ("USD", "2.00"), partition=1)
    api.run_stream(archive, once=True)

    rows = servers.sql(f"SELECT _partition, _offset, _key, currency FROM {name} ORDER BY _offset")
    assert [tuple(row.values()) for row in rows] == [(1, 0, "k", "EUR"), (1, 1, "k", "EUR"), (1, 2, None, "USD")]


def test_an_archive_refuses_rows_that_a_join_has_repeated_or_cut_from_their_records(servers, spark, name):
    pay(servers, name, ("EUR", "1.00"))
    rates = spark.sql("SELECT * FROM VALUES ('EUR', 1), ('EUR', 2) AS t(currency, rate)")

    def archive(step):
        api.run_batch(api.Pipeline(name, live=api.Topic(name), steps=[step], sinks=[api.JdbcTable(name)]))

    with pytest.raises(DuplicateKeyError, match='"_offset":0'):
        archive(api.steps.custom(lambda frame: frame.crossJoin(rates.select("rate")), effect="multiplies"))
    with pytest.raises(DuplicateKeyError, match='"_offset":0'):
        archive(api.steps.custom(lambda frame: frame.join(rates, "currency"), effect="multiplies"))
    with pytest.raises(PipelineError, match=r"none after step 1 .*\nGive the table key="):
        archive(api.steps.sql("SELECT DISTINCT currency FROM input"))
