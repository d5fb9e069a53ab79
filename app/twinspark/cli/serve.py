"""twinspark serve"""

import time
from typing import TYPE_CHECKING

import click

from twinspark.cli import options
from twinspark.cli.following import stop_requests
from twinspark.cli.reporting import say
from twinspark.config.home import running_address
from twinspark.config.ports import is_free, ports_for
from twinspark.errors import SetupError

if TYPE_CHECKING:
    from twinspark.config.settings import Settings

_REFRESH_SECONDS = 0.5


@click.command("serve")
@click.option("--port", type=click.IntRange(1024, 65535), help="The JDBC port. [default: the last one, or a free one]")
@options.engine
def command(port: int | None, settings: "Settings") -> None:
    """Offer the topics over JDBC, on loopback, and keep an engine warm for `aggregate` and `sql`.

    \b
    Example:
      twinspark serve --port 10000
    """
    from twinspark.spark.java import spark_home
    from twinspark.tools.sql.server import serving

    ports = ports_for("sql", 2, {port} if port else set())
    if port and not is_free(port) and not running_address("sql"):
        raise SetupError(f"port {port} is in use. Choose another, or leave --port out.")
    with serving(settings, [port or ports[0], ports[1]]) as (url, views), stop_requests() as requests:
        click.echo(url)
        say(f"Try: {spark_home() / 'bin' / 'beeline'} -u {url}\nStop with Ctrl-C.")
        while not requests:
            views.refresh()
            time.sleep(_REFRESH_SECONDS)
