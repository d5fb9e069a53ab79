"""How the keys that a topic already has are written, so that ours get the same bytes and the same partition."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from confluent_kafka import Message, consistent, murmur2

from twinspark.connectors.kafka.formats.detection import is_framed

KeyKind = Literal["registry", "text", "int", "long", "bytes"]


@dataclass(frozen=True)
class KeyStyle:
    kind: KeyKind
    crc32_partitions: int | None  # set where librdkafka's partitioner has placed them, and not that of Java's client


def key_style(records: Sequence[Message], partitions: int, has_subject: bool) -> KeyStyle | None:
    """None if they have no keys."""
    placed = [(key, record.partition()) for record in records if (key := record.key())]
    if not placed:
        return None
    [(kind, _)] = Counter(_kind(key, has_subject) for key, _ in placed).most_common(1)
    by_crc32, by_murmur2 = (all(way(key, partitions) == at for key, at in placed) for way in (consistent, murmur2))
    return KeyStyle(kind, partitions if by_crc32 and not by_murmur2 else None)


def _kind(key: bytes, has_subject: bool) -> KeyKind:
    if is_framed(key) and (has_subject or len(key) != 8):
        return "registry"
    if b"\0" not in key and key == key.decode(errors="replace").encode():
        return "text"
    return "int" if len(key) == 4 else "long" if len(key) == 8 else "bytes"
