"""`topics`, `describe`, `tail` and `show`."""

import json
import subprocess
import sys

import pytest

from support.avro_generator import Generator
from support.commands import running, twinspark, twinspark_json
from support.payments import pay, record
from support.servers import eventually
from twinspark import CassandraTable, Files, JdbcTable, Pipeline, Topic, read, run_batch, run_stream, steps
from twinspark.connectors.kafka.formats.column_types import as_sql, columns_of
from twinspark.connectors.kafka.formats.read_schema import ReadSchema


def test_a_topic_is_listed_described_and_tailed_with_no_pyspark(servers, name):
    pay(servers, name, ("EUR", "1.50"), ("\x1b[2Jx", "2"), key="k")
    servers.produce_bytes(name, [b"\xff\0", None, b"plain"], partition=0)
    program = """import sys; from twinspark.cli import main
for words in (['topics'], ['describe', sys.argv[1]], ['tail', sys.argv[1]], ['show', sys.argv[1]]):
    main(words, standalone_mode=False)
assert 'pyspark' not in sys.modules"""

    printed = subprocess.run([sys.executable, "-c", program, name], capture_output=True, text=True, check=True).stdout

    assert "\x1b" not in printed and "[2Jx" in printed
    assert {"topic": name, "partitions": 2, "records": 5} in twinspark_json("topics")["rows"]
    assert [tuple(row.values()) for row in twinspark_json("describe", name)["rows"]] == [
        ("currency", "string"),
        ("amount", "decimal(18,2)"),
        ("at", "timestamp"),
    ]
    assert [row["value"] for row in twinspark_json("tail", name, "-n", 3)["rows"]] == ["0xFF00", None, "plain"]
    first = twinspark_json("tail", name)["rows"][0]
    assert (first["key"], first["value"]["amount"]) == ("k", "1.50")
    assert f'Did you mean "{name}"' in twinspark("tail", f"{name}x", status=1).stderr


def test_tail_follows(servers, name, tmp_path):
    pay(servers, name, ("EUR", "1"))

    with running("tail", name, "--follow", "--format", "json", log=(log := tmp_path / "log")):
        eventually(log.read_text)
        pay(servers, name, ("USD", "2"))
        eventually(lambda: log.read_text().count("\n") == 2)

    assert [json.loads(line)["value"]["currency"] for line in log.read_text().splitlines()] == ["EUR", "USD"]


def test_described_types_are_those_that_the_decoder_gives(spark):
    debezium = record(
        "row",
        cents={
            "type": "bytes",
            "connect.name": "org.apache.kafka.connect.data.Decimal",
            "connect.parameters": {"scale": "2"},
        },
        at=["null", {"type": "long", "connect.name": "io.debezium.time.NanoTimestamp"}],
        day={"type": "int", "connect.name": "io.debezium.time.Date"},
        first=record("part", n=["long", "int"]),
        again=["null", "part", "string"],
    )
    for schema in [debezium, "long", *(Generator(seed).schema() for seed in range(25))]:
        given = ReadSchema("avro", [json.dumps(schema)])
        frame = spark.read.format("twinspark.topic.TopicSource").options(**given.spark_options("value")).load()

        in_spark = {each.name: each.dataType.simpleString() for each in frame.schema if not each.name.startswith("__")}
        assert {name: as_sql(kind) for name, kind in columns_of(given).items()} == in_spark


@pytest.mark.usefixtures("spark")
def test_describe_takes_off_an_envelope(servers, name):
    row = record("Value", id="int")
    servers.produce(name, record("Envelope", before=["null", row], after=["null", "Value"], op="string"), [])

    described = twinspark_json("describe", name)

    assert [tuple(each.values()) for each in described["rows"]] == read(name).dtypes == [("id", "int")]
    assert described["envelope"] == "debezium"
    as_written = twinspark_json("describe", f"{name}?envelope=none")["rows"]
    assert [each["column"] for each in as_written] == ["before", "after", "op"]


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_show_tells_which_layer_wrote_each_row(servers, name, tmp_path):
    sinks = [CassandraTable(f"{name}.t"), JdbcTable(name), Topic(f"{name}_out"), Files(tmp_path / "lake")]
    daily = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
    pipeline = Pipeline(name, live=Topic(name), steps=[daily], sinks=sinks)
    pay(servers, name, ("EUR", "1", "2025-01-01"), ("GBP", "2", "2025-01-05"))
    run_batch(pipeline)
    pay(servers, name, ("GBP", "4", "2025-01-05"))
    run_stream(pipeline, once=True)
    servers.sql(f"INSERT INTO {name} (currency, window_start, sum_amount) VALUES ('USD', now(), 9.00)")

    for sink in sinks:
        rows = twinspark_json("show", sink)["rows"]

        by_hand = [("USD", "9.00", "other", None)] * isinstance(sink, JdbcTable)
        shown = [(row["currency"], row["sum_amount"], row["_layer"], row["_standing"]) for row in rows]
        assert shown == [("EUR", "1.00", "batch", "final"), ("GBP", "6.00", "stream", "open"), *by_hand]
        assert "sum_amount" in twinspark("describe", sink).stdout
        assert "--all shows them all" in twinspark("show", sink, "--limit", 1).stderr
    assert "it takes Spark" in twinspark("show", "table:lake.db.t", status=2).stderr
