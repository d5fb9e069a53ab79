"""The schema registry, through its Confluent API."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from twinspark.config.connections import TIMEOUT_SECONDS, RegistryConnection
from twinspark.config.masking import remember
from twinspark.errors import SchemaError, ServerError, SettingsError

# The registry's own codes for a missing subject, version and schema. A bare 404 means a wrong URL.
_NOT_REGISTERED = (40401, 40402, 40403)


@dataclass(frozen=True)
class RegisteredSchema:
    id: int
    kind: str  # AVRO, JSON or PROTOBUF
    texts: tuple[str, ...]  # the schemas that it refers to, in the order they must be parsed, then itself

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
        scheme, _, rest = connection.address.partition("://")
        login, _, place = rest.rpartition("@")  # not by urlsplit, since an API secret may hold a slash
        user, _, password = map(unquote, login.partition(":"))
        self.url = f"{scheme}://{place}".rstrip("/")
        self._user_info = str(connection.properties.get("basic.auth.user.info", ""))
        if connection.user or user:
            self._user_info = f"{connection.user or user}:{connection.plain_password or password}"
        self._ca_file = connection.ca_file or connection.properties.get("ssl.ca.location")

    def spark_options(self) -> dict[str, str]:
        """For the decoder in the JVM. Spark hides the value of an option with "secret" in its name."""
        options = {"registry.url": self.url}
        if self.connection.token:
            options["registry.secret"] = f"Bearer {self.connection.token.get_secret_value()}"
        elif self._user_info:
            options["registry.secret"] = f"Basic {remember(base64.b64encode(self._user_info.encode()).decode())}"
        if self._ca_file:
            options["registry.ca"] = Path(str(self._ca_file)).read_text()
        return options

    @cached_property
    def _client(self) -> SchemaRegistryClient:
        config: dict[str, Any] = {"url": self.url, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
        if self.connection.token:
            config |= {"bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.logical.cluster": "twinspark"}
            config |= {"bearer.auth.token": self.connection.token.get_secret_value()}
            config |= {"bearer.auth.identity.pool.id": "twinspark"}
        elif self._user_info:
            config["basic.auth.user.info"] = self._user_info
        if self._ca_file:
            config["ssl.ca.location"] = str(self._ca_file)
        elif "https:" not in self.url.lower():
            config["ssl.ca.location"] = False  # or it would load every public certificate, for nothing
        try:
            return SchemaRegistryClient(config | self.connection.properties)
        except (ValueError, TypeError, OSError) as invalid:
            raise SettingsError(f"the registry connection is not valid: {invalid}") from None

    @contextmanager
    def _request(self) -> Iterator[SchemaRegistryClient]:
        """Explains a failure. "Not registered" is none: it only leaves the block early."""
        client, server = self._client, f"the schema registry at {self.url}"
        try:
            yield client
        except SchemaRegistryError as error:
            if error.error_code in _NOT_REGISTERED:
                return
            if error.http_status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise ServerError(
                    f"{server} refused the password or token (HTTP {error.http_status_code}).\n"
                    "Check the user and password, or the token, of the registry connection."
                ) from error
            if error.http_status_code in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise SchemaError(f"{server} refused the schema: {error.error_message}") from error
            raise ServerError(
                f"{server} answered HTTP {error.http_status_code}.\nCheck that it is up, and the path of its URL."
            ) from error
        except Exception as error:  # the client lets its HTTP library's own errors through
            raise ServerError(
                f"cannot reach {server}: {error}\nCheck that it is up, its URL and its ca_file."
            ) from error

    def latest(self, subject: str) -> RegisteredSchema | None:
        with self._request() as client:
            found = client.get_version(subject, "latest")
            assert found.schema_id is not None
            return self._with_references(found.schema_id, found.schema)
        return None

    def versions(self, subject: str) -> list[RegisteredSchema]:
        with self._request() as client:
            found = [client.get_version(subject, version) for version in client.get_versions(subject)]
            return [self._with_references(each.schema_id or 0, each.schema) for each in found]
        return []

    def by_id(self, schema_id: int) -> RegisteredSchema | None:
        with self._request() as client:
            return self._with_references(schema_id, client.get_schema(schema_id))
        return None

    def _with_references(self, schema_id: int, schema: Schema) -> RegisteredSchema:
        def texts(schema: Schema) -> Iterator[str]:
            for reference in schema.references or []:
                yield from texts(self._client.get_version(str(reference.subject), reference.version or 1).schema)
            yield str(schema.schema_str)

        return RegisteredSchema(schema_id, schema.schema_type or "AVRO", tuple(dict.fromkeys(texts(schema))))

    def accepts(self, subject: str, schema: Any) -> bool:
        """Whether the subject's compatibility rule allows this Avro schema as its next version."""
        with self._request() as client:
            return client.test_compatibility(subject, Schema(json.dumps(schema), "AVRO"))
        return True

    def register(self, subject: str, schema: Any) -> RegisteredSchema:
        """Registers an Avro schema, given as parsed JSON."""
        text = json.dumps(schema)
        with self._request() as client:
            return RegisteredSchema(client.register_schema(subject, Schema(text, "AVRO")), "AVRO", (text,))
        raise SchemaError(f'the schema for subject "{subject}" refers to one that is not registered.')
