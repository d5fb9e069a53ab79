"""twinspark load"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.config.masking import mask
from twinspark.display.text import plural

if TYPE_CHECKING:
    from twinspark.config.settings import Settings
    from twinspark.tools.load import LoadResult


@click.command("load")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--to", required=True, metavar="TARGET", help="kafka:TOPIC or jdbc:TABLE.")
@click.option("--schema", metavar="X.avsc", help="An Avro schema that gives the types. [default: from the values]")
@click.option("--key", metavar="COL", help="The column that is each Kafka record's key. [default: no key]")
@options.dry_run
@options.evolve_schema
@click.option("--text", metavar="COL", multiple=True, help="Keep a column as text. Repeatable.")
@click.option("--null", metavar="TEXT", multiple=True, help="A value that means no value, such as n/a. Repeatable.")
@click.option("--unit", metavar="TEXT", multiple=True, help="A unit to drop from numbers, such as EUR. Repeatable.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Settles numbers such as 1.234.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Settles dates such as 01/02/2024.")
@click.option("--time-zone", metavar="ZONE", default="UTC", help="Of times with no offset. [default: UTC]")
@click.option("--encoding", metavar="NAME", help="Such as cp1251. [default: detected]")
@click.option("--separator", metavar="CHAR", help='Between the columns of a CSV file, or "tab". [default: detected]')
@click.option("--header-line", type=click.IntRange(min=1), metavar="N", help="The line with the column names.")
@click.option("--columns", metavar="A,B,C", help="The names of the columns, for a CSV file that lacks them.")
@click.option("--totals", type=click.Choice(["skip", "keep"]), help="What to do with rows that look like totals.")
@options.output_format
@options.connections
def command(file: Path, to: str, output_format: str, dry_run: bool, **arguments: Any) -> None:
    """Load a CSV, JSON Lines, Avro or Parquet file into a topic or a PostgreSQL table. It may be gzipped.

    Every row is checked before anything is written. The first rows are printed as they are stored.

    \b
    Example:
      twinspark load payments.csv --to kafka:payments --dry-run
      twinspark load readings.csv --to jdbc:readings --date-order dmy
    """
    from twinspark.tools.load import load_file

    result = load_file(file, to, dry_run=dry_run, **arguments)
    rows = [list(row.values()) for row in result.first_rows]
    print_rows(list(result.first_rows[0]), rows, output_format, counts=result.counts, types=result.types)
    say("Types: " + ", ".join(f"{name} {type_name}" for name, type_name in result.types.items()))
    for created in result.created:
        say(f"{'Would create' if dry_run else 'Created'} {created}")
    what = f"{plural(result.loaded, 'row')} into {result.target}{', after what it holds' if result.appended else ''}"
    if dry_run:
        say(f"Would load {what}. Nothing was written.\nNext: run the same command without --dry-run")
    else:
        say(f"Loaded {what}.\nNext: {_next_command(result, arguments['settings'])}")


def _next_command(result: "LoadResult", settings: "Settings") -> str:
    from twinspark.tools.load.columns import names_a_currency

    words = ["twinspark", "aggregate", str(result.target)]
    text_columns = [name for name, type_name in result.types.items() if type_name in ("string", "text", "enum")]
    amounts = [name for name, type_name in result.types.items() if type_name.startswith(("decimal", "numeric"))]
    # A sum across currencies would mean nothing, so one is suggested only beside a currency.
    currencies = [name for name in text_columns if names_a_currency(name)]
    words += ["--by", currencies[0], "--sum", amounts[0]] if currencies and amounts else ["--count"]
    for option in ("kafka", "registry", "jdbc", "config"):
        if given := getattr(settings, option):
            words += [f"--{option}", mask(str(given))]
    return shlex.join(words)
