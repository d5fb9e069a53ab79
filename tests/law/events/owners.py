"""Other pipelines, other steps and other databases come near a pipeline's sinks and baseline."""

import copy
import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from law.events.event import event, into_a_table, with_history
from law.referee import Excuse, Referee
from law.team import Team
from law.truth import Truth
from law.world import let_others_in
from twinspark import Stream, TwinsparkError, run_batch, run_stream
from twinspark.errors import CheckpointError, PipelineError


def _namesake(team, run, world):
    """A team with the same records, whose pipeline has not run yet."""
    other = copy.copy(team)
    other.world, other.truth = world, copy.deepcopy(team.truth)
    other.truth.forget_runs()
    return other, Referee(other)


def _neighbour(team, run, **changes):
    """A team with a topic and a currency of its own, and the same table."""
    topic = f"{team.world.topic}_other"
    world = team.world.but(topic=topic, archive=f"{topic}_archive", checkpoint=team.world.folder / "other", **changes)
    other = Team(world, Truth(team.shape), team.chance, team.log)
    other.currencies, other.truth.has_key = ("XAU",), team.truth.has_key
    world.create_topic()
    world.create_archive()
    other.pay(2)
    other.archive()
    referee = Referee(other)
    referee.ignored_currencies = team.currencies
    return other, referee


def _expect_intruder_refused(team, run, what, world):
    if team.chance.random() < 0.5:
        run.expect_refusal(f"a batch of {what}", PipelineError, lambda: run_batch(world.pipeline()))
    else:
        options = {"once": True, "checkpoint": str(world.folder / "intruder")}
        run.expect_refusal(f"a stream of {what}", PipelineError, lambda: run_stream(world.pipeline(), **options))
    team.carry_on()
    run.stream()


@event(with_history)
def run_against_staging(team, run):
    team.open()
    run.either()
    staging, staging_run = _namesake(team, run, team.world.in_staging())
    team.log.append("in staging:")
    for payment in team.truth.history.values():
        staging.store(payment)
    staging.cents = team.cents[:100]
    staging.adjust(id=1000)
    staging_run.batch()
    team.log.append("in production:")
    run.expect(team.truth.totals())
    team.pay_in_each_currency()
    run.stream()


@event()
def same_name_with_other_sinks(team, run):
    team.open()
    run.batch()
    table = f"{team.world.table}_trial"
    trial, trial_run = _namesake(team, run, team.world.but(table=table, sink="postgres", archive=f"{table}_archive"))
    trial.world.create_archive()
    for payment in team.truth.history.values():
        trial.store(payment, "copy")
    trial.change_steps()
    trial_run.batch()
    trial_run.batch()
    run.expect(team.truth.totals())
    team.delete()  # only the baseline knows that history had it
    team.pay_in_each_currency()
    run.either()


@event(into_a_table)
def second_pipeline_on_the_table(team, run):
    team.open()
    run.either()
    other = team.world.but(name=f"{team.world.name}_second", factor=7)
    _expect_intruder_refused(team, run, "a second pipeline", other)


@event(into_a_table)
def same_name_with_other_sources(team, run):
    team.open()
    run.either()
    if team.shape.has_history and team.chance.random() < 0.5:
        staging = team.world.in_staging()
        for payment in team.truth.history.values():
            staging.store(payment._replace(amount=1), (None, None))
        with mock.patch.dict(os.environ, TWINSPARK_STAGING_JDBC=staging.settings.jdbc):
            _expect_intruder_refused(team, run, "another database", team.world.but(archive_connection="staging"))
    else:
        other, _ = _neighbour(team, run)
        _expect_intruder_refused(team, run, "another topic", other.world.but(archive=team.world.archive))


@event(into_a_table)
def neighbour_starts_during_a_batch(team, run):
    team.world.sink_options, team.world.first_steps = {"shared": True}, [let_others_in]
    other, other_run = _neighbour(team, run, name=f"{team.world.name}_other", first_steps=[])
    run.ignored_currencies = other.currencies
    team.open()
    run.batch()
    run.audit_at = None  # the table's other rows are not this pipeline's to judge
    with ThreadPoolExecutor(1) as thread, mock.patch("law.world.INTERRUPTIONS", []) as waiting:
        waiting.append(lambda: thread.submit(other_run.stream).result())
        run.batch()
        assert not waiting, "the batch never called its step"
    run.batch(prune=True, also=[Excuse("the table is shared", TwinsparkError, "prune")])
    other_run.expect(other.truth.totals())


def _start_new_steps(team, run):
    team.change_steps()
    team.world.checkpoint, run.has_baseline = team.world.folder / "new", False
    run.stream()


@event()
def old_stream_restarts_after_new_steps(team, run):
    team.open()
    run.stream()
    old, options = team.world.pipeline(), {"once": True, "checkpoint": str(team.world.checkpoint)}
    _start_new_steps(team, run)
    team.pay_in_each_currency()
    run.expect_refusal("the old stream", CheckpointError, lambda: run_stream(old, **options))
    run.stream()


@event()
def new_steps_while_the_old_stream_runs(team, run):
    team.open()
    run.batch()
    audit_at, run.audit_at = run.audit_at, None  # an audit would stop at the old stream's position
    team.log.append("RUN the old stream, and leave it running")
    try:
        with Stream(team.world.pipeline(), checkpoint=str(team.world.checkpoint)) as old:
            _start_new_steps(team, run)
            team.pay_in_each_currency()
            before, deadline = run.served(), time.monotonic() + 20
            while not old.wait(0.2) and time.monotonic() < deadline:
                pass
    except CheckpointError as refusal:
        team.log.append(f"  the old stream stopped: {refusal}")
    else:
        raise AssertionError("the old stream was not fenced off")
    run.expect_no_harm(before)
    run.audit_at = audit_at
    run.stream()


@event()
def new_steps_with_a_rebuild(team, run):
    team.open()
    run.stream()
    team.delete()
    team.carry_on()
    team.change_steps()
    run.stream(rebuild=True)
