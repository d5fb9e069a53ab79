"""The one function that decides which records count, and which rows a run has whole. Times are in microseconds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from twinspark.display.text import plural
from twinspark.errors import PipelineError, ServerError, UsageError
from twinspark.model.baseline import Baseline, lost_before
from twinspark.model.coverage import FOREVER, Coverage, Offsets, SeenTimes, micros
from twinspark.model.gaps import FORGET_THEM, gaps
from twinspark.model.identity import DAY
from twinspark.model.plan import Plan
from twinspark.model.segment import Missing, Segment, TimeRange, shown_time
from twinspark.model.sources import SourceFacts, Sources
from twinspark.model.stored import Stored
from twinspark.model.stretches import StretchPlan
from twinspark.model.summary import Layers, Summary

_NOTHING_SEEN = SeenTimes()


@dataclass(frozen=True)
class Asked:
    only: TimeRange | None = None  # a backfill's range
    allow_partial: bool = False
    prune: bool = False
    judges: bool = True  # not a run that only stores segments
    named: TimeRange | None = None  # the days that are to count as the sources have them now
    agrees_with_sinks: bool = False  # no sink has a row that knows more than the run's own
    has_new_sinks: bool = False  # they are known to hold no row
    expects_baseline: bool = False  # the sinks say that a batch has left one
    # For a stream with no checkpoint:
    is_stream: bool = False
    start: Offsets = field(default_factory=dict)  # where it begins if it goes on from no baseline
    start_at: int | None = None  # the time that the user has chosen for that
    rebuild: bool = False
    sink_ids: list[str] = field(default_factory=list)
    has_run_batch: bool = False

    @property
    def forgets_gaps(self) -> bool:
        return self.allow_partial and self.prune


def choose(pipeline: Summary, sources: Sources, stored: Stored, asked: Asked) -> Plan:
    """A run asks again once it has learnt more of its sources. That changes what is missing, and not what it reads."""
    history, live = sources.history, sources.live
    _refuse_parts_of_a_total(pipeline, is_live_alone=history is None and not asked.is_stream)
    if asked.is_stream:
        assert live
        plan = _for_stream(pipeline, live, stored, asked)
    elif history and live and pipeline.layers is Layers.MATCHED:
        plan = _matched(pipeline, history, live, sources, stored, asked)
    else:
        plan = _from_one(pipeline, sources, stored, asked)
    has_totals = pipeline.rows_are in ("windows", "totals") and not asked.has_new_sinks
    lost = _lost_with_the_topic(live, sources, stored, asked, plan) if live and has_totals else ()
    earlier = sources.stretches.stored.missing if sources.stretches and sources.stretches.stored else ()
    missing = (*lost, *(() if asked.forgets_gaps else earlier), *(sources.days.missing if sources.days else ()))
    return plan if plan.batch_first else replace(plan, missing=(*missing, *plan.missing))


def _lost_with_the_topic(
    live: SourceFacts, sources: Sources, stored: Stored, asked: Asked, plan: Plan
) -> Iterator[Missing]:
    """What earlier runs have counted, where neither the topic's offsets nor this run's segments tell of it."""
    kept, only = stored.saved.kept, asked.only or TimeRange()
    if stored.has_other_topic and not (sources.has_stretches and stored.saved.is_complete):
        why = f"{live.label} was deleted and created again, so the result may lack records that earlier runs counted."
        yield Missing("purge", why=why)
    elif kept and only.overlaps(kept.start, kept.end) and not (sources.has_stretches or plan.baseline):
        why = f"{live.label} has lost records that earlier batches counted, and that only their segments have."
        advice = f"Those are of other steps, or are not in the folder that the setting state names. {FORGET_THEM}"
        yield from () if asked.forgets_gaps else [Missing("gap", kept, why, advice, lasts=True)]


def _refuse_parts_of_a_total(pipeline: Summary, is_live_alone: bool) -> None:
    if pipeline.layers is Layers.MATCHED and not pipeline.is_mergeable:
        raise PipelineError(
            "history and live data can be joined only at the first step that combines records, and it must be "
            "steps.aggregate. Before it, a function may not de-duplicate, sort or use a window function.\n"
            "Use steps.deduplicate instead."
        )
    if pipeline.layers is Layers.APART and pipeline.rows_are == "totals" and not is_live_alone:
        raise PipelineError(
            "this all-time total cannot take history from one source and live data from another: each would overwrite "
            "the other with a part of the total.\nUse steps.aggregate, and a topic of events as live=. Or, if it "
            'groups by a window, declare that in steps.sql or steps.custom: by=["day", "currency"], window="1 day", '
            'time="paid_at"'
        )


def _all_of(source: Literal["history", "live"], facts: SourceFacts, reason: str = "all that it has") -> Segment:
    return Segment(source, facts.label, reason, facts.coverage.start, facts.coverage.end)


def _of_history(history: SourceFacts, sources: Sources) -> tuple[list[Segment], list[Segment]]:
    """What is read of it, and what is reused."""
    if sources.days is None:
        return [_all_of("history", history)], []
    days, reasons = sources.days, dict.fromkeys(reason for _, reason in sorted(sources.days.read.items()))
    read = {reason: [day for day, own in days.read.items() if own == reason] for reason in reasons}
    reused = {"unchanged": days.reused, "purged from it, so as they were stored": days.kept}

    def segments(by_reason: Mapping[str, list[int]]) -> list[Segment]:
        return [Segment("history", history.label, why, days=tuple(own)) for why, own in by_reason.items() if own]

    return segments(read), segments(reused)


def _of_topic(topic: SourceFacts, sources: Sources, reason: str = "") -> tuple[list[Segment], list[Segment]]:
    stretches = sources.stretches
    reason = reason or (stretches.reason if stretches else "all that it has")
    read = _all_of("live" if sources.live else "history", topic, reason)
    if not (stretches and stretches.stored):
        return [read], []
    days = tuple(stretches.stored.days_before(stretches.start))
    reused = replace(read, reason="the records before those, as they were stored", start={}, end={}, days=days)
    return [replace(read, start=stretches.start)], [reused] if days else []


def continuing(baseline: Baseline, live: SourceFacts) -> Plan:
    stored = Segment("live", live.label, f"the baseline of {shown_time(baseline.cut_at)}", end=baseline.cut)
    rest = Segment("live", live.label, "after the baseline", baseline.cut, live.coverage.end)
    edge = Missing("edge", TimeRange(end=baseline.whole_from))
    return Plan((rest,), (stored,), (edge,), baseline, baseline.closed_until)


def _for_stream(pipeline: Summary, live: SourceFacts, stored: Stored, asked: Asked) -> Plan:
    coverage = live.coverage
    if asked.start_at is not None and pipeline.layers is Layers.MATCHED:
        raise UsageError("this stream goes on from its history, so it takes no --start.")
    if pipeline.has_baselines and pipeline.is_mergeable and asked.start_at is None:
        found = stored.best(coverage.lost)
        fits = found is not None and (not stored.sinks or found.sink_ids == asked.sink_ids)
        reasons = {
            "it was asked to rebuild": asked.rebuild,
            "no whole batch has finished writing": stored.unwritten,
            "the sinks have rows of other steps": stored.fence(),
            "it needs history": not fits and pipeline.layers is Layers.MATCHED,
            "the topic may have lost records": not fits and (coverage.lost or live.may_be_compacted),
            "the topic was created again": not fits and (stored.has_other_topic or stored.saved.kept),
        }
        is_served = bool(stored.sinks) or pipeline.layers is Layers.MATCHED
        why = next((why for why, holds in reasons.items() if holds), "")
        if why and is_served and not asked.has_run_batch:
            return Plan((), batch_first=why)
        if found and is_served and (fits or asked.has_run_batch):
            return continuing(found, live)
        if pipeline.layers is Layers.MATCHED:
            raise ServerError("the baseline that this stream needs has gone as it started.\nStart it again.")
    skipped = {partition: offset for partition, offset in asked.start.items() if offset}
    skipped = coverage.lost if coverage.is_selection and asked.start_at is None else skipped
    # A window that began before the first record to be read is only a part, and must not replace a whole one.
    clues = [asked.start_at, *map(micros, filter(None, [coverage.since, *coverage.lost_arrived_by.values()]))]
    whole_from = max((clue for clue in clues if clue is not None), default=micros(coverage.cut_at))
    missing = _lost_beginning(pipeline, live, skipped, whole_from if skipped else -FOREVER)
    return Plan((replace(_all_of("live", live), start=asked.start),), missing=tuple(missing))


def _lost_beginning(pipeline: Summary, source: SourceFacts, skipped: Offsets, whole_from: int) -> Iterator[Missing]:
    """`skipped` has the first offset that is read, for each partition whose earlier records are not."""
    # A change may be to a row of any age, so no window of a change log is known to be whole without the beginning.
    needs_everything = pipeline.rows_are == "totals" or (source.is_change_log and pipeline.rows_are == "windows")
    if needs_everything and pipeline.rows_are == "windows" and source.coverage.since:
        why = (
            f"{source.label} is a change log, so with since= one changed row of an earlier window would replace that "
            "window's total."
        )
        yield Missing("gap", why=why, advice="Use batch --since instead. To write anyway: --allow-partial")
    why = ""
    if skipped and (pipeline.rows_are != "records" or not pipeline.is_understood or source.is_change_log):
        why = beginning_not_read(source.label, source.coverage, skipped)
    if why and needs_everything:
        yield Missing("gap", why=why)
    elif why or whole_from > -FOREVER:
        yield Missing("edge", TimeRange(end=whole_from), why)


def beginning_not_read(label: str, coverage: Coverage, skipped: Offsets) -> str:
    covered = ", ".join(f"partition {partition} from offset {offset}" for partition, offset in skipped.items())
    cause = "has lost its beginning" if skipped.keys() & coverage.lost.keys() else "is not read from its beginning"
    return f"{label} {cause}, so the result covers only {covered}."


def _from_one(pipeline: Summary, sources: Sources, stored: Stored, asked: Asked) -> Plan:
    source = sources.history or sources.live
    assert source
    coverage, seen, lateness = source.coverage, source.times or _NOTHING_SEEN, pipeline.lateness
    has_all_layers = pipeline.layers is Layers.ONE
    is_continued = pipeline.has_baselines and has_all_layers and sources.history is None
    has_lost = bool(coverage.lost or stored.saved.kept) and not sources.has_stretches
    earlier = stored.best(coverage.lost) if is_continued and pipeline.rows_are == "totals" and has_lost else None
    if earlier and not earlier.is_partial:
        return continuing(earlier, source)
    if sources.days:
        return _from_days(pipeline, source, sources, asked)
    if sources.stretches and sources.has_stretches:
        coverage = replace(coverage, lost=sources.stretches.unseen)

    # Such a batch has seen all that a stream has, so an open window goes to whichever of them looked last.
    is_whole_log = coverage.is_log and has_all_layers and not coverage.is_selection
    known = lost_before(stored.time_bounds if is_continued else (), coverage.lost)
    whole_from = _whole_from(coverage, seen, lateness, is_whole_log, known)
    closed_until = -FOREVER
    if seen.last is not None:  # a window is closed only once a record for it would be late
        closed_until = seen.last - (lateness if coverage.is_log or pipeline.has_live else 0)
        closed_until = min(closed_until, micros(coverage.until) - lateness if coverage.until else FOREVER)
    if asked.only and (asked.allow_partial or not coverage.is_log):
        # The user says that the source has all of the range. That closes no window which may still grow.
        whole_from = min(whole_from, asked.only.start)
        long_ago = -FOREVER if pipeline.has_live else micros(coverage.cut_at) - lateness
        closed_until = max(closed_until, min(asked.only.end, long_ago))
    missing = list(_lost_beginning(pipeline, source, coverage.lost, whole_from))
    if sources.stretches:
        missing = list(_lost_unread(pipeline, source, sources.stretches, stored, asked, missing))
    if not is_whole_log and seen.last is not None:
        missing.append(Missing("edge", TimeRange(start=closed_until)))
    if sources.history is None and not has_all_layers and pipeline.rows_are == "totals":
        why = "without its history, the live topic holds only a part of the total."
        missing.insert(0, Missing("gap", why=why, advice="Leave out --from-live."))
    read, reuse = _of_topic(source, sources)
    return Plan(tuple(read), tuple(reuse), tuple(missing), closed_until=closed_until, has_all_layers=has_all_layers)


def _lost_unread(
    pipeline: Summary, topic: SourceFacts, stretches: StretchPlan, stored: Stored, asked: Asked, found: list[Missing]
) -> Iterator[Missing]:
    """`found` is what the topic would lack if nothing were stored but its offsets."""
    for each in found if not (asked.forgets_gaps and (stretches.stored or pipeline.rows_are == "totals")) else ():
        latest = micros(topic.coverage.cut_at) + pipeline.lateness
        each = replace(
            each, lasts=True, times=TimeRange(end=min(each.times.end, latest)) if each.kind == "edge" else each.times
        )
        if stretches.stored is None:
            yield each
            continue
        cut = stretches.stored.cut
        lost = "; ".join(f"partition {p}, offsets {cut.get(p, 0)} to {at - 1}" for p, at in stretches.unseen.items())
        why = f"{topic.label} has lost records that no batch has read: {lost}."
        if each.kind == "gap":
            yield replace(each, why=why, advice=FORGET_THEM)
            continue
        yield replace(each, why="", times=replace(each.times, start=stretches.closed_until))
        if stored.saved.is_complete or not pipeline.has_live:  # otherwise a stream's rows have them
            yield Missing("purge", why=why, advice="To write the windows without them: --allow-partial")


def _from_days(pipeline: Summary, history: SourceFacts, sources: Sources, asked: Asked) -> Plan:
    """No stream adds to a table's last window, so a later batch's row is all that can replace it."""
    read, reuse = _of_history(history, sources)
    times, missing = sources.history_times, list(_lost_oldest(pipeline, history, sources, asked))
    first = (history.times or _NOTHING_SEEN).first
    if times and first is not None and history_from(sources, asked, pipeline.rows_are) != times.start:
        missing.append(Missing("edge", TimeRange(end=min(first, asked.only.start) if asked.only else first)))
    return Plan(tuple(read), tuple(reuse), tuple(missing), closed_until=FOREVER)


def _whole_from(
    coverage: Coverage, seen: SeenTimes, lateness: int, begins_whole: bool, known: Mapping[int, int]
) -> int:
    """The event time from which the source lacks no record. `known` bounds the times that each partition has lost."""
    # Late records make a log seem to begin earlier than it does.
    margin = lateness if coverage.is_log else 0
    bounds = [-FOREVER if begins_whole or seen.first is None else seen.first + margin]
    bounds += [micros(coverage.since)] if coverage.since else []
    for partition in coverage.lost:
        first, arrived = seen.first_in.get(partition), coverage.lost_arrived_by.get(partition)
        # Event times alone would let one stray record move the cut. With no clue, any window may have lost records.
        clues = [*([] if first is None else [first + margin]), *([micros(arrived)] if arrived else [])]
        bounds.append(min(max(clues, default=FOREVER), known.get(partition, FOREVER)))
    return max(bounds)


def history_from(sources: Sources, asked: Asked, rows_are: str) -> int | None:
    """Where history is known to have begun. None if the sinks may have counted records from before it."""
    known, times, days = sources.history_from, sources.history_times, sources.days
    first, named = times.start if times else None, asked.only or asked.named
    is_vouched_for = named and first is not None and named.start <= first < named.end
    is_accepted = asked.allow_partial and (rows_are == "totals" or asked.prune or first is None)
    if is_vouched_for or is_accepted or (asked.prune and first is None and not sources.live):
        return first
    if known is None:
        # An archive with offsets has all that the topic has lost, or else there is a gap.
        has_all = (
            sources.live
            and sources.matches
            and (not sources.live.coverage.lost or sources.matches.archived_unseen is not None)
        )
        return first if has_all or rows_are == "totals" or asked.has_new_sinks or asked.agrees_with_sinks else None
    has_judged = days and days.was_first is not None and days.was_first <= known  # each day, as it was stored
    if has_judged or (days and days.is_guessed and first is not None and first // DAY == known // DAY):
        return first
    return known if first is None else min(known, first)


def _lost_oldest(pipeline: Summary, history: SourceFacts, sources: Sources, asked: Asked) -> Iterator[Missing]:
    began, times = history_from(sources, asked, pipeline.rows_are), sources.history_times
    is_unknown = sources.days and sources.days.stored and times is None
    if (
        began is not None
        and not is_unknown
        and (times is None or (times.start > began and pipeline.rows_are == "totals"))
    ):
        why = f"{history.label} has lost its beginning since the last batch, so the result lacks those records."
        advice = (
            "Their segments are of other steps, or are not in the folder that the setting state names. "
            "To go on without them: --allow-partial"
        )
        yield Missing("purge", why=why, advice=advice)


def _matched(
    pipeline: Summary, history: SourceFacts, live: SourceFacts, sources: Sources, stored: Stored, asked: Asked
) -> Plan:
    read, reuse = _of_history(history, sources)
    unmatched, expired = _of_topic(live, sources, "the records that history lacks")
    plan = Plan((*read, *unmatched), (*reuse, *expired), matches=True)
    if (matches := sources.matches) is None:
        return plan
    seen, coverage, earlier = history.times or _NOTHING_SEEN, history.coverage, sources.earlier
    missing = [] if asked.forgets_gaps else [*gaps(history, live, matches, earlier, pipeline.lateness)]
    missing = [each for each in missing if (asked.only or TimeRange()).overlaps(each.times.start, each.times.end)]
    times = matches.history_times
    missing += _lost_oldest(pipeline, history, sources, asked)
    if matches.newly_unmatched and not (asked.prune or asked.only):  # a backfill's query may have only its range
        why = (
            f"history is read or matched in another way now, and {plural(matches.newly_unmatched, 'record')} of "
            f"{live.label} that it had can no longer be found in it."
        )
        advice = "If they were deleted on purpose: --prune. To count them from the topic: --allow-partial"
        missing.append(Missing("purge", why=why, advice=advice))
    if asked.expects_baseline and matches.has_holes and not (stored.baselines or stored.inherited):
        why = (
            f"the pipeline's baseline is gone, and {history.label} lacks records of {live.label}. Nothing says any "
            "more whether they were removed from it on purpose."
        )
        missing.append(Missing("purge", why=why, advice="To count them: --allow-partial"))
    if coverage.is_log:
        begins_whole = not coverage.is_selection
    else:
        begins_whole = times is None or history_from(sources, asked, pipeline.rows_are) == times.start
    whole_from = _whole_from(coverage, seen, pipeline.lateness, begins_whole, {})
    if asked.only and (asked.allow_partial or not coverage.is_log):
        whole_from = min(whole_from, asked.only.start)
    missing += _lost_beginning(pipeline, history, coverage.lost, whole_from)

    lasts = [each.times.last for each in (history, live) if each.times and each.times.last is not None]
    closed_until = max(lasts) - pipeline.lateness if lasts else -FOREVER
    if stored.baselines:  # a window that has been written as final stays closed, and a backfill closes no other
        before = stored.baselines[-1].closed_until
        closed_until = before if asked.only else max(before, closed_until)
    return replace(plan, missing=tuple(missing), closed_until=closed_until)
