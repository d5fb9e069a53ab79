"""The rules by which a run judges its own result, as pure functions."""

import ast
import re
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from support.commands import ROOT
from support.payments import utc
from twinspark.model.baseline import BatchNote
from twinspark.model.claims import Claim
from twinspark.model.counts import Counts, Outcome
from twinspark.model.coverage import micros
from twinspark.model.ownership import Scope
from twinspark.model.rank import batch_rank, why_not_applied
from twinspark.model.reject_limit import Amounts, RecentRejects, RejectLimit, is_outsized, without_filtered
from twinspark.model.sink import StoredRow
from twinspark.model.stale import Fate, Produced, Pruning
from twinspark.model.standing import Standing
from twinspark.model.state_store import Position
from twinspark.model.status import Backlog, problems
from twinspark.model.stored import Stored
from twinspark.model.stream_health import StreamHealth

pytestmark = pytest.mark.quick
NOW = utc("2026-03-20 12:00")
EARLIER = NOW - timedelta(hours=1)
ONE_PERCENT = RejectLimit.parse("1%")
MINUTE = 60 * 10**6


def seen(read, rejected):
    return Counts(read, Counter({Outcome("a check", "rejected"): rejected}))


def first_stop(micro_batches, limit=ONE_PERCENT, retention=None):
    """The number of the micro-batch at which a stream stops, with one each minute; and whether it was unhealthy."""
    recent, was_unhealthy = RecentRejects(), False
    for number, counts in enumerate(micro_batches, 1):
        recent = recent.after(counts, limit, number * MINUTE)
        if recent.must_stop(counts, limit, number * MINUTE, retention):
            return number, was_unhealthy
        was_unhealthy |= recent.is_past(limit)
    return None, was_unhealthy


@pytest.mark.parametrize(
    ("micro_batches", "expected"),
    [
        ([seen(1, 1), *[seen(1, 0)] * 100, seen(1, 1)], (None, False)),
        ([seen(10_000, 50)] * 100, (None, False)),
        ([seen(3, 2)], (None, True)),
        ([seen(10**9, 0), *[seen(1, 1)] * 50], (12, True)),
        ([seen(10**9, 0), seen(500, 500)], (2, False)),
        ([seen(100, 3)] * 50, (6, True)),
    ],
    ids=["quiet minutes", "half the limit", "two of three", "after a clean month", "a new format", "thrice the limit"],
)
def test_when_a_stream_stops_for_its_rejects(micro_batches, expected):
    assert first_stop(micro_batches) == expected


def test_a_quiet_stream_that_rejects_everything_stops_before_retention():
    quiet = [seen(1, 1), seen(0, 0), seen(0, 0), seen(0, 0), seen(1, 1)]

    assert first_stop(quiet, retention=timedelta(minutes=12))[0] == 5
    assert first_stop(quiet, retention=timedelta(days=7))[0] is None
    assert first_stop([seen(1000, 1)], RejectLimit.parse(0))[0] == 1


def test_a_share_holds_for_amounts_and_a_number_does_not():
    large, small = Amounts(0, 1_000_000, 1_000_199), Amounts(0, 1, 200)

    assert ONE_PERCENT.first_too_large({"fee": small, "amount": large}) == "amount"
    assert RejectLimit.parse(5).first_too_large({"amount": large}) is None
    assert is_outsized(large, seen(200, 1)) and not is_outsized(Amounts(0, 1, 3), seen(3, 1))


def test_what_a_filter_took_first_does_not_dilute_the_rejects():
    sales, bad = Outcome("a filter", "filtered"), Outcome("a check", "rejected")
    behind, ahead = Counts(3025, Counter({sales: 3000, bad: 25})), Counts(3025, Counter({bad: 25, sales: 3000}))

    assert (without_filtered(behind).read, without_filtered(ahead).read) == (25, 3025)
    assert (first_stop([behind])[0], first_stop([ahead])[0]) == (1, None)
    assert (
        first_stop([Counts(3001, Counter({sales: 3000, bad: 1})), Counts(3000, Counter({sales: 3000}))] * 20)[0] == 21
    )


def test_only_a_whole_later_batch_mends_a_stream():
    ill = StreamHealth().with_fault("t", "not applied", micros(NOW))
    later = BatchNote(micros(NOW) + 1, {})
    useless = [
        None,
        replace(later, cut_at=micros(EARLIER)),
        replace(later, range="a day"),
        replace(later, problems=["x"]),
    ]

    assert ill.after(later).problems(ONE_PERCENT) == []
    assert [ill.after(note).problems(ONE_PERCENT) for note in useless] == [["not applied"]] * 4


