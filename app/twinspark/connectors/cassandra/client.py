"""Cassandra's schema through the Python driver, and the options for Spark's connector."""

import hashlib
import random
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from cassandra import AuthenticationFailed, ConsistencyLevel, DriverException, RequestValidationException
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.policies import DCAwareRoundRobinPolicy

from twinspark.config.connections import TIMEOUT_SECONDS, CassandraConnection, as_text
from twinspark.config.home import cache
from twinspark.connectors.cassandra.tls import context_for
from twinspark.errors import ServerError, SettingsError

_DEFAULT_PORT = 9042
_DDL_SECONDS = 60
# The connector's own list has only ciphers that current servers and JVMs have dropped.
_CIPHERS = (
    "TLS_AES_128_GCM_SHA256,TLS_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,"
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
)
_TRUST_STORE_PASSWORD = "changeit"  # the format demands one, but the store holds only public certificates


@dataclass(frozen=True)
class TableSchema:
    types: dict[str, str]
    key: list[str]


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Cassandra:
    def __init__(self, connection: CassandraConnection) -> None:
        self.connection = connection
        try:
            hosts = [urlsplit(f"//{host.strip()}") for host in connection.address.split(",")]
            self.hosts = [(str(host.hostname), host.port or _DEFAULT_PORT) for host in hosts]
        except ValueError:
            raise SettingsError(f'"{connection.shown}" is not a Cassandra address. Write HOST:PORT.') from None
        self._uses_tls = connection.tls or bool(connection.ca_file or connection.cert_file)
        # The connector shares a session among equal settings, and a session that met an outage can hang for good.
        # A value of its own gives each run a new one.
        self._keep_alive_ms = random.SystemRandom().randrange(60_000, 120_000)

    def spark_options(self) -> dict[str, str]:
        connection = self.connection
        options = {
            "connection.host": connection.address,
            "connection.timeoutMS": str(TIMEOUT_SECONDS * 1000),
            "connection.keepAliveMS": str(self._keep_alive_ms),
            "connection.quietPeriodBeforeCloseMS": "0",
            "output.consistency.level": connection.consistency,
            "output.ignoreNulls": "false",  # or an older run's value would show through a null
            "output.concurrent.writes": "32",  # with its own 5, a task mostly waits for answers
            # A batch has rows of one partition only. With its own 1 KiB, a node takes twice as long over them.
            "output.batch.size.bytes": "8192",
            "query.retry.count": "5",
        }
        if connection.datacenter:
            options["connection.localDC"] = connection.datacenter
        if connection.user:
            options |= {"auth.username": connection.user, "auth.password": connection.plain_password}
        if self._uses_tls:
            options |= {"connection.ssl.enabled": "true", "connection.ssl.enabledAlgorithms": _CIPHERS}
        if self._uses_tls or any(".ssl." in name for name in connection.properties):
            options["connection.factory"] = "twinspark.cassandra.CheckedSessions"
        if connection.ca_file:
            options["connection.ssl.trustStore.path"] = str(_trust_store(connection.ca_file))
            options["connection.ssl.trustStore.password"] = _TRUST_STORE_PASSWORD
            options["connection.ssl.trustStore.type"] = "PKCS12"
        if self._key_store:
            options |= {"connection.ssl.clientAuth.enabled": "true", "connection.ssl.keyStore.type": "PKCS12"}
            options["connection.ssl.keyStore.path"] = self._key_store[0].name
            options["connection.ssl.keyStore.password"] = self._key_store[1]
        return {f"spark.cassandra.{name}": value for name, value in options.items()} | as_text(connection.properties)

    @cached_property
    def _tls(self) -> Any:
        return context_for(self.connection, self.hosts)

    @cached_property
    def _key_store(self) -> tuple[IO[bytes], str] | None:
        """The connector takes only a file. This one is private, and lasts as long as this object."""
        if self.connection.certificate is None:
            return None
        store, password = self.connection.certificate.as_key_store()
        file = tempfile.NamedTemporaryFile(suffix=".p12")  # noqa: SIM115
        file.write(store)
        file.flush()
        return file, password

    @contextmanager
    def session(self) -> Iterator[Any]:
        connection, server = self.connection, f"Cassandra at {self.connection.shown}"
        options: dict[str, Any] = {"connect_timeout": TIMEOUT_SECONDS, "protocol_version": 4}
        options |= {"schema_metadata_enabled": False, "token_metadata_enabled": False}
        # Reads are as consistent as writes, so that a row that was just written is seen.
        level = ConsistencyLevel.name_to_value[connection.consistency]
        profile = ExecutionProfile(DCAwareRoundRobinPolicy(connection.datacenter or ""), consistency_level=level)
        options["execution_profiles"] = {EXEC_PROFILE_DEFAULT: profile}
        if connection.user:
            options["auth_provider"] = PlainTextAuthProvider(connection.user, connection.plain_password)
        if self._uses_tls:
            options["ssl_context"] = self._tls
        try:
            with Cluster(self.hosts, **options | connection.driver_properties) as cluster:
                yield cluster.connect()
        except NoHostAvailable as error:
            cause = next(iter(error.errors.values()), "no node is up in the chosen datacenter")
            if isinstance(cause, AuthenticationFailed):
                raise ServerError(
                    f'{server} refused the password of user "{connection.user}" (authentication failed).\n'
                    "Check the user and password of the cassandra connection."
                ) from error
            raise ServerError(
                f"cannot reach {server}: {cause}\nCheck that it is up, and its address and TLS."
            ) from error
        except (DriverException, RequestValidationException) as error:
            raise ServerError(f"{server} failed: {error}") from error


