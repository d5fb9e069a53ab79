"""An event is the headline of a sequence: a function of a `Team` and its `Referee`."""

from collections.abc import Callable
from typing import NamedTuple


class Event(NamedTuple):
    happen: Callable
    conditions: tuple[Callable, ...]

    @property
    def name(self):
        return self.happen.__name__

    def applies_to(self, shape):
        return all(condition(shape) for condition in self.conditions)


def event(*conditions):
    return lambda happen: Event(happen, conditions)


def with_history(shape):
    return shape.has_history


def topic_only(shape):
    return not shape.has_history


def daily(shape):
    return shape.is_daily


def into_a_table(shape):
    return shape.sink != "kafka"
