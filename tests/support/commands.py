"""The command line, and the files that tests give it."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from twinspark.cli import main

ROOT = Path(__file__).resolve().parents[2]


def twinspark(*arguments, status=0):
    """Runs a command in this process, so that it shares the tests' SparkSession."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def twinspark_json(*arguments, status=0):
    return json.loads(twinspark(*arguments, "--format", "json", status=status).stdout)


def shared_data(path):
    file = ROOT.parent / "shared" / "data" / path
    if not file.exists():
        pytest.skip(f"the real data set {path} is not beside this checkout")
    return file
