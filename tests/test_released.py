"""The two promises: programs written against the released commit keep working, and what it stored opens whole."""

import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from released.pipelines import pipelines
from released.surface import surface
from support.commands import QUICK_JVM, ROOT, twinspark, twinspark_json, write_job
from support.payments import counts, pay, totals
from twinspark import run_stream

COMMIT = "9754acb"
HERE = Path(__file__).parent / "released"
COUNTS = {"read", "kept", "filtered", "duplicates", "late", "tombstones", "rejected"}


@pytest.fixture(scope="module")
def run_released(tmp_path_factory):
    """Runs a Python file under the released commit, with that commit's own jar."""
    if subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this checkout lacks the commit {COMMIT}")
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    subprocess.run([sys.executable, "scripts/hatch_build.py"], cwd=folder, check=True)

    def run(*arguments):
        # With JAVA_TOOL_OPTIONS set, no class archive is written for a jar that is used once.
        environment = os.environ | {"PYTHONPATH": str(folder / "app"), "JAVA_TOOL_OPTIONS": "-Xshare:auto"}
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.replace(str(folder), "released")

    return run


@pytest.mark.quick
def test_every_released_name_argument_and_flag_is_still_there():
    now = set(surface())

    assert [line for line in (HERE / "surface.txt").read_text().splitlines() if line not in now] == []


@pytest.mark.slow
def test_the_list_is_the_released_commits_own(run_released):
    assert run_released(HERE / "surface.py") == (HERE / "surface.txt").read_text()


@pytest.mark.usefixtures("spark")
def test_json_keys_and_exit_codes(servers, name, tmp_path):
    (tmp_path / "p.csv").write_text("currency,amount\nEUR,1.50\n")
    sinks = f"[JdbcTable('{name}', key='currency')]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", sinks=sinks)

    def has(keys, *command):
        printed = twinspark_json(*command)
        assert printed.keys() >= {"rows", *keys}
        assert all(printed[key].keys() >= COUNTS for key in keys if key.endswith("counts"))
        return printed

    has(["counts", "types"], "load", tmp_path / "p.csv", "--to", name)
    servers.produce_bytes(name, [b"garbage"])
    has(["counts", "would_create"], "batch", job, "--dry-run")
    twinspark("batch", job, status=1)
    twinspark("batch", job, "--no-such-flag", status=2)
    assert has(["counts"], "batch", job, "--max-rejects", 1)["rows"] == [{"currency": "EUR", "amount": "1.50"}]
    has(["counts"], "stream", job, "--once")
    has(["counts"], "aggregate", name, "--count")
    has(["counts"], "sql", f"SELECT * FROM {name}")
    has(["would_create"], "sql", f"SELECT * FROM {name}", "--to", f"{name}_out", "--dry-run")
    has(["counts", "stream_counts", "differences"], "verify", job, "--micro-batches", 1)
    [reject] = has([], "rejects", name)["rows"]
    assert reject.keys() >= {"source", "partition", "offset", "step", "reason", "key", "value"}
    assert twinspark_json("stack", "status").keys() >= {"kafka", "registry", "cassandra", "jdbc"}


@pytest.mark.usefixtures("spark")
@pytest.mark.slow
def test_main_goes_on_from_the_released_commits_checkpoints_rows_and_rejects(servers, name, run_released):
    nine, ten, eleven = (f"2025-01-01 {hour:02}:00" for hour in (9, 10, 11))
    pay(servers, name, ("EUR", "10", nine), ("EUR", None, ten), ("USD", "7", nine), partition=0)
    servers.produce_bytes(name, [b"old garbage"], partition=0)
    assert run_released(HERE / "pipelines.py", name, QUICK_JVM).startswith("released/")
    servers.delete_records(name, before=4)  # so that only the checkpoints know the first records
    pay(servers, name, ("EUR", "40", eleven), ("USD", "7", nine), partition=0)
    servers.produce_bytes(name, [b"new garbage"], partition=0)

    found = {kind: run_stream(pipeline, once=True).counts.as_dict() for kind, pipeline in pipelines(name).items()}

    def table(kind, columns="*"):
        return servers.sql(f"SELECT {columns} FROM {name}_{kind} ORDER BY 1, 2")

    assert found.pop("unique") == counts(3, 1, duplicates=1, rejected=1)
    assert all(each == counts(3, 2, rejected=1) for each in found.values())
    in_kafka, in_cassandra = servers.latest_by_key(f"{name}_out").values(), servers.cql(f"SELECT * FROM {name}.total")
    for rows in (table("total"), table("window"), table("sql"), in_kafka, in_cassandra):
        assert totals(rows) == {"EUR": 50, "USD": 14}
    assert totals(table("unique")) == {"EUR": 100, "USD": 14}
    measures = table("window", "currency, avg_amount, min_amount, max_amount, count")
    assert [tuple(row.values()) for row in measures] == [("EUR", 25, 10, 40, 3), ("USD", 7, 7, 7, 2)]
    assert [row["amount"] for row in table("fill", "currency, at, amount")] == [10, Decimal(25), 40, 7]
    assert [row["offset"] for row in twinspark_json("rejects", f"{name}_total")["rows"]] == [3, 6]
