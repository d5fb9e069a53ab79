"""Kafka Connect's and Debezium's types and envelopes, keys, and topics that are change logs."""

import base64
import json
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest

from support.commands import twinspark, twinspark_json
from support.payments import counts, pay, record, totals, utc
from support.servers import avro_body, framed
from twinspark import (
    CassandraTable,
    JdbcTable,
    Pipeline,
    Settings,
    Topic,
    aggregate,
    audit,
    query,
    run_batch,
    run_stream,
    steps,
)
from twinspark.errors import DataError, NotFoundError, PartialDataError, PipelineError, SchemaError

pytestmark = pytest.mark.usefixtures("spark")
CONNECT, DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
VARIABLE = "io.debezium.data.VariableScaleDecimal"
MOMENT, SECONDS = utc("2025-01-01 10:00:00.123"), 1_735_725_600
# Each name, its type in Avro, a value as it is written, and as it is read.
TIMES = [
    (CONNECT + "Date", "int", 20089, date(2025, 1, 1)),
    (DEBEZIUM + "Date", "int", -1, date(1969, 12, 31)),
    (DEBEZIUM + "IsoDate", "string", "2025-01-01Z", date(2025, 1, 1)),
    (CONNECT + "Time", "int", 36_000_000, "10:00:00"),
    (DEBEZIUM + "Time", "int", 1, "00:00:00.001000"),
    (DEBEZIUM + "MicroTime", "long", 1, "00:00:00.000001"),
    (DEBEZIUM + "NanoTime", "long", 1999, "00:00:00.000001"),
    (CONNECT + "Timestamp", "long", SECONDS * 1000 + 123, MOMENT),
    (DEBEZIUM + "Timestamp", "long", SECONDS * 1000 + 123, MOMENT),
    (DEBEZIUM + "MicroTimestamp", "long", SECONDS * 10**6 + 123_000, MOMENT),
    (DEBEZIUM + "NanoTimestamp", "long", SECONDS * 10**9 + 123_000_700, MOMENT),
    (DEBEZIUM + "ZonedTimestamp", "string", "2025-01-01T12:00:00.123+02:00", MOMENT),
    (DEBEZIUM + "IsoTimestamp", "string", "2025-01-01T10:00:00.123Z", MOMENT),
]
WRITTEN = {f"t{n}": each[2] for n, each in enumerate(TIMES)}
READ = {f"t{n}": each[3] for n, each in enumerate(TIMES)}


def unscaled(number):
    return number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True)


def rows_of(topic, **options):
    return run_batch(Pipeline("read", history=Topic(topic, **options))).rows


def test_named_types_in_avro(servers, name):
    times = {f"t{n}": ["null", {"type": kind, "connect.name": named}] for n, (named, kind, _, _) in enumerate(TIMES)}
    wide = {
        "type": "bytes",
        "logicalType": "decimal",
        "precision": 64,
        "scale": 127,
        "connect.name": CONNECT + "Decimal",
    }
    variable = record(VARIABLE, scale="int", value="bytes")
    schema = record("row", **times, wide=wide, variable=["null", variable], again=VARIABLE)
    as_written = record("row", **times, wide="bytes", variable=["null", variable], again=VARIABLE)
    schema_id = servers.register(f"{name}-value", schema)
    for scale, digits in ((1, 125), (3, 125), (0, -3)):
        number = {"scale": scale, "value": unscaled(digits)}
        row = WRITTEN | {"wide": unscaled(15 * 10**126), "variable": number, "again": number}
        servers.produce_bytes(name, [framed(schema_id, avro_body(as_written, row))], partition=0)

    assert rows_of(name)[0] == READ | {"wide": Decimal("1.5"), "variable": Decimal("12.5"), "again": Decimal("12.5")}
    assert aggregate(name, sum="variable").rows == [{"sum_variable": Decimal("9.625")}]


