"""Why a batch may change rows that were settled."""

from collections import defaultdict

from twinspark.model.changes import Causes
from twinspark.model.days import CHANGED, GONE, LOOKUP_CHANGED, NEW
from twinspark.model.segment import NO_DAY, day_at
from twinspark.run.batch.compute import Computation

_OF_HISTORY = {CHANGED: "{} has changed", NEW: "{} has new rows", GONE: "rows have gone from {}"}


def causes_of(computed: Computation) -> Causes:
    summary, history, topic = computed.summary, computed.history_reading, computed.topic_reading
    if not (computed.reuse and (listed := computed.reuse.stored.listed)):
        return Causes(of_all_days="the sources or the steps differ from those that the row was written from")
    times = [time for each in listed.reached.values() for time in (each.last_in_window, each.last_deduplicated)]
    times += [each.tally.last for each in listed.history.days.values()] if listed.history else []
    last = max((time for time in times if time is not None and 0 < time <= listed.at), default=listed.at)
    settled_until = last - summary.lateness if summary.has_live or topic else last
    # What is added to the days from this one on is only the news of the day.
    open_from, by_day = day_at(settled_until, summary.zone), defaultdict(set)
    for day, reason in history.plan.read.items() if history and listed.history and computed.sources.history else ():
        assert history and listed.history and computed.sources.history
        before, now = listed.history.days.get(day), history.plan.stored.get(day)
        has_grown = now is not None and now.tally.count > (before.tally.count if before else 0)
        if reason == LOOKUP_CHANGED:
            by_day[reason].add(day)
        elif reason in _OF_HISTORY and not (
            has_grown and summary.rows_are == "totals" and (day >= open_from or day == NO_DAY)
        ):
            by_day[_OF_HISTORY[reason].format(computed.sources.history.label)].add(day)
    if topic:
        is_dated = not topic.dating.is_guessed
        by_day["records came late"] = {day for day in topic.days_with_news if is_dated and NO_DAY < day < open_from}
        by_day["the range has made it forget what the topic has lost"] = topic.forgotten & {
            *topic.earlier.days_before(computed.coverage.start)
        }
    of_all_days = LOOKUP_CHANGED if topic and topic.has_other_lookups and LOOKUP_CHANGED not in by_day else ""
    return Causes({why: frozenset(days) for why, days in by_day.items()}, of_all_days, summary.zone, settled_until)
