"""Protobuf topics, against Google's library and confluent-kafka's serializer."""

import base64
import json
import random
from datetime import date
from decimal import Decimal

import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from support.commands import twinspark_json
from support.payments import incomplete, totals, utc
from support.protobuf import compile_proto, register, serialized
from support.servers import framed
from twinspark import JdbcTable, Pipeline, Topic, aggregate, query, run_batch, run_stream, steps
from twinspark.errors import SchemaError

pytestmark = pytest.mark.usefixtures("spark")
SHOP = 'syntax = "proto3"; package shop; message Shop { string name = 1; repeated sint32 tills = 2; }'
EVENTS = """
syntax = "proto3";
package pay;  // message Decoy {
import "shop.proto";
import "google/protobuf/timestamp.proto";
message Refund { int64 cents = 1; }
message Events {
  enum Kind { CARD = 0; CASH = 1; }
  message Payment {
    string currency = 1;
    int64 cents = 2;
    optional int32 tip = 3;
    Kind kind = 4;
    shop.Shop shop = 5;
    map<int32, string> notes = 6;
    oneof payer { string card = 7; uint64 account = 8; }
    google.protobuf.Timestamp at = 9;
  }
}
"""


def test_what_confluents_serializer_wrote_as_batch_and_stream(servers, name, tmp_path):
    register(servers, name, EVENTS, shop=SHOP)
    kind = compile_proto(EVENTS, shop=SHOP)
    payment = kind("pay.Events.Payment")
    full = payment(currency="EUR", cents=-250, tip=0, kind=7, notes={-1: "é"}, account=2**64 - 1)
    full.shop.tills.extend([-1, 2])
    full.at.FromJsonString("2025-01-01T10:00:00.123456789Z")
    messages = [full, payment(), payment(currency="EUR", cents=1000), kind("pay.Refund")(cents=5)]
    servers.produce_bytes(name, [serialized(servers, name, each) for each in messages], partition=0)

    result = run_batch(Pipeline(name, history=Topic(name)))

    unset = {"tip": None, "kind": "CARD", "shop": None, "notes": {}, "card": None, "account": None, "at": None}
    assert result.rows[:2] == [
        {"currency": "EUR", "cents": -250, "tip": 0, "kind": "7", "shop": {"name": "", "tills": [-1, 2]}}
        | {"notes": {"-1": "é"}, "card": None, "account": 2**64 - 1, "at": utc("2025-01-01 10:00:00.123456")},
        {"currency": "", "cents": 0, **unset},
    ]
    assert "its type is pay.Refund" in result.rejects[0].reason
    assert aggregate(Topic(name, record="Refund"), sum="cents").rows == [{"sum_cents": 5}]
    total = steps.aggregate(by="currency", sum="cents")
    run_stream(
        Pipeline(name, live=Topic(name), steps=[total], sinks=[JdbcTable(name)]), once=True, checkpoint=str(tmp_path)
    )
    assert totals(servers.sql(f"SELECT * FROM {name}"), total="sum_cents") == {"EUR": 750, "(empty)": 0}
    assert twinspark_json("rejects", name)["rows"][0]["fields"] == {"cents": "5"}


def test_well_known_types_and_a_schema_in_base64(servers, name, registry, caplog):
    imports = ["confluent/meta", "confluent/type/decimal", *(f"google/type/{each}" for each in ("money", "date"))]
    imports += [f"google/protobuf/{each}" for each in ("duration", "wrappers", "struct", "empty")]
    text = f"""syntax = "proto3"; {"".join(f'import "{each}.proto"; ' for each in imports)}
    message Row {{
      confluent.type.Decimal amount = 1;
      confluent.type.Decimal fee = 2
        [(confluent.field_meta) = {{params: [{{key: "precision", value: "9"}}, {{key: "scale", value: "2"}}]}}];
      google.type.Money price = 3; google.type.Date day = 4; google.protobuf.Duration took = 5;
      google.protobuf.Int32Value n = 6; google.protobuf.Struct extra = 7; google.protobuf.Empty flag = 8; Row next = 9;
    }}"""
    kind = compile_proto(text)("Row")
    row = kind(
        amount={"value": (-125).to_bytes(2, "big", signed=True), "scale": 3},
        fee={"value": b"\x05", "scale": 1},
        price={"currency_code": "EUR", "units": -1, "nanos": -750_000_000},
        day={"year": 2024, "month": 2, "day": 29},
        took={"seconds": 1, "nanos": 5},
        n={},
        extra={"a": [1.5, None, {"b": True}]},
        flag={},
        next={"n": {"value": 1}},
    )
    for topic, schema in ((name, text), (f"{name}_b", base64.b64encode(kind.DESCRIPTOR.file.serialized_pb).decode())):
        schema_id = registry.add(f"{topic}-value", schema, "PROTOBUF")
        servers.produce_bytes(topic, [framed(schema_id, b"\0" + row.SerializeToString())])

        result = run_batch(Pipeline(name, history=Topic(topic)), settings=registry.settings(servers))

        [found] = result.rows
        assert json.loads(found.pop("extra")) == {"a": [1.5, None, {"b": True}]}
        assert found == {
            "amount": Decimal("-0.125"),
            "fee": Decimal("0.5"),
            "day": date(2024, 2, 29),
            "n": 0,
            "flag": True,
            "price": {"currency_code": "EUR", "amount": Decimal("-1.75")},
            "took": Decimal("1.000000005"),
            "next": row.next.SerializeToString(),
        }
        assert result.frame.schema["fee"].dataType.simpleString() == "decimal(9,2)"
    assert "Row.next, since it is recursive" in caplog.text


