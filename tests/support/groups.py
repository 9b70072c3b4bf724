"""Grouped data from a chain of stages, and plain integration over the groups' effects."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import logitree as lt
from benchmarks.calibration.outcomes import Chain


def chain(eta):
    return Chain().mean(expit(eta), {})


def multinomial(eta):
    return softmax(np.column_stack([np.zeros(len(eta)), eta]), axis=1)


@cache
def sample(groups=80, size=6, stages=2, correlation=0.5, sd=1.3, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    x, z = rng.normal(size=(2, len(g)))
    covariance = sd**2 * np.where(np.eye(stages), 1, correlation)
    effects = rng.multivariate_normal(np.zeros(stages), covariance, groups)
    eta = (
        effects[g] + np.outer(x, np.linspace(0.8, -0.4, stages)) - np.log(np.arange(stages, 0, -1))
    )
    item = np.arange(len(g)) % 7
    eta += rng.normal(0, 0.7, (groups, stages))[g // 4] + (item[:, None] - 3) / 6
    codes = (chain(eta).cumsum(axis=1)[:, :-1] < rng.random((len(g), 1))).sum(axis=1)
    labels = list("abc") if stages == 2 else [f"c{k:02}" for k in range(stages + 1)]
    y = pd.Categorical.from_codes(codes, labels)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "school": g // 4, "item": item})


def grid(axes, count):
    """Plain Gauss-Hermite nodes and weights, with none of the adaptation that is under test."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    places = np.array(list(product(range(count), repeat=axes)))
    return nodes[places], (weights / weights.sum())[places].prod(axis=1)


def covariance_of(scales):
    *sds, correlation = scales
    return np.outer(sds, sds) * np.where(np.eye(2), 1, correlation)


def two_stages(rows, **options):
    return lt.nested("y ~ x + (1 | g)", rows, tree=list("abc"), **options)
