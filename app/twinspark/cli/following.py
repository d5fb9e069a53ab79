"""Follows a stream in a terminal until it ends or is told to stop."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from twinspark.backports import UTC
from twinspark.cli.reporting import clear_progress, is_interactive, say, show_progress, stderr
from twinspark.cli.results import print_result, report
from twinspark.errors import IncompleteError

if TYPE_CHECKING:
    from twinspark.model.pipeline import Pipeline
    from twinspark.run.stream.progress import Progress

_REFRESH_SECONDS = 1
_HEARTBEAT_SECONDS = 10


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, instead of letting them end the process or cancel Spark's jobs."""
    requests: list[int] = []
    signals = (signal.SIGINT, signal.SIGTERM)
    previous = [signal.signal(number, lambda received, _: requests.append(received)) for number in signals]
    try:
        yield requests
    finally:
        for number, handler in zip(signals, previous, strict=True):
            signal.signal(number, handler)


def follow(pipeline: "Pipeline", output_format: str, watch: bool, **options: Any) -> None:
    """With `watch`, prints the rows that changed: as they do in a table, and else at the end."""
    from twinspark.cli.tables import print_rows
    from twinspark.spark.progress import TaskWatch
    from twinspark.tools.cluster.attempts import start_stream

    is_live_table = watch and output_format == "table" and not (options["once"] or options["dry_run"])
    with stop_requests() as early_requests:
        stream = start_stream(pipeline, watch=watch, **options)
    # Again, because starting Spark replaces the handler for Ctrl-C.
    with stop_requests() as requests, suppress(IncompleteError), stream:
        if not options["dry_run"]:
            until = "" if options["once"] else " Stop with Ctrl-C."
            say(f"Streaming {pipeline.live}, with the checkpoint {stream.checkpoint}.{until}")
        shown_at, shown_read, tasks = 0.0, 0, TaskWatch()
        while not (requests or early_requests or stream.wait(0.2)):
            since_shown = time.monotonic() - shown_at
            has_news = stream.counts.read != shown_read
            if since_shown > (_REFRESH_SECONDS if has_news or is_interactive() else _HEARTBEAT_SECONDS):
                if has_news and is_live_table:
                    print_rows(stream.result.columns, stream.result.tuples(), "table")
                shown_at, shown_read = time.monotonic(), stream.counts.read
                _show_progress(stream.progress, "" if has_news else tasks.state())
        clear_progress()
    if is_live_table:
        report(stream.result)
    else:
        print_result(stream.result, output_format, dry_run=options["dry_run"])
    if watch and stream.is_resumed:
        say("Only the totals that changed since the checkpoint are shown. To compute all again: --rebuild")
    stream.result.unless_incomplete()


def _show_progress(progress: "Progress", tasks: str) -> None:
    """`tasks` tells how far a long micro-batch has got."""
    lag = "?" if progress.lag is None else f"{progress.lag:,}"
    text = f"{progress.rate:,.0f}/s, lag {lag}{f' ({tasks})' if tasks else ''}, {progress.counts}"
    fields: dict[str, Any] = {"rate": round(progress.rate, 1), "lag": progress.lag, "counts": progress.counts.as_dict()}
    fields |= {"tasks": tasks} if tasks else {}
    if is_interactive():
        show_progress(text)
    elif stderr.is_json:
        say(text, "info", **fields)
    else:
        say(json.dumps({"time": datetime.now(UTC).isoformat()} | fields))
