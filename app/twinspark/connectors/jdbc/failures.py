"""A database's failures inside Spark, told apart by the SQL standard's states."""

from collections.abc import Iterator
from contextlib import contextmanager

from twinspark.connectors.jdbc.client import MYSQL_DRIVER, Database
from twinspark.errors import DataError, ServerError, SetupError, TwinsparkError
from twinspark.spark.causes import Cause, causes_of
from twinspark.spark.errors import RUN_AGAIN, diagnosis, shown, summary

_BAD_DATA = ("22", "23", "54")  # a bad value, a broken constraint, a value past a limit
_PASSING = ("08", "40", "53", "55P03", "57", "58")  # a lost connection, a deadlock, a lack of resources, a shutdown
DRIVERS = ("java.sql.", "org.postgresql.", "org.mariadb.", "com.mysql.", "org.apache.hive.")


@diagnosis
def diagnose(cause: Cause) -> TwinsparkError | None:
    if not (cause.is_a("java.sql.SQLException") or cause.comes_from(*DRIVERS)):
        return None
    if cause.sql_state.startswith(_BAD_DATA) or cause.is_a("java.sql.SQLDataException"):
        return DataError(f"the database refused a value: {shown(cause)}\nMend or filter that row, or change the table.")
    if cause.sql_state.startswith(_PASSING) or cause.is_a("java.io.IOException", "java.sql.SQLTransientException"):
        return ServerError(f"the database is unreachable or busy: {shown(cause)}\n{RUN_AGAIN}")
    return ServerError(f"the database failed: {shown(cause)}")


@contextmanager
def server_errors(database: Database, action: str = "use") -> Iterator[None]:
    """For looking at a database, where any failure is the server's or the driver's."""
    try:
        yield
    except TwinsparkError:
        raise
    except Exception as error:
        causes = causes_of(error)
        if any(each.is_a("java.lang.ClassNotFoundException") and MYSQL_DRIVER in each.message for each in causes):
            raise SetupError(
                "this Spark was started without MySQL's driver, which is added only for a jdbc:mysql: connection.\n"
                "Start it again, with the settings that have that connection: twinspark.get_spark(settings)"
            ) from error
        # Spark's own words for a wrong password are "Failed to connect".
        why = next((shown(each) for each in causes if each.is_a("java.sql.SQLException")), None) or summary(error)
        raise ServerError(f"cannot {action} {database.connection.shown}: {why}") from error
