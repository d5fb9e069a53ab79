"""Loads into real topics, read back with confluent-kafka's own deserializer."""

import csv
import io
import json
import random
import subprocess
import sys
import uuid
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import SchemaReference

from support.commands import shared_data, twinspark, twinspark_json
from twinspark.backports import UTC
from twinspark.errors import DataError, SchemaError
from twinspark.load import load_file

pytestmark = pytest.mark.quick


def record(name="row", **types):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in types.items()]}


def logical(base, name, **attributes):
    return {"type": base, "logicalType": name, **attributes}


MONEY = logical("bytes", "decimal", precision=6, scale=2)


@pytest.fixture
def load(servers, tmp_path, name):
    def run(content, **options):
        (tmp_path / "file").write_text(content, encoding="utf-8")
        return load_file(tmp_path / "file", f"kafka:{name}", **options)

    return run


def by(field, records):
    return sorted(records, key=lambda found: found[field])


def test_real_payments_arrive_exactly_and_evenly_spread(servers, name):
    file = shared_data("payments/birmingham-purchase-cards.csv")
    result = twinspark("load", file, "--to", f"kafka:{name}")
    assert f"Next: twinspark aggregate kafka:{name} --by original_cur --sum original_gross_amt" in result.stderr
    schema = fastavro.parse_schema(json.loads(servers.registry.get_latest_version(f"{name}-value").schema.schema_str))
    totals, sizes = Counter(), Counter()
    for message in servers.messages(name):
        payment = fastavro.schemaless_reader(io.BytesIO(message.value()[5:]), schema)
        sizes[message.partition()] += 1
        totals[payment["original_cur"]] += payment["original_gross_amt"]
    assert (len(totals), totals["GBP"], totals["CAD"]) == (19, Decimal("11203480.94"), Decimal("7.00"))
    assert sorted(sizes.values()) == [13557, 13557, 13557, 13558]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_generated_values_come_back_as_they_were(servers, tmp_path, name, quoting):
    draw = random.Random(3)
    edges = [sign * (2**bits + step) for bits in range(59) for step in (-1, 0, 1) for sign in (1, -1)]
    rows = [
        {
            "id": index,
            "whole": edge,
            "amount": Decimal(f"{edge * draw.choice([1, 2**60])}e-4"),
            "day": date(1900, 1, 1) + timedelta(days=draw.randrange(70_000)),
            "at": datetime(1900, 1, 1, tzinfo=UTC) + timedelta(microseconds=draw.randrange(2**52)),
            "note": "é" * draw.randrange(1, 200),
        }
        | ({draw.choice(["whole", "amount", "day", "at", "note"]): None} if index % 7 == 0 else {})
        for index, edge in enumerate(edges)
    ]
    with (tmp_path / "file.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
    load_file(tmp_path / "file.csv", name)
    assert by("id", servers.records(name)) == rows


def test_nested_json_keeps_every_digit(servers, load, name):
    load(
        '{"id": 1, "shopInfo": {"Fee": 0.1, "since": "2020-02-29"}, "parts": [{"amount": 12345678901234567.89}]}\n'
        '{"id": 2, "shopInfo": null, "parts": [{"amount": "1.5"}, null], "tags": ["a"]}\n'
    )
    shop = {"fee": Decimal("0.1"), "since": date(2020, 2, 29)}
    assert by("id", servers.records(name)) == [
        {"id": 1, "shop_info": shop, "parts": [{"amount": Decimal("12345678901234567.89")}], "tags": None},
        {"id": 2, "shop_info": None, "parts": [{"amount": Decimal("1.5")}, None], "tags": ["a"]},
    ]


@pytest.mark.parametrize("codec", ["", "-deflate", "-snappy", "-zstd"])
def test_avro_files_of_each_codec(servers, name, codec):
    load_file(shared_data(f"avro/weather{codec}.avro"), name)
    expected = map(json.loads, shared_data("avro/weather.json").read_text().splitlines())
    assert by("time", servers.records(name)) == by("time", expected)


def test_an_avro_file_keeps_its_types_and_the_branches_of_its_unions(servers, tmp_path, name):
    values = {
        "amount": (MONEY | {"type": "fixed", "name": "wide", "size": 9}, Decimal("-1.28")),
        "again": (["null", "wide"], Decimal("3.00")),
        "ratio": ("float", 0.10000000149011612),
        "raw": ("bytes", b"\xff"),
        "state": ({"type": "enum", "name": "state", "symbols": ["A", "B"]}, "B"),
        "rates": ({"type": "map", "values": "double"}, {"Key One": 0.1}),
        "either": (["null", "long", "string"], "12"),
        "clock": (logical("int", "time-millis"), time(1, 2, 3, 4000)),
        "local": (logical("long", "local-timestamp-micros"), datetime(1960, 1, 1, 0, 0, 0, 1)),
        "uid": (logical("string", "uuid"), uuid.UUID(int=5)),
        "nothing": ("null", None),
        "event": ([record("payment", n="int"), record("refund", n="int")], ("refund", {"n": 1})),
    }
    schema, row = record(**{n: t for n, (t, _) in values.items()}), {n: v for n, (_, v) in values.items()}
    with (tmp_path / "file.avro").open("wb") as file:
        fastavro.writer(file, schema, [row])
    load_file(tmp_path / "file.avro", name)
    assert servers.records(name) == [row | {"event": {"n": 1}}]
    assert servers.messages(name)[0].value().endswith(b"\2\2")  # the second branch, then n


def test_a_recursive_schema_is_refused_by_name(load):
    with pytest.raises(SchemaError, match=r'recursive: record "org\.apache\.avro\.Node"'):
        load("a\n1\n", schema=shared_data("avro/interop.avsc"))


def test_a_bad_last_row_or_a_dry_run_creates_nothing(servers, load, name):
    with pytest.raises(DataError, match="line 4"):
        load("amount\n1.50\n2.50\n12.5x\n")
    assert load("amount\n1.50\n", dry_run=True).created == [
        f'topic "{name}", with 4 partitions',
        f'subject "{name}-value"',
    ]
    assert name not in servers.topics()
    assert f"{name}-value" not in servers.registry.get_subjects()


def test_the_registered_schema_is_the_one_written(servers, load, name):
    schema = record(creditCardId="string", amount=MONEY, rate="double", at=logical("long", "timestamp-millis"))
    schema["fields"].append({"name": "currency", "type": "string", "default": "EUR"})
    schema_id = servers.register(f"{name}-value", schema)
    load("AMOUNT,credit_card_id,rate,at\n5,12,0.1,2025-01-01 00:00:00.001\n", key="credit_card_id")
    (message,) = servers.messages(name)
    assert (message.key(), int.from_bytes(message.value()[:5], "big")) == (b"12", schema_id)
    at = datetime(2025, 1, 1, 0, 0, 0, 1000, UTC)
    assert servers.records(name) == [{"creditCardId": "12", "amount": 5, "rate": 0.1, "at": at, "currency": "EUR"}]


@pytest.mark.parametrize(
    ("field_type", "value", "reason"),
    [
        (MONEY, "1.2345", "more decimal places"),
        (MONEY, "10000.00", "more digits"),
        (MONEY, "", "a value is required"),
        ("long", "1.5", "not a whole number"),
        ("long", "00123", "is a code"),
        ("int", "2147483648", "too large"),
        ("double", "12345678901234567.89", "would become"),
        ("float", "16777217", "would become"),
        (logical("int", "date"), "2025-01-01 10:00:00", "has a time of day"),
        (logical("int", "date"), "2025-02-29", "not a date that exists"),
        (logical("long", "timestamp-millis"), "2025-01-01 10:00:00.0001", "3 decimal places"),
    ],
)
def test_a_value_that_does_not_fit_the_registered_schema_exactly_is_refused(
    servers, load, name, field_type, value, reason
):
    servers.register(f"{name}-value", record(id="long", a=field_type))
    with pytest.raises(DataError, match=f'line 2, column "a".*{reason}'):
        load(f"id,a\n1,{value}\n")
    assert name not in servers.topics()


def test_a_new_column_needs_evolve_schema(servers, load, name):
    load('{"id": 1, "shop": {"fee": 1.25}}')
    wider = '{"id": 2, "shop": {"fee": 3, "city": "Oslo"}, "note": "x"}'
    with pytest.raises(SchemaError, match=r'(?s)column "note".*--evolve-schema'):
        load(wider)
    load(wider, evolve_schema=True)
    load(wider, evolve_schema=True)
    assert servers.registry.get_versions(f"{name}-value") == [1, 2]
    second = {"id": 2, "shop": {"fee": 3, "city": "Oslo"}, "note": "x"}
    assert by("id", servers.records(name)) == [{"id": 1, "shop": {"fee": Decimal("1.25")}}, second, second]


def test_a_given_schema_is_registered_once_and_replaced_only_if_the_registry_allows(servers, load, tmp_path, name):
    schema = tmp_path / "x.avsc"
    schema.write_text(json.dumps(record(Amount=MONEY) | {"namespace": "shop", "doc": "A sale."}))
    load("amount\n001\n", schema=schema)
    load("amount\n2.5\n", schema=schema)
    servers.registry.set_compatibility(f"{name}-value", "BACKWARD")
    schema.write_text(json.dumps(record(Amount="boolean") | {"namespace": "shop"}))
    with pytest.raises(SchemaError, match="differs"):
        load("amount\ntrue\n", schema=schema)
    with pytest.raises(SchemaError, match="compatibility"):
        load("amount\ntrue\n", schema=schema, evolve_schema=True)
    assert by("Amount", servers.records(name)) == [{"Amount": 1}, {"Amount": Decimal("2.5")}]


def test_a_registered_schema_with_references(servers, load, name):
    servers.register(f"{name}-money", record(f"{name}.money", amount=MONEY))
    reference = SchemaReference(f"{name}.money", f"{name}-money", 1)
    servers.register(f"{name}-value", record(price=f"{name}.money"), references=[reference])
    load('{"price": {"amount": 1.5}}')
    assert servers.messages(name)[0].value()[5:] == b"\4" + (150).to_bytes(2, "big")


def test_rows_that_the_topic_would_refuse_are_found_first(servers, load, name):
    servers.create_topic(name, cleanup_policy="compact", max_message_bytes="2000")
    with pytest.raises(DataError, match="line 3: the row has no key"):
        load("k,v\na,x\n,y\n", key="k")
    with pytest.raises(DataError, match="line 3: the row takes"):
        load(f"k,v\na,x\nb,{'y' * 2000}\n", key="k")
    assert servers.messages(name) == []


def test_a_failed_delivery_fails_the_load(servers, tmp_path, name):
    servers.create_topic(name, max_message_bytes="2000")
    (tmp_path / "file").write_text("a\n" + "".join(f"x{uuid.uuid4()}\n" for _ in range(1000)))
    (tmp_path / "big.toml").write_text('[kafka.properties]\n"message.max.bytes" = 1000000\n')
    result = twinspark("load", tmp_path / "file", "--to", name, "--config", tmp_path / "big.toml", status=1)
    assert "of 1,000 rows reached" in result.stderr


def test_identical_rows_are_separate_payments(servers, tmp_path, name):
    (tmp_path / "file").write_text("amount,currency\n1.50,EUR\n1.50,EUR\n")
    assert twinspark_json("load", tmp_path / "file", "--to", name)["counts"]["kept"] == 2
    assert [message.key() for message in servers.messages(name)] == [None, None]


def test_load_never_imports_pyspark_and_its_help_nothing_heavy():
    script = (
        "import sys, twinspark.cli.load; assert not {'pyarrow', 'confluent_kafka'} & set(sys.modules);"
        "import twinspark.load; assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
