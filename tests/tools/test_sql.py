import json
from decimal import Decimal

import pytest

from support.commands import twinspark, twinspark_json
from support.payments import decimal, pay, record, totals, utc
from support.servers import framed
from twinspark import Settings, query, samples
from twinspark.tools.sql.select import Selection

pytestmark = pytest.mark.usefixtures("spark")


def rows(statement, *options):
    return [tuple(row.values()) for row in twinspark_json("sql", statement, *options)["rows"]]


@pytest.mark.quick
def test_the_lenses_query_runs_as_written(servers, name):
    payments = list(samples.payments(20))
    servers.produce(name, samples.PAYMENT_SCHEMA, payments, key="k")

    found = rows(f"SELECT currency, amount FROM `{name}` WHERE _vtype='AVRO' AND _ktype='STRING' LIMIT 1000000")

    assert sorted(found) == sorted((each["currency"], str(each["amount"])) for each in payments)


def test_joins_ctes_nested_fields_and_a_json_topic(servers, name):
    pay(servers, f"{name}.pay-ments", ("EUR", "2.00"), ("EUR", "3.00"), ("USD", "1.00"))
    servers.produce_bytes(name, [b'{"code": "EUR", "to": {"gbp": 0.5}}', b'{"code": "USD", "to": {"gbp": 0.25}}'])

    found = query(f"""WITH sums AS (SELECT currency, sum(amount) AS total FROM `{name}.pay-ments` GROUP BY 1)
        SELECT currency, total * {name}.to.gbp FROM sums JOIN {name} ON code = currency -- FROM nowhere
        WHERE currency IN (SELECT code FROM {name}) ORDER BY 1;""")

    assert [tuple(row) for row in found.collect()] == [("EUR", Decimal("2.5")), ("USD", Decimal("0.25"))]


def test_conditions_on_place_and_time_narrow_the_read(servers, name):
    servers.produce_bytes(name, [b"garbage"], partition=0, timestamp=1000)
    for day in (2, 3):
        pay(
            servers,
            name,
            ("EUR", str(day)),
            key=f"k{day}",
            partition=0,
            timestamp=int(utc(f"2025-01-0{day}").timestamp() * 1000),
        )
    servers.produce_bytes(name, [b"garbage"], partition=1, timestamp=1000)

    for condition in ("_partition = 0 AND 1 < _offset", "t._meta.offset IN (2, 9)", "_ts > '2025-01-02'"):
        printed = twinspark_json("sql", f"SELECT *, _key FROM {name} t WHERE {condition}")
        assert printed == {
            "rows": [{"currency": "EUR", "amount": "3.00", "at": "2025-01-01T10:00:00+00:00", "_key": "k3"}],
            "warnings": [],
        }

    either = twinspark(
        "sql", f"SELECT amount FROM {name} WHERE _offset = 1 OR amount = 3 ORDER BY 1", "--format", "json"
    )
    assert json.loads(either.stdout)["rows"] == [{"amount": "2.00"}, {"amount": "3.00"}]
    assert "2 rejected" in either.stderr and "partition 1, offset 0" in either.stderr


def test_narrowing_never_changes_what_a_bound_means(servers, name):
    pay(servers, name, ("EUR", "1"), timestamp=int(utc("2025-01-02 11:00").timestamp() * 1000))

    for interval in ("2 HOURS", "1 HOUR 30 MINUTES", "'1 hour 30 minutes'"):
        assert rows(f"SELECT amount FROM {name} WHERE _ts > TIMESTAMP '2025-01-02 12:00:00' - INTERVAL {interval}") == [
            ("1.00",)
        ]


def test_a_condition_does_not_hide_a_bad_record_of_a_wide_topic(servers, name):
    fields = dict.fromkeys((f"n{number}" for number in range(120)), "int")  # too many for Spark to compile the filter
    servers.produce(name, record("wide", **fields), [dict.fromkeys(fields, 1)])
    servers.produce_bytes(name, [b"garbage"])

    assert "1 rejected" in twinspark("sql", f"SELECT * FROM {name} WHERE n0 > 0").stderr


def test_only_the_fields_used_are_decoded_and_a_limit_stops_early(servers, spark, name):
    pay(servers, name, *[("EUR", "1")] * 100, partition=0)
    servers.produce_bytes(name, [b"garbage"], partition=0)
    frame = Selection(f"SELECT amount FROM {name}", Settings(), {}).frame(spark)

    assert "decoded amount, __dropped_by, __reason, __origin\n" in frame._jdf.queryExecution().explainString(
        spark._jvm.org.apache.spark.sql.execution.ExplainMode.fromString("formatted")
    )
    assert twinspark_json("sql", f"SELECT amount FROM {name} LIMIT 1")["rows"] == [{"amount": "1.00"}]


