"""Apicurio's schema registry, which offers the Confluent API."""

import http.client
import os
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from subprocess import Popen

from filelock import FileLock

from twinspark.config.ports import LOOPBACK
from twinspark.spark.artifacts import Bundle
from twinspark.spark.java import find_java
from twinspark.tools.stack.service import SMALL_JVM, Service

ARCHIVE = Bundle("registry", ("io.apicurio:apicurio-registry-app:2.3.1.Final",), archive=("all", "tar.gz"))
_API = "/apis/ccompat/v6"


class Registry(Service):
    name = "registry"
    flag = "registry"

    @property
    def address(self) -> str:
        return f"http://{super().address}{_API}"

    def start(self) -> "Popen[bytes]":
        java = [find_java("The schema registry"), *SMALL_JVM, "-Xmx384m", "-XX:TieredStopAtLevel=1"]
        listen = [f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={self.ports[0]}"]
        # Without WRITE_DELAY=0, a kill loses the schemas of the last half second, and their ids are given out again.
        storage = {"REGISTRY_DATASOURCE_URL": "jdbc:h2:file:./data/registry;WRITE_DELAY=0"}
        return self.spawn([*java, *listen, "-jar", str(_runner_jar())], env=os.environ | storage)

    def is_ready(self) -> bool:
        try:
            with closing(http.client.HTTPConnection(LOOPBACK, self.ports[0], timeout=5)) as connection:
                connection.request("GET", f"{_API}/subjects")
                return connection.getresponse().status == http.client.OK
        except (OSError, http.client.HTTPException):
            return False


def _runner_jar() -> Path:
    [archive] = ARCHIVE.fetch()
    unpacked = ARCHIVE.folder.with_name(f"{ARCHIVE.folder.name}-unpacked")
    with FileLock(unpacked.with_suffix(".lock")):
        if not unpacked.exists():
            scratch = Path(tempfile.mkdtemp(dir=unpacked.parent))
            with tarfile.open(archive) as files:
                files.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
                files.extractall(scratch)
            scratch.rename(unpacked)
    return next(unpacked.rglob("*-runner.jar"))
