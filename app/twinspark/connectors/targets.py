"""Sources and sinks as the command line spells them, such as kafka:TOPIC and jdbc:TABLE."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from twinspark.connectors.cassandra.table import CassandraTable
from twinspark.connectors.catalog.table import SparkTable
from twinspark.connectors.files.files import Files
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.connectors.kafka.topic import Topic
from twinspark.errors import UsageError, did_you_mean
from twinspark.model.browsing import Browsable, Browser, needs_spark
from twinspark.model.sink import Sink
from twinspark.model.source import Source

if TYPE_CHECKING:
    from twinspark.config.settings import Settings

_KINDS: dict[str, Callable[[str], Sink]] = {
    "kafka": Topic,
    "jdbc": JdbcTable,
    "cassandra": CassandraTable,
    "files": Files,
    "table": SparkTable,
}


def parse_sink(text: str | Sink) -> Sink:
    if not isinstance(text, str):
        return text
    kind, name = text.split(":", 1) if ":" in text else ("kafka", text)
    if kind not in _KINDS or not name:
        hint = "" if kind in _KINDS else did_you_mean(kind, _KINDS)
        raise UsageError(
            f'cannot read "{text}".{hint}\n'
            "Write kafka:TOPIC, jdbc:TABLE, cassandra:KEYSPACE.TABLE, files:PATH or table:CATALOG.DATABASE.TABLE."
        )
    return _KINDS[kind](name)


def parse_source(text: str | Source, **topic_options: Any) -> Source:
    """`topic_options` are those of a Topic. Those that are None are left as they are."""
    if isinstance(text, str) and (suffix := re.fullmatch(r"((?:kafka:)?[\w.-]+)\?(.*)", text)):
        text, own = suffix[1], dict(parse_qsl(suffix[2], keep_blank_values=True))
        if own.keys() - {"envelope", "latest", "record", "schema"} or own.get("latest"):
            raise UsageError(
                f'cannot read "{suffix[0]}". After the ? come envelope=NAME, latest, record=TYPE or schema=FILE.'
            )
        topic_options |= own | ({"latest": True} if "latest" in own else {})
    source = parse_sink(text) if isinstance(text, str) else text
    if not isinstance(source, Source):
        raise UsageError(f"{source} is a sink only. A source is kafka:TOPIC, jdbc:TABLE, files:PATH or table:NAME.")
    given = {name: value for name, value in topic_options.items() if value is not None}
    if given and not isinstance(source, Topic):
        raise UsageError(f"only a topic takes {' and '.join(given)}. To choose a table's rows, use where.")
    return replace(source, **given) if isinstance(source, Topic) else source


def open_browser(text: str, settings: "Settings", **topic_options: Any) -> Browser:
    is_sink_only = text.startswith("cassandra:") and not any(topic_options.values())
    place = parse_sink(text) if is_sink_only else parse_source(text, **topic_options)
    if not isinstance(place, Browsable):
        raise needs_spark(place)
    return place.open_browser(settings)
