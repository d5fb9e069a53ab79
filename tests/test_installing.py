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


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(route, tmp_path):
    def run(*command):
        environment = os.environ | {"TWINSPARK_HOME": str(tmp_path / "home")}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE).stdout

    run(sys.executable, "-m", "venv", "env")
    package = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", ROOT)
        [package] = tmp_path.glob("twinspark-*.whl")
    run("env/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    try:
        printed = json.loads(run("env/bin/twinspark", "demo", "--format", "json"))
    finally:
        run("env/bin/twinspark", "stack", "down")

    expected = Counter()
    for payment in samples.payments(10_000):
        expected[payment["currency"]] += payment["amount"]
    assert totals(printed["rows"], total="in_cassandra") == totals(printed["rows"], total="in_kafka") == expected
