"""Spark's HiveServer2 and Spark Connect in one JVM, with a view for each topic.

Both run any SQL that they are sent, with this user's rights. So they listen on loopback only, and ask for a secret.
"""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from twinspark.config.connections import KafkaConnection, read_secret
from twinspark.config.home import ServerRecord, running_address, secret_file, server_folder, write_private
from twinspark.config.logs import log_file
from twinspark.config.masking import remember
from twinspark.config.ports import LOOPBACK, is_listening
from twinspark.config.settings import SQL_SERVER, Settings
from twinspark.connectors.kafka.client import Kafka
from twinspark.errors import SetupError
from twinspark.retrying import retry
from twinspark.spark.errors import translated_errors
from twinspark.spark.session import get_spark
from twinspark.spark.versions.functions import start_hive_server
from twinspark.spark.versions.installed import InstalledSpark
from twinspark.tools.sql.views import Views
from twinspark.tools.sql.warm import TOKEN_VARIABLE, describe_engine, engine_file

_START_SECONDS = 60


@contextmanager
def serving(
    settings: Settings, ports: list[int], beside: Callable[[Path], AbstractContextManager[None]], allow_partial: bool
) -> Iterator[tuple[str, Views]]:
    """Yields the JDBC URL. `ports` are for JDBC and for Spark Connect. `beside` runs as long, in its folder."""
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
    with lock, beside(folder):
        if not (secret := secret_file(SQL_SERVER)).exists():  # it is kept, so that a client can save it
            write_private(secret, secrets.token_urlsafe(32))
        # Spark's settings would show in the process list, and its environment does not.
        os.environ[TOKEN_VARIABLE] = remember(read_secret(secret))
        write_private(engine_file(), describe_engine(settings))
        spark = get_spark(settings, _server_settings(settings, folder, ports))
        views = Views(spark, kafka, settings, allow_partial)
        views.refresh()
        with translated_errors():
            start_hive_server(spark)
        url = f"jdbc:hive2://{LOOPBACK}:{ports[0]}/default"
        _wait_for_port(ports[0])
        ServerRecord.save(SQL_SERVER, os.getpid(), ports, url)
        yield url, views


def _wait_for_port(port: int) -> None:
    if not retry(lambda: is_listening(port), seconds=_START_SECONDS):
        raise SetupError(f"the JDBC server did not open port {port}. Its log is {log_file()}")


def _server_settings(settings: Settings, folder: Path, ports: list[int]) -> dict[str, str]:
    hive = {
        "server2.thrift.bind.host": LOOPBACK,
        "server2.thrift.port": str(ports[0]),
        "server2.authentication": "CUSTOM",
        "server2.enable.doAs": "false",
        "server2.logging.operation.enabled": "false",
        "exec.scratchdir": str(folder / "scratch"),
        "exec.local.scratchdir": str(folder / "scratch"),
    }
    java_options = [
        "-Dderby.stream.error.field=java.lang.System.err",
        # Hive looks for this one in a configuration of its own making, which has none of Spark's settings.
        "-Dhive.server2.custom.authentication.class=twinspark.serve.Password",
        settings.spark_settings().get("spark.driver.extraJavaOptions", ""),
    ]
    plugins = ["org.apache.spark.sql.connect.SparkConnectPlugin"] * InstalledSpark.find().has_connect_server
    return {f"spark.hadoop.hive.{name}": value for name, value in hive.items()} | {
        "spark.plugins": ",".join(plugins),
        "spark.sql.hive.thriftServer.singleSession": "true",  # so that every client sees the views
        "spark.sql.thriftServer.incrementalCollect": "true",
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": str(ports[1]),
        "spark.connect.grpc.port.maxRetries": "0",
        "spark.driver.extraJavaOptions": " ".join(java_options),
    }
