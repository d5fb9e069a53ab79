"""Failures that a user can act on. Each has a stable name, and a message with the cause and the next step."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from twinspark.run.result import Result


class TwinsparkError(Exception):
    """The base of every failure that twinspark explains."""


class UsageError(TwinsparkError):
    """An argument is malformed or contradicts another. The command line exits with 2."""


class SettingsError(TwinsparkError):
    """A connection is missing, or a setting is invalid."""


class SetupError(TwinsparkError):
    """Java, Spark, a jar or a local server is missing or unsuitable."""


class ServerError(TwinsparkError):
    """A server is down, or refused the request."""


class NotFoundError(TwinsparkError):
    """A topic, table, column or file does not exist."""


class SchemaError(TwinsparkError):
    """The columns do not fit the schema or table that they must be read with or written to."""


class DataError(TwinsparkError):
    """A value cannot be read or written as it is."""


class BadRecordError(DataError):
    """A record cannot be decoded, and there is nowhere to keep it as a reject."""


class PipelineError(TwinsparkError):
    """A pipeline is malformed, or cannot run in the mode that was asked for."""


class TooManyRejectsError(TwinsparkError):
    """A run rejected more records than it may."""


class PartialDataError(TwinsparkError):
    """Records that the result needs are gone from the topic."""


class DuplicateKeyError(TwinsparkError):
    """Two different rows would be written to one key."""


class CheckpointError(TwinsparkError):
    """A checkpoint is in use, or belongs to other logic or other data."""


class IncompleteError(TwinsparkError):
    """The run wrote, and some rows are known not to be right. The command line exits with 3."""

    def __init__(self, result: "Result") -> None:
        super().__init__("\n".join(result.problems))
        self.result = result


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[close[0]]}"?' if close else ""
