"""Plans a query over topics, tables and files, and accounts for the records that could not be decoded."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from twinspark.backports import UTC
from twinspark.config.settings import Settings
from twinspark.model.counts import Counts
from twinspark.model.source import ReadRequest
from twinspark.model.tally import tally
from twinspark.plan.compiler import compile_plan
from twinspark.spark.expressions import temporary_views
from twinspark.spark.tracing import as_input, thread_through, trace
from twinspark.steps.counters import Counters
from twinspark.tools.sql.fetch_ranges import chosen_type, narrow_offsets, time_range
from twinspark.tools.sql.statement import METADATA, Query, Reference
from twinspark.tools.sql.tables import PlainTable, TopicTable, open_table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scan:
    table: TopicTable | PlainTable
    records: DataFrame
    missing: dict[int, int]  # partitions that the query wanted from before their first offset

    def account(self) -> tuple[Counts, Counters]:
        """The counts and their counters, from a read of their own: a query may read a record twice, or not at all."""
        plan = compile_plan(self.table.reader, self.records)
        (counted := plan.frame.agg(F.count("*"))).collect()
        readings = plan.counters.read_batch(counted)
        return tally(plan.counters.places, readings), plan.counters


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
        topics = [table.reader for table in self._tables if isinstance(table, TopicTable)]
        first_mention = {reader.topic.name: reader for reader in reversed(topics)}
        for reader in topics:  # a topic that is joined to itself is cut once
            reader.offsets = first_mention[reader.topic.name].offsets
            if self.query.names_key_field:
                reader.use_keys(by_field=True)

    def frame(self, spark: SparkSession, skip_undecodable: bool = False) -> DataFrame:
        """A record that cannot be decoded fails the query, unless it is to be skipped."""
        self.scans = self.scans or [
            self._scan(spark, *pair) for pair in zip(self.query.references, self._tables, strict=True)
        ]
        plans = [compile_plan(scan.table.reader, scan.records, is_strict=not skip_undecodable) for scan in self.scans]
        frames = [as_input(scan.table.select(plan.frame)) for scan, plan in zip(self.scans, plans, strict=True)]
        with temporary_views(frames) as views:
            result = spark.sql(self.query.with_views(views))
        seen: Counter[str] = Counter()
        names = []
        for name in result.columns:  # JSON cannot hold two columns of one name
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        result = result if names == result.columns else result.toDF(*names)
        return thread_through(result, [], "") if self.query.may_round and trace(result).rounds_twice else result

    def _scan(self, spark: SparkSession, reference: Reference, table: TopicTable | PlainTable) -> Scan:
        if isinstance(table, PlainTable):
            return Scan(table, table.reader.read(spark, ReadRequest()), {})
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
        return Scan(table, records, missing)
