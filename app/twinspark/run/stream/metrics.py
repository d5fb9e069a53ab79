"""A running stream's figures, for Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from twinspark.backports import UTC
from twinspark.errors import SetupError
from twinspark.run.stream.progress import StreamReadings


@dataclass(eq=False)
class _StreamCollector(Collector):
    pipeline: str
    read: Callable[[], StreamReadings | None]

    def collect(self) -> Iterator[Metric]:
        readings, now = self.read(), datetime.now(UTC)
        yield from self._gauge("started", "1 once the stream reads its topic, and 0 before", int(readings is not None))
        if readings is None:
            return
        records = CounterMetricFamily("twinspark_records", "Records by outcome", labels=["pipeline", "outcome"])
        for outcome, count in readings.counts.as_dict().items():
            records.add_metric([self.pipeline, outcome], count)
        rows = CounterMetricFamily("twinspark_rows", "Rows sent to each sink", labels=["pipeline", "sink", "outcome"])
        for report in readings.writes:
            for outcome in ("applied", "not_applied", "unchecked"):
                rows.add_metric([self.pipeline, report.sink, outcome], getattr(report, outcome))
        yield from (records, rows)

        yield from self._gauge("healthy", "0 if `twinspark status` has a problem to tell", int(readings.is_healthy))
        position, backlog = readings.position, readings.backlog
        for name, at in {"last_micro_batch": position.as_of, "baseline": readings.baseline_at}.items():
            yield from self._gauge(f"{name}_timestamp_seconds", "When it cut its input", at / 10**6 if at else None)
        if backlog:
            lag, left = backlog.lag(position, now), backlog.time_left(now)
            yield from self._gauge("lag_records", "Offsets that are not read yet", backlog.records)
            yield from self._gauge("lag_seconds", "How long the oldest of them has waited", lag.total_seconds())
            seconds_left = None if left is None else left.total_seconds()
            yield from self._gauge("retention_left_seconds", "Until retention may take that record", seconds_left)

    def _gauge(self, name: str, meaning: str, value: float | None) -> Iterator[Metric]:
        if value is not None:
            gauge = GaugeMetricFamily(f"twinspark_{name}", meaning, labels=["pipeline"])
            gauge.add_metric([self.pipeline], value)
            yield gauge


@contextmanager
def serving_metrics(pipeline: str, read: Callable[[], StreamReadings | None], host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_StreamCollector(pipeline, read))
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as refusal:
        raise SetupError(f"cannot serve metrics on {host}:{port}: {refusal.strerror}\nChoose another port.") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
