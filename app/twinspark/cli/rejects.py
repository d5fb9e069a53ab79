"""twinspark rejects"""

import itertools
from dataclasses import astuple, fields
from typing import TYPE_CHECKING

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.connectors.kafka.topic import Topic
from twinspark.errors import did_you_mean

if TYPE_CHECKING:
    from twinspark.config.settings import Settings

_SHOWN_BYTES = 40


@click.command("rejects")
@click.argument("name")
@click.option("--limit", type=click.IntRange(1), help="List only the first so many.")
@options.output_format
@options.connections
def command(name: str, limit: int | None, output_format: str, settings: "Settings") -> None:
    """List a pipeline's rejected records. NAME is the pipeline's name, its job file, or its rejects topic.

    JSON and CSV have each record's whole key and value, in base64.

    \b
    Example:
      twinspark rejects payments
    """
    from twinspark.cli.jobs import load_job
    from twinspark.config.connections import KafkaConnection
    from twinspark.connectors.kafka.client import Kafka
    from twinspark.connectors.kafka.rejects_topic import is_rejects_topic, read_rejects
    from twinspark.model.counts import Reject

    topics = [f"{name}.rejects", name]
    connections: list[str | None] = [None]
    if name.endswith(".py"):
        pipeline = load_job(name, settings)
        topics = [str(pipeline.named_rejects.topic)]
        # A reject stays on the cluster that its record came from.
        sources = (pipeline.history, pipeline.live)
        connections = [source.connection for source in sources if isinstance(source, Topic)] or connections
    opened = [Kafka(settings.connection(KafkaConnection, connection)) for connection in connections]
    clusters = {kafka.cluster_id(): kafka for kafka in opened}
    existing: list[str] = []
    found = []
    for kafka in clusters.values():
        existing += (there := kafka.topics())
        if topic := next((each for each in topics if each in there and is_rejects_topic(kafka, each)), None):
            found.append(read_rejects(kafka, topic))
    rejects = itertools.islice(itertools.chain(*found), limit)
    columns = [field.name for field in fields(Reject)]
    if output_format != "table":
        print_rows(columns, map(astuple, rejects), output_format)
    elif rows := [(*astuple(reject)[:5], _preview(reject.value)) for reject in rejects]:
        print_rows([*columns[:5], "value"], rows, output_format)
    if not found:
        known = [each.removesuffix(".rejects") for each in existing if each.endswith(".rejects")]
        say(f'No rejects: there is no topic "{topics[0]}".{did_you_mean(name, known)}')


def _preview(value: bytes | None) -> str:
    return "" if value is None else repr(value[:_SHOWN_BYTES])[2:-1] + ("..." if value[_SHOWN_BYTES:] else "")
