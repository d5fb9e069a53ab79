"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from twinspark.cli.reporting import stderr

Command = Callable[..., Any]
SINKS = "Write to kafka:TOPIC, cassandra:KS.TABLE, jdbc:TABLE, files:PATH or table:NAME."


def combine(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def _set_log_format(context: click.Context, parameter: click.Parameter, chosen: str | None) -> None:
    if chosen:
        stderr.is_json = chosen == "json"


def connections(command: Command) -> Command:
    """Adds the connection options, and passes them on as `settings`."""

    @click.option("--kafka", metavar="HOST:PORT", help="Kafka's brokers. [default: the local stack]")
    @click.option("--registry", metavar="URL", help="The schema registry.")
    @click.option("--cassandra", metavar="HOST:PORT", help="Cassandra's contact points.")
    @click.option("--jdbc", metavar="URL", help="A database's JDBC URL.")
    @click.option("--config", type=click.Path(exists=True, dir_okay=False), help="Settings. [default: twinspark.toml]")
    @click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        expose_value=False,
        callback=_set_log_format,
        help="Of the messages on stderr. [default: TWINSPARK_LOG_FORMAT, or text]",
    )
    @functools.wraps(command)
    def with_settings(**options: Any) -> Any:
        from twinspark.config.settings import Settings

        given = {name: options.pop(name) for name in ("kafka", "registry", "cassandra", "jdbc", "config")}
        return command(settings=Settings(**given, conf=options.pop("conf", {})), **options)

    return with_settings


output_format = click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table", help="How to print."
)
dry_run = click.option("--dry-run", is_flag=True, help="Check everything, print what would be created, write nothing.")
evolve_schema = click.option(
    "--evolve-schema", is_flag=True, help="Register a new schema version for columns that the topic's schema lacks."
)


def _parse_conf(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write KEY=VALUE, such as spark.driver.memory=4g")
    return dict(pair.split("=", 1) for pair in pairs)


# `connections`, for a command that starts Spark.
engine = combine(
    connections,
    click.option("--conf", multiple=True, metavar="KEY=VALUE", callback=_parse_conf, help="A Spark setting."),
)
changes = combine(
    click.option(
        "--envelope",
        type=click.Choice(["connect", "debezium", "none"]),
        help="Take this off each record of a topic. With none, a change log's records are read as they are.",
    ),
    click.option("--latest", is_flag=True, help="Only each key's last record counts, and a tombstone deletes it."),
)
max_rejects = click.option(
    "--max-rejects",
    metavar="N|P%",
    help="Fail past this many rejects, or this share of records or amounts. [default: 1% for a run that writes]",
)
allow_partial = click.option(
    "--allow-partial", is_flag=True, help="Go on although the sources lack records, as after retention."
)
pruning = combine(
    click.option(
        "--prune", is_flag=True, help="Remove stale rows even if they are most of a sink, or the source is empty."
    ),
    click.option("--adopt", is_flag=True, help="All of a sink's rows are this pipeline's, whoever wrote them."),
)
writing = combine(dry_run, evolve_schema, allow_partial)
same_logic = click.option(
    "--same-logic",
    is_flag=True,
    help="Go on although code or values that the steps import have changed, as no result has.",
)
streaming = combine(
    click.option("--once", is_flag=True, help="Take what is new since the checkpoint, and stop."),
    click.option("--start", metavar="earliest|latest|TIME", help="Where a new stream begins. [default: earliest]"),
    click.option("--checkpoint", metavar="URL", help="A folder or Hadoop URL. [default: in TWINSPARK_HOME]"),
    click.option("--rebuild", is_flag=True, help="Discard the checkpoint, and start from history and topic."),
    click.option("--skip-lost", is_flag=True, help="Go on past records that were deleted before they were read."),
    same_logic,
)


class _Job(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # Under spark-submit the job file is already running, and hands over its pipeline.
        return ctx.obj if ctx and ctx.obj else super().convert(value, param, ctx)


job_file = click.argument("job", type=_Job(exists=True, dir_okay=False), metavar="JOB.py")
