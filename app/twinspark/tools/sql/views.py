"""A read-only view for each topic, kept up to date.

A view reads to the end of its topic in each query, so only new topics and new schemas need to be followed. A client
sees no warning, so a view that would give a part of its topic for the whole fails instead.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from twinspark.compile.compiler import compile_steps
from twinspark.config.connections import RegistryConnection
from twinspark.config.notices import warn
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.changes import rejecting_tombstones
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.registry import Registry
from twinspark.connectors.kafka.topic import Topic
from twinspark.errors import NotFoundError, PartialDataError, ServerError, TwinsparkError
from twinspark.spark.errors import translated_errors
from twinspark.spark.expressions import failure, nullable, quoted
from twinspark.tools.sql.statement import METADATA
from twinspark.tools.sql.tables import TopicTable

_SCHEMA_CHECK_SECONDS = 15
_TOMBSTONE = "it is a tombstone, so the topic is a change log, which `twinspark sql --latest` reads"
_THREADS = 8  # making a view is mostly waiting for servers


class Views:
    def __init__(self, spark: SparkSession, kafka: Kafka, settings: Settings, allow_partial: bool) -> None:
        self._spark, self._kafka, self._settings, self._allow_partial = spark, kafka, settings, allow_partial
        self._registry = Registry(settings.connection(RegistryConnection)) if settings.has(RegistryConnection) else None
        self._seen_as: dict[str, object] = {}
        self._next_check: dict[str, float] = {}
        self._warnings: set[str] = set()

    def refresh(self) -> None:
        try:
            topics = [topic for topic in self._kafka.topics() if not topic.endswith((".rejects", ".baseline"))]
        except TwinsparkError as outage:
            self._warn_once("views-not-refreshed", str(outage))
            return
        topics = self._without_namesakes(topics)
        for gone in self._seen_as.keys() - topics:
            self._drop(gone)
            del self._seen_as[gone]
            self._next_check.pop(gone, None)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self._check, [t for t in topics if self._next_check.get(t, 0) <= time.monotonic()]))

    def _without_namesakes(self, topics: list[str]) -> list[str]:
        """Spark's names ignore case, so one such topic's view would answer for the other."""
        spellings = Counter(topic.lower() for topic in topics)
        if namesakes := [topic for topic in topics if spellings[topic.lower()] > 1]:
            self._warn_once("no-view", f"no view for topics whose names differ only in case: {', '.join(namesakes)}")
        return [topic for topic in topics if topic not in namesakes]

    def _check(self, topic: str) -> None:
        try:
            # These are cheap to ask for, and change whenever the topic's columns may have.
            registered = self._registry.latest(f"{topic}-value") if self._registry else None
            offsets = self._kafka.offsets(topic)
            end = sum(offsets.end.values())
            state = (registered.id, end > 0) if registered else end, len(offsets.end), any(offsets.first.values())
            if end:  # an empty topic is watched closely, as its first records tell how it is encoded
                self._next_check[topic] = time.monotonic() + _SCHEMA_CHECK_SECONDS
            if self._seen_as.get(topic) != state:
                self._create(topic)
                self._seen_as[topic] = state
        except NotFoundError:
            pass  # deleted just now
        except TwinsparkError as outage:
            self._warn_once("views-not-refreshed", str(outage))

    def _create(self, topic: str) -> None:
        try:
            with translated_errors():
                table = TopicTable(Topic(topic), self._settings, [name for name in METADATA if name != "_meta"])
                # It may also lose its beginning between two checks.
                records = table.reader.read_to_the_end(self._spark, is_whole=not self._allow_partial)
                if table.reader.takes_records_for_events:
                    records = rejecting_tombstones(records, _TOMBSTONE)
                view = table.select(compile_steps(table.reader, records, is_strict=True).frame)
                view = view.drop(*table.reader.encrypted_fields())  # equal values would look different
                if table.reader.truncated and not self._allow_partial:
                    view = self._refusing(topic, view)
                view.createOrReplaceTempView(quoted(topic))
        except ServerError:
            raise
        except TwinsparkError as unreadable:
            self._drop(topic)  # an earlier one would read the topic as it no longer is
            self._warn_once("no-view", f"no view yet: {str(unreadable).splitlines()[0]}")

    def _refusing(self, topic: str, view: DataFrame) -> DataFrame:
        """The same columns, for a query that fails and says why."""
        why = (
            f'topic "{topic}" has lost its beginning, so a total over its view would be partial. '
            "To query what is left, start the server with: twinspark serve --allow-partial"
        )
        rows = ArrayType(nullable(view.schema))
        # The optimiser cannot see through a generator, so no condition makes this an empty result.
        return self._spark.range(1).select(F.inline(failure(PartialDataError, F.lit(why)).cast(rows)))

    def _drop(self, topic: str) -> None:
        self._spark.sql(f"DROP VIEW IF EXISTS {quoted(topic)}")

    def _warn_once(self, name: str, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(name, message)
