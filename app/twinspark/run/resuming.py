"""Whether a stream may go on from its checkpoint, and from where a new one starts."""

import logging
from dataclasses import asdict

import pyspark

from twinspark.clients.kafka import Offsets
from twinspark.errors import CheckpointError, PartialDataError
from twinspark.pipeline import Pipeline
from twinspark.run.checkpoint import Checkpoint, Manifest
from twinspark.run.fingerprint import fingerprint
from twinspark.sinks.group import Sinks
from twinspark.sources.topic import TopicReader
from twinspark.units import parse_moment

log = logging.getLogger(__name__)


def starting_offsets(reader: TopicReader, start: str | None) -> Offsets:
    if start in (None, "earliest"):
        return reader.start
    if start == "latest":
        return reader.offsets.end
    return reader.kafka.offsets_at(reader.topic.name, parse_moment(str(start)), reader.offsets.end)


def describe(pipeline: Pipeline, reader: TopicReader, sinks: Sinks, start: Offsets) -> Manifest:
    topic = reader.topic
    steps = [*topic.steps, *pipeline.steps, [topic.since, topic.until, topic.record, topic.format]]
    identity = {
        "steps": fingerprint(steps),
        "sinks or their keys": sorted([str(sink), sink.connection or "", *sink.key] for sink in pipeline.sinks),
        "sinks' servers, tables or topics": sorted(str(writer.identity()) for writer in sinks.writers),
        "given schema": reader.layout.schema if topic.schema else None,
        "topic": topic.name,
        "Kafka cluster": reader.kafka.cluster_id(),
        "topic id": reader.kafka.topic_id(topic.name),
    }
    offsets = {str(partition): offset for partition, offset in start.items()}
    return Manifest(
        identity, fingerprint(steps, with_columns=False), pyspark.__version__, asdict(reader.layout), offsets
    )


def refuse_changes(checkpoint: Checkpoint, stored: Manifest, now: Manifest) -> None:
    if changed := stored.differences(now):
        what = (
            "the topic was deleted and created again"
            if changed == ["topic id"]
            else f"these differ: {', '.join(changed)}"
        )
        raise CheckpointError(
            f"the checkpoint {checkpoint} cannot be resumed, because {what}.\n"
            "To discard it and compute everything again: --rebuild"
        )


def check_nothing_lost(reader: TopicReader, resume: Offsets, skip_lost: bool) -> None:
    first = reader.offsets.first
    lost = [
        f"partition {p}, offsets {resume.get(p, 0)} to {first[p] - 1}" for p in first if resume.get(p, 0) < first[p]
    ]
    message = f'topic "{reader.topic.name}" has lost records that the stream had not read: {"; ".join(lost)}.'
    if lost and not skip_lost:
        raise PartialDataError(f"{message}\nTo go on without them: --skip-lost")
    if lost:
        log.warning(message)
