"""twinspark audit"""

import sys
from typing import Any

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.results import say_counts
from twinspark.cli.tables import print_rows


@click.command("audit")
@options.job_file
@click.option("--since", metavar="TIME", help="Judge only the windows or rows from this event time on (ISO 8601).")
@click.option("--until", metavar="TIME", help="Up to, and not including, this event time.")
@click.option("--time", metavar="COL", help="The column of event time, where no step names one.")
@options.allow_partial
@options.output_format
@options.engine
def command(job: str, output_format: str, **run_options: Any) -> None:
    """Recompute a pipeline from its history and topic, and compare with what each sink serves. Writes nothing.

    \b
    Example:
      twinspark audit jobs/payments.py
    """
    from twinspark.cli.jobs import load_job
    from twinspark.run.check.audit import COLUMNS, audit
    from twinspark.run.result import SHOWN_ROWS

    pipeline = load_job(job, run_options["settings"])
    outcome = audit(pipeline, **run_options)
    shown = outcome.differences[: SHOWN_ROWS if output_format == "table" else None]
    if output_format != "table" or shown:
        fields = "agrees", "compared", "unjudged", "history_lacks", "counted_from_topic"
        summary = {name: getattr(outcome, name) for name in fields}
        summary |= {"differences": outcome.difference_counts.total(), "counts": outcome.counts.as_dict()}
        print_rows(COLUMNS, (list(vars(each).values()) for each in shown), output_format, **summary)
    if len(shown) < len(outcome.differences):
        say(f"({len(shown)} of {outcome.difference_counts.total():,} differences; --format csv prints up to 100,000)")
    say_counts(outcome.counts)
    say(str(outcome))
    if outcome.differences:
        say("To mend them, run the job's batch.")
    sys.exit(0 if outcome.agrees else 1)
