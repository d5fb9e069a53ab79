"""Write a PySpark pipeline once. Run it as a batch over history, and as a streaming twin over live data."""

import importlib
from typing import TYPE_CHECKING, Any

from twinspark.errors import TwinsparkError
from twinspark.pipeline import CassandraTable, JdbcTable, Pipeline, Rejects, Topic

if TYPE_CHECKING:
    from twinspark import steps
    from twinspark.cli.submit import main
    from twinspark.load import load_file
    from twinspark.run.adhoc import aggregate, aggregation
    from twinspark.run.alone import read, try_steps, write
    from twinspark.run.batch import run_batch
    from twinspark.run.result import Result
    from twinspark.run.stream import Stream, run_stream
    from twinspark.run.verify import verify
    from twinspark.session import get_spark
    from twinspark.settings import Settings
    from twinspark.sql.query import query

# Imported on first use, since pyspark takes a second that `twinspark --help` should not.
_MODULES = {
    "Result": "run.result",
    "Settings": "settings",
    "Stream": "run.stream",
    "aggregate": "run.adhoc",
    "aggregation": "run.adhoc",
    "get_spark": "session",
    "load_file": "load",
    "main": "cli.submit",
    "query": "sql.query",
    "read": "run.alone",
    "run_batch": "run.batch",
    "run_stream": "run.stream",
    "try_steps": "run.alone",
    "verify": "run.verify",
    "write": "run.alone",
}
__all__ = [
    "CassandraTable",
    "JdbcTable",
    "Pipeline",
    "Rejects",
    "Result",
    "Settings",
    "Stream",
    "Topic",
    "TwinsparkError",
    "aggregate",
    "aggregation",
    "get_spark",
    "load_file",
    "main",
    "query",
    "read",
    "run_batch",
    "run_stream",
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
