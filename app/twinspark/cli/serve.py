"""twinspark serve"""

import shlex
import subprocess
import sys
import time
from typing import TYPE_CHECKING

import click

from twinspark.cli import options
from twinspark.cli.following import stop_requests
from twinspark.cli.reporting import say
from twinspark.config.home import ServerRecord, running_address, secret_file, server_folder
from twinspark.config.ports import is_free, ports_for
from twinspark.errors import SetupError, UsageError
from twinspark.retrying import retry

if TYPE_CHECKING:
    from twinspark.config.settings import Settings

_REFRESH_SECONDS = 0.5


@click.command("serve")
@click.option("--port", type=click.IntRange(1024, 65535), help="The JDBC port. [default: the last one, or a free one]")
@click.option("--detach", is_flag=True, help="Return once it is up, and leave it running.")
@click.option("--stop", is_flag=True, help="Stop the one that runs.")
@click.option("--allow-partial", is_flag=True, help="Also offer the topics that have lost their beginning.")
@options.engine
def command(port: int | None, detach: bool, stop: bool, allow_partial: bool, settings: "Settings") -> None:
    """Offer the topics over JDBC, on loopback, and keep an engine warm for `aggregate` and `sql`.

    \b
    Example:
      twinspark serve --port 10000
    """
    if detach and stop:
        raise UsageError("give --detach or --stop, not both.")
    if stop:
        _stop()
    elif detach:
        _detach()
    else:
        _serve(port, allow_partial, settings)


def _stop() -> None:
    from twinspark.tools.stack.control import stop

    if not running_address("sql"):
        say("No server is running.")
    stop("sql")


def _detach() -> None:
    if address := running_address("sql"):
        raise SetupError(f"a server is already running for this home: {address}. To stop it: twinspark serve --stop")
    given = click.get_current_context().params
    # Not with -m, which would let a file in the working folder stand in for a module.
    command = [sys.executable, "-c", "import sys; del sys.path[0]; from twinspark.cli import main; main()", "serve"]
    command += [
        f"--{name}={value}" for name, value in given.items() if isinstance(value, str) or (name == "port" and value)
    ]
    command += [f"--conf={name}={value}" for name, value in given["conf"].items()]
    command += ["--allow-partial"] if given["allow_partial"] else []
    log = server_folder("sql") / "server.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    say("Starting Spark and the JDBC server.")
    with log.open("w") as output:
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )

    def own_record() -> ServerRecord | None:
        if (record := ServerRecord.read("sql")) and record.pid == server.pid and record.process():
            return record
        if server.poll() is not None:
            raise SetupError(f"the server did not start.\n{log.read_text(errors='replace').strip()}")
        return None

    try:
        record = retry(own_record)
    except KeyboardInterrupt:
        server.terminate()
        raise
    assert record
    click.echo(record.address)
    say(f"{_how_to_connect(record.address)}\nIts messages go to {log}\nTo stop it: twinspark serve --stop")


def _how_to_connect(url: str) -> str:
    from twinspark.spark.versions.installed import spark_home

    secret = str(secret_file("sql"))
    beeline = shlex.join([str(spark_home() / "bin" / "beeline"), "-u", url, "-n", "twinspark", "-w", secret])
    return f"The user is twinspark, and the password is in {secret}\nTry: {beeline}"


def _serve(port: int | None, allow_partial: bool, settings: "Settings") -> None:
    from twinspark.cli.relayed import taking_commands
    from twinspark.tools.sql.server import serving

    ports = ports_for("sql", 2, {port} if port else set())
    if port and not is_free(port) and not running_address("sql"):
        raise SetupError(f"port {port} is in use. Choose another, or leave --port out.")
    server = serving(settings, [port or ports[0], ports[1]], taking_commands, allow_partial)
    with server as (url, views), stop_requests() as requests:
        click.echo(url)
        say(f"{_how_to_connect(url)}\nStop with Ctrl-C.")
        while not requests:
            views.refresh()
            time.sleep(_REFRESH_SECONDS)
