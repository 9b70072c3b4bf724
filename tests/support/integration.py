"""Posterior quantiles by sums over a grid, and the test that some draws have them."""

import numpy as np

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def axis(centre, width, reach, points):
    """Nodes that thin out in the tails, as far as `reach` widths, and the logs of their weights."""
    steps = np.linspace(-1, 1, points) * np.arcsinh(reach)
    return centre + width * np.sinh(steps), np.log(np.cosh(steps))


def quantiles(values, log_weights):
    """Equal values count as one node, half of which lies below them."""
    values, log_weights = np.broadcast_arrays(values, log_weights)
    distinct, places = np.unique(values, return_inverse=True)
    weights = np.bincount(places.ravel(), np.exp(log_weights - log_weights.max()).ravel())
    return np.interp(LEVELS, (weights.cumsum() - weights / 2) / weights.sum(), distinct)


def assert_quantiles(draws, expected):
    """The share of the draws below each is within four Monte Carlo errors of its level.

    `draws` are in the order of 16 independent chains, whose spread gives those errors.
    """
    by_chain = (np.reshape(np.asarray(draws), (16, -1, 1)) < expected).mean(axis=1)
    least = np.sqrt(LEVELS * (1 - LEVELS) / np.size(draws))
    errors = np.maximum(by_chain.std(axis=0, ddof=1) / 4, least)
    assert errors.max() < 0.01
    assert (np.abs(by_chain.mean(axis=0) - LEVELS) < 4 * errors).all(), by_chain.mean(axis=0)
