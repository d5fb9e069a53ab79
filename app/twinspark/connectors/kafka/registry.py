"""The schema registry, through its Confluent API."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from twinspark.config.certificates import ClientCertificate
from twinspark.config.connections import TIMEOUT_SECONDS, RegistryConnection
from twinspark.config.masking import remember
from twinspark.errors import SchemaError, ServerError, SettingsError, TwinsparkError
from twinspark.retrying import retry

# The registry's own codes for a missing subject, version and schema. A bare 404 means a wrong URL.
_NOT_REGISTERED = (40401, 40402, 40403)
_PAUSES_WHEN_THROTTLED = (1, 2, 4, 8, 15, 30)  # in seconds. The client does not pass on Retry-After
_T = TypeVar("_T")


@dataclass(frozen=True)
class RegisteredSchema:
    id: int
    kind: str  # AVRO, JSON or PROTOBUF
    texts: tuple[str, ...]  # the schemas that it refers to, in the order they must be parsed, then itself
    by_name: Mapping[str, str] = field(default_factory=dict, compare=False)  # the same, as they are imported
    rules: tuple[str, ...] = ()  # the types of the registry's rules for it, such as ENCRYPT
    encrypted_tags: tuple[str, ...] = ()  # of the fields that those rules encrypt. "" is for a rule that names none
    tags_by_path: Mapping[str, list[str]] = field(default_factory=dict, compare=False)  # from its metadata

    @property
    def parsed(self) -> Any:
        return json.loads(self.texts[-1])

    @property
    def prefix(self) -> bytes:
        """What stands before each record that is written with this schema."""
        return b"\0" + self.id.to_bytes(4, "big")


def avro_name(text: str) -> str:
    """`text`, with whatever Avro forbids in a name replaced."""
    return re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", text)


def unknown_subject(topic: str) -> SchemaError:
    """For a topic whose records have schemas of other subjects. Readers would take a new one for the topic's own."""
    return SchemaError(
        f'topic "{topic}" holds records, but there is no subject "{topic}-value". Registering one would make them '
        "unreadable.\nWrite to another topic, or register their schema under that subject."
    )


