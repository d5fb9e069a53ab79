"""twinspark rejects"""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple, fields
from typing import TYPE_CHECKING, Any

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.connectors.kafka.topic import Topic
from twinspark.display.text import for_terminal
from twinspark.errors import UsageError, did_you_mean
from twinspark.model.counts import Reject

if TYPE_CHECKING:
    from twinspark.config.settings import Settings

_SHOWN_BYTES = 40
_SHOWN_ROWS = 20


@click.command("rejects")
@click.argument("name")
@click.option(
    "--limit", type=click.IntRange(1), help=f"List only the first so many. [default: {_SHOWN_ROWS} in a table]"
)
@click.option("--all", "lists_all", is_flag=True, help="List every one, in a table too.")
@options.output_format
@options.connections
def command(name: str, limit: int | None, lists_all: bool, output_format: str, settings: "Settings") -> None:
    """List a pipeline's rejected records, and count them by reason.

    NAME is the pipeline's name, its job file, or its rejects topic. Each record has its decoded fields where it could
    be decoded. JSON and CSV also have its whole key and value, in base64.

    \b
    Example:
      twinspark rejects payments
      twinspark rejects payments --all --format csv > rejects.csv
    """
    if limit and lists_all:
        raise UsageError("give --limit or --all, and not both.")
    from twinspark.cli.jobs import load_job
    from twinspark.config.connections import KafkaConnection, RegistryConnection
    from twinspark.connectors.kafka.client import Kafka
    from twinspark.connectors.kafka.formats.decoding import Decoder
    from twinspark.connectors.kafka.registry import Registry
    from twinspark.connectors.kafka.rejects_topic import is_rejects_topic, read_rejects, with_fields

    topics = [f"{name}.rejects", name]
    connections: list[str | None] = [None]
    if name.endswith(".py"):
        pipeline = load_job(name, settings)
        topics = [str(pipeline.named_rejects.topic)]
        # A reject stays on the cluster that its record came from.
        sources = (pipeline.history, pipeline.live)
        connections = [source.connection for source in sources if isinstance(source, Topic)] or connections
    opened = [(Kafka(settings.connection(KafkaConnection, each)), each) for each in connections]
    existing: list[str] = []
    found = []
    for kafka, connection in {pair[0].cluster_id(): pair for pair in opened}.values():
        existing += (there := kafka.topics())
        if topic := next((each for each in topics if each in there and is_rejects_topic(kafka, each)), None):
            has_registry = settings.has(RegistryConnection, connection)
            decoder = Decoder(Registry(settings.connection(RegistryConnection, connection)) if has_registry else None)
            found.append((kafka, topic, decoder))
    causes = Counter((each.step, each.cause) for kafka, topic, _ in found for each in read_rejects(kafka, topic))
    limit = limit or (_SHOWN_ROWS if output_format == "table" and not lists_all else None)
    decoded = itertools.chain(*(with_fields(read_rejects(kafka, topic), decoder) for kafka, topic, decoder in found))
    _print(itertools.islice(decoded, limit), causes, output_format)
    if limit and causes.total() > limit:
        say(f"({limit} of {causes.total():,} rejects; --all lists them all)")
    if causes:
        say("These are from all runs, so a record that has been mended since is still listed.")
    if not found:
        known = [each.removesuffix(".rejects") for each in existing if each.endswith(".rejects")]
        say(f'No rejects: there is no topic "{topics[0]}".{did_you_mean(name, known)}')


def _print(
    rejects: Iterable[tuple[Reject, dict[str, Any] | None]], causes: Counter[tuple[str, str]], output_format: str
) -> None:
    columns, by_count = [field.name for field in fields(Reject)], causes.most_common()
    if output_format != "table":
        reasons = [{"step": step, "reason": cause, "count": count} for (step, cause), count in by_count]
        print_rows(
            [*columns, "fields"], ((*astuple(each), found) for each, found in rejects), output_format, reasons=reasons
        )
    elif rows := [(*astuple(each)[:5], found or _preview(each.value)) for each, found in rejects]:
        print_rows([*columns[:5], "value"], rows, output_format)
    for (step, cause), count in by_count[:_SHOWN_ROWS]:
        say(f"{count:>9,}  {step}: {for_terminal(cause)}")


def _preview(value: bytes | None) -> str:
    return "" if value is None else repr(value[:_SHOWN_BYTES])[2:-1] + ("..." if value[_SHOWN_BYTES:] else "")
