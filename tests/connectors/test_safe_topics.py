"""Topics and files that would give a wrong number, or lose a field, if they were read as they first appear."""

import json
from decimal import Decimal

import pandas as pd
import pytest
from pyspark.sql import functions as F

from support.commands import twinspark, twinspark_json
from support.payments import counts, pay, record, totals
from twinspark import Files, JdbcTable, Pipeline, Settings, Topic, aggregate, query, read, run_batch, run_stream, steps
from twinspark.compile.compiler import compile_steps
from twinspark.errors import CheckpointError, DataError, SchemaError, TooManyRejectsError
from twinspark.tools.sql.tables import TopicTable

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]


@pytest.fixture
def send(servers, name, monkeypatch):
    """Only the topic's first and last record are sampled."""
    monkeypatch.setattr("twinspark.connectors.kafka.formats.detection._SAMPLED_PER_END", 1)
    return lambda *rows: servers.produce_bytes(name, [json.dumps(row).encode() for row in rows], partition=0)


def test_a_stream_adds_fractions_to_a_batchs_whole_amounts(servers, name, send, tmp_path):
    total = steps.aggregate(by="shop", sum="kwh:total")
    pipeline = Pipeline(name, live=Topic(name), steps=[total], sinks=[JdbcTable(name)])
    send({"shop": 7, "kwh": 20}, {"shop": 7, "kwh": 30})
    run_batch(pipeline)
    run_stream(pipeline, once=True, checkpoint=str(tmp_path))
    send(*[{"shop": 7, "kwh": 9.99}] * 1000)

    run_stream(pipeline, once=True, checkpoint=str(tmp_path))

    assert servers.sql(f"SELECT shop::text, total FROM {name}") == [{"shop": "7", "total": 10_040}]


def test_a_stream_that_began_with_whole_numbers_keeps_its_state_and_its_table(
    servers, name, send, tmp_path, monkeypatch
):
    pipeline = Pipeline(name, live=Topic(name), steps=[steps.aggregate(sum="amount")], sinks=[JdbcTable(name)])
    send({"amount": 20})
    with monkeypatch.context() as as_released:
        as_released.setattr("twinspark.model.field_use.FieldUse.is_amount", lambda *_: False)
        run_stream(pipeline, once=True, checkpoint=str(tmp_path))
    in_the_table = f"SELECT sum_amount::text AS total FROM {name}"

    send({"amount": 30})
    run_stream(pipeline, once=True, checkpoint=str(tmp_path))
    assert servers.sql(in_the_table) == [{"total": "50"}]
    send({"amount": 4})
    run_batch(pipeline)
    assert servers.sql(in_the_table) == [{"total": "54"}]


def test_a_stream_goes_on_from_a_baseline_of_whole_numbers(servers, name, send, tmp_path, monkeypatch):
    servers.sql(f"CREATE TABLE {name} (shop bigint PRIMARY KEY, sum_amount numeric)")
    total = steps.aggregate(by="shop", sum="amount")
    pipeline = Pipeline(name, live=Topic(name), steps=[total], sinks=[JdbcTable(name)])
    send({"shop": 7, "amount": 20})
    with monkeypatch.context() as as_released:
        as_released.setattr("twinspark.model.field_use.FieldUse.is_amount", lambda *_: False)
        run_batch(pipeline)
    send({"shop": 7, "amount": 0.5})

    assert run_stream(pipeline, once=True, checkpoint=str(tmp_path)).counts.read == 1

    assert servers.sql(f"SELECT sum_amount FROM {name}") == [{"sum_amount": Decimal("20.5")}]


UNSAMPLED_FRACTIONS = [
    {"shop": 7, "ms": 0, "kwh": whole, "spare": whole, "late": late}
    for whole, late in [(1, None), (0.1, 0.1), (2, None)]
]


def test_sql_reads_fractions_in_what_it_adds_up_or_ignores_and_keeps_ids_whole(name, send):
    send(*UNSAMPLED_FRACTIONS)
    inner = f"SELECT shop, year(timestamp_millis(ms)) AS year, -kwh * 2 AS used, late FROM {name}"

    printed = twinspark_json(
        "sql", f"SELECT shop, year, sum(used) AS used, sum(late) AS late FROM ({inner}) GROUP BY ALL"
    )

    assert printed["rows"] == [{"shop": 7, "year": 1970, "used": "-6.20", "late": "0.10"}]


