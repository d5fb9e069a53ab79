"""Sources and sinks as the command line spells them: kafka:TOPIC, jdbc:TABLE, cassandra:KEYSPACE.TABLE."""

from twinspark.errors import UsageError, did_you_mean
from twinspark.pipeline import CassandraTable, JdbcTable, Sink, Source, Topic

_KINDS: dict[str, type[Sink]] = {"kafka": Topic, "jdbc": JdbcTable, "cassandra": CassandraTable}


def parse_sink(text: str | Sink) -> Sink:
    if not isinstance(text, str):
        return text
    kind, name = text.split(":", 1) if ":" in text else ("kafka", text)
    if kind not in _KINDS or not name:
        hint = "" if kind in _KINDS else did_you_mean(kind, _KINDS)
        raise UsageError(f'cannot read "{text}".{hint}\nWrite kafka:TOPIC, jdbc:TABLE or cassandra:KEYSPACE.TABLE.')
    return _KINDS[kind](name)


def parse_source(text: str | Source) -> Source:
    source = parse_sink(text)
    if isinstance(source, CassandraTable):
        raise UsageError("Cassandra is a sink only. A source is kafka:TOPIC or jdbc:TABLE.")
    return source
