"""A user's file of any format, read once and profiled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinspark.errors import DataError, NotFoundError, SchemaError, UsageError
from twinspark.tools.load import avro_file, parquet_file
from twinspark.tools.load.csv_file import CsvFile
from twinspark.tools.load.inference import infer_record, settle
from twinspark.tools.load.json_file import read_json_lines
from twinspark.tools.load.profile import MAX_FIELDS, Profile
from twinspark.tools.load.reading import Batch, ReadOptions, TextFile, guess_encoding, open_bytes
from twinspark.tools.load.schemas import Schema
from twinspark.tools.load.spool import Spool
from twinspark.tools.load.totals import Totals

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-": "a PDF document",
}


@dataclass(frozen=True)
class SourceFile:
    path: Path
    format: str  # csv, json, or avro for any file with types of its own
    batches: Spool[Batch]
    rows: Profile
    skipped: int = 0
    own_schema: Schema = None
    units: Sequence[str] = ()  # those that the user has said to drop

    def schema(self, record_name: str) -> Schema:
        """The types that the file has by itself."""
        return self.own_schema or infer_record(self.rows, record_name)

    def place(self, line: int) -> str:
        return f"{self.path}, {'record' if self.format == 'avro' else 'line'} {line}"


def read_source(path: Path, options: ReadOptions, batches: Spool[Batch]) -> SourceFile:
    start = _first_bytes(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    is_parquet = start.startswith(parquet_file.MAGIC + b"\x15") or suffix == ".parquet"
    if is_parquet or start.startswith(avro_file.MAGIC) or suffix == ".avro":
        if options.text or options.null or options.columns:
            raise UsageError("--text, --null and --columns are for text. An Avro or Parquet file has its own types.")
        schema = parquet_file.read_parquet_schema(path) if is_parquet else avro_file.read_avro_schema(path)
        typed = parquet_file.read_parquet(path) if is_parquet else avro_file.read_avro(path)
        return SourceFile(path, "avro", batches, _keep(path, typed, batches, True), 0, schema)
    file = TextFile(path, options.encoding or guess_encoding(path))
    first_line = next((line.strip() for line in file if line.strip()), "")
    if suffix in (".jsonl", ".ndjson", ".json") or first_line.startswith(("{", "[{")):
        if options.columns:
            raise UsageError("--columns is for CSV. JSON names its own fields.")
        rows = _keep(path, read_json_lines(file, options), batches)
        settle(rows, options)
        return SourceFile(path, "json", batches, rows, units=options.unit)
    table, totals = CsvFile(file, options), Totals(path, options.totals)
    rows = _keep(path, map(totals.remove_from, table), batches)
    settle(rows, options)
    totals.check(batches, rows)
    rows.fields = {name: c for name, c in rows.fields.items() if c.count or name not in table.layout.unnamed}
    return SourceFile(path, "csv", batches, rows, totals.skipped, units=options.unit)


def _first_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a folder or a pipe.\nName one CSV, JSON Lines, Avro or Parquet file.")
    try:
        with open_bytes(path) as file:
            start = file.read(8)
    except OSError as error:
        raise NotFoundError(f"cannot read {path}: {error.strerror}.\nCheck the path.") from None
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise DataError(f"{path} is {what}.\nUnpack it, or save it as CSV, JSON Lines, Avro or Parquet.")
    return start


def _keep(path: Path, batches: Iterable[Batch], spool: Spool[Batch], is_typed: bool = False) -> Profile:
    rows = Profile()
    for batch in batches:
        if not batch.lines:
            continue
        rows.count += len(batch.lines)
        for name, values in batch.columns.items():
            if is_typed:
                rows.field(name).count += sum(value is not None for value in values)
            else:
                rows.field(name).add(values)
        if "too wide" in rows.signs:
            raise SchemaError(f"{path} has over {MAX_FIELDS} columns.\nLeave some out.")
        spool.append(batch)
    if not rows.fields:
        raise DataError(f"{path} has no rows.\nCheck the export that made it.")
    return rows
