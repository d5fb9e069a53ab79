"""Any database, as Spark's JDBC reader and writer must be told about it."""

import re

from twinspark.config.connections import TIMEOUT_SECONDS, JdbcConnection, as_text
from twinspark.connectors.table_names import name_parts

MYSQL_DRIVER = "com.mysql.cj.jdbc.Driver"
_BACKTICK_URLS = ("jdbc:hive2:", "jdbc:mariadb:", "jdbc:mysql:", "jdbc:lsql:kafka:")
_DRIVER_OPTIONS = {
    "jdbc:postgresql:": {"driver": "org.postgresql.Driver", "connectTimeout": str(TIMEOUT_SECONDS)},
    "jdbc:mariadb:": {"driver": "org.mariadb.jdbc.Driver", "connectTimeout": str(TIMEOUT_SECONDS * 1000)},
    "jdbc:mysql:": {
        "driver": MYSQL_DRIVER,
        "connectTimeout": str(TIMEOUT_SECONDS * 1000),
        # Its driver would shift a TIMESTAMP by the host's zone, and hold the whole result in memory.
        "connectionTimeZone": "UTC",
        "forceConnectionTimeZoneToSession": "true",
        "useCursorFetch": "true",
        # Spark's dialect would let the collation take "eur" for "EUR" in a filter.
        "pushDownPredicate": "false",
    },
    "jdbc:hive2:": {"driver": "org.apache.hive.jdbc.HiveDriver"},
}


class Database:
    def __init__(self, connection: JdbcConnection) -> None:
        self.connection = connection

    def is_kind(self, *names: str) -> bool:
        return self.connection.address.split(":")[1] in names

    def spark_options(self) -> dict[str, str]:
        connection = self.connection
        options = {"url": connection.address}
        for prefix, defaults in _DRIVER_OPTIONS.items():
            if connection.address.startswith(prefix):
                options |= defaults
        given = {"user": connection.user, "password": connection.plain_password, "driver": connection.driver}
        return options | {name: value for name, value in given.items() if value} | as_text(connection.properties)

    def quote(self, name: str) -> str:
        if self.connection.address.startswith((*_BACKTICK_URLS, *self.connection.backtick_prefixes)):
            return "`" + name.replace("`", "``") + "`"
        # Elsewhere, quotes would stop the server from folding the case of a plain name in its own way.
        is_plain = not self.connection.is_postgres and re.fullmatch(r"[A-Za-z]\w*", name)
        return name if is_plain else '"' + name.replace('"', '""') + '"'

    def quote_table(self, table: str) -> str:
        return ".".join(map(self.quote, name_parts(table)))
