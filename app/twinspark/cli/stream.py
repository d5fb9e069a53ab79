"""twinspark stream"""

from typing import Any

import click

from twinspark.cli import options
from twinspark.cli.following import follow


@click.command("stream")
@options.job_file
@options.streaming
@click.option("--prune", is_flag=True, help="With --rebuild: remove stale rows even if they are most of a sink.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), metavar="PORT", help="Serve Prometheus metrics on it.")
@click.option("--metrics-host", default="127.0.0.1", show_default=True, help="The address to serve them on.")
@options.max_rejects
@options.writing
@options.output_format
@options.engine
def command(job: str, output_format: str, **run_options: Any) -> None:
    """Run a pipeline over its live topic, from where it last stopped.

    \b
    Example:
      twinspark stream jobs/payments.py
    """
    from twinspark.cli.jobs import load_job

    pipeline = load_job(job, run_options["settings"])
    follow(pipeline, output_format, watch=not pipeline.sinks, **run_options)
