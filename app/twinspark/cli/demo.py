"""twinspark demo"""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.results import report
from twinspark.cli.tables import print_rows
from twinspark.config.home import BUILT
from twinspark.errors import DataError

if TYPE_CHECKING:
    from twinspark.config.settings import Settings

_PAYMENTS = 10_000
_NEXT_STEPS = """
The local servers are still up. Try next:
  {0} aggregate cc_payments --by currency --avg amount --count
  {0} sql "SELECT currency, amount FROM cc_payments LIMIT 5"
  {0} init my_job
To stop them:
  {0} stack down"""


@click.command("demo")
@options.output_format
def command(output_format: str) -> None:
    """Start the local servers, sum seeded payments by currency, and read the totals back from both sinks.

    \b
    Example:
      twinspark demo
    """
    from twinspark.cli.jobs import load_job
    from twinspark.config.connections import KafkaConnection
    from twinspark.config.settings import Settings
    from twinspark.connectors.kafka.client import Kafka
    from twinspark.run.batch.runner import run_batch
    from twinspark.spark.jars import connectors
    from twinspark.spark.java import find_java
    from twinspark.tools import samples, stack

    find_java("twinspark")
    with ThreadPoolExecutor() as pool:
        fetched = pool.submit(connectors().fetch)
        stack.up(["kafka", "registry", "cassandra"])
        fetched.result()
    settings = Settings(local_only=True)
    kafka = Kafka(settings.connection(KafkaConnection))
    if is_new := not kafka.exists("cc_payments") or not any(kafka.offsets("cc_payments").end.values()):
        say(f"Making {_PAYMENTS:,} payments in the topic cc_payments")
        samples.produce("cc_payments", samples.PAYMENT_SCHEMA, samples.payments(_PAYMENTS), settings)

    say("Summing them by currency (jobs/payments.py)")
    # The totals of a topic that was deleted are meant to go.
    anew: dict[str, Any] = {"since": "1970-01-01", "allow_partial": True, "prune": True} if is_new else {}
    result = run_batch(load_job(str(BUILT / "payments.py"), settings), settings=settings, full=True, **anew)
    report(result)
    in_kafka, in_cassandra = _read_kafka(settings), _read_cassandra(settings)
    rows = [
        (currency, total, in_kafka.get(currency), in_cassandra.get(currency)) for currency, total in result.tuples()
    ]
    print_rows(
        ["currency", "agg_amount", "in_kafka", "in_cassandra"], rows, output_format, counts=result.counts.as_dict()
    )
    if any(len(set(totals)) > 1 for _, *totals in rows):
        raise DataError("a sink holds other totals. Something else may be writing to it.")
    say(_NEXT_STEPS.format("twinspark" if shutil.which("twinspark") else sys.argv[0]))


def _read_kafka(settings: "Settings") -> dict[str, Any]:
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    from twinspark.config.connections import KafkaConnection, RegistryConnection
    from twinspark.connectors.kafka.client import Kafka

    kafka = Kafka(settings.connection(KafkaConnection))
    decode = AvroDeserializer(SchemaRegistryClient({"url": settings.connection(RegistryConnection).address}))
    offsets = kafka.offsets("aggregated_payments")
    records: list[Any] = [decode(m.value()) for m in kafka.consume("aggregated_payments", offsets.first, offsets.end)]
    return {record["currency"]: record["agg_amount"] for record in records}


def _read_cassandra(settings: "Settings") -> dict[str, Any]:
    from twinspark.config.connections import CassandraConnection
    from twinspark.connectors.cassandra.client import Cassandra

    with Cassandra(settings.connection(CassandraConnection)).session() as session:
        return dict(session.execute("SELECT currency, agg_amount FROM twinspark.aggregated_payments").all())
