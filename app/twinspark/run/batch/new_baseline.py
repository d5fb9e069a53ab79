"""The baseline that a batch leaves."""

from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from twinspark.compile.event_time import PARTITION_GROUPS
from twinspark.compile.identity import RECENT_ID, RECENT_TIME
from twinspark.compile.lookup_source import digest_until
from twinspark.compile.offsets import with_membership
from twinspark.compile.partials import Partials, united
from twinspark.compile.snapshots import digest_of
from twinspark.errors import PipelineError
from twinspark.model.baseline import (
    NEVER_WRITTEN,
    WHOLE,
    Baseline,
    Overlap,
    Saved,
    StoredFrame,
    TimeBound,
    useful_bounds,
)
from twinspark.model.coverage import FOREVER
from twinspark.model.gaps import unbridged
from twinspark.model.segment import TimeRange
from twinspark.run.batch.compute import Computation
from twinspark.run.write.ranking import measured
from twinspark.spark.expressions import the, union
from twinspark.spark.hidden_columns import TIME, VERSION, WINDOW


def new_baseline(computed: Computation, time: int, is_compacted: bool, saved: Saved) -> Baseline | None:
    """Stores its frames. None for a backfill that changes nothing which a stream could go on from."""
    state, plan, only = computed.opened.state, computed.plan, computed.asked.only
    partials, stored = computed.compiled.partials, computed.stored
    assert partials.totals is not None
    has_windows = WINDOW in partials.totals.columns
    lasts = [each.last_deduplicated for each in computed.reached.values() if each.last_deduplicated is not None]
    keys_from = max(lasts) - computed.summary.lateness if lasts else -FOREVER
    keys_from = max(
        keys_from, computed.keys_from if lasts else -FOREVER, plan.baseline.keys_from if plan.baseline else -FOREVER
    )
    closed_until, whole_from = (plan.closed_until, plan.whole_times.start) if has_windows else (-FOREVER, -FOREVER)
    is_partial = is_compacted or bool(plan.gaps and not has_windows)
    if whole_from > -FOREVER:
        first_open = partials.totals.where(_bound("end") > closed_until).agg(F.min(_bound("start"))).collect()[0][0]
        is_partial |= whole_from > min(closed_until, FOREVER if first_open is None else first_open)

    unwritten = [*stored.unwritten, str(only)] if only else [WHOLE]
    earlier = stored.best(computed.coverage.lost) if only else None
    if only and computed.reuse:  # it has every window, but has closed none
        closed_until = min(closed_until, earlier.closed_until if earlier else -FOREVER)
    elif only and earlier:
        partials = _mixed(partials, computed.continued(earlier).compiled.partials, only, whole_from)
        keys_from, closed_until, whole_from = earlier.keys_from, earlier.closed_until, earlier.whole_from
        is_partial = earlier.is_partial
    elif only and plan.matches and not stored.baselines:  # it only remembers what history had
        unwritten, is_partial = [*unwritten, NEVER_WRITTEN], True
    elif only and (plan.matches or is_partial):
        if stored.baselines and only.end > stored.baselines[-1].closed_until:
            raise PipelineError(
                "the range has windows that are still open, and the last baseline is of other steps or sinks, or "
                "retention has passed its cut. So a stream would undo them.\nNothing was written. Run a whole batch."
            )
        return None
    elif only:  # the windows outside the range are not written, so none of them can be left out
        closed_until = -FOREVER

    assert partials.totals is not None
    totals = partials.totals.where(_bound("end") > closed_until) if has_windows else partials.totals
    keys = (each.where(F.unix_micros(F.col(TIME)) >= keys_from) for each in partials.keys)
    keys = (each.dropDuplicates([name for name in each.columns if name != VERSION]) for each in keys)
    return Baseline(
        state.run_at(time, saved),
        cut=computed.coverage.end,
        sinks=list(stored.sinks),
        sink_ids=[],  # the sinks may not exist yet
        totals=state.write(totals),
        result_types=StructType([StructField(*each) for each in partials.result_types.items()]).jsonValue(),
        keys=[state.write(each) for each in keys],
        keys_from=keys_from,
        closed_until=closed_until,
        whole_from=whole_from,
        is_partial=is_partial,
        overlap=_overlap(computed, earlier) if computed.match else None,
        time_bounds=useful_bounds([*stored.time_bounds, *_time_bounds(computed)], computed.coverage.start),
        unwritten=unwritten,
        lookups=earlier.lookups if earlier else digest_of(computed.compiled.lookups),
        counted_with=_counted_with(computed, time)
        if computed.compiled.lookups and not (has_windows or plan.matches)
        else None,
        # A stream would have found those of them late that are for the closed windows outside the range.
        due="a backfill has passed over new records"
        if earlier and (earlier.due or earlier.cut != computed.coverage.end)
        else "",
        retry_at=min(
            [earlier.retry_at if earlier else FOREVER, *(each.retry_at for each in computed.reached.values())]
        ),
    )


