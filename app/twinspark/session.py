"""A SparkSession with the right jars and settings."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyspark
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from twinspark.errors import SetupError
from twinspark.launch import launch_settings, tuned_defaults
from twinspark.logs import log_file
from twinspark.settings import Settings

SPARK_VERSION = "4.3"
_UTC_NAMES = ("UTC", "Etc/UTC", "Z", "GMT", "+00:00")


def get_spark(settings: Settings | None = None, conf: Mapping[str, str] | None = None) -> SparkSession:
    """The running session, or a new one that is ready for topics, tables and Cassandra. `conf` adds Spark settings."""
    settings = settings or Settings()
    if running := SparkSession.getActiveSession():
        return check_session(running)
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        # spark-submit has started the JVM, so only the settings that it was not given are added.
        pyspark.SparkContext._ensure_initialized()
        given = pyspark.SparkConf()
        chosen = {name: value for name, value in tuned_defaults().items() if not given.contains(name)}
        return check_session(_start(chosen | settings.spark_settings() | dict(conf or {})))
    chosen = launch_settings(settings, conf or {})
    try:
        with _output_in_log():
            return check_session(_start(chosen))
    except (PySparkException, OSError) as error:
        raise SetupError("Spark did not start. Check Java, and your Spark settings.") from error


def _start(conf: Mapping[str, str]) -> SparkSession:
    # pyspark would also print each failed query, with its stack, as JSON.
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True
    return SparkSession.builder.config(map=dict(conf)).getOrCreate()


def check_session(spark: SparkSession) -> SparkSession:
    """Refuses a session in which results would be wrong."""
    zone, ansi = spark.conf.get("spark.sql.session.timeZone"), spark.conf.get("spark.sql.ansi.enabled")
    if zone not in _UTC_NAMES or str(ansi).lower() != "true":
        raise SetupError(
            f"this SparkSession has spark.sql.session.timeZone={zone} and spark.sql.ansi.enabled={ansi}.\n"
            "Set them to UTC and true. Otherwise days move with the host, and an overflowing total becomes null."
        )
    if not spark.version.startswith(f"{SPARK_VERSION}."):
        raise SetupError(f"twinspark needs Spark {SPARK_VERSION} (Scala 2.13), and this is Spark {spark.version}.")
    return spark


@contextmanager
def _output_in_log() -> Iterator[None]:
    """The JVM inherits stdout and stderr as they are while it starts, and keeps them."""
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log_file().open("ab") as file:
            for descriptor in originals:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)
