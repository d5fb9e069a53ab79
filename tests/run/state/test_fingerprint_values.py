"""A library's value that a function uses is a part of its logic."""

import runpy

import pytest

from twinspark.run.state.fingerprint import fingerprint, imports_fingerprint

IMPORTS = "import argparse, array, collections, ipaddress, logging, operator, pathlib, string, threading, types\n"
IMPORTS += "import numpy as np, pandas as pd, pyarrow as pa\nHERE = pathlib.Path(__file__).parent\n"
RATES = ("1.1", "1.1", "9.9")


def step_with(folder, value, body="RATES"):
    folder.mkdir(exist_ok=True)
    (folder / "job.py").write_text(f"{IMPORTS}RATES = {value}\ndef step(df):\n    return {body}\n")
    return [runpy.run_path(str(folder / "job.py"))["step"]]


@pytest.mark.parametrize(
    "value",
    [
        "pd.Series({'USD': ?})",
        "pd.Series({'USD ?': 1})",
        "pd.DataFrame({'currency': ['USD'], 'rate': [?]})",
        "pd.DataFrame({'id': [2**60 + int(?)], 'rate': [0.5]})",
        "pd.Series(['?'], dtype='category')",
        "np.array([0.0] * 2000 + [?] + [0.0] * 2000)",
        "np.array([{'USD': ?}])",
        "pa.table({'rate': [?]})",
        "pathlib.Path('rates-?.csv')",
        "types.SimpleNamespace(rates={'EU': np.array([?])})",
        "argparse.Namespace(rate=?)",
        "collections.deque([?])",
        "array.array('d', [?])",
        "ipaddress.ip_network('10.?.0/24')",
        "string.Template('$amount * ?')",
        "operator.itemgetter(?)",
    ],
)
def test_a_changed_value_is_noticed_and_an_equal_one_is_not(tmp_path, value):
    first, again, changed = (step_with(tmp_path, value.replace("?", rate)) for rate in RATES)

    assert imports_fingerprint(first) == imports_fingerprint(again) != imports_fingerprint(changed)
    assert fingerprint(first) == fingerprint(changed)  # or --same-logic could not take an older checkpoint on


@pytest.mark.parametrize(("value", "body"), [("HERE / 'rates.csv'", "RATES"), ("HERE", "RATES / 'rates.csv'")])
def test_a_path_stands_for_its_files_content_wherever_the_job_lies(tmp_path, value, body):
    found = []
    for place, rate in zip("abc", RATES, strict=True):
        step = step_with(tmp_path / place, value, body)
        (tmp_path / place / "rates.csv").write_text(rate)
        (tmp_path / place / "job.log").write_text(place)
        found.append(imports_fingerprint(step))

    assert found[0] == found[1] != found[2]


def test_a_function_with_no_such_value_keeps_its_released_fingerprint(tmp_path):
    step = step_with(tmp_path, "[logging.getLogger('x'), threading.Lock(), np, np.floor, pd.Series, len, {'USD': 1.1}]")

    assert imports_fingerprint(step) == "3765c1b6e77d62cf31b21a5f738607fa4dcee01416ae33c59d356091128d5702"
