"""The counters in a plan, and what their readings say about each record."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from twinspark.expressions import record_count, union
from twinspark.tracking import FATE, ORIGIN, REASON, Outcome

Readings = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class _Counter:
    name: str
    fates: list[int]
    unmarked_loss: Outcome | None  # explains the rows that left since the counter before, with no fate
    observation: Observation | None


class Ledger:
    def __init__(self) -> None:
        self._rejecting: list[tuple[DataFrame, list[int]]] = []
        self.deduplications: list[str] = []  # the steps, in order
        self.rows_are_records = True  # false once a step has made several rows of one
        self._outcomes: list[Outcome] = []
        self._unsettled: list[int] = []
        self._unmarked_loss: Outcome | None = None
        self._counters: list[_Counter] = []

    def new_fate(self, outcome: Outcome) -> int:
        self._outcomes.append(outcome)
        self._unsettled.append(len(self._outcomes) - 1)
        return self._unsettled[-1]

    def expect_loss(self, outcome: Outcome) -> None:
        """The next step removes rows by itself, so they are counted as a difference."""
        if self.rows_are_records:
            self._unmarked_loss = outcome

    def settle(self, frame: DataFrame, also_measure: Mapping[str, Column]) -> DataFrame:
        if self._counters and not (self._unsettled or self._unmarked_loss or also_measure):
            return frame
        fates, self._unsettled = self._unsettled, []
        self._rejecting.append((frame, [fate for fate in fates if self._outcomes[fate].count == "rejected"]))
        measures = {"rows": record_count(frame)} | {
            f"fate{fate}": record_count(frame, F.col(FATE) == fate) for fate in fates
        }
        name = f"twinspark{len(self._counters)}"
        observation = None if frame.isStreaming else Observation()
        self._counters.append(_Counter(name, fates, self._unmarked_loss, observation))
        self._unmarked_loss = None
        named = [value.alias(label) for label, value in {**measures, **also_measure}.items()]
        frame = frame.observe(observation or name, *named)
        return (frame.where(F.col(FATE).isNull()) if fates else frame).drop(FATE, REASON)

    @property
    def rejects(self) -> DataFrame:
        """Each rejected record's ORIGIN, step and reason. Evaluating it reads the source again."""
        return union([self._rejects_in(frame, fates) for frame, fates in self._rejecting if fates])

    def _rejects_in(self, frame: DataFrame, fates: list[int]) -> DataFrame:
        step = F.coalesce(*(F.when(F.col(FATE) == fate, self._outcomes[fate].step) for fate in fates))
        rejected = frame.where(F.col(FATE).isin(*fates))
        return rejected.select(f"{ORIGIN}.*", step.alias("step"), F.col(REASON).alias("reason"))

    @property
    def counter_names(self) -> list[str]:
        return [counter.name for counter in self._counters]

    def batch_readings(self) -> Readings:
        """Waits for the first action on the frame."""
        return {counter.name: counter.observation.get for counter in self._counters if counter.observation}

    def tally(self, readings: Readings) -> tuple[int, Counter[Outcome]]:
        """The number of records read, and of those that met each outcome."""
        dropped: Counter[Outcome] = Counter()
        read = left = 0
        for position, counter in enumerate(self._counters):
            # Spark leaves out a counter that it can prove no row reaches.
            reading = readings.get(counter.name) or {}
            rows = reading.get("rows") or 0
            if position == 0:
                read = rows
            elif counter.unmarked_loss:
                dropped[counter.unmarked_loss] += max(0, left - rows)
            left = rows
            for fate in counter.fates:
                count = reading.get(f"fate{fate}") or 0
                dropped[self._outcomes[fate]] += count
                left -= count
        return read, +dropped
