"""twinspark aggregate"""

import re
from typing import Any

import click

from twinspark.cli import options
from twinspark.cli.following import follow
from twinspark.cli.results import outcome_of, print_result
from twinspark.connectors.targets import parse_source
from twinspark.errors import UsageError

_STREAM_ONLY = ("once", "start", "checkpoint", "rebuild", "skip_lost", "same_logic")
_RUN_OPTIONS = ("settings", "dry_run", "allow_partial", "evolve_schema", "max_rejects", "prune")


def _parse_percentiles(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, list[float]]:
    shares: dict[str, list[float]] = {}
    for pair in pairs:
        if not (found := re.fullmatch(r"(.+)[=:](0?\.\d+|0|1(\.0*)?)", pair)):
            raise click.BadParameter("write a column and a share from 0 to 1, such as amount=0.95")
        shares.setdefault(found[1], []).append(float(found[2]))
    return shares


@click.command("aggregate")
@click.argument("source")
@click.option("--by", multiple=True, metavar="COL", help="Group by a column, or a nested field a.b. Repeatable.")
@click.option("--sum", multiple=True, metavar="COL[:NAME]", help="Sum a column, as sum_COL or NAME. Repeatable.")
@click.option("--avg", multiple=True, metavar="COL[:NAME]", help="Its mean.")
@click.option("--min", multiple=True, metavar="COL[:NAME]", help="Its least value.")
@click.option("--max", multiple=True, metavar="COL[:NAME]", help="Its greatest value.")
@click.option("--count", is_flag=True, help="Count the records.")
@click.option("--count-distinct", multiple=True, metavar="COL[:NAME]", help="Count a column's different values.")
@click.option(
    "--percentile", multiple=True, metavar="COL[:NAME]=SHARE", callback=_parse_percentiles, help="Such as amount=0.95."
)
@click.option("--where", metavar="SQL", help='Keep the records that meet a condition, such as "amount > 0".')
@click.option("--since", metavar="TIME", help="From this Kafka timestamp on (ISO 8601; UTC unless it says).")
@click.option("--until", metavar="TIME", help="Up to, and not including, this Kafka timestamp.")
@click.option("--window", metavar="LENGTH", help='Group by windows of --time, such as "1 hour".')
@click.option("--time", metavar="COL", help="The column with each record's event time.")
@click.option("--time-zone", "zone", default="UTC", metavar="ZONE", help="The windows' time zone. [default: UTC]")
@click.option("--to", multiple=True, metavar="SINK", help=options.SINKS)
@click.option("--record", metavar="TYPE", help="The event type to read, in a topic that has several.")
@click.option("--schema", type=click.Path(exists=True, dir_okay=False), help="Read with this Avro schema (.avsc).")
@click.option("--stream", "live", is_flag=True, help="Keep the totals up to date.")
@click.option("--lateness", default="1 day", show_default=True, help="How late a record may be for its window.")
@click.option("--name", help="Names the checkpoint and the rejects topic. [default: the first sink's name]")
@options.changes
@options.streaming
@options.pruning
@options.max_rejects
@options.writing
@options.output_format
@options.engine
def command(source: str, record: str | None, schema: str | None, output_format: str, **given: Any) -> None:
    """Aggregate a TOPIC, jdbc:TABLE or files:PATH, print the result, and write it to each --to.

    \b
    Example:
      twinspark aggregate cc_payments --by currency --sum amount --to cassandra:twinspark.totals
    """
    stream_options = {name: given.pop(name) for name in _STREAM_ONLY}
    run_options = {name: given.pop(name) for name in _RUN_OPTIONS}
    if not given["live"] and (misplaced := [name for name, value in stream_options.items() if value]):
        raise UsageError(f"--{misplaced[0].replace('_', '-')} needs --stream.")
    if (adopt := given.pop("adopt")) and given["live"]:
        raise UsageError("--adopt is for a batch. Run it once without --stream.")
    parsed = parse_source(source, record=record, schema=schema)

    from twinspark.run.adhoc import aggregation
    from twinspark.run.batch.runner import run_batch
    from twinspark.tools.sql.warm import warm_session

    pipeline = aggregation(parsed, **given)
    if given["live"]:
        follow(pipeline, output_format, watch=True, **run_options, **stream_options)
        return
    with warm_session(run_options["settings"]) as spark:
        result = outcome_of(lambda: run_batch(pipeline, spark=spark, adopt=adopt, **run_options))
        print_result(result, output_format, dry_run=run_options["dry_run"])
        result.release()
    result.unless_incomplete()
