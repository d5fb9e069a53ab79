"""What each kind of server needs to be reached: its address, credentials and client properties."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, FilePath, PositiveInt, SecretStr, model_validator
from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict
from typing_extensions import Self

from twinspark.config.certificates import ClientCertificate
from twinspark.config.masking import SECRET_NAME, mask, remember, remember_secrets_in

# Short enough that a run names an unreachable server well within 20 seconds.
TIMEOUT_SECONDS = 8
Properties = dict[str, str | int | float | bool]


class Connection(BaseSettings):
    """What every kind of server has."""

    model_config = SettingsConfigDict(extra="forbid", env_ignore_empty=True, hide_input_in_errors=True)
    kind: ClassVar[str]
    local_service: ClassVar[str]

    address: str = Field(repr=False, description="Where the server is")  # a URL may hold a password
    user: str | None = Field(default=None, description="The user to log in as")
    password: SecretStr | None = Field(default=None, description="That user's password")
    password_file: FilePath | None = Field(default=None, description="A file that holds the password")
    properties: Properties = Field(default={}, repr=False, description="Further settings for its client")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The address is already chosen, and the environment has had its turn.
        return InitSettingsSource(settings_cls, {"address": init_settings()["address"]}), env_settings, init_settings

    @model_validator(mode="after")
    def _collect_secrets(self) -> Self:
        if self.password_file and not self.password:
            self.password = SecretStr(read_secret(self.password_file))
        remember_secrets_in(self.address)
        for name, value in self:
            for key, item in value.items() if isinstance(value, dict) else [(name, value)]:
                if isinstance(item, SecretStr):
                    remember(item.get_secret_value())
                elif isinstance(item, str) and SECRET_NAME.search(key):
                    remember(item)
        return self

    @property
    def plain_password(self) -> str:
        return self.password.get_secret_value() if self.password else ""

    @property
    def shown(self) -> str:
        """The address, fit for a message."""
        return mask(self.address)


class TlsConnection(Connection):
    ca_file: FilePath | None = Field(default=None, description="Turns TLS on, and trusts the CAs in this PEM file")
    cert_file: FilePath | None = Field(default=None, description="A client certificate, in PEM")
    key_file: FilePath | None = Field(default=None, description="Its key, unless that is in `cert_file`")
    key_password: SecretStr | None = Field(default=None, description="The password of that key")

    @property
    def certificate(self) -> ClientCertificate | None:
        password = self.key_password.get_secret_value() if self.key_password else None
        return ClientCertificate(self.cert_file, self.key_file or self.cert_file, password) if self.cert_file else None


class KafkaConnection(TlsConnection):
    """The address is HOST:PORT, or several with commas between them. `user` turns SASL on.

    `properties` go to librdkafka, and `java_properties` to the client inside Spark. Their names differ, so set both.
    """

    kind = "kafka"
    local_service = "kafka"

    sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = Field(
        default="SCRAM-SHA-512", description="How the password is sent"
    )
    tls: bool = Field(default=False, description="Turns TLS on, and trusts the system's CAs")
    partitions: PositiveInt = Field(default=4, description="For new topics")
    replication: PositiveInt | None = Field(default=None, description="For new topics. By default up to 3")
    java_properties: Properties = Field(default={}, repr=False, description="Further settings for the Java client")


class RegistryConnection(TlsConnection):
    """The address is a URL, or several with commas between them.

    `properties` go to confluent-kafka's client. The decoder in Spark also follows `basic.auth.user.info`, `ssl.*`, and
    `bearer.auth.*` for a static token or for OAuth's client credentials.
    """

    kind = "registry"
    local_service = "registry"

    token: SecretStr | None = Field(default=None, description="A bearer token, instead of a user and password")
    token_file: FilePath | None = Field(default=None, description="A file that holds the token")

    @model_validator(mode="after")
    def _read_token(self) -> Self:
        if not self.address.startswith(("http://", "https://")):
            raise ValueError("its address must begin with http:// or https://")
        if self.token_file and not self.token:
            self.token = SecretStr(remember(read_secret(self.token_file)))
        return self


class CassandraConnection(TlsConnection):
    """The address is HOST:PORT, or several with commas between them.

    The server's certificate may have its name or its address. `properties` are Spark's `spark.cassandra.*` options.
    """

    kind = "cassandra"
    local_service = "cassandra"

    tls: bool = Field(default=False, description="Turns TLS on, and trusts the system's CAs")
    datacenter: str | None = Field(default=None, description="The local one. By default that of the first node")
    consistency: Literal["ONE", "LOCAL_ONE", "TWO", "THREE", "QUORUM", "LOCAL_QUORUM", "EACH_QUORUM", "ALL"] = Field(
        default="LOCAL_QUORUM", description="For writes, and for reading them back"
    )
    replication: PositiveInt | dict[str, PositiveInt] | None = Field(
        default=None, description="For new keyspaces: a number, or `{ dc1 = 3, dc2 = 2 }`. By default up to 3 in each"
    )
    driver_properties: Properties = Field(default={}, repr=False, description="For the Python driver's `Cluster`")


class JdbcConnection(Connection):
    """The address is a JDBC URL. The drivers for PostgreSQL, MariaDB, MySQL and Hive come with twinspark."""

    kind = "jdbc"
    local_service = "postgres"

    driver: str | None = Field(default=None, description="The class of any other driver")
    jar: FilePath | None = Field(default=None, description="That driver's jar")
    backtick_prefixes: list[str] = Field(default=[], description="URL prefixes of servers that quote with backticks")

    @model_validator(mode="after")
    def _is_jdbc(self) -> Self:
        if not self.address.startswith("jdbc:"):
            raise ValueError("its address must be a JDBC URL, such as jdbc:postgresql://host:5432/database")
        return self

    @property
    def is_postgres(self) -> bool:
        return self.address.startswith("jdbc:postgresql:")


def read_secret(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig").rstrip("\r\n")


def as_text(properties: Properties) -> dict[str, str]:
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in properties.items()}
