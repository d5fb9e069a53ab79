"""A folder on a Hadoop file system, reached through the JVM. See FileOperation.java."""

import json
import logging
import math
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from twinspark.errors import ServerError, SetupError, TwinsparkError
from twinspark.retrying import retry
from twinspark.spark.calls import call_jvm
from twinspark.spark.causes import Cause
from twinspark.spark.errors import diagnosis, translated_errors

log = logging.getLogger(__name__)
OWN_FOLDER = "_twinspark"  # readers pass over a name that begins with an underscore
_LOCKS = f"{OWN_FOLDER}/locks"
_RENEWAL_SECONDS = 2
_LEASE_MILLISECONDS = 20_000


@dataclass(frozen=True)
class Listing:
    root: str
    changed_at: dict[str, int]  # by each file's URL, in milliseconds
    empty: list[str]
    hidden_folders: list[str]
    logs_above: list[str]  # those with which a folder above it marks the files that count, such as _delta_log
    versions: dict[str, str]  # by URL, if they were asked for. Each differs once its file has changed

    def size_of(self, path: str) -> int:
        """In bytes, of a relative path, in a listing that has versions."""
        return int(self.versions[f"{self.root}/{path}"].partition(" ")[0])

    @property
    def relative(self) -> set[str]:
        return {url.removeprefix(f"{self.root}/") for url in self.changed_at}


@dataclass(frozen=True)
class Folder:
    spark: SparkSession
    url: str

    def _ask(self, name: str, **request: Any) -> Any:
        options = {"place": f"{self.url}/{name}".rstrip("/"), "request": json.dumps(request)}
        with translated_errors():
            return json.loads(call_jvm(self.spark, "twinspark.files.FileOperation", **options))

    def listing(self, name: str = "", as_source: bool = False) -> Listing:
        found = self._ask(name, do="list", looks_above=as_source, with_versions=as_source)
        files = {url: changed for url, changed in found["files"].items() if not url.endswith("/")}
        hidden = [url.split("/")[-2] for url in found["files"] if url.endswith("/")]
        return Listing(found["root"], files, found["empty"], hidden, found["above"], found["versions"])

    def qualified(self) -> "Folder":
        """The same folder, by a URL that names its file system in full, as `hdfs:///` does not."""
        return Folder(self.spark, self._ask("", do="qualify"))

    def exists(self, name: str) -> bool:
        return bool(self._ask(name, do="exists"))

    def names(self, name: str = "") -> list[str]:
        """The files and folders directly in a folder, hidden ones too. A missing folder has none."""
        return sorted(self._ask(name, do="names"))

    def read(self, name: str) -> str | None:
        """None if there is no such file."""
        text: str | None = self._ask(name, do="read")
        return text

    def write(self, name: str, text: str) -> None:
        """A reader finds the old text or the new, and never a part of it."""
        self._ask(name, do="write", text=text)

    def delete(self, name: str) -> None:
        """Deletes a file, or a folder with all that is in it. It may be missing."""
        self._ask(name, do="delete")

    def rename(self, name: str, new_name: str) -> None:
        """Renames a file, over any that has the new name."""
        self.replace([(f"{self.url}/{name}", new_name, False)])

    def replace(self, moves: Sequence[tuple[str, str, bool]]) -> None:
        """Each move is the URL of a file, the name that it takes, and whether no file has that name yet."""
        self._ask("", do="move", moves=[{"from": a, "to": f"{self.url}/{b}", "is_new": new} for a, b, new in moves])

    @contextmanager
    def locked(self, refusal: TwinsparkError | None = None) -> Iterator[Callable[[], None]]:
        """Keeps other writers out. Yields a function that raises if this one has stalled, and lost its turn.

        Each writer leaves a file, and goes ahead if it then sees no other. That needs no atomic operation, which object
        stores lack. A file that is not renewed is that of a killed writer. With a `refusal`, that is raised instead
        of waiting for one that is alive.
        """
        name, done = f"{_LOCKS}/{uuid.uuid4().hex}", threading.Event()
        has_lapsed, renewed_at = False, time.monotonic()

        def renew() -> None:
            nonlocal has_lapsed, renewed_at
            while not done.wait(_RENEWAL_SECONDS):
                with suppress(TwinsparkError, OSError):
                    began = time.monotonic()
                    self.write(name, "")
                    has_lapsed |= (time.monotonic() - renewed_at) * 1000 > _LEASE_MILLISECONDS
                    renewed_at = began

        def check() -> None:
            if has_lapsed or (time.monotonic() - renewed_at) * 1000 > _LEASE_MILLISECONDS * 0.75:
                raise ServerError(f"this run stalled, so another may have written {self.url} meanwhile.\nRun again.")

        renewing = threading.Thread(target=renew, daemon=True)
        try:
            renewed_at = self._wait_for_turn(name, refusal)
            renewing.start()
            yield check
        finally:
            done.set()
            if renewing.is_alive():
                renewing.join()
            with suppress(TwinsparkError, OSError):  # it lapses by itself
                self.delete(name)

    def _wait_for_turn(self, name: str, refusal: TwinsparkError | None) -> float:
        """Returns when the lock was written."""
        began, next_word = 0.0, time.monotonic() + 5

        def is_alone() -> bool:
            nonlocal began, next_word
            began = time.monotonic()
            self.write(name, "")
            locks = {url.rpartition("/")[2]: at for url, at in self.listing(_LOCKS).changed_at.items()}
            now = locks.pop(name.rpartition("/")[2])  # by the file system's own clock
            for lapsed in [other for other, renewed in locks.items() if now - renewed > _LEASE_MILLISECONDS]:
                self.delete(f"{_LOCKS}/{lapsed}")
                del locks[lapsed]
            if locks:
                self.delete(name)
                if began > next_word:
                    log.info("Waiting for another run that writes %s, or for 20 seconds if it was killed", self.url)
                    next_word = began + 60
            return not locks

        seconds = _LEASE_MILLISECONDS / 1000 + 5 if refusal else math.inf
        if not retry(is_alone, seconds=seconds, pause=lambda failures: random.uniform(0.02, 0.3)) and refusal:
            raise refusal
        return began


@diagnosis
def _lacks_s3(cause: Cause) -> TwinsparkError | None:
    if cause.is_a("java.lang.ClassNotFoundException") and "org.apache.hadoop.fs.s3a." in cause.message:
        return SetupError(
            "this Spark lacks Hadoop's S3 connector.\n"
            "twinspark fetches it once an S3 setting is given, such as spark.hadoop.fs.s3a.endpoint.region."
        )
    return None
