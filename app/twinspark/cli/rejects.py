"""twinspark rejects"""

import itertools
from dataclasses import astuple, fields
from typing import TYPE_CHECKING

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.errors import did_you_mean
from twinspark.pipeline import Topic

if TYPE_CHECKING:
    from twinspark.settings import Settings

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
    from twinspark.clients.kafka import Kafka
    from twinspark.clients.rejects import Reject, is_rejects_topic, read_rejects
    from twinspark.settings import KafkaConnection

    topics, connection = [f"{name}.rejects", name], None
    if name.endswith(".py"):
        pipeline = load_job(name, settings)
        source = pipeline.live or pipeline.batch_source
        topics, connection = (
            [str(pipeline.named_rejects.topic)],
            source.connection if isinstance(source, Topic) else None,
        )
    kafka = Kafka(settings.connection(KafkaConnection, connection))
    existing = kafka.topics()
    topic = next((topic for topic in topics if topic in existing and is_rejects_topic(kafka, topic)), None)
    rejects = itertools.islice(read_rejects(kafka, topic) if topic else [], limit)
    columns = [field.name for field in fields(Reject)]
    if output_format != "table":
        print_rows(columns, map(astuple, rejects), output_format)
    elif rows := [(*astuple(reject)[:5], _preview(reject.value)) for reject in rejects]:
        print_rows([*columns[:5], "value"], rows, output_format)
    if topic is None:
        known = [each.removesuffix(".rejects") for each in existing if each.endswith(".rejects")]
        say(f'No rejects: there is no topic "{topics[0]}".{did_you_mean(name, known)}')


def _preview(value: bytes | None) -> str:
    return "" if value is None else repr(value[:_SHOWN_BYTES])[2:-1] + ("..." if value[_SHOWN_BYTES:] else "")
