"""What the totals should be, and when a run has cause to refuse. Plain Python, with nothing of twinspark's."""

import itertools
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

LATENESS = timedelta(days=1)
LONG_AGO = datetime(2000, 1, 1, tzinfo=timezone.utc)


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
    newest_before: datetime  # the latest event time that had been sent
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
        self.history_end_at_last_batch = LONG_AGO

    def send(self, payment, partition):
        newest = max((each.payment.at for each in self.payment_records()), default=LONG_AGO)
        self.records.append(Record(payment, partition, self.ends[partition], newest))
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
        self.history_end_at_last_batch = max((each.at for each in self.history.values()), default=LONG_AGO)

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

    def _new_to_the_stream(self):
        """Payments since the last batch: those that it must count, and those that it may find late."""
        on_time, late = {}, {}
        for each in self.payment_records():
            if not (each.payment.id in self.at_last_batch or (each.was_in_history and each.is_seen)):
                if each.is_gone and each.payment.id not in self.payments() and not each.is_read:
                    continue
                newest = max(each.newest_before, self.history_end_at_last_batch)
                (late if each.payment.at < newest - LATENESS else on_time)[each.payment.id] = each.payment
        return list(on_time.values()), [each for id, each in late.items() if id not in on_time]

    def has_late_records(self):
        return bool(self._new_to_the_stream()[1])

    def totals_of_a_stream(self, found_late):
        """Each result that a stream may have, if it has said of so many records that they are late."""
        on_time, late = self._new_to_the_stream()
        sizes = range(max(0, len(late) - found_late), len(late) + 1)
        counted = (chosen for size in sizes for chosen in itertools.combinations(late, size))
        return [self.totals([*self.at_last_batch.values(), *on_time, *chosen]) for chosen in counted]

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
