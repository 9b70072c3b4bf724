"""A slice of `python -m benchmarks random_models`."""

import pytest

from benchmarks.random_models.cases import KINDS, draw, kind_of
from benchmarks.random_models.invariants import examine

# The later ones have heavy tails, large weights or steps that go round in circles.
SEEDS = [*range(52), 101, 119, 194, 210, 223, 320, 340, 435, 470, *range(2004, 2024)]


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{kind_of(seed)}-{seed}")
def test_a_model_with_priors_fits_and_keeps_the_invariants(seed):
    report = examine(seed)
    assert not report.failures, report.call


def test_the_slice_has_every_kind():
    assert set(map(kind_of, SEEDS)) == set(KINDS)


def test_a_seed_gives_one_case():
    for seed in range(len(KINDS)):
        first, second = draw(seed), draw(seed)
        assert str(first) == str(second)
        assert first.data.equals(second.data)
