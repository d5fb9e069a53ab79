"""Registries that lag, throttle, deny, have contexts or have rules."""

import itertools
import json

import pytest

from support.commands import twinspark
from support.payments import record
from support.servers import avro_body, framed
from twinspark import Topic, aggregate, query
from twinspark.config.ports import ports_for
from twinspark.errors import DataError, SchemaError, ServerError

pytestmark = pytest.mark.usefixtures("spark")
ROW = record("row", n="long")


@pytest.fixture
def total(servers, name, registry):
    """The sum of a topic whose one record has an earlier schema than the latest."""
    servers.produce_bytes(name, [framed(registry.add(f"{name}-value", ROW), avro_body(ROW, {"n": 5}))])
    registry.add(f"{name}-value", ROW | {"doc": "the latest"})
    return lambda url=None, **options: aggregate(
        name, sum="n", settings=registry.settings(servers, url), **options
    ).rows[0]["sum_n"]


@pytest.mark.parametrize("refusal", [(404, 40403, {}), (429, 42901, {"Retry-After": "1"})], ids=["lag", "throttling"])
def test_a_passing_refusal_is_asked_again(registry, total, refusal):
    asked = itertools.count()
    registry.interfere = lambda request: refusal if "/ids/1" in request.path and next(asked) < 3 else None

    assert total() == 5


def test_a_registry_that_denies_every_id_fails_the_run(registry, total):
    registry.interfere = lambda request: (404, 40403, {}) if "/ids/" in request.path else None

    with pytest.raises(ServerError, match="Check this user's rights"):
        total()


def test_a_second_url_a_context_and_a_soft_deleted_reference(registry, total, name):
    registry.add("part", record("part", a="long"))
    registry.deleted.add("part")
    referring = record("row", n="long") | {
        "fields": [*ROW["fields"], {"name": "p", "type": ["null", "part"], "default": None}]
    }
    registry.add(f"{name}-value", referring, references=[("part", "part")])
    registry.in_context[f"{name}-value", 1] = registry.by_id[1]
    registry.by_id[1] = registry.by_id[1] | {"schema": json.dumps(record("row", n="string"))}
    [unused] = ports_for("unused", 1, set())

    assert total(f"http://127.0.0.1:{unused},{registry.url}") == 5


def test_a_subject_with_rules_is_not_written(servers, registry, total, name, tmp_path):
    rules = {"domainRules": [{"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}]}
    registry.add(f"{name}_out-value", record("row", sum_n="long"), ruleSet=rules)
    (tmp_path / "a.csv").write_text("sum_n\n1\n")
    connections = ["--kafka", servers.addresses["kafka"], "--registry", registry.url]

    with pytest.raises(SchemaError, match=r"ruleSet \(ENCRYPT\)"):
        total(to=f"{name}_out")
    assert "ruleSet" in twinspark("load", tmp_path / "a.csv", "--to", f"{name}_out", *connections, status=1).stderr
    assert f"{name}_out" not in servers.topics()


ENCRYPTING = {
    "domainRules": [{"name": "p", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "tags": ["PII"]}]
}
TAGGED = {"confluent:tags": ["PII"]}


def purchase(**tags):
    buyer = {"type": "record", "name": "buyer", "fields": [{"name": "card", "type": "string", **tags}]}
    return record("purchase", shop="string", buyer=buyer, n="long")


def purchase_in_json(card, **more):
    buyer = {"type": "object", "properties": {"card": card}}
    return {"type": "object", "properties": {"shop": {"type": "string"}, "buyer": buyer}, **more}


PURCHASE_IN_PROTOBUF = """syntax = "proto3"; import "confluent/meta.proto";
message Purchase { string shop = 1; Buyer buyer = 2; message Buyer {
  string card = 1 [(confluent.field_meta) = { tags: ["PII"] }]; } }"""


@pytest.mark.parametrize(
    ("schema", "more", "expected"),
    [
        (purchase(**TAGGED), {}, ["buyer.card"]),
        (purchase(), {"metadata": {"tags": {"**.card": ["PII"]}}}, ["buyer.card"]),
        (purchase(), {}, ["shop", "buyer.card"]),
        (purchase(**TAGGED), {"ruleSet": None}, []),
        (purchase_in_json({"type": "string"} | TAGGED), {"kind": "JSON"}, ["buyer.card"]),
        (
            purchase_in_json({"$ref": "#/definitions/secret"}, definitions={"secret": {"type": "string"} | TAGGED}),
            {"kind": "JSON"},
            ["shop", "buyer.card"],
        ),
        (PURCHASE_IN_PROTOBUF, {"kind": "PROTOBUF"}, ["buyer.card"]),
    ],
    ids=["Avro", "metadata", "tagged elsewhere", "no rule", "JSON", "a definition", "Protobuf"],
)
def test_the_fields_that_a_rule_encrypts(servers, registry, name, schema, more, expected):
    servers.create_topic(name)
    registry.add(f"{name}-value", schema, **{"ruleSet": ENCRYPTING} | more)

    assert Topic(name).open_reader(registry.settings(servers)).encrypted_fields() == expected


def test_a_query_that_uses_a_field_which_any_version_encrypts_is_refused(servers, registry, name):
    schema_id = registry.add(f"{name}-value", purchase(**TAGGED), ruleSet=ENCRYPTING)
    registry.add(f"{name}-value", purchase())
    rows = [{"shop": "a", "buyer": {"card": ciphertext}, "n": 2} for ciphertext in ("Zm9v", "YmFy")]
    servers.produce_bytes(name, [framed(schema_id, avro_body(purchase(), row)) for row in rows])
    settings = registry.settings(servers)

    for refused in ("buyer.card, sum(n) FROM {} GROUP BY 1", "count(DISTINCT t.buyer) FROM {} t", "DISTINCT * FROM {}"):
        with pytest.raises(DataError, match=r'encrypt "buyer\.card"'):
            query(f"SELECT {refused.format(name)}", settings=settings)
    assert query(f"SELECT shop, sum(n) FROM {name} GROUP BY 1", settings=settings).collect() == [("a", 4)]
