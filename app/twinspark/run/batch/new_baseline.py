"""The baseline that a batch leaves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from twinspark.compile.partials import Partials, united
from twinspark.config.notices import warn
from twinspark.model.baseline import Baseline, Part, useful_marks, worth_keeping
from twinspark.model.coverage import FOREVER, MICROSECOND, micros
from twinspark.run.batch.backfill import TimeRange
from twinspark.run.batch.compute import Recomputed, Recomputer
from twinspark.run.state.baselines import Baselines
from twinspark.spark.errors import translated_errors
from twinspark.spark.hidden_columns import TIME, VERSION, WINDOW


@contextmanager
def leaving_baseline(
    baselines: Baselines | None, whole: Recomputed, recomputer: Recomputer, only: TimeRange | None
) -> Iterator[None]:
    """Stores the partial results before the sinks are written, and lets streams see them only after."""
    baseline = None
    if baselines:
        with baselines.unless_needed("write"), translated_errors():
            baseline = _prepare(baselines, whole, recomputer, only)
    yield
    if baselines and baseline:
        with baselines.unless_needed("write"):
            baseline = replace(baseline, sink_ids=baselines.sink_ids())  # now that they exist
            baselines.store.publish(baseline, worth_keeping([*baselines.stored(), baseline]))


def _prepare(
    baselines: Baselines, whole: Recomputed, recomputer: Recomputer, only: TimeRange | None
) -> Baseline | None:
    partials, coverage, joint = whole.plan.partials, whole.coverage, whole.joint
    assert partials.totals is not None
    lacks_records = bool(joint.gap if joint else coverage.lost) or whole.is_compacted
    handover = joint.live.handover if joint else None
    last_event = whole.latest("event")
    lateness = whole.constraints.lateness // MICROSECOND
    keys_from = -FOREVER if last_event is None else last_event - lateness
    closed_until = whole_from = -FOREVER
    if whole.continued:
        keys_from = max(keys_from, whole.continued.keys_from)
    if WINDOW in partials.totals.columns:
        horizon = whole.horizon()
        closed_until = horizon.whole_until
        whole_from = -FOREVER if horizon.open_is_whole else horizon.whole_from
        if whole_from > -FOREVER:
            first_open = partials.totals.where(_bound("end") > closed_until).agg(F.min(_bound("start"))).collect()[0][0]
            lacks_records = whole_from > min(closed_until, FOREVER if first_open is None else first_open)
        else:
            lacks_records = False
        lacks_records |= whole.is_compacted
    boundary = handover.start if handover else -FOREVER

    if only and lacks_records:
        return None
    if only and (earlier := baselines.best()):
        partials = _mixed(partials, recomputer.from_baseline(earlier).plan.partials, only, whole_from)
        keys_from, closed_until, whole_from = earlier.keys_from, earlier.closed_until, earlier.whole_from
        boundary, lacks_records = max(boundary, earlier.boundary), earlier.is_partial
    elif only and joint:  # no stream is going on from history, and the rest of it is not this batch's to serve
        if baselines.stored():
            warn(
                "no-baseline",
                "the last baseline is of other steps or sinks, or retention has passed its cut. So this backfill "
                "leaves none, and a stream may undo an open window. Run a whole batch.",
            )
        return None
    elif only:  # the windows outside the range are not written, so none of them can be left out
        closed_until = -FOREVER

    assert partials.totals is not None
    baselines.store.prepare()
    totals = (
        partials.totals.where(_bound("end") > closed_until) if WINDOW in partials.totals.columns else partials.totals
    )
    keys = (each.where(F.unix_micros(F.col(TIME)) >= keys_from) for each in partials.keys)
    keys = (each.dropDuplicates([name for name in each.columns if name != VERSION]) for each in keys)
    follower = baselines.follower
    return Baseline(
        cut_at=micros(coverage.cut_at),
        cut=coverage.end,
        logic=follower.logic,
        source=follower.source,
        sinks=follower.sinks,
        sink_ids=[],
        totals=_stored(baselines, totals),
        result_types=StructType([StructField(*each) for each in partials.result_types.items()]).jsonValue(),
        keys=[_stored(baselines, each) for each in keys],
        keys_from=keys_from,
        closed_until=closed_until,
        whole_from=whole_from,
        is_partial=lacks_records,
        handover=handover.column if handover else None,
        boundary=boundary,
        history_from=joint.history_from if joint else None,
        marks=useful_marks([*baselines.marks(), *whole.marks(follower.logic.steps)], coverage.start),
    )


def _mixed(recomputed: Partials, continued: Partials, only: TimeRange, whole_from: int) -> Partials:
    """A backfill changes the windows of its range that it has whole. The others stay as the stream has them."""
    assert recomputed.totals is not None and continued.totals is not None
    is_inside = only.overlaps(F.col(WINDOW)) & (_bound("start") >= whole_from)
    totals = united(recomputed.totals.where(is_inside), continued.totals.where(~is_inside))
    return replace(recomputed, totals=totals, keys=list(map(united, recomputed.keys, continued.keys)))


def _stored(baselines: Baselines, frame: DataFrame) -> Part:
    try:
        return baselines.store.write(frame.persist())
    finally:
        frame.unpersist()


def _bound(which: str) -> Column:
    return F.unix_micros(F.col(WINDOW)[which])
