"""The restrictions that remain distinct when a fit's splits overlap, as an ensemble's do.

However many the splits, a column's slopes in them are nearly sums of its K - 1 log-odds ratios. In
the other directions they vary so little that the errors of the normal approximation decide a test.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.errors import SpecError
from logitree.inference.estimand import Linear, rows_for
from logitree.inference.fitted import FittedModel
from logitree.inference.uncertainty import Test

# A sum of slopes counts if its error is this share of what it would be, were they independent.
_LEAST_SPREAD = 0.1


def overlapping_test(
    model: FittedModel, matrix: Floats, gaps: Floats, whiten: Callable[[Linear], Linear]
) -> Test:
    """That `matrix` @ coefficients, which is now `gaps` from its value, has that value."""
    sizes = np.maximum(np.linalg.norm(matrix * model.standard_errors, axis=1), 1e-300)
    restrictions = Linear(gaps / sizes, matrix / sizes[:, None])
    sums = _distinct_sums(model, matrix)
    whitened = whiten(restrictions.combined(sums.T))
    if len(whitened.value) > 1:
        whitened = _no_surer_than_usual(model, whitened)
    test = model.uncertainty.test(whitened)
    # The sums miss values that the splits cannot all have, such as one slope for every category.
    left_over = restrictions.value - sums @ (restrictions.value @ sums)
    return replace(test, statistic=max(test.statistic, float((left_over**2).max())))


def _distinct_sums(model: FittedModel, matrix: Floats) -> Floats:
    """Restrictions by sums: orthonormal weights, with one sum for each distinct restriction."""
    # One size for each split and one for each column, so that a contrast of columns keeps its rank.
    logs = np.log(model.standard_errors).reshape(len(model.rule.stages), -1)
    by_column = np.median(logs, axis=0)
    errors = np.exp(by_column + np.median(logs - by_column, axis=1, keepdims=True))
    standardised = matrix * errors.ravel()
    sizes = np.maximum(np.linalg.norm(standardised, axis=1, keepdims=True), 1e-300)
    by_split = (standardised / sizes).reshape(len(matrix), len(model.rule.stages), -1)
    by_split = by_split[..., by_split.any(axis=(0, 1))]
    moves = (by_split.mT @ _loadings(model)).reshape(len(matrix), -1)
    directions, spreads, _ = np.linalg.svd(moves, full_matrices=False)
    if matrix.any() and spreads[0] < _LEAST_SPREAD:
        raise SpecError(
            "These splits overlap so far that the data all but fix that sum of their "
            "coefficients, and it cannot be tested. Test a term, or one split's coefficients."
        )
    return np.asarray(directions[:, spreads >= _LEAST_SPREAD])


def _no_surer_than_usual(model: FittedModel, whitened: Linear) -> Linear:
    """Widens any direction that has less variance than the splits' overlap would usually give.

    The fit's own correlations come from the rows' scores, which miss a category that never
    occurs with a rare level.
    """
    count = len(model.rule.stages)
    by_split = whitened.gradient.reshape(len(whitened.value), count, -1)
    used = np.flatnonzero(by_split.any(axis=(0, 1)))
    places = (np.arange(count)[:, None] * by_split.shape[2] + used).ravel()
    covariances = np.zeros((count, len(used), len(used)))
    for moved, rows in rows_for(model.uncertainty.all_factors, places):
        # A factor that moves one of a split's coefficients moves them all.
        own = rows.reshape(-1, len(used), rows.shape[1])
        covariances[moved[:: len(used)] // len(used)] += own @ own.mT
    errors = model.standard_errors[places].reshape(count, -1, 1)
    values, vectors = np.linalg.eigh(covariances / errors / errors.mT)
    roots = errors * (vectors * np.sqrt(values.clip(0))[:, None]) @ vectors.mT
    by_normal = by_split[..., used].swapaxes(0, 1) @ roots
    moves = np.tensordot(by_normal, _loadings(model), (0, 0)).reshape(len(by_split), -1)
    variances, directions = np.linalg.eigh(moves @ moves.T)
    return whitened.combined((directions / np.sqrt(np.maximum(variances, 1))).T)


def _loadings(model: FittedModel) -> Floats:
    """Splits by categories: a factor of the slopes' correlations, if no predictor matters."""
    stages: Any = model.rule.stages
    holds = np.zeros((len(stages), 2, len(model.rule.categories)))
    for own, stage in zip(holds, stages, strict=True):
        for side, branch in zip(own, stage.branches, strict=True):
            side[list(branch)] = 1
    totals = np.ravel([stage.counts for stage in model.account.stages])
    counts = np.linalg.lstsq(holds.reshape(len(totals), -1), totals, rcond=None)[0]
    counts = np.maximum(counts, 1e-9 * counts.max())
    first, second = (holds * np.sqrt(counts) / (holds @ counts)[..., None]).swapaxes(0, 1)
    return np.asarray((first - second) / np.linalg.norm(first - second, axis=1, keepdims=True))
