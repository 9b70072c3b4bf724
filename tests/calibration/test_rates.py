"""The first replicates of some rows of `python -m benchmarks calibration`.

A rate fails only if so few replicates show that it is outside its band: if a true rate at the
band's edge would give a count so extreme less than once in 500. A replicate's score may be a share
of several intervals, which varies less than a binomial count, so the bounds are safe for it too.
"""

import pytest
from scipy import stats

from benchmarks.calibration.outputs import OUTPUTS
from benchmarks.calibration.settings import SETTINGS
from benchmarks.calibration.simulation import simulate

CHANCE = 1 / 500
BY_NAME = {setting.name: setting for setting in SETTINGS}

# A setting, its rows, enough replicates to see the fault that it guards against, and its outputs.
SLICE = [
    ("binomial, 300 groups of 5, sd 1", 1500, 30, ("check",)),
    ("nested, 8 clusters, 9 or 10 df", 320, 3, None),
    ("nested, 15 clusters, 9 or 10 df", 600, 100, None),
    ("nested, 30 clusters, 9 or 10 df", 1200, 300, ("anova", "all slopes equal")),
    ("gaussian, a cluster-level slope, 5 clusters", 200, 300, None),
    ("nested, strata", 900, 60, ("tidy", "proportions", "wald")),
    ("nested, Fay's replicates", 900, 60, ("tidy", "proportions", "wald")),
    ("nested, partial pooling, one slope differs", 400, 60, ("differing slope",)),
    ("nested, partial pooling, one slope differs", 2000, 60, ("differing slope",)),
    ("nested, partial pooling, equal slopes", 400, 30, None),
    ("binomial, 5% against 0.5%", 200, 80, None),
    ("binomial, groups of 4, sd 2", 1600, 100, ("effects",)),
    ("gaussian, a group-level slope, 5 groups", 200, 150, ("group-level slope",)),
    ("binomial, a group-level slope, 5 groups", 200, 200, ("group-level slope",)),
    ("gaussian, x / 1000", 100, 100, ("slope of x",)),
    ("bayespolr, x / 1000", 100, 100, ("slope of x",)),
    ("nested, baseline_slope against 1", 150, 16, ("p_value", "anova", "wald")),
    ("nested, a five-point rating, 100 people, sd 2", 800, 40, None),
    ("binomial, 3,000 pairs, sd 2", 6000, 20, ("scales",)),
    ("binomial, a rare outcome in 1,000 pairs crossed with 20 items", 2000, 12, ("tidy", "scales")),
    ("nested, inclusive, a multinomial truth", 2000, 60, None),
    ("polr, proportional odds", 150, 60, None),
    ("nested", 150, 80, None),
]


def bounds(count, low, high):
    return stats.binom.ppf(CHANCE, count, low) / count, stats.binom.isf(CHANCE, count, high) / count


@pytest.mark.parametrize(
    ("name", "size", "replicates", "outputs"),
    SLICE,
    ids=[f"{case[0]}, {case[1]} rows" for case in SLICE],
)
def test_rates_are_within_their_bands(name, size, replicates, outputs):
    setting = BY_NAME[name]
    assert size in setting.sizes
    result = simulate(setting, size, replicates, outputs)
    for output in outputs or setting.outputs:
        if output in setting.refused:
            assert result.was_rightly_refused(output), output
            continue
        assert not result.errors(output), output
        low, high = bounds(replicates, *setting.band(output, size))
        assert low <= result.under_truth[output].rate <= high, output
        if output in setting.least_power:
            least, _ = bounds(replicates, setting.least_power[output], 1)
            assert result.under_alternative[output].rate >= least, output


@pytest.mark.parametrize("name", BY_NAME)
def test_every_output_of_every_setting_can_be_scored(name):
    setting = BY_NAME[name]
    result = simulate(setting, setting.sizes[0], 1)
    for output in set(setting.outputs) - set(setting.refused):
        assert not result.errors(output), output
        assert 0 <= result.under_truth[output].rate <= 1, output


def test_the_table_has_a_row_for_every_output_and_no_name_twice():
    assert len(BY_NAME) == len(SETTINGS)
    assert {output for setting in SETTINGS for output in setting.outputs} == set(OUTPUTS)
