"""The sequences of `make law-test` leave no event and no shape out."""

from dataclasses import replace

import pytest

from law.sequences import EVENTS, SINKS, Sequence, traits_of
from law.shapes import SHAPES

pytestmark = pytest.mark.quick


def traits_among(shapes):
    return {trait for shape in shapes for trait in [*traits_of(shape), ("sink", shape.sink)]}


def test_each_event_meets_each_trait_that_it_applies_to():
    sequences = [Sequence.of(seed) for seed in range(len(EVENTS) * 7)]
    shapes = [replace(shape, sink=sink) for shape in SHAPES for sink in set(SINKS)]

    for event in EVENTS:
        met = [each.shape for each in sequences if each.event == event]
        assert traits_among(met) == traits_among(filter(event.applies_to, shapes)), event.name


def test_each_identity_meets_each_window_and_precision():
    def kinds(shapes):
        return {(shape.identity, shape.is_daily, shape.precision) for shape in shapes}

    assert kinds(Sequence.of(seed).shape for seed in range(200)) == kinds(SHAPES)
