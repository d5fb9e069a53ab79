"""Jobs of several shapes, warm, each against the same job written by hand."""

import functools
import json
import sys
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.request import Request, urlopen

from confluent_kafka import Producer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from benchmarks import data, report
from benchmarks.contenders import HERE, ask, check, jobs_peer, started
from benchmarks.streams import cassandra
from twinspark import samples, stack
from twinspark.config.home import home

COUNT = 2_000_000
_DUPLICATE_EVERY = 100
_TIME = {"name": "time", "type": {"type": "long", "logicalType": "timestamp-micros"}}
_SCHEMA = samples.PAYMENT_SCHEMA | {
    "fields": [_TIME if field["name"] == "time" else field for field in samples.PAYMENT_SCHEMA["fields"]]
}
_PROTO_FIELDS = {"id": "string", "time": "int64", "amount": "int64", "currency": "string"}
_PROTO_FIELDS |= {"creditCardId": "string", "merchantId": "int64"}
# For each shape: its title, its topic's format and size, and how many times faster than by hand it should be.
SHAPES = {
    "small": ("A sum of 1,000 records", "avro", 1000, 2.5),
    "sum": ("Sum by currency", "avro", COUNT, 5),
    "filter": ("The same after a filter", "avro", COUNT, 4),
    "daily": ("Daily windows", "avro", COUNT, 3.5),
    "deduplicate": ("De-duplicate, then sum", "avro", COUNT, 1.6),
    "json": ("Plain JSON", "json", COUNT, 3),
    "protobuf": ("Protobuf", "protobuf", COUNT, 2),
    "cassandra": ("200k rows into Cassandra", "avro", 200_000, 1),
}


@functools.cache
def _payments():
    """Over 30 days. Each pass sends them under new ids, but for one in a hundred, which is then a duplicate."""
    return [
        each | {"id": f"@@{each['id'][2:]}", "time": datetime.fromisoformat(each["time"]) + timedelta(seconds=25 * n)}
        for n, each in enumerate(samples.payments(data.DISTINCT))
    ]


def _protobuf_file():
    file = descriptor_pb2.FileDescriptorProto(name="payment.proto", syntax="proto3")
    fields = file.message_type.add(name="Payment").field
    for number, (name, kind) in enumerate(_PROTO_FIELDS.items(), 1):
        fields.add(name=name, number=number, type=f"TYPE_{kind.upper()}", label="LABEL_OPTIONAL")
    return file


def _protobuf_encoder(topic):
    fields = " ".join(f"{kind} {name} = {n};" for n, (name, kind) in enumerate(_PROTO_FIELDS.items(), 1))
    body = {"schemaType": "PROTOBUF", "schema": f'syntax = "proto3"; message Payment {{ {fields} }}'}
    url = f"{stack.status()['registry']}/subjects/{topic}-value/versions"
    with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as response:
        prefix = b"\0" + json.load(response)["id"].to_bytes(4, "big") + b"\0"
    (pool := descriptor_pool.DescriptorPool()).Add(_protobuf_file())
    payment = message_factory.GetMessageClass(pool.FindMessageTypeByName("Payment"))

    def encode(each):
        whole_numbers = {"time": int(each["time"].timestamp()), "amount": int(each["amount"] * 100)}
        return prefix + payment(**each | whole_numbers).SerializeToString()

    return encode


def _as_json(each):
    return json.dumps(each | {"time": each["time"].isoformat(), "amount": float(each["amount"])}).encode()


def made_topic(kind, count):
    topic = f"jobs_{kind}_{count}"
    if not data.is_made(topic, count):
        print(f"Making {topic}", flush=True)
        data.kafka().create_topic(topic, 4)
        encoders = {"avro": lambda _: data.encoder(topic, _SCHEMA), "protobuf": _protobuf_encoder}
        values = list(map(encoders[kind](topic) if kind in encoders else _as_json, _payments()[:count]))
        producer = Producer(data.kafka().client_config() | {"linger.ms": 50})
        for turn in range(count // len(values)):
            for n, value in enumerate(values):
                producer.produce(
                    topic, value.replace(b"@@", b"%02d" % (n % _DUPLICATE_EVERY and turn), 1), partition=n % 4
                )
            producer.flush()
    return topic


def _expected(shape, count):
    totals = Counter()
    for n, each in enumerate(_payments()[:count]):
        copies = 1 if shape == "deduplicate" and n % _DUPLICATE_EVERY == 0 else max(1, count // data.DISTINCT)
        if shape != "filter" or each["amount"] > 10:
            key = f"{each['currency']} {each['time']:%Y-%m-%d}" if shape == "daily" else each["currency"]
            totals[key] += each["amount"] * copies * (100 if shape == "protobuf" else 1)
    return totals


def _in_table(session, table):
    totals = Counter()
    for currency, total in session.execute(f"SELECT currency, sum_amount FROM bench.{table}"):
        totals[currency] += Decimal(total)
    return totals


def jobs(rounds):
    descriptors = Path(home(), "payment.descriptors")
    descriptors.write_bytes(descriptor_pb2.FileDescriptorSet(file=[_protobuf_file()]).SerializeToString())
    topics = {shape: made_topic(kind, count) for shape, (_, kind, count, _) in SHAPES.items()}
    with (
        cassandra() as session,
        started([sys.executable, str(HERE / "warm_jobs.py")]) as ours,
        started(jobs_peer(descriptors)) as by_hand,
    ):

        def run(name, worker, shape, expected):
            if shape == "cassandra":
                columns = "id text, currency text, sum_amount decimal, PRIMARY KEY (id, currency)"
                session.execute(f"CREATE TABLE IF NOT EXISTS bench.{name} ({columns})")
                session.execute(f"TRUNCATE bench.{name}")
            answer = ask(worker, f"{shape} {topics[shape]} {name}")
            check(name, _in_table(session, name) if shape == "cassandra" else answer["totals"], expected)
            return answer["seconds"]

        for shape, (title, _, count, target) in SHAPES.items():
            expected = _expected(shape, count)
            runs = {
                name: functools.partial(run, name, worker, shape, expected)
                for name, worker in (("ours", ours), ("by_hand", by_hand))
            }
            times = report.interleaved(rounds, warm_ups={"small": 10, "sum": 3}.get(shape, 1), **runs)
            report.faster(title, times["ours"], "by hand", times["by_hand"], target)


def baseline(rounds):
    """The same batch into Cassandra, with a stream that may go on from it and without."""
    topic, expected = made_topic("avro", COUNT), _expected("sum", COUNT)
    with cassandra() as session, started([sys.executable, str(HERE / "warm_jobs.py")]) as worker:

        def run(shape):
            seconds = ask(worker, f"{shape} {topic} {shape}")["seconds"]
            check(shape, _in_table(session, shape), expected)
            return seconds

        times = report.interleaved(rounds, 3, leaving=lambda: run("baseline"), plain=lambda: run("no_baseline"))
    report.at_most("A batch that leaves a baseline", times["leaving"], "one that does not", times["plain"])
