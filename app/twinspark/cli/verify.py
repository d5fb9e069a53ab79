"""twinspark verify"""

import sys
from typing import Any

import click

from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.results import say_counts
from twinspark.cli.tables import print_rows


@click.command("verify")
@options.job_file
@click.option("--micro-batches", type=click.IntRange(1, 100), default=4, show_default=True, help="About how many cuts.")
@click.option("--real-lateness", is_flag=True, help="Keep the pipeline's lateness, to show what it would lose.")
@click.option("--checkpoint", metavar="URL", help="On a cluster, a shared folder for the stream's state.")
@options.output_format
@options.engine
def command(job: str, output_format: str, **run_options: Any) -> None:
    """Run a pipeline as a batch and as a stream over the same records, and compare. Writes to no sink.

    \b
    Example:
      twinspark verify jobs/payments.py
    """
    from twinspark.cli.jobs import load_job
    from twinspark.run.check.verify import verify

    outcome = verify(load_job(job, run_options["settings"]), **run_options)
    if output_format != "table" or not outcome.agrees:
        summary = {"counts": outcome.counts.as_dict(), "stream_counts": outcome.stream_counts.as_dict()}
        print_rows(outcome.columns, outcome.differences, output_format, **summary, differences=outcome.difference_count)
    say_counts(outcome.counts, "Batch")
    say_counts(outcome.stream_counts, "Stream")
    say(str(outcome))
    sys.exit(0 if outcome.agrees else 1)
