"""Which database a JDBC URL means, whoever logs in and however the driver is tuned."""

import re
from urllib.parse import unquote

from twinspark.config.connections import JdbcConnection, as_text

_DEFAULT_PORTS = {"postgresql": 5432, "mariadb": 3306, "mysql": 3306, "sqlserver": 1433, "hive2": 10000}
_CHOOSING_OPTIONS = ("currentschema", "schema", "database", "databasename", "instancename", "servername")


def server_of(connection: JdbcConnection) -> str:
    """Such as `db1:5432,db2:5432/ledger currentschema=eu`."""
    place, *pairs = re.split(r"[?;&]", connection.address)
    _, kind, place = [*place.split(":", 2), ""][:3]
    given = [*as_text(connection.properties).items(), *(pair.partition("=")[::2] for pair in pairs)]
    options = {name.lower(): unquote(value) for name, value in given}
    if path := re.search(r"search_path=([^\s+]+)", options.get("options", "")):
        options.setdefault("currentschema", path[1])
    chosen = [f"{name}={options[name]}" for name in _CHOOSING_OPTIONS if options.get(name)]
    place = place.rpartition("@")[2]  # a login comes before it
    if kind == "postgresql" and "//" not in place:
        place = f"///{place.lstrip('/')}"
    if "//" not in place and "@" not in connection.address:
        return " ".join([place, *chosen])
    hosts, _, database = place.split("//", 1)[-1].partition("/")
    database = re.split(r":\w+=", database)[0]  # DB2's options follow a colon
    if kind == "postgresql":
        database = database or options.get("user") or connection.user or ""
    listed = ",".join(sorted(_with_port(host, kind) for host in hosts.lower().split(",")))
    return " ".join([f"{listed}/{unquote(database)}", *chosen])


def _with_port(host: str, kind: str) -> str:
    lacks_port = kind in _DEFAULT_PORTS and not re.search(r":\d+$", host)
    return f"{host or 'localhost'}:{_DEFAULT_PORTS[kind]}" if lacks_port else host
