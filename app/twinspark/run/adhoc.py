"""An aggregation without a job file."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from twinspark import steps
from twinspark.compile.step import Expression
from twinspark.connectors.targets import parse_sink, parse_source
from twinspark.errors import UsageError
from twinspark.model.pipeline import OneOffQuery, Pipeline
from twinspark.model.sink import Sink
from twinspark.model.source import LiveSource, Source
from twinspark.model.units import Names, as_list, check_time_zone, parse_window
from twinspark.run.batch.runner import run_batch
from twinspark.run.result import Result
from twinspark.run.state.fingerprint import fingerprint
from twinspark.steps.aggregation import Percentiles


def aggregation(
    source: str | Source,
    *,
    by: Names = (),
    sum: Names = (),
    avg: Names = (),
    min: Names = (),
    max: Names = (),
    count: bool | str = False,
    count_distinct: Names = (),
    percentile: Percentiles | None = None,
    where: Expression | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    window: str | None = None,
    time: str | None = None,
    zone: str = "UTC",
    to: str | Sink | Sequence[str | Sink] = (),
    name: str | None = None,
    lateness: str = "1 day",
    live: bool = False,
    envelope: str | None = None,
    latest: bool = False,
) -> Pipeline:
    """The pipeline for an ad-hoc aggregation. With `live`, it can run as a stream."""
    source = parse_source(source, since=since or None, until=until or None, envelope=envelope, latest=latest or None)
    if live and not isinstance(source, LiveSource):
        raise UsageError(f"{source} cannot be read as a stream. A topic can.")
    if not (sum or avg or min or max or count or count_distinct or percentile):
        raise UsageError(
            "there is nothing to compute. Give --sum, --avg, --min, --max, --count, --count-distinct or --percentile."
        )
    if bool(window) != bool(time):
        raise UsageError('--window and --time go together, as in: --window "1 hour" --time paid_at')
    if zone != "UTC" and not window:
        raise UsageError("--time-zone is only for windows. Give --window and --time, or leave it out.")
    if window:
        parse_window(window)
    lists = {"by": by, "sum": sum, "avg": avg, "min": min, "max": max, "count_distinct": count_distinct}
    given: dict[str, Any] = {option: as_list(names) for option, names in lists.items()}
    given |= {
        "count": count,
        "percentile": percentile,
        "window": window,
        "time": time,
        "zone": window and check_time_zone(zone),
    }
    chosen = [] if where is None else [steps.filter(where)]
    chosen.append(steps.aggregate(**{option: value for option, value in given.items() if value}))
    sinks = [parse_sink(sink) for sink in ([to] if isinstance(to, str | Sink) else to)]
    if name is None:
        # It names the checkpoint and the rejects topic.
        query = f"query_{fingerprint([str(source), since, until, *chosen])[:12]}"
        name = name_after(sinks[0]) if sinks else query
    history, topic = (None, source) if live and isinstance(source, LiveSource) else (source, None)
    kind = Pipeline if live else OneOffQuery
    return kind(name, history=history, live=topic, steps=chosen, sinks=sinks, lateness=lateness)


def name_after(sink: Sink) -> str:
    """What a query that writes to this sink is called."""
    return re.sub(r"[^\w.-]|^\W", "_", str(sink).split(":", 1)[-1], flags=re.ASCII)


_RUN_OPTIONS = (
    "spark",
    "settings",
    "dry_run",
    "max_rejects",
    "allow_partial",
    "evolve_schema",
    "prune",
    "adopt",
)


def aggregate(source: str | Source, **options: Any) -> Result:
    """Runs `aggregation(source, ...)` as a batch. It also takes the options of `run_batch`.

    `aggregate("cc_payments", by="currency", sum="amount").rows`
    """
    run_options = {name: options.pop(name) for name in _RUN_OPTIONS if name in options}
    return run_batch(aggregation(source, **options), **run_options)
