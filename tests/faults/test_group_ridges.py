"""Inner groups of a row or two, whose scale trades off against every coefficient."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import logitree as lt
from tests.support.compare import assert_close
from tests.support.groups import chain, grid

FORMULA = "y ~ x + (1 | g/h)"
MEANS = {"logit": expit, "probit": stats.norm.cdf, "cauchit": stats.cauchy.cdf}


def sparse_groups(seed, sds, intercept=-3, rows=300, groups=100, within=8):
    rng = np.random.default_rng(seed)
    g, h = rng.integers(0, groups, rows), rng.integers(0, within, rows)
    x = rng.normal(size=rows)
    effects = rng.normal(0, sds[0], groups)[g] + rng.normal(0, sds[1], (groups, within))[g, h]
    y = rng.random(rows) < expit(intercept + x / 2 + effects)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h})


def fitted(rows, link, **options):
    return lt.bayesglm(FORMULA, rows, family="binomial", link=link, engine="numpy", **options)


def plain_loglik(rows, link, values):
    """By the coefficients and the inner and outer scales, with no adaptation of the nodes."""
    points, weights = grid(1, 40)
    sign = 2 * rows.y.to_numpy() - 1
    eta = (
        values[0]
        + values[1] * rows.x.to_numpy()
        + (values[2] * points + values[3] * points.T)[..., None]
    )
    inner = pd.get_dummies(rows.groupby(["g", "h"]).ngroup(), dtype=float).to_numpy()
    outer = pd.get_dummies(rows.groupby(["g", "h"]).g.first(), dtype=float).to_numpy()
    logs = np.log(MEANS[link](sign * eta)) @ inner
    logs = logsumexp(logs, axis=0, b=weights[:, None, None]) @ outer
    return logsumexp(logs, axis=0, b=weights[:, None]).sum()


@pytest.mark.parametrize(
    ("link", "rows"),
    [
        ("logit", sparse_groups(145, (0.1, 1), groups=400, within=5)),
        ("cauchit", sparse_groups(0, (0.3, 3))),
    ],
)
def test_the_default_reaches_the_top_of_the_exact_likelihood(link, rows):
    fit = fitted(rows, link)
    scales = fit.scales.set_index("group").estimate[["h:g", "g"]]
    found = np.append(fit.coef, scales)
    reached = plain_loglik(rows, link, found)
    best = optimize.minimize(
        lambda values: -plain_loglik(rows, link, values), found, options={"maxiter": 4}
    )
    assert_close(fit.loglik, reached, 0.1)
    # The prior costs a little; the starting values are over eight behind.
    assert -best.fun - reached < 1


@pytest.mark.parametrize("seed", [13, 14])
def test_laplaces_false_maximum_is_glmers_and_is_warned_of(r, seed):
    rows = sparse_groups(seed, (0, 0.3))
    expected = r(f'c(logLik(lme4::glmer({FORMULA}, d, binomial("probit"))))', d=rows)
    with pytest.warns(lt.IdentificationWarning) as caught:
        fit = fitted(rows, "probit", prior=lt.Prior.flat())
    assert any("'h:g' say so little" in str(each.message) for each in caught)
    assert_close(fit.loglik, expected, 1e-3)
    assert fit.scales.estimate.max() > 8
    assert fitted(rows, "probit").scales.estimate.max() < fit.scales.estimate.max() / 3


@pytest.mark.parametrize("seed", [2, 3, 16])
def test_a_scale_near_zero_in_the_first_stage_is_no_worse_than_in_the_second(seed):
    """The root's later entries can then all but turn in a circle."""
    rng = np.random.default_rng(seed)
    g = np.arange(240) % 12
    first, second = rng.random((2, 240)) < expit(np.outer([0, 1], rng.normal(size=12))[:, g])
    rows = pd.DataFrame({"g": g, "y": np.where(first, "a", np.where(second, "b", "c"))})
    with warnings.catch_warnings(action="ignore", category=lt.IdentificationWarning):
        fit = lt.nested(
            "y ~ (1 | g)",
            rows,
            tree=list("abc"),
            prior=lt.Prior.flat(),
            across_stages="correlated",
            quadrature=9,
        )
    points, weights = grid(2, 30)
    counts = pd.crosstab(rows.g, rows.y).to_numpy()

    def loss(values):
        """With the second stage's effect first in the root."""
        effects = points @ np.array([[values[2], values[3]], [values[4], 0]]).T
        logs = np.log(chain(values[:2] + effects)) @ counts.T
        return -logsumexp(logs, axis=0, b=weights[:, None]).sum()

    assert_close(fit.loglik, -optimize.minimize(loss, [0, 0, 0.1, 0.1, 1]).fun, 2e-3)
