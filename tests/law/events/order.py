"""Kills, wrong clocks and a lost baseline."""

import time
from unittest import mock

from law.events.event import event
from law.referee import Excuse


@event()
def batch_is_killed(team, run):
    """Before its first sink, or between its two."""
    world = team.world
    world.second_table_place = team.chance.randrange(2)
    team.open()
    run.either()
    team.correct()
    team.pay_late()
    team.pay()
    team.log.append(f"sink {world.second_table_place} takes no writes")
    world.servers.sql(f"ALTER TABLE {world.second_table} ADD CONSTRAINT killed CHECK (false) NOT VALID")
    assert not run.batch(also=[Excuse("it was killed", Exception, "killed")]), "the batch was not killed"
    world.servers.sql(f"ALTER TABLE {world.second_table} DROP CONSTRAINT killed")
    run.note_batch()  # whoever comes next must finish it
    team.pay_in_each_currency()
    team.chance.choice([run.stream, run.stream, run.batch])()


@event()
def stream_is_killed(team, run):
    team.open()
    run.batch()
    team.carry_on()
    run.stream()
    team.log.append("the stream's last commit is lost")
    team.world.forget_last_commit()
    team.carry_on()
    run.stream()


@event()
def repair_is_killed(team, run):
    """Before its first sink, or between its two."""
    world = team.world
    world.second_table_place = team.chance.randrange(2)
    team.set_rates(EUR=2, USD=3)
    team.open()
    run.stream()
    team.set_rates(EUR=5, USD=3)
    team.pay_late()
    team.log.append(f"sink {world.second_table_place} takes no writes of a batch")
    is_streams = "mod(twinspark_rank, 1000) = 762"
    world.servers.sql(f"ALTER TABLE {world.second_table} ADD CONSTRAINT killed CHECK ({is_streams}) NOT VALID")
    assert not run.stream(also=[Excuse("it was killed", Exception, "killed")]), "the repair was not killed"
    world.servers.sql(f"ALTER TABLE {world.second_table} DROP CONSTRAINT killed")
    team.pay_in_each_currency()
    run.stream(must_repair=True)


@event()
def clock_is_ahead(team, run):
    team.open()
    team.log.append("the next batch's clock is two minutes ahead")
    true_time = time.time_ns
    with mock.patch("time.time_ns", lambda: true_time() + 120 * 10**9):
        run.batch()
    team.correct()
    team.correct(min(team.truth.history.values(), key=lambda each: each.at, default=None))
    team.pay_late()
    run.batch()
    team.pay_in_each_currency()
    run.stream()


@event()
def baseline_is_lost(team, run):
    team.open()
    run.stream()
    team.expire_archived()
    topic = f"{team.world.name}.baseline"
    if topic in team.world.servers.topics():
        lose = team.chance.choice([team.world.delete_topic, team.world.truncate_topic])
        team.log.append(f"{lose.__name__} {topic}")
        lose(topic)
        run.is_baseline_lost = True
    team.pay_in_each_currency()
    run.stream()
    run.batch()
