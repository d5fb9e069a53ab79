"""Tells from a topic's schema whether Debezium writes it, and what is inside its envelopes. It needs no Spark."""

from dataclasses import replace

from twinspark.connectors.kafka.formats.column_types import Type, columns_of
from twinspark.connectors.kafka.formats.read_schema import ReadSchema, fields_of
from twinspark.connectors.kafka.topic import Topic

DELETED, OPERATION = "__deleted", "__op"  # Debezium's marks in a flattened row
CHANGE = {"op", "after"}
_ADDED_FIELDS = ("__lsn", "__source_ts_ms", "__source_lsn")  # by its option add.fields


def as_recognised(topic: Topic, schema: ReadSchema) -> Topic:
    """With envelope="debezium", if its own options would count an updated row twice or keep a deleted one."""
    if topic.envelope in ("none", "debezium"):
        return topic
    wrapped = fields_of(schema.fields.get("payload")) if schema.fields.keys() == {"schema", "payload"} else {}
    names = {*schema.fields, *wrapped}
    has_changes = {*CHANGE, "source"} <= names or {*CHANGE, "before"} <= names
    root = schema.root if isinstance(schema.root, dict) else {}
    name = str(root.get("connect.name") or root.get("twinspark.name"))
    is_flattened = names & {DELETED, OPERATION, *_ADDED_FIELDS} or name.endswith(".Value")
    is_read_right = topic.latest and (topic.envelope or not wrapped.keys() & {DELETED, OPERATION})
    return replace(topic, envelope="debezium") if has_changes or (is_flattened and not is_read_right) else topic


def columns_inside(topic: Topic, schema: ReadSchema) -> dict[str, Type]:
    """The columns that are left once the topic's envelope is taken off."""
    columns = columns_of(schema)
    if topic.has_envelope and columns.keys() == {"schema", "payload"}:
        columns = _inside(columns["payload"])
    if topic.envelope == "debezium" and columns.keys() >= CHANGE:
        columns = _inside(columns["after"])
    return {name: kind for name, kind in columns.items() if not (topic.is_change_log and name == DELETED)}


def _inside(kind: Type) -> dict[str, Type]:
    return kind if isinstance(kind, dict) else {"value": kind}
