"""Kafka's failures inside Spark."""

from twinspark.errors import DataError, PartialDataError, ServerError, TwinsparkError
from twinspark.spark.causes import Cause
from twinspark.spark.errors import RUN_AGAIN, diagnosis, shown

_ERRORS = "org.apache.kafka.common.errors"
_SPARKS_CLIENT = "org.apache.spark.sql.kafka010."


@diagnosis
def diagnose(cause: Cause) -> TwinsparkError | None:
    is_lost = cause.is_a("org.apache.kafka.clients.consumer.OffsetOutOfRangeException")
    if is_lost or cause.condition.startswith("KAFKA_DATA_LOSS"):
        return PartialDataError(
            f"records were deleted from the topic before they were read: {shown(cause)}\n"
            "Run again. A stream then names the lost range, and goes on with --skip-lost."
        )
    if not cause.comes_from("org.apache.kafka.", _SPARKS_CLIENT):
        return None
    if cause.is_a(f"{_ERRORS}.RecordTooLargeException"):
        return DataError(f"a record is too large for Kafka: {shown(cause)}\nRaise the topic's max.message.bytes.")
    timeouts = (f"{_ERRORS}.TimeoutException", "java.util.concurrent.TimeoutException")
    if cause.is_a(f"{_ERRORS}.RetriableException", *timeouts) or cause.condition.startswith("KAFKA_TIMED_OUT"):
        return ServerError(f"Kafka is unreachable: {shown(cause)}\n{RUN_AGAIN}")
    return ServerError(f"Kafka failed: {shown(cause)}\nNo record is lost. Check the topic, and this user's rights.")
