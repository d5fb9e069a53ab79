"""The manual's examples, run as written, and their output as shown."""

import re
import runpy
import shlex
from collections import Counter
from decimal import Decimal

import click
import pytest

from support.commands import ROOT, twinspark
from support.manual import Reader, blocks, has_rows, run_example, shows
from support.payments import decimal, record, totals
from support.servers import avro_body, eventually, framed
from twinspark import Settings
from twinspark.cli import main

PAGES = [page.relative_to(ROOT) for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
AFTER_THE_TUTORIAL = ["correct-a-day", "change-a-pipeline", "rejects", "monitor"]
BY_THEMSELVES = ["how-to/python", "how-to/join-rates", "how-to/read-debezium"]
BY_THEMSELVES += ["reference/loading", "reference/files", "reference/pipelines"]


@pytest.fixture
def reader(servers, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored, after the jobs have added to it
    of_the_pages = ("cc_payments", "payments.", "daily_payments.", "expenses")  # with their baselines and rejects
    for topic in (each for each in servers.topics() if each.startswith(of_the_pages)):
        servers.admin.delete_topics([topic])[topic].result()
        eventually(lambda topic=topic: topic not in servers.topics())
    with Reader() as following:
        yield following


def test_the_readme_and_the_starter_jobs_own_test(servers, reader):
    reader.follow("README.md")
    twinspark("batch", "example.py")  # the page's pipeline, into the sinks that the demo has made

    [(_, table)] = blocks("README.md", "text")
    shown = {currency: Decimal(total) for currency, total, *_ in map(str.split, table.splitlines()[2:])}
    served = servers.cql("SELECT * FROM twinspark.aggregated_payments")
    assert shown and totals(served, total="agg_amount") == shown
    runpy.run_path("my_job/test_job.py")["test_payments_are_cleansed_and_summed_by_day"]()
    assert "exists already" in twinspark("init", "my_job", status=1).stderr
    assert twinspark("demo").stdout == table  # a second run doubles nothing


@pytest.mark.slow
def test_the_tutorial_and_the_pages_that_go_on_from_it(servers, reader):
    reader.follow("docs/tutorial.md")
    for page in AFTER_THE_TUTORIAL:
        reader.follow(f"docs/how-to/{page}.md")
    reader.stop_stream()

    served = {
        (row["currency"], row["window_start"].day): row["total"]
        for row in servers.cql("SELECT * FROM tutorial.expenses")
    }
    assert served == {("EUR", 1): 10, ("EUR", 2): 5, ("EUR", 3): 7, ("EUR", 5): 10, ("USD", 1): 20, ("USD", 5): 4}


@pytest.mark.slow
def test_the_other_pages(servers, reader):
    twinspark("demo")
    row, key = record("Value", id="int", currency="string", amount=decimal(9, 2)), record("Key", id="int")
    change = record("Envelope", before=["null", row], after=["null", "Value"], op="string")
    for number, amount in [(1, 5), (2, 7), (1, 6)]:
        after = {"id": number, "currency": "EUR", "amount": Decimal(amount)}
        own_key = framed(servers.register("shop.public.orders-key", key), avro_body(key, after))
        servers.produce("shop.public.orders", change, [{"before": None, "after": after, "op": "u"}], key=own_key)
    servers.sql("CREATE TABLE IF NOT EXISTS merchants AS SELECT 1 AS id, 'DE' AS country")
    servers.produce("refunds", record("refund", currency="string", amount=decimal(9, 2)), [])

    for page in BY_THEMSELVES:
        reader.follow(f"docs/{page}.md")
    statements = [line for _, block in blocks("docs/reference/sql.md", "sql") for line in block.splitlines()]
    assert statements
    for statement in statements:
        run_example("sql", statement)

    paid = Counter()
    for each in servers.records("cc_payments"):
        paid[each["currency"]] += each["amount"]
    assert paid and totals(servers.sql("SELECT * FROM by_currency")) == paid
    assert servers.sql("SELECT count(*) FROM some_payments") == [{"count": 100}]
    assert [(row["id"], row["amount"]) for row in servers.sql("SELECT * FROM orders_copy ORDER BY id")] == [
        (1, 6),
        (2, 7),
    ]


@pytest.mark.quick
def test_no_page_with_an_example_is_left_out():
    followed = {"README", "docs/tutorial", *(f"docs/how-to/{page}" for page in AFTER_THE_TUTORIAL)}
    followed |= {f"docs/{page}" for page in BY_THEMSELVES}
    # tests/connectors/test_own_connector.py runs the first. The others quote a line of a test, and of a step.
    followed |= {"docs/how-to/own-connector", "docs/reference/dialects", "docs/architecture"}

    assert {str(page.with_suffix("")) for page in PAGES if blocks(page, "sh", "python", "text")} == followed
    assert [page.name for page in PAGES if blocks(page, "sql")] == ["sql.md"]


@pytest.mark.quick
def test_every_example_is_of_a_kind_that_is_checked():
    for page in PAGES:
        fences = re.findall(r"^\s*```", (ROOT / page).read_text(), re.MULTILINE)
        examples = blocks(page, "sh", "python", "text", "sql", "toml", "console")
        diagrams = [block for _, block in blocks(page, "") if "─" in block]

        assert len(fences) == 2 * len(examples + diagrams), page
        assert all(block.strip() for _, block in examples), page


@pytest.mark.quick
@pytest.mark.parametrize("expected", ["", "...\n", "...\n---  --\n...\n"])
def test_a_page_that_shows_no_text_is_refused(expected):
    with pytest.raises(AssertionError, match="shows no text"):
        shows(expected, "")


@pytest.mark.quick
@pytest.mark.parametrize("printed", ["", "\n", "a  b\n-  -\n", "a,b\n", '{"rows": []}', "{}"])
def test_output_without_rows_passes_for_nothing(printed):
    assert not has_rows(printed) and not shows("...\n1  2\n...", printed)


@pytest.mark.quick
def test_an_example_that_prints_no_row_fails(servers, name):
    servers.sql(f"CREATE TABLE {name} (n int)")

    with pytest.raises(AssertionError, match="printed too little"):
        run_example("show", f"jdbc:{name}")


@pytest.mark.quick
def test_commands_for_a_cluster_have_only_real_options():
    lines = (line for page in PAGES for _, block in blocks(page, "console") for line in block.splitlines())
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("twinspark ")]

    assert len(commands) > 20
    for name, *arguments in commands:
        known = twinspark(name, "--help").stdout + (twinspark("stream", "--help").stdout if name == "submit" else "")
        known += twinspark(name, arguments[0], "--help").stdout if name == "stack" else ""
        options = re.findall(r"(?<!\S)--?[\w-]+", known)
        assert options and [word for word in arguments if word.startswith("-") and word not in options] == []


@pytest.mark.quick
def test_settings_files_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secrets").mkdir()
    for file in ("secrets/kafka", "ca.pem"):
        (tmp_path / file).write_text("x")
    examples = [block for page in PAGES for _, block in blocks(page, "toml")]
    assert examples
    for block in examples:
        for variable in re.findall(r"env:(\w+)", block):
            monkeypatch.setenv(variable, "a-value-from-outside")
        (tmp_path / "twinspark.toml").write_text(block)
        settings = Settings(config="twinspark.toml", registry="https://registry.example.com")

        assert settings.all_connections() and "${" not in str(settings.spark_settings())


@pytest.mark.quick
def test_the_generated_reference_is_up_to_date():
    pages = runpy.run_path(str(ROOT / "scripts" / "reference.py"))["pages"]()

    assert {page.stem for page in pages} >= {"commands", "steps", "settings"}
    assert [page.name for page, content in pages.items() if page.read_text() != content] == [], "run: make docs"


@pytest.mark.quick
def test_every_commands_help_has_an_example():
    commands = [[name] for name in main.list_commands(click.Context(main))]
    for command in [[], *commands, ["stack", "up"], ["stack", "status"], ["stack", "down"]]:
        assert re.search(rf"Examples?:\n.*twinspark {' '.join(command)}", twinspark(*command, "--help").stdout)


@pytest.mark.quick
def test_links_between_pages_lead_somewhere():
    links = {page: re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", (ROOT / page).read_text()) for page in PAGES}

    assert sum(map(len, links.values())) > 50
    for page, its_links in links.items():
        for file, anchor in its_links:
            target = ROOT / page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page.name