def test_named_types_in_connects_wrapper_and_in_json_schema(servers, name, registry):
    def wrapped(scale, amount):
        fields = [{"field": f"t{n}", "type": "int64", "name": each[0]} for n, each in enumerate(TIMES)]
        fields += [
            {"field": "amount", "type": "bytes", "name": CONNECT + "Decimal", "parameters": {"scale": str(scale)}}
        ]
        fields += [{"field": "variable", "type": "struct", "name": VARIABLE}]
        return {
            "schema": {"type": "struct", "fields": fields},
            "payload": WRITTEN | {"amount": amount, "variable": variable},
        }

    variable = {"scale": 3, "value": base64.b64encode(unscaled(125)).decode()}
    values = [wrapped(2, "BOI="), wrapped(2, "1234"), wrapped(3, "BOI="), wrapped(2, 7.25)]
    servers.produce_bytes(name, [json.dumps(each).encode() for each in values], partition=0)
    amounts = [Decimal(each) for each in ("12.50", "-26588.24", "1.25", "7.25")]
    expected = [READ | {"amount": amount, "variable": Decimal("0.125")} for amount in amounts]
    assert rows_of(name, envelope="connect") == [row["payload"] for row in rows_of(name)] == expected

    def titled(scale):
        fields = {
            f"t{n}": {"oneOf": [{"type": "null"}, {"type": "integer", "title": each[0]}]}
            for n, each in enumerate(TIMES)
        }
        fields["amount"] = {"type": "number", "title": CONNECT + "Decimal", "connect.parameters": {"scale": str(scale)}}
        return {"type": "object", "properties": fields | {"variable": {"type": "object", "title": VARIABLE}}}

    topic, settings = Pipeline(name, history=Topic(f"{name}_s")), registry.settings(servers)
    schema_id = registry.add(f"{name}_s-value", titled(2), "JSON")
    servers.produce_bytes(
        f"{name}_s", [framed(schema_id, json.dumps(each["payload"]).encode()) for each in values[:2]], 0
    )
    assert run_batch(topic, settings=settings).rows == expected[:2]
    registry.add(f"{name}_s-value", titled(3), "JSON")
    with pytest.raises(SchemaError, match="different scales"):
        run_batch(topic, settings=settings)


class Orders:
    """A table's changes, as Debezium writes them in Avro."""

    ROW, KEY = record("Value", id="int", amount="long"), record("Key", id="int")

    def __init__(self, servers, topic, is_flat=False):
        self.servers, self.topic, self.is_flat = servers, topic, is_flat
        self.schema = (
            self.ROW if is_flat else record("Envelope", before=["null", self.ROW], after=["null", "Value"], op="string")
        )

    def change(self, op, order, amount=None, key_version=0):
        key_id = self.servers.register(f"{self.topic}-key", self.KEY | {"doc": str(key_version)})
        place = {"key": framed(key_id, avro_body(self.KEY, {"id": order})), "partition": order % 2}
        after = None if amount is None else {"id": order, "amount": amount}
        if after or not self.is_flat:
            value = after if self.is_flat else {"before": None, "after": after, "op": op}
            self.servers.produce(self.topic, self.schema, [value], **place)
        elif op == "d":
            self.servers.produce_bytes(self.topic, [None], **place)


@pytest.mark.parametrize(("is_flat", "option"), [(False, ["--envelope", "debezium"]), (True, ["--latest"])])
def test_a_change_log_is_its_current_rows(servers, name, is_flat, option):
    orders = Orders(servers, name, is_flat)
    for change in [("c", 1, 10), ("c", 2, 5), ("u", 1, 12, 1), ("d", 2)]:
        orders.change(*change)

    printed = twinspark_json("aggregate", name, "--sum", "amount", *option)

    assert (printed["rows"], printed["counts"]) == ([{"sum_amount": 12}], counts(4, 1, filtered=2, tombstones=1))
    oldest = f"SELECT sum(amount) AS total, max(_key.id) AS id FROM {name} WHERE _offset >= 0"
    assert twinspark_json("sql", oldest, *option)["rows"] == [{"total": 12, "id": 1}]
    typed = f"`{name}?record={'Value' if is_flat else 'Envelope'}`"
    assert twinspark_json("sql", f"SELECT id FROM {typed} WHERE _offset = 0", *option)["rows"] == []
    assert (
        "Run it as a batch" in twinspark("aggregate", name, "--count", *option, "--stream", "--once", status=1).stderr
    )


