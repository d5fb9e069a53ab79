"""JSON Schema, and JSON with no schema."""

import json
import random
from dataclasses import replace
from decimal import Decimal

import jsonschema
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from support.payments import record
from support.servers import framed
from twinspark import JdbcTable, Pipeline, Topic, aggregate, query, run_batch, run_stream, steps
from twinspark.connectors.kafka.formats.json_schemas import from_json_schema
from twinspark.connectors.kafka.formats.read_schema import fields_of
from twinspark.errors import SchemaError

NUMBER, TEXT, WHOLE = {"type": "number"}, {"type": "string"}, {"type": "integer"}
NULL = {"type": "null", "title": "Not included"}


def spelled(kind):
    kind = kind[-1] if isinstance(kind, list) else kind
    if isinstance(kind, str) or "logicalType" in kind:
        return kind if isinstance(kind, str) else kind["logicalType"]
    return (
        [spelled(kind["items"])] if "items" in kind else {name: spelled(each) for name, each in fields_of(kind).items()}
    )


@pytest.mark.quick
@pytest.mark.parametrize(
    ("field", "column", "note"),
    [
        ({"oneOf": [NULL, NUMBER]}, "decimal", ""),
        ({"anyOf": [WHOLE, NUMBER]}, "decimal", ""),
        ({"allOf": [NUMBER, WHOLE, {"minimum": 0}]}, "long", ""),
        ({"type": ["integer", "number", "null"]}, "decimal", ""),
        ({"enum": [1, 2, None]}, "long", ""),
        ({"$ref": "#/$defs/a~1b"}, "long", ""),
        ({"$ref": "money.json#/definitions/amount"}, "decimal", ""),
        ({"$ref": "money.json"}, {"amount": "decimal"}, ""),
        (
            {"oneOf": [{"properties": {"a": WHOLE}}, {"properties": {"a": NUMBER, "b": TEXT}}]},
            {"a": "decimal", "b": "string"},
            "",
        ),
        ({"properties": {"a": TEXT}, "if": {}, "then": {"properties": {"b": WHOLE}}}, {"a": "string", "b": "long"}, ""),
        ({"type": "array", "prefixItems": [WHOLE], "items": NUMBER}, ["decimal"], ""),
        ({"oneOf": [NULL, TEXT | {"format": "date"}]}, "date", ""),
        ({"oneOf": [TEXT, NUMBER]}, "string", "x, since it may be number or string"),
        ({"type": "object"}, "string", "x, since it lists no properties"),
        (True, "string", "x, since it has no type"),
        ({"$ref": "nowhere.json"}, "string", "x, since its $ref nowhere.json leads nowhere"),
        ({"$ref": "#/allOf/0/properties/x"}, "string", "x, since it is recursive, or nests too deeply"),
    ],
)
@pytest.mark.parametrize(
    "draft", ["http://json-schema.org/draft-04/schema#", "https://json-schema.org/draft/2020-12/schema"]
)
def test_each_construct_has_a_column_or_is_named(field, column, note, draft):
    money = {"definitions": {"amount": NUMBER}, "properties": {"amount": {"$ref": "#/definitions/amount"}}}
    schema = {"$schema": draft, "$defs": {"a/b": WHOLE}, "allOf": [{"properties": {"x": field}}]}

    columns, notes = from_json_schema(schema, {"money.json": json.dumps(money)})

    assert (spelled(columns), notes) == ({"x": column}, [note] if note else [])


@pytest.mark.quick
def test_a_root_that_cannot_be_read_is_refused():
    with pytest.raises(SchemaError, match="leads nowhere"):
        from_json_schema({"properties": {"id": TEXT}, "allOf": [{"$ref": "base.json"}]}, {})


@pytest.mark.usefixtures("spark")
def test_a_registered_schema_with_all_of_and_an_optional_number(servers, name):
    money = {"properties": {"currency": TEXT, "amount": {"oneOf": [NULL, NUMBER]}}}
    schema_id = servers.register(
        f"{name}-value", {"type": "object", "properties": {"id": WHOLE}, "allOf": [money]}, "JSON"
    )
    values = (f'{{"id": 1, "currency": "EUR", "amount": {amount}}}'.encode() for amount in ("9.5", "100.1", "null"))
    servers.produce_bytes(name, [framed(schema_id, each) for each in values])

    result = aggregate(name, by=["id", "currency"], max="amount", count=True, where="amount > 50")

    assert list(result.tuples()) == [(1, "EUR", Decimal("100.1"), 1)]


@pytest.mark.usefixtures("spark")
def test_a_field_that_the_sample_missed_stops_a_copy_until_columns_are_chosen(servers, name, tmp_path):
    records = ({"id": n, "shop": {"a": 1}} | ({"refund": 1} if 600 <= n < 700 else {}) for n in range(1500))
    values = [json.dumps(each).encode() for each in records]
    values[750] = b'{"id": 1, "shop": {"b": 2}, "nothing": null}'
    servers.produce_bytes(name, values, partition=0)
    archive = Pipeline(name, live=Topic(name), sinks=[JdbcTable(name)])
    runs = [
        lambda: run_batch(archive),
        lambda: run_stream(archive, once=True, checkpoint=str(tmp_path)),
    ]

    for run in runs:
        with pytest.raises(SchemaError, match=r"101 records of topic .* would lose them: refund, shop.b."):
            run()
    chosen = run_batch(replace(archive, steps=[steps.select("id")]))
    assert (chosen.row_count, [each.name for each in chosen.warnings]) == (1500, ["unread-fields"])


