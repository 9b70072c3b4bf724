"""Fewer degrees of freedom for a predictor that varies only between clusters.

Its slope rests on the few clusters with extreme values, whose residuals the fit has shrunk. So its
sandwich variance is both too small and less stable than the design's degrees of freedom say. The
variance is left as other software has it, and the degrees of freedom allow for both faults.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from logitree.arrays import Floats, Ints
from logitree.inference.estimand import CovarianceFactor
from logitree.inference.observed import Observed
from logitree.inference.uncertainty import EstimatedVariance, Uncertainty

# With this many degrees of freedom, the correction no longer repays its cost in every interval.
_ENOUGH_DF = 50
# The tail at which the lowered degrees of freedom give the right critical value.
_MATCHED_AT = 0.975


def cluster_level_variances(
    observed: Observed, clusters: Ints, uncertainty: Uncertainty
) -> dict[str, EstimatedVariance]:
    """For each such slope, the part of the covariance that moves with it, and its own df."""
    if uncertainty.df >= _ENOUGH_DF:
        return {}
    structure = observed.model.structure
    rows = observed.new.complete
    _, firsts, places = np.unique(clusters[rows], return_index=True, return_inverse=True)
    constant = {
        position
        for position, variable in enumerate(observed.new.variables)
        if np.allclose(variable.values[rows], variable.values[rows[firsts][places]], 1e-12, 0)
    }
    terms = [
        position
        for position, term in enumerate(structure.encoding.terms)
        if term.variables and set(term.variables) <= constant
    ]
    if not terms:
        return {}
    by_cluster = observed.new.encode(rows[firsts]).x.to_array()
    weights = np.bincount(places, observed.weights[rows]).astype(np.float64)
    (factor,) = uncertainty.factors
    found = {}
    for predictor in structure.predictors:
        chosen = np.isin(structure.encoding.term_of_column[predictor.columns], terms)
        if not chosen.any():
            continue
        degrees = _degrees(by_cluster[:, predictor.columns[chosen]], weights)
        for position, df in zip(predictor.params[chosen], degrees, strict=True):
            direction = factor.matrix[position]
            if df < uncertainty.df and direction.any():
                moves = factor.matrix @ direction / np.linalg.norm(direction)
                part = CovarianceFactor(factor.params, moves[:, None])
                found[": ".join(structure.labels[position])] = EstimatedVariance((part,), float(df))
    return found


def _degrees(x: Floats, weights: Floats) -> Floats:
    """For each slope in a weighted regression of the clusters' means on an intercept and `x`."""
    count = len(x)
    roots = np.sqrt(weights / weights.sum())[:, None]
    centred = (x - x[0] - np.average(x - x[0], axis=0, weights=weights)) * roots
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    influence = np.linalg.pinv(centred, rcond=1e-8)
    leverage = (centred * influence.T).sum(axis=1) + roots[:, 0] ** 2
    # What each cluster adds to the true variance, and on average to the sandwich's.
    true = influence**2 + 1e-100
    estimated = true * np.maximum(1 - leverage, 1e-12)
    bias = estimated.sum(axis=1) / true.sum(axis=1) * count / (count - 1)
    satterthwaite = estimated.sum(axis=1) ** 2 / (estimated**2).sum(axis=1)
    df = np.minimum(satterthwaite, max(count - leverage.sum(), 1))
    critical = special.stdtrit(df, _MATCHED_AT) / np.sqrt(np.minimum(bias, 1))
    most = special.stdtrit(1, _MATCHED_AT)
    return np.asarray(special.stdtridf(_MATCHED_AT, np.minimum(critical, most)))
