"""The law, over generated sequences, through the public API and on real servers."""

import pytest

from law.sequences import Sequence

# For each mechanism: what to patch, what to put there, and a seed that must then fail.
BREAKAGES = {
    "matching": ("twinspark.run.state.state.State.overlap", lambda *_: (None, None), 1),
    "owner": ("twinspark.model.stored.Stored.fence", lambda *_: None, 3),
    "order": ("twinspark.model.clock.not_before", lambda clock, latest: clock, 4),
    "segments": ("twinspark.model.days.purged_days", lambda *_: set(), 6),
    "repairs": ("twinspark.run.stream.repairs.Repairs._why", lambda *_: "", 7),
}


def pytest_generate_tests(metafunc):
    if "sequence" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ("first_sequence", "sequences"))
        sequences = [Sequence.of(seed) for seed in range(first, first + count)]
        metafunc.parametrize(
            "sequence",
            [
                pytest.param(
                    each,
                    id=f"{each.seed}-{each.event.name}",
                    marks=pytest.mark.slow if each.seed else pytest.mark.matrix,
                )
                for each in sequences
            ],
        )


@pytest.mark.usefixtures("spark")
def test_it_holds(servers, name, tmp_path, sequence):
    sequence.live_through(servers, name, tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(("target", "broken", "seed"), BREAKAGES.values(), ids=BREAKAGES)
def test_it_fails_when_a_mechanism_is_broken(servers, name, tmp_path, monkeypatch, target, broken, seed):
    monkeypatch.setattr(target, broken)

    with pytest.raises(AssertionError, match=f"Seed {seed}:"):
        Sequence.of(seed).live_through(servers, name, tmp_path)
