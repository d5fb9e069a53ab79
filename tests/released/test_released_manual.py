"""A program that follows the released manual keeps working: main has all that the manual of 11c5c60 shows.

To remove something on purpose, name it in CHANGELOG.md as the failure does, in backticks under a heading "Removed".
"""

import json
import re
import runpy
import sys
import urllib.request

import click
import pytest

import twinspark as api
from released.command_line import shown_commands
from released.commits import unpack
from released.pages import Manual, first_column, spans
from released.python_names import shown_python
from released.settings import shown_settings
from support.commands import ROOT, twinspark, twinspark_json, write_job
from support.mariadb import free_port
from support.payments import pay
from support.servers import eventually
from twinspark.cli import main
from twinspark.cli.jobs import load_job
from twinspark.config.connections import KafkaConnection
from twinspark.model.sink import Writer
from twinspark.run.result import Result


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    return Manual(unpack("11c5c60", tmp_path_factory.mktemp("manual")))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def removals_in(changelog):
    sections = re.findall(r"^#+ Removed\b.*?\n(.*?)(?=^#|\Z)", changelog, re.DOTALL | re.MULTILINE)
    return set(spans("".join(sections)))


def excused():
    changelog = ROOT / "CHANGELOG.md"
    return removals_in(changelog.read_text()) if changelog.exists() else set()


def broken(shown):
    return sorted({name for name, is_there in shown if not is_there} - excused())


def command(name):
    return main.get_command(None, name)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("find", "least", "some"),
    [
        (shown_commands, 400, ["twinspark stack up", "twinspark tail -f", "twinspark load --date-order dmy"]),
        (shown_settings, 70, ["kafka.ca_file", "TWINSPARK_WAREHOUSE_JDBC_PASSWORD", "spark.twinspark.kafka."]),
        (
            shown_python,
            400,
            [
                *("load.load_file().types", "try_steps().rejects[].reason", "audit().agrees", "status().running"),
                *("Stream().counts.read", "aggregate().frame", "connectors.Writer.output.key", "run_stream(rebuild=)"),
                *("samples.PAYMENT_SCHEMA", "steps.lookup(missing='reject')", "connectors.Writer.delete(rows)"),
                "Settings(kafka=)",
            ],
        ),
    ],
    ids=["commands", "settings", "python"],
)
def test_main_has_what_the_manual_shows(manual, find, least, some):
    shown = list(find(manual))

    assert broken(shown) == []
    names = {name for name, _ in shown}
    assert len(names) >= least and names >= set(some), "the manual is no longer read in full"


@pytest.mark.quick
def test_the_jobs_still_define_their_pipelines(manual, monkeypatch):
    monkeypatch.syspath_prepend(manual.folder / "jobs")
    monkeypatch.delitem(sys.modules, "payments", raising=False)  # one job imports another
    jobs = [job for job in manual.folder.glob("jobs/*.py") if f"jobs/{job.name}" not in excused()]

    pipelines = [runpy.run_path(str(job))["pipeline"] for job in jobs]

    sys.modules.pop("payments", None)
    assert pipelines and all(isinstance(each, api.Pipeline) and each.sinks for each in pipelines)


def without(command, option):
    return [each for each in command.params if option not in each.opts]


