"""The released commits, taken from git, and their own code at work."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.commands import ROOT, lacking


def unpack(commit, folder):
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
        lacking(f"this checkout's history lacks the commit {commit}")
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


class Release:
    """A commit's Python, with the jar that it builds."""

    def __init__(self, commit, folder):
        self.folder = unpack(commit, folder)
        # PYTHONPATH may lead to Spark 3.5, and the jar is compiled against the checkout's own Spark.
        subprocess.run([sys.executable, "-E", "scripts/hatch_build.py"], cwd=folder, check=True)
        assert self.python("-c", "import twinspark; print(twinspark.__file__)").startswith(str(folder))

    def environment(self):
        path = os.pathsep.join(filter(None, [str(self.folder / "app"), os.environ.get("PYTHONPATH")]))
        # With JAVA_TOOL_OPTIONS set, no class archive is written for a jar that is used once.
        return os.environ | {"PYTHONPATH": path, "JAVA_TOOL_OPTIONS": "-Xshare:auto"}

    def python(self, *arguments):
        done = subprocess.run([sys.executable, *arguments], env=self.environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def terminal(self, conf):
        """Gives a function that runs a command of this commit. All share one process, so Spark starts once."""
        command = [sys.executable, Path(__file__).with_name("terminal.py"), json.dumps(conf)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self.environment(), **pipes) as process:

            def run(*arguments):
                print(json.dumps([str(each) for each in arguments]), file=process.stdin, flush=True)
                answer = process.stdout.readline()
                assert answer, "the released commit's process has ended"
                status, output = json.loads(answer)
                assert status == 0, output

            yield run
