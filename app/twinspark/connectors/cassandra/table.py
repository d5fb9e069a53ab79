"""A table, as a job file describes it. Spark and the driver are imported only when it is opened."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from twinspark.errors import UsageError
from twinspark.model.browsing import Browser
from twinspark.model.sink import Writer
from twinspark.model.units import as_list

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@dataclass(frozen=True)
class CassandraTable:
    """A Cassandra table, as a sink. The first column of `key` is its partition key."""

    name: str
    _: KW_ONLY
    connection: str | None = None
    key: Sequence[str] = ()
    shared: bool = False  # other pipelines may write it too

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w{1,48}\.\w{1,48}", self.name, re.ASCII):
            raise UsageError(
                f'"{self.name}" is not a Cassandra table. Write KEYSPACE.TABLE, each up to 48 letters, digits or "_".'
            )
        object.__setattr__(self, "key", tuple(as_list(self.key)))

    def __str__(self) -> str:
        return f"cassandra:{self.name}"

    def server(self, settings: "Settings") -> str:
        """The nodes that its connection names, in whatever order."""
        from twinspark.config.connections import CassandraConnection
        from twinspark.connectors.cassandra.client import Cassandra

        hosts = Cassandra(settings.connection(CassandraConnection, self.connection)).hosts
        return ",".join(sorted({f"{host}:{port}" for host, port in hosts}))

    def open_browser(self, settings: "Settings") -> Browser:
        from twinspark.connectors.cassandra.browser import CassandraBrowser

        return CassandraBrowser(self, settings)

    def open_writer(self, settings: "Settings") -> Writer:
        from twinspark.connectors.cassandra.writer import CassandraWriter

        return CassandraWriter(self, settings)
