"""Cassandra's failures inside Spark."""

from twinspark.errors import DataError, ServerError, TwinsparkError
from twinspark.spark.causes import Cause
from twinspark.spark.errors import RUN_AGAIN, diagnosis, shown

_REFUSALS = "com.datastax.oss.driver.api.core.servererrors"


@diagnosis
def diagnose(cause: Cause) -> TwinsparkError | None:
    if not cause.comes_from("com.datastax."):
        return None
    if cause.is_a(f"{_REFUSALS}.InvalidQueryException", "com.datastax.spark.connector.types.TypeConversionException"):
        return DataError(f"Cassandra refused a value: {shown(cause)}\nMend or filter that row.")
    if cause.is_a(f"{_REFUSALS}.UnauthorizedException"):
        return ServerError(f"Cassandra refused a request: {shown(cause)}\nCheck this user's rights.")
    # The connector passes on a failed write with no cause, so an outage cannot be told from a refusal.
    is_write = cause.thrown_in.startswith("com.datastax.spark.connector.writer.")
    advice = "No record is lost. Check that it is up, and this user's rights." if is_write else RUN_AGAIN
    return ServerError(f"Cassandra failed: {shown(cause)}\n{advice}")
