import csv
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import pytest

from support.commands import ROOT, shared_data, twinspark, write_job
from support.payments import counts, pay, totals
from support.servers import eventually
from twinspark import CassandraTable, JdbcTable, Settings, Stream, Topic, run_batch, run_stream, samples, verify
from twinspark.cli.jobs import load_job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]


def job(file, name, **changes):
    return replace(load_job(str(ROOT / "jobs" / file), Settings()), name=name, live=Topic(name), **changes)


def cleansed_by_hand():
    """The air-quality rows, by the csv and decimal modules alone."""
    with shared_data("air-quality/AirQualityUCI.csv").open() as file:
        _, *rows = (row for row in csv.reader(file, delimiter=";") if row[0])
    days = defaultdict(dict)
    for row in rows:
        values = [Decimal(cell.replace(",", ".")) for cell in row[2:4] + row[5:15]]
        days[row[0]][datetime.strptime(f"{row[0]} {row[1]}", "%d/%m/%Y %H.%M.%S")] = values
    cleansed = {}
    for readings in days.values():
        real = [[value for value in column if value != -200] for column in zip(*readings.values(), strict=True)]
        for at, values in readings.items() if all(real) else ():
            cleansed[at] = [round(sum(r) / len(r) if v == -200 else v, 8) for v, r in zip(values, real, strict=True)]
    return cleansed


def stream_once(pipeline):
    return run_stream(pipeline, once=True)


@pytest.mark.parametrize(
    ("file", "runs"), [("AirQualityUCI.csv", [run_batch, stream_once]), ("us-dates.csv", [stream_once, run_batch])]
)
def test_air_quality_is_the_same_by_either_layer_and_by_both(servers, name, file, runs):
    expected = cleansed_by_hand()
    assert len(expected) == 8157 and str(expected[datetime(2004, 3, 11, 4)][0]).startswith("2.23913")
    for target in ("kafka", "jdbc"):
        twinspark("load", shared_data(f"air-quality/{file}"), "--to", f"{target}:{name}")
    sink = CassandraTable(f"{name}.t", key=["day", "measured_at"])
    pipeline = job("air_quality.py", name, history=JdbcTable(name), sinks=[sink])
    measures = "co_gt pt08_s1_co c6h6_gt pt08_s2_nmhc nox_gt pt08_s3_nox no2_gt pt08_s4_no2 pt08_s5_o3 t rh ah"

    for run in runs:
        result = run(pipeline)

        stored = servers.cql(f"SELECT * FROM {name}.t")
        assert {row["measured_at"]: [round(row[each], 8) for each in measures.split()] for row in stored} == expected
        assert result.counts.as_dict() == (
            counts(9357, 8157, filtered=1200) if run is run_batch else counts(9357, 9357)
        )


def test_the_stations_own_text_verifies(servers, name):
    servers.produce(name, samples.READING_SCHEMA, samples.readings(300))

    outcome = verify(job("air_quality.py", name), micro_batches=2)

    assert outcome.agrees and outcome.row_count > 250 and outcome.counts.duplicates > 0


@pytest.mark.matrix
def test_a_payment_changes_its_total_in_both_sinks_while_the_stream_runs(servers, name):
    pipeline = job("payments.py", name, sinks=[Topic(f"{name}_out"), CassandraTable(f"{name}.t")])
    pay(servers, name, ("EUR", "1.00"), (" eur ", "2.00"), ("", "4.00"), ("USD", None))

    with Stream(pipeline, max_rejects=2) as stream:
        eventually(lambda: stream.wait(0.1) or stream.counts.read == 4)
        pay(servers, name, ("Eur", "10.00"))
        eventually(lambda: stream.wait(0.1) or stream.counts.read == 5)

        assert totals(servers.cql(f"SELECT * FROM {name}.t"), total="agg_amount") == {"EUR": 13}
        assert totals(servers.latest_by_key(f"{name}_out").values(), total="agg_amount") == {"EUR": 13}
    assert stream.result.counts.as_dict() == counts(5, 3, rejected=2)
    assert verify(pipeline, micro_batches=2).agrees


@pytest.mark.quick
def test_a_broken_job_file_is_explained(tmp_path):
    job_file = write_job(tmp_path, name="'x'", live="Topik('x')")
    assert "line 2: NameError" in twinspark("batch", job_file, status=1).stderr

    job_file.write_text("")
    assert "no module-level `pipeline" in twinspark("batch", job_file, status=1).stderr
