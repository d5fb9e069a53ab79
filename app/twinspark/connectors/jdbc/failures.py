"""A database's failures inside Spark, told apart by the SQL standard's states."""

from twinspark.errors import DataError, ServerError, TwinsparkError
from twinspark.spark.causes import Cause
from twinspark.spark.errors import RUN_AGAIN, diagnosis, shown

_BAD_DATA = ("22", "23", "54")  # a bad value, a broken constraint, a value past a limit
_PASSING = ("08", "40", "53", "55P03", "57", "58")  # a lost connection, a deadlock, a lack of resources, a shutdown
DRIVERS = ("java.sql.", "org.postgresql.", "org.mariadb.", "org.apache.hive.")


@diagnosis
def diagnose(cause: Cause) -> TwinsparkError | None:
    if not (cause.is_a("java.sql.SQLException") or cause.comes_from(*DRIVERS)):
        return None
    if cause.sql_state.startswith(_BAD_DATA) or cause.is_a("java.sql.SQLDataException"):
        return DataError(f"the database refused a value: {shown(cause)}\nMend or filter that row, or change the table.")
    if cause.sql_state.startswith(_PASSING) or cause.is_a("java.io.IOException", "java.sql.SQLTransientException"):
        return ServerError(f"the database is unreachable or busy: {shown(cause)}\n{RUN_AGAIN}")
    return ServerError(f"the database failed: {shown(cause)}")
