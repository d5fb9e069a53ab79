"""The README's and the tutorial's commands, run as written, and their output as shown."""

import re
import runpy
import shlex
import subprocess

import click
import pytest

from support.commands import ROOT, twinspark
from support.payments import totals
from support.servers import eventually
from twinspark.cli import main


def follow(page):
    """Runs each `sh` block. A `text` block is what the command before it printed."""
    printed = None
    for kind, block in re.findall(r"```(sh|text)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if kind == "text":
            assert printed == block
            continue
        for command in re.findall(r"^cat >.*?^END$|^[^\n]+", block, re.DOTALL | re.MULTILINE):
            if command.startswith("cat >"):
                subprocess.run(["sh", "-c", command], check=True)
            elif not command.startswith("make test"):
                program, *arguments = shlex.split(command.replace("make demo", "twinspark demo"), comments=True)
                assert program == "twinspark"
                printed = twinspark(*arguments).stdout


@pytest.fixture
def new_user(servers, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored, after the jobs have added to it
    for topic in servers.topics() & {"cc_payments", "expenses"}:
        servers.admin.delete_topics([topic])[topic].result()
        eventually(lambda topic=topic: topic not in servers.topics())


@pytest.mark.usefixtures("new_user")
def test_the_readme_and_the_starter_jobs_own_test():
    follow("README.md")

    runpy.run_path("my_job/test_job.py")["test_payments_are_cleansed_and_summed_by_day"]()
    assert "exists already" in twinspark("init", "my_job", status=1).stderr
    assert twinspark("demo").stdout in (ROOT / "README.md").read_text()  # a second run doubles nothing


@pytest.mark.usefixtures("new_user")
@pytest.mark.slow
def test_the_tutorial(servers):
    follow("docs/tutorial.md")

    assert totals(servers.cql("SELECT * FROM tutorial.expenses"), total="total") == {"EUR": 20, "USD": 30}


@pytest.mark.quick
def test_every_commands_help_has_an_example():
    commands = [[name] for name in main.list_commands(click.Context(main))]
    for command in [[], *commands, ["stack", "up"], ["stack", "status"], ["stack", "down"]]:
        assert re.search(rf"Examples?:\n.*twinspark {' '.join(command)}", twinspark(*command, "--help").stdout)


@pytest.mark.quick
def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
