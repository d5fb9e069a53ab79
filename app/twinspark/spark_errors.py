"""Turns Spark's exceptions, with their pages of stack, into twinspark's errors."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import AnalysisException, PySparkException

from twinspark import errors
from twinspark.masking import mask

_TAGGED = re.compile(r"<twinspark:(\w+)>((?:(?!<twinspark:).)*?)</twinspark>", re.DOTALL)
_MAX_SUMMARY_CHARACTERS = 500
_AGAIN = "No record is lost. Run again when it is back."
_MORE_MEMORY = "Give it more: --conf spark.driver.memory=8g"
_OUT_OF_MEMORY_STATUS = 52  # Spark's own
_SECONDS_TO_EXIT = 5
_CAUSES: list[tuple[str, type[errors.TwinsparkError], str, str]] = [
    (
        "ARITHMETIC_OVERFLOW|NUMERIC_VALUE_OUT_OF_RANGE|CAST_OVERFLOW",
        errors.DataError,
        "a total or a value overflows its type",
        "Cast the column to a decimal with fewer places, such as decimal(38,2).",
    ),
    (
        "KAFKA_DATA_LOSS|OffsetOutOfRangeException",
        errors.PartialDataError,
        "records were deleted from the topic before they were read",
        "Run again. A stream then names the lost range, and goes on with --skip-lost.",
    ),
    ("OutOfMemoryError", errors.SetupError, "Spark ran out of memory", _MORE_MEMORY),
    (
        r"org\.apache\.kafka\.common\.(errors|Kafka)|KAFKA_|Cannot fetch record",
        errors.ServerError,
        "Kafka failed",
        _AGAIN,
    ),
    (r"com\.datastax\.", errors.ServerError, "Cassandra failed", _AGAIN),
    (r"PSQLException|java\.sql\.SQL\w*Exception|FAILED_JDBC", errors.ServerError, "the database failed", _AGAIN),
]


def summary(error: BaseException) -> str:
    """The innermost cause, without stack, plan or error codes."""
    text = str(error)
    causes = [] if isinstance(error, AnalysisException) else re.findall(r"^Caused by: (.+)", text, re.MULTILINE)
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("An error occurred while")]
    message = causes[-1] if causes else lines[0] if lines else type(error).__name__
    message = re.sub(r"^.*most recent failure: .*?\): |^:? ?([\w$]+\.)+[\w$]+: ", "", message)
    message = re.sub(r"^(([\w$]+\.)+[\w$]+: )?\[[A-Z_.]+\] | ?SQLSTATE: \w+;?.*", "", message)
    return mask(message[:_MAX_SUMMARY_CHARACTERS])


def explain(error: BaseException) -> errors.TwinsparkError:
    text = str(error)
    if isinstance(error, AnalysisException):
        return errors.PipelineError(summary(error))
    if tagged := _TAGGED.search(text):
        kind: type[errors.TwinsparkError] = getattr(errors, tagged[1], errors.TwinsparkError)
        return kind(mask(tagged[2]))
    for pattern, kind, what, advice in _CAUSES:
        if re.search(pattern, text):
            return kind(f"{what}: {summary(error)}\n{advice}")
    return errors.TwinsparkError(f"Spark failed: {summary(error)}")


def _end_of_jvm() -> errors.SetupError | None:
    """Why the JVM that this process started has ended, if it has. It stops answering a moment before."""
    if (process := getattr(SparkContext._gateway, "proc", None)) is None:
        return None
    try:
        status = process.wait(_SECONDS_TO_EXIT)
    except subprocess.TimeoutExpired:
        return None
    if status == _OUT_OF_MEMORY_STATUS:
        return errors.SetupError(f"Spark ran out of memory, and its JVM has ended.\n{_MORE_MEMORY}")
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return errors.SetupError(f"Spark's JVM {how}.\nNo record is lost. Check the host's free memory, and run again.")


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        raise explain(error) from error
    except Py4JError as error:
        raise _end_of_jvm() or explain(error) from error
    except (ConnectionRefusedError, ConnectionResetError) as error:
        if ended := _end_of_jvm():
            raise ended from error
        raise
