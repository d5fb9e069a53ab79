"""The law, over generated sequences of records, runs, kills, retention, corrections and redeploys."""

import pytest

from law.real import RealWorld
from law.sequences import Team
from law.simulated import SimulatedWorld
from twinspark.model.ownership import Scope


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, metafunc.config.getoption("sequences"))]
        metafunc.parametrize("seed", [pytest.param(0, marks=pytest.mark.matrix), *slow])


def simulate(count):
    for seed in range(count):
        Team(SimulatedWorld(is_daily=seed % 2), seed).live_through(25)


@pytest.mark.quick
def test_it_holds_in_the_model():
    simulate(2000)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (Follower, "next", lambda *_, **__: None),
        (Follower, "best", lambda self, baselines, _: next(iter(baselines), None)),
        (handover, "boundary", lambda last, lateness, unmatched: last - lateness),
        (Scope, "is_earlier_run", lambda *_: False),
    ],
    ids=[
        "a stream never moves",
        "it takes any baseline",
        "a correction does not move the handover",
        "nothing is pruned",
    ],
)
def test_it_fails_in_the_model_when_the_mechanism_is_broken(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)

    with pytest.raises(AssertionError):
        simulate(200)


@pytest.mark.usefixtures("spark")
def test_it_holds_on_real_servers(servers, name, tmp_path, seed):
    Team(RealWorld(seed % 2, servers, name, tmp_path), seed).live_through(
        10 if seed < 30 and seed % 10 in (1, 2) else 4
    )


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_it_fails_on_real_servers_when_a_stream_never_moves(servers, name, tmp_path, monkeypatch):
    monkeypatch.setattr(Follower, "next", lambda *_, **__: None)
    team = Team(RealWorld(False, servers, name, tmp_path), 0)
    team.stream()
    team.world.store(corrected := team.truth[0]._replace(amount=5000))
    team.truth[0] = corrected
    team.batch()
    for _ in range(6):  # so that both currencies get a payment
        team.pay()

    with pytest.raises(AssertionError):
        team.stream()
