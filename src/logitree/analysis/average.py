"""Posterior means of predictions, by quadrature over each row's linear predictors."""

from __future__ import annotations

from functools import cache

import numpy as np
from scipy import special

from logitree.analysis.rows import NewRows
from logitree.analysis.spread import Spread
from logitree.arrays import Floats
from logitree.errors import SpecError
from logitree.model.record import Record, Rows
from logitree.model.rules import MeanRule, TreeRule

_SOBOL_POINTS = 2_048


@cache
def normal_nodes(dimension: int) -> tuple[Floats, Floats]:
    """Fixed nodes (dimensions by nodes) and weights for a standard normal."""
    if dimension == 1:
        # Even spacing beats Gauss-Hermite when a wide prior makes the logistic look like a step.
        nodes = np.linspace(-7, 7, 81)
        weights = np.exp(-(nodes**2) / 2)
        return nodes[None], weights / weights.sum()
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(dimension, seed=0).random(_SOBOL_POINTS // 2)).T
    points = np.hstack([half, -half])
    # With their first three moments exact, the points are all but exact for a narrow spread.
    white = np.linalg.solve(np.linalg.cholesky(points @ points.T / _SOBOL_POINTS), points)
    return white, np.full(_SOBOL_POINTS, 1 / _SOBOL_POINTS)


def average_predictions(new: NewRows, width: int) -> Floats:
    record, spread = new.record, Spread(new.record)
    nodes = max(normal_nodes(len(group))[0].shape[1] for group in spread.groups)
    return new.fill(
        (width,), lambda rows: _average(record, spread, rows), max(spread.cost, nodes * 4)
    )


def _average(record: Record, spread: Spread, rows: Rows) -> Floats:
    rule, eta = record.rule, record.eta(rows)
    covariances = spread.covariances(rows)
    if isinstance(rule, MeanRule):
        return _average_mean(rule, eta, covariances[0][0])
    # Independent groups of stages are independent factors of every probability.
    result = np.ones((len(rule.categories), len(rows.x)))
    for group, covariance in zip(spread.groups, covariances, strict=True):
        nodes, weights = normal_nodes(len(group))
        values, vectors = np.linalg.eigh(covariance.transpose(2, 0, 1))
        # The symmetric root varies smoothly from row to row, and exists even when singular.
        root = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.transpose(0, 2, 1)
        varied = eta[group][:, None] + (root @ nodes).transpose(1, 2, 0)
        result *= _group_factor(rule, dict(zip(group.tolist(), varied, strict=True)), weights, rows)
    return result


def _group_factor(rule: TreeRule, eta: dict[int, Floats], weights: Floats, rows: Rows) -> Floats:
    """The mean, for each category, of the product of its branches among some stages."""
    available = None if rows.available is None else rows.available[:, None]
    paths: list[tuple[int, ...]] = [()] * len(rule.categories)
    logs: dict[tuple[int, ...], Floats | float] = {(): 0.0}
    for position, (stage, span) in enumerate(zip(rule.stages, rule.spans, strict=True)):
        if span.start not in eta:
            continue
        own = np.stack([eta[predictor] for predictor in range(span.start, span.stop)])
        reached = paths[stage.branches[0][0]]
        for number, log in enumerate(rule.log_branches(position, own, available)):
            path = (*reached, position, number)
            logs[path] = logs[reached] + log
            for category in stage.branches[number]:
                paths[category] = path
    means = {
        path: weights @ np.exp(logs[path]) if path else np.ones(len(rows.x)) for path in set(paths)
    }
    return np.stack([means[path] for path in paths])


def _average_mean(rule: MeanRule, eta: Floats, variance: Floats) -> Floats:
    link = rule.family.link.name
    if link == "log":
        return np.exp(eta + variance / 2)
    if link in ("inverse", "1/mu^2"):
        raise SpecError(
            f"Under the {link} link a prediction has no posterior mean, since the linear predictor "
            "may be zero. Use average=False, or fit with link='log'."
        )
    nodes, weights = normal_nodes(1)
    return (weights @ rule.predict(eta + nodes.T * np.sqrt(variance), None))[None]
