"""History and the topic disagree, overlap or leave a gap."""

from law.events.event import daily, event, with_history
from law.team import DAY


@event(with_history)
def archive_misses_a_day(team, run):
    team.open()
    run.either()
    missed = team.pay(3)
    team.pay(5)
    team.archive(but=missed)
    team.correct()
    run.batch()
    team.carry_on()
    run.stream()


@event(with_history)
def adjustment_in_an_archive_that_is_behind(team, run):
    team.open()
    *_, last = team.pay(10)
    team.adjust(**team.chance.choice([{}, {"currency": last.currency, "amount": last.amount}]))
    run.either()
    team.carry_on()
    run.either()


@event(with_history)
def move_and_deletion_after_a_batch(team, run):
    team.open()
    run.batch()
    team.move()
    team.delete()
    run.batch()
    team.carry_on()
    run.either()


@event(with_history)
def changes_before_any_batch(team, run):
    team.open()
    team.delete()
    team.correct()
    team.chance.choice([team.move, team.adjust])()
    run.either()
    team.carry_on()
    run.batch()


@event()
def record_with_an_old_time(team, run):
    team.open()
    run.either()
    team.pay_late()
    team.carry_on()
    run.stream()
    run.batch()


@event(with_history, lambda shape: shape.identity != "offsets")
def history_ahead_of_the_topic(team, run):
    team.open()
    team.archive()
    ahead = [team.store(team.invent()) for _ in range(team.chance.choice([2, 7]))]
    run.batch()
    for payment in ahead:
        team.send(payment)
    team.pay_in_each_currency()
    run.stream()
    run.batch()


@event(with_history)
def equal_payments_at_one_moment(team, run):
    team.open()
    [first] = team.pay()
    twin = team.send(team.invent(first.at)._replace(currency=first.currency, amount=first.amount, at=first.at))
    team.send(team.invent(first.at)._replace(at=first.at))
    team.archive(but=[twin])
    run.batch()
    team.pay()
    team.archive()
    run.either()


@event(with_history)
def most_rows_go(team, run):
    team.store_the_past()
    misspelt = [team.send(team.invent(currency=f"EU{number}")) for number in range(7)]
    team.archive()
    run.batch()
    for payment in misspelt:
        team.correct(payment, currency="EUR")
    run.batch()
    team.pay_in_each_currency()
    run.stream()


@event(with_history, daily)
def backfill_and_then_corrections(team, run):
    team.open()
    run.batch()
    chosen = team.choose_archived()
    team.correct(chosen)
    run.backfill(team.truth.day(chosen))
    team.pay()
    run.stream()
    for payment in {team.truth.day(each): each for each in team.truth.history.values()}.values():
        team.correct(payment)
    run.batch()


@event(with_history)
def payment_in_neither_source(team, run):
    team.store_the_past()
    missing = team.invent()
    team.log.append(f"no source gets {missing}")
    team.truth.never_stored[missing.id] = missing
    team.clock += 2 * DAY
    team.pay(3)
    run.either()
    team.carry_on()
    run.stream()
