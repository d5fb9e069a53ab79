"""Which of history's days a batch reads, reuses, or keeps as they are stored. A day is a number, counted from 1970."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from twinspark.display.text import plural
from twinspark.model.coverage import FOREVER
from twinspark.model.segment import NO_DAY, Missing, TimeRange, shown_days

NEW, CHANGED, GONE, LOOKUP_CHANGED, ASKED_FOR = "new", "changed", "gone", "a lookup has changed", "asked for"
_MOST_IN_ANY_CORRECTION = 2  # rows. So few may go from any day, however small it is
_FAR = 180  # days. A row so long before all the others is likelier a mistake than the beginning of history
_IF_MEANT = "If that is meant: --prune, or name the days with --since and --until."
_KEEP_OR_NOT = "If they were purged, and should still count: --allow-partial. If history is right as it is: --prune"


@dataclass(frozen=True)
class Dating:
    """How a source's records get their day."""

    time: str | None = None  # with none, a topic's go by Kafka's timestamp, and other rows have no day
    zone: str = "UTC"
    formats: Sequence[str] = ()
    step: int | None = None  # how many of the pipeline's steps come first. None if the column is only a guess
    stretch: int = 0  # for a topic, the most offsets whose records are added up together
    skipped: frozenset[int] = frozenset()  # their rows are left out

    @property
    def is_guessed(self) -> bool:
        return self.step is None


@dataclass(frozen=True)
class Tally:
    """Of some rows, before any step has checked them. Times are in microseconds."""

    count: int = 0
    first: int = FOREVER
    last: int = -FOREVER
    digest: int = 0  # the sum of their hashes
    filtered: int = 0  # further rows, which the source's own steps leave out

    def __add__(self, other: "Tally") -> "Tally":
        first, last = min(self.first, other.first), max(self.last, other.last)
        return Tally(self.count + other.count, first, last, self.digest + other.digest, self.filtered + other.filtered)

    @property
    def is_of_one_time(self) -> bool:
        """As with a column of dates. Then no time tells which of them have gone."""
        return self.first == self.last


@dataclass(frozen=True)
class Part:
    """What a source can read by itself, such as a file."""

    fingerprint: str | None  # None where it must be read again
    days: dict[int, Tally]


@dataclass(frozen=True)
class StoredDay:
    tally: Tally
    lookups: str | None  # a digest of the rows that it could meet. None where it must be computed again
    left: Tally | None = None  # once it is purged: what history still has of it


@dataclass(frozen=True)
class DayFacts:
    label: str
    days: Mapping[int, Tally]  # as history has them now
    dating: Dating
    now: int
    lateness: int
    lookups: Callable[[int], str] = lambda day: ""
    wanted: Mapping[int, str] = field(default_factory=dict)  # why a day is needed though it has not changed
    all_because: str = ""  # why no day is reused
    has_other_columns: bool = False  # so that no digest can be compared
    has_moved_keys: bool = False  # rows of the days that seem purged have turned up on others


@dataclass(frozen=True)
class DayPlan:
    read: Mapping[int, str]  # with the reason. A day that is gone has nothing to read
    stored: Mapping[int, StoredDay]  # as they will be
    missing: tuple[Missing, ...] = ()
    times: TimeRange | None = None  # history's first and last, with the days that are kept
    was_first: int | None = None  # the same, when the last batch stored its days
    is_guessed: bool = False

    @property
    def kept(self) -> list[int]:
        return [day for day, each in self.stored.items() if each.left is not None]

    @property
    def reused(self) -> list[int]:
        return [day for day, each in self.stored.items() if each.left is None and day not in self.read]


def by_day(parts: Mapping[str, Part]) -> dict[int, Tally]:
    days: dict[int, Tally] = {}
    for day, tally in (each for part in parts.values() for each in part.days.items()):
        days[day] = days.get(day, Tally()) + tally
    return days


def purged_days(stored: Mapping[int, StoredDay], now: Mapping[int, Tally]) -> set[int]:
    """The oldest days, as far as they are gone, and the one that the purge has cut in two."""
    purged, is_oldest, has_begun = set(), True, False
    for day, was in sorted(each for each in stored.items() if each[0] != NO_DAY and each[1].tally.count):
        has = now.get(day, Tally())
        begins_later, gone = has.first > was.tally.first, was.tally.count - has.count
        is_filtered_out = 0 < gone <= has.filtered - was.tally.filtered
        is_cut_among_equals = was.tally.is_of_one_time and gone > (0 if has_begun else _MOST_IN_ANY_CORRECTION)
        is_cut = (begins_later or is_cut_among_equals) and (has_begun or not has.count or (gone > 0 and day < max(now)))
        if was.left is not None:
            is_restored = not (begins_later or gone > 0 or has.last < was.tally.last)
            purged |= set() if is_restored else {day}
        elif is_oldest and is_cut and not is_filtered_out:
            purged.add(day)
            has_begun = True
        is_oldest &= not (has.count or is_filtered_out)
    return purged