def _counted_with(computed: Computation, time: int) -> tuple[int, str]:
    return computed.outdated_lookups() or (time, digest_until(computed.compiled.lookups, time))


def _mixed(recomputed: Partials, continued: Partials, only: TimeRange, whole_from: int) -> Partials:
    """A backfill changes the windows of its range that it has whole. The others stay as the stream has them."""
    assert recomputed.totals is not None and continued.totals is not None
    is_inside = only.overlaps(_bound("start"), _bound("end")) & (_bound("start") >= whole_from)
    totals = united(recomputed.totals.where(is_inside), continued.totals.where(~is_inside))
    return replace(recomputed, totals=totals, keys=list(map(united, recomputed.keys, continued.keys)))


def _overlap(computed: Computation, backfilled: Baseline | None) -> Overlap:
    """A backfill may have read only a part of history. For the rest, the baseline before it still holds."""
    state, found, sources, only = computed.opened.state, computed.match, computed.sources, computed.asked.only
    only = None if computed.reuse else only
    assert found and sources.live
    recent, recent_from, before = found.recent, found.recent_from, backfilled.overlap if backfilled else None
    has_gaps, removed = bool(computed.plan.gaps), found.found.removed
    counted = computed.compiled.partials.places
    awaited, seen_until = found.only_in_topic(counted, computed.coverage.end, has_gaps)
    if has_gaps:  # so that the next batch finds them again
        lost = sources.live.coverage.lost
        seen_until = seen_until | unbridged(sources.live, found.found, sources.earlier) if lost else {}
    if only:
        spark, seen_until = found.pairs.sparkSession, before.seen_until if before else {}
        is_inside = only.overlaps(F.col(RECENT_TIME), F.col(RECENT_TIME) + 1)
        kept = [] if recent is None else [recent.where(is_inside)]
        if before and before.recent and before.identity == found.identity:
            kept.append(state.read(spark, before.recent).where(~is_inside))
        recent = union(kept).dropDuplicates([RECENT_ID]) if kept else None
        if awaited is not None and found.identity.has_time:
            awaited = awaited.where(only.overlaps(the.time, the.time + 1))
        kept = [] if awaited is None else [awaited]
        if before and before.only_in_topic:
            rows = with_membership(
                state.read(spark, before.only_in_topic), "is_had", found.found.had, the.partition, the.offset
            )
            kept.append(rows.where(~the.is_had).drop("is_had"))
        awaited = union(kept).distinct() if kept else None
        if before:
            recent_from, removed = max(recent_from, before.recent_from), before.removed

    def stored(frame: DataFrame | None) -> StoredFrame | None:
        written = None if frame is None else state.write(frame)
        return written if written and written.end > written.start else None

    return Overlap(
        found.identity,
        state.history_digest,
        found.found.had,
        removed,
        seen_until=seen_until,
        only_in_topic=stored(awaited),
        history_from=computed.history_from,
        recent_from=recent_from,
        recent=stored(recent),
    )


def _time_bounds(computed: Computation) -> list[TimeBound]:
    times, end = measured(computed.inputs[-1].readings, "window"), computed.coverage.end
    newest = {partition: times.get(f"newest_{partition % PARTITION_GROUPS}") for partition in end}
    stored = computed.reuse.stored.reached("topic").last_in_window if computed.reuse else None
    return [TimeBound(p, end[p], max(time, stored or time) + 1) for p, time in newest.items() if time is not None]


def _bound(which: str) -> Column:
    return F.unix_micros(F.col(WINDOW)[which])
