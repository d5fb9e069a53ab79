"""Files as a source and as a sink. DuckDB and pyarrow are the other readers and writers."""

import gzip
import os
import threading
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import twinspark as api
from support.commands import twinspark_json
from support.payments import counts, incomplete, pay, payment, totals, utc
from twinspark import Files, JdbcTable, Pipeline, Topic, audit, run_batch, run_stream, steps
from twinspark.connectors.files import partitions
from twinspark.connectors.files.folder import Folder
from twinspark.errors import DataError, NotFoundError, PipelineError, SchemaError
from twinspark.model.coverage import micros

DAILY = steps.aggregate(by="currency", sum="amount", window="1 day", time="at")
DAY = steps.derive("day", "to_date(at)")
with_spark = pytest.mark.usefixtures("spark")


def lake(folder, columns):
    """The rows as DuckDB reads them, once pyarrow has agreed."""
    query = f"SELECT {', '.join(columns)} FROM read_parquet('{folder}/**/*.parquet', hive_partitioning = true)"
    rows = sorted(duckdb.sql(query).fetchall(), key=str)
    assert pyarrow.dataset.dataset(folder, partitioning="hive").count_rows() == len(rows)
    return rows


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def store_day(folder, day, *payments):
    (place := folder / f"day=2025-01-{day:02}").mkdir(parents=True, exist_ok=True)
    rows = [payment("EUR", amount, f"2025-01-{at}") for amount, at in payments]
    schema = pa.schema({"currency": pa.string(), "amount": pa.decimal128(18, 2), "at": pa.timestamp("us", "UTC")})
    pq.write_table(pa.Table.from_pylist(rows, schema), place / "part.parquet")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("path", "start", "end"),
    [
        ("country=DE/day=2024-02-29/a.parquet", "2024-02-29", "2024-03-01"),
        ("year=2024/month=02/day=29/a.parquet", "2024-02-29", "2024-03-01"),
        ("year=2024/month=12/a.parquet", "2024-12-01", "2025-01-01"),
        ("month=2024-12/a.parquet", "2024-12-01", "2025-01-01"),
        ("year=2024/a.parquet", "2024-01-01", "2025-01-01"),
        ("day=29/a.parquet", None, None),
        ("loaded=2024-02-29/a.parquet", None, None),
        ("day=__HIVE_DEFAULT_PARTITION__/a.parquet", None, None),
    ],
)
def test_the_period_that_a_folder_names(path, start, end):
    period = partitions.period_of(partitions.values_in(path), ["country", "year", "month", "day"])

    assert period == (start and (micros(utc(start)), micros(utc(end))))


@with_spark
def test_a_schema_goes_by_a_spreadsheets_header(tmp_path):
    (folder := tmp_path / "shop=7").mkdir()
    (folder / "a.csv").write_bytes(b"\xef\xbb\xbfNote,Amount ,Payment ID\r\nx,1.50,007\r\n")

    rows = api.read(Files(tmp_path, schema="payment_id string, amount decimal(9,2)")).collect()

    assert [row.asDict() for row in rows] == [{"payment_id": "007", "amount": Decimal("1.50"), "shop": 7}]
    with pytest.raises(SchemaError, match=r'names "id", and the header of .* has: Note, Amount , Payment ID'):
        api.read(Files(tmp_path, schema="id string"))


