"""Files as a source. They are listed once, so that every pass of a run reads the same ones."""

import json
import logging
import re
from collections import defaultdict

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from twinspark.config.notices import warn
from twinspark.connectors.files import partitions, text
from twinspark.connectors.files.files import Files
from twinspark.connectors.files.folder import OWN_FOLDER, Folder, Listing
from twinspark.connectors.files.layout import Layout, never_cached
from twinspark.connectors.files.parquet import load_parquet
from twinspark.connectors.files.partitions import ANY_ZONE, NULL_PARTITION
from twinspark.display.text import plural
from twinspark.errors import DataError, NotFoundError, SchemaError
from twinspark.model.counts import Outcome
from twinspark.model.coverage import micros
from twinspark.model.field_use import FieldUse
from twinspark.model.rank import RANK_COLUMN
from twinspark.model.source import Fingerprint, PartsWanted, Reader, ReadRequest, TimesWanted
from twinspark.spark.expressions import column
from twinspark.spark.hidden_columns import PART, PERIOD
from twinspark.spark.versions.functions import parse_type

log = logging.getLogger(__name__)
_PACKED = r"(\.(gz|bz2|zst|lz4|snappy|deflate))?$"
_SUFFIXES = {"parquet": r"\.(parquet|pq|parq)$", "csv": rf"\.csv{_PACKED}", "json": rf"\.(nd)?jsonl?{_PACKED}"}
_NO_DATA = r"/(readme|license|manifest)(\.\w+)?$|\.(md|crc|md5|sha\d*|sig|avsc|done|ok|bak|orig|tmp)$"
_TABLE_FORMATS = ("_delta_log", ".hoodie")


