"""Rows that a sink still holds, and that the pipeline no longer produces."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from pyspark.sql import DataFrame

from twinspark.backports import UTC
from twinspark.compile.compiler import PLACE
from twinspark.config.notices import warn
from twinspark.display.text import plural
from twinspark.errors import PartialDataError, PipelineError
from twinspark.model.changes import MOST_CHANGES_KEPT, Causes, Change
from twinspark.model.coverage import FOREVER, Offsets, micros
from twinspark.model.ownership import Scope
from twinspark.model.rank import Cause, is_from_batch, is_ours, standing_of, why_not_applied
from twinspark.model.segment import TimeRange
from twinspark.model.sink import StoredRow, Writer
from twinspark.model.stale import Fate, Produced, Pruning, is_most
from twinspark.model.standing import Standing
from twinspark.model.writes import KEYS_KEPT, WriteReport, has_same_values, is_among, listed
from twinspark.run.write.read_back import as_stored, report_on_batch
from twinspark.run.write.stored import Comparison, StoredRows

log = logging.getLogger(__name__)
_ROWS_IN_A_DELETE = 100_000
_KEYS_IN_A_DRY_RUN = 100_000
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
    causes: Causes


@dataclass
class _Some:
    """Rows of one kind. There may be millions, so only the first few are kept."""

    count: int = 0
    first: list[StoredRow] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.count > 0

    def add(self, row: StoredRow) -> None:
        self.count += 1
        if len(self.first) < KEYS_KEPT:
            self.first.append(row)


@dataclass
class Stale:
    """Found before anything is written, so that a refusal leaves the sinks as they were."""

    writer: Writer
    search: Search
    rows: defaultdict[Fate, _Some] = field(default_factory=lambda: defaultdict(_Some))
    is_rewritten_whole: bool = False  # the sink has no row of value that the batch does not write
    loses_foreign_rows: bool = False
    changes: list[Change] = field(default_factory=list)
    agrees_where_partial: bool = False  # it has been read, and has no other value for a window that may lack records
    _judged: tuple[Comparison, Pruning] | None = None

    @classmethod
    def find(cls, writer: Writer, search: Search, stored: StoredRows | None) -> "Stale":
        stale, scope = cls(writer, search), search.scope
        if not writer.output.key:
            held = writer.rows_replaced()
            if is_most(held - search.row_count, held) and not search.prune:
                rows = plural(search.row_count, "row")
                raise PartialDataError(f"{rows} would replace all {held:,} of {writer.name}.\n{_IF_MEANT}")
        elif writer.is_new or writer.mode == "appends":
            pass
        elif stored and not isinstance(scope, str):
            stale._sort_rows(stored, scope)
        elif search.prune:
            why = scope if isinstance(scope, str) else "it cannot be read"
            raise PipelineError(f"cannot prune {writer.name}: {why}.")
        return stale

    def _sort_rows(self, stored: StoredRows, scope: Scope) -> None:
        writer, search, produced = self.writer, self.search, Produced(self.writer.output.has_windows)
        self.is_rewritten_whole = self.agrees_where_partial = True
        if not stored.row_count:
            return

        def written() -> Iterator[StoredRow]:
            for row in itertools.chain.from_iterable(as_stored(writer, search.ranked, search.row_count)):
                produced.add(row, scope)
                yield row

        is_archive = bool(search.end) and {*writer.output.key} == {*PLACE}
        may_lose_all = search.has_empty_source and not search.prune
        left = stored.left_by(
            written(),
            with_new=writer.output.has_windows and search.causes.settled_until is not None,
            with_outranking=search.adopt,
        )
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
        self._judged, now = (left, rules), datetime.now(UTC)
        for new, row in left.pairs():
            if row is None:
                self._note_change(None, new, scope, now)
                continue
            if is_archive and scope.is_earlier_run(row):
                self._refuse_other_archive(row, new)
            is_at_stake = may_lose_all and rules.is_own(row) and rules.is_asked_about(row)
            if is_at_stake and not (new and has_same_values(new, row)):  # a total with no groups still has a row
                raise PartialDataError(f"the source has no record, but {writer.name} has rows from it.\n{_IF_MEANT}")
            if new is None:
                self.rows[fate := rules.fate_of(row)].add(row)
                self.is_rewritten_whole &= fate is Fate.GOES
                self.loses_foreign_rows |= fate is Fate.GOES and not is_ours(row.rank or 0)
                if fate is Fate.GOES:
                    self._note_change(row, None, scope, now)
            elif _why_outranked(new, row, now) is Cause.FULLER:
                self.is_rewritten_whole = False
                self.agrees_where_partial &= has_same_values(new, row)
                is_left_open = is_from_batch(row.rank or 0) and standing_of(row.rank or 0, now) is Standing.OPEN
                is_newest = not search.has_range and scope.time_of(row) == max(produced.window_ranks, default=FOREVER)
                may_grow = not scope.only_batch_rows and (is_left_open if scope.is_log else is_newest)
                if may_grow and not has_same_values(new, row):
                    self.rows[Fate.UNFINISHED].add(row)
            elif not has_same_values(new, row):
                self._note_change(row, new, scope, now)
        self._refuse_doubts(stored.row_count)

    def _note_change(self, old: StoredRow | None, new: StoredRow | None, scope: Scope, now: datetime) -> None:
        """A row that can still grow is expected to change, unless something other than new records has changed it."""
        output, causes, row = self.writer.output, self.search.causes, old or new
        if row is None or len(self.changes) >= MOST_CHANGES_KEPT:
            return
        start, end = scope.time_of(row), replace(scope, time_column="window_end").time_of(row)
        cause = causes.of(TimeRange(start, end or start + 1) if output.has_windows and start is not None else None)
        if old is None:
            is_settled = bool(cause) and end is not None and end <= (causes.settled_until or -FOREVER)
        else:
            is_settled = not is_ours(old.rank or 0) or standing_of(old.rank or 0, now) is Standing.FINAL
        if is_settled or (cause and (output.is_growing_total or new is None)):
            names = [name for name in (new or row).values if name not in output.key]
            names = [name for name in names if not (old and new and is_among(old.values.get(name), [new.values[name]]))]
            before, after = ({name: each.values.get(name) for name in names} if each else None for each in (old, new))
            cause = cause or "the sink had other values than the sources give"
            self.changes.append(Change(self.writer.name, self._keys([row])[0], before, after, cause))

    def _going(self) -> Iterator[StoredRow]:
        if self._judged and self.rows[Fate.GOES]:
            left, rules = self._judged
            yield from (row for new, row in left.pairs() if row and not new and rules.fate_of(row) is Fate.GOES)

    def _masking(self) -> Iterator[StoredRow]:
        """The rows that wrongly outrank those of a batch that adopts the sink."""
        now, is_growing_total = datetime.now(UTC), self.writer.output.is_growing_total
        for new, row in self._judged[0].pairs() if self._judged and self.search.adopt else ():
            if new and row and (cause := _why_outranked(new, row, now)) and cause.is_failure(False, is_growing_total):
                yield row

    def _delete(self, rows: Iterator[StoredRow]) -> int:
        now, count = micros(datetime.now(UTC)), 0
        while part := list(itertools.islice(rows, _ROWS_IN_A_DELETE)):
            self.writer.delete([row if row.rank else replace(row, deleted_at=now) for row in part])
            count += len(part)
        return count

    def _refuse_other_archive(self, row: StoredRow, new: StoredRow | None) -> None:
        """A topic that is created again starts its offsets again."""
        values = row.values
        is_past_the_end = int(values["_offset"]) >= self.search.end.get(int(values["_partition"]), 0)
        if is_past_the_end or (new and new.values.get("_ts") != values.get("_ts")):
            raise PartialDataError(
                f"{self.writer.name} has other records at the topic's offsets, such as {self._listed(_Some(1, [row]))}"
                ". The topic was created again, or this is the archive of another.\n"
                "Nothing was written. Write to a new table."
            )

    def _refuse_doubts(self, total: int) -> None:
        going, unclaimed = self.rows[Fate.GOES], self.rows[Fate.UNCLAIMED]
        if is_most(going.count, total) and not self.search.prune:
            raise PartialDataError(
                f"{going.count:,} of the {plural(total, 'row')} in {self.writer.name} would go, as the pipeline no "
                f"longer produces them: {self._listed(going)}.\n{_IF_MEANT}\n{_IF_A_PART}"
            )
        if unclaimed and self.search.prune:
            raise PipelineError(self._about_unclaimed(" So --prune is refused, and nothing was written."))

    @property
    def _others(self) -> list[str]:
        return sorted(self.writer.writers.keys() - {self.writer.output.pipeline})

    def _about_unclaimed(self, outcome: str = "") -> str:
        rows, others = self.rows[Fate.UNCLAIMED], self._others
        why = f"{', '.join(others)} also writes it" if others else "they are older than its list of writers"
        return (
            f"cannot tell which pipeline wrote {plural(rows.count, 'row')} of {self.writer.name} that this one does "
            f"not produce, because {why}: {self._listed(rows)}.{outcome}\n"
            "If all its rows are this pipeline's, add --adopt."
        )

    def _keys(self, rows: Iterable[StoredRow]) -> list[dict[str, Any]]:
        return [dict(zip(self.writer.output.key, row.key, strict=True)) for row in rows]

    def _listed(self, rows: _Some) -> str:
        return listed(self._keys(rows.first), rows.count)

    def as_report(self) -> WriteReport:
        """For a dry run."""
        keys = self._keys(itertools.islice(self._going(), _KEYS_IN_A_DRY_RUN))
        return WriteReport(self.writer.name, stale=self.rows[Fate.GOES].count, stale_keys=keys)

    def remove(self, report: WriteReport) -> WriteReport:
        """After the write that `report` is of. A sink that is adopted also loses what kept that write from showing."""
        writer, search, going = self.writer, self.search, self.rows[Fate.GOES]
        # A tombstone of today would hide every backdated write of its key.
        is_backdated = writer.output.is_provisional or writer.output.has_windows
        needs_emptying = report.failures or (is_backdated and self.loses_foreign_rows)
        is_emptied = search.adopt and writer.remembers_deletes and self.is_rewritten_whole and needs_emptying
        if is_emptied:
            writer.empty()
        else:
            self._delete(self._going())
        is_unmasked = report.failures and not writer.remembers_deletes and self._delete(self._masking())
        if is_emptied or is_unmasked:
            writer.write(search.ranked)
            report = report_on_batch(writer, search.ranked, search.row_count)
        if going:
            log.info("Pruned %s from %s: %s", plural(going.count, "row"), writer.name, self._listed(going))
        left = [self.rows[Fate.NEWER], *(() if self._others else [self.rows[Fate.UNCLAIMED]])]
        keys = self._keys([row for each in (*left, going) for row in each.first][:KEYS_KEPT])
        return replace(report, pruned=going.count, stale=sum(each.count for each in left), stale_keys=keys)

    def account_for_the_rest(self) -> list[str]:
        """Warns of the rows that may well be right. Returns the problems."""
        name, rows, problems = self.writer.name, self.rows, []
        if older := rows[Fate.OLDER]:
            scope = self.search.scope
            needs_range = isinstance(scope, Scope) and scope.time_column and not scope.has_time_of(older.first[0])
            how = "--since and --until around their days" if needs_range else "--prune"
            warn(
                "older-rows-kept",
                f"{name} keeps {plural(older.count, 'row')} that the pipeline no longer produces, as the source may "
                f"have been purged of their records: {self._listed(older)}. To remove them, run the batch with {how}.",
            )
        if foreign := rows[Fate.FOREIGN]:
            warn(
                "foreign-rows",
                f"{name} also holds {plural(foreign.count, 'row')} that twinspark did not write: "
                f"{self._listed(foreign)}. To remove them: --adopt",
            )
        if rows[Fate.UNCLAIMED] and self._others:
            warn("shared-table", self._about_unclaimed())
        elif rows[Fate.UNCLAIMED]:
            problems.append(self._about_unclaimed())
        if unfinished := rows[Fate.UNFINISHED]:
            problems.append(
                f"{name} keeps {plural(unfinished.count, 'row')} of open windows as an earlier batch wrote them, since "
                f"the source has lost some of their records, and no segments have those: {self._listed(unfinished)}.\n"
                "Run the stream, if there is one that goes on from that batch, or restore the records. To count only "
                "what the source has, backfill those windows with --allow-partial."
            )
        if newer := rows[Fate.NEWER]:
            problems.append(
                f"{name} holds {plural(newer.count, 'row')} from after the source's last record: "
                f"{self._listed(newer)}.\n"
                "Run the batch with --since and --until. A range that has those rows removes them, and one that ends "
                "before them leaves them alone."
            )
        return problems


def _why_outranked(new: StoredRow, row: StoredRow, now: datetime) -> Cause | None:
    return why_not_applied(new.rank or 0, row, now) if (row.rank or 0) > (new.rank or 0) else None
