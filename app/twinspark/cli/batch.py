"""twinspark batch"""

from typing import Any

import click

from twinspark.cli import options
from twinspark.cli.results import outcome_of, print_result


@click.command("batch")
@options.job_file
@click.option("--from-live", is_flag=True, help="Read the live topic instead of the history.")
@click.option("--since", metavar="TIME", help="Write only the windows or rows from this event time on (ISO 8601).")
@click.option("--until", metavar="TIME", help="Up to, and not including, this event time.")
@click.option("--time", metavar="COL", help="The column of event time, where no step names one.")
@click.option("--full", is_flag=True, help="Read all that the sources have, and not only what has changed.")
@options.pruning
@options.same_logic
@options.max_rejects
@options.writing
@options.output_format
@options.engine
def command(job: str, output_format: str, **run_options: Any) -> None:
    """Run a pipeline as a batch over its history, or else its topic, and write the result to its sinks.

    \b
    Example:
      twinspark batch jobs/payments.py
      twinspark batch daily.py --since 2026-03-01 --until 2026-03-02
    """
    from twinspark.cli.jobs import load_job
    from twinspark.run.batch.runner import run_batch
    from twinspark.run.result import SHOWN_ROWS

    result = outcome_of(lambda: run_batch(load_job(job, run_options["settings"]), **run_options))
    print_result(result, output_format, SHOWN_ROWS, run_options["dry_run"])
    result.unless_incomplete()
