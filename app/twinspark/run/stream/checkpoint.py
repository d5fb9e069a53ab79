"""A stream's checkpoint: Spark's own files, and a manifest of what they are good for.

Format 1 is `twinspark.json`, and Spark's files under `spark/`. Format 2 adds the manifest's fields from `baseline` on,
whose defaults are what format 1 means. In format 3, the state of `deduplicate` also has a hash of each record.
`imports.json` and `health.json` are formats of their own, and may be missing.

A checkpoint may be on any Hadoop file system, which only the JVM can reach. Using it directly is no loss, as streams
never run through Spark Connect.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock, Timeout
from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from twinspark.config.home import home
from twinspark.connectors.files.folder import Folder
from twinspark.errors import CheckpointError
from twinspark.model.baseline import Baseline
from twinspark.model.coverage import FOREVER, Offsets, moment_of
from twinspark.model.source import LiveReader
from twinspark.model.stream_health import StreamHealth
from twinspark.spark.errors import summary

FORMAT_VERSION = 3
IMPORTS_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    identity: dict[str, Any]  # what may not change, by the words that name it in a refusal
    steps_without_columns: str
    spark_version: str
    layout: dict[str, Any]  # the schema that the state was built from
    start: dict[str, int]
    version: int = FORMAT_VERSION
    baseline: dict[str, Any] | None = None  # the one that the state goes on from
    began_at: int = 0  # a baseline with an earlier cut is no news. Times are in microseconds
    whole_from: int = -FOREVER  # windows that start before this lack records
    is_partial: bool = False  # the state lacks records, so a baseline that does is no loss
    folder: str = "spark"

    @property
    def continued(self) -> Baseline | None:
        return Baseline.from_json(self.baseline) if self.baseline else None

    @property
    def compares_copies(self) -> bool:
        return self.version >= 3

    @property
    def has_partial_windows(self) -> bool:
        return self.whole_from > -FOREVER

    @property
    def start_offsets(self) -> Offsets:
        return {int(partition): offset for partition, offset in self.start.items()}

    def differences(self, now: "Manifest") -> list[str]:
        changed = [name for name, value in self.identity.items() if now.identity.get(name) != value]
        if (
            "steps" in changed
            and self.spark_version != now.spark_version
            and self.steps_without_columns == now.steps_without_columns
        ):
            changed.remove("steps")
        return changed


class Checkpoint:
    def __init__(self, name: str, url: str | None) -> None:
        parts = urlsplit(url or "")
        self._local = None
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
        self._jvm: Any = spark.sparkContext._jvm
        self._files = self._path("").getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
        if not self._local:  # Spark's streams do not find the default name node for hdfs:///
            self.url = str(self._files.makeQualified(self._path("")).toString())

    def _path(self, name: str) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(f"{self.url}/{name}")

    def _read(self, name: str) -> str:
        stream = self._files.open(self._path(name))
        try:
            return bytes(stream.readAllBytes()).decode()
        finally:
            stream.close()

    def _write(self, name: str, content: object) -> None:
        try:
            stream = self._files.create(self._path(name), True)
            try:
                stream.write(json.dumps(content, indent=2).encode())
            finally:
                stream.close()
        except Py4JJavaError as error:
            raise self._unwritable(summary(error)) from error

    def imported_code(self) -> str | None:
        """The fingerprint of the code that the steps import. None if it was never noted, or only in part."""
        with suppress(ValueError):
            if self._files.exists(self._path("imports.json")):
                noted = json.loads(self._read("imports.json"))
                return str(noted["fingerprint"]) if noted["version"] == IMPORTS_VERSION else None
        return None

    def note_imported_code(self, fingerprint: str) -> None:
        self._write("imports.json", {"version": IMPORTS_VERSION, "fingerprint": fingerprint})

    def health(self) -> StreamHealth:
        with suppress(ValueError):  # a kill has cut it short
            if self._files.exists(self._path("health.json")):
                return StreamHealth.from_json(json.loads(self._read("health.json")))
        return StreamHealth()

    def note_health(self, health: StreamHealth) -> None:
        self._write("health.json", health.as_json())

    def manifest(self) -> Manifest | None:
        if not self._files.exists(self._path("twinspark.json")):
            return None
        try:
            fields = json.loads(self._read("twinspark.json"))
            if fields["version"] > FORMAT_VERSION:
                raise CheckpointError(f"the checkpoint {self} was written by a newer twinspark. Upgrade.")
            return Manifest(**fields)
        except (ValueError, KeyError, TypeError):
            raise CheckpointError(
                f"the manifest of the checkpoint {self} is damaged.\nStart again with --rebuild."
            ) from None

    def start_afresh(self, manifest: Manifest) -> None:
        """Ordered so that a crash at any point leaves a checkpoint that is either the old one or new."""
        self.check_lease()
        is_ours = any(self._files.exists(self._path(name)) for name in ("twinspark.json", "twinspark.partial"))
        if self._files.exists(self._path("spark")) and not is_ours:
            raise CheckpointError(f"{self} has a folder `spark` that is no checkpoint.\nName another --checkpoint.")
        self._write("twinspark.partial", asdict(manifest))
        for name in ("twinspark.json", "health.json"):
            self._files.delete(self._path(name), False)
        for file in self._files.listStatus(self._path("")):
            if re.fullmatch(r"spark(-[0-9a-f]{12})?", str(file.getPath().getName())):
                self._files.delete(file.getPath(), True)
        self._files.rename(self._path("twinspark.partial"), self._path("twinspark.json"))

    def next_offsets(self, manifest: Manifest, reader: LiveReader) -> Offsets:
        """Where the stream goes on."""
        return self.end_of(self.last_commit(manifest), manifest, reader)

    def last_commit(self, manifest: Manifest) -> int:
        commits = self._path(f"{manifest.folder}/commits")
        files = self._files.listStatus(commits) if self._files.exists(commits) else []
        return max((int(name) for file in files if (name := str(file.getPath().getName())).isdigit()), default=-1)

    def end_of(self, micro_batch: int, manifest: Manifest, reader: LiveReader) -> Offsets:
        if micro_batch < 0 or not manifest.start:
            return manifest.start_offsets
        return reader.offsets_in(json.loads(self._read(f"{manifest.folder}/offsets/{micro_batch}").splitlines()[2]))

    def time_of(self, micro_batch: int, manifest: Manifest) -> datetime:
        """What `current_timestamp()` is in that micro-batch."""
        return moment_of(self._metadata(micro_batch, manifest)["batchTimestampMs"] * 1000)

    def watermark_of(self, micro_batch: int, manifest: Manifest) -> int:
        """In microseconds. Spark finds a record late by the watermark of the micro-batch before its own."""
        return int(self._metadata(micro_batch - 1, manifest)["batchWatermarkMs"]) * 1000 if micro_batch else -FOREVER

    def _metadata(self, micro_batch: int, manifest: Manifest) -> Any:
        return json.loads(self._read(f"{manifest.folder}/offsets/{micro_batch}").splitlines()[1])