@with_spark
@pytest.mark.matrix
def test_csv_is_exact_and_a_broken_line_is_a_reject(tmp_path):
    lines = ["\ufeffcode, amount,note,day", '007,0.10,"a, ""b""\r\nc",2025-01-01', "008,0.2,,", "", "009,1,x,,surplus"]
    (tmp_path / "a.csv").write_text("\r\n".join(lines), newline="")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"code, amount,note,day\n010,3,caf\xe9,\n"))

    (tmp_path / "a.csv.bak").write_bytes((tmp_path / "a.csv").read_bytes())

    result = run_batch(Pipeline("csv", history=Files(tmp_path)))

    assert [(row["code"], row["amount"], row["day"]) for row in result.rows] == [
        ("007", Decimal("0.1"), date(2025, 1, 1)),
        ("008", Decimal("0.2"), None),
    ]
    assert result.rows[0]["note"].replace("\r", "") == 'a, "b"\nc'
    assert result.counts.as_dict() == counts(4, 2, rejected=2)
    assert api.aggregate(f"files:{tmp_path}", count=True).rows == [{"count": 2}]
    assert list(result.to_pandas()["amount"]) == [0.1, 0.2]
    assert list(result.to_pandas(exact=True)["amount"]) == [Decimal("0.1"), Decimal("0.2")]


@with_spark
@pytest.mark.parametrize(
    ("files", "error", "words"),
    [
        ({}, NotFoundError, "no file at"),
        ({"a.csv": b"a;b\n1;2\n"}, SchemaError, "'sep': ';'"),
        ({"a.csv": "a,b\n1,2\n".encode("utf-16")}, SchemaError, "not UTF-8"),
        ({"a.csv": b"a,b\n1,2\n", "b.csv": b"b,a\n1,2\n"}, api.TwinsparkError, "header"),
        ({"a.csv": b'a,b\n1,"x\n2,y\n'}, DataError, "quote open"),
        ({"a.json": b'[\n{\n"a": 1\n}\n]'}, SchemaError, "multiLine"),
        ({"a.parquet": b""}, DataError, "a.parquet is empty"),
        ({"a.csv": b"a\n1", "day=1/a.csv": b"a\n1"}, SchemaError, "same kinds of folders"),
        ({"a.parquet": b"", "_delta_log/0.json": b""}, SchemaError, "Delta"),
    ],
)
def test_files_that_would_be_misread_are_refused(tmp_path, files, error, words):
    for file, content in files.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_bytes(content)

    with pytest.raises(error, match=words):
        run_batch(Pipeline("refused", history=Files(tmp_path)))


@with_spark
def test_a_declared_decimal_is_never_rounded_or_misread_and_a_glob_passes_over_what_does_not_count(tmp_path):
    for file in ("day=1/a.csv", "_temporary/a.csv"):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).write_text('id;amount\n1;12,50\n2;1.005\n3;1.50\n4" disk;\n')
    files = Files(tmp_path / "*", schema="id string, amount decimal(18,2)", options={"sep": ";"})

    result = run_batch(Pipeline("declared", history=files))

    assert (list(result.tuples()), result.counts.rejected) == ([("3", Decimal("1.5")), ('4" disk', None)], 2)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(SchemaError, match="Delta"):
        api.read(files)


@with_spark
@pytest.mark.parametrize(
    ("other", "schema", "words"),
    [
        (pa.array([1], pa.timestamp("ns", "UTC")), None, "coerce_timestamps"),
        (pa.array(["1"]), None, "different types"),
        (pa.array([1]), "amout bigint", 'Did you mean "amount"'),
    ],
)
def test_parquet_that_spark_cannot_read_is_explained(tmp_path, other, schema, words):
    pq.write_table(pa.table({"amount": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"amount": other}), tmp_path / "b.parquet")

    with pytest.raises(api.TwinsparkError, match=words):
        api.read(Files(tmp_path, schema=schema))


@with_spark
def test_one_query_joins_a_topic_a_table_and_files(servers, name, tmp_path):
    pay(servers, name, ("EUR", "10"), ("USD", "4"))
    servers.sql(f"CREATE TABLE {name} AS SELECT 'USD' AS currency, 0.5 AS rate")
    (tmp_path / "names.jsonl").write_text('{"currency": "USD", "fee": 0.1}\nbroken\n')
    for shop, columns in {"007": {"currency": ["USD"]}, "7": {"currency": ["EUR"], "tip": [1]}}.items():
        (tmp_path / "shops" / f"shop={shop}").mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / "shops" / f"shop={shop}" / "a[1].parquet")

    printed = twinspark_json(
        "sql",
        f"""SELECT cast(amount * rate + names.fee AS decimal(9,2)) AS eur, shop, tip FROM {name} JOIN `jdbc:{name}` r
            USING (currency) JOIN `files:{tmp_path}/names.jsonl` USING (currency)
            JOIN `files:{tmp_path}/shops` USING (currency)""",
    )

    assert printed["rows"] == [{"eur": "2.10", "shop": "007", "tip": None}]
    assert printed["counts"]["rejected"] == 1