class FilesReader(Reader):
    outcomes = (Outcome("read", "rejected"),)

    def __init__(self, files: Files) -> None:
        super().__init__(files, files.steps)
        self._files, self.label = files, f'"{str(files).removeprefix("files:")}"'
        self.skips_by_time = bool(files.partition_by)
        self._found: tuple[Listing, Layout | None, str, list[str]] | None = None
        self._frames: dict[tuple[TimesWanted | None, PartsWanted | None], DataFrame] = {}
        self._use = FieldUse()

    def use_fields(self, use: FieldUse) -> None:
        self._use = use

    def read(self, spark: SparkSession, request: ReadRequest) -> DataFrame:
        if (wanted := (request.times, request.parts)) not in self._frames:
            self._frames[wanted] = self._read(Folder(spark, self._files.url), *wanted)
        return self._frames[wanted]

    def fingerprints(self, spark: SparkSession, time: str | None) -> dict[str, Fingerprint]:
        listing, _, _, urls = self._listed(Folder(spark, self._files.url))
        return {_part_name(url): Fingerprint(listing.versions[url]) for url in urls}

    def _listed(self, folder: Folder) -> tuple[Listing, Layout | None, str, list[str]]:
        """Also the kind of its data files, and their URLs."""
        if self._found is None:
            listing = folder.listing(as_source=True)
            layout = Layout.read(folder) if OWN_FOLDER in listing.hidden_folders else None
            self._found = listing, layout, *self._data_files(folder.spark, listing, is_ours=layout is not None)
            self.is_cheap_to_read_again = self._found[2] == "parquet"
        return self._found

    def _read(self, folder: Folder, times: TimesWanted | None, parts: PartsWanted | None) -> DataFrame:
        listing, layout, kind, urls = self._listed(folder)
        paths = {url: url.removeprefix(f"{listing.root}/") for url in urls}
        values = {url: partitions.values_in(path) if path != url else {} for url, path in paths.items()}
        has_header = kind == "csv" and str(self._files.options.get("header", True)).lower() == "true"
        _refuse_what_spark_would_skip(listing, values, is_never_empty=has_header or kind == "parquet")
        periods = {url: partitions.period_of(each, self._files.partition_by) for url, each in values.items()}
        # The types of CSV and JSON would otherwise depend on which files are read.
        times = times if kind == "parquet" or self._files.schema else None
        if times:
            wanted = partitions.needed({*filter(None, periods.values())}, times, micros(self.cut_at))
            urls = [url for url in urls if periods[url] in wanted or periods[url] is None] or urls[:1]
            log.info("Reading %s of %s in %s", f"{len(urls):,}", plural(len(paths), "file"), self.label)
        chosen = urls if parts is None or parts.names is None else [u for u in urls if _part_name(u) in parts.names]
        urls = chosen or urls[-1:]  # for its columns
        if layout:
            frame = layout.load(folder, [paths[url] for url in urls]).drop(RANK_COLUMN)
        else:
            frame = self._load(folder.spark, kind, listing.root, urls, list(values.values()))
        if parts:
            return (frame if chosen else frame.limit(0)).withColumn(PART, F.input_file_name())
        if not (times and any(periods.values())):
            return frame
        return frame.withColumn(PERIOD, _period(frame, [(values[url], periods[url]) for url in urls]))

    def _data_files(self, spark: SparkSession, listing: Listing, is_ours: bool) -> tuple[str, list[str]]:
        urls = list(listing.changed_at)
        if {*_TABLE_FORMATS} & {*listing.hidden_folders, *listing.logs_above} or any(
            url.endswith(".metadata.json") for url in urls
        ):
            raise SchemaError(
                f"{self.label} is in a Delta, Hudi or Iceberg table, whose files also hold rows that were replaced.\n"
                "Read it through its catalog, with SparkTable."
            )
        if listing.logs_above:
            raise SchemaError(
                f"{self.label} is in a Spark stream's folder, whose log says which files count.\nName that."
            )
        if not urls and not is_ours:
            raise NotFoundError(f"there is no file at {listing.root.removeprefix('file:')}")
        named = {kind: [url for url in urls if re.search(ending, url, re.I)] for kind, ending in _SUFFIXES.items()}
        kind: str = self._files.format or next((kind for kind, found in named.items() if found), "parquet")
        chosen = named[kind] or urls
        if "_spark_metadata" in listing.hidden_folders:  # a stream's own log says which of its files count
            counted = {url.rpartition("/")[2] for url in spark.read.format(kind).load(listing.root).inputFiles()}
            return kind, [url for url in chosen if url.rpartition("/")[2] in counted]
        if others := sorted(url for url in {*urls} - {*chosen} if not re.search(_NO_DATA, url, re.I)):
            found = f"{self.label} has {plural(len(others), 'file')} of another kind than {kind}, such as {others[0]}"
            if not self._files.format:
                raise SchemaError(
                    f"{found}. Rows in them would be left out.\nMove them away or, to read only the {kind} files, "
                    f'give format="{kind}" or a glob that matches only those.'
                )
            warn("other-files-skipped", f"{found}. As format= says, they are not read.")
        return kind, chosen

    def _load(
        self, spark: SparkSession, kind: str, root: str, urls: list[str], values: list[dict[str, str]]
    ) -> DataFrame:
        files, in_folders = self._files, defaultdict(set)
        for name, value in (pair for each in values for pair in each.items()):
            in_folders[name].add(value)
        ddl = {name: f"value {partitions.type_of(found)}" for name, found in in_folders.items()}
        typed = [StructField(name, _parsed(each)[0].dataType) for name, each in ddl.items()]
        # Otherwise Spark takes the columns of one file, and drops those that only others have.
        options = text.OPTIONS.get(kind, {"mergeSchema": "true"}) | {n: str(v) for n, v in files.options.items()}
        options |= never_cached() | ({"basePath": root} if in_folders else {})
        literal = [re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", url) for url in urls]

        def load(schema: StructType | None) -> DataFrame:
            reader = spark.read.format(kind).options(**options)
            if schema is None:
                return reader.load(literal).drop(*in_folders)
            return reader.schema(StructType([*(f for f in schema if f.name not in in_folders), *typed])).load(literal)

        given = _parsed(files.schema) if files.schema else None
        if kind == "parquet":
            return load_parquet(load, given, self.label)
        goes_by_header = kind == "csv" and (options["header"].lower(), options["enforceSchema"].lower()) == (
            "true",
            "false",
        )
        if given and goes_by_header:
            rows = text.read_by_header(load, given, in_folders.keys(), self.label)
        else:
            rows = text.read_text(load, kind, given, self.label)
            rows = rows if given else text.with_room_for_fractions(rows, self._use, in_folders.keys())
        if kind == "csv" and options["multiLine"].lower() == "true" and options["escape"] == options.get("quote", '"'):
            text.refuse_open_quote(spark.read.text(literal), rows, options["escape"])
        return rows


def _part_name(url: str) -> str:
    """As Spark's input_file_name spells it."""
    url = re.sub(r"^(\w+):/(?!/)", r"\1:///", url)
    return re.sub(r'[\x00-\x20"#%<>?\[\\\]^`{|}\x7f]', lambda found: f"%{ord(found[0]):02X}", url)


def _refuse_what_spark_would_skip(listing: Listing, values: dict[str, dict[str, str]], is_never_empty: bool) -> None:
    if empty := [url for url in listing.empty if url in values]:
        if is_never_empty:
            raise DataError(f"{empty[0]} is empty, as after a failed upload.\nWrite it again, or remove it.")
        warn("empty-file", f"{empty[0]} has no rows.")
    if len(examples := {tuple(each): url for url, each in values.items()}) > 1:
        one, other, *_ = examples.values()
        raise SchemaError(f"{one} and {other} are not in the same kinds of folders.\nMove one of them.")


def _period(frame: DataFrame, folders: list[tuple[dict[str, str], tuple[int, int] | None]]) -> Column:
    """The times that each row's folder may hold."""
    names = sorted({name for values, _ in folders for name in values})
    bounds = {
        "/".join(values[name] for name in names): [each[0] - ANY_ZONE, each[1] + ANY_ZONE]
        for values, each in folders
        if each
    }
    own = F.concat_ws("/", *(F.coalesce(column(name).cast("string"), F.lit(NULL_PARTITION)) for name in names))
    return F.try_element_at(F.from_json(F.lit(json.dumps(bounds)), "map<string, array<bigint>>"), own)


def _parsed(columns: str) -> StructType:
    schema = parse_type(columns)
    if not isinstance(schema, StructType):
        raise SchemaError('schema= lists the columns, as in "id bigint, amount decimal(18,2)".')
    return schema
