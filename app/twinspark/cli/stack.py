"""twinspark stack"""

import json
from collections.abc import Mapping
from typing import ClassVar

import click

from twinspark.cli import options
from twinspark.cli.groups import SuggestingGroup
from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.config.home import home, secret_file
from twinspark.tools import stack

_services = click.argument("services", nargs=-1, type=click.Choice(list(stack.SERVICES)), metavar="[SERVICE]...")


class _Actions(SuggestingGroup):
    synonyms: ClassVar[Mapping[str, str]] = {"start": "up", "stop": "down"}


@click.group("stack", cls=_Actions)
def command() -> None:
    """Run real Kafka, registry, Cassandra and PostgreSQL servers on this machine.

    \b
    Example:
      twinspark stack up
    """


@command.command()
@_services
def up(services: tuple[str, ...]) -> None:
    """Start the named services (kafka, registry, cassandra, postgres), or all.

    \b
    Example:
      twinspark stack up kafka registry
    """
    stack.up(services)
    say(f"Data is kept in {home()}\nTo stop the servers: twinspark stack down")


@command.command()
@options.output_format
def status(output_format: str) -> None:
    """Print the address of each service that is up.

    \b
    Example:
      twinspark stack status --format json
    """
    addresses = stack.status()
    if output_format == "json":
        click.echo(json.dumps(addresses))
    elif not addresses:
        say("No service is up. To start them: twinspark stack up")
    else:
        print_rows(["service", "address"], addresses.items(), output_format)
        if "jdbc" in addresses:
            say(f"PostgreSQL's password is in {secret_file('postgres')}")
        if "sql" in addresses:
            say(f"The password of `twinspark serve` is in {secret_file('sql')}")


@command.command()
@_services
def down(services: tuple[str, ...]) -> None:
    """Stop the named services, or all. Their data is kept.

    \b
    Example:
      twinspark stack down
    """
    stack.down(services)
    say("To start again, with the same data: twinspark stack up")
