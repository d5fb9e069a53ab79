"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]


def combine(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def connections(command: Command) -> Command:
    """Adds the connection options, and passes them on as `settings`."""

    @click.option("--kafka", metavar="HOST:PORT", help="Kafka's brokers. [default: the local stack]")
    @click.option("--registry", metavar="URL", help="The schema registry.")
    @click.option("--cassandra", metavar="HOST:PORT", help="Cassandra's contact points.")
    @click.option("--jdbc", metavar="URL", help="A database's JDBC URL.")
    @click.option("--config", type=click.Path(exists=True, dir_okay=False), help="Settings. [default: twinspark.toml]")
    @functools.wraps(command)
    def with_settings(**options: Any) -> Any:
        from twinspark.settings import Settings

        given = {name: options.pop(name) for name in ("kafka", "registry", "cassandra", "jdbc", "config")}
        return command(settings=Settings(**given), **options)

    return with_settings


output_format = click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table", help="How to print."
)
dry_run = click.option("--dry-run", is_flag=True, help="Check everything, print what would be created, write nothing.")
evolve_schema = click.option(
    "--evolve-schema", is_flag=True, help="Register a new schema version for columns that the topic's schema lacks."
)
