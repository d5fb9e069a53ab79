"""A real MariaDB for the whole run, with the defaults that most often change a value."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.servers import eventually


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def program(name):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if path is None:
        pytest.fail(f"{name} is missing. Install MariaDB (apt install mariadb-server, or brew install mariadb).")
    return path


@dataclass
class MariaDb:
    port: int

    @property
    def url(self):
        return f"jdbc:mariadb://127.0.0.1:{self.port}/tests?user=root"

    def client(self, statements):
        command = [program("mariadb"), "--no-defaults", "--host=127.0.0.1", f"--port={self.port}", "--user=root"]
        command += ["--batch", "--raw", "--skip-column-names", "--default-character-set=utf8mb4"]
        return subprocess.run(command, input=statements, capture_output=True, encoding="utf-8", check=False)

    def sql(self, statements):
        """Runs statements in UTC with MariaDB's own client. Rows are tuples of text and None: select HEX() of tabs."""
        result = self.client(f"USE tests; SET time_zone = '+00:00'; {statements}")
        assert result.returncode == 0, result.stderr
        lines = result.stdout.split("\n")[:-1]
        return [tuple(None if value == "NULL" else value for value in line.split("\t")) for line in lines]


@pytest.fixture(scope="session")
def mariadb():
    # Not under pytest's own folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="mariadb-") as folder:
        log = Path(folder, "log")
        shared = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        shared += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        install = [program("mariadb-install-db"), *shared, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        database = MariaDb(free_port())
        command = [program("mariadbd"), *shared, "--bind-address=127.0.0.1", f"--port={database.port}"]
        command += [f"--socket={folder}/socket", f"--log-error={log}", "--character-set-server=utf8mb4"]
        command += ["--default-time-zone=+05:30", "--sql-mode="]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(
                    lambda: server.poll() is not None or database.client("CREATE DATABASE tests").returncode == 0
                )
                assert server.poll() is None, log.read_text()
                yield database
            finally:
                server.kill()
