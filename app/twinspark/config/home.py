"""The folders that twinspark keeps, and the record of the local servers that run from them."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import platformdirs
import psutil

from twinspark.errors import SetupError

BUILT = Path(__file__).parent.parent / "_built"
SERVER_RECORD_VERSION = 1


def home() -> Path:
    """Holds the local stack's data, the checkpoints and the logs."""
    return Path(os.environ.get("TWINSPARK_HOME") or platformdirs.user_data_dir("twinspark")).expanduser().resolve()


def cache() -> Path:
    """Holds downloads, and is shared by all homes."""
    return platformdirs.user_cache_path("twinspark")


def server_folder(name: str) -> Path:
    return home() / "stack" / name


def write_private(path: Path, text: str) -> None:
    """Replaces a file in one step, with one that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.touch(mode=0o600)
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _started_after_boot(process: psutil.Process) -> float:
    # Unlike the creation time, this does not move when the clock is set.
    return process.create_time() - psutil.boot_time()


@dataclass(frozen=True)
class ServerRecord:
    """A local server's process and address. It outlives the process, so that a restart finds the same ports."""

    name: str
    pid: int
    started_after_boot: float
    ports: list[int]
    address: str
    version: int = SERVER_RECORD_VERSION

    @classmethod
    def save(cls, name: str, pid: int, ports: list[int], address: str) -> "ServerRecord":
        record = cls(name, pid, _started_after_boot(psutil.Process(pid)), ports, address)
        write_private(server_folder(name) / "server.json", json.dumps(asdict(record)))
        return record

    @classmethod
    def read(cls, name: str) -> "ServerRecord | None":
        path = server_folder(name) / "server.json"
        if not path.exists():
            return None
        fields = json.loads(path.read_text(encoding="utf-8"))
        if fields["version"] > SERVER_RECORD_VERSION:
            raise SetupError(f"{path} was written by a newer twinspark. Upgrade, or use another TWINSPARK_HOME.")
        return cls(**fields)

    def process(self) -> psutil.Process | None:
        """The server, if it still runs. A process that merely reuses its id is not it."""
        try:
            process = psutil.Process(self.pid)
            same = abs(_started_after_boot(process) - self.started_after_boot) < 0.5
            # A killed JVM shows as a zombie while its other threads still hold its ports.
            has_ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
            return process if same and not has_ended else None
        except psutil.NoSuchProcess:
            return None


def running_address(name: str) -> str | None:
    record = ServerRecord.read(name)
    return record.address if record and record.process() else None


def secret_file(name: str) -> Path:
    """Where a local server's generated password or token is."""
    return server_folder(name) / "secret"
