"""Reading topics: framing, schema versions, event types, JSON, transactions and lost records."""

import base64
import json
import uuid
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaReference

import twinspark as api
from support.commands import shared_data, twinspark, twinspark_json
from support.payments import counts, decimal, pay, payment_bytes, record, totals, written
from support.servers import avro_body, eventually, framed
from twinspark.backports import UTC
from twinspark.errors import SchemaError

pytestmark = pytest.mark.usefixtures("spark")
ITEM = record("item", id="string", qty="long")
BY_CURRENCY = ["--by", "currency", "--sum", "amount"]


def read_all(topic, **options):
    return api.run_batch(api.Pipeline("reading", history=api.Topic(topic, **options)))


@pytest.mark.quick
def test_only_a_whole_framed_record_is_a_row(servers, name):
    good = framed(servers.register(f"{name}-value", ITEM), b"\x02A\x0a")
    bad = [
        b"\x02A\x0a",
        b"\0\0",
        b"",
        b'{"id": "A", "qty": 5}',
        good + b"\0",
        good[:-1],
        framed(2**31 - 1, b"\x02A\x0a"),
    ]
    servers.produce_bytes(name, [good, None, *bad], partition=0)

    result = read_all(name)

    assert result.rows == [{"id": "A", "qty": 5}]
    assert result.counts.as_dict() == counts(9, 1, tombstones=1, rejected=7)
    assert [(reject.partition, reject.offset) for reject in result.rejects] == [(0, offset) for offset in range(2, 9)]
    assert "does not know the schema id 2147483647" in result.rejects[-1].reason


def test_past_the_limit_nothing_is_written_and_rejects_are_listed_once(servers, name):
    pay(servers, name, ("EUR", "1.00"), partition=0)
    servers.produce_bytes(name, [b"garbage"], partition=1, key=b"k")
    command = ["aggregate", name, *BY_CURRENCY, "--to", f"kafka:{name}_out"]

    assert "partition 1, offset 0" in twinspark(*command, status=1).stderr
    assert f"{name}_out" not in servers.topics()

    twinspark(*command, "--max-rejects", "50%")
    assert totals(servers.records(f"{name}_out")) == {"EUR": 1}
    [reject] = twinspark_json("rejects", f"{name}_out")["rows"]
    assert (reject["partition"], reject["offset"], reject["step"]) == (1, 0, "decode")
    assert (base64.b64decode(reject["key"]), base64.b64decode(reject["value"])) == (b"k", b"garbage")


def test_a_run_whose_every_record_is_rejected_fails_and_without_sinks_writes_nothing(servers, name):
    pay(servers, name)
    servers.produce_bytes(name, [b"garbage"])
    before = servers.topics()

    assert "every record" in twinspark("aggregate", name, "--count", "--max-rejects", "100%", status=1).stderr
    assert servers.topics() == before


def test_each_version_is_read_by_its_own_schema(servers, name):
    servers.produce(
        name, record("p", old="string", sum=decimal(10, 2), n="int"), [{"old": "x", "sum": Decimal("1.25"), "n": 1}]
    )
    latest = record("p", n="long", amount=decimal(12, 4), note="string")
    latest["fields"][1]["aliases"], latest["fields"][2]["default"] = ["sum"], "none"
    servers.produce(name, latest, [{"n": 2**40, "amount": Decimal("0.0001"), "note": "new"}])

    assert sorted(read_all(name).tuples()) == [(1, Decimal("1.25"), "none"), (2**40, Decimal("0.0001"), "new")]


def test_a_number_that_the_latest_schema_cannot_hold_is_rejected_and_never_rounded(servers, name):
    servers.produce(
        name, record("p", amount=decimal(12, 4)), [{"amount": Decimal("1.005")}, {"amount": Decimal("1.5")}]
    )
    servers.register(f"{name}-value", record("p", amount=decimal(10, 2)))

    result = read_all(name)

    assert result.rows == [{"amount": Decimal("1.50")}]
    assert "1.005" in result.rejects[0].reason


def test_a_schema_with_references(servers, name):
    money = record(f"{name}_money", currency="string")
    servers.register(f"{name}-money", money)
    references = [SchemaReference(money["name"], f"{name}-money", 1)]
    schema_id = servers.register(f"{name}-value", record("sale", price=money["name"]), references=references)
    servers.produce_bytes(name, [framed(schema_id, b"\x06EUR")])

    assert read_all(name).rows == [{"price": {"currency": "EUR"}}]


