"""Coverage, standing, ranks and counts, as plain values."""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.plans import LOGIC, baseline
from twinspark.backports import UTC
from twinspark.model.baseline import TimeBound
from twinspark.model.counts import Outcome
from twinspark.model.coverage import Coverage, SeenTimes, micros
from twinspark.model.planner import Asked, choose
from twinspark.model.rank import batch_rank, is_ours, standing_of, stream_rank_offset
from twinspark.model.sink import Output, StoredRow
from twinspark.model.sources import SourceFacts, Sources
from twinspark.model.standing import Standing
from twinspark.model.stored import Stored
from twinspark.model.summary import Layers, Summary
from twinspark.model.tally import CounterPlace, tally
from twinspark.model.writes import WriteReport

pytestmark = pytest.mark.quick
NOW = datetime(2026, 1, 1, tzinfo=UTC)
HOUR, LATENESS = 3600 * 10**6, timedelta(hours=5)
moments = st.datetimes(datetime(2022, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC))
standings = st.sampled_from(Standing)


def hour(number):
    return datetime.fromtimestamp(number * 3600, UTC)


@st.composite
def logs(draw):
    """Each record is its partition, the hour at which it arrived, and its event time, which is never late."""
    arrivals = sorted(draw(st.lists(st.integers(10, 100), min_size=1, max_size=25)))
    return [(draw(st.integers(0, 1)), arrived, arrived - draw(st.integers(0, 5))) for arrived in arrivals]


def standing_in(records, window, coverage, is_live=True, bounds=()):
    times = [at * HOUR for _, _, at in records]
    first_in = {lost: min((at * HOUR for p, _, at in records if p == lost), default=None) for lost in coverage.lost}
    seen = SeenTimes(min(times, default=None), max(times, default=None), first_in)
    summary = Summary(Layers.ONE if is_live else Layers.APART, 5 * HOUR, rows_are="windows", has_baselines=True)
    source = SourceFacts("it", coverage, times=seen)
    sources = Sources(live=source) if is_live else Sources(history=source)
    plan = choose(summary, sources, stored_with(bounds), Asked())
    standings = plan.standings(window * 10 * HOUR, (window + 1) * 10 * HOUR)
    return next((standing for holds, standing in standings if holds), Standing.FINAL)


def stored_with(bounds):
    return Stored(LOGIC, baselines=[baseline(1, time_bounds=bounds)])


@given(logs(), st.integers(1, 25), st.integers(0, 25), st.integers(0, 10), st.booleans())
def test_a_window_of_a_log_is_final_only_if_all_its_records_were_read(log, cut, deleted, window, is_known):
    gone = [record for record in log[:cut][:deleted] if record[0] == 0]
    read = [record for position, record in enumerate(log[:cut]) if record[0] == 1 or position >= deleted]
    heads = {partition: hour(arrived) for partition, arrived, _ in reversed(read) if partition == 0}
    known = [TimeBound(0, 1, max(at for _, _, at in gone) * HOUR + 1)] if gone and is_known else []
    coverage = Coverage(NOW, end={0: 1, 1: 1}, lost={0: 1} if gone else {}, lost_arrived_by=heads)

    standing = standing_in(read, window, coverage, bounds=known)

    def in_window(records):
        return [record for record in records if record[2] // 10 == window]

    if in_window(read) and standing == Standing.FINAL:
        assert in_window(read) == in_window(log)
    if in_window(read) and in_window(gone):
        assert standing == Standing.PARTIAL
    if not gone:
        assert standing != Standing.PARTIAL


@given(logs(), st.integers(0, 10), st.integers(0, 100), st.integers(0, 100), st.booleans())
def test_leaving_records_out_never_strengthens_a_standing(log, window, since, until, is_live):
    whole = Coverage(NOW, end={0: 1})
    narrower = replace(whole, since=hour(since), until=hour(until))

    assert standing_in(log, window, narrower, is_live=is_live) >= standing_in(log, window, whole, is_live=is_live)


@given(logs(), st.integers(0, 10))
def test_a_window_that_a_table_begins_or_ends_in_is_partial(log, window):
    times = [at for _, _, at in log]
    is_inside = min(times) <= window * 10 and (window + 1) * 10 <= max(times)

    assert standing_in(log, window, Coverage(NOW), is_live=False) == (Standing.FINAL if is_inside else Standing.PARTIAL)


@given(moments, standings, moments, standings)
def test_standing_decides_a_rank_and_then_the_later_cut(cut, standing, other_cut, other_standing):
    rank, other = batch_rank(cut, standing), batch_rank(other_cut, other_standing)

    if standing != other_standing:
        assert (rank > other) == (standing < other_standing)
    elif abs(cut - other_cut) > timedelta(milliseconds=2):
        assert (rank > other) == (cut > other_cut)
    assert is_ours(rank) and standing_of(rank, other_cut) == standing
    assert standing_of(micros(cut) // 1000 * 1000 + stream_rank_offset(standing), other_cut) == standing


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1, max_size=5))
def test_counts_add_up_whatever_the_counters_read(readings):
    loss, mark = Outcome("a", "filtered"), Outcome("b", "rejected")
    places = [CounterPlace(str(n), {"mark": mark}, loss if n else None) for n in range(len(readings))]

    counts = tally(places, {str(n): {"rows": rows, "mark": marked} for n, (rows, marked) in enumerate(readings)})

    assert counts.read == readings[0][0] == counts.kept + counts.filtered + counts.rejected
    assert min(counts.as_dict().values()) >= 0


@given(st.dictionaries(st.integers(0, 20), st.tuples(st.integers(0, 1), standings)), standings)
def test_a_report_counts_as_applied_just_what_the_table_shows(table, standing):
    def row(key, value, rank):
        return StoredRow((key,), {"key": key, "value": value}, rank)

    rows = [row(key, 1, batch_rank(NOW, standing)) for key in range(21)]
    earlier = [row(key, value, batch_rank(NOW - LATENESS, its)) for key, (value, its) in table.items()]
    stored = {each.key: each for each in sorted(rows + earlier, key=lambda each: each.rank)}.values()

    report = WriteReport.of("t", Output(None, ("key",)), rows, stored, NOW)

    assert report.applied == sum(each.values["value"] for each in stored) == 21 - report.not_applied
    assert all(table[key["key"]][0] == 0 for reason in report.reasons for key in reason.keys)
