"""twinspark tail"""

import itertools
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from twinspark.cli import options
from twinspark.cli.tables import print_rows
from twinspark.connectors.kafka.topic import Topic
from twinspark.display.tables import print_as_they_come

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@click.command("tail")
@click.argument("topic")
@click.option("-n", "--limit", type=click.IntRange(0), default=10, show_default=True, help="How many records.")
@click.option("-f", "--follow", is_flag=True, help="Go on with new records until Ctrl-C. JSON is then one on a line.")
@options.output_format
@options.connections
def command(topic: str, limit: int, follow: bool, output_format: str, settings: "Settings") -> None:
    """Show a topic's last records, decoded, without Spark. Bytes that cannot be decoded show as 0x....

    Values are as their producer wrote them. To see Kafka Connect's and Debezium's dates and times as such, use `sql`.

    \b
    Example:
      twinspark tail cc_payments -n 5
    """
    from twinspark.connectors.kafka.browser import Record, TopicBrowser

    browser = TopicBrowser(Topic(topic.removeprefix("kafka:")), settings)
    if not follow:
        print_rows(Record._fields, browser.last_records(limit), output_format)
        return
    with suppress(KeyboardInterrupt):
        records = itertools.chain(browser.last_records(limit), browser.new_records())
        print_as_they_come(Record._fields, records, output_format)
