"""Generates what happens to a payments team, and checks the served rows against plain Python after each event.

The pipeline joins an archive to a topic by event time, de-duplicates, multiplies by a factor, and sums by currency: for
all time, or by day. A world runs it. Times are minutes from the first midnight.
"""

import itertools
import random
from collections import Counter, namedtuple

DAY = 24 * 60
Payment = namedtuple("Payment", "currency amount at")
EVENTS = {"pay": 5, "late": 2, "duplicate": 2, "bad": 1, "archive": 2, "correct": 3, "retention": 2}
RUNS = {"batch": 2, "backfill": 2, "prune": 1, "stream": 5, "kill": 2, "redeploy": 1}


class LostRecordsError(Exception):
    """A world's stream has refused to go on, because retention took records that it had not read."""


class Team:
    def __init__(self, world, seed):
        self.world, self.chance, self.log = world, random.Random(seed), []
        self.clock, self.factor = 0, 1
        self.truth = {}  # each payment by its time, as it should count
        self.told = {}  # the same, without the corrections that no batch has seen
        self.maybe = {}  # late payments, which a stream may leave out until the next batch
        self.archived, self.sent = set(), []
        self.may_linger = set()  # keys that were served once, and stay until they are pruned
        self.is_baseline_reachable = False
        self.pay(gap=0)
        self.pay(gap=3 * DAY)
        self.archive()

    def live_through(self, length):
        kinds = EVENTS | RUNS
        for event in [*self.chance.choices(list(kinds), list(kinds.values()), k=length), "stream", "prune"]:
            self.log.append(event)
            before = self.world.served()
            getattr(self, event)()
            assert event in RUNS or self.world.served() == before, self.log
            self.may_linger |= self.world.served().keys()

    def key(self, payment):
        return payment.currency, payment.at // DAY if self.world.is_daily else None

    def totals(self, payments):
        totals = Counter()
        for payment in payments:
            totals[self.key(payment)] += payment.amount * self.factor
        return dict(totals)

    def expect(self, payments, optional=(), among=lambda key: True):
        served = {key: total for key, total in self.world.served().items() if among(key)}
        choices = (each for size in range(len(optional) + 1) for each in itertools.combinations(optional, size))
        allowed = [self.totals([*payments, *chosen]) for chosen in choices]
        for key in {*served, *filter(among, allowed[0])}:
            is_stale = key not in allowed[0] and key in self.may_linger
            assert is_stale or served.get(key) in [each.get(key) for each in allowed], (key, served, allowed, self.log)

    def send(self, payment):
        self.sent.append(payment)
        self.world.send(payment)

    def new_payment(self, at):
        self.truth[at] = Payment(self.chance.choice("AB"), self.chance.randint(1, 999), at)
        self.send(self.truth[at])
        return self.truth[at]

    def pay(self, gap=None):
        self.clock += self.chance.randint(1, 20) * 60 if gap is None else gap
        self.told[self.clock] = self.new_payment(self.clock)

    def late(self):
        at = self.clock - 2 * DAY - len(self.truth) % 59 - 1
        self.maybe[at] = self.new_payment(at)
        self.archive()

    def duplicate(self):
        self.send(max(self.sent, key=lambda payment: payment.at))

    def bad(self):
        self.world.send(None)

    def archive(self):
        for at in sorted(self.truth.keys() - self.archived):
            self.world.store(self.truth[at])
        self.archived = set(self.truth)

    def correct(self):
        old = self.truth[self.chance.choice(sorted(self.archived))]
        self.truth[old.at] = old._replace(amount=old.amount + 1000, currency=self.chance.choice([old.currency, "C"]))
        self.world.store(self.truth[old.at])

    def retention(self):
        """Takes all that came before the archive's newest payment."""
        self.world.expire(
            next(n for n, payment in enumerate(self.world.sent) if payment and payment.at == max(self.archived))
        )
        self.is_baseline_reachable = False

    def batch(self, prune=False):
        self.world.batch(prune=prune)
        self.after_a_whole_batch()

    def after_a_whole_batch(self):
        self.told, self.maybe, self.is_baseline_reachable = dict(self.truth), {}, True
        self.expect(self.truth.values())

    def prune(self):
        self.may_linger = set()
        self.batch(prune=True)

    def backfill(self):
        if not (self.world.is_daily and self.is_baseline_reachable):
            return self.batch()
        day, before = self.chance.choice(sorted(self.truth)) // DAY, self.world.served()
        self.world.batch(day=day)
        self.told |= {at: payment for at, payment in self.truth.items() if at // DAY == day}
        self.maybe = {at: payment for at, payment in self.maybe.items() if at // DAY != day}
        self.expect(self.truth.values(), among=lambda key: key[1] == day)
        others = [
            {key: total for key, total in rows.items() if key[1] != day} for rows in (before, self.world.served())
        ]
        assert others[0] == others[1], self.log
        return None

    def stream(self):
        if not self.world.has_run:  # it makes a baseline first
            self.world.stream()
            return self.after_a_whole_batch()
        try:
            self.world.stream()
        except LostRecordsError:
            self.batch()
            self.world.stream()
        if self.world.ran_batch_for_stream:
            return self.after_a_whole_batch()
        return self.expect(self.told.values(), list(self.maybe.values()))

    def kill(self):
        """Between the writes of the stream's last micro-batch and its commit."""
        self.world.forget_last_commit()
        self.stream()

    def redeploy(self):
        self.factor += 1
        self.world.deploy(self.factor)
        self.world.stream(rebuild=True)
        self.after_a_whole_batch()
