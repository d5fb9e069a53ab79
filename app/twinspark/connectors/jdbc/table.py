"""A table, as a job file describes it. Spark and the clients are imported only when it is opened."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from twinspark.errors import PipelineError, SettingsError, UsageError
from twinspark.model.browsing import Browser, needs_spark
from twinspark.model.sink import Writer
from twinspark.model.source import Reader, Transform
from twinspark.model.units import as_list

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@dataclass(frozen=True)
class JdbcTable:
    """A database's table, as a source or a sink; or a query, as a source.

    A source is read in `partitions` parts at once, split by the column `partition_by`. As a sink, a table of
    PostgreSQL, MariaDB or MySQL keeps one row for each `key`. Any other is appended to by one batch, and must be empty.
    """

    name: str | None = None
    _: KW_ONLY
    connection: str | None = None
    # As a source
    query: str | None = None
    steps: Sequence[Transform] = ()
    partition_by: str | None = None
    partitions: int | None = None
    # As a sink
    key: Sequence[str] = ()
    batchsize: int = 1000
    shared: bool = False  # other pipelines may write it too

    source_only = ("steps", "partition_by", "partitions")
    sink_only = ("key", "batchsize", "shared")

    def __post_init__(self) -> None:
        if bool(self.name) == bool(self.query):
            raise UsageError("a JdbcTable takes either a table's name or query=, and not both.")
        if self.batchsize < 1 or (self.partitions is not None and self.partitions < 1):
            raise UsageError("batchsize and partitions must be at least 1.")
        object.__setattr__(self, "key", tuple(as_list(self.key)))

    def __str__(self) -> str:
        return f"jdbc:{self.name or 'query'}"

    @property
    def selection(self) -> tuple[str | None]:
        """Which of the database's rows it reads."""
        return (self.query,)

    def server(self, settings: "Settings") -> str:
        """Which database it is in, with no credentials."""
        from twinspark.config.connections import JdbcConnection
        from twinspark.connectors.jdbc.address import server_of

        return server_of(settings.connection(JdbcConnection, self.connection))

    def open_reader(self, settings: "Settings") -> Reader:
        from twinspark.connectors.jdbc.reader import TableReader
        from twinspark.connectors.postgres.reader import PostgresReader

        return (PostgresReader if self._is_postgres(settings) else TableReader)(self, settings)

    def open_browser(self, settings: "Settings") -> Browser:
        from twinspark.connectors.postgres.browser import PostgresBrowser

        if self.name is None or not self._is_postgres(settings):
            raise needs_spark(self)
        return PostgresBrowser(self.name, self.connection, settings)

    def open_writer(self, settings: "Settings") -> Writer:
        from twinspark.config.connections import JdbcConnection
        from twinspark.connectors.jdbc.writer import AppendWriter
        from twinspark.connectors.mariadb.writer import MariaDbWriter
        from twinspark.connectors.postgres.writer import PostgresWriter

        if self.name is None:
            raise PipelineError("a JdbcTable with query= cannot be a sink. Give a table's name.")
        if self._is_postgres(settings):
            return PostgresWriter(self, settings)
        address = settings.connection(JdbcConnection, self.connection).address
        return (MariaDbWriter if address.startswith(("jdbc:mariadb:", "jdbc:mysql:")) else AppendWriter)(self, settings)

    def _is_postgres(self, settings: "Settings") -> bool:
        """Also true with no connection, which `verify` does not need and any other run goes on to ask for."""
        from twinspark.config.connections import JdbcConnection

        try:
            return settings.connection(JdbcConnection, self.connection).is_postgres
        except SettingsError:
            return True
