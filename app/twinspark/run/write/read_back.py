"""Finds out whether a sink shows the rows that were written to it. A table ignores an outranked write in silence."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twinspark.backports import UTC
from twinspark.config.notices import warn
from twinspark.errors import ServerError
from twinspark.model.rank import lowest_rank
from twinspark.model.sink import RANK, StoredRow, Writer
from twinspark.model.standing import Standing
from twinspark.model.writes import WriteReport
from twinspark.spark.rows import iterate

SAMPLED_ROWS = 1000
ADOPT = "If the table is this pipeline's alone, run a batch with --adopt. Otherwise write to another table."


def problems_in(report: WriteReport, advice: str) -> dict[str, str]:
    """By their reasons. A row that another run has rightly replaced is none."""
    return {each.reason: f"not applied to {report.sink}: {each}.\n{advice}" for each in report.failures}


def report_on_batch(writer: Writer, ranked: DataFrame, row_count: int) -> WriteReport:
    """Reads back every row that an earlier write could outrank, and a sample of the others."""
    if writer.mode != "upserts" or row_count <= SAMPLED_ROWS:
        return report_on_all(writer, ranked, row_count)
    # No earlier write outranks a final row, unless its clock was ahead. Nor does any in a table that is new.
    is_safe = F.col(RANK) >= (lowest_rank(Standing.FINAL, datetime.now(UTC)) if not writer.is_new else 0)
    sample = _compare(writer, ranked.where(is_safe).limit(SAMPLED_ROWS), SAMPLED_ROWS)
    if sample is None or sample.not_applied:
        return report_on_all(writer, ranked, row_count)
    doubtful = ranked.where(~is_safe)
    by_rank = {row[0]: row[1] for row in doubtful.groupBy(RANK).count().collect()}
    doubtful_count = sum(by_rank.values())
    # A rank belongs to one run. If the sink has as many rows of it as were sent, it has taken them all.
    with suppress(ServerError):  # which the full comparison reports
        if by_rank and writer.count_rows_ranked(by_rank.keys(), doubtful_count) == doubtful_count:
            return WriteReport(writer.name, row_count)
    return report_on_all(writer, doubtful, doubtful_count) + WriteReport(writer.name, row_count - doubtful_count)


def report_on_sample(writer: Writer, ranked: DataFrame, row_count: int) -> WriteReport:
    if writer.mode != "upserts" or row_count <= SAMPLED_ROWS:
        return report_on_all(writer, ranked, row_count)
    report = report_on_all(writer, ranked.limit(SAMPLED_ROWS), SAMPLED_ROWS)
    return replace(report, unchecked=report.unchecked + row_count - SAMPLED_ROWS)


def report_on_all(writer: Writer, ranked: DataFrame, row_count: int) -> WriteReport:
    taken = 0
    if writer.mode != "upserts":  # it takes every row, but a log may hold a part of a window back
        ranked = ranked.where(F.col(RANK) < lowest_rank(Standing.OPEN, datetime.now(UTC)))
        is_choosy = writer.mode == "log" and writer.output.key and writer.output.may_be_partial
        taken = row_count - (ranked.count() if is_choosy else 0)
    rest = row_count - taken
    report = _compare(writer, ranked, rest) if rest else None
    return WriteReport(writer.name, taken) + (report or WriteReport(writer.name, unchecked=rest))


def as_stored(writer: Writer, ranked: DataFrame, row_count: int) -> Iterator[list[StoredRow]]:
    """The rows as the sink would hold them, a part at a time."""
    encoded = writer.encode(ranked)
    names = encoded.columns
    rows = (dict(zip(names, row, strict=True)) for row in iterate(encoded, row_count))
    while part := list(itertools.islice(rows, writer.rows_in_a_lookup)):
        yield writer.as_stored(part)


def _compare(writer: Writer, ranked: DataFrame, row_count: int) -> WriteReport | None:
    report = WriteReport(writer.name)
    try:
        for written in as_stored(writer, ranked, row_count):
            if (stored := writer.stored_rows(among=written)) is None:
                return None
            report += WriteReport.of(writer.name, writer.output, written, stored, datetime.now(UTC))
    except ServerError as outage:  # the write itself went well
        warn("not-read-back", f"the rows of {writer.name} could not be read back: {outage}")
        return None
    return report
