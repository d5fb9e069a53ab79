"""A topic, as a job file describes it. Spark and the clients are imported only when it is opened."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from twinspark.errors import UsageError
from twinspark.model.browsing import Browser
from twinspark.model.sink import Writer
from twinspark.model.source import LiveReader, Reader, Transform
from twinspark.model.units import as_list

if TYPE_CHECKING:
    from twinspark.config.settings import Settings


@dataclass(frozen=True)
class Topic:
    """A Kafka topic, as a source or a sink.

    As a source, it finds its format and columns by itself. `since` and `until` choose records by their Kafka timestamp,
    and `record` chooses one of several event types. Debezium's changes are read as the table's current rows, unless
    `envelope="none"`. `latest=True` does the same for any other change log.

    As a sink, it is written as Avro with a registered schema. `key` names the columns of each record's key, `record`
    the record of a new schema, and `partitions` the size of a new topic.
    """

    name: str
    _: KW_ONLY
    connection: str | None = None
    # As a source
    steps: Sequence[Transform] = ()
    since: datetime | str | None = None
    until: datetime | str | None = None
    format: Literal["avro", "json", "protobuf"] | None = None
    envelope: Literal["connect", "debezium", "none"] | None = None
    latest: bool = False  # only each key's last record counts, and a tombstone deletes it
    schema: str | None = None  # the path of an .avsc file to read with, instead of the registered or inferred one
    # As a source, the event type to read among several; as a sink, the name of a new schema's record
    record: str | None = None
    # As a sink
    key: Sequence[str] = ()
    partitions: int | None = None

    source_only = ("steps", "since", "until", "envelope", "latest", "schema")
    sink_only = ("key", "partitions")

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", self.name):
            raise UsageError(f'"{self.name}" is not a topic name. Kafka allows letters, digits, ".", "_" and "-".')
        if self.format not in (None, "avro", "json", "protobuf"):
            raise UsageError(f'a topic\'s format is "avro", "json" or "protobuf", not "{self.format}".')
        if self.envelope not in (None, "connect", "debezium", "none"):
            raise UsageError(f'a topic\'s envelope is "connect", "debezium" or "none", not "{self.envelope}".')
        object.__setattr__(self, "key", tuple(as_list(self.key)))

    def __str__(self) -> str:
        return f"kafka:{self.name}"

    @property
    def selection(self) -> tuple[Any, ...]:
        """Which of the topic's records it reads."""
        return (self.since, self.until, self.record, *(["latest"] if self.is_change_log else []))

    @property
    def is_change_log(self) -> bool:
        return self.latest or self.envelope == "debezium"

    @property
    def has_envelope(self) -> bool:
        return self.envelope not in (None, "none")

    def server(self, settings: "Settings") -> str:
        """The id of its cluster, which it asks for."""
        from twinspark.config.connections import KafkaConnection
        from twinspark.connectors.kafka.client import Kafka

        return Kafka(settings.connection(KafkaConnection, self.connection)).cluster_id()

    def open_reader(self, settings: "Settings") -> Reader:
        return self.open_live_reader(settings)

    def open_live_reader(self, settings: "Settings") -> LiveReader:
        from twinspark.connectors.kafka.reader import TopicReader

        reader = TopicReader(self, settings)
        reader.recognise_changes()  # which also names a registry that is down, before Spark starts
        return reader

    def open_browser(self, settings: "Settings") -> Browser:
        from twinspark.connectors.kafka.browser import TopicBrowser

        return TopicBrowser(self, settings)

    def open_writer(self, settings: "Settings") -> Writer:
        from twinspark.connectors.kafka.writer import TopicWriter

        return TopicWriter(self, settings)
