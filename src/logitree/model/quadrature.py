"""Averages over a normal distribution."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from logitree.arrays import Floats

_SOBOL_POINTS = 2_048


@cache
def normal_nodes(dimension: int) -> tuple[Floats, Floats]:
    """Fixed nodes (dimensions by nodes) and weights for a standard normal."""
    if dimension == 1:
        # Even spacing beats Gauss-Hermite when a wide spread makes the logistic look like a step.
        nodes = np.linspace(-7, 7, 57)
        weights = np.exp(-(nodes**2) / 2)
        return nodes[None], weights / weights.sum()
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(dimension, seed=0).random(_SOBOL_POINTS // 2)).T
    points = np.hstack([half, -half])
    # With their first three moments exact, the points are all but exact for a narrow spread.
    white = np.linalg.solve(np.linalg.cholesky(points @ points.T / _SOBOL_POINTS), points)
    return white, np.full(_SOBOL_POINTS, 1 / _SOBOL_POINTS)


def blurred(function: Callable[[Floats], Floats], eta: Floats, sd: Floats) -> Floats:
    """The mean of `function(eta + sd * z)` over a standard normal z."""
    (nodes,), weights = normal_nodes(1)
    total: Floats = weights[0] * function(eta + nodes[0] * sd)
    for node, weight in zip(nodes[1:], weights[1:], strict=True):
        total += weight * function(eta + node * sd)
    return total
