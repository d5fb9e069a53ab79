"""A read-only view for each topic, kept up to date.

A view reads to the end of its topic in each query, so only new topics and new schemas need to be followed.
"""

import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import SparkSession

from twinspark.config.connections import RegistryConnection
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.registry import Registry
from twinspark.connectors.kafka.topic import Topic
from twinspark.errors import NotFoundError, SchemaError, TwinsparkError
from twinspark.plan.compiler import compile_plan
from twinspark.spark.errors import translated_errors
from twinspark.spark.expressions import quoted
from twinspark.tools.sql.statement import METADATA
from twinspark.tools.sql.tables import TopicTable

log = logging.getLogger(__name__)
_SCHEMA_CHECK_SECONDS = 15
_THREADS = 8  # making a view is mostly waiting for servers


class Views:
    def __init__(self, spark: SparkSession, kafka: Kafka, settings: Settings) -> None:
        self._spark, self._kafka, self._settings = spark, kafka, settings
        self._registry = Registry(settings.connection(RegistryConnection)) if settings.has(RegistryConnection) else None
        self._seen_as: dict[str, object] = {}
        self._next_check: dict[str, float] = {}
        self._warnings: set[str] = set()

    def refresh(self) -> None:
        try:
            topics = [topic for topic in self._kafka.topics() if not topic.endswith((".rejects", ".baseline"))]
        except TwinsparkError as outage:
            self._warn_once(str(outage))
            return
        topics = self._without_namesakes(topics)
        for gone in self._seen_as.keys() - topics:
            self._spark.sql(f"DROP VIEW IF EXISTS {quoted(gone)}")
            del self._seen_as[gone]
            self._next_check.pop(gone, None)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self._check, [t for t in topics if self._next_check.get(t, 0) <= time.monotonic()]))

    def _without_namesakes(self, topics: list[str]) -> list[str]:
        """Spark's names ignore case, so one such topic's view would answer for the other."""
        spellings = Counter(topic.lower() for topic in topics)
        if namesakes := [topic for topic in topics if spellings[topic.lower()] > 1]:
            self._warn_once(f"no view for topics whose names differ only in case: {', '.join(namesakes)}")
        return [topic for topic in topics if topic not in namesakes]

    def _check(self, topic: str) -> None:
        try:
            # These are cheap to ask for, and change whenever the topic's columns may have.
            registered = self._registry.latest(f"{topic}-value") if self._registry else None
            end = sum(self._kafka.offsets(topic).end.values())
            state = (registered.id, end > 0) if registered else end
            if end:  # an empty topic is watched closely, as its first records tell how it is encoded
                self._next_check[topic] = time.monotonic() + _SCHEMA_CHECK_SECONDS
            if self._seen_as.get(topic) != state:
                self._create(topic)
                self._seen_as[topic] = state
        except NotFoundError:
            pass  # deleted just now
        except TwinsparkError as outage:
            self._warn_once(str(outage))

    def _create(self, topic: str) -> None:
        try:
            with translated_errors():
                table = TopicTable(Topic(topic), self._settings, [name for name in METADATA if name != "_meta"])
                plan = compile_plan(table.reader, table.reader.read_to_the_end(self._spark), is_strict=True)
                table.select(plan.frame).createOrReplaceTempView(quoted(topic))
        except SchemaError as unreadable:
            self._warn_once(f"no view yet: {str(unreadable).splitlines()[0]}")
            return
        if table.reader.truncated:
            self._warn_once(f'topic "{topic}" has lost its beginning, so totals over its view are partial.')

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)