@pytest.mark.parametrize("strategy", ["subject per type", "root union"])
def test_several_event_types(servers, name, strategy):
    sale, refund = record("Sale", amount="long"), record("Refund", amount="long")
    if strategy == "root union":
        schema_id = servers.register(f"{name}-value", [refund, sale])
        prefixes = {"Refund": framed(schema_id, b"\0"), "Sale": framed(schema_id, b"\2")}
    else:
        prefixes = {s["name"]: framed(servers.register(f"{name}-{s['name']}", s), b"") for s in (sale, refund)}
    events = [("Sale", 5), ("Refund", 3), ("Sale", 7)]
    servers.produce_bytes(name, [prefixes[kind] + avro_body("long", amount) for kind, amount in events])

    commonest, chosen = read_all(name), read_all(name, record="Refund")

    assert sorted(commonest.tuples()) == [(5,), (7,)]
    assert "Refund" in commonest.rejects[0].reason
    assert chosen.rows == [{"amount": 3}]
    assert chosen.counts.as_dict() == counts(3, 1, filtered=2)


@pytest.mark.parametrize("strategy", ["subject per type", "root union"])
def test_event_types_that_differ_only_in_namespace_are_not_mixed(servers, name, strategy):
    types = [record(f"{namespace}.Paid", amount="long") for namespace in ("sales", "refunds")]
    if strategy == "root union":
        sale, refund = (framed(servers.register(f"{name}-value", types), branch) for branch in (b"\0", b"\2"))
    else:
        sale, refund = (framed(servers.register(f"{name}-{each['name']}", each), b"") for each in types)
    servers.produce_bytes(name, [kind + avro_body("long", n) for kind, n in [(sale, 5), (refund, 3), (sale, 7)]])

    commonest, chosen = read_all(name), read_all(name, record="refunds.Paid")

    assert sorted(commonest.tuples()) == [(5,), (7,)]
    assert "refunds.Paid" in commonest.rejects[0].reason
    assert (chosen.rows, chosen.counts.as_dict()) == ([{"amount": 3}], counts(3, 1, filtered=2))
    with pytest.raises(SchemaError, match=r"refunds\.Paid, sales\.Paid"):
        read_all(name, record="Paid")


def test_an_event_type_is_not_ignored_on_a_json_topic(servers, name):
    servers.produce_bytes(name, [b'{"type": "Sale", "amount": 5}'])

    with pytest.raises(SchemaError, match="holds JSON"):
        read_all(name, record="Refund")


def test_a_guid_header_is_never_read_as_a_prefix(servers, name):
    schema_id = servers.produce(name, ITEM, [{"id": "A", "qty": 5}])
    guid = uuid.uuid4()
    servers.produce_bytes(name, [framed(schema_id, b"\x02B\x02")], headers={"__value_schema_id": b"\1" + guid.bytes})

    result = read_all(name)

    assert result.rows == [{"id": "A", "qty": 5}]
    assert f"GUID {guid}" in result.rejects[0].reason


def test_avros_own_test_files(servers, name):
    expected = [json.loads(line) for line in shared_data("avro/weather.json").read_text().splitlines()]
    twinspark("load", shared_data("avro/weather-zstd.avro"), "--to", f"kafka:{name}")
    assert sorted(read_all(name).rows, key=str) == sorted(expected, key=str)

    servers.produce(f"{name}_interop", json.loads(shared_data("avro/interop.avsc").read_text()), [])
    with pytest.raises(SchemaError, match=r'Node" is recursive'):
        read_all(f"{name}_interop")


def test_records_that_claim_more_than_they_hold(servers, name):
    schema = record("claims", text="string", nothing={"type": "array", "items": "null"})
    schema_id = servers.produce(name, schema, [{"text": "ok", "nothing": [None]}])
    huge = avro_body("long", 2**31)
    unknown_ids = [framed(10**6 + number, b"\0\0") for number in range(1000)]
    servers.produce_bytes(
        name, [framed(schema_id, huge + b"x" * 10), framed(schema_id, b"\0" + huge + b"\0"), *unknown_ids]
    )

    assert read_all(name).counts.as_dict() == counts(1003, 1, rejected=1002)


def test_a_large_record_and_its_reject_pass(servers, name):
    servers.create_topic(name, max_message_bytes="20000000")
    servers.produce(name, ITEM, [{"id": "x" * 5_000_000, "qty": 1}])
    servers.produce_bytes(name, [b"y" * 5_000_000])

    result = api.aggregate(name, sum="qty", to=f"kafka:{name}_out", max_rejects=1)

    assert result.rows == [{"sum_qty": 1}]
    assert [len(message.value()) for message in servers.messages(f"{name}_out.rejects")] == [5_000_000]


def test_nesting_past_the_limit_is_refused(servers, name):
    schema = "long"
    for _ in range(70):
        schema = {"type": "array", "items": schema}
    servers.produce(name, record("deep", levels=schema), [])

    with pytest.raises(SchemaError, match="more than 64 levels"):
        read_all(name)


