"""Plans a query over topics, tables and files, and accounts for the records that could not be decoded."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from twinspark.backports import UTC
from twinspark.compile.compiler import compile_steps
from twinspark.compile.counters import Counters
from twinspark.config.settings import Settings
from twinspark.connectors.kafka.changes import rejecting_tombstones
from twinspark.display.text import for_terminal, plural
from twinspark.errors import DataError, PipelineError, SchemaError
from twinspark.model.counts import Counts
from twinspark.model.field_use import InfersTypes
from twinspark.model.source import ReadRequest
from twinspark.model.tally import unread_fields
from twinspark.run.write.rejects import count_through
from twinspark.spark.errors import summary
from twinspark.spark.expressions import temporary_views
from twinspark.spark.hidden_columns import UNREAD
from twinspark.spark.tracing import as_input, thread_through, trace
from twinspark.tools.sql.fetch_ranges import chosen_type, narrow_offsets, time_range
from twinspark.tools.sql.statement import METADATA, Query, Reference
from twinspark.tools.sql.tables import PlainTable, TopicTable, open_table

_ENVELOPE_FIELDS = ("before", "after", "op", "source", "payload", "__deleted")


@dataclass(frozen=True)
class Scan:
    table: TopicTable | PlainTable
    reference: Reference
    records: DataFrame
    missing: dict[int, int]  # partitions that the query wanted from before their first offset

    def account(self) -> tuple[Counts, Counters]:
        """The counts and their counters, from a read of their own: a query may read a record twice, or not at all."""
        plan = compile_steps(self.table.reader, self.records)
        return count_through(plan)[0], plan.counters

    def refuse_incomplete_copy(self) -> None:
        if not (self.reference.is_starred and UNREAD in self.records.columns):
            return
        plan = compile_steps(self.table.reader, self.records)
        count, names = unread_fields(plan.counters.places, count_through(plan)[1])
        if count:
            raise SchemaError(
                f"{plural(count, 'record')} of {self.table.reader.label} had fields that its schema or sample lacks, "
                f"so a copy of * would lose them: {for_terminal(', '.join(names))[:300]}.\nNothing was written. Name "
                f"the columns to copy, or give all of them in an Avro schema: `{self.table.reader.source}?schema=FILE`"
            )

    def stopping_at_tombstones(self) -> DataFrame:
        """A strict read counts nothing, so it learns of a tombstone as it does of a bad record: by failing."""
        if not (isinstance(self.table, TopicTable) and self.table.reader.takes_records_for_events):
            return self.records
        return rejecting_tombstones(self.records, "it is a tombstone")


class Selection:
    """Making it checks the sources, and needs no Spark."""

    def __init__(self, text: str, settings: Settings, topic_options: Mapping[str, Any]) -> None:
        self.query = Query(text)
        self.cut_at = datetime.now(UTC)
        self.scans: list[Scan] = []
        self._tables = [
            open_table(
                each.topic,
                settings,
                self.query.metadata,
                topic_options,
                chosen_type(each, "_ktype"),
                chosen_type(each, "_vtype"),
            )
            for each in self.query.references
        ]
        for reference, table in zip(self.query.references, self._tables, strict=True):
            if isinstance(table.reader, InfersTypes):
                table.reader.use_fields(self.query.field_use)
            if used := [name for name in table.reader.encrypted_fields() if self.query.uses(reference, name)]:
                raise DataError(
                    f'the registry\'s rules encrypt "{used[0]}" of {table.reader.label}, and twinspark cannot decrypt '
                    "it. Equal values would look different.\nLeave that field out of the query."
                )
        topics = [table.reader for table in self._tables if isinstance(table, TopicTable)]
        first_mention = {reader.topic.name: reader for reader in reversed(topics)}
        for reader in topics:  # a topic that is joined to itself is cut once
            reader.offsets = first_mention[reader.topic.name].offsets
            if self.query.names_key_field:
                reader.use_keys(by_field=True)

    def frame(
        self, spark: SparkSession, skip_undecodable: bool = False, stops_at_tombstones: bool = False
    ) -> DataFrame:
        """A record that cannot be decoded fails the query, unless it is to be skipped."""
        self.scans = self.scans or [
            self._scan(spark, *pair) for pair in zip(self.query.references, self._tables, strict=True)
        ]
        plans = [
            compile_steps(
                scan.table.reader,
                scan.stopping_at_tombstones() if stops_at_tombstones else scan.records,
                is_strict=not skip_undecodable,
            )
            for scan in self.scans
        ]
        frames = [as_input(scan.table.select(plan.frame)) for scan, plan in zip(self.scans, plans, strict=True)]
        with temporary_views(frames) as views:
            result = self._analysed(spark, views)
        seen: Counter[str] = Counter()
        names = []
        for name in result.columns:  # JSON cannot hold two columns of one name
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        result = result if names == result.columns else result.toDF(*names)
        return thread_through(result, [], "") if self.query.may_round and trace(result).rounds_twice else result

    def _analysed(self, spark: SparkSession, views: list[str]) -> DataFrame:
        try:
            return spark.sql(self.query.with_views(views))
        except AnalysisException as error:
            for reference, table in zip(self.query.references, self._tables, strict=True):
                is_unwrapped = isinstance(table, TopicTable) and table.reader.topic.envelope == "debezium"
                if is_unwrapped and any(self.query.uses(reference, name) for name in _ENVELOPE_FIELDS):
                    raise PipelineError(
                        f"{summary(error)}\n{table.reader.source} is read as Debezium's table. "
                        'For its records as they are, give envelope="none", or --envelope none.'
                    ) from error
            raise

    def _scan(self, spark: SparkSession, reference: Reference, table: TopicTable | PlainTable) -> Scan:
        if isinstance(table, PlainTable):
            return Scan(table, reference, table.reader.read(spark, ReadRequest()), {})
        reader = table.reader
        reference.own_fields = {name.lower() for name in reader.schema.fields} & set(METADATA)
        if reader.topic.is_change_log:  # a record that the conditions leave out may replace one that they keep
            reference.conditions = []
        reader.since, reader.until = time_range(reference, spark)
        start, end = narrow_offsets(reference, reader.start, reader.offsets.end)
        wanted_from, wanted_to = narrow_offsets(reference, dict.fromkeys(start, 0), reader.offsets.end)
        missing = {p: first for p, first in reader.truncated.items() if wanted_from[p] < min(first, wanted_to[p])}
        records = reader.read(spark, ReadRequest(start, end))
        reference.metadata = table.added_columns(records)
        return Scan(table, reference, records, missing)
