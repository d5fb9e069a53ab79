"""A stream's checkpoint: Spark's own files, and a manifest of what they are good for.

`twinspark.json` is the manifest. It names the folder of Spark's files, beside which `<folder>-seen` has a copy of the
baseline's keys. `imports.json` and `health.json` are formats of their own, and may be missing.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock, Timeout
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from twinspark.config.home import home
from twinspark.connectors.files.folder import Folder
from twinspark.display.text import first_line
from twinspark.errors import CheckpointError, ServerError
from twinspark.model.baseline import StoredFrame
from twinspark.model.coverage import FOREVER, Offsets, moment_of
from twinspark.model.manifest import Manifest
from twinspark.model.pipeline import Pipeline
from twinspark.model.source import LiveReader
from twinspark.model.stream_health import StreamHealth
from twinspark.run.state.migrations import manifest_from
from twinspark.run.state.owners import short_digest
from twinspark.spark.expressions import nullable

IMPORTS_VERSION = 1


class Checkpoint:
    def __init__(self, name: str, url: str | None) -> None:
        parts = urlsplit(url or "")
        self._local = None
        self._last_log: tuple[str, list[str]] | None = None  # several parts of a stream ask for it
        self.check_lease: Callable[[], None] = lambda: None  # raises if another stream may have taken over
        if parts.scheme in ("", "file"):
            given = unquote(parts.path) if parts.scheme else url
            self._local = (Path(given).expanduser() if given else home() / "checkpoints" / name).resolve()
        self.url = f"file:{self._local}" if self._local else str(url).rstrip("/")

    def __str__(self) -> str:
        return str(self._local or self.url)

    def spark_folder(self, manifest: Manifest) -> str:
        return f"{self.url}/{manifest.folder}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock ends with its process, however that ends. Other file systems have `leased` instead."""
        if self._local is None:
            yield
            return
        lock = FileLock(self._local / "lock", thread_local=False)
        try:
            if self._local.parent == home() / "checkpoints":  # they hold users' keys
                self._local.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._local.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise self._taken() from None
        except OSError as error:
            raise self._unwritable(error.strerror) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def leased(self, spark: SparkSession) -> Iterator[None]:
        """Keeps a second stream off a checkpoint that is not local, through a file that this one keeps renewing."""
        if self._local:
            yield
            return
        with Folder(spark, self.url).locked(self._taken()) as self.check_lease:
            yield

    def _taken(self) -> CheckpointError:
        return CheckpointError(
            f"another stream is already running on the checkpoint {self}.\n"
            "Stop it, or give this one its own --checkpoint."
        )

    def _unwritable(self, why: str | None) -> CheckpointError:
        return CheckpointError(
            f"cannot write the checkpoint {self}: {why}\nGive this user the right to, or name another --checkpoint."
        )

    def attach(self, spark: SparkSession) -> None:
        self._folder = Folder(spark, self.url)
        if not self._local:  # Spark's streams do not find the default name node for hdfs:///
            self._folder = self._folder.qualified()
            self.url = self._folder.url

    def _read(self, name: str) -> Any:
        """None if it is missing."""
        text = self._folder.read(name)
        return None if text is None else json.loads(text)

    def _write(self, name: str, content: object) -> None:
        try:
            self._folder.write(name, json.dumps(content, indent=2))
        except ServerError as error:
            raise self._unwritable(first_line(str(error))) from error

    def imported_code(self) -> str | None:
        """The fingerprint of the code that the steps import. None if it was never noted, or only in part."""
        with suppress(ValueError):
            noted = self._read("imports.json")
            return str(noted["fingerprint"]) if noted and noted["version"] == IMPORTS_VERSION else None
        return None

    def note_imported_code(self, fingerprint: str) -> None:
        self._write("imports.json", {"version": IMPORTS_VERSION, "fingerprint": fingerprint})

    def health(self) -> StreamHealth:
        with suppress(ValueError):  # a kill has cut it short
            if noted := self._read("health.json"):
                return StreamHealth.from_json(noted)
        return StreamHealth()

    def note_health(self, health: StreamHealth) -> None:
        self._write("health.json", health.as_json())

    def manifest(self, pipeline: Pipeline) -> Manifest | None:
        try:
            if (fields := self._read("twinspark.json")) is None:
                return None
            if fields["version"] > Manifest.version:
                raise CheckpointError(f"the checkpoint {self} was written by a newer twinspark. Upgrade.")
            return manifest_from(fields, pipeline.name, bool(pipeline.handover))
        except (ValueError, KeyError, TypeError):
            raise CheckpointError(
                f"the manifest of the checkpoint {self} is damaged.\nStart again with --rebuild."
            ) from None

    def start_afresh(self, manifest: Manifest) -> None:
        """Ordered so that a crash at any point leaves a checkpoint that is either the old one or new."""
        self.check_lease()
        self._last_log = None
        names = self._folder.names()
        if "spark" in names and not {"twinspark.json", "twinspark.partial"} & {*names}:
            raise CheckpointError(f"{self} has a folder `spark` that is no checkpoint.\nName another --checkpoint.")
        self._write("twinspark.partial", asdict(manifest))
        of_spark = (name for name in names if re.fullmatch(r"spark(-[0-9a-f]{12})?(-seen)?", name))
        for name in ["twinspark.json", *of_spark]:
            self._folder.delete(name)
        self.note_health(self.health().starting_from(manifest.continued))
        self._folder.rename("twinspark.partial", "twinspark.json")

    def copy_of(self, manifest: Manifest, frame: StoredFrame) -> DataFrame | None:
        """With its copy of the baseline's frames, a stream outlives the topic that they came from."""
        name, schema = _copy_name(manifest, frame), nullable(StructType.fromJson(frame.schema))
        assert isinstance(schema, StructType)
        if not self._folder.exists(f"{name}.done"):
            return None
        return self._folder.spark.read.schema(schema).parquet(f"{self.url}/{name}")

    def keep_copy(self, manifest: Manifest, frame: StoredFrame, rows: DataFrame) -> None:
        rows.write.mode("overwrite").parquet(f"{self.url}/{_copy_name(manifest, frame)}")
        self._folder.write(f"{_copy_name(manifest, frame)}.done", "")

    def next_offsets(self, manifest: Manifest, reader: LiveReader) -> Offsets:
        """Where the stream goes on."""
        return self.end_of(self.last_commit(manifest), manifest, reader)

    def last_commit(self, manifest: Manifest) -> int:
        return max(
            (int(name) for name in self._folder.names(f"{manifest.folder}/commits") if name.isdigit()), default=-1
        )

    def end_of(self, micro_batch: int, manifest: Manifest, reader: LiveReader) -> Offsets:
        if micro_batch < 0 or not manifest.start:
            return manifest.start_offsets
        return reader.offsets_in(json.loads(self._log(micro_batch, manifest)[2]))

    def time_of(self, micro_batch: int, manifest: Manifest) -> datetime:
        """What `current_timestamp()` is in that micro-batch."""
        return moment_of(self._metadata(micro_batch, manifest)["batchTimestampMs"] * 1000)

    def watermark_of(self, micro_batch: int, manifest: Manifest) -> int:
        """In microseconds. Spark finds a record late by the watermark of the micro-batch before its own."""
        return int(self._metadata(micro_batch - 1, manifest)["batchWatermarkMs"]) * 1000 if micro_batch else -FOREVER

    def _metadata(self, micro_batch: int, manifest: Manifest) -> Any:
        return json.loads(self._log(micro_batch, manifest)[1])

    def _log(self, micro_batch: int, manifest: Manifest) -> list[str]:
        name = f"{manifest.folder}/offsets/{micro_batch}"
        if (last := self._last_log) is None or last[0] != name:
            last = self._last_log = name, (self._folder.read(name) or "").splitlines()
        return last[1]


def _copy_name(manifest: Manifest, frame: StoredFrame) -> str:
    return f"{manifest.folder}-seen/{frame.start}-{frame.end}-{short_digest(frame.schema)}"