BREAKS = {
    "twinspark audit": lambda patch: patch.setattr("twinspark.cli._COMMANDS", ["batch"]),
    "twinspark batch --adopt": lambda patch: patch.setattr(
        command("batch"), "params", without(command("batch"), "--adopt")
    ),
    "twinspark topics --format csv": lambda patch: patch.setattr(
        command("topics"),
        "params",
        [*without(command("topics"), "--format"), click.Option(["--format"], type=click.Choice(["table", "json"]))],
    ),
    "twinspark audit expenses.py": lambda patch: patch.setattr(
        command("audit"), "params", [*command("audit").params, click.Option(["--new"], required=True)]
    ),
    "kafka.tls": lambda patch: patch.setattr(KafkaConnection, "__pydantic_fields__", {}),
    "TWINSPARK_KAFKA_PASSWORD": lambda patch: patch.setattr(
        "twinspark.config.settings._variable", lambda *_: "TWINSPARK_OTHER"
    ),
    "samples.produce": lambda patch: patch.delattr("twinspark.samples.produce"),
    "twinspark.load": lambda patch: patch.setitem(sys.modules, "twinspark.load", None),
    "aggregate().to_pandas": lambda patch: patch.delattr(Result, "to_pandas"),
    "steps.cast(rounding=)": lambda patch: patch.setattr(api.steps, "cast", lambda types: None),
    "steps.cast(rounding=False)": lambda patch: patch.setattr(api.steps, "cast", lambda types, rounding=True: None),
    "steps.upper(_)": lambda patch: patch.setattr(api.steps, "upper", lambda *names, locale: None),
    "connectors.Writer.write(frame)": lambda patch: patch.setattr(Writer, "write", lambda self, frame, more: None),
    "class SqliteWriter(connectors.Writer)": lambda patch: patch.setattr(Writer, "__abstractmethods__", {"new"}),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_noticed(manual, monkeypatch, name):
    BREAKS[name](monkeypatch)

    shown = [each for find in (shown_commands, shown_settings, shown_python) for each in find(manual)]

    assert (name, False) in shown


@pytest.mark.quick
def test_only_a_removal_in_the_changelog_excuses_a_break():
    changelog = "## Next\nRun `a --b`.\n### Removed\n- `c --d`: use the other.\n- `e(f=)`\n### Changed\n- `g`\n"

    assert removals_in(changelog) == {"c --d", "e(f=)"}


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.usefixtures("spark")
def test_json_keys_metrics_and_exit_statuses(manual, servers, name, tmp_path):
    shown = []

    def has(what, printed, page, having, read=spans):
        """`printed` has the keys that the page's paragraph names."""
        keys = {each for each in read(manual.paragraph(page, having)) if re.fullmatch(r"[a-z_]+", each)}
        assert keys
        shown.extend((f"{what}: {key}", key in printed) for key in keys)

    (tmp_path / "p.csv").write_text("currency,amount\nEUR,1.50\n")
    servers.create_topic(name, retention_ms="86400000")
    total, sinks = "[steps.aggregate(by='currency', sum='amount')]", f"[JdbcTable('{name}')]"
    job = write_job(tmp_path, name=repr(name), live=f"Topic('{name}')", steps=total, sinks=sinks)

    loaded = twinspark_json("load", tmp_path / "p.csv", "--to", f"jdbc:{name}_loaded")
    has("twinspark load", loaded, "loading", "`--format json` adds")
    pay(servers, name, ("EUR", "1.50"))
    batch = twinspark_json("batch", job)
    assert batch["rows"] == [{"currency": "EUR", "sum_amount": "1.50"}]
    has("twinspark batch", batch, "pipelines", "prints one object")
    has("counts", batch["counts"], "pipelines", "| Count |", first_column)
    has("writes", batch["writes"][0], "guarantees", "| Rows | Meaning |", first_column)
    has("twinspark audit", twinspark_json("audit", job), "history-and-live", "With `--format json`")
    has("twinspark status", twinspark_json("status", job, status=1), "monitor", "| Field |", first_column)
    has("twinspark show", twinspark_json("show", f"jdbc:{name}")["rows"][0], "commands", "`_standing` says")

    twinspark("batch", job, "--no-such-flag", status=2)
    lines = json_lines(twinspark("stream", job, "--once", "--log-format", "json").stderr)
    lines += json_lines(twinspark("describe", f"{name}_absent", "--log-format", "json", status=1).stderr)
    has("--log-format json", {key for line in lines for key in line}, "monitor", "Messages go to stderr")

    table = first_column(manual.paragraph("monitor", "| Metric, after"))
    metrics = [re.fullmatch(r"(\w+)(?:\{(.*)\})?", each).groups("") for each in table]
    pay(servers, name, ("EUR", "1"))
    with api.Stream(load_job(str(job), None), metrics_port=(port := free_port())) as stream:
        eventually(lambda: stream.wait(0.1) or stream.counts.read)
        stream.query.processAllAvailable()
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            scraped = dict(re.findall(r"^twinspark_(\w+)\{(.*)\}", answer.read().decode(), re.MULTILINE))
    for metric, labels in metrics:
        has_labels = all(f"{each}=" in scraped.get(metric, "") for each in ["pipeline", *re.findall(r"\w+", labels)])
        shown.append((f"twinspark_{metric}", has_labels))

    assert broken(shown) == []
    assert len(shown) >= 40
