"""Write a PySpark pipeline once. Run it as a batch over history, and as a streaming twin over live data."""

import importlib
from typing import TYPE_CHECKING, Any

from twinspark.connectors.cassandra.table import CassandraTable
from twinspark.connectors.catalog.table import SparkTable
from twinspark.connectors.files.files import Files
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.connectors.kafka.topic import Topic
from twinspark.errors import IncompleteError, TwinsparkError
from twinspark.model.pipeline import Pipeline, Rejects
from twinspark.model.sink import Sink
from twinspark.model.source import LiveSource, Source

if TYPE_CHECKING:
    from twinspark import steps
    from twinspark.cli.entry_point import main
    from twinspark.config.settings import Settings
    from twinspark.run.adhoc import aggregate, aggregation
    from twinspark.run.batch.runner import run_batch
    from twinspark.run.check.audit import audit
    from twinspark.run.check.status import status
    from twinspark.run.check.verify import verify
    from twinspark.run.result import Result
    from twinspark.run.standalone import read, try_steps, write
    from twinspark.run.stream.runner import Stream, run_stream
    from twinspark.spark.session import get_spark
    from twinspark.tools.load import load_file
    from twinspark.tools.sql.query import query

# Imported on first use, since pyspark takes a second that `twinspark --help` should not.
_MODULES = {
    "Result": "run.result",
    "Settings": "config.settings",
    "Stream": "run.stream.runner",
    "aggregate": "run.adhoc",
    "aggregation": "run.adhoc",
    "audit": "run.check.audit",
    "get_spark": "spark.session",
    "load_file": "tools.load",
    "main": "cli.entry_point",
    "query": "tools.sql.query",
    "read": "run.standalone",
    "run_batch": "run.batch.runner",
    "run_stream": "run.stream.runner",
    "status": "run.check.status",
    "try_steps": "run.standalone",
    "verify": "run.check.verify",
    "write": "run.standalone",
}
__all__ = [
    "CassandraTable",
    "Files",
    "IncompleteError",
    "JdbcTable",
    "LiveSource",
    "Pipeline",
    "Rejects",
    "Result",
    "Settings",
    "Sink",
    "Source",
    "SparkTable",
    "Stream",
    "Topic",
    "TwinsparkError",
    "aggregate",
    "aggregation",
    "audit",
    "get_spark",
    "load_file",
    "main",
    "query",
    "read",
    "run_batch",
    "run_stream",
    "status",
    "steps",
    "try_steps",
    "verify",
    "write",
]


def __getattr__(name: str) -> Any:
    if name == "steps":
        return importlib.import_module("twinspark.steps")
    if name not in _MODULES:
        raise AttributeError(f"module 'twinspark' has no attribute '{name}'")
    return getattr(importlib.import_module(f"twinspark.{_MODULES[name]}"), name)
