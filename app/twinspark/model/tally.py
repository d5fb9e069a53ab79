"""Turns the readings of a plan's counters into what became of each record."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from twinspark.display.text import plural
from twinspark.errors import DataError
from twinspark.model.counts import Counts, Outcome
from twinspark.model.coverage import FOREVER
from twinspark.model.effect import Effect
from twinspark.model.reject_limit import Amounts

Readings = Mapping[str, Mapping[str, Any]]  # by counter, then by measure


@dataclass(frozen=True)
class CounterPlace:
    """A counter in a plan. It measures "rows", and each mark. Once rows are multiplied, it also measures "records"."""

    name: str
    marks: Mapping[str, Outcome] = field(default_factory=dict)  # by the measure that counts them
    loss: Outcome | None = None  # explains the records that have gone, unmarked, since the counter before
    counts_records: bool = True  # false once records have been combined
    # For the counter that follows a user's step:
    step: str = ""
    may: Effect | None = None  # what it is declared or plainly meant to do
    before: "CounterPlace | None" = None  # the counter of its input, if there is one


def tally(places: Sequence[CounterPlace], readings: Readings) -> Counts:
    dropped: Counter[Outcome] = Counter()
    read = left = 0
    for position, place in enumerate(place for place in places if place.counts_records):
        reading = readings.get(place.name) or {}
        arrived = reading.get("records", reading.get("rows", 0))
        if position == 0:
            read = arrived
        losses = [(place.loss, left - arrived)] if place.loss else []
        marked = [(outcome, reading.get(measure, 0)) for measure, outcome in place.marks.items()]
        for outcome, count in losses + marked:
            # Where rows cannot be traced to their records, they are counted instead, and there may be more of them.
            dropped[outcome] += min(max(count, 0), read - dropped.total())
        left = reading.get("records_left", arrived - sum(count for _, count in marked))
    return Counts(read, +dropped)


def within_range(counts: Counts, readings: Readings) -> tuple[int, int]:
    """The records that were read, and rejected, without those that are known to lie outside a backfill's range."""
    outside = max((reading.get("outside", 0) for reading in readings.values()), default=0)
    rejected = max(0, counts.rejected - sum(reading.get("rejected_outside", 0) for reading in readings.values()))
    return max(rejected, counts.read - outside), rejected


def amounts(names: Sequence[str], places: Sequence[CounterPlace], readings: Readings) -> dict[str, Amounts]:
    """From a plan that weighs these columns."""

    def measured(name: str) -> list[Any]:
        return [value for place in places if (value := readings.get(place.name, {}).get(name)) is not None]

    def filtered_before_the_rejects(position: int) -> float:
        filtered = before = 0.0
        for reading, marks in ((readings.get(place.name, {}), place.marks) for place in places):
            for mark, outcome in marks.items():
                filtered += reading.get(f"size{position}_{mark}") or 0
                before = filtered if outcome.count == "rejected" and reading.get(mark) else before
        return before

    return {
        name: Amounts(
            sum(map(Decimal, measured(f"rejected{position}")), Decimal(0)),
            sum(measured(f"rejected_size{position}")),
            max(measured(f"size{position}"), default=0) - filtered_before_the_rejects(position),
        )
        for position, name in enumerate(names)
    }


def retry_at(readings: Readings) -> int:
    """When the first record that was rejected as being in the future no longer is, in microseconds."""
    return min((each["retry_at"] for each in readings.values() if each.get("retry_at") is not None), default=FOREVER)


def unread_fields(places: Sequence[CounterPlace], readings: Readings) -> tuple[int, list[str]]:
    """How many records have a field for which there is no column, and some of those fields."""
    first = readings.get(places[0].name) or {} if places else {}
    return first.get("unread", 0), sorted(first.get("unread_names", []))


def refuse_surprises(places: Sequence[CounterPlace], readings: Readings) -> None:
    """Raises if a step has done more to the rows than it may."""
    for place in places:
        if not place.step or place.may == "multiplies" or place.name not in readings:
            continue
        reading = readings[place.name]
        given = _rows_left(place.before, readings) if place.before else reading.get("input_rows", reading["rows"])
        # Without row ids, only the balance shows.
        survivors = reading.get("input_rows", min(given, reading["rows"]))
        extra, lost = reading["rows"] - survivors, given - survivors
        if extra > 0:
            dropped = f", and dropped {lost:,}" if lost > 0 else ""
            what = f"multiplied rows: it made {reading['rows']:,} out of {plural(survivors, 'row')}{dropped}"
        elif lost > 0 and place.may == "keeps":
            what = f"dropped {lost:,} of {plural(given, 'row')}"
        else:
            continue
        if place.may:
            advice = "If it joins, look for a key that the other side repeats or lacks."
            raise DataError(f"{place.step} {what}, against its declared effect. Nothing was written.\n{advice}")
        raise DataError(
            f"{place.step} {what}, so a total would count some records more than once. Nothing was written.\n"
            'Look for a repeated key in what it joins. If this is meant, declare it with effect="multiplies" in '
            "steps.custom or steps.sql."
        )


def _rows_left(place: CounterPlace, readings: Readings) -> int:
    reading = readings.get(place.name) or {}
    return int(reading.get("rows_left", reading.get("rows", 0) - sum(reading.get(mark, 0) for mark in place.marks)))
