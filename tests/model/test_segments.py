"""Which days and offsets a batch reads, reuses and keeps, and when a stream repairs."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.payments import utc
from support.plans import baseline
from twinspark.model.baseline import WHOLE, BatchNote
from twinspark.model.coverage import Coverage
from twinspark.model.days import Dating, DayFacts, StoredDay, Tally, choose_days
from twinspark.model.identity import DAY
from twinspark.model.repairs import LATE, LOOKUP_CHANGED, ROWS_GONE, Schedule, batch_mends
from twinspark.model.segment import NO_DAY, shown_days
from twinspark.model.stream_health import StreamHealth
from twinspark.model.stretches import STRETCH, STRETCHES_FROM, Stretches, choose_stretches
from twinspark.model.summary import Layers, Summary

pytestmark = pytest.mark.quick
HOUR = DAY // 24
WEEK = {day: range(10) for day in range(1, 8)}  # the hours at which each day has a row


def tallies(days):
    return {
        day: Tally(len(hours), day * DAY + min(hours) * HOUR, day * DAY + max(hours) * HOUR, hash((day, *hours)))
        for day, hours in days.items()
        if hours
    }


def stored_as(days):
    return {day: StoredDay(tally, "") for day, tally in tallies(days).items()}


def plan_for(now, stored=None, named=(), prune=False, allow_partial=False, **facts):
    stored = stored or stored_as(WEEK)
    facts = replace(DayFacts("history", tallies(now), Dating("at", step=0), 1000 * DAY, DAY), **facts)
    return choose_days(stored, facts, lambda day: day in named, prune, allow_partial)


def test_only_what_has_changed_is_read():
    plan = plan_for(WEEK | {3: range(11), 8: [1]}, lookups=lambda day: "other" if day == 5 else "")

    assert plan.read == {3: "changed", 5: "a lookup has changed", 8: "new"}
    assert (sorted(plan.reused), plan.missing) == ([1, 2, 4, 6, 7], ())


@pytest.mark.parametrize(
    ("change", "kept", "is_refused"),
    [
        ({1: [], 2: []}, [1, 2], False),
        ({1: [], 2: range(4, 10)}, [1, 2], False),
        ({1: range(8, 10)}, [1], False),
        ({day: [] for day in range(1, 7)}, [1, 2, 3, 4, 5, 6], False),
        ({1: range(8, 12)}, [1], True),
        ({1: range(4, 9)}, [1], True),
        ({1: [], 7: range(24)}, [1], False),
        ({1: range(1, 10), 7: [*range(10), 5]}, [1], True),
        ({1: range(1, 10), NO_DAY: [0]}, [1], True),
        ({1: range(9)}, [], False),
        ({1: [0.5, *range(1, 10)]}, [], False),
        ({4: range(6)}, [], False),
        ({4: range(5)}, [], True),
        ({4: []}, [], True),
        ({7: []}, [], True),
        ({day: [] for day in WEEK}, list(WEEK), True),
        ({1: range(1, 10), 4: range(11)}, [1], True),
        ({day: range(1, 11) for day in range(2, 8)} | {1: range(1, 10)}, [1], True),
    ],
    ids=[
        "the oldest days are purged",
        "the purge cuts a day in two",
        "it cuts the first",
        "most of history is purged",
        "the day that it cuts has later rows too",
        "the day that it cuts has lost its last row too",
        "the last day grows by more than was purged",
        "the first row may have moved to the last day",
        "it may have lost its time",
        "the first day loses its last row",
        "the first row's time is corrected",
        "a day loses less than half",
        "a day is halved",
        "a day is emptied",
        "the last day is emptied",
        "history is emptied",
        "the first row may have moved",
        "all times have moved",
    ],
)
def test_what_is_a_purge_a_correction_or_an_accident(change, kept, is_refused):
    plan = plan_for(WEEK | change)

    assert (sorted(plan.kept), bool(plan.missing)) == (kept, is_refused)
    assert plan_for(WEEK | change, lateness=HOUR).missing == plan.missing
    assert not plan_for(WEEK | change, named=WEEK).missing


def test_a_purged_day_stays_until_a_range_names_it_or_it_is_restored():
    cut = WEEK | {1: [], 2: range(5, 10)}
    stored = plan_for(cut).stored

    assert plan_for(cut | {2: range(8, 10)}, stored, prune=True).kept == plan_for(cut, stored).kept != []
    assert plan_for(cut, stored).stored[2].tally.count == 10
    assert plan_for(cut, stored, named=[1, 2]).read == {1: "gone", 2: "changed"}
    assert plan_for(WEEK, stored).kept == [] and len(plan_for(WEEK, stored).reused) == 7
    assert "counted already" in plan_for(cut | {1: [3]}, stored).missing[0].why


def test_a_stray_old_row_is_not_kept_unasked():
    stored = stored_as(WEEK | {-3000: [0]})

    assert plan_for(WEEK, stored).missing and plan_for(WEEK, stored, prune=True).read == {-3000: "gone"}
    assert plan_for(WEEK, stored, allow_partial=True).kept == [-3000]


def test_a_guessed_column_keeps_nothing_and_asks_for_its_name():
    plan = plan_for(WEEK | {1: []}, dating=Dating("at"))

    assert plan.kept == [] and 'handover="at"' in plan.missing[0].advice
    assert plan_for(WEEK | {1: range(3, 10)}, dating=Dating("at")).missing
    corrected = plan_for(WEEK | {1: range(2, 10)}, dating=Dating("at"))
    assert (corrected.read, corrected.missing) == ({1: "changed"}, ())


@pytest.mark.parametrize(("had", "late"), [([10], [9]), ([3, 10], [1, 2, 4]), ([0], [0, 0])])
def test_late_rows_of_a_purged_day_are_no_restore(had, late):
    stored = plan_for(WEEK | {1: []}, stored_as(WEEK | {1: had})).stored

    assert "counted already" in plan_for(WEEK | {1: late}, stored).missing[0].why
    assert plan_for(WEEK | {1: had}, stored).kept == []


def test_a_purge_in_chunks_of_a_column_of_dates_loses_nothing():
    dates = {day: [0] * 10 for day in WEEK}
    cut = dates | {1: [], 2: [0] * 9}

    assert "one time" in plan_for(cut, stored_as(dates)).missing[0].why
    stored = plan_for(cut, stored_as(dates), allow_partial=True).stored
    further = plan_for(cut | {2: [0] * 3}, stored)
    assert (sorted(further.kept), further.missing, further.stored[2].tally.count) == ([1, 2], (), 10)


def test_a_purge_that_spares_an_older_row_is_refused_and_can_be_kept():
    stored, now = stored_as(WEEK | {2: [1, 2], 3: [1, 2]}), WEEK | {2: [], 3: []}

    assert "--allow-partial" in plan_for(now, stored).missing[0].advice
    kept = plan_for(now, stored, allow_partial=True)
    assert (sorted(kept.kept), kept.missing) == ([2, 3], ())
    assert sorted(plan_for(now, kept.stored).kept) == [2, 3] and not plan_for(now, kept.stored).missing


near_the_edges = st.integers(STRETCHES_FROM - 3, STRETCHES_FROM + 3 * STRETCH)


@given(st.lists(near_the_edges, min_size=4, max_size=4), st.booleans(), st.booleans())
def test_each_stored_record_is_either_reused_or_read_again(offsets, reads_all, judges):
    first, floor, judged, cut = offsets[0], *sorted(offsets[1:])
    coverage = Coverage(utc("2026-01-01"), start={0: first}, end={0: 10**6}, lost={0: first})
    stored = Stretches("id", {0: floor}, {0: cut}, {0: judged})

    plan = choose_stretches(stored, coverage, STRETCH, "asked for" if reads_all else "", judges)

    for offset in range(floor, cut):
        is_reused = (offset if offset < STRETCHES_FROM else offset // STRETCH * STRETCH) < plan.start[0]
        assert is_reused != (offset >= plan.start[0])
    assert plan.start[0] >= max(first, floor) and bool(plan.unseen) == (first > cut)
    assert not reads_all or plan.start[0] < max(first, floor) + STRETCH


def test_days_are_shown_as_ranges():
    assert shown_days([2, 0, 1, 31]) == "1970-01-01 to 1970-01-03, 1970-02-01"
    assert shown_days(range(0, 20, 2)).endswith("1970-01-11 and 4 more days")


def test_repairs_keep_their_distance_back_off_and_take_a_fifth_of_the_time():
    schedule = Schedule(60)

    assert schedule.after(0, 1, has_failed=False).not_before == 61
    assert schedule.after(0, 100, has_failed=False).not_before == 500
    pauses = [(schedule := schedule.after(0, 0, has_failed=True)).not_before for _ in range(8)]
    assert pauses == [120, 240, 480, 960, 1920, 3600, 3600, 3600]
    assert schedule.after(0, 0, has_failed=False).not_before == 60


@pytest.mark.parametrize(
    ("pipeline", "has_keys", "mended"),
    [
        (Summary(Layers.MATCHED, DAY, has_baselines=True, rows_are="totals"), False, [LATE, LOOKUP_CHANGED, ROWS_GONE]),
        (Summary(Layers.ONE, DAY), True, [LATE, LOOKUP_CHANGED, ROWS_GONE]),
        (Summary(Layers.ONE, DAY), False, []),
        (Summary(Layers.APART, DAY), True, []),
        (Summary(Layers.ONE, DAY, rows_are="totals"), True, [ROWS_GONE]),
    ],
)
def test_what_a_batch_mends(pipeline, has_keys, mended):
    assert [why for why in (LATE, LOOKUP_CHANGED, ROWS_GONE) if batch_mends(why, pipeline, has_keys)] == mended


def test_a_repair_stays_due_until_a_whole_batch_that_began_later():
    health = StreamHealth().with_due(LATE, 10)

    assert health.after(BatchNote(9, {})).due and health.after(BatchNote(11, {}, "a day")).due
    assert health.starting_from(baseline(11, unwritten=["a day"])).due
    assert not health.after(BatchNote(11, {})).due and not health.starting_from(baseline(11, unwritten=[WHOLE])).due
