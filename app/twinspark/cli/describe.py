"""twinspark describe"""

from typing import TYPE_CHECKING

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.connectors.targets import open_browser
from twinspark.display.text import as_text

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@click.command("describe")
@click.argument("source")
@click.option("--record", metavar="TYPE", help="The event type to describe, in a topic that has several.")
@options.changes
@options.output_format
@options.connections
def command(
    source: str, record: str | None, envelope: str | None, latest: bool, output_format: str, settings: "Settings"
) -> None:
    """Show the columns of a TOPIC, jdbc:TABLE, cassandra:KEYSPACE.TABLE or files:PATH, without Spark.

    A topic's types are those that steps and SQL see. A table's are the database's own.

    \b
    Example:
      twinspark describe cc_payments
    """
    found = open_browser(source, settings, record=record, envelope=envelope, latest=latest or None).describe()
    print_rows(["column", "type"], found.columns.items(), output_format, **found.facts)
    say(", ".join(f"{name}: {as_text(value)}" for name, value in found.facts.items()))