def test_an_open_transaction_and_known_wrong_rows_are_unhealthy():
    alive, limit = Position({}, micros(NOW), micros(NOW)), timedelta(minutes=5)

    assert problems(alive, Backlog(0, held_back=7, held_since=NOW - timedelta(seconds=3)), limit, NOW) == []
    [held] = problems(alive, Backlog(0, held_back=7, held_since=EARLIER), limit, NOW)
    assert "transaction" in held and "7 offsets" in held
    note = BatchNote(1, {}, None, ["of the batch"])
    assert problems(replace(alive, problems=["own"]), Backlog(0), limit, NOW, Stored(notes=[note])) == [
        "own",
        "of the batch",
    ]


@pytest.mark.parametrize(
    ("stored", "for_batch", "for_stream"),
    [
        (None, True, True),
        (micros(EARLIER), True, True),
        (batch_rank(NOW + timedelta(seconds=1), Standing.OPEN), False, False),
        (batch_rank(NOW + timedelta(minutes=2), Standing.OPEN), True, True),
        (batch_rank(EARLIER, Standing.FINAL), True, False),
    ],
    ids=["deleted", "by hand", "a later run", "a clock ahead", "a final row"],
)
def test_which_outranked_writes_are_failures(stored, for_batch, for_stream):
    row = stored and StoredRow(("EUR",), {}, stored)
    cause = why_not_applied(batch_rank(EARLIER, Standing.OPEN), row, NOW)

    assert (cause.is_failure(False, False), cause.is_failure(True, False)) == (for_batch, for_stream)


def row_of(day, standing=Standing.FINAL, written=EARLIER, key="EUE"):
    return StoredRow((key, day), {"at": utc(f"2026-03-{day:02}")}, batch_rank(written, standing))


def rules(has_windows, writers=("p",), **options):
    """History has the days 10 to 14, of which a batch with windows knows only the inner ones whole."""
    scope = Scope(NOW, "at")
    scope = (
        replace(scope, start=micros(utc("2026-03-10 09:00")), end=micros(utc("2026-03-14"))) if has_windows else scope
    )
    standing = {10: Standing.PARTIAL, 14: Standing.PARTIAL} if has_windows else {}
    produced = Produced(has_windows)
    for day in (10, 11, 14):
        produced.add(row_of(day, standing.get(day, Standing.FINAL), NOW, "EUR"), scope)
    return Pruning(scope, "p", dict.fromkeys(writers, Claim()), produced, **options)


@pytest.mark.parametrize(
    ("pruning", "row", "fate"),
    [
        (rules(True), row_of(12), Fate.GOES),
        (rules(True), row_of(10, Standing.PARTIAL), Fate.GOES),
        (rules(True), row_of(10), Fate.OLDER),
        (rules(True, prune=True), row_of(3), Fate.OLDER),
        (rules(True, prune=True), row_of(18), Fate.NEWER),
        (rules(True), row_of(12, written=NOW + timedelta(seconds=1)), Fate.STAYS),
        (rules(False), row_of(12), Fate.GOES),
        (rules(False), row_of(3), Fate.OLDER),
        (rules(False), row_of(18), Fate.NEWER),
        (rules(False, prune=True), row_of(3), Fate.GOES),
        (rules(False, ("p", "q")), row_of(12), Fate.UNCLAIMED),
        (rules(False, ("p", "q"), adopt=True), row_of(12), Fate.GOES),
        (rules(False, adopt=True), replace(row_of(12), pipeline="q"), Fate.STAYS),
        (rules(False, prune=True), replace(row_of(12), rank=None), Fate.FOREIGN),
        (rules(False, adopt=True), replace(row_of(12), rank=None), Fate.GOES),
    ],
)
def test_the_fate_of_a_row_that_is_not_produced(pruning, row, fate):
    assert pruning.fate_of(row) is fate


def test_every_warning_has_a_name_that_the_manual_explains():
    names, unnamed = set(), []
    for path in (ROOT / "app").rglob("*.py"):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            function = ast.unparse(call.func)
            if function.endswith(("warn", "warn_once")) and isinstance(call.args[0], ast.Constant):
                names.add(call.args[0].value)
            if function.endswith((".warning", "warnings.warn")) and path.name != "notices.py":
                unnamed.append(path.name)

    explained = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/reference/warnings.md").read_text(), re.MULTILINE)
    assert unnamed == []
    assert sorted(explained) == sorted(names)
