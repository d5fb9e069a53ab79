"""All of a pipeline's sinks together, so that each is checked before any is written."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from twinspark.clients.jdbc import Database
from twinspark.errors import NotFoundError, PipelineError, did_you_mean
from twinspark.expressions import column
from twinspark.keys import EMPTY_KEY, NULL_KEY
from twinspark.pipeline import CassandraTable, Sink, Topic
from twinspark.settings import JdbcConnection, Settings
from twinspark.sinks.append import AppendWriter
from twinspark.sinks.duplicates import refuse_duplicate_key
from twinspark.sinks.kafka import TopicWriter
from twinspark.sinks.postgres import PostgresWriter
from twinspark.sinks.writer import Output, Writer

log = logging.getLogger(__name__)


def _open(sink: Sink, settings: Settings) -> Writer:
    if isinstance(sink, Topic):
        return TopicWriter(sink, settings)
    if isinstance(sink, CassandraTable):
        from twinspark.sinks.cassandra import CassandraWriter  # its driver is slow to import

        return CassandraWriter(sink, settings)
    if sink.name is None:
        raise PipelineError("a JdbcTable with query= cannot be a sink. Give a table's name.")
    database = Database(settings.connection(JdbcConnection, sink.connection))
    return PostgresWriter(sink, database) if database.connection.is_postgres else AppendWriter(sink, database)


class Sinks:
    def __init__(self, sinks: Sequence[Sink], settings: Settings) -> None:
        self.sinks = [sink for index, sink in enumerate(sinks) if sink not in sinks[:index]]
        self.writers = [_open(sink, settings) for sink in self.sinks]
        self.outputs: list[Output] = []

    def __bool__(self) -> bool:
        return bool(self.writers)

    @property
    def known_keys(self) -> list[tuple[str, ...]]:
        """Each sink's key as it was given or as its table has it, or () where the rows must suggest one."""
        return [tuple(sink.key) or writer.existing_key for sink, writer in zip(self.sinks, self.writers, strict=True)]

    def check(self, output: Output, is_grouped: bool) -> list[str]:
        """`output.key` is the key for a sink that has none of its own. Returns what would be created."""
        planned = []
        for sink, writer, known in zip(self.sinks, self.writers, self.known_keys, strict=True):
            suggested = output.key if is_grouped or writer.needs_key else ()
            key = (sink.key if is_grouped else known) or suggested
            if writer.needs_key and not key:
                raise PipelineError(f"{sink} needs a key, to tell which row a new one replaces. Give it key=[...].")
            self.outputs.append(replace(output, key=tuple(_find(name, output, sink) for name in key)))
            planned += writer.check(self.outputs[-1])
        return planned

    def validate(self, frame: DataFrame, unique_by: Sequence[str] | None) -> None:
        """Evaluates every row for every sink, and writes nothing."""
        self.refuse_duplicate_keys(frame, unique_by)
        for writer in self.writers:
            writer.encode(frame).write.format("noop").mode("append").save()

    def doubtful_keys(self, unique_by: Sequence[str] | None) -> set[tuple[str, ...]]:
        """`unique_by` names columns that are known to tell all rows apart."""
        keys = {output.key for output in self.outputs if output.key}
        return {key for key in keys if unique_by is None or not set(unique_by) <= set(key)}

    def refuse_duplicate_keys(self, frame: DataFrame, unique_by: Sequence[str] | None) -> None:
        for key in self.doubtful_keys(unique_by):
            refuse_duplicate_key(frame, key)

    def _text_keys(self) -> list[str]:
        return sorted(
            {n for output in self.outputs for n in output.key if isinstance(output.schema[n].dataType, StringType)}
        )

    def create(self) -> None:
        for writer in self.writers:
            writer.create()

    def write(self, frame: DataFrame) -> None:
        for writer in self.writers:
            writer.write(frame)

    def count_rows(self, frame: DataFrame) -> int:
        """Also warns of missing text keys, which are stored under a placeholder."""
        keys = self._text_keys()
        rows, *missing = frame.agg(
            F.count(F.lit(1)), *(F.count_if(F.coalesce(column(n), F.lit("")) == "") for n in keys)
        ).collect()[0]
        for name, count in zip(keys, missing, strict=True):
            if count:
                log.warning(
                    'key %s is null or empty in %d of the rows, which are stored under "%s" or "%s".',
                    name,
                    count,
                    NULL_KEY,
                    EMPTY_KEY,
                )
        return int(rows)


def _find(name: str, output: Output, sink: Sink) -> str:
    names = output.schema.names
    for candidate in names:
        if candidate.lower() == name.lower():
            return candidate
    raise NotFoundError(
        f'{sink} is keyed by "{name}", which the rows lack.{did_you_mean(name, names)}\n'
        f"Their fields: {', '.join(names)}"
    )
