"""What a payments team does to its topic and its archive. Each deed changes the servers and the truth alike."""

from datetime import timedelta
from decimal import Decimal

from law.truth import Payment
from support.payments import utc

DAY = timedelta(days=1)


class Team:
    def __init__(self, world, truth, chance, log):
        self.world, self.truth, self.chance, self.log, self.shape = world, truth, chance, log, truth.shape
        self.clock, self.currencies = utc("2025-01-10 12:00"), ("EUR", "USD")
        self.cents = chance.sample(range(100, 100_000), 500)  # no two amounts are equal by accident
        self.last_id = 0
        # A record that is both moved and corrected is beyond matching, so each is changed once at most.
        self.left_alone = set()

    def invent(self, at=None, **fields):
        if at is None:
            self.clock += timedelta(minutes=self.chance.randint(100, 500))
        at = (at or self.clock).replace(second=self.chance.randrange(58), microsecond=self.chance.randrange(10**6))
        self.last_id += 1
        amount = Decimal(self.cents.pop()).scaleb(-2)
        return Payment(self.last_id, self.chance.choice(self.currencies), amount, at)._replace(**fields)

    def send(self, payment, partition=None):
        partition = self.chance.randrange(self.shape.partitions) if partition is None else partition
        self.log.append(f"send {payment or 'garbage'} to {partition}:{self.truth.ends[partition]}")
        self.world.send(payment, partition)
        self.truth.send(payment, partition)
        return payment

    def store(self, payment, why="archive"):
        self.log.append(f"{why} {payment}")
        places = (
            (each.partition, each.offset) for each in self.truth.payment_records() if each.payment.id == payment.id
        )
        self.world.store(payment, next(places, (None, None)))
        self.truth.history[payment.id] = payment
        return payment

    def store_the_past(self):
        """Three days from before the topic began."""
        for days in (2, 1, 0) if self.shape.has_history else ():
            self.left_alone.add(self.store(self.invent(self.clock - days * DAY), "history begins with").id)

    def open(self):
        """A past, about two days that both sources have, and a payment that only the topic has."""
        self.store_the_past()
        self.pay_on_each_partition()
        self.pay(8 - self.shape.partitions)
        self.archive()
        self.pay()

    def pay(self, count=1, **fields):
        return [self.send(self.invent(**fields)) for _ in range(count)]

    def pay_on_each_partition(self):
        return [self.send(self.invent(), partition) for partition in range(self.shape.partitions)]

    def pay_in_each_currency(self):
        return [self.send(self.invent(currency=currency)) for currency in self.currencies]

    def pay_late(self):
        return self.send(self.invent(self.clock - timedelta(minutes=self.chance.randint(26 * 60, 44 * 60))))

    def send_garbage(self):
        self.send(None)
        self.pay()

    def send_again(self):
        newest = max((each.payment for each in self.truth.payment_records()), key=lambda payment: payment.at)
        if self.shape.identity == "deduplicate" and newest.id not in self.left_alone:
            self.left_alone.add(self.send(newest).id)

    def archive(self, but=()):
        for payment in dict.fromkeys(each.payment for each in self.truth.only_in_topic() if self.shape.has_history):
            if payment not in but:
                self.store(payment)

    def archive_with_a_hole(self):
        self.archive(but=self.pay(2)[:1])

    def adjust(self, **fields):
        at = self.clock - timedelta(minutes=self.chance.randint(10, 24 * 60))
        return self.store(self.invent(at, **fields), "adjust history with")

    def choose_archived(self):
        """One of the newest rows of history, if any may still be changed."""
        rows = sorted(
            (each for each in self.truth.history.values() if each.id not in self.left_alone), key=lambda p: p.at
        )
        return self.chance.choice(rows[-4:]) if rows else None

    def correct(self, payment=None, **fields):
        if payment := payment or self.choose_archived():
            self.left_alone.add(payment.id)
            self.store(payment._replace(**fields or {"amount": payment.amount + 1000}), "correct")

    def move(self, payment=None):
        if payment := payment or self.choose_archived():
            self.left_alone.add(payment.id)
            oldest = min(each.at for each in self.truth.history.values())
            days = self.chance.randint(1, 3)
            self.store(payment._replace(at=payment.at - min(days, (payment.at - oldest).days) * DAY), "move")

    def delete(self, payment=None, why="delete"):
        if payment := payment or self.choose_archived():
            self.log.append(f"{why} {payment}")
            self.left_alone.add(payment.id)
            self.world.delete(payment)
            del self.truth.history[payment.id]

    def purge_oldest_day(self):
        day = min(map(self.truth.day, self.truth.history.values()))
        self.purge([each for each in self.truth.history.values() if self.truth.day(each) == day])

    def purge(self, payments):
        for payment in payments:
            self.delete(payment, "purge")
            self.truth.purged[payment.id] = payment

    def expire(self, records):
        """Retention takes these, and all before them."""
        for partition in sorted({each.partition for each in records}):
            before = max(each.offset for each in records if each.partition == partition) + 1
            self.log.append(f"retention takes all before {partition}:{before}")
            self.world.servers.delete_records(self.world.topic, before, partition)
            self.truth.expire([each for each in self.truth.remaining(partition) if each.offset < before])

    def expire_archived(self, even_unread=False):
        """Retention stops short of each partition's last archived record, and of any that history lacks."""
        needed = self.truth.only_in_topic()
        for partition in range(self.shape.partitions):
            taken = []
            remaining = self.truth.remaining(partition)
            for index, each in enumerate(remaining):
                is_followed = any(map(self.truth.is_archived, remaining[index + 1 :]))
                if each in needed or not is_followed or not (each.is_read or even_unread):
                    break
                taken.append(each)
            self.expire(taken)

    def create_topic_again(self):
        self.log.append("the topic is created again")
        self.world.delete_topic(self.world.topic)
        self.world.create_topic()
        self.truth.expire(self.truth.remaining())
        self.truth.ends = [0] * self.shape.partitions

    def fill_the_archive(self):
        for missing in (self.truth.purged, self.truth.never_stored):
            while missing:
                self.store(missing.popitem()[1], "restore")
        for partition in self.truth.partitions_in_doubt():
            if not self.truth.remaining(partition):
                self.send(self.invent(), partition)
        self.archive()
        for partition in self.truth.partitions_in_doubt():
            self.store(self.send(self.invent(), partition))

    def set_rates(self, **rates):
        self.log.append(f"rates are {rates}")
        self.world.set_rates(rates)
        self.truth.rates = rates

    def change_steps(self):
        self.truth.factor = self.world.factor = self.world.factor + 1
        self.log.append(f"new steps multiply by {self.world.factor}")

    def carry_on(self):
        """A few things that may happen on any day."""
        deeds = [self.pay, self.pay_late, self.send_again, self.send_garbage]
        if self.shape.has_history:
            deeds += [self.archive, self.archive_with_a_hole, self.expire_archived]
            deeds += [self.adjust, self.correct, self.move, self.delete]
        for deed in self.chance.sample(deeds, 3):
            deed()
        self.pay()