def choose_days(
    stored: Mapping[int, StoredDay], facts: DayFacts, named: Callable[[int], bool], prune: bool, allow_partial: bool
) -> DayPlan:
    """`named` says whether the user's range has that day."""
    now = facts.days
    purged = {day for day in (*purged_days(stored, now), *_not_restored(stored, facts)) if not named(day)}
    new, missing = sorted(day for day in purged if stored[day].left is None), []
    if new and (doubt := _doubt_about_purge(stored, facts, new)):
        if prune or facts.dating.is_guessed:
            purged -= {*new}
        missing += [doubt] if not prune and doubt.why and (facts.dating.is_guessed or not allow_partial) else []
    missing += [] if allow_partial else _changes_after_purge(stored, facts, purged)
    judged = {
        day: _less_filtered(was.tally, now.get(day, Tally()))
        for day, was in stored.items()
        if day not in purged and not named(day)
    }
    shrunk = [] if facts.dating.is_guessed else _shrunk_days(judged, now)
    if allow_partial and not prune:
        purged |= {*shrunk}
        judged, shrunk = {day: tally for day, tally in judged.items() if day not in purged}, []
    missing += [] if prune or missing else _large_losses(judged, shrunk, facts)

    after = {day: replace(stored[day], left=now.get(day, Tally())) for day in purged}
    after |= {day: StoredDay(tally, facts.lookups(day)) for day, tally in now.items() if day not in purged}
    reasons = {day: _why_read(day, stored.get(day), after.get(day), facts, named) for day in {*now, *stored} - purged}
    read = {day: reason for day, reason in reasons.items() if reason}
    was, times = _times(stored, facts.now), _times(after, facts.now)
    return DayPlan(read, after, tuple(missing), times, was.start if was else None, facts.dating.is_guessed)


def _not_restored(stored: Mapping[int, StoredDay], facts: DayFacts) -> Iterator[int]:
    """The purged days for which only the digest tells late rows from those that they had."""
    for day, was in stored.items():
        if was.left and was.tally.is_of_one_time and not facts.has_other_columns and facts.days.get(day) != was.tally:
            yield day


def _why_read(
    day: int, was: StoredDay | None, now: StoredDay | None, facts: DayFacts, named: Callable[[int], bool]
) -> str:
    if was is None or now is None:
        return NEW if now else GONE
    if replace(was.tally, filtered=now.tally.filtered) != now.tally and not facts.has_other_columns:
        return CHANGED
    if was.lookups not in (None, now.lookups):
        return LOOKUP_CHANGED
    unsettled = "it was not settled" if was.lookups is None else ""
    return (ASKED_FOR if named(day) else "") or facts.all_because or facts.wanted.get(day, unsettled)


def _times(days: Mapping[int, StoredDay], now: int) -> TimeRange | None:
    """A day in the future would make history seem to be ahead of everything."""
    past = [each.tally for each in days.values() if each.tally.first <= now]
    return TimeRange(min(each.first for each in past), min(now, max(each.last for each in past))) if past else None


def _doubt_about_purge(stored: Mapping[int, StoredDay], facts: DayFacts, new: list[int]) -> Missing | None:
    """One with no reason only says that it is no purge."""
    now, lost = facts.days, f"{facts.label} has lost its oldest rows, of {shown_days(new)}"
    gone = sum(stored[day].tally.count - now.get(day, Tally()).count for day in new)
    if not any(each.count for each in now.values()):
        why = f"the source has no record, but earlier batches have counted rows of {facts.label}."
        return Missing("loss", why=why, advice=_IF_MEANT if facts.dating.is_guessed else _KEEP_OR_NOT)
    if facts.dating.is_guessed:
        advice = (
            "If they were purged, and should still count, name the column of event time: "
            f'Pipeline(handover="{facts.dating.time}"). If they are meant to go: --prune'
        )
        is_correction = new[0] in now and gone <= _MOST_IN_ANY_CORRECTION
        return Missing("loss", why="" if is_correction else f"{lost}.", advice=advice)
    if now.get(new[-1], Tally()).first == stored[new[-1]].tally.first:
        why = f"{lost}. Those of the last day all have one time, so this may be a purge or a correction."
        return Missing("loss", why=why, advice=_KEEP_OR_NOT)
    # A row that has moved to another day would count twice. The newest days grow anyway, if time has gone on.
    last = max(each.tally.last for each in stored.values() if each.tally.first <= facts.now)
    others = {day: has for day, has in now.items() if day not in new}
    was = {day: stored[day].tally if day in stored else Tally() for day in others}
    settled = {day: has for day, has in others.items() if has.last < last - facts.lateness and day != NO_DAY}
    has_gone_on = any(has.last > last for has in others.values())
    targets = (day for day in others if day in settled or day == NO_DAY or not has_gone_on)
    gained = sum(max(0, now[day].count - was[day].count) for day in targets)
    shifted = sum(has.first != was[day].first and has.last != was[day].last for day, has in settled.items())
    is_stray = (
        gone <= _MOST_IN_ANY_CORRECTION and min((day for day in now if day > new[-1]), default=0) > new[-1] + _FAR
    )
    if facts.has_moved_keys or is_stray or 0 < gone <= gained or shifted > max(1, len(settled) / 2):
        return Missing("loss", why=f"{lost}, and they may have moved to other days.", advice=_KEEP_OR_NOT)
    return None