def has_keyspace(session: Any, keyspace: str) -> bool:
    return bool(session.execute("SELECT * FROM system_schema.keyspaces WHERE keyspace_name = %s", [keyspace]))


def describe_table(session: Any, keyspace: str, table: str) -> TableSchema | None:
    query = "SELECT * FROM system_schema.columns WHERE keyspace_name = %s AND table_name = %s"
    columns = sorted(session.execute(query, [keyspace, table]), key=lambda column: column.position)
    key = [column.column_name for kind in ("partition_key", "clustering") for column in columns if column.kind == kind]
    return TableSchema({column.column_name: column.type for column in columns}, key) if columns else None


def find_table(session: Any, keyspace: str, table: str) -> tuple[str, str, TableSchema | None]:
    """CQL folds a name without quotes to lower case, so that is where a user's own "Totals" usually is."""
    for names in ((keyspace, table), (keyspace.lower(), table.lower())):
        if schema := describe_table(session, *names):
            return *names, schema
    return keyspace, table, None


def has_one_write_time(kind: str, user_types: Collection[str]) -> bool:
    """Each item of a collection that is not frozen has a write time of its own, and a counter has none."""
    return kind.partition("<")[0].strip('"') not in ("list", "set", "map", "counter", *user_types)


def user_types(session: Any, keyspace: str) -> dict[str, dict[str, str]]:
    """The fields of each, with their types."""
    rows = session.execute("SELECT * FROM system_schema.types WHERE keyspace_name = %s", [keyspace])
    return {row.type_name: dict(zip(row.field_names, row.field_types, strict=True)) for row in rows}


def dropped_columns(session: Any, keyspace: str, table: str) -> set[str]:
    query = "SELECT column_name FROM system_schema.dropped_columns WHERE keyspace_name = %s AND table_name = %s"
    return {row.column_name for row in session.execute(query, [keyspace, table])}


def comment_of(session: Any, keyspace: str, table: str) -> str | None:
    query = "SELECT comment FROM system_schema.tables WHERE keyspace_name = %s AND table_name = %s"
    return next((row.comment for row in session.execute(query, [keyspace, table])), None)


def keyspace_ddl(session: Any, keyspace: str, replication: int | dict[str, int] | None) -> str:
    """By default, up to three copies in each datacenter."""
    if not isinstance(replication, dict):
        nodes = Counter(host.datacenter for host in session.cluster.metadata.all_hosts())
        replication = {datacenter: replication or min(3, count) for datacenter, count in nodes.items()}
    strategy = session.encoder.cql_encode_all_types({"class": "NetworkTopologyStrategy", **replication})
    return f"CREATE KEYSPACE IF NOT EXISTS {quote(keyspace)} WITH replication = {strategy}"


def run_ddl(session: Any, statement: str) -> None:
    session.execute(statement, timeout=_DDL_SECONDS)


def _trust_store(ca_file: Path) -> Path:
    """The certificates as a Java trust store, which is all that the connector takes."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

    pem = ca_file.read_bytes()
    store = cache() / f"trust-{hashlib.sha256(pem).hexdigest()[:16]}.p12"
    if not store.exists():
        trusted = [pkcs12.PKCS12Certificate(c, b"ca%d" % n) for n, c in enumerate(x509.load_pem_x509_certificates(pem))]
        store.parent.mkdir(parents=True, exist_ok=True)
        store.write_bytes(
            pkcs12.serialize_java_truststore(trusted, BestAvailableEncryption(_TRUST_STORE_PASSWORD.encode()))
        )
    return store
