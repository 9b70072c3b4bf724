"""Simulation-based calibration (Talts et al., 2018) of `sample()`.

Parameters come from the prior that docs/sampling.md states, and data from those. If the sampler
is right, each true value's rank among its draws is uniform. The priors are not scaled, so that
they do not depend on the outcomes.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import logitree as lt

PRIOR = lt.Prior(scale=1, df=4, intercept_scale=1, intercept_df=4, scaled=False)
LEVELS = list("abc")


def chain(rng, eta):
    """Outcomes from stages by rows, each of which gives the log-odds of stopping."""
    stops = np.vstack([rng.random(eta.shape) < expit(eta), np.ones(eta.shape[1], dtype=bool)])
    return pd.Categorical.from_codes(stops.argmax(axis=0), list("abcd")[: len(stops)], ordered=True)


def tree(rng):
    x = np.linspace(-1.5, 1.5, 30)
    coef = rng.standard_t(4, (2, 2))
    rows = pd.DataFrame({"x": x, "y": chain(rng, coef[:, :1] + coef[:, 1:] * x)})
    return rows, lambda: lt.nested("y ~ x", rows, prior=PRIOR, engine="numpy"), coef.ravel()


def cumulative(rng):
    """With one added observation in each bin, the density of the cutpoints is p1 p2 p3."""
    x = np.linspace(-1.5, 1.5, 30)
    cuts = np.sort(rng.uniform(-14, 14, (2, 20_000)), axis=0)
    density = np.diff(expit(cuts), axis=0, prepend=0, append=1).prod(axis=0)
    cuts = cuts[:, (rng.random(len(density)) < 27 * density).argmax()]
    slope = rng.standard_t(4)
    codes = (slope * x + rng.logistic(size=30) > cuts[:, None]).sum(axis=0)
    rows = pd.DataFrame({"x": x, "y": pd.Categorical.from_codes(codes, LEVELS, ordered=True)})
    options = {"prior_scale": 1, "prior_df": 4, "prior_counts_for_bins": 1, "scaled": False}
    return rows, lambda: lt.bayespolr("y ~ x", rows, engine="numpy", **options), [slope, *cuts]


def pooling(rng):
    x = np.tile([-0.5, 0.5], 40)
    scale = rng.gamma(2, 0.5)
    deviations = rng.normal(0, scale, 3)
    slopes = rng.standard_t(4) + deviations - deviations.mean()
    intercepts = rng.standard_t(4, 3)
    rows = pd.DataFrame({"x": x, "y": chain(rng, intercepts[:, None] + slopes[:, None] * x)})
    truth = [*np.column_stack([intercepts, slopes]).ravel(), scale]
    return rows, lambda: lt.nested("y ~ x", rows, prior=PRIOR, pooling="partial"), truth


def groups(rng, count=20):
    g = np.arange(count).repeat(8)
    while True:
        sds = rng.rayleigh(2.5, 2)
        correlation = 2 * rng.beta(1.5, 1.5) - 1
        covariance = np.outer(sds, sds) * np.array([[1, correlation], [correlation, 1]])
        # The stages follow an order, so the prior leans towards effects that differ little.
        departure = (np.trace(covariance) - 2 * covariance[0, 1]) / 2
        if rng.random() < 0.4**2 / (0.4**2 + departure):
            break
    effects = rng.multivariate_normal([0, 0], covariance, count).T
    intercepts = rng.standard_t(4, 2)
    rows = pd.DataFrame({"g": g, "y": chain(rng, intercepts[:, None] + effects[:, g])})
    truth = [*intercepts, *sds, correlation, effects[0, 0]]
    return rows, lambda: lt.nested("y ~ (1 | g)", rows, prior=PRIOR, quadrature=1), truth


WORLDS = {
    "a tree": tree,
    "a cumulative model": cumulative,
    "pooling": pooling,
    "20 correlated groups": groups,
    "5 correlated groups": lambda rng: groups(rng, 5),
}


def ranks(world, replications, seed=0):
    """Replications by parameters, as shares; and how many of the runs complained.

    Data that lack a category are passed over. A choice by the data alone keeps ranks uniform.
    """
    rng = np.random.default_rng(seed)
    found = []
    complaints = 0
    while len(found) < replications:
        rows, fit, truth = WORLDS[world](rng)
        if rows.y.value_counts().min() == 0:
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            posterior = fit().sample(2000, seed=rng).to_arviz().posterior
        complaints += any(each.category is lt.SamplingWarning for each in caught)
        draws = np.hstack([part.values.reshape(2000, -1) for part in posterior.values()])
        found.append((draws[:, : len(truth)] < truth).mean(axis=0))
    return np.array(found), complaints


def uniformity(shares):
    """The least of the parameters' p-values, for their ranks and for those folded in the middle.

    It is multiplied by their number, as in Bonferroni's correction.
    """
    columns = [*shares.T, *np.abs(2 * shares - 1).T]
    return min(len(columns) * min(stats.kstest(each, "uniform").pvalue for each in columns), 1)