def test_a_topics_own_field_named_like_a_place_does_not_narrow(servers, name):
    servers.produce(name, record("copy", _offset="long"), [{"_offset": 100}])

    assert rows(f"SELECT _offset FROM {name} WHERE _offset >= 100") == [(100,)]


def test_show_tables_describe_and_undecoded_values(servers, name):
    pay(servers, name, ("EUR", "1"))
    servers.produce_bytes(f"{name}_text", [b"hello"], key=(-2).to_bytes(4, "big", signed=True))

    assert (name,) in rows("SHOW TABLES")
    assert rows(f"DESCRIBE {name}")[:4] == [
        ("currency", "string"),
        ("amount", "decimal(18,2)"),
        ("at", "timestamp"),
        ("_key", "string"),
    ]
    assert rows(f"SELECT _key, _value FROM {name}_text WHERE _vtype = 'STRING' AND _ktype = 'INT'") == [(-2, "hello")]


def test_insert_writes_with_the_topics_own_schema(servers, name):
    servers.produce(name, record("sale", day={"type": "int", "logicalType": "date"}, amount=decimal(10, 2)), [])

    twinspark("sql", f"INSERT INTO {name}(_key, amount, day) VALUES ('k', 1.5, '2025-01-01'), ('k', 2, '2025-01-02')")
    twinspark("sql", f"INSERT INTO {name} SELECT day, amount * 10 FROM {name} WHERE amount = 2")

    swapped = twinspark("sql", f"INSERT INTO {name} SELECT amount, day + 1 FROM {name}", status=2).stderr
    assert '"amount" would go into the field "day"' in swapped
    assert "1.005" in twinspark("sql", f"INSERT INTO {name} VALUES ('2025-01-01', 1.005)", status=1).stderr
    assert sorted((each["amount"], each["day"].day) for each in servers.records(name)) == [
        (Decimal("1.5"), 1),
        (2, 2),
        (20, 2),
    ]
    assert sorted(message.key() or b"" for message in servers.messages(name)) == [b"", b"k", b"k"]


def test_insert_keeps_a_json_topic_json(servers, name):
    servers.produce_bytes(name, [None, b' {"amount": 1.5}'], partition=0)

    twinspark("sql", f"INSERT INTO {name}(AMOUNT) VALUES (0.10)")

    assert 'Did you mean "amount"?' in twinspark("sql", f"INSERT INTO {name}(amout) VALUES (5)", status=1).stderr
    assert {message.value() for message in servers.messages(name)} == {None, b' {"amount": 1.5}', b'{"amount":0.10}'}


def test_nothing_is_written_that_would_make_a_topics_records_unreadable(servers, name, tmp_path):
    schema_id = servers.register(f"{name}-Sale", record("Sale", amount="long"))
    servers.produce_bytes(name, [framed(schema_id, b"\x02")])
    (tmp_path / "sales.csv").write_text("amount\n2\n")

    for command in (
        ["sql", f"INSERT INTO {name} VALUES (2)"],
        ["load", tmp_path / "sales.csv", "--to", f"kafka:{name}"],
    ):
        assert "unreadable" in twinspark(*command, status=1).stderr
    assert f"{name}-value" not in servers.registry.get_subjects()


def test_to_is_keyed_by_the_grouping_and_obeys_the_limit_on_rejects(servers, name):
    pay(servers, name, ("EUR", "1"), ("EUR", "2"))
    command = [
        "sql",
        f"SELECT currency, try_sum(amount) AS sum_amount FROM {name} GROUP BY CURRENCY",
        "--to",
        f"jdbc:{name}",
        "--to",
        f"{name}_out",
    ]
    twinspark(*command)
    servers.produce_bytes(name, [b"garbage"])
    pay(servers, name, ("EUR", "40"))

    assert "--max-rejects" in twinspark(*command, status=1).stderr
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 3}
    assert rows(f"SELECT _key, _ktype FROM {name}_out") == [("EUR", "AVRO")]


def test_a_large_result_keeps_its_order():
    assert rows("SELECT id FROM range(45000) ORDER BY id DESC") == [(n,) for n in reversed(range(45000))]


@pytest.mark.quick
@pytest.mark.parametrize("statement", ["SELEC 1 FROM", "DROP TABLE t", "SELECT 1; SELECT 2", "SELECT 'open"])
def test_what_is_not_one_query_is_wrong_usage(statement):
    assert twinspark("sql", statement, status=2).stderr.startswith("Error: ")
