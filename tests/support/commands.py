"""The command line, and the files that tests give it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from twinspark.cli import main

ROOT = Path(__file__).resolve().parents[2]
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
QUICK_CONF = ["--conf", f"spark.driver.extraJavaOptions={QUICK_JVM}"]


def twinspark(*arguments, status=0):
    """Runs a command in this process, so that it shares the tests' SparkSession."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def twinspark_json(*arguments, status=0):
    return json.loads(twinspark(*arguments, "--format", "json", status=status).stdout)


def lacking(what):
    """Skips a test that cannot run here. CI has all that the tests need, so there a skip would hide a broken setup."""
    if os.environ.get("CI") == "true":
        pytest.fail(what)
    pytest.skip(what)


def shared_data(path):
    file = ROOT.parent / "shared" / "data" / path
    if not file.exists():
        lacking(f"the real data set {path} is not beside this checkout")
    return file


def write_job(folder, **arguments):
    """A job file whose Pipeline has these arguments, each given as Python source."""
    path = folder / "job.py"
    source = ", ".join(f"{name}={value}" for name, value in arguments.items())
    path.write_text(
        f"from twinspark import *\npipeline = Pipeline({source})\nif __name__ == '__main__':\n    main(pipeline)\n"
    )
    return path


@contextmanager
def running(*arguments, log):
    """A command in a process of its own, with its output in the file `log`."""
    with log.open("a") as output:
        command = [sys.executable, "-m", "twinspark", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # the group holds only this process and its JVM
        process.wait()


def in_own_process(*arguments, status=0, **options):
    command = [sys.executable, "-m", "twinspark", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, result.stderr
    return result
