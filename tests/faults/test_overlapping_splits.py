"""Joint tests in fits whose splits overlap, which have fewer free slopes than coefficients."""

import warnings

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support.compare import assert_close

REDUCTIONS = {
    "one_vs_rest": lambda formula, rows: lt.one_vs_rest(formula, rows, engine="numpy"),
    "pairwise": lambda formula, rows: lt.pairwise(formula, rows, engine="numpy"),
    "output_codes": lambda formula, rows: lt.output_codes(formula, rows, engine="numpy", seed=0),
    "ensemble": lambda formula, rows: lt.ensemble(formula, rows, seed=0),
}
every_reduction = pytest.mark.parametrize("name", REDUCTIONS)


def noise(seed, categories=5, rows=1000, slope=0.0):
    """Only `x` can matter, through `slope`."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    scores = np.outer(x, np.linspace(0, slope, categories)) + rng.gumbel(size=(rows, categories))
    columns = {"x": x, "z": z, "f": rng.choice(list("pqr"), rows), "rare": rng.random(rows) < 0.05}
    return pd.DataFrame(columns | {"y": [f"c{k:02}" for k in scores.argmax(axis=1)]})


@every_reduction
@pytest.mark.parametrize("slope", [0, 1])
def test_a_term_has_the_multinomial_logits_test(name, slope):
    rows = noise(0, slope=slope)
    fit, reference = (f("y ~ x + z + f", rows) for f in (REDUCTIONS[name], lt.multinom))
    for terms in ("z", "f", ["z", "f"]):
        ours, theirs = (each.wald(terms).iloc[0] for each in (fit, reference))
        assert ours.df == theirs.df
        share = ours.statistic / theirs.statistic
        # An ensemble's slopes are shrunk towards zero.
        assert (0 if name == "ensemble" else 0.85) < share < 1.1
    assert (fit.wald("x").p_value.item() < 1e-4) == bool(slope)


@every_reduction
def test_noise_is_seldom_found_even_in_a_rare_level_of_many_categories(name):
    fits = (REDUCTIONS[name]("y ~ x + rare", noise(seed, 14)) for seed in range(12))
    with warnings.catch_warnings(action="ignore", category=lt.IdentificationWarning):
        p = np.array([[fit.wald(t).p_value.item() for t in ("x", "rare")] for fit in fits])
    assert (p < 0.05).sum() <= 3
    assert p.min() > 0.001


@every_reduction
def test_one_split_is_tested_by_its_own_covariance(name):
    fit = REDUCTIONS[name]("y ~ x + f", noise(1))
    stage = fit.coef.index[0][0]
    own = [(stage, "fq"), (stage, "fr")]
    gaps = (fit.coef[own] - [0.1, -0.1]).to_numpy()
    expected = gaps @ np.linalg.solve(fit.vcov.loc[own, own], gaps)
    assert_close(fit.wald((stage, "f"), [0.1, -0.1]).statistic, expected, 1e-9)


def test_the_test_ignores_a_predictors_units():
    rows = noise(2, slope=0.5)
    one, other = (
        REDUCTIONS["pairwise"]("y ~ x + z", each).wald(["x", "z"]).statistic
        for each in (rows, rows.assign(z=rows.z * 1e4))
    )
    assert_close(one, other, 1e-4)


def test_a_sum_that_the_overlap_fixes_is_refused():
    fit = REDUCTIONS["pairwise"]("y ~ x", noise(0, 3))
    stages = ["c00 vs c01", "c01 vs c02", "c00 vs c02"]
    with pytest.raises(lt.SpecError, match="all but fix that sum"):
        fit.wald({(stage, "x"): sign for stage, sign in zip(stages, (1, 1, -1), strict=True)})


@every_reduction
def test_a_value_that_is_far_from_every_slope_is_rejected(name):
    assert REDUCTIONS[name]("y ~ x", noise(0, 3)).wald("x", 5).p_value.item() < 1e-100


@every_reduction
def test_a_contrast_of_two_columns_has_the_degrees_of_freedom_of_one(name):
    fit = REDUCTIONS[name]("y ~ x + z", noise(0, 12))
    contrasts = [{(stage, "x"): 1, (stage, "z"): -1} for stage in fit.coef.index.unique(0)]
    assert fit.wald(contrasts).df.item() == 11
