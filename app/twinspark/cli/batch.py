"""twinspark batch"""

from typing import Any

import click

from twinspark.cli import options
from twinspark.cli.results import print_result


@click.command("batch")
@options.job_file
@click.option("--from-live", is_flag=True, help="Read the live topic instead of the history.")
@options.max_rejects
@options.writing
@options.output_format
@options.engine
def command(job: str, output_format: str, **run_options: Any) -> None:
    """Run a pipeline over its history.

    \b
    Example:
      twinspark batch jobs/payments.py
    """
    from twinspark.cli.jobs import load_job
    from twinspark.run.batch import run_batch
    from twinspark.run.result import SHOWN_ROWS

    result = run_batch(load_job(job, run_options["settings"]), **run_options)
    print_result(result, output_format, SHOWN_ROWS, run_options["dry_run"])
