"""Turns Spark's exceptions, with their pages of stack, into twinspark's errors."""

import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import AnalysisException, PySparkException

from twinspark import errors
from twinspark.config.masking import mask
from twinspark.spark.causes import Cause, causes_of
from twinspark.spark.versions.functions import raised_message

RUN_AGAIN = "No record is lost. Run again when it is back."
Diagnosis = Callable[[Cause], errors.TwinsparkError | None]

_MAX_SUMMARY_CHARACTERS = 500
_MORE_MEMORY = "Give it more: --conf spark.driver.memory=8g"
_OUT_OF_MEMORY_STATUS = 52  # Spark's own
_SECONDS_TO_EXIT = 5
_OVERFLOWS = ("ARITHMETIC_OVERFLOW", "BINARY_ARITHMETIC_OVERFLOW", "NUMERIC_VALUE_OUT_OF_RANGE", "CAST_OVERFLOW")
_diagnoses: list[Diagnosis] = []


def diagnosis(diagnose: Diagnosis) -> Diagnosis:
    """Registers a function that knows the failures of one system, and returns None for any other."""
    _diagnoses.append(diagnose)
    return diagnose


def shown(cause: Cause) -> str:
    """Its first line, without error codes. Only for people: no decision rests on it."""
    message = cause.message.strip().partition("\n")[0] or (cause.types or ("unknown",))[0].rpartition(".")[2]
    message = mask(re.sub(r"^.*most recent failure: .*?\): |^\[[A-Z_.]+\] | ?SQLSTATE: \w+;?.*", "", message))
    half = _MAX_SUMMARY_CHARACTERS // 2  # a message that quotes a long value has its point at the end
    return message if len(message) <= _MAX_SUMMARY_CHARACTERS else f"{message[:half]} ... {message[-half:]}"


def summary(error: BaseException) -> str:
    causes = causes_of(error)
    return shown(causes[0] if isinstance(error, AnalysisException) else causes[-1])


@diagnosis
def _raised_by_twinspark(cause: Cause) -> errors.TwinsparkError | None:
    """The Java's Failure, or the expression `failure`. Both begin with the name of the error that they stand for."""
    raised = raised_message(cause.condition, cause.parameters, cause.types, cause.message)
    name, _, message = (cause.message if cause.is_a("twinspark.codec.Failure") else raised or "").partition(": ")
    kind = getattr(errors, name.removeprefix("twinspark."), None) if name.startswith("twinspark.") else None
    return kind(mask(message)) if kind else None


@diagnosis
def _sparks_own(cause: Cause) -> errors.TwinsparkError | None:
    if cause.condition.startswith(_OVERFLOWS):
        # Spark's own advice is to turn the total into null.
        what = re.split(r" Use ['`]try_| If necessary set ", shown(cause))[0]
        advice = "A decimal has at most 38 digits, with its places. Cast the column to one with fewer places."
        return errors.DataError(f"a total or a value overflows its type: {what}\n{advice}")
    if cause.is_a("java.lang.OutOfMemoryError"):
        return errors.SetupError(f"Spark ran out of memory: {shown(cause)}\n{_MORE_MEMORY}")
    return None


def translate(error: BaseException) -> errors.TwinsparkError:
    causes = causes_of(error)
    # Our own Failure knows best, wherever it stands. Otherwise the innermost cause that is understood does.
    for diagnose in _diagnoses:
        for cause in reversed(causes):
            if found := diagnose(cause):
                return found
    if isinstance(error, AnalysisException):
        return errors.PipelineError(shown(causes[0]))
    return errors.TwinsparkError(f"Spark failed: {shown(causes[-1])}")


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
def translated_errors() -> Iterator[None]:
    try:
        try:
            yield
        except (PySparkException, Py4JJavaError) as error:
            raise translate(error) from error  # asks the JVM, which may be ending
    except Py4JError as error:
        raise _end_of_jvm() or errors.TwinsparkError(f"Spark failed: {mask(str(error))}") from error
    except (ConnectionRefusedError, ConnectionResetError) as error:
        if ended := _end_of_jvm():
            raise ended from error
        raise