@pytest.mark.parametrize("framing", ["plain", "registry"])
def test_json_topics_keep_exact_amounts(servers, name, framing):
    prefix = b""
    if framing == "registry":
        properties = {"currency": {"type": "string"}, "amount": {"type": ["number", "null"]}}
        prefix = framed(servers.register(f"{name}-value", {"type": "object", "properties": properties}, "JSON"), b"")
    values = [b'{"currency": "EUR", "amount": 0.1}', b'{"amount": 12345678901234567.2, "currency": "EUR"}', b"{", b"[]"]
    servers.produce_bytes(name, [prefix + value for value in values])

    printed = twinspark_json("aggregate", name, *BY_CURRENCY)

    assert printed == {
        "rows": [{"currency": "EUR", "sum_amount": "12345678901234567.30"}],
        "counts": counts(4, 2, rejected=2),
        "warnings": [],
    }


def test_only_committed_records_count(servers, name):
    schema_id = pay(servers, name)
    producer = Producer(servers.kafka_config | {"transactional.id": name})
    producer.init_transactions(60)
    for amount, ending in [
        ("1", producer.commit_transaction),
        ("20", producer.abort_transaction),
        ("300", producer.commit_transaction),
        ("4000", lambda: None),
    ]:
        producer.begin_transaction()
        producer.produce(name, payment_bytes(schema_id, "EUR", amount), partition=0)
        producer.flush()
        ending()

    printed = twinspark("aggregate", name, *BY_CURRENCY, "--format", "json")
    producer.abort_transaction()

    assert json.loads(printed.stdout) == {
        "rows": [{"currency": "EUR", "sum_amount": "301.00"}],
        "counts": counts(2, 2),
        "warnings": [],
    }


def test_an_open_transaction_shows_in_the_backlog_until_it_ends(servers, name):
    schema_id = pay(servers, name, ("EUR", "1"), partition=0)
    reader = api.Topic(name).open_live_reader(api.Settings())
    producer = Producer(servers.kafka_config | {"transactional.id": name})
    producer.init_transactions(60)
    producer.begin_transaction()
    began = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=5)
    producer.produce(name, payment_bytes(schema_id, "EUR", "2"), partition=0, timestamp=int(began.timestamp()) * 1000)
    producer.flush()
    pay(servers, name, ("EUR", "3"), ("EUR", "4"), partition=0)

    held = reader.backlog({0: 1, 1: 0})
    producer.commit_transaction()

    assert (held.records, held.held_back, held.held_since) == (0, 3, began)
    eventually(lambda: reader.backlog({0: 1, 1: 0}).records == 4)  # with the transaction's marker
    assert (freed := reader.backlog({0: 1, 1: 0})).held_back == 0 and freed.held_since is None


def test_a_compacted_topic_raises_no_alarm(servers, name):
    servers.create_topic(name, 1, cleanup_policy="compact", segment_ms="1", min_cleanable_dirty_ratio="0.0")
    for key, amount in [("a", "1"), ("a", "20"), ("a", "300"), ("b", "4000")]:
        pay(servers, name, ("EUR", amount), key=key, partition=0)
    eventually(lambda: len(servers.messages(name)) == 2)

    printed = twinspark("aggregate", name, *BY_CURRENCY, "--to", f"jdbc:{name}", "--format", "json")

    assert json.loads(printed.stdout) == {
        "rows": [{"currency": "EUR", "sum_amount": "4300.00"}],
        "counts": counts(2, 2),
        "writes": [written(f"jdbc:{name}", 1)],
        "warnings": [],
    }


def test_a_total_over_a_topic_that_lost_its_beginning(servers, name):
    pay(servers, name, ("EUR", "1"), ("EUR", "20"), partition=0)
    into_table = ["aggregate", name, *BY_CURRENCY, "--to", f"jdbc:{name}"]
    twinspark(*into_table)
    servers.delete_records(name, before=1)

    assert "covers only partition 0 from offset 1" in twinspark("aggregate", name, *BY_CURRENCY).stderr
    assert "--allow-partial" in twinspark(*into_table, status=1).stderr
    assert "--allow-partial" in twinspark(*into_table, "--stream", "--once", status=1).stderr
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 21}
    twinspark(*into_table, "--allow-partial")
    assert totals(servers.sql(f"SELECT * FROM {name}")) == {"EUR": 20}


def test_a_source_alone_fails_on_a_record_that_it_cannot_decode(servers, spark, name):
    servers.produce(name, ITEM, [{"id": "A", "qty": 5}])
    assert [row.asDict() for row in api.read(name, spark=spark).collect()] == [{"id": "A", "qty": 5}]

    servers.produce_bytes(name, [b"garbage"])
    with pytest.raises(Exception, match="partition 0, offset 1: not registry Avro"):
        api.read(name, spark=spark).collect()
