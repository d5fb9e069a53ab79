"""Where the servers are, and the credentials for them.

A value comes from the first of: an option, the environment, `twinspark.toml`, the running local stack.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import SecretStr, ValidationError

from twinspark.backports import tomllib
from twinspark.config.connections import (
    CassandraConnection,
    Connection,
    JdbcConnection,
    KafkaConnection,
    RegistryConnection,
    as_text,
    read_secret,
)
from twinspark.config.home import running_address, secret_file
from twinspark.config.masking import SECRET_NAME, remember
from twinspark.config.notices import warn
from twinspark.errors import SettingsError, did_you_mean

# Those that are not a connection's.
VARIABLES = {
    "TWINSPARK_CONFIG": "The settings file. By default `twinspark.toml` in the working folder",
    "TWINSPARK_HOME": "For checkpoints, logs and the local stack's data. By default `~/.local/share/twinspark`",
    "TWINSPARK_STATE": "The folder or Hadoop URL for segments, as `state` in the file. By default in the home folder",
    "TWINSPARK_LOG_FORMAT": "`json` for messages as JSON",
    "TWINSPARK_MAVEN_MIRROR": "The URL of a Maven repository to fetch jars from",
    "TWINSPARK_BUNDLE": "The default for `submit --bundle`",
    "XDG_CACHE_HOME": "Jars are kept under `twinspark/` there, for all homes. By default `~/.cache`",
}
# The connection that leads to the running `twinspark serve`, unless it is configured to lead elsewhere.
SQL_SERVER = "sql"
_SQL_SERVER_URLS = ("jdbc:hive2:", "jdbc:lsql:")
_ON_THIS_MACHINE = re.compile(r"(^|[/@:=])(localhost|127(\.\d+){3}|\[::1])([:/,;?]|$)|^jdbc:(sqlite|duckdb):")
_REFERENCE = re.compile(r"\$\{(env|file):([^}]+)\}")


_KINDS: tuple[type[Connection], ...] = (KafkaConnection, RegistryConnection, CassandraConnection, JdbcConnection)
_C = TypeVar("_C", bound=Connection)


@dataclass(frozen=True)
class Settings:
    """The connections of a run. Each is looked up when it is first needed, so an unused one may be missing."""

    kafka: str | None = None
    registry: str | None = field(default=None, repr=False)
    cassandra: str | None = None
    jdbc: str | None = field(default=None, repr=False)
    config: str | Path | None = None
    conf: Mapping[str, str] = field(default_factory=dict, repr=False)  # Spark settings
    local_only: bool = False  # ignore the environment and the file
    state: str | Path | None = None  # where segments are kept
    _found: dict[tuple[str, str | None], Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def connection(self, kind: type[_C], name: str | None = None) -> _C:
        """The default connection of a kind, or that of the section `[connections.NAME]`."""
        if name == SQL_SERVER and not self._own_address(kind, name):
            is_default = (self._own_address(kind, None) or "").startswith(_SQL_SERVER_URLS)
            name = None if is_default else name
        if (kind.kind, name) not in self._found:
            self._found[kind.kind, name] = self._build(kind, name)
        found: _C = self._found[kind.kind, name]
        return found

    def has(self, kind: type[Connection], name: str | None = None) -> bool:
        return bool(self._own_address(kind, name) or self._local_address(kind, name))

    def all_connections(self) -> list[tuple[str | None, Connection]]:
        """Each with its name. One that only the environment has is named in lower case."""
        names = self._names()
        return [(name, self.connection(kind, name)) for name in names for kind in _KINDS if self.has(kind, name)]

    def own_databases(self) -> list[JdbcConnection]:
        """Every configured JDBC connection. Their jars and dialect prefixes must be known before Spark starts."""
        names = self._names()
        return [self.connection(JdbcConnection, name) for name in names if self._own_address(JdbcConnection, name)]

    def state_folder(self) -> str | None:
        """None for the default."""
        if self.state or self.local_only:
            return str(self.state) if self.state else None
        given = os.environ.get("TWINSPARK_STATE") or _resolve_references(self._file().get("state"))
        if not isinstance(given, str | None):
            raise SettingsError('state is a folder or a URL, and stands above the sections: state = "hdfs:///state"')
        return given

    def spark_settings(self) -> dict[str, str]:
        """The user's own: the file's [spark] section, and `conf` over it."""
        own = as_text(_resolve_references(_flatten(self._file().get("spark", {})))) | dict(self.conf)
        for name in filter(SECRET_NAME.search, own):
            remember(own[name])
        if prefixes := [prefix for database in self.own_databases() for prefix in database.backtick_prefixes]:
            own.setdefault("spark.twinspark.backtickPrefixes", ",".join(prefixes))
        return own

    def _names(self) -> list[str | None]:
        kinds = "|".join(kind.kind for kind in _KINDS)
        variables = (re.fullmatch(rf"twinspark_(\w+)_({kinds})(_address)?", each.lower()) for each in os.environ)
        named = [*self._file().get("connections", {}), *(each[1] for each in variables if each)]
        return [None, *dict.fromkeys(named)]

    def _build(self, kind: type[_C], name: str | None) -> _C:
        own_address = self._own_address(kind, name)
        address = own_address or self._local_address(kind, name)
        if address is None:
            raise self._missing(kind, name)
        values = self._section(kind, name) | {"address": address}
        if not own_address and name is None and any(map(self._is_foreign, _KINDS)):
            warn(
                "local-stack-used", f"no {kind.kind} connection is configured, so the local stack's is used: {address}"
            )
        try:
            prefix = "TWINSPARK_IGNORED_" if self.local_only else f"{_variable(kind, name)}_"
            connection = kind(**_resolve_references(values) | {"_env_prefix": prefix})
        except ValidationError as invalid:
            problems = "\n".join(_describe(kind, problem) for problem in invalid.errors(include_input=False))
            raise SettingsError(f"the {kind.kind} connection is not valid:\n{problems}") from None
        if isinstance(connection, JdbcConnection) and not connection.password:
            _log_in_locally(connection)
        return connection

    def _own_address(self, kind: type[Connection], name: str | None) -> str | None:
        if self.local_only:
            return None
        option = getattr(self, kind.kind) if name is None else None
        variable = _variable(kind, name)
        from_environment = os.environ.get(variable) or os.environ.get(f"{variable}_ADDRESS")
        address = option or from_environment or self._section(kind, name).get("address")
        return str(address) if address else None

    def _local_address(self, kind: type[Connection], name: str | None) -> str | None:
        if name is not None:
            return running_address(SQL_SERVER) if name == SQL_SERVER and kind is JdbcConnection else None
        return None if self._kept_from_local_stack() else running_address(kind.local_service)

    def _is_foreign(self, kind: type[Connection]) -> bool:
        return self._own_address(kind, None) not in (None, running_address(kind.local_service))

    def _kept_from_local_stack(self) -> type[Connection] | None:
        """The connection whose server must not meet the local stack by accident, as when a variable is forgotten.

        It would be written with totals of trial data, or its own data would end up here.
        """
        if self._own_address(KafkaConnection, None):  # naming the stack's Kafka chooses the stack
            return KafkaConnection if self._is_foreign(KafkaConnection) else None
        addresses = ((kind, self._own_address(kind, None)) for kind in _KINDS)
        return next((kind for kind, address in addresses if address and not _ON_THIS_MACHINE.search(address)), None)

    def _missing(self, kind: type[Connection], name: str | None) -> SettingsError:
        if name == SQL_SERVER and kind is JdbcConnection:
            return SettingsError("no SQL server is running.\nStart one in another terminal: twinspark serve")
        if name is not None:
            hint = did_you_mean(name, set(self._file().get("connections", {})) - {name})
            return SettingsError(
                f'connection "{name}" has no {kind.kind} address.{hint}\n'
                f"Add [connections.{name}.{kind.kind}] to twinspark.toml, or set {_variable(kind, name)}."
            )
        how = f"Give --{kind.kind}, set {_variable(kind, None)}, or add [{kind.kind}] to twinspark.toml"
        if own := self._kept_from_local_stack():
            local = running_address(KafkaConnection.local_service)
            choice = f" To use the local stack: --kafka {local}" if local and own is not KafkaConnection else ""
            return SettingsError(
                f"no {kind.kind} connection is given, and the local stack's is never mixed with your own {own.kind} "
                f"connection.\n{how}.{choice}"
            )
        return SettingsError(
            f"no {kind.kind} connection is given, and the local stack's {kind.local_service} is not running.\n"
            f"{how}; or start the local servers: twinspark stack up"
        )

    def _section(self, kind: type[Connection], name: str | None) -> dict[str, Any]:
        sections = self._file() if name is None else self._file().get("connections", {}).get(name, {})
        section = sections.get(kind.kind, {})
        if not isinstance(section, dict):
            return {"address": section}
        return {key: _flatten(value) if key.endswith("properties") else value for key, value in section.items()}

    def _file(self) -> dict[str, Any]:
        named = self.config or os.environ.get("TWINSPARK_CONFIG")
        path = Path(named or "twinspark.toml")
        if self.local_only or not (named or path.exists()):
            return {}
        try:
            content: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SettingsError(f"cannot read {path}: {error}") from None
        known = [kind.kind for kind in _KINDS] + ["connections", "spark", "state"]
        for key in content.keys() - known:
            raise SettingsError(f'{path} has an unknown section "{key}".{did_you_mean(key, known)}')
        return content


def _variable(kind: type[Connection], name: str | None) -> str:
    return re.sub(r"\W", "_", "_".join(filter(None, ["twinspark", name, kind.kind]))).upper()


def _log_in_locally(connection: JdbcConnection) -> None:
    """Supplies the generated password, if the URL leads to this home's PostgreSQL or `twinspark serve`."""
    url = connection.address
    for server in (JdbcConnection.local_service, SQL_SERVER):
        address = running_address(server)
        if address and url.split("/")[:3] == address.split("/")[:3] and "password=" not in url:
            connection.password = SecretStr(remember(read_secret(secret_file(server))))
            if server == SQL_SERVER:  # Hive's driver sends no password without a user
                connection.user = connection.user or "twinspark"


def _flatten(table: Any, prefix: str = "") -> Any:
    """TOML reads an unquoted `a.b = 1` as nested tables, and the clients want the dotted name."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _resolve_references(value: Any) -> Any:
    """Replaces ${env:NAME} and ${file:PATH}, so that the file itself holds no secret."""

    def look_up(reference: re.Match[str]) -> str:
        source, name = reference.groups()
        try:
            return os.environ[name] if source == "env" else read_secret(Path(name).expanduser())
        except (KeyError, OSError):
            raise SettingsError(f"twinspark.toml refers to {reference[0]}, which is not there.") from None

    if isinstance(value, dict):
        return {key: _resolve_references(item) for key, item in value.items()}
    return _REFERENCE.sub(look_up, value) if isinstance(value, str) else value


def _describe(kind: type[Connection], problem: Any) -> str:
    name = str(problem["loc"][0]) if problem["loc"] else kind.kind
    if problem["type"] == "extra_forbidden":
        return f"  {name}: no such setting.{did_you_mean(name, kind.model_fields)}"
    return f"  {name}: {problem['msg'].removeprefix('Value error, ')}"