LEAVES = st.sampled_from(
    [
        (WHOLE, st.integers(-(2**63), 2**63 - 1)),
        (NUMBER, st.decimals(-(10**9), 10**9, places=4)),
        (TEXT, st.text(max_size=4)),
        ({"type": "boolean"}, st.booleans()),
    ]
)


def objects(children):
    def build(fields, how):
        parts = [{"type": "object", "properties": {name: schema}} for name, (schema, _) in fields.items()]
        whole = {"type": "object", "properties": {name: schema for name, (schema, _) in fields.items()}}
        return {how: parts} if how else whole, st.fixed_dictionaries({name: each for name, (_, each) in fields.items()})

    return st.builds(
        build, st.dictionaries(st.sampled_from("abcdef"), children, min_size=2), st.sampled_from(["", "allOf", "anyOf"])
    )


def compounds(children):
    optional = children.map(lambda pair: ({"oneOf": [NULL, pair[0]]}, st.none() | pair[1]))
    lists = children.map(lambda pair: ({"type": "array", "items": pair[0]}, st.lists(pair[1], max_size=2)))
    return objects(children) | lists | optional.filter(lambda pair: "oneOf" not in pair[0]["oneOf"][1])


def text_of(value):
    if isinstance(value, dict):
        return "{" + ",".join(f'"{name}":{text_of(each)}' for name, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(text_of, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.usefixtures("spark")
@settings(max_examples=5, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(objects(st.recursive(LEAVES, compounds, max_leaves=6)), st.data())
def test_generated_values_whole_cut_and_mutated_give_pythons_row_or_a_reject(servers, name, registry, generated, data):
    schema, values = generated
    whole, topic = [text_of(data.draw(values)).encode() for _ in range(5)], f"{name}_{len(registry.by_id)}"
    chance, bodies = random.Random(0), list(whole)
    for body in chance.choices(whole, k=200):
        at = chance.randrange(len(body))
        bodies.append(
            chance.choice([body[:at], body[:at] + bytes([chance.choice(b'019e-.,"[]{}\xff')]) + body[at + 1 :]])
        )
    schema_id = registry.add(f"{topic}-value", schema, "JSON")
    servers.produce_bytes(topic, [framed(schema_id, body) for body in bodies], partition=0)

    found = query(f"SELECT _offset, * FROM {topic}", settings=registry.settings(servers), max_rejects="100%").collect()

    rows = {row.pop("_offset"): row for row in (each.asDict(recursive=True) for each in found)}
    assert rows.keys() >= set(range(len(whole)))
    for offset, row in rows.items():
        reference = json.loads(bodies[offset], parse_float=Decimal)
        has_same_names = text_of(without_nulls(row)).count(":") == text_of(without_nulls(reference)).count(":")
        if offset < len(whole) or (has_same_names and jsonschema.Draft7Validator(schema).is_valid(reference)):
            assert without_nulls(row) == without_nulls(reference)


@pytest.mark.usefixtures("spark")
def test_flat_records_read_alike_with_and_without_the_short_way(servers, name, tmp_path):
    """An escape in the last name makes the decoder take its long way, through Jackson."""
    fields = {"t": ["null", "string"], "n": ["null", "long"], "b": ["null", "boolean"], "z": "long"}
    fields["d"] = ["null", {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}]
    (tmp_path / "row.avsc").write_text(json.dumps(record("row", **fields)))
    values = [
        "0",
        "-0",
        "01",
        "-1",
        "-",
        "1.",
        ".5",
        "1.5",
        "-0.05",
        "1.234",
        "1.230",
        "9999.99",
        "10000",
        "1e2",
        "1.2.3",
        "+1",
        "1x",
        "null",
        "nul",
        "true",
        "false",
        "truer",
        "[]",
        "{}",
    ]
    values += ["- 1", "1 2", "", "9" * 18, "9" * 19, '""', '"é"', '"1"', '"a\\"b"', '"\t"', '"\x7f"', '"a', '1, "z": 1']
    bodies = [f'{{ "{field}" :\n{value} ,'.encode() for field in "tnbdx" for value in values]
    bodies += [b'{"t":"\xff",', b'{"t":"a","t":"b",', b'{"n":null,"n":1,', b"{", b"{,", b'{"d":1,"n":2,"t":"c",']
    endings = [b"1}", b"1} \n", b"1}}", b"1,}", b"1", b"null}"]

    def read(topic, last_name):
        records = [body + last_name + b":1}" for body in bodies] + [b"{" + last_name + b":" + end for end in endings]
        servers.produce_bytes(topic, [*records, b'{"n":1}'], partition=0)
        source = Topic(topic, format="json", schema=str(tmp_path / "row.avsc"))
        return run_batch(Pipeline(name, history=source)).rows

    rows = read(name, b'"z"')

    assert rows == read(f"{name}_escaped", b'"\\u007a"')
    assert {"t": "c", "n": 2, "b": None, "z": 1, "d": 1} in rows and Decimal("-0.05") in [row["d"] for row in rows]
