"""The connector in examples/, which lives outside the package."""

import json
import re
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from own_connector import JsonFolder, SqliteFile
from support.commands import ROOT, twinspark_json
from support.payments import counts, totals
from twinspark import Pipeline, run_batch, run_stream, steps, verify


@pytest.mark.usefixtures("spark", "servers")
def test_it_runs_as_a_batch_and_as_a_stream(name, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    pipeline = Pipeline(
        name,
        live=JsonFolder(str(inbox), "currency string, amount decimal(18,2)"),
        steps=[steps.upper("currency"), steps.required("currency"), steps.aggregate(by="currency", sum="amount")],
        sinks=[SqliteFile(str(tmp_path / "served.db"))],
    )

    def served():
        with closing(sqlite3.connect(tmp_path / "served.db")) as database:
            return totals(json.loads(row, parse_float=Decimal) for (row,) in database.execute("SELECT row FROM served"))

    (inbox / "1.json").write_text('{"currency": "eur", "amount": 1.10}\n{"currency": "USD", "amount": 2}\n')
    assert run_batch(pipeline).writes[0].applied == 2
    assert served() == {"EUR": Decimal("1.10"), "USD": 2}

    run_stream(pipeline, once=True)
    (inbox / "2.json").write_text('{"currency": "EUR", "amount": 10}\n{"amount": 300}\n')
    resumed = run_stream(pipeline, once=True)

    assert served() == {"EUR": Decimal("11.10"), "USD": 2}
    assert (resumed.counts.as_dict(), resumed.writes[0].applied) == (counts(2, 1, rejected=1), 1)
    assert [row["reason"] for row in twinspark_json("rejects", name)["rows"]] == ["currency is missing"]
    assert verify(pipeline).agrees


@pytest.mark.quick
def test_the_manual_quotes_the_file_as_it_is():
    source = (ROOT / "examples" / "own_connector.py").read_text()
    *quoted, _the_pipeline = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/how-to/own-connector.md").read_text(), re.DOTALL
    )

    assert quoted and all(block in source for block in quoted)
