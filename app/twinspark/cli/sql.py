"""twinspark sql"""

import sys
from typing import Any

import click

from twinspark.cli import options
from twinspark.cli.results import outcome_of, print_plan, report_rejects_and_writes, say_counts, writes_of
from twinspark.cli.tables import print_rows


@click.command("sql")
@click.argument("statement", metavar='"QUERY"')
@click.option("--to", multiple=True, metavar="SINK", help=options.SINKS)
@click.option("--key", multiple=True, metavar="COL", help="The sinks' key. [default: the GROUP BY columns]")
@options.changes
@options.max_rejects
@options.writing
@options.output_format
@options.engine
def command(statement: str, output_format: str, **run_options: Any) -> None:
    """Run Spark SQL: SELECT, INSERT INTO, SHOW TABLES or DESCRIBE. A QUERY of - is read from stdin.

    Each topic is a table. So are `jdbc:TABLE` and `files:PATH`, in backticks. --envelope and --latest are for every
    topic, and `orders?envelope=debezium` or `rates?latest` for one.

    \b
    Example:
      twinspark sql "SELECT currency, sum(amount) FROM cc_payments GROUP BY currency"
    """
    from twinspark.tools.sql.query import run_sql
    from twinspark.tools.sql.warm import warm_session

    with warm_session(run_options["settings"]) as spark:
        text = sys.stdin.read() if statement == "-" else statement
        result = outcome_of(lambda: run_sql(text, spark=spark, **run_options))
        if run_options["dry_run"]:
            print_plan(result.planned, output_format)
            return
        # Records are counted only where some could not be decoded.
        counts = {"counts": result.counts.as_dict()} if result.counts.rejected else {}
        print_rows(result.columns, result.tuples(), output_format, **counts, **writes_of(result))
        if counts:
            say_counts(result.counts)
        report_rejects_and_writes(result)
        result.release()
    result.unless_incomplete()
