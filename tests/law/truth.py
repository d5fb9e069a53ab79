"""What the totals should be, and when a run has cause to refuse. Plain Python, with nothing of twinspark's."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

LATENESS = timedelta(days=1)


class Payment(NamedTuple):
    id: int
    currency: str
    amount: Decimal
    at: datetime

    def __str__(self):
        return f"#{self.id} {self.currency} {self.amount} at {self.at:%m-%d %H:%M:%S.%f}"


@dataclass
class Record:
    payment: Payment | None  # None cannot be decoded
    partition: int
    offset: int
    is_gone: bool = False  # from the topic
    is_read: bool = False  # by a batch or a stream
    is_seen: bool = False  # by a whole batch
    was_in_history: bool = False  # when a whole batch saw it, or when it left the topic


class Truth:
    def __init__(self, shape):
        self.shape = shape
        self.zone = ZoneInfo(shape.zone if shape.is_daily and shape.zone else "UTC")
        self.history = {}  # by id, with exact times
        self.records = []
        self.ends = [0] * shape.partitions
        self.purged, self.never_stored = {}, {}  # payments that count, though no source has them
        self.factor, self.rates = 1, None
        self.has_key = shape.identity in ("key", "offsets")
        self.at_last_batch = {}  # the payments that a stream goes on from
        self.history_at_last_batch = {}

    def send(self, payment, partition):
        self.records.append(Record(payment, partition, self.ends[partition]))
        self.ends[partition] += 1

    def expire(self, records):
        for each in records:
            each.is_gone = True
            each.was_in_history |= self.is_archived(each)

    def note_stream(self):
        for each in self.records:
            each.is_read = True

    def note_batch(self):
        for each in self.records:
            each.is_read = True
            each.is_seen |= not each.is_gone
            each.was_in_history |= self.is_archived(each)
        self.at_last_batch = self.payments()
        self.history_at_last_batch = dict(self.history)

    def note_backfill(self, day):
        others = {id: each for id, each in self.at_last_batch.items() if self.day(each) != day}
        self.at_last_batch = others | {id: each for id, each in self.payments().items() if self.day(each) == day}

    def forget_runs(self):
        for each in self.remaining():
            each.is_read = each.is_seen = each.was_in_history = False

    def payment_records(self):
        return [each for each in self.records if each.payment]

    def remaining(self, partition=None):
        return [each for each in self.records if not each.is_gone and partition in (None, each.partition)]

    def is_archived(self, record):
        return bool(record.payment) and record.payment.id in self.history

    def only_in_topic(self):
        return [each for each in self.payment_records() if not (each.was_in_history or self.is_archived(each))]

    def payments(self):
        """All of history counts. A topic's record counts unless history has it, or once had it."""
        from_topic = {each.payment.id: each.payment for each in self.only_in_topic()}
        return from_topic | self.purged | self.never_stored | self.history

    def day(self, payment):
        return payment.at.astimezone(self.zone).date()

    def totals(self, payments=None):
        totals = Counter()
        for each in self.payments().values() if payments is None else payments:
            if rate := 1 if self.rates is None else self.rates.get(each.currency):
                totals[each.currency, self.day(each) if self.shape.is_daily else None] += (
                    each.amount * rate * self.factor
                )
        return dict(totals)

    def totals_of_a_stream(self):
        """If it runs no batch: the payments of the last one, and every payment that the topic has had since."""
        new = {}
        for each in self.payment_records():
            is_known = each.payment.id in self.at_last_batch or (each.was_in_history and each.is_seen)
            if not (is_known or (each.is_gone and each.payment.id not in self.payments() and not each.is_read)):
                new[each.payment.id] = each.payment
        return self.totals([*self.at_last_batch.values(), *new.values()])

    def has_day_that_shrank(self):
        """By so much that it may be an accident."""
        before, now = (
            Counter(map(self.day, each.values())) for each in (self.history_at_last_batch, self.purged | self.history)
        )
        emptied = sum(count for day, count in before.items() if not now[day])
        return emptied > 2 or any(count - now[day] > 2 and 2 * now[day] <= count for day, count in before.items())

    def may_need_key(self):
        if self.has_key or not self.shape.has_history:
            return False
        in_topic = [each for each in self.remaining() if each.payment]
        is_changed_unseen = any(
            self.history.get(each.payment.id, each.payment) != each.payment and not each.was_in_history
            for each in in_topic
        )
        ids = {each.payment.id for each in in_topic}
        only_in_history = {(each.currency, each.amount) for each in self.history.values() if each.id not in ids}
        has_lookalike = self.shape.identity == "time" and any(
            (each.payment.currency, each.payment.amount) in only_in_history for each in self.only_in_topic()
        )
        return self.shape.precision in ("rounded seconds", "date") or is_changed_unseen or has_lookalike

    def lost(self):
        """Records that count, and that retention took before history had them."""
        return [each for each in self.only_in_topic() if each.is_gone]

    def partitions_in_doubt(self):
        """Retention took records that no batch saw, and nothing shows that history got past them."""
        unseen = {each.partition for each in self.records if each.is_gone and not each.is_seen}
        return [each for each in sorted(unseen) if not any(map(self.is_archived, self.remaining(each)))]

    def topic_begins_long_after_history(self):
        times = [each.payment.at for each in self.remaining() if each.payment]
        if not (times and self.history):
            return False
        last = max(self.history.values(), key=lambda each: each.at)
        end = datetime.combine(self.day(last), time(), self.zone) if self.shape.precision == "date" else last.at
        return min(times) > end + LATENESS

    def has_lost_unread_records(self):
        return any(each.is_gone and not each.is_read for each in self.records)