def test_steps_read_fractions_in_what_they_add_up_or_ignore_and_keep_ids_whole(name, send):
    send(*UNSAMPLED_FRACTIONS)
    chain = [
        steps.rename({"kwh": "energy"}),
        steps.derive("used", "CASE WHEN year(timestamp_millis(ms)) = 1970 THEN energy * 2 END"),
        steps.aggregate(by="shop", sum="used"),
    ]

    [row] = run_batch(Pipeline(name, history=Topic(name), steps=chain)).rows

    assert (repr(row["shop"]), row["sum_used"]) == ("7", Decimal("6.2"))


def test_a_minimum_may_be_a_fraction_unless_it_is_of_an_id_or_a_time(name, send):
    send(*UNSAMPLED_FRACTIONS)

    in_steps = aggregate(name, min=["kwh:low", "ms:first"]).rows[0]
    in_sql = query(f"SELECT min(kwh) AS low, min(ms) AS first FROM {name}").first()

    assert [(row["low"], repr(row["first"])) for row in (in_steps, in_sql)] == [(Decimal("0.1"), "0")] * 2


def test_an_amount_is_known_by_its_name_where_its_use_is_not(name, send):
    send(*({"price_id": 7, "totalAmount": amount} for amount in (1, 0.5, 2)))

    assert [(repr(id_), amount) for id_, amount in read(name).collect()] == [("7", 1), ("7", 0.5), ("7", 2)]


def test_a_query_in_python_leaves_out_no_more_than_its_limit(name, send):
    send({"n": 1}, {"n": "many"}, {"n": 2})

    with pytest.raises(TooManyRejectsError):
        query(f"SELECT n FROM {name}")
    assert query(f"SELECT n FROM {name}", max_rejects=1).count() == 2


def test_a_copy_that_would_lose_a_field_is_refused(servers, name, send, tmp_path):
    send({"id": 1}, {"id": 2, "note": "kept"}, {"id": 3})
    to = ["--to", f"jdbc:{name}", "--key", "id"]
    (schema := tmp_path / "all.avsc").write_text(json.dumps(record("row", id="long", note=["null", "string"])))

    refusal = twinspark("sql", f"SELECT * FROM {name}", *to, status=1).stderr

    assert "lose them: note" in refusal and servers.sql("SELECT to_regclass(%s) AS it", name) == [{"it": None}]
    twinspark("sql", f"SELECT * FROM `kafka:{name}?schema={schema}`", *to)
    assert servers.sql(f"SELECT note FROM {name} WHERE id = 2") == [{"note": "kept"}]
    twinspark("sql", f"SELECT * FROM (SELECT id FROM {name})", "--to", f"jdbc:{name}_ids", "--key", "id")


@pytest.mark.parametrize(
    ("suffix", "first", "later"),
    [
        ("csv", "shop,kwh\n7,50\n", "shop,kwh\n7,0.25\n"),
        ("json", '{"shop": 7, "kwh": 50.0}', '{"shop": 7, "kwh": 0.25}'),
    ],
)
def test_a_later_file_may_have_finer_amounts(servers, name, tmp_path, suffix, first, later):
    for number, content in enumerate([first, later]):
        (tmp_path / f"{number}.{suffix}").write_text(content)
        aggregate(Files(tmp_path), by="shop", sum="kwh", to=f"jdbc:{name}")

    assert servers.sql(f"SELECT shop::text, sum_kwh FROM {name}") == [{"shop": "7", "sum_kwh": Decimal("50.25")}]


def test_a_folder_is_refused_where_a_file_would_be_left_out(tmp_path):
    for file in ("a.csv", "README.md", "b.txt"):
        (tmp_path / file).write_text("n\n1\n")

    with pytest.raises(SchemaError, match=r'(?s)1 file of another kind.*b\.txt.*format="csv"'):
        read(Files(tmp_path))
    assert read(Files(tmp_path, format="csv")).count() == 1
    (tmp_path / "cut.csv").touch()
    with pytest.raises(DataError, match=r"cut\.csv is empty"):
        read(Files(tmp_path / "*.csv"))