class Registry:
    def __init__(self, connection: RegistryConnection) -> None:
        self.connection = connection
        self._user_info, urls = str(connection.properties.get("basic.auth.user.info", "")), []
        for address in re.split(r",\s*(?=https?://)", connection.address):
            scheme, _, rest = address.partition("://")
            login, _, place = rest.rpartition("@")  # not by urlsplit, since an API secret may hold a slash
            user, _, password = map(unquote, login.partition(":"))
            urls.append(f"{scheme}://{place}".rstrip("/"))
            if connection.user or user:
                self._user_info = f"{connection.user or user}:{connection.plain_password or password}"
        self.url = ",".join(urls)

    @cached_property
    def _config(self) -> dict[str, Any]:
        """For confluent-kafka's client."""
        connection = self.connection
        config: dict[str, Any] = {"url": self.url, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
        if connection.token:
            config |= {"bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.identity.pool.id": "twinspark"}
            config["bearer.auth.token"] = connection.token.get_secret_value()
        elif self._user_info:
            config["basic.auth.user.info"] = self._user_info
        if "bearer.auth.credentials.source" in config | connection.properties:
            config["bearer.auth.logical.cluster"] = "twinspark"  # the client insists on one
        if connection.ca_file:
            config["ssl.ca.location"] = str(connection.ca_file)
        elif "https:" not in self.url.lower():
            config["ssl.ca.location"] = False  # or it would load every public certificate, for nothing
        if own := connection.certificate:
            config |= {"ssl.certificate.location": str(own.cert_file), "ssl.key.location": str(own.key_file)}
            config["ssl.key.password"] = own.password
        return config | connection.properties

    def spark_options(self) -> dict[str, str]:
        """For RegistryClient.java. Spark hides the value of an option with "secret" or "password" in its name."""
        config = self._config
        options = {"url": self.url, "cluster": config.get("bearer.auth.logical.cluster")}
        options["pool"] = config.get("bearer.auth.identity.pool.id")
        if config.get("bearer.auth.credentials.source") == "OAUTHBEARER":
            login = f"{config.get('bearer.auth.client.id')}:{config.get('bearer.auth.client.secret')}"
            options |= {"oauth.url": config.get("bearer.auth.issuer.endpoint.url"), "oauth.secret": _basic(login)}
            options["oauth.scope"] = config.get("bearer.auth.scope")
        elif token := config.get("bearer.auth.token"):
            options["secret"] = f"Bearer {token}"
        elif login := config.get("basic.auth.user.info", ""):
            options["secret"] = _basic(login)
        if authority := config.get("ssl.ca.location"):
            options["ca"] = Path(authority).read_text()
        if own := config.get("ssl.certificate.location"):
            key = Path(config.get("ssl.key.location", own))
            store, password = ClientCertificate(Path(own), key, config.get("ssl.key.password")).as_key_store()
            options |= {"keystore.secret": base64.b64encode(store).decode(), "keystore.password": password}
        return {f"registry.{name}": str(value) for name, value in options.items() if value}

    @cached_property
    def _client(self) -> SchemaRegistryClient:
        try:
            return SchemaRegistryClient(self._config)
        except (ValueError, TypeError, OSError) as invalid:
            raise SettingsError(f"the registry connection is not valid: {invalid}") from None

    def _ask(self, request: Callable[[SchemaRegistryClient], _T]) -> _T | None:
        """Explains a failure. None for "not registered"."""
        client, server = self._client, f"the schema registry at {self.url}"
        try:
            return retry(
                lambda: request(client),
                until=lambda answer: True,
                despite=_is_throttled,
                attempts=len(_PAUSES_WHEN_THROTTLED) + 1,
                pause=lambda failures: _PAUSES_WHEN_THROTTLED[failures - 1],
            )
        except SchemaRegistryError as error:
            if error.error_code in _NOT_REGISTERED:
                return None
            raise _explained(error, server) from error
        except Exception as error:  # the client lets its HTTP library's own errors through
            raise ServerError(
                f"cannot reach {server}: {error}\nCheck that it is up, its URL and its ca_file."
            ) from error

    def latest(self, subject: str) -> RegisteredSchema | None:
        return self._version(subject, "latest")

    def to_write(self, subject: str) -> RegisteredSchema | None:
        latest = self.latest(subject)
        if latest and latest.rules:
            raise SchemaError(
                f'subject "{subject}" has a ruleSet ({", ".join(latest.rules)}), which twinspark cannot apply. A field '
                "that it encrypts would be written as plain text.\nWrite to another topic."
            )
        return latest

    def versions(self, subject: str, deleted: bool = False) -> list[RegisteredSchema]:
        """With `deleted`, also those that were soft-deleted, which records may still have."""
        numbers = self._ask(lambda client: client.get_versions(subject, deleted=deleted)) or []
        return [found for number in numbers if (found := self._version(subject, number, deleted))]

    def _version(
        self, subject: str, version: int | Literal["latest"], deleted: bool = False
    ) -> RegisteredSchema | None:
        found = self._ask(lambda client: client.get_version(subject, version, deleted=deleted))
        return self._with_references(found.schema_id or 0, found.schema) if found else None

    def by_id(self, schema_id: int, subject: str | None = None) -> RegisteredSchema | None:
        """The subject tells the registry which context the id is of."""
        found = self._ask(lambda client: client.get_schema(schema_id, subject))
        if found is None and subject:
            return self.by_id(schema_id)
        return self._with_references(schema_id, found) if found else None

    def _with_references(self, schema_id: int, schema: Schema) -> RegisteredSchema:
        by_name: dict[str, str] = {}

        def referred_to(reference: SchemaReference) -> Schema:
            subject, version = str(reference.subject), reference.version or 1
            if (found := self._ask(lambda client: client.get_version(subject, version, deleted=True))) is None:
                raise SchemaError(f'schema {schema_id} refers to version {version} of "{subject}", which is not there.')
            by_name[str(reference.name)] = str(found.schema.schema_str)
            return found.schema

        def texts(schema: Schema) -> Iterator[str]:
            for reference in schema.references or []:
                yield from texts(referred_to(reference))
            yield str(schema.schema_str)

        rules = schema.rule_set.to_dict() if schema.rule_set else {}
        listed = (rule for kind in ("domainRules", "encodingRules") for rule in rules.get(kind) or [])
        active = [rule for rule in listed if not rule.get("disabled")]
        encrypting = (rule for rule in active if str(rule.get("type")).startswith("ENCRYPT"))
        return RegisteredSchema(
            schema_id,
            schema.schema_type or "AVRO",
            tuple(dict.fromkeys(texts(schema))),
            by_name,
            tuple(sorted({str(rule.get("type")) for rule in active})),
            tuple(tag for rule in encrypting for tag in rule.get("tags") or [""]),
            (schema.metadata.to_dict().get("tags") if schema.metadata else None) or {},
        )

    def accepts(self, subject: str, schema: Any) -> bool:
        """Whether the subject's compatibility rule allows this Avro schema as its next version."""
        return (
            self._ask(lambda client: client.test_compatibility(subject, Schema(json.dumps(schema), "AVRO")))
            is not False
        )

    def register(self, subject: str, schema: Any) -> RegisteredSchema:
        """Registers an Avro schema, given as parsed JSON."""
        text = json.dumps(schema)
        if (schema_id := self._ask(lambda client: client.register_schema(subject, Schema(text, "AVRO")))) is None:
            raise SchemaError(f'the schema for subject "{subject}" refers to one that is not registered.')
        return RegisteredSchema(schema_id, "AVRO", (text,))


def _basic(login: str) -> str:
    return f"Basic {remember(base64.b64encode(login.encode()).decode())}"


def _is_throttled(error: Exception) -> bool:
    return isinstance(error, SchemaRegistryError) and error.http_status_code == HTTPStatus.TOO_MANY_REQUESTS


def _explained(error: SchemaRegistryError, server: str) -> TwinsparkError:
    if error.http_status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return ServerError(
            f"{server} refused the password or token (HTTP {error.http_status_code}).\n"
            "Check the user and password, or the token, of the registry connection."
        )
    if error.http_status_code in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
        return SchemaError(f"{server} refused the schema: {error.error_message}")
    return ServerError(
        f"{server} answered HTTP {error.http_status_code}.\nCheck that it is up, and the path of its URL."
    )
