"""What the stack needs to know of a server."""

from abc import ABC, abstractmethod
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen
from typing import Any, ClassVar

from twinspark.config.home import server_folder
from twinspark.config.ports import LOOPBACK, is_listening
from twinspark.errors import SetupError

# These servers idle beside Spark, so they take small heaps and the cheapest collector.
SMALL_JVM = ["-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true"]
_LOG_LINES_SHOWN = 15


class Service(ABC):
    name: ClassVar[str]
    flag: ClassVar[str]  # the connection option that takes its address
    port_count: ClassVar[int] = 1

    def __init__(self, ports: list[int]) -> None:
        self.ports = ports
        self.folder = server_folder(self.name)
        self.log = self.folder / "server.log"

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.ports[0]}"

    @abstractmethod
    def start(self) -> "Popen[bytes]":
        """Fetches and configures the server, and starts it."""

    def is_ready(self) -> bool:
        return is_listening(self.ports[0])

    def spawn(self, command: list[str], **options: Any) -> "Popen[bytes]":
        """Starts a process that outlives this one, and that Ctrl-C in this terminal does not reach."""
        options.setdefault("cwd", self.folder)
        with self.log.open("ab") as output:
            return Popen(command, stdin=DEVNULL, stdout=output, stderr=STDOUT, start_new_session=True, **options)

    def prepare_with(self, command: list[str], **options: Any) -> None:
        if self.spawn(command, **options).wait() != 0:
            raise self.failure("could not be set up")

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, encoding="utf-8")
        return path

    def failure(self, what: str) -> SetupError:
        end = "\n".join(self.log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:])
        return SetupError(f"{self.name} {what}. The end of {self.log}:\n{end}")