@pytest.mark.parametrize(
    ("is_wrapped", "mark", "kept", "deleted"), [(True, "__deleted", "false", "true"), (False, "__op", "u", "d")]
)
def test_flattened_changes_are_recognised_also_by_a_servers_view(servers, spark, name, is_wrapped, mark, kept, deleted):
    fields = [{"field": "amount", "type": "int64"}, {"field": mark, "type": "string"}]
    for key, amount, state in [("a", 100, kept), ("a", 120, kept), ("b", 50, kept), ("b", 50, deleted)]:
        row = {"amount": amount, mark: state}
        value = {"schema": {"type": "struct", "fields": fields}, "payload": row} if is_wrapped else row
        servers.produce_bytes(name, [json.dumps(value).encode()], key=key, partition=0)

    for topic in (Topic(name), Topic(name, latest=True)):
        assert read(topic).select("amount").collect() == [(120,)]
    reader = TopicTable(Topic(name), Settings(), []).reader
    view = compile_steps(reader, reader.read_to_the_end(spark, is_whole=True), is_strict=True).rows
    assert view.select("amount").collect() == [(120,)]


def test_a_total_is_refused_for_a_tombstone_that_no_sample_has_but_not_for_a_null_with_no_key(
    servers, name, monkeypatch
):
    monkeypatch.setattr("twinspark.connectors.kafka.formats.detection._SAMPLED_PER_END", 1)
    total = "SELECT sum(amount) FROM `{}`".format
    for topic, deleted in ((name, "a"), (f"{name}_keyless", None)):
        for key, value in [("a", b'{"amount": 100}'), (deleted, None), ("b", b'{"amount": 20}')]:
            servers.produce_bytes(topic, [value], key=key, partition=0)

    with pytest.raises(DataError, match=r'(?s)1 tombstone.*latest=True.*envelope="none"'):
        query(total(name))
    assert query(total(f"{name}?latest")).first()[0] == 20
    assert query(total(f"{name}?envelope=none")).first()[0] == query(total(f"{name}_keyless")).first()[0] == 120
    assert aggregate(f"{name}_keyless", sum="amount").counts.as_dict() == counts(3, 2, tombstones=1)


def test_key_inside_a_string_or_a_comment_adds_no_column(servers, name):
    pay(servers, name, ("EUR", "1"), key="k")
    harmless = [
        steps.filter("currency <> '_key' AND currency <> \"it's _key\" /* _key */"),
        steps.filter(F.col("currency") != "_key"),
        steps.check("amount > 0", "no _key here"),
        steps.null_if("currency", sentinel="_key"),
    ]
    real = [steps.filter("currency <> 'it\\'s' AND `_key` = 'k'"), steps.filter(F.col("_key") == "k")]

    def columns_after(*chain):
        return run_batch(Pipeline(name, history=Topic(name), steps=chain)).columns

    assert columns_after(*harmless) == ["currency", "amount", "at"]
    assert [columns_after(step)[-1] for step in real] == ["_key", "_key"]
    assert query(f"SELECT * FROM {name} WHERE currency <> '_key'").columns == ["currency", "amount", "at"]


def test_a_stream_does_not_go_on_with_another_rate(servers, name, tmp_path):
    servers.produce_bytes(name, [b'{"amount": 10}'])

    def run(rate, **options):
        rates = pd.Series({"USD": rate})

        def convert(frame):
            return frame.withColumn("amount", frame.amount * int(rates["USD"]))

        pipeline = Pipeline(name, live=Topic(name), steps=[convert, steps.aggregate(sum="amount")])
        return run_stream(pipeline, once=True, checkpoint=str(tmp_path), **options)

    run(1)
    with pytest.raises(CheckpointError, match="--rebuild"):
        run(9)
    assert run(9, rebuild=True).rows == [{"sum_amount": 90}]


@pytest.mark.parametrize("is_wrapped", [True, False], ids=["by its schema's name", "by the fields that it adds"])
def test_flattened_changes_with_no_mark_of_deletes_are_recognised(servers, name, is_wrapped):
    fields = [{"field": "currency", "type": "string"}, {"field": "amount", "type": "int64"}]
    schema = {"type": "struct", "name": "shop.public.orders.Value", "fields": fields}
    rows = [{"currency": "EUR", "amount": amount} for amount in (100, 120)]
    values = [{"schema": schema, "payload": row} if is_wrapped else row | {"__lsn": 7} for row in rows]
    servers.produce_bytes(name, [json.dumps(each).encode() for each in values], partition=0, key=b'{"id": 1}')

    assert totals(twinspark_json("aggregate", name, "--by", "currency", "--sum", "amount")["rows"]) == {"EUR": 120}