def test_a_nested_message_that_is_cut_short_is_not_completed_by_its_next_part(servers, name, registry):
    text = 'syntax = "proto3"; message Payment { message Amount { int64 cents = 1; } Amount amount = 1; }'
    schema_id = registry.add(f"{name}-value", text, "PROTOBUF")
    bodies = [b"\x0a\x01\x08" + b"\x0a\x01\x05", b"\x0a\x02\x08\x01" + b"\x0a\x02\x08\x07"]
    servers.produce_bytes(name, [framed(schema_id, b"\0" + body) for body in bodies], partition=0)

    result = aggregate(name, sum="amount.cents:total", settings=registry.settings(servers))

    assert (result.rows, result.counts.rejected) == ([{"total": 7}], 1)


def test_versions_are_read_as_the_latest_unless_their_numbers_meant_something_else(servers, name, registry):
    bodies = [
        "sint32 cents = 1;",
        "int32 cents = 2;",
        "int32 old_name = 1; string gone = 3;",
        "int64 cents = 1; int32 new = 4;",
    ]
    for number, body in enumerate(bodies):
        text = f'syntax = "proto3"; {"message Other {}" * (number == 2)} message Payment {{ {body} }}'
        message = compile_proto(text)("Payment")(**{body.split()[1]: 10**number})
        indexes = b"\2\2" if number == 2 else b"\0"
        schema_id = registry.add(f"{name}-value", text, "PROTOBUF")
        servers.produce_bytes(name, [framed(schema_id, indexes + message.SerializeToString())], partition=0)

    result = aggregate(name, sum=["cents", "new"], settings=registry.settings(servers))

    assert result.rows == [{"sum_cents": 1100, "sum_new": 0}]
    assert [each.reason.partition(": ")[2] for each in result.rejects] == [
        'its field "cents" is sint32, and now int64',
        'its field "cents" has the number 2, and now 1',
    ]
    registry.add(f"{name}-value", 'syntax = "proto3"; message Payment { Unknown a = 1; }', "PROTOBUF")
    with pytest.raises(SchemaError, match=r"not valid.*Unknown"):
        aggregate(name, count=True, settings=registry.settings(servers))


def test_deleted_foreign_and_later_versions_are_checked_too(servers, name, registry, tmp_path):
    def send(subject, body, as_descriptor=False, **values):
        text = f'syntax = "proto3"; message Payment {{ option deprecated = false; enum E {{ X = 0; }} {body} }}'
        kind = compile_proto(text)("Payment")
        schema = base64.b64encode(kind.DESCRIPTOR.file.serialized_pb).decode() if as_descriptor else text
        schema_id = registry.add(subject, schema, "PROTOBUF")
        servers.produce_bytes(name, [framed(schema_id, b"\0" + kind(**values).SerializeToString())], partition=0)

    send(f"{name}-value", "int64 cents = 1;", cents=-5)
    send("another", "oneof paid { uint64 cents = 2 [deprecated = true]; }", cents=10)
    send("another", "uint64 cents = 3;", as_descriptor=True, cents=100)
    send(f"{name}-value", "uint64 cents = 1;", cents=1000)
    given = {"settings": registry.settings(servers), "once": True, "checkpoint": str(tmp_path), "watch": True}
    total = Pipeline(name, live=Topic(name), steps=[steps.aggregate(sum="cents")])

    result = run_stream(total, **given)

    assert result.rows == [{"sum_cents": 1000}]
    assert [each.reason.partition(": ")[2] for each in result.rejects] == [
        'its field "cents" is int64, and now uint64',
        'its field "cents" has the number 2, and it is read as 1',
        'its field "cents" has the number 3, and it is read as 1',
    ]
    send(f"{name}-value", "reserved 1; uint64 minor = 5;", minor=1)
    assert 'the field "cents" is gone' in incomplete(run_stream, total, **given).problems[0]


