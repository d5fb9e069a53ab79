"""The engine that `twinspark serve` keeps warm, reached through Spark Connect."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from twinspark.config.connections import KafkaConnection, RegistryConnection, read_secret
from twinspark.config.home import ServerRecord, secret_file, server_folder
from twinspark.config.masking import remember
from twinspark.config.settings import SQL_SERVER, Settings
from twinspark.spark.jars import JAR, drivers_for
from twinspark.spark.session import silence_query_logs
from twinspark.spark.versions.installed import InstalledSpark

log = logging.getLogger(__name__)
TOKEN_VARIABLE = "SPARK_CONNECT_AUTHENTICATE_TOKEN"


def engine_file() -> Path:
    return server_folder(SQL_SERVER) / "engine.json"


def describe_engine(settings: Settings) -> str:
    """Equal for two commands if one's engine will do for the other."""
    kinds = (KafkaConnection, RegistryConnection)
    servers = [settings.connection(kind).shown if settings.has(kind) else None for kind in kinds]
    drivers = sorted(map(str, drivers_for(settings)))
    return json.dumps(
        [servers, drivers, settings.spark_settings(), str(JAR), JAR.stat().st_mtime, pyspark.__version__],
        sort_keys=True,
    )


@contextmanager
def warm_session(settings: Settings) -> Iterator[SparkSession | None]:
    """A session on the running server, if it names the same servers. Otherwise None."""
    if not InstalledSpark.find().has_connect_server:
        yield None
        return
    record = ServerRecord.read(SQL_SERVER)
    is_serving, is_cold = record and record.process(), not SparkSession.getActiveSession()
    if not (record and is_serving and is_cold and engine_file().read_text() == describe_engine(settings)):
        yield None
        if is_cold and not is_serving and SparkSession.getActiveSession():
            log.info("Starting Spark takes seconds. To keep it running between commands: twinspark serve --detach")
        return
    os.environ[TOKEN_VARIABLE] = remember(read_secret(secret_file(SQL_SERVER)))
    log.info("Using the warm engine of `twinspark serve`")
    silence_query_logs()
    spark = SparkSession.builder.remote(f"sc://localhost:{record.ports[1]}").getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()