def test_debezium_is_recognised_and_its_events_are_counted_only_when_asked_for(servers, name):
    orders = Orders(servers, name)
    for change in [("c", 1, 100), ("u", 1, 120), ("c", 2, 50), ("d", 2)]:
        orders.change(*change)

    assert aggregate(name, sum="amount").rows == [{"sum_amount": 120}]
    assert query(f"SELECT sum(amount) FROM {name}").first()[0] == 120
    events = twinspark_json("aggregate", name, "--envelope", "none", "--sum", "after.amount")
    assert events["rows"] == [{"sum_after_amount": 270}]
    assert query(f"SELECT sum(after.amount) FROM `{name}?envelope=none`").first()[0] == 270
    with pytest.raises(NotFoundError, match='envelope="none"'):
        aggregate(name, sum="after.amount")
    with pytest.raises(PipelineError, match='envelope="none"'):
        query(f"SELECT sum(after.amount) FROM {name}")
    # What an older checkpoint has stored for a topic with no envelope.
    as_events = Topic(name, envelope="none").open_live_reader(Settings())
    assert (as_events.choices(), as_events.source.selection) == ([None] * 4, (None,) * 3)


@pytest.mark.slow
def test_a_stream_mirrors_updates_and_deletes_also_over_a_batchs_rows(servers, name, tmp_path):
    orders, sinks = Orders(servers, name), [JdbcTable(name), CassandraTable(f"tests.{name}")]
    mirror = Pipeline(name, live=Topic(name, envelope="debezium"), steps=[steps.filter("amount > 0")], sinks=sinks)

    def after(*changes, pipeline=mirror):
        for change in changes:
            orders.change(*change)
        run_stream(pipeline, once=True, checkpoint=str(tmp_path / pipeline.name))
        tables = servers.sql(f"SELECT * FROM {name}"), servers.cql(f"SELECT * FROM tests.{name}")
        assert totals(tables[0], "id", "amount") == totals(tables[1], "id", "amount")
        return totals(tables[0], "id", "amount")

    assert after(("c", 1, 10), ("c", 2, 5), ("u", 1, 12), ("c", 3, 1), ("c", 4, 1), ("d", 4)) == {1: 12, 2: 5, 3: 1}
    run_batch(mirror)
    assert after(("u", 1, 13), ("d", 2), ("u", 3, -1)) == {1: 13}
    assert after(("c", 2, 6)) == {1: 13, 2: 6}
    assert audit(mirror).agrees
    other_type = servers.register(f"{name}-refund", refund := record("Refund", id="int"))
    key = framed(servers.register(f"{name}-key", orders.KEY | {"doc": "0"}), avro_body(orders.KEY, {"id": 2}))
    servers.produce_bytes(name, [framed(other_type, avro_body(refund, {"id": 2}))], key=key, partition=0)
    assert after() == {1: 13, 2: 6}
    with pytest.raises(DataError, match="would miss the row"):
        shifted = [steps.derive("id", "id + 1")]
        after(pipeline=replace(mirror, name=f"{name}_2", steps=shifted, sinks=[JdbcTable(f"{name}_2")]))
    with pytest.raises(PipelineError, match="names only"):
        after(pipeline=replace(mirror, name=f"{name}_3", sinks=[JdbcTable(f"{name}_3", key=["id", "amount"])]))


