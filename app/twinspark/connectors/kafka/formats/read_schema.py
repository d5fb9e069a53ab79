"""What the decoder in the JVM is told. Every format's columns are described as an Avro schema."""

import json
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ReadSchema:
    """A checkpoint stores its fields, so a change to them needs a migration."""

    format: str  # avro, json, protobuf, or bytes for a value that is not decoded
    schema: list[str]  # the schemas that it refers to, then itself
    branch: int | None = None  # the event type, where the schema is a union of them
    # What a record is whose type has this one's name in another namespace: a version of it, unclear, or another type.
    namesakes: Literal["READ", "REJECTED", "OTHER_TYPE"] = "READ"

    @property
    def root(self) -> Any:
        schema = json.loads(self.schema[-1])
        return schema if self.branch is None else schema[self.branch]

    @property
    def fields(self) -> dict[str, Any]:
        return fields_of(self.root)

    def spark_options(self, part: str) -> dict[str, str]:
        options = {"format": self.format, "schema": json.dumps(self.schema), "namesakes": self.namesakes}
        options |= {} if self.branch is None else {"branch": str(self.branch)}
        return {f"{part}.{name}": value for name, value in options.items()}


UNDECODED = ReadSchema("bytes", [json.dumps({"type": "record", "name": "nothing", "fields": []})])


def fields_of(schema: Any) -> dict[str, Any]:
    """A record's own fields, with their Avro types. The record may be optional."""
    record = schema[-1] if isinstance(schema, list) and len(schema) == 2 and schema[0] == "null" else schema
    return {field["name"]: field["type"] for field in record.get("fields", [])} if isinstance(record, dict) else {}
