"""A stream over a change log. It keeps tables equal to the log's current rows, and so also deletes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from twinspark.compile.compiler import Compiled
from twinspark.errors import DataError, PipelineError
from twinspark.model.sink import RANK, Writer
from twinspark.model.source import Reader
from twinspark.run.write.read_back import as_stored
from twinspark.spark.expressions import column, columns, failure, text_of
from twinspark.spark.hidden_columns import DROPPED_BY
from twinspark.spark.versions.functions import try_cast


def refuse_what_changes_would_spoil(plan: Compiled, reader: Reader, writers: Sequence[Writer]) -> None:
    if plan.grain.kind != "records" or plan.counters.deduplicates or plan.not_understood:
        raise PipelineError(
            f"{reader.label} is a change log, and a stream cannot take an updated or deleted row back out of "
            f"{plan.grain.step or 'a step that looks at several rows'}.\n"
            "Run it as a batch, or stream the rows into a table and aggregate that."
        )
    for writer in writers:
        if writer.mode != "upserts":
            raise PipelineError(f"a change log can only be streamed into tables, and {writer.name} is none.")
        _key_values(reader, plan.frame, writer)


@dataclass(frozen=True)
class Changes:
    """One micro-batch, with only the last change of each key."""

    reader: Reader
    records: DataFrame
    plan: Compiled
    rank: int

    def rows(self, writers: Sequence[Writer]) -> DataFrame:
        frame = self.plan.frame
        for writer in writers:
            for name, value in _key_values(self.reader, frame, writer).items():
                advice = ". A delete names only the record's key, so it would miss the row.\nLeave the key as it is."
                changed = text_of(f"a row's {name} is ", column(name), ", but its record's key has ", value, advice)
                frame = frame.where(F.when(column(name).eqNullSafe(value), True).otherwise(failure(DataError, changed)))
        return frame.select(*columns(self.plan.columns), F.lit(self.rank).alias(RANK))

    def delete_the_rest(self, rows: DataFrame, writer: Writer) -> int:
        """A row goes when its record is deleted, and also when the steps no longer keep it."""
        schema, key = writer.output.schema, _key_values(self.reader, self.records, writer)
        is_ours = F.col(DROPPED_BY).isNull() | F.col(DROPPED_BY).isin(*self.reader.deleting_marks)
        values = (key.get(each.name, F.lit(None).cast(each.dataType)).alias(each.name) for each in schema)
        changed = self.records.where(is_ours).select(*values, F.lit(self.rank).alias(RANK)).dropna(subset=list(key))
        gone = changed.join(rows.select(*columns(key)), list(key), "left_anti").localCheckpoint()
        deleted = 0
        for part in as_stored(writer, gone, gone.count()):
            if (stored := writer.stored_rows(among=part)) is None:
                raise PipelineError(f"cannot delete from {writer.name}, as this user may not read it.")
            wanted = {row.key for row in part}
            doomed = [row for row in stored if row.key in wanted and (row.rank or 0) <= self.rank]
            if doomed:
                writer.delete([replace(row, deleted_at=self.rank) for row in doomed])
            deleted += len(doomed)
        return deleted


def _key_values(reader: Reader, frame: DataFrame, writer: Writer) -> dict[str, Column]:
    """The sink's key, from the record's."""
    own, wanted = {name.lower(): value for name, value in reader.key_columns(frame).items()}, writer.output.key
    if len(own) == len(wanted) == 1:
        own = {wanted[0].lower(): next(iter(own.values()))}
    if own.keys() != set(map(str.lower, wanted)):
        raise PipelineError(
            f"{writer.name} is keyed by ({', '.join(wanted)}), but a delete in {reader.label} names only "
            f"({', '.join(own)}).\nGive it that key."
        )
    return {name: try_cast(own[name.lower()], writer.output.schema[name].dataType) for name in wanted}
