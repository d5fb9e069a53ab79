"""Finds the records that neither history nor the topic has."""

from collections.abc import Iterator

from twinspark.display.text import plural
from twinspark.model.baseline import Overlap
from twinspark.model.coverage import FOREVER, MICROSECOND, Offsets, micros
from twinspark.model.segment import Missing, TimeRange, shown_time
from twinspark.model.sources import Matches, SourceFacts

_BETWEEN = "there is a gap between history and live data: "
FORGET_THEM = (
    "To write without them this time: --allow-partial. If they are gone for good, or none is missing: "
    "--allow-partial --prune"
)
_ADVICE = f"Add them to history, with the records that follow them. {FORGET_THEM}"


def unbridged(live: SourceFacts, matches: Matches, earlier: Overlap | None) -> Offsets:
    """The partitions that have lost records which no batch saw, and which history is not known to reach past."""
    found = {}
    for partition, first in live.coverage.lost.items():
        seen = earlier.seen_until.get(partition, 0) if earlier else 0
        arrived, history = live.coverage.lost_arrived_by.get(partition), matches.history_times
        if matches.archived_unseen is not None:
            is_bridged = matches.archived_unseen.get(partition, 0) >= first - seen
        elif first < live.coverage.end[partition]:
            is_bridged = matches.had.last(partition) >= first
        else:
            is_bridged = bool(arrived and history and micros(arrived) <= history.end)
        if first > seen and not is_bridged:
            found[partition] = seen
    return found


def gaps(
    history: SourceFacts, live: SourceFacts, matches: Matches, earlier: Overlap | None, lateness: int
) -> Iterator[Missing]:
    def gap(times: TimeRange, why: str) -> Missing:
        return Missing("gap", times if matches.has_event_times else TimeRange(), _BETWEEN + why, _ADVICE)

    if matches.expired:
        yield gap(
            matches.expired_times,
            f"{live.label} has lost {plural(matches.expired, 'record')} that an earlier batch counted, and that "
            f"{history.label} lacks. The first is {matches.expired_example}.",
        )
    own, theirs = matches.history_times, matches.topic_times
    ends = f"{history.label} ends at {shown_time(own.end)}" if own else f"{history.label} is empty"
    for partition, seen in unbridged(live, matches, earlier).items():
        head = matches.heads.get(partition)
        lost = f"partition {partition}, offsets {seen} to {live.coverage.lost[partition] - 1}"
        begins = "has no record left there" if head is None else f"now begins there at {shown_time(head)}"
        times = f": {ends}, and the topic {begins}" if matches.has_event_times else ""
        # History may end in a row that was put in by hand, so its end does not say where the gap begins.
        yield gap(
            TimeRange(end=FOREVER if head is None else max(head, own.end if own else head) + 1),
            f"{live.label} has lost {lost}, and nothing shows that history has all those records{times}.",
        )
    # A topic that has lost nothing may have begun just after the archive ended. Longer than the lateness is no "just".
    is_new = not (earlier and any(earlier.seen_until.values()))
    is_whole = is_new and matches.has_event_times and not live.coverage.lost
    if is_whole and own and theirs and theirs.start > own.end + lateness:
        begins = f"{live.label} begins {(theirs.start - own.end) * MICROSECOND} later, at {shown_time(theirs.start)}"
        yield gap(TimeRange(own.end, theirs.start), f"{ends}, and {begins}.")