@with_spark
@pytest.mark.slow
def test_history_in_files_hands_over_and_a_backfill_reads_only_its_folders(servers, name, tmp_path):
    for day in range(1, 21):
        store_day(tmp_path, day, (str(day), f"{day:02} 00:00"), ("100", f"{day:02} 10:00"))
    pay(
        servers,
        name,
        ("EUR", "20", "2025-01-20 00:00"),
        ("EUR", "100", "2025-01-20 10:00"),
        ("EUR", "7", "2025-01-20 11:00"),
    )
    history = Files(tmp_path, partition_by="day")
    pipeline = Pipeline(name, history=history, live=Topic(name), handover="at", steps=[DAILY], sinks=[JdbcTable(name)])
    run_batch(pipeline)
    store_day(tmp_path, 10, ("5", "10 23:59"))
    (tmp_path / "day=2025-01-15" / "part.parquet").write_text("would fail if it were read")

    result = run_batch(pipeline, since="2025-01-10 06:00", until="2025-01-11")

    served = {row["window_start"].day: row["sum_amount"] for row in servers.sql(f"SELECT * FROM {name}")}
    assert served == {day: 100 + day for day in range(1, 21)} | {10: 5, 20: 127}
    assert result.row_count == 1
    store_day(tmp_path, 10, ("5", "03 10:00"))
    with pytest.raises(DataError, match="not its folder's date"):
        run_batch(pipeline, since="2025-01-10", until="2025-01-11")


