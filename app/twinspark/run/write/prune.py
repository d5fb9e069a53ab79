"""Rows that a sink still holds, and that the pipeline no longer produces."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from pyspark.sql import DataFrame

from twinspark.backports import UTC
from twinspark.compile.compiler import PLACE
from twinspark.config.notices import warn
from twinspark.display.text import plural
from twinspark.errors import PartialDataError, PipelineError
from twinspark.model.coverage import Offsets, micros
from twinspark.model.ownership import Scope
from twinspark.model.rank import Cause, is_ours, why_not_applied
from twinspark.model.sink import StoredRow, Writer
from twinspark.model.stale import Fate, Produced, Pruning, is_most
from twinspark.model.writes import KEYS_KEPT, WriteReport, has_same_values, listed
from twinspark.run.write.read_back import as_stored, report_on_batch

log = logging.getLogger(__name__)
_IF_MEANT = "Nothing was written. If that is meant: --prune"
_IF_A_PART = "If the source now holds only some days, name them with --since and --until."


@dataclass(frozen=True)
class Search:
    """What a batch looks for in each sink."""

    ranked: DataFrame
    row_count: int
    scope: Scope | str
    has_range: bool
    has_empty_source: bool
    has_changes: bool
    end: Offsets  # of the topic that it reads
    prune: bool
    adopt: bool


@dataclass
class Stale:
    """Found before anything is written, so that a refusal leaves the sinks as they were."""

    writer: Writer
    search: Search
    rows: defaultdict[Fate, list[StoredRow]] = field(default_factory=lambda: defaultdict(list))
    masking: list[StoredRow] = field(default_factory=list)  # they wrongly outrank the batch's rows
    is_rewritten_whole: bool = False  # the sink has no row of value that the batch does not write

    @classmethod
    def find(cls, writer: Writer, search: Search) -> "Stale":
        stale = cls(writer, search)
        if not writer.output.key:
            held = writer.rows_replaced()
            if is_most(held - search.row_count, held) and not search.prune:
                rows = plural(search.row_count, "row")
                raise PartialDataError(f"{rows} would replace all {held:,} of {writer.name}.\n{_IF_MEANT}")
        elif not (writer.is_new or writer.mode == "appends"):
            stale._sort_rows()
        return stale

    def _sort_rows(self) -> None:
        writer, search, scope = self.writer, self.search, self.search.scope
        if isinstance(scope, str) or (stored := writer.stored_rows()) is None:
            if search.prune:
                why = scope if isinstance(scope, str) else "it cannot be read"
                raise PipelineError(f"cannot prune {writer.name}: {why}.")
            return
        written = (row for part in as_stored(writer, search.ranked, search.row_count) for row in part)
        of_nothing = list(written) if search.has_empty_source else []  # a total with no groups still has a row
        produced = Produced.of(of_nothing or written, scope, writer.output.has_windows)
        rules = Pruning(
            scope,
            writer.output.pipeline,
            writer.writers,
            produced,
            search.has_range,
            search.has_changes,
            search.prune,
            search.adopt,
        )
        total, self.is_rewritten_whole, now = 0, True, datetime.now(UTC)
        for row in stored:
            total += 1
            self._refuse_other_archive(row, produced, scope)
            is_at_stake = (
                search.has_empty_source and not search.prune and rules.is_own(row) and rules.is_asked_about(row)
            )
            if is_at_stake and not any(has_same_values(each, row) for each in of_nothing):
                raise PartialDataError(f"the source has no record, but {writer.name} has rows from it.\n{_IF_MEANT}")
            if (rank := produced.ranks.get(row.key)) is None:
                fate = rules.fate_of(row)
                self.is_rewritten_whole &= fate is Fate.GOES
                if fate is not Fate.STAYS:
                    self.rows[fate].append(row)
            elif search.adopt and (row.rank or 0) > rank:
                cause = why_not_applied(rank, row, now)
                self.is_rewritten_whole &= cause is not Cause.FULLER
                self.masking += [row] if cause.is_failure(False, writer.output.is_growing_total) else []
        self._refuse_doubts(total)

    def _refuse_other_archive(self, row: StoredRow, produced: Produced, scope: Scope) -> None:
        """A topic that is created again starts its offsets again."""
        end, values = self.search.end, row.values
        if not (end and {*self.writer.output.key} == {*PLACE} and scope.is_earlier_run(row)):
            return
        is_past_the_end = int(values["_offset"]) >= end.get(int(values["_partition"]), 0)
        if is_past_the_end or produced.stamps.get(row.key, values.get("_ts")) != values.get("_ts"):
            raise PartialDataError(
                f"{self.writer.name} has other records at the topic's offsets, such as {self._listed([row])}. The "
                "topic was created again, or this is the archive of another.\n"
                "Nothing was written. Write to a new table."
            )

    def _refuse_doubts(self, total: int) -> None:
        going, unclaimed = self.rows[Fate.GOES], self.rows[Fate.UNCLAIMED]
        if is_most(len(going), total) and not self.search.prune:
            raise PartialDataError(
                f"{len(going):,} of the {plural(total, 'row')} in {self.writer.name} would go, as the pipeline no "
                f"longer produces them: {self._listed(going)}.\n{_IF_MEANT}\n{_IF_A_PART}"
            )
        if unclaimed and self.search.prune:
            raise PipelineError(self._about_unclaimed(" Nothing was written."))

    @property
    def _others(self) -> list[str]:
        return sorted(self.writer.writers.keys() - {self.writer.output.pipeline})

    def _about_unclaimed(self, outcome: str = "") -> str:
        rows, others = self.rows[Fate.UNCLAIMED], self._others
        why = f"{', '.join(others)} also writes it" if others else "they are older than its list of writers"
        return (
            f"cannot tell which pipeline wrote {plural(len(rows), 'row')} of {self.writer.name} that this one does not "
            f"produce, because {why}: {self._listed(rows)}.{outcome}\nIf all its rows are this pipeline's, add --adopt."
        )

    def _keys(self, rows: Sequence[StoredRow]) -> list[dict[str, Any]]:
        return [dict(zip(self.writer.output.key, row.key, strict=True)) for row in rows]

    def _listed(self, rows: Sequence[StoredRow]) -> str:
        return listed(self._keys(rows[:KEYS_KEPT]), len(rows))

    def as_report(self) -> WriteReport:
        """For a dry run."""
        going = self.rows[Fate.GOES]
        return WriteReport(self.writer.name, stale=len(going), stale_keys=self._keys(going))

    def remove(self, report: WriteReport) -> WriteReport:
        """After the write that `report` is of. A sink that is adopted also loses what kept that write from showing."""
        writer, search, going = self.writer, self.search, self.rows[Fate.GOES]
        # A tombstone of today would hide every backdated write of its key.
        is_backdated = writer.output.is_provisional or writer.output.has_windows
        needs_emptying = report.failures or (is_backdated and any(not is_ours(row.rank or 0) for row in going))
        is_emptied = search.adopt and writer.remembers_deletes and self.is_rewritten_whole and needs_emptying
        masking = self.masking if report.failures and not writer.remembers_deletes else []
        if is_emptied:
            writer.empty()
        elif going or masking:
            now = micros(datetime.now(UTC))
            writer.delete([row if row.rank else replace(row, deleted_at=now) for row in [*going, *masking]])
        if is_emptied or masking:
            writer.write(search.ranked)
            report = report_on_batch(writer, search.ranked, search.row_count)
        if going:
            log.info("Pruned %s from %s: %s", plural(len(going), "row"), writer.name, self._listed(going))
        left = [*self.rows[Fate.NEWER], *(() if self._others else self.rows[Fate.UNCLAIMED])]
        return replace(report, pruned=len(going), stale=len(left), stale_keys=self._keys([*left, *going][:KEYS_KEPT]))

    def account_for_the_rest(self) -> list[str]:
        """Warns of the rows that may well be right. Returns the problems."""
        name, rows, problems = self.writer.name, self.rows, []
        if older := rows[Fate.OLDER]:
            scope = self.search.scope
            needs_range = isinstance(scope, Scope) and scope.time_column and not scope.has_time_of(older[0])
            how = "--since and --until around their days" if needs_range else "--prune"
            warn(
                "older-rows-kept",
                f"{name} keeps {plural(len(older), 'row')} that the pipeline no longer produces, as the source may "
                f"have been purged of their records: {self._listed(older)}. To remove them, run the batch with {how}.",
            )
        if foreign := rows[Fate.FOREIGN]:
            warn(
                "foreign-rows",
                f"{name} also holds {plural(len(foreign), 'row')} that twinspark did not write: "
                f"{self._listed(foreign)}. To remove them: --adopt",
            )
        if rows[Fate.UNCLAIMED] and self._others:
            warn("shared-table", self._about_unclaimed())
        elif rows[Fate.UNCLAIMED]:
            problems.append(self._about_unclaimed())
        if newer := rows[Fate.NEWER]:
            problems.append(
                f"{name} holds {plural(len(newer), 'row')} from after the source's last record: "
                f"{self._listed(newer)}.\n"
                "Run the batch with --since and --until. A range that has those rows removes them, and one that ends "
                "before them leaves them alone."
            )
        return problems
