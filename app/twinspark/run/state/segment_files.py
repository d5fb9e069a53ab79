"""A pipeline's folder under the setting `state`.

Each owner has a folder in it. There, `ID.json` is a list of segments, and `ID/` has the Parquet files that came with
that list. The list is written last, so a file that was written in part is never named. Later lists name earlier files.
Every file has the columns of SEGMENT, and a struct for each kind of row, of which one is set.
"""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from pyspark.sql.utils import is_remote

from twinspark.compile.partials import all_united
from twinspark.config.home import home
from twinspark.config.settings import Settings
from twinspark.connectors.files.files import Files
from twinspark.connectors.files.folder import Folder
from twinspark.errors import SetupError
from twinspark.model.identity import DAY
from twinspark.model.segment_list import SegmentList, StoredFile
from twinspark.run.state.owners import short_digest
from twinspark.spark.conf import temporarily
from twinspark.spark.expressions import columns, nullable
from twinspark.spark.hidden_columns import SEGMENT
from twinspark.spark.launch import is_local_master

FILE = "file"  # the column that says which file a row goes to
_LISTS = TypeAdapter(SegmentList)
_LISTS_KEPT = 2  # another run may be reading the one before
_ANY_DATE = {f"spark.sql.parquet.{kind}RebaseModeInWrite": "CORRECTED" for kind in ("datetime", "int96")}


class SegmentFiles:
    def __init__(self, folder: Folder, owner: str) -> None:
        self._folder, self.owner = folder, owner

    @classmethod
    def open(cls, spark: SparkSession, settings: Settings, pipeline: str, owner: str) -> "SegmentFiles | None":
        """None where nothing is set, and the home folder cannot stand in, as on a cluster."""
        if given := settings.state_folder():
            return cls(Folder(spark, f"{Files(given).url}/{pipeline}").qualified(), owner)
        default = home() / "state"
        there = next(each for each in (default, *default.parents) if each.exists())
        if is_remote() or not is_local_master(str(spark.conf.get("spark.master"))) or not os.access(there, os.W_OK):
            return None
        return cls(Folder(spark, f"file:{default / pipeline}"), owner)

    def new_name(self, time: int) -> str:
        return f"{self.owner}/{time:020}-{uuid.uuid4().hex[:8]}"

    def listed(self, name: str) -> SegmentList | None:
        """None if it is missing or damaged."""
        with suppress(ValueError, KeyError, TypeError):
            if (fields := json.loads(self._folder.read(f"{name}.json") or ""))["version"] > SegmentList.version:
                raise SetupError(f"{self._folder.url} was written by a newer twinspark. Upgrade.")
            return _LISTS.validate_python(fields)
        return None

    def newest_of_each_owner(self) -> dict[str, SegmentList]:
        names = (name for owner in self._folder.names() for name in self._lists(owner)[-1:])
        return {name: listed for name in names if (listed := self.listed(name))}

    def _lists(self, owner: str) -> list[str]:
        return [f"{owner}/{name.removesuffix('.json')}" for name in self._folder.names(owner) if name.endswith(".json")]

    def read(self, listed: SegmentList, names: Iterable[str], kind: str) -> DataFrame | None:
        """The rows of one kind in those of these files that there are, after the columns of SEGMENT."""
        paths = defaultdict[str, list[str]](list)
        for file in (listed.files[name] for name in names if name in listed.files):
            paths[file.schema] += [f"{self._folder.url}/{path}" for path in file.paths]
        schemas = {name: StructType.fromJson(listed.schemas[name]) for name in paths}
        frames = (
            self._folder.spark.read.schema(schema).parquet(*paths[name]).where(F.col(kind).isNotNull())
            for name, schema in schemas.items()
            if kind in schema.names
        )
        return all_united(frame.select(*SEGMENT, f"{kind}.*") for frame in frames)

    def write(
        self, name: str, listed: SegmentList, rows: Mapping[str, DataFrame], replaced: Collection[str], are_few: bool
    ) -> SegmentList:
        """Stores the list, with these rows of each kind in place of the `replaced` files."""
        if self._folder.url.startswith(f"file:{home()}/"):
            (home() / "state").mkdir(mode=0o700, parents=True, exist_ok=True)
        files, schemas = {name: file for name, file in listed.files.items() if name not in replaced}, listed.schemas
        if rows:
            packed = packed_rows(rows)
            with temporarily(self._folder.spark, _ANY_DATE):
                (packed.coalesce(1) if are_few else packed.repartition(FILE)).write.partitionBy(FILE).parquet(
                    f"{self._folder.url}/{name}"
                )
            schema, paths = json.loads(nullable(packed.drop(FILE).schema).json()), defaultdict(list)
            for path in sorted((listing := self._folder.listing(name, as_source=True)).relative):
                paths[path.partition("/")[0].removeprefix(f"{FILE}=")].append(path)
            for file, own in paths.items():
                files[file] = StoredFile(
                    [f"{name}/{path}" for path in own], short_digest(schema), sum(map(listing.size_of, own))
                )
            schemas = schemas | {short_digest(schema): schema}
        listed = replace(listed, files=files, schemas={file.schema: schemas[file.schema] for file in files.values()})
        self._folder.write(f"{name}.json", _LISTS.dump_json(listed).decode())
        return listed

    def remove_old(self, in_use: Collection[str | None], now: int) -> None:
        """Also what a killed run has left, once no run can still be writing it."""
        names = self._lists(self.owner)
        lists = {name: self.listed(name) for name in names}
        old = [name for name in names[:-_LISTS_KEPT] if name not in in_use]

        def folders(of: Iterable[str]) -> set[str]:
            files = (file for name in of if (listed := lists[name]) for file in listed.files.values())
            return {path.rpartition("/")[0] for file in files for path in file.paths}

        needed = folders(lists.keys() - {*old})
        writers = {folder.rpartition("/")[0] for folder in needed}
        needless = {folder for folder in folders(old) - needed if folder.startswith(f"{self.owner}/")}
        there = (name for name in self._folder.names(self.owner) if name[:20].isdigit() and "." not in name)
        abandoned = {f"{self.owner}/{name}" for name in there if int(name[:20]) < now - DAY}
        unused = ({folder.rpartition("/")[0] for folder in needless} | abandoned) - writers
        for name in [*unused, *(each for each in needless if each.rpartition("/")[0] in writers)]:
            self._folder.delete(name)
        for name in old:
            self._folder.delete(f"{name}.json")

    def remove_owner(self, name: str) -> None:
        self._folder.delete(name.partition("/")[0])


def packed_rows(rows: Mapping[str, DataFrame]) -> DataFrame:
    """In one frame, so that one job writes them all."""
    packed = None
    for kind, frame in rows.items():
        values = F.struct(*columns(name for name in frame.columns if name not in (FILE, *SEGMENT)))
        own = frame.select(FILE, *SEGMENT, values.alias(kind))
        packed = own if packed is None else packed.unionByName(own, allowMissingColumns=True)
    assert packed is not None
    return packed
