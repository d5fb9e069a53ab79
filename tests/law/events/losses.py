"""Sources lose records, and served rows go out of date."""

from law.events.event import all_time, daily, event, into_a_table, topic_only, with_history
from law.team import DAY


@event(with_history)
def retention_overtakes_the_stream(team, run):
    team.open()
    run.stream()
    team.pay_on_each_partition()
    team.pay_on_each_partition()
    team.archive()
    if team.chance.random() < 0.5:
        team.expire_archived(even_unread=True)
    else:
        team.expire(team.truth.remaining())
    team.pay_on_each_partition()
    run.stream()


@event()
def retention_takes_what_only_a_batch_saw(team, run):
    team.open()
    run.batch()
    team.expire(team.truth.only_in_topic()[:1])
    team.pay_on_each_partition()
    run.stream()
    run.batch()


@event(with_history)
def retention_takes_what_nobody_saw(team, run):
    team.open()
    if team.chance.random() < 0.5:
        run.batch()
    team.pay_on_each_partition()
    team.expire(team.truth.records[-1:])
    team.pay_on_each_partition()
    run.batch()
    team.carry_on()
    run.stream()


@event()
def topic_is_created_again(team, run):
    team.open()
    run.either()
    team.create_topic_again()
    run.is_topic_new = True
    team.pay(team.chance.choice([1, 12]))  # fewer records than it had, or more
    run.either()


def _purge(team, run):
    team.open()
    run.batch()
    for _ in range(2 if run.mends_losses else 1):
        team.purge_oldest_day()
        team.pay()
        run.batch()


@event(with_history, all_time)
def history_of_a_total_is_purged(team, run):
    _purge(team, run)


@event(with_history, daily, needs_mending=True)
def history_of_days_is_purged(team, run):
    _purge(team, run)


@event(lambda shape: shape.identity in ("key", "deduplicate", "time"), needs_mending=True)
def most_of_history_is_purged_with_no_topic(team, run):
    team.world.has_topic = False
    team.store_the_past()
    run.batch()
    team.purge_oldest_day()
    team.purge_oldest_day()
    run.batch()


@event(with_history, needs_mending=True)
def retention_takes_a_hole_that_nobody_saw(team, run):
    team.open()
    run.batch()
    [hole] = team.pay()
    taken = team.truth.records[-1:]
    team.pay_on_each_partition()
    team.archive(but=[hole])
    team.expire(taken)
    run.batch()


def _pay_on_a_day_that_expires(team):
    team.pay(currency="CHF")
    team.clock += 2 * DAY
    return team.truth.records[-1:]


@event(topic_only, needs_mending=True)
def rates_change_after_retention(team, run):
    team.set_rates(CHF=1, EUR=100)
    oldest = _pay_on_a_day_that_expires(team)
    team.pay_in_each_currency()
    run.batch()
    team.expire(oldest)
    team.set_rates(CHF=1, EUR=2, USD=3)
    run.batch()


@event(topic_only, daily, needs_mending=True)
def late_record_after_retention(team, run):
    oldest = _pay_on_a_day_that_expires(team)
    first, *_ = team.pay(10)
    run.batch()
    team.expire(oldest)
    team.send(team.invent(first.at))
    run.batch()


@event(needs_mending=True)
def rate_is_corrected_between_streams(team, run):
    team.set_rates(EUR=100, USD=3)
    team.open()
    run.stream()
    team.set_rates(EUR=2, USD=3)
    team.pay()
    run.stream(must_repair=True)


@event(needs_mending=True)
def rate_arrives_for_a_reject(team, run):
    team.set_rates(EUR=2, USD=3)
    team.open()
    run.stream()
    team.pay(currency="GBP")
    team.pay()
    run.stream()
    team.set_rates(EUR=2, USD=3, GBP=4)
    run.stream(must_repair=True)


@event(into_a_table, needs_mending=True)
def table_is_truncated(team, run):
    team.open()
    run.stream()
    team.log.append("the table is truncated")
    team.world.truncate_sink()
    team.pay(currency="EUR")
    run.stream(must_repair=True)
