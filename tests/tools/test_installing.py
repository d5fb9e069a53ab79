"""The wheel, and an install from git, each in a new environment outside the checkout."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from support.commands import ROOT
from support.payments import totals
from twinspark import samples

pytestmark = pytest.mark.deploy


@pytest.mark.parametrize("route, spark", [("wheel", "3.5"), ("wheel", "4.0"), ("git", "4.3")])
def test_the_demo_runs_from_an_installed_copy(route, spark, tmp_path):
    def run(*command):
        environment = os.environ | {"TWINSPARK_HOME": str(tmp_path / "home")}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE).stdout

    oldest_python = os.environ.get("OLDEST_PYTHON", sys.executable)
    run(oldest_python if spark == "3.5" else sys.executable, "-m", "venv", "env")
    package = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ROOT)
        [package] = tmp_path.glob("twinspark-*.whl")
    run("env/bin/pip", "install", "--no-compile", f"pyspark=={spark}.*", package)
    assert f"pyspark=={spark}.".encode() in run("env/bin/pip", "freeze")
    try:
        printed = json.loads(run("env/bin/twinspark", "demo", "--format", "json"))
    finally:
        run("env/bin/twinspark", "stack", "down")

    expected = Counter()
    for payment in samples.payments(10_000):
        expected[payment["currency"]] += payment["amount"]
    assert totals(printed["rows"], total="in_cassandra") == totals(printed["rows"], total="in_kafka") == expected
