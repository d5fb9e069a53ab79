"""The planner, and the values that it works with."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.payments import utc
from support.plans import LOGIC, OTHER_LOGIC, baseline, run
from twinspark.errors import PipelineError
from twinspark.model.baseline import WHOLE, Baseline, BatchNote, Overlap
from twinspark.model.coverage import Coverage, SeenTimes
from twinspark.model.identity import DAY, Identity
from twinspark.model.offset_set import BLOCK, FULL, OffsetSet
from twinspark.model.planner import Asked, choose
from twinspark.model.segment import TimeRange
from twinspark.model.sources import Matches, SourceFacts, Sources
from twinspark.model.standing import Standing
from twinspark.model.stored import Stored
from twinspark.model.summary import Layers, Summary

pytestmark = pytest.mark.quick
NOW = utc("2026-01-01")
TOTAL = Summary(Layers.MATCHED, DAY, has_live=True, has_baselines=True, time="at", rows_are="totals")
DAILY = replace(TOTAL, rows_are="windows")
STREAM = Asked(is_stream=True)


def offsets(*numbers):
    blocks = {}
    for number in numbers:
        blocks[0, number // BLOCK] = blocks.get((0, number // BLOCK), 0) | 1 << number % BLOCK
    return OffsetSet(blocks)


def topic(lost=0):
    return SourceFacts("the topic", Coverage(NOW, start={0: lost}, end={0: 10}, lost={0: lost} if lost else {}))


def both(had=(), lost=0, earlier=None, first_day=1, **found):
    """History has the days up to the 5th, and the topic those from the 4th to the 9th."""
    matches = Matches(
        offsets(*had), TimeRange(first_day * DAY, 5 * DAY), TimeRange(4 * DAY, 9 * DAY), heads={0: 4 * DAY}
    )
    history = SourceFacts("history", Coverage(NOW), times=SeenTimes(first_day * DAY, 5 * DAY))
    live = replace(topic(lost), times=SeenTimes(4 * DAY, 9 * DAY))
    overlap = None if earlier is None else Overlap(Identity("time"), None, **earlier)
    return Sources(history, live, overlap, replace(matches, **found), history_from=overlap and overlap.history_from)


def stored(*baselines, runs=(), notes=()):
    every = sorted([*runs, *(each.run for each in baselines)], key=lambda each: each.at)
    return Stored(LOGIC, {}, ["table"], baselines=baselines, runs=every, notes=notes)


def refused(summary, sources, **asked):
    return [each.kind for each in choose(summary, sources, stored(), Asked(**asked)).missing if each.kind != "edge"]


def standing(plan, day):
    return next((then for holds, then in plan.standings(day * DAY, (day + 1) * DAY) if holds), Standing.FINAL)


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (both(had=[0]), []),
        (both(had=[4], lost=3), []),
        (both(lost=3), ["gap"]),
        (both(lost=3, earlier={"seen_until": {0: 3}}), []),
        (both(lost=3, earlier={"seen_until": {0: 2}}), ["gap"]),
        (both(had=[4], lost=3, expired=1), ["gap"]),
        (both(had=[4], lost=3, archived_unseen={0: 2}), ["gap"]),
        (both(lost=3, archived_unseen={0: 3}), []),
        (both(topic_times=TimeRange(7 * DAY, 9 * DAY)), ["gap"]),
        (both(had=[0], earlier={"history_from": 0}), ["purge"]),
        (both(had=[0], newly_unmatched=1), ["purge"]),
    ],
    ids=[
        "nothing is lost",
        "history reaches past what the topic has lost",
        "it does not",
        "a batch has seen what is lost",
        "a batch has seen only some of it",
        "a record that only the topic had has expired",
        "an archive lacks one of the lost offsets",
        "it has them all",
        "the topic begins long after history",
        "history has lost its beginning",
        "a new key or query finds less than the old one",
    ],
)
def test_what_a_total_is_refused_for(sources, expected):
    assert refused(TOTAL, sources) == expected


def test_a_gap_is_forgotten_only_with_both_flags():
    gap = both(lost=3)

    assert refused(TOTAL, gap, allow_partial=True) == refused(TOTAL, gap, prune=True) == ["gap"]
    assert refused(TOTAL, gap, allow_partial=True, prune=True) == []


def test_only_the_days_of_a_gap_are_partial_and_a_backfill_of_others_is_not_refused():
    sources = both(
        had=[4], lost=3, earlier={"history_from": DAY}, expired=1, expired_times=TimeRange(3 * DAY, 3 * DAY + 1)
    )

    plan = choose(DAILY, sources, stored(), Asked())

    assert [standing(plan, day).name for day in (1, 3, 4, 8)] == ["FINAL", "PARTIAL", "FINAL", "OPEN"]
    assert refused(DAILY, sources, only=TimeRange(4 * DAY, 5 * DAY)) == []


def test_a_day_that_a_purge_may_have_cut_yields_until_a_range_names_it():
    purged = both(had=[0], earlier={"history_from": DAY}, first_day=2.5)

    assert standing(choose(DAILY, purged, stored(), Asked()), 2) == Standing.PARTIAL
    assert standing(choose(DAILY, purged, stored(), Asked(TimeRange(2 * DAY, 3 * DAY))), 2) == Standing.FINAL


def test_a_window_that_was_closed_stays_closed():
    plan = choose(DAILY, both(had=[0]), stored(baseline(1, closed_until=20 * DAY)), Asked())

    assert standing(plan, 9) == Standing.FINAL


@pytest.mark.parametrize(
    ("state", "asked", "why"),
    [
        (stored(baseline(1)), STREAM, ""),
        (stored(), STREAM, "history"),
        (stored(baseline(1)), replace(STREAM, rebuild=True), "rebuild"),
        (stored(baseline(1, unwritten=[WHOLE])), STREAM, "finished"),
        (stored(baseline(1, unwritten=[WHOLE]), notes=[BatchNote(1, {})]), STREAM, ""),
        (stored(baseline(1, unwritten=[WHOLE, "a day"]), notes=[BatchNote(1, {}, "a day")]), STREAM, "finished"),
        (stored(baseline(1), runs=[run(2, OTHER_LOGIC)]), STREAM, "other steps"),
    ],
)
def test_when_a_new_stream_runs_a_batch_first(state, asked, why):
    plan = choose(TOTAL, Sources(live=topic()), state, asked)

    assert why in plan.batch_first and (plan.baseline is None) == bool(why)


def test_a_total_reuses_the_latest_whole_baseline_that_the_topic_still_reaches():
    alone, whole = replace(TOTAL, layers=Layers.ONE), baseline(2, {0: 5})
    state = stored(baseline(1, {0: 4}), whole, baseline(3, {0: 7}, is_partial=True), baseline(4, {0: 8}, OTHER_LOGIC))

    plan = choose(alone, Sources(live=topic(lost=5)), state, Asked())

    assert (plan.baseline, plan.read[0].start, plan.gaps) == (whole, {0: 5}, [])
    assert choose(alone, Sources(live=topic(lost=6)), state, Asked()).gaps


def test_only_a_later_run_of_other_steps_fences_a_stream_off():
    state = stored(baseline(1), runs=[run(5, OTHER_LOGIC)])

    assert state.fence(after=4) and not state.fence(after=6)
    assert not stored(baseline(7), runs=[run(5, OTHER_LOGIC)]).fence(after=4)


def test_a_topic_that_was_created_again_is_refused():
    state = replace(stored(runs=[run(1, **{"topic id": "old"})]), source={"topic id": "new"})

    [missing] = choose(replace(TOTAL, layers=Layers.ONE), Sources(live=topic()), state, Asked()).missing

    assert missing.kind == "purge" and "created again" in missing.why


def test_a_total_that_cannot_be_merged_does_not_take_two_sources():
    with pytest.raises(PipelineError, match="each would overwrite"):
        choose(replace(TOTAL, layers=Layers.APART), both(), stored(), Asked())


@given(st.sets(st.integers(0, 3 * BLOCK)), st.sets(st.integers(0, 3 * BLOCK)), st.integers(0, 3 * BLOCK))
def test_offsets_survive_a_union_a_trim_and_a_baseline(one, other, first):
    had = (offsets(*one) | offsets(*other) | OffsetSet({(1, 9): FULL})).trimmed({0: first})
    left = baseline(1, {0: 1}, overlap=Overlap(Identity("key", {"id": "text"}), "h", had))

    read = Baseline.from_json(json.loads(json.dumps(left.as_json())))

    blocks = read.overlap.once_had.blocks
    assert read == left and read.overlap.once_had.last(1) == 10 * BLOCK - 1
    assert all(blocks[0, each // BLOCK] >> each % BLOCK & 1 for each in one | other if each >= first)
