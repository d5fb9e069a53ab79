"""Which pipeline a run is of. Its name does not tell, as staging and production have the same job file."""

import hashlib
from collections.abc import Sequence

from twinspark.compile.summary import lookup_sources
from twinspark.config.settings import Settings
from twinspark.connectors.cassandra.table import CassandraTable
from twinspark.connectors.jdbc.table import JdbcTable
from twinspark.connectors.kafka.topic import Topic
from twinspark.model.baseline import Owner
from twinspark.model.pipeline import Pipeline
from twinspark.model.sink import Sink
from twinspark.model.source import LiveReader


def short_digest(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:12]


def _server_of(place: object, settings: Settings) -> str | None:
    """The path of any other kind of place says where it is."""
    return place.server(settings) if isinstance(place, JdbcTable | Topic | CassandraTable) else None


def servers_of(pipeline: Pipeline, live: LiveReader | None, settings: Settings) -> dict[str, str]:
    """Where its sources are. A path or a query may change from run to run, and so is left out."""
    history, found = pipeline.history, dict[str, str | None]()
    if live:
        found = {what: live.identity().get(what) for what in ("Kafka cluster", "topic")}
    if isinstance(history, Topic) and pipeline.live is None:
        found = {"Kafka cluster": history.server(settings), "topic": history.name}
    elif isinstance(history, JdbcTable | Topic) and (pipeline.has_two_sources or live is None):
        found |= {"history's server": history.server(settings), "history's name": history.name}
    for source in lookup_sources(pipeline.steps):
        found[f"server of {source}"] = _server_of(source, settings)
    return {what: value for what, value in found.items() if value}


def owner_of_run(servers: dict[str, str], sinks: Sequence[Sink], settings: Settings) -> Owner:
    places = sorted({short_digest([str(sink), _server_of(sink, settings)]) for sink in sinks})
    return Owner({what: short_digest(value) for what, value in servers.items()}, places)
