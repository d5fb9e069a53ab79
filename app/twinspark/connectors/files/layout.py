"""The format Files 2: a folder of Parquet in which a row's own values name the file that holds it.

So a write replaces whole files and adds none beside them, and a plain reader never sees a row twice.
`_twinspark/layout.json` is `Layout` as JSON.
"""

import json
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StringType, StructField, StructType

from twinspark.connectors.files.folder import OWN_FOLDER, Folder
from twinspark.connectors.files.partitions import NULL_PARTITION
from twinspark.errors import SetupError
from twinspark.model.claims import Claims, claims_as_json, claims_from_json
from twinspark.model.rank import RANK_COLUMN
from twinspark.spark.expressions import column, columns, to_json

FORMAT_VERSION = 2
PARQUET = "twinspark.files.ReplacedParquet"
_FILE = f"{OWN_FOLDER}/layout.json"
_OFFSETS_IN_A_FILE = 200_000
_ESCAPED = r"""[\x00-\x1f\x7f"#%'*/:=?\\{}\[\]^]"""  # in a folder's name, as Hive has it


@dataclass(frozen=True)
class Layout:
    id: str
    schema: dict[str, Any]  # Spark's JSON for it
    key: list[str]
    partition_by: list[str]
    buckets: int  # the files in each partition, among which a hash of the key chooses
    writers: Claims  # stored as in the format Writers 2
    version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Folder) -> "Layout | None":
        if (text := folder.read(_FILE)) is None:
            return None
        if (fields := json.loads(text))["version"] > FORMAT_VERSION:
            raise SetupError(f"{folder.url} was written by a newer twinspark. Upgrade.")
        return cls(**fields | {"writers": claims_from_json(fields["writers"]), "version": FORMAT_VERSION})

    def write(self, folder: Folder) -> None:
        folder.write(_FILE, json.dumps(vars(self) | {"writers": claims_as_json(self.writers)}, indent=2))

    @property
    def columns(self) -> StructType:
        return StructType.fromJson(self.schema)

    @property
    def is_by_place(self) -> bool:
        return sorted(self.key) == ["_offset", "_partition"]

    def file_name(self) -> Column:
        """It depends on the key alone. An archive fills one file after another, so old files stay as they are."""
        if self.is_by_place:
            first = column("_offset") - F.pmod(column("_offset"), F.lit(_OFFSETS_IN_A_FILE))
            return F.concat(F.lit("part-"), column("_partition"), F.lit("-"), first, F.lit(".parquet"))
        hashed = F.xxhash64(to_json(F.struct(*columns(self.key or self.columns.names))))
        return F.concat(F.lit("part-"), F.pmod(hashed, F.lit(self.buckets)), F.lit(".parquet"))

    def path(self) -> Column:
        folders = [F.concat(_escaped(F.lit(name)), F.lit("="), self._folder_of(name)) for name in self.partition_by]
        return F.concat_ws("/", *folders, self.file_name())

    def _folder_of(self, name: str) -> Column:
        text = column(name).cast("string")
        is_text = isinstance(self.columns[name].dataType, StringType)
        return F.coalesce(
            _escaped(text) if is_text else F.replace(text, F.lit(":"), F.lit("%3A")), F.lit(NULL_PARTITION)
        )

    def load(self, folder: Folder, paths: Collection[str]) -> DataFrame:
        """The rows of these files, with their ranks."""
        schema = StructType([*self.columns, StructField(RANK_COLUMN, LongType())])
        if not paths:
            return folder.spark.range(0).select(*(F.lit(None).cast(f.dataType).alias(f.name) for f in schema))
        reader = folder.spark.read.format(PARQUET).schema(schema).options(basePath=folder.url, **never_cached())
        return reader.load([f"{folder.url}/{path}" for path in sorted(paths)]).select(*columns(schema.names))


def never_cached() -> dict[str, str]:
    """Options for a read. Spark would answer it from the cache of an earlier one, if their files had the same names."""
    return {"twinspark.read": uuid.uuid4().hex}


def _escaped(text: Column) -> Column:
    def escape(character: Column) -> Column:
        code = F.concat(F.lit("%"), F.lpad(F.hex(F.ascii(character)), 2, "0"))
        return F.when(character.rlike(_ESCAPED), code).otherwise(character)

    return F.when(text.rlike(_ESCAPED), F.array_join(F.transform(F.split(text, ""), escape), "")).otherwise(text)
