"""Reads a rejects topic back, without Spark."""

from collections.abc import Iterable, Iterator
from typing import Any

from twinspark.config.notices import warn
from twinspark.connectors.kafka.client import Kafka
from twinspark.connectors.kafka.formats.decoding import Decoder
from twinspark.errors import ServerError, SetupError
from twinspark.model.counts import Reject

FORMAT_VERSION = 1
HEADER_PREFIX = "twinspark-"


def is_rejects_topic(kafka: Kafka, topic: str) -> bool:
    """False for the ordinary topic that often shares a pipeline's name."""
    first = kafka.first_record(topic)
    return first is None or f"{HEADER_PREFIX}format" in dict(first.headers() or [])


def with_fields(rejects: Iterable[Reject], decoder: Decoder) -> Iterator[tuple[Reject, dict[str, Any] | None]]:
    """Each with its record's fields, where they can be decoded."""
    is_up = True
    for reject in rejects:
        try:
            yield reject, decoder.decode(reject.value) if is_up else None
        except ServerError as outage:
            warn("fields-not-shown", f"the records' fields are not shown: {outage}")
            is_up = False
            yield reject, None


def read_rejects(kafka: Kafka, topic: str) -> Iterator[Reject]:
    """Each rejected record once, however many runs have rejected it."""
    offsets = kafka.offsets(topic)
    seen = set()
    for message in kafka.consume(topic, offsets.first, offsets.end):
        pairs = dict(message.headers() or [])
        fields = {name.removeprefix(HEADER_PREFIX): v.decode() for name, v in pairs.items() if isinstance(v, bytes)}
        if fields.get("format") != str(FORMAT_VERSION):
            raise SetupError(f'topic "{topic}" holds records that are not rejects, or that a newer twinspark wrote.')
        if fields["id"] not in seen:
            seen.add(fields["id"])
            partition, offset = (int(fields[name]) if name in fields else None for name in ("partition", "offset"))
            yield Reject(
                fields["source"], partition, offset, fields["step"], fields["reason"], message.key(), message.value()
            )
