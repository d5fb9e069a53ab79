"""Follows the manual's pages as a reader would, and checks that each command prints what the page shows."""

import json
import re
import runpy
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from click.testing import CliRunner

from support.commands import QUICK_CONF, ROOT, running, twinspark
from support.mariadb import free_port
from support.servers import eventually
from twinspark.cli import main

_ONLY_LOOKING = ("show", "status")
_WITH_ROWS = ("aggregate", "batch", "demo", "describe", "load", "rejects", "show", "sql", "status", "tail", "topics")


def blocks(page, *kinds):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, block) for kind, block in found if kind in kinds]


def _squeezed(text):
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines() if line.strip("- "))


def shows(expected, printed):
    """Three dots stand for any text. Neither spaces nor the dashes under a header count."""
    assert re.search(r"\w", expected), "the page shows no text, so any output would do"
    parts = (re.escape(part.strip()) for part in _squeezed(expected).split("..."))
    return re.fullmatch(".*".join(parts), _squeezed(printed), re.DOTALL) is not None


def has_rows(printed):
    """A header alone is none."""
    if printed.startswith("{"):
        fields = json.loads(printed)
        return bool(fields.get("rows", fields))
    return len(_squeezed(printed).splitlines()) > 1


def run_example(*arguments, status=0):
    """Runs a command whose output a page may not show. It must still print something, and rows if it is for that."""
    result = twinspark(*arguments, status=status)
    lists_differences = arguments[0] in ("audit", "verify") and status
    only_reports = any(each == "--dry-run" or each.startswith("INSERT") for each in arguments)
    needs_rows = lists_differences or (arguments[0] in _WITH_ROWS and not only_reports)
    is_enough = has_rows(result.stdout) if needs_rows else result.output.strip()
    assert is_enough, f"twinspark {shlex.join(arguments)} printed too little:\n{result.output}"
    return result.stdout


class Reader(ExitStack):
    """One terminal for commands, and a second for a stream that is left running."""

    def __init__(self):
        super().__init__()
        self._port, self._stream, self._names = str(free_port()), None, {}

    def follow(self, page):
        assert blocks(page, "sh", "python"), f"{page} has no example"
        last = printed = None
        for kind, block in blocks(page, "sh", "text", "python"):
            assert block.strip(), f"{page} has an empty example"
            assert kind != "text" or last, f"{page} shows output that follows no command"
            if kind == "python":
                last = None
                Path("example.py").write_text(block)
                self._names = runpy.run_path("example.py", self._names)
            elif kind == "text" and not shows(block, printed):
                # A running stream needs a moment.
                assert last.startswith("curl") or last.split()[1] in _ONLY_LOOKING, f"{last}\n{printed}"
                eventually(lambda block=block, last=last: shows(block, self._run(last)), seconds=60)
            elif kind == "sh":
                for last in re.findall(r"^cat >.*?^END$|^(?!make test)[^\n]+", block, re.DOTALL | re.MULTILINE):
                    printed = self._run(last)

    def _run(self, command):
        command = command.replace("make demo", "twinspark demo").replace("9464", self._port)
        if not command.startswith("twinspark"):
            return subprocess.run(["sh", "-c", command], check=True, capture_output=True, text=True).stdout
        _, *arguments = shlex.split(command, comments=True)
        if "# leave it running" in command:
            return self._start(arguments)
        exits = re.search(r"# exits with (\d)", command)
        return run_example(*arguments, status=int(exits[1]) if exits else 0)

    def _start(self, arguments):
        self.stop_stream()
        (log := Path("stream.log")).write_text("")
        self._stream = self.enter_context(running(*arguments, *QUICK_CONF, log=log))

        def is_serving():
            return '"running": true' in CliRunner().invoke(main, ["status", arguments[1], "--format", "json"]).stdout

        eventually(lambda: self._stream.poll() is not None or ('"lag": 0' in log.read_text() and is_serving()), 300)
        assert self._stream.poll() is None, log.read_text()
        return ""

    def stop_stream(self):
        if self._stream:
            self._stream.terminate()
            assert self._stream.wait(60) == 0
            self._stream = None
