"""Files, as a job file describes them. Spark is imported only when they are opened."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from twinspark.config.masking import mask
from twinspark.errors import PipelineError, UsageError
from twinspark.model.browsing import Browser
from twinspark.model.sink import Writer
from twinspark.model.source import Reader, Transform
from twinspark.model.units import Names, as_list

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@dataclass(frozen=True)
class Files:
    """A file, a folder or a glob as a source; or a folder of Parquet as a sink.

    A sink makes a subfolder for each value of `partition_by`. For a source, it says that those subfolders go by the
    date of the event time, so that a backfill reads only some of them.
    """

    path: str | os.PathLike[str]
    format: Literal["parquet", "csv", "json"] | None = None  # by default as the files' names say, or else Parquet
    _: KW_ONLY
    partition_by: Names = ()
    # As a source
    steps: Sequence[Transform] = ()
    schema: str | None = None  # the columns of CSV or JSON, such as "id bigint, amount decimal(18,2)"
    options: Mapping[str, str | bool] = field(default_factory=dict, hash=False)  # those of Spark's reader
    # As a sink
    key: Sequence[str] = ()
    shared: bool = False  # other pipelines may write it too

    source_only = ("steps", "schema", "options")
    sink_only = ("key", "shared")

    def __post_init__(self) -> None:
        if self.format not in (None, "parquet", "csv", "json"):
            raise UsageError(f'the format of files is "parquet", "csv" or "json", not "{self.format}".')
        if not os.fspath(self.path):
            raise UsageError("Files takes the path of a file or a folder.")
        object.__setattr__(self, "path", os.fspath(self.path).rstrip("/") or "/")
        for name in ("key", "partition_by"):
            object.__setattr__(self, name, tuple(as_list(getattr(self, name))))

    def __str__(self) -> str:
        return f"files:{mask(str(self.path))}"

    @property
    def url(self) -> str:
        """A path with no scheme is on this machine, wherever Spark's own default may be."""
        path = str(self.path)
        return path if re.match(r"\w[\w+.-]+:/", path) else f"file:{Path(path).expanduser().resolve()}"

    def open_reader(self, settings: "Settings") -> Reader:
        from twinspark.connectors.files.reader import FilesReader

        return FilesReader(self)

    def open_browser(self, settings: "Settings") -> Browser:
        from twinspark.connectors.files.browser import ParquetBrowser

        return ParquetBrowser(self)

    def open_writer(self, settings: "Settings") -> Writer:
        from twinspark.connectors.files.writer import FilesWriter

        if self.format not in (None, "parquet") or self.url.endswith((".csv", ".json", ".jsonl")):
            raise PipelineError(f"{self} cannot be a sink, as only Parquet is written. To print CSV: --format csv")
        if re.search(r"[*?\[\]{}\\]", self.url):
            raise PipelineError(f"{self} cannot be a sink, as its path reads as a glob.")
        return FilesWriter(self, settings)