def test_a_change_log_with_no_beginning_writes_no_window_and_its_copy_is_warned_of(servers, name, caplog):
    for order, day in (("a", "01"), ("b", "02"), ("c", "01")):
        change = {"at": f"2025-01-{day}T10:00:00Z", "amount": 1}
        servers.produce_bytes(name, [json.dumps(change).encode()], key=order, partition=0)
    daily = {"sum": "amount", "window": "1 day", "time": "at", "latest": True, "to": f"jdbc:{name}"}
    with pytest.raises(PartialDataError, match="with since="):
        aggregate(name, since="2020-01-01", **daily)
    servers.delete_records(name, 1)

    with pytest.raises(PartialDataError, match="lost its beginning"):
        aggregate(name, **daily)
    assert len(rows_of(name, latest=True)) == 2 and "lost its beginning" in caplog.text


def test_keys_that_are_not_text_or_were_not_sampled_are_never_taken_for_one(servers, name, monkeypatch):
    for account in (1, 200, 201):
        servers.produce_bytes(name, [b'{"amount": 1}'], key=account.to_bytes(8, "big"), partition=0)
    keys = [row["_key"] for row in aggregate(name, by="_key", count=True).rows]
    assert keys == ["0x0000000000000001", "0x00000000000000C8", "0x00000000000000C9"]
    chosen = twinspark_json("sql", f"SELECT max(_key) AS most FROM {name} WHERE _ktype = 'LONG'", "--latest")
    assert chosen["rows"] == [{"most": 201}]

    monkeypatch.setattr("twinspark.connectors.kafka.formats.detection._SAMPLED_PER_END", 1)
    for key in ('{"id": 1}', '{"id": 1, "region": "EU"}', '{"id": 2}'):
        servers.produce_bytes(f"{name}_j", [b'{"amount": 1}'], key=key, partition=0)
    result = aggregate(f"{name}_j", count=True, latest=True)
    assert result.counts.as_dict() == counts(3, 2, rejected=1) and '"region"' in result.rejects[0].reason


@pytest.mark.slow
def test_a_lookup_in_a_change_log_sees_only_its_current_rows(servers, name):
    for key, rate, day, is_deleted in (
        ("a", 2, 1, "false"),
        ("b", 3, 10, "false"),
        ("b", 3, 20, "false"),
        ("c", 9, 12, "true"),
    ):
        row = {"currency": "EUR", "rate": rate, "from": f"2025-01-{day:02}T00:00:00Z", "__deleted": is_deleted}
        servers.produce_bytes(f"{name}_rates", [json.dumps(row).encode()], key=key, partition=0)
    servers.produce_bytes(name, [b'{"currency": "EUR", "at": "2025-01-15T00:00:00Z"}'])

    def rate_from(**options):
        lookup = steps.lookup(Topic(f"{name}_rates", **options), on="currency", as_of=("at", "from"), columns=["rate"])
        return run_batch(Pipeline(name, history=Topic(name), steps=[lookup])).rows[0]["rate"]

    assert rate_from(latest=True) == 2
    assert rate_from(envelope="none") == 9


def test_keys_in_steps_and_sql_and_our_own_totals_archived(servers, name):
    orders = Orders(servers, name, is_flat=True)
    for change in [("c", 200, 1), ("c", 201, 2), ("u", 200, 4)]:
        orders.change(*change)
    assert list(aggregate(name, by="_key.id", sum="amount", where="_key.id > 0").tuples()) == [(200, 5), (201, 2)]
    renamed = Pipeline(name, history=Topic(name), steps=[steps.rename({"id": "_key"})])
    assert run_batch(renamed).columns == ["_key", "amount"]

    pay(servers, f"{name}_j", ("EUR", "1"), key='{"shop": 7}')
    assert tuple(query(f"SELECT _key.shop FROM {name}_j").first()) == (7,)
    assert tuple(query(f"SELECT _key FROM {name}_j").first()) == ('{"shop": 7}',)

    aggregate(f"{name}_j", by="currency", sum="amount", to=f"{name}_totals")
    for topic, keys in ((name, [{"id": 200}, {"id": 200}, {"id": 201}]), (f"{name}_totals", ["EUR"])):
        run_batch(Pipeline(name, history=Topic(topic), sinks=[JdbcTable(topic)]))
        assert [row["_key"] for row in servers.sql(f"SELECT _key FROM {topic} ORDER BY _key::text")] == keys
