"""The codec against fastavro, on seeded schemas and values."""

import io
from datetime import datetime

import fastavro
import pytest

import twinspark as api
from support.avro_generator import Generator, as_table_value
from support.payments import decimal as decimal_type
from support.payments import record
from support.servers import avro_body, framed
from twinspark.tools.sql.query import run_sql

pytestmark = pytest.mark.usefixtures("spark")


def read_by_offset(topic):
    result = run_sql(f"SELECT _offset, * FROM {topic}")
    return {row.pop("_offset"): row for row in result.rows}, result.counts


def by_fastavro(body, writer, reader=None):
    stream = io.BytesIO(body)
    value = fastavro.schemaless_reader(stream, writer, reader)
    assert stream.read() == b""
    return value


@pytest.mark.parametrize("seed", range(3))
def test_both_directions_and_evolution(servers, name, seed):
    generator = Generator(seed)
    old = generator.schema()
    new = generator.evolve(old)
    bodies = [(schema, avro_body(schema, generator.value(schema))) for schema in [old] * 60 + [new] * 60]
    ids = [servers.register(f"{name}-value", schema) for schema in (old, new)]
    servers.produce_bytes(name, [framed(ids[schema is new], body) for schema, body in bodies], partition=0)
    servers.register(f"{name}_out-value", new)
    expected = [by_fastavro(body, schema, new) for schema, body in bodies]

    decoded, _ = read_by_offset(name)
    api.write(api.read(name), api.Topic(f"{name}_out", partitions=1))

    assert decoded == {offset: as_table_value(value, new) for offset, value in enumerate(expected)}
    assert [by_fastavro(message.value()[5:], new) for message in servers.messages(f"{name}_out")] == expected


def test_local_and_nanosecond_timestamps_and_null(servers, name):
    kinds = ["local-timestamp-millis", "local-timestamp-micros", "timestamp-nanos"]
    schema = record(
        "times", nothing="null", **{f"t{n}": {"type": "long", "logicalType": kind} for n, kind in enumerate(kinds)}
    )
    value = {"nothing": None, "t0": datetime(2025, 1, 1, 3), "t1": datetime(1969, 1, 1, 3, 0, 0, 1), "t2": 2**62 + 1}
    body = avro_body(schema, value)
    servers.produce_bytes(name, [framed(servers.register(f"{name}-value", schema), body)])

    assert read_by_offset(name)[0] == {0: by_fastavro(body, schema)}


@pytest.mark.parametrize("seed", range(2))
def test_a_damaged_record_is_decoded_as_fastavro_does_or_rejected(servers, name, seed):
    generator = Generator(seed)
    nested = generator.record(["boolean", {"type": "map", "values": "string"}])
    kinds = [
        "int",
        "string",
        decimal_type(9, 2),
        {"type": "array", "items": ["null", "long"]},
        ["null", nested],
        "bytes",
    ]
    schema = generator.record(kinds)
    bodies = []
    for _ in range(3000):
        body = bytearray(avro_body(schema, generator.value(schema)))
        place = generator.randrange(len(body))
        cut = slice(place, generator.choice([place, place + 1, place + 1, None]))
        body[cut] = generator.choice([b"", generator.randbytes(1), b"\xff" * 9])
        bodies.append(bytes(body))
    schema_id = servers.register(f"{name}-value", schema)
    servers.produce_bytes(name, [framed(schema_id, body) for body in bodies], partition=0)

    decoded, counts = read_by_offset(name)

    assert len(decoded) + counts.rejected == len(bodies) and min(len(decoded), counts.rejected) > 300
    assert decoded == {offset: as_table_value(by_fastavro(bodies[offset], schema), schema) for offset in decoded}
    # A record's outcome must not depend on which fields a query uses.
    assert api.aggregate(name, count=True).rows == [{"count": len(decoded)}]
