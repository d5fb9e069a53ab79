"""A table in Spark's catalog, as a job file describes it. Spark is imported only when it is opened."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from twinspark.connectors.table_names import name_parts
from twinspark.errors import UsageError
from twinspark.model.sink import Writer
from twinspark.model.source import Reader, Transform
from twinspark.model.units import Names, as_list

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@dataclass(frozen=True)
class SparkTable:
    """A table in Spark's catalog, as a source or a sink: `catalog.database.table`.

    A sink with a key needs a table that takes MERGE, as Iceberg's do. `partition_by` is for a table that it creates.
    """

    name: str
    _: KW_ONLY
    # As a source
    steps: Sequence[Transform] = ()
    # As a sink
    key: Sequence[str] = ()
    partition_by: Names = ()
    shared: bool = False  # other pipelines may write it too

    source_only = ("steps",)
    sink_only = ("key", "partition_by", "shared")

    def __post_init__(self) -> None:
        name_parts(self.name)
        if "${" in self.name:
            raise UsageError(
                f'Spark would take the ${{...}} in "{self.name}" for a variable. Name the table otherwise.'
            )
        for name in ("key", "partition_by"):
            object.__setattr__(self, name, tuple(as_list(getattr(self, name))))

    def __str__(self) -> str:
        return f"table:{self.name}"

    def open_reader(self, settings: "Settings") -> Reader:
        from twinspark.connectors.catalog.reader import CatalogReader

        return CatalogReader(self)

    def open_writer(self, settings: "Settings") -> Writer:
        from twinspark.connectors.catalog.writer import CatalogWriter

        return CatalogWriter(self, settings)