def _changes_after_purge(stored: Mapping[int, StoredDay], facts: DayFacts, purged: set[int]) -> Iterator[Missing]:
    def has_changed(left: Tally, has: Tally) -> bool:
        is_purged_further = has.count < left.count and (has.first > left.first or left.is_of_one_time)
        is_same = has.count == left.count and (facts.has_other_columns or has.digest == left.digest)
        return has.filtered > left.filtered or not (is_purged_further or is_same)

    def has_news(was: StoredDay, has: Tally) -> bool:
        if was.left:
            return has_changed(was.left, has)
        has_other_end = has.count > 0 and has.last != was.tally.last
        return has_other_end or has.count > was.tally.count or has.filtered > was.tally.filtered

    if changed := sorted(day for day in purged if has_news(stored[day], facts.days.get(day, Tally()))):
        why = (
            f"{facts.label} has new or changed rows of {shown_days(changed)}, which counts as it was before a purge. "
            "Nothing says which of them are counted already."
        )
        advice = "To count only what it has now, name the day with --since and --until. To leave it: --allow-partial"
        yield Missing("loss", why=why, advice=advice)


def _less_filtered(was: Tally, now: Tally) -> Tally:
    """A row that a step now leaves out is not lost."""
    return replace(was, count=max(0, was.count - max(0, now.filtered - was.filtered)))


def _is_large(before: int, now: int) -> bool:
    return before - now > _MOST_IN_ANY_CORRECTION and 2 * now <= before


def _shrunk_days(was: Mapping[int, Tally], now: Mapping[int, Tally]) -> list[int]:
    """Small days that are emptied are judged together."""
    counts = {day: (had.count, now.get(day, Tally()).count) for day, had in was.items() if had.count and day != NO_DAY}
    emptied = sum(before for before, left in counts.values() if not left)
    return sorted(day for day, (before, left) in counts.items() if _is_large(before if left else emptied, left))


def _large_losses(was: Mapping[int, Tally], shrunk: list[int], facts: DayFacts) -> Iterator[Missing]:
    now = {day: facts.days.get(day, Tally()).count for day in was}
    if shrunk:
        before, left = sum(was[day].count for day in shrunk), sum(now[day] for day in shrunk)
        why = f"{facts.label} had {plural(before, 'row')} of {shown_days(shrunk)}, and now has {left:,}."
        yield Missing("loss", why=why, advice=f"{_IF_MEANT} To count them as they were: --allow-partial")
        return
    before = sum(each.count for each in was.values())
    left = sum(each.count for each in facts.days.values()) if facts.dating.is_guessed else sum(now.values())
    if _is_large(before, left):
        yield Missing("loss", why=f"{facts.label} had {plural(before, 'row')}, and has {left:,}.", advice=_IF_MEANT)


def recent_from(history: Iterable[Tally], topics_last: int | None, lateness: int, now: int) -> int:
    """A stream must know history's records from this time on, as the topic may yet bring them."""
    last = max((each.last for each in history if each.first <= now), default=now)
    return min(last, now, now if topics_last is None else topics_last) - lateness


def days_beside_topic(days: Collection[int], lacking: Collection[int], newest_from: int) -> dict[int, str]:
    """The days that the matching needs. `lacking` are those of the records that history is not known to have."""
    wanted = {day: "the topic has records to match" for day in days if day in lacking or day == NO_DAY}
    return wanted | {day: "a stream goes on from its newest days" for day in days if day >= newest_from}
