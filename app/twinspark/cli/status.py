"""twinspark status"""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import click

from twinspark.backports import UTC
from twinspark.cli import options
from twinspark.cli.reporting import say
from twinspark.cli.tables import print_rows
from twinspark.display.text import duration_text, plain, plural

if TYPE_CHECKING:
    from twinspark.config.settings import Settings
    from twinspark.run.check.status import Status


@click.command("status")
@options.job_file
@click.option("--max-lag", default="5 minutes", show_default=True, help="How long a record may wait for the stream.")
@options.output_format
@options.connections
def command(job: str, max_lag: str, output_format: str, settings: "Settings") -> None:
    """Show whether a pipeline's stream is alive, and how far behind it is. Exits with 1 if it is not healthy.

    It works from any machine that reaches Kafka. A stream that was killed shows as dead within 20 seconds.

    \b
    Example:
      twinspark status jobs/payments.py
    """
    from twinspark.cli.jobs import load_job
    from twinspark.run.check.status import status

    found = status(load_job(job, settings), settings=settings, max_lag=max_lag)
    if output_format == "json":
        click.echo(json.dumps(plain({"healthy": found.healthy, **asdict(found)})))
    else:
        print_rows(["item", "state"], _lines(found).items(), output_format)
    say(
        "Healthy."
        if found.healthy
        else "\n".join(f"Not healthy: {problem.removesuffix('.')}." for problem in found.problems)
    )
    if found.counts.get("rejected"):
        say(f"To list the rejects: twinspark rejects {job}")
    sys.exit(0 if found.healthy else 1)


def _lines(found: "Status") -> dict[str, str]:
    batch, baseline, left = found.last_batch, found.baseline, found.retention_seconds_left
    waited = f", the oldest for {duration_text(timedelta(seconds=found.lag_seconds))}" if found.lag else ""
    lines = {
        "stream": "running" if found.running else "not running",
        "lag": f"{plural(found.lag, 'record')}{waited}",
        "last micro-batch": _when(found.last_micro_batch),
        "records in this run": _counts(found.counts),
        "last batch": "none",
        "baseline": "none",
        "retention": "no time limit known" if left is None else f"{duration_text(timedelta(seconds=left))} to spare",
    }
    if batch:
        lines["last batch"] = "; ".join(
            filter(None, [_when(batch["cut_at"]), batch["range"], _counts(batch["counts"])])
        )
    if baseline:
        remarks = ["lacks records"] * baseline["is_partial"] + ["made by other steps"] * (
            not baseline["has_these_steps"]
        )
        lines["baseline"] = "; ".join([_when(baseline["cut_at"]), *remarks])
    return lines


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC, {duration_text(datetime.now(UTC) - moment)} ago" if moment else "none"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"
