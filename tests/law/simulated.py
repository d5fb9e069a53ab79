"""A world of Python lists, in which every decision is made by `twinspark.model`. It needs no Spark and no server."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from law.sequences import DAY, LostRecordsError
from twinspark.backports import UTC
from twinspark.model.baseline import Baseline, Logic
from twinspark.model.coverage import FOREVER, Coverage, micros
from twinspark.model.ownership import Scope
from twinspark.model.rank import batch_rank, stream_rank_offset
from twinspark.model.sink import StoredRow
from twinspark.model.standing import Standing


@dataclass
class Checkpoint:
    baseline: Baseline
    offset: int
    previous: int  # the offset before the last micro-batch


class SimulatedWorld:
    def __init__(self, is_daily):
        self.is_daily, self.has_run, self.ran_batch_for_stream = is_daily, False, False
        self.sent, self.first, self.archive = [], 0, {}
        self.table, self.baselines, self.checkpoint = {}, [], None
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.deploy(1)

    def deploy(self, factor):
        self.factor, self.follower = factor, Follower(Logic(str(factor), "", "", ""), {}, ["table"])

    def send(self, payment):
        self.sent.append(payment)

    def store(self, payment):
        self.archive[payment.at] = payment

    def expire(self, before):
        self.first = max(self.first, before)

    def served(self):
        return {key: row.values["total"] for key, row in self.table.items() if row.values}

    def write(self, key, total, rank):
        if key not in self.table or self.table[key].rank < rank:
            self.table[key] = StoredRow(key, {} if total is None else {"total": total}, rank)

    def added_up(self, payments):
        totals = Counter()
        for each in payments:
            totals[each.currency, each.at // DAY if self.is_daily else None] += each.amount * self.factor
        return totals

    def continued(self, baseline, end):
        """The baseline's totals and keys, with the topic's records from its cut on."""
        seen, counted = set(baseline.keys), []
        for each in filter(None, self.sent[baseline.cut[0] : end]):
            is_closed = self.is_daily and (each.at // DAY + 1) * DAY <= baseline.closed_until
            if not (each.at < max(baseline.boundary, baseline.keys_from) or is_closed or each.at in seen):
                seen.add(each.at)
                counted.append(each)
        return baseline.totals + self.added_up(counted), seen

    def batch(self, prune=False, day=None):
        self.now, self.has_run = self.now + timedelta(seconds=1), True
        topic, last = list(filter(None, self.sent[self.first :])), max(self.archive)
        coverage = Coverage(self.now, end={0: len(self.sent)}, lost={0: self.first} if self.first else {})
        assert handover.find_gap(last, {0: topic[0].at}, coverage, DAY) is None
        boundary = handover.boundary(
            last, DAY, max((at for at, each in self.archive.items() if each not in topic), default=None)
        )
        counted = {each.at: each for each in topic if each.at >= boundary}
        counted |= {at: each for at, each in self.archive.items() if at < boundary}
        totals, closed_until = self.added_up(counted.values()), max(counted) - DAY
        horizon = Horizon(min(self.archive), closed_until, Standing.OPEN, open_is_whole=True)
        for key, total in totals.items():
            standing = horizon.standing(key[1] * DAY, (key[1] + 1) * DAY) if self.is_daily else Standing.OPEN
            if day in (None, key[1]):
                self.write(key, total, batch_rank(self.now, standing))
        for key, row in list(self.table.items()):
            if prune and key not in totals and Scope(self.now).is_earlier_run(row):
                self.write(key, None, row.rank + 1)
        follower, keys = self.follower, {at for at in counted if at >= closed_until}
        left = Baseline(
            micros(self.now), coverage.end, follower.logic, {}, follower.sinks, [], totals, {}, keys, closed_until
        )
        left = replace(left, closed_until=closed_until if self.is_daily else -FOREVER, boundary=boundary)
        if day is not None:
            earlier = follower.best(self.baselines, {0: self.first})
            others, seen = self.continued(earlier, len(self.sent))
            mixed = {
                key: total
                for rows, inside in ((totals, True), (others, False))
                for key, total in rows.items()
                if (key[1] == day) == inside
            }
            left = replace(
                earlier,
                cut_at=left.cut_at,
                cut=left.cut,
                totals=mixed,
                keys=seen | set(counted),
                boundary=max(boundary, earlier.boundary),
            )
        still_open = {
            key: total
            for key, total in left.totals.items()
            if not self.is_daily or (key[1] + 1) * DAY > left.closed_until
        }
        self.baselines = worth_keeping([*self.baselines, replace(left, totals=Counter(still_open))])

    def stream(self, rebuild=False):
        first, stored = {0: self.first}, None if rebuild else self.checkpoint
        if stored:
            moved = self.follower.next(self.baselines, first, stored.baseline.cut_at, is_partial=False)
        else:
            moved = None if rebuild else self.follower.best(self.baselines, first)
        self.ran_batch_for_stream = not (stored or moved)
        if self.ran_batch_for_stream:
            self.batch()
            moved = self.follower.best(self.baselines, first)
        stored = Checkpoint(moved, moved.cut[0], moved.cut[0]) if moved else stored
        if stored.offset < self.first:
            raise LostRecordsError
        self.now += timedelta(seconds=1)
        before = {} if moved else self.continued(stored.baseline, stored.offset)[0]
        for key, total in self.continued(stored.baseline, len(self.sent))[0].items():
            if total != before.get(key):
                self.write(key, total, micros(self.now) + stream_rank_offset(Standing.OPEN))
        self.checkpoint = Checkpoint(stored.baseline, len(self.sent), stored.offset)

    def forget_last_commit(self):
        if self.checkpoint:
            self.checkpoint.offset = self.checkpoint.previous