VALUES = {
    **dict.fromkeys(["int32", "sint32", "sfixed32"], st.integers(-(2**31), 2**31 - 1)),
    **dict.fromkeys(["int64", "sint64", "sfixed64"], st.integers(-(2**63), 2**63 - 1)),
    **dict.fromkeys(["uint32", "fixed32"], st.integers(0, 2**32 - 1)),
    **dict.fromkeys(["uint64", "fixed64"], st.integers(0, 2**64 - 1)),
    "bool": st.booleans(),
    "string": st.text(max_size=5),
    "bytes": st.binary(max_size=5),
    "double": st.floats(),
    "float": st.floats(width=32),
    "Color": st.sampled_from([0, 1]),
}


@st.composite
def schemas(draw):
    """The text of three messages, each of which may use those before it, and values for the last."""
    is_proto2, kinds = draw(st.booleans()), dict(VALUES)
    text = f'syntax = "proto{3 - is_proto2}"; package g; enum Color {{ RED = 0; BLUE = 1; }}'
    for message in ("A", "B", "Root"):
        numbers = draw(st.lists(st.integers(1, 40) | st.just(2**29 - 1), min_size=8, max_size=12, unique=True))
        lines, members, values = [], [], {}
        for number in numbers:
            kind = draw(st.sampled_from(list(kinds)) | st.sampled_from(list(kinds)[-2:]))
            label, field = draw(st.sampled_from(["", "optional", "repeated", "map", "oneof"])), f"f{number} = {number};"
            values[f"f{number}"] = kinds[kind]
            if label == "map":
                key = draw(st.sampled_from(["string", "sint64", "bool"]))
                lines.append(f"map<{key}, {kind}> {field}")
                values[f"f{number}"] = st.dictionaries(VALUES[key], kinds[kind], max_size=2)
            elif label == "oneof":
                members.append(f"{kind} {field}")
            else:
                lines.append(f"{label or 'optional' * is_proto2} {kind} {field}")
                values[f"f{number}"] = st.lists(kinds[kind], max_size=2) if label == "repeated" else kinds[kind]
        lines += [f"oneof choice {{ {' '.join(members)} }}"] if members else []
        text += f"message {message} {{ {' '.join(lines)} }}"
        kinds[message] = st.fixed_dictionaries({}, optional=values)
    return text, draw(st.lists(kinds["Root"], min_size=4, max_size=4))


def as_row(message):
    """What the manual says that each field becomes."""

    def plain(field, value):
        if field.enum_type:
            return getattr(field.enum_type.values_by_number.get(value), "name", str(value))
        return as_row(value) if field.message_type else value

    def column(field, value):
        if field.message_type and field.message_type.GetOptions().map_entry:
            keys = {key: str(key).lower() if isinstance(key, bool) else str(key) for key in value}
            return {keys[key]: plain(field.message_type.fields[1], value[key]) for key in value}
        if field.is_repeated:
            return [plain(field, each) for each in value]
        return None if field.has_presence and not message.HasField(field.name) else plain(field, value)

    return {field.name: column(field, getattr(message, field.name)) for field in message.DESCRIPTOR.fields}


def canonical(value):
    if isinstance(value, dict):
        return {key: canonical(each) for key, each in value.items()}
    return list(map(canonical, value)) if isinstance(value, list) else repr(value) if value != value else value


def has_unknown_fields(message):
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() != size


@settings(max_examples=6, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(schemas())
def test_generated_messages_whole_merged_cut_and_mutated_give_googles_row_or_a_reject(
    servers, name, registry, generated
):
    text, values = generated
    kind, chance, topic = compile_proto(text)("g.Root"), random.Random(text), f"{name}_{len(registry.by_id)}"
    whole = [kind(**each).SerializeToString() for each in values]
    whole += [one + other for one in whole for other in whole]
    damaged = []
    for body in chance.choices([each for each in whole if each] or [b"\0"], k=400):
        at = chance.randrange(len(body))
        damaged.append(
            chance.choice([body[:at], body[:at] + chance.randbytes(chance.choice([1, 1, 6])) + body[at + 1 :]])
        )
    schema_id = registry.add(f"{topic}-value", text, "PROTOBUF")
    servers.produce_bytes(topic, [framed(schema_id, b"\2\4" + body) for body in whole + damaged], partition=0)

    statement = f"SELECT _offset, * FROM `{topic}?record=Root`"
    found = query(statement, settings=registry.settings(servers), max_rejects="100%").collect()

    rows = {row._offset: row.asDict(recursive=True) for row in found}
    assert rows.keys() >= set(range(len(whole)))
    for offset, row in rows.items():
        try:
            reference = kind.FromString((whole + damaged)[offset])
        except DecodeError:
            pytest.fail(f"{(whole + damaged)[offset]} is no message of {text}")
        # Google's library sets aside a closed enum's unknown number, and a map's entry that has an unknown field.
        if not has_unknown_fields(reference):
            assert canonical(row) == canonical(as_row(reference) | {"_offset": offset})
