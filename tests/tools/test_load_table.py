"""Loads into real PostgreSQL tables, read back with psycopg2."""

import csv
from datetime import date, datetime
from decimal import Decimal

import pytest

from support.commands import shared_data, twinspark
from twinspark.backports import UTC
from twinspark.errors import DataError, SchemaError, ServerError
from twinspark.load import load_file

pytestmark = pytest.mark.quick


@pytest.fixture
def load(servers, tmp_path, name):
    def run(content, table=name, **options):
        (tmp_path / "file").write_text(content, encoding="utf-8")
        return load_file(tmp_path / "file", f"jdbc:{table}", **options)

    return run


@pytest.mark.parametrize("file", ["AirQualityUCI.csv", "us-dates.csv"])
def test_both_air_quality_files_give_the_same_readings(servers, name, file):
    with shared_data("air-quality/us-dates.csv").open(newline="") as lines:
        rows = [row for row in csv.reader(lines) if row[0]][1:]
    expected = [[datetime.strptime(d, "%m/%d/%Y").date(), t.zfill(8), *map(Decimal, rest)] for d, t, *rest in rows]
    twinspark("load", shared_data(f"air-quality/{file}"), "--to", f"jdbc:{name}")
    loaded = servers.sql(f"SELECT * FROM {name} ORDER BY date, time")
    assert list(loaded[0])[:4] == ["date", "time", "co_gt", "pt08_s1_co"]
    assert len(loaded) == 9357
    assert [list(row.values()) for row in loaded] == expected


def test_a_new_table_has_exact_types_and_text_stays_text(servers, load, name):
    note = "a\\N\t'); --\n\\."
    load(f'order,amount,day,at,note\n1,0.10,2025-01-31,2025-01-31T10:00:00+01:00,"{note}"\n', table=f"{name} 'A'; b")
    at = datetime(2025, 1, 31, 9, tzinfo=UTC)
    expected = {"order": 1, "amount": Decimal("0.10"), "day": date(2025, 1, 31), "at": at, "note": note}
    assert servers.sql(f"""SELECT * FROM "{name} 'A'; b" """) == [expected]


def test_nested_json_becomes_jsonb_with_every_digit(servers, load, name):
    load('{"id": 1, "shop": {"fee": 12345678901234567.89, "tags": ["a\\"b"]}}')
    rows = servers.sql(f"SELECT (shop->'fee')::numeric AS fee, shop->'tags'->>0 AS tag FROM {name}")
    assert rows == [{"fee": Decimal("12345678901234567.89"), "tag": 'a"b'}]


def test_an_avro_file_goes_into_a_table(servers, name):
    load_file(shared_data("avro/weather.avro"), f"jdbc:{name}")
    assert servers.sql(f"SELECT count(*), sum(temp) FROM {name}") == [{"count": 5, "sum": 200}]


def test_an_existing_table_is_appended_to(servers, load, name):
    servers.sql(f'CREATE TABLE {name} (id serial, "creditCardId" text, totalamount numeric)')
    load("credit card id,Total Amount\n007,1.25\n")
    load("totalAmount\n3\n")
    assert [list(row.values()) for row in servers.sql(f"SELECT * FROM {name} ORDER BY id")] == [
        [1, "007", Decimal("1.25")],
        [2, None, 3],
    ]


@pytest.mark.parametrize(
    ("sql_type", "value", "error"),
    [
        ("numeric(6,2)", "1.2345", DataError),
        ("{name}_cents", "1.2345", DataError),
        ("{name}_state", "lost", DataError),
        ("smallint", "32768", DataError),
        ("real", "1234567.89", DataError),
        ("varchar(2)", "EUR", DataError),
        ("timestamp(0)", "2025-01-01 10:00:00.5", DataError),
        ("text NOT NULL", "", DataError),
        ("text", "a\0", DataError),
        ("money", "1.2345", SchemaError),
    ],
)
def test_what_postgres_would_round_or_refuse_is_refused_first(servers, load, name, sql_type, value, error):
    servers.sql(f"CREATE DOMAIN {name}_cents AS numeric(6,2); CREATE TYPE {name}_state AS ENUM ('paid')")
    servers.sql(f"CREATE TABLE {name} (id int, a {sql_type.format(name=name)})")
    with pytest.raises(error, match='column "a"'):
        load(f"id,a\n1,{value}\n", dry_run=True)


def test_columns_must_match_the_table(servers, load, name):
    servers.sql(f"CREATE TABLE {name} (id int NOT NULL, amount numeric)")
    with pytest.raises(SchemaError, match='Did you mean "amount"'):
        load("id,ammount\n1,2\n")
    with pytest.raises(SchemaError, match='requires "id"'):
        load("amount\n2\n")


def test_a_broken_constraint_leaves_no_row(servers, load, name):
    servers.sql(f"CREATE TABLE {name} (id int PRIMARY KEY)")
    with pytest.raises(ServerError, match="duplicate key"):
        load("id\n1\n2\n1\n")
    assert servers.sql(f"SELECT * FROM {name}") == []


def test_a_dry_run_prints_the_table_and_creates_nothing(servers, tmp_path, name):
    (tmp_path / "file").write_text("amount\n1.50\n")
    result = twinspark("load", tmp_path / "file", "--to", f"jdbc:{name}", "--dry-run")
    assert f'Would create TABLE "{name}" ("amount" numeric(38,2))' in result.stderr
    assert servers.sql("SELECT to_regclass(%s) AS found", name) == [{"found": None}]


def test_amounts_with_a_sign_join_a_tables_rows_only_once_the_sign_is_named(servers, name, tmp_path):
    (file := tmp_path / "a.csv").write_text("amount\n$1.50\n")
    twinspark(*(load := ["load", file, "--to", f"jdbc:{name}"]))

    assert "--unit '$'" in twinspark(*load, status=1).stderr
    twinspark(*load, "--unit", "$")
    file.write_text("amount\n£7.00\n")
    twinspark(*load, "--unit", "$", status=1)

    assert servers.sql(f"SELECT sum(amount) FROM {name}") == [{"sum": 3}]


def test_a_schema_that_an_existing_table_contradicts_is_refused(servers, name, tmp_path):
    (file := tmp_path / "a.csv").write_text("code\n007\n")
    (schema := tmp_path / "a.avsc").write_text(
        '{"type": "record", "name": "row", "fields": [{"name": "code", "type": "string"}]}'
    )
    servers.sql(f"CREATE TABLE {name}_numbers (code bigint)")
    for _ in range(2):
        twinspark("load", file, "--to", f"jdbc:{name}", "--schema", schema)

    refusal = twinspark("load", file, "--to", f"jdbc:{name}_numbers", "--schema", schema, status=1).stderr

    assert '"code" text' in refusal and servers.sql(f"SELECT * FROM {name}_numbers") == []
    assert servers.sql(f"SELECT code FROM {name}") == [{"code": "007"}] * 2
