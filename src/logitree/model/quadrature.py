"""Averages over a normal distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from logitree.arrays import Floats

_SOBOL_POINTS = 2_048


@cache
def normal_nodes(dimension: int, count: int = _SOBOL_POINTS) -> tuple[Floats, Floats]:
    """Fixed nodes (dimensions by nodes) and weights for a standard normal."""
    if dimension == 1:
        # Even spacing beats Gauss-Hermite when a wide spread makes the logistic look like a step.
        nodes = np.linspace(-7, 7, 57)
        weights = np.exp(-(nodes**2) / 2)
        return nodes[None], weights / weights.sum()
    from scipy.stats import qmc

    # Too few points for their dimensions could not be given the right variance in them all.
    count = max(count, 2 ** math.ceil(math.log2(2.25 * dimension)))
    half = special.ndtri(qmc.Sobol(dimension, seed=0).random(count // 2)).T
    points = np.hstack([half, -half])
    # With their first three moments exact, the points are all but exact for a narrow spread.
    white = np.linalg.solve(np.linalg.cholesky(points @ points.T / count), points)
    return white, np.full(count, 1 / count)


@cache
def averaging_nodes(dimension: int) -> tuple[Floats, Floats]:
    """Likewise, for averages over groups, which every row may need."""
    if dimension != 2:
        return normal_nodes(dimension, _SOBOL_POINTS // 2)
    line = 0.55 * np.arange(-10, 11)
    nodes = np.reshape(np.meshgrid(line, line), (2, -1))
    weights = np.exp(-(nodes**2).sum(axis=0) / 2)
    kept = weights > 3e-7
    return nodes[:, kept], weights[kept] / weights[kept].sum()


def hand_of_nodes(dimension: int, hand: int, count: int) -> tuple[Floats, Floats]:
    """One of `count` balanced parts of the `averaging_nodes`, in three dimensions or more."""
    points = averaging_nodes(dimension)[0].reshape(dimension, 2, count, -1)[:, :, hand]
    size = points[0].size
    return points.reshape(dimension, size), np.full(size, 1 / size)


def normal_mean(function: Callable[[Floats], Floats], eta: Floats, sd: Floats) -> Floats:
    """The mean of `function(eta + sd * z)` over a standard normal z."""
    (nodes,), weights = normal_nodes(1)
    total: Floats = weights[0] * function(eta + nodes[0] * sd)
    for node, weight in zip(nodes[1:], weights[1:], strict=True):
        total += weight * function(eta + node * sd)
    return total


def moved_in_order(values: Floats, noise: Floats) -> Floats:
    """Increasing `values` plus `noise` to first order, moved so that they still increase.

    The noise in each gap is applied to its logarithm.
    """
    gaps = np.diff(values, axis=0)
    stretched = gaps * np.exp(np.minimum(np.diff(noise, axis=0) / gaps, 50))
    return np.cumsum(np.concatenate([values[:1] + noise[:1], stretched]), axis=0)
