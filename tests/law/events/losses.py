"""Sources lose records, and served rows go out of date."""

import shutil
from datetime import timedelta

from law.events.event import daily, event, into_a_table, topic_only, with_history
from law.team import DAY
from twinspark import run_batch
from twinspark.errors import PartialDataError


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


@event(with_history)
def history_is_purged(team, run):
    team.open()
    run.batch()
    for _ in range(2):
        team.purge_oldest_day()
        team.pay()
        team.chance.choice([team.correct, team.archive])()
        run.batch()


@event(with_history, lambda shape: shape.precision != "date")
def purge_cuts_a_day_in_two(team, run):
    oldest = [team.store(team.invent(team.clock - 3 * DAY + timedelta(minutes=n))) for n in (0, 5, 10)]
    team.left_alone |= {each.id for each in oldest}
    team.open()
    run.batch()
    for gone in (oldest[:2], oldest[2:]):
        team.purge(gone)
        team.correct()
        team.pay_late()
        run.either()
    if team.chance.random() < 0.5:
        team.fill_the_archive()
    run.batch()


@event(with_history)
def day_is_emptied_by_accident(team, run):
    team.open()
    day = [team.store(team.invent(team.clock - timedelta(hours=30))) for _ in range(6)]
    run.batch()
    for payment in day:
        team.delete(payment)
    run.expect_refusal("a batch", PartialDataError, lambda: run_batch(team.world.pipeline()))
    if team.chance.random() < 0.5:
        for payment in day:
            team.store(payment, "restore")
    run.batch()


@event(lambda shape: shape.identity in ("key", "deduplicate", "time"))
def most_of_history_is_purged_with_no_topic(team, run):
    team.world.has_topic = False
    team.store_the_past()
    run.batch()
    team.purge_oldest_day()
    team.purge_oldest_day()
    run.batch()


@event(with_history)
def expired_record_reaches_history(team, run):
    team.open()
    team.pay_in_each_currency()
    run.batch()
    first, *others = team.truth.only_in_topic()
    team.expire([first, *others])
    team.pay_on_each_partition()
    run.batch()
    team.store(first.payment._replace(amount=first.payment.amount + team.truth.has_key))
    run.batch()
    team.archive()
    run.batch()


@event()
def segments_are_lost(team, run):
    """Or are an older copy. That may cost a refusal, and nothing else."""
    team.open()
    run.batch()
    shutil.copytree(team.world.segments, older := team.world.folder / "copy")
    team.carry_on()
    run.batch()
    if team.chance.random() < 0.6:
        team.purge_oldest_day() if team.shape.has_history else team.expire(team.truth.remaining()[:1])
    harm = team.chance.choice(["deleted", "an older copy", "damaged"])
    team.log.append(f"the segments are {harm}")
    for file in team.world.segments.rglob("*.parquet"):
        file.write_bytes(b"damaged")
    if harm != "damaged":
        shutil.rmtree(team.world.segments)
    if harm == "an older copy":
        shutil.copytree(older, team.world.segments)
    run.are_segments_lost = True
    team.correct()
    team.pay_in_each_currency()
    run.batch()
    run.stream()


def _pay_on_a_day_that_expires(team):
    team.pay(currency="CHF")
    team.clock += 2 * DAY
    return team.truth.records[-1:]


@event(topic_only)
def rates_change_after_retention(team, run):
    team.set_rates(CHF=1, EUR=100)
    oldest = _pay_on_a_day_that_expires(team)
    team.pay_in_each_currency()
    run.batch()
    team.expire(oldest)
    team.set_rates(CHF=1, EUR=2, USD=3)
    run.batch()


@event(topic_only, daily)
def late_record_after_retention(team, run):
    oldest = _pay_on_a_day_that_expires(team)
    first, *_ = team.pay(10)
    run.batch()
    team.expire(oldest)
    team.send(team.invent(first.at))
    run.batch()


@event()
def rate_is_corrected_between_streams(team, run):
    team.set_rates(EUR=100, USD=3)
    team.open()
    run.stream()
    team.set_rates(EUR=2, USD=3)
    team.pay()
    run.stream(must_repair=True)


@event()
def rate_arrives_for_a_reject(team, run):
    team.set_rates(EUR=2, USD=3)
    team.open()
    run.stream()
    team.pay(currency="GBP")
    team.pay()
    run.stream()
    team.set_rates(EUR=2, USD=3, GBP=4)
    run.stream(must_repair=True)


@event(into_a_table)
def table_is_truncated(team, run):
    team.open()
    run.stream()
    team.log.append("the table is truncated")
    team.world.truncate_sink()
    team.pay(currency="EUR")
    run.stream(must_repair=True)
