"""Spark's HiveServer2 and Spark Connect in one JVM, with a view for each topic.

Both run any SQL that they are sent, so they listen on loopback only.
"""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pyspark.sql import SparkSession

from twinspark.clients.kafka import Kafka
from twinspark.errors import SchemaError, SetupError, TwinsparkError
from twinspark.expressions import quoted
from twinspark.home import ServerRecord, running_address, secret_file, server_folder, write_private
from twinspark.logs import log_file
from twinspark.pipeline import Topic
from twinspark.ports import LOOPBACK, is_listening
from twinspark.run.alone import strictly
from twinspark.session import get_spark
from twinspark.settings import SQL_SERVER, KafkaConnection, Settings
from twinspark.spark_errors import explained
from twinspark.sql.statement import METADATA
from twinspark.sql.tables import TopicTable
from twinspark.sql.warm import TOKEN_VARIABLE, describe_engine, engine_file

log = logging.getLogger(__name__)
_SCHEMA_CHECK_SECONDS = 15
_START_SECONDS = 60


class Views:
    def __init__(self, spark: SparkSession, kafka: Kafka, settings: Settings) -> None:
        self._spark, self._kafka, self._settings = spark, kafka, settings
        self._decoding: dict[str, object] = {}  # what each view was made from
        self._next_check: dict[str, float] = {}
        self._warnings: set[str] = set()

    def refresh(self) -> None:
        """A view reads to the end of its topic in each query, so only topics and schemas need to be followed."""
        try:
            topics = self._kafka.topics()
        except TwinsparkError as outage:
            self._warn_once(str(outage))
            return
        for gone in self._decoding.keys() - topics:
            self._spark.sql(f"DROP VIEW IF EXISTS {quoted(gone)}")
            del self._decoding[gone]
        for topic in topics:
            if self._next_check.get(topic, 0) <= time.monotonic():
                started = time.monotonic()
                self._offer(topic)
                # A topic that has no view yet is tried again as soon as that is cheap.
                pause = _SCHEMA_CHECK_SECONDS if topic in self._decoding else 0
                self._next_check[topic] = started + max(pause, (time.monotonic() - started) * len(topics))

    def _offer(self, topic: str) -> None:
        try:
            with explained():
                table = TopicTable(Topic(topic), self._settings, [name for name in METADATA if name != "_meta"])
                if table.reader.truncated:
                    self._warn_once(f'topic "{topic}" has lost its beginning, so totals over its view are partial.')
                decoding = (table.reader.layout, table.key_type)
                if self._decoding.get(topic) != decoding:
                    table.select(strictly(table.reader.growing(self._spark))).createOrReplaceTempView(quoted(topic))
                    self._decoding[topic] = decoding
        except SchemaError as unreadable:
            if not topic.endswith(".rejects"):
                self._warn_once(f"no view yet: {str(unreadable).splitlines()[0]}")
        except TwinsparkError as outage:
            self._warn_once(str(outage))

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)


@contextmanager
def serving(settings: Settings, ports: list[int]) -> Iterator[tuple[str, Views]]:
    """Yields the JDBC URL. `ports` are for JDBC and for Spark Connect."""
    kafka = Kafka(settings.connection(KafkaConnection))
    kafka.topics()
    folder = server_folder(SQL_SERVER)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise SetupError(
            f"a server is already running for this home: {running_address(SQL_SERVER) or 'it is starting'}"
        ) from None
    with lock:
        # Spark's settings would show in the process list, and its environment does not.
        os.environ[TOKEN_VARIABLE] = secrets.token_urlsafe(32)
        write_private(secret_file(SQL_SERVER), os.environ[TOKEN_VARIABLE])
        write_private(engine_file(), describe_engine(settings))
        spark = get_spark(settings, _server_settings(settings, folder, ports))
        views = Views(spark, kafka, settings)
        views.refresh()
        jvm: Any = spark.sparkContext._jvm
        with explained():
            jvm.org.apache.spark.sql.hive.thriftserver.HiveThriftServer2.startWithSparkSession(
                spark._jsparkSession, False
            )
        url = f"jdbc:hive2://{LOOPBACK}:{ports[0]}/default"
        _wait_for_port(ports[0])
        ServerRecord.save(SQL_SERVER, os.getpid(), ports, url)
        yield url, views


def _wait_for_port(port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not is_listening(port):
        if time.monotonic() > deadline:
            raise SetupError(f"the JDBC server did not open port {port}. Its log is {log_file()}")
        time.sleep(0.1)


def _server_settings(settings: Settings, folder: Path, ports: list[int]) -> dict[str, str]:
    hive = {
        "server2.thrift.bind.host": LOOPBACK,
        "server2.thrift.port": str(ports[0]),
        "server2.enable.doAs": "false",
        "server2.logging.operation.enabled": "false",
        "exec.scratchdir": str(folder / "scratch"),
        "exec.local.scratchdir": str(folder / "scratch"),
    }
    own_java_options = settings.spark_settings().get("spark.driver.extraJavaOptions", "")
    return {f"spark.hadoop.hive.{name}": value for name, value in hive.items()} | {
        "spark.sql.hive.thriftServer.singleSession": "true",  # so that every client sees the views
        "spark.sql.thriftServer.incrementalCollect": "true",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": str(ports[1]),
        "spark.connect.grpc.port.maxRetries": "0",
        "spark.driver.extraJavaOptions": f"-Dderby.stream.error.field=java.lang.System.err {own_java_options}",
    }