@with_spark
def test_an_archive_has_each_record_once_in_few_files_and_serves_as_history(servers, name, tmp_path):
    folder, checkpoint = tmp_path / "lake", tmp_path / "checkpoint"
    archive = Pipeline(name, live=Topic(name), steps=[DAY], sinks=[Files(folder, partition_by="day")])
    for amount in ("1", "2"):
        pay(servers, name, ("EUR", amount), ("EUR", amount), partition=0)
        run_stream(archive, once=True, checkpoint=str(checkpoint))
    for commit in checkpoint.glob("spark*/commits/*1*"):  # as after a kill between the write and the commit
        commit.unlink()
    run_stream(archive, once=True, checkpoint=str(checkpoint))
    assert lake(folder, ["_offset", "amount"]) == [(0, 1), (1, 1), (2, 2), (3, 2)]
    assert len(list(folder.rglob("*.parquet"))) == 1

    shifted = replace(archive, steps=[steps.derive("day", "to_date(at) + cast(amount AS int) - 1")])
    assert run_batch(shifted).writes[0].applied == 4

    days = [(offset, date(2025, 1, 1) + timedelta(offset // 2)) for offset in range(4)]
    assert lake(folder, ["_offset", "day"]) == days
    assert sorted((row._offset, row.day) for row in api.read(Files(folder)).collect()) == days
    servers.delete_records(name, 3)
    pay(servers, name, ("EUR", "10"), partition=0)
    total = steps.aggregate(by="currency", sum="amount")
    assert totals(run_batch(Pipeline("t", history=Files(folder), live=Topic(name), steps=[total])).rows) == {"EUR": 16}


@with_spark
def test_totals_by_awkward_folders_are_corrected_pruned_and_left_alone_by_a_failed_batch(servers, name, tmp_path):
    keys = ["a/b=c%20 *", "Zürich", "007", "..", "it's"]
    servers.sql(
        f"CREATE TABLE {name} AS SELECT unnest(%s) AS currency, 1.5 AS amount, %s AS at", keys, utc("2025-01-01")
    )
    total, sink = steps.aggregate(by="currency", sum="amount"), Files(tmp_path, partition_by="currency")
    pipeline = Pipeline(name, history=JdbcTable(name), steps=[total], sinks=[sink])
    run_batch(pipeline)
    assert dict(lake(tmp_path, ["currency", "sum_amount"])) == dict.fromkeys(keys, Decimal("1.5"))
    servers.sql(f"UPDATE {name} SET currency = '007' WHERE currency = '..'")
    before = contents(tmp_path)

    failing = steps.derive("sum_amount", "if(currency = 'Zürich', raise_error('no'), sum_amount)")
    with pytest.raises(api.TwinsparkError):
        run_batch(replace(pipeline, steps=[total, failing]))
    assert contents(tmp_path) == before
    assert sorted(each.kind for each in audit(pipeline).differences) == ["different", "extra"]
    assert run_batch(pipeline, prune=True).writes[0].pruned == 1

    expected = dict.fromkeys({*keys} - {".."}, Decimal("1.5")) | {"007": 3}
    assert dict(lake(tmp_path, ["currency", "sum_amount"])) == expected
    assert totals(row.asDict() for row in api.read(sink).collect()) == expected


@pytest.mark.matrix
def test_ranks_new_columns_and_a_folder_with_no_key(spark, tmp_path):
    def write(query, folder="keyed", **options):
        return api.write(spark.sql(query), Files(tmp_path / folder), **options).writes[0]

    write("SELECT id, 1 AS n FROM range(2)", key=["id"])
    assert incomplete(write, "SELECT id, 2 AS n FROM range(1, 3)", provisional=True).writes[0].not_applied == 1
    with pytest.raises(SchemaError, match="--evolve-schema"):
        write("SELECT 3 AS id, 3 AS n, array(1) AS more")
    write("SELECT 3 AS id, 3 AS n, array(1) AS more", evolve_schema=True)
    assert lake(tmp_path / "keyed", ["id", "n", "more"]) == [(0, 1, None), (1, 1, None), (2, 2, None), (3, 3, [1])]

    for value in (1, 2):
        write(f"SELECT {value} AS n FROM range(2)", "export")
    assert lake(tmp_path / "export", ["n"]) == [(2,), (2,)]
    part = Pipeline(
        "part", history=Files(tmp_path / "keyed"), steps=[steps.derive("at", "now()")], sinks=[Files(tmp_path / "x")]
    )
    with pytest.raises(PipelineError, match="needs a key"):
        run_batch(part, since="2025-01-01", time="at")
    store_day(tmp_path / "foreign", 1, ("1", "01"))
    with pytest.raises(SchemaError, match="did not write"):
        write("SELECT 1 AS n", "foreign")


@pytest.mark.slow
def test_a_reader_that_listed_a_file_reads_all_of_its_newer_version(spark, tmp_path):
    api.write(spark.range(1), Files(tmp_path), key=["id"])
    listed = api.read(Files(tmp_path))

    api.write(spark.range(20_000), Files(tmp_path))

    assert listed.persist().count() == 20_000
    api.write(spark.range(20_001), Files(tmp_path))
    assert api.read(Files(tmp_path)).count() == 20_001
    listed.unpersist()


def test_writers_take_turns_and_a_killed_ones_lock_lapses(spark, tmp_path):
    folder, inside, seen = Folder(spark, f"file:{tmp_path}"), [], []
    (killed := tmp_path / "_twinspark" / "locks" / "killed").parent.mkdir(parents=True)
    killed.touch()
    os.utime(killed, (0, 0))

    def take_turn():
        with folder.locked():
            inside.append(1)
            folder.listing()
            seen.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=take_turn) for _ in range(3)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()

    assert seen == [1, 1, 1]
    assert list(killed.parent.iterdir()) == []
