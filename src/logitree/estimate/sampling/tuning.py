"""Warm-up: where the chains start, and the shape, size and number of their steps."""

from __future__ import annotations

import math

import numpy as np

from logitree.arrays import Floats
from logitree.errors import ConvergenceError
from logitree.estimate.sampling.coordinates import Coordinates
from logitree.estimate.sampling.hamiltonian import Chains, Metric, State

_ACCEPTANCE = 0.86
# Moves before the first window, in each window, and after the last.
_FIRST_MOVES = 10
_WINDOWS = (20, 30, 50, 80, 120, 200)
_LAST_MOVES = 15
# Warm-up ends with the first window that changes no scale by more than this factor.
_SETTLED = 1.35
_DIFFERENCE = 1e-4
_AT_ONCE = 16


def warmed_up(target: Coordinates, count: int, rng: np.random.Generator) -> Chains:
    metric = _curvature(target)
    chains = Chains(target, metric, _scattered(target, metric, count, rng), rng)
    _adapt_step(chains, _FIRST_MOVES)
    for moves in _WINDOWS:
        if _adapt_metric(chains, _adapt_step(chains, moves)) < _SETTLED:
            break
    _adapt_step(chains, _LAST_MOVES)
    return chains


def _curvature(target: Coordinates) -> Metric:
    """Laplace's approximation in these coordinates, from differences of the gradient."""
    size = target.whitened
    widths = target.widths[:size]

    def gradient(w: Floats) -> Floats:
        return target.at(w, np.zeros(w.shape[1]), precise=True)[1][:size]

    at_centre = gradient(target.centre)
    precision = np.empty((size, size))
    for start in range(0, size, _AT_ONCE):
        moved = np.arange(start, min(start + _AT_ONCE, size))
        w = target.centre.repeat(len(moved), axis=1)
        w[moved, np.arange(len(moved))] += _DIFFERENCE * widths[moved]
        precision[:, moved] = at_centre - gradient(w)
    precision = np.nan_to_num(precision * widths[:, None] / _DIFFERENCE)
    # Away from the mode a log scale's curvature can vanish, though its posterior is never wide.
    precision = (precision + precision.T) / 2 + np.diag(0.1 * ~target.is_plain[:size])
    values, vectors = np.linalg.eigh(precision)
    dense = widths[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-10))
    return Metric(dense, np.ones((target.size - size, 1)))


def _scattered(target: Coordinates, metric: Metric, count: int, rng: np.random.Generator) -> State:
    """Draws from that approximation, each pulled in until it is plausible."""
    peak = State.at(target, target.centre).height[0]
    moves = metric.times(rng.standard_normal((target.size, count)))
    for _ in range(60):
        state = State.at(target, target.centre + moves)
        is_plausible = state.height + 0 * state.gradient.sum(axis=0) > peak - 2 * target.size - 20
        if is_plausible.all():
            return state
        moves[:, ~is_plausible] /= 2
    raise ConvergenceError(
        "Cannot sample: the estimates lie on the edge of what the model allows. Use a link that "
        "keeps every mean possible, such as the logit or the log."
    )


def _adapt_step(chains: Chains, moves: int) -> list[tuple[Floats, Floats]]:
    """Returns the coordinates and the gradients that the chains pass through."""
    visited = []
    logs = []
    for move in range(moves):
        shortfall = _ACCEPTANCE - chains.warm()
        chains.step = min(chains.step * math.exp(-1.5 * shortfall / math.sqrt(1 + move)), 1.2)
        logs.append(math.log(chains.step))
        visited.append((chains.state.w, chains.state.gradient))
    chains.step = math.exp(float(np.mean(logs[moves // 2 :])))
    return visited


def _adapt_metric(chains: Chains, visited: list[tuple[Floats, Floats]]) -> float:
    """Give the draws and their gradients one covariance, and return the largest change of scale.

    For a normal posterior that whitens it exactly, from few draws (Seyboldt, Carlson and
    Carpenter's Fisher divergence). Otherwise the covariance that is left shows how far paths
    must go.
    """
    metric = chains.metric
    size = len(metric.dense)
    w, gradients = (np.hstack(part) for part in zip(*visited, strict=True))
    w -= w.mean(axis=1, keepdims=True)
    gradients -= gradients.mean(axis=1, keepdims=True)
    # The present metric counts as a few draws, which settles the directions that none explored.
    extra = 5 + size / 20

    def shrunk(squares: Floats, unit: Floats | float) -> Floats:
        return np.asarray((squares + extra * unit) / (w.shape[1] + extra))

    white = np.linalg.solve(metric.dense, w[:size])
    pulls = metric.dense.T @ gradients[:size]
    covariance = shrunk(white @ white.T, np.eye(size))
    precision = shrunk(pulls @ pulls.T, np.eye(size))
    if chains.target.density.is_bounded:
        # A wall narrows the posterior without showing in its gradients.
        precision = np.linalg.inv(covariance)
    lower = np.linalg.cholesky(precision)
    products, vectors = np.linalg.eigh(lower.T @ covariance @ lower)
    products = np.maximum(products, 1e-12)
    change = np.linalg.solve(lower.T, vectors * products**0.25)
    scales = metric.diagonal[:, 0]
    spread = shrunk(np.vecdot(w[size:], w[size:]) / scales**2, 1.0)
    stiffness = shrunk(np.vecdot(gradients[size:], gradients[size:]) * scales**2, 1.0)
    by_effect = (spread / stiffness) ** 0.25
    chains.metric = Metric(metric.dense @ change, metric.diagonal * by_effect[:, None])
    # Chance correlations inflate the widest direction, so the coordinates are taken one by one.
    widths = w[:size].var(axis=1) / (chains.metric.dense**2).sum(axis=1)
    typical = np.quantile(np.sqrt(spread * stiffness), 0.9) if len(scales) else 1.0
    chains.length = np.pi / 2 * math.sqrt(max(1.0, widths.max(), typical))
    changes = np.log(np.linalg.svd(change, compute_uv=False))
    # They inflate the largest change too, so it counts for less where the draws are few.
    return math.exp(np.abs(changes).max() / (1 + 4 * math.sqrt(size / w.shape[1])))
