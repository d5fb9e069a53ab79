"""Gives each seed its headline event and its shape, and lives through it."""

import itertools
import random
from collections import Counter
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from law.events import losses, matching, order, owners
from law.events.event import Event
from law.referee import Referee
from law.shapes import SHAPES, TRAITS, Shape
from law.team import Team
from law.truth import Truth
from law.world import World

# The first seeds run most often, so they have two each of matching, owner, order and losses.
FIRST = [
    matching.archive_misses_a_day,
    matching.move_and_deletion_after_a_batch,
    owners.run_against_staging,
    owners.old_stream_restarts_after_new_steps,
    order.clock_is_ahead,
    order.batch_is_killed,
    losses.history_is_purged,
    order.repair_is_killed,
]
_DEFINED = [each for module in (matching, owners, order, losses) for each in vars(module).values()]
EVENTS = list(dict.fromkeys([*FIRST, *(each for each in _DEFINED if isinstance(each, Event))]))
SINKS = ("postgres", "postgres", "postgres", "cassandra", "postgres", "kafka", "postgres")


def traits_of(shape):
    return [(trait, getattr(shape, trait)) for trait in TRAITS]


@cache
def _shapes_for(event, count):
    """Each next shape has the traits, and then the pairs of traits, that this event has met least often."""
    if count == 0:
        return ()
    earlier = _shapes_for(event, count - 1)
    traits = Counter(each for shape in earlier for each in traits_of(shape))
    pairs = Counter(each for shape in earlier for each in itertools.combinations(traits_of(shape), 2))

    def staleness(shape):
        own = traits_of(shape)
        is_met = [traits[each] > 0 for each in own]
        return is_met[0], sum(is_met), sum(pairs[each] for each in itertools.combinations(own, 2))

    candidates = [shape for shape in SHAPES if event.applies_to(shape)]
    random.Random(f"{event.name} {count}").shuffle(candidates)
    if count == 1:  # the first round has no excuse to ask for a key, so that it tests what its events are about
        candidates.sort(key=lambda shape: not shape.has_history or shape.precision in ("rounded seconds", "date"))
    return (*earlier, min(candidates, key=staleness))


class Sequence(NamedTuple):
    seed: int
    event: Event
    shape: Shape

    @classmethod
    def of(cls, seed):
        turn, place = divmod(seed, len(EVENTS))
        event = EVENTS[place]
        shape = _shapes_for(event, turn + 1)[-1]
        with_sink = replace(shape, sink=SINKS[(turn + place) % len(SINKS)])
        return cls(seed, event, with_sink if event.applies_to(with_sink) else shape)

    def live_through(self, servers, name, folder):
        chance, log = random.Random(self.seed), []
        world = World(self.shape, servers, name, folder)
        world.always_names_handover = chance.random() < 0.5
        team = Team(world, Truth(self.shape), chance, log)
        # From the end of the first run on. Before a run, the rows are mostly out of date, and the audit must say so.
        referee = Referee(team, audit_at=chance.randint(3, 6))
        try:
            world.create_topic()
            world.create_archive()
            self.event.happen(team, referee)
            if referee.audit_at is not None:
                referee.audit()
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n{self._report(log)}") from failure
        except Exception as failure:
            raise RuntimeError(f"{failure!r}\n{self._report(log)}") from failure

    def _report(self, log):
        again = f"pytest tests/law/test_law.py --first-sequence {self.seed} --sequences 1"
        return "\n".join([f"Seed {self.seed}: {self.event.name}, {self.shape}", *log, f"To run it again: {again}"])
