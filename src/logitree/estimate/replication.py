"""The estimate under each set of replicate weights.

All replicates start from the full sample's estimate and take quasi-Newton steps together. The few
that do not settle go to the solver one by one. With a flat prior, that gives each one's exact
maximum likelihood. Priors, pooling and beliefs are held as the normal that they amount to at the
full sample's estimate, so a replicate that ends far from there is fitted afresh.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats, Ints
from logitree.data.encoding import Encoding
from logitree.data.replicate_weights import ReplicateWeights
from logitree.data.table import Table
from logitree.errors import FitError, LogitreeWarning, listing
from logitree.estimate.objective import Likelihood, Point
from logitree.estimate.reweighted import ReweightedStage, reweighted_stages
from logitree.estimate.solver import bfgs_update, solve
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.linear import positive_definite, times
from logitree.model.stages.base import Expansion
from logitree.spec.spec import Spec

Fitter = Callable[[Spec, Table, Encoding], FittedModel]

# A replicate has settled when what is left of its way is this share of the way that it has come.
_SETTLED = 1e-5
_MOST_STEPS = 15
# A variance of this many times the full sample's means that a replicate has no estimate.
_UNDETERMINED = 1e6
# A replicate has ended far away if it is this many times as far as its score alone would take it.
_FAR = 3.0
# Priors with no more than this share of the precision are flat, but for rounding.
_NO_PRIOR = 1e-8
# In a fresh fit, a row that is left out keeps this share of its weight, and so its levels.
_TRACE = 1e-9
# The values in a batch's information matrices, or in its weights.
_BATCH_VALUES = 4_000_000


@dataclass(frozen=True)
class _Posteriors:
    """The replicates' log posteriors, over whitened changes to the estimate.

    The priors have the `precision`, and their `pull` at the estimate balances the full sample's.
    """

    stages: list[ReweightedStage]
    pull: Floats
    precision: Floats

    def expanded(self, expansions: list[Expansion], sets: Ints) -> tuple[Floats, Floats]:
        """At one point: the gradients, as if the priors were at the estimate, and curvatures."""
        pairs = list(zip(self.stages, expansions, strict=True))
        return (
            sum((stage.gradients_from(at, sets) for stage, at in pairs), self.pull),
            sum((stage.informations_from(at, sets) for stage, at in pairs), self.precision),
        )

    def gradients_at(self, changes: Floats, sets: Ints) -> Floats:
        priors = self.pull - changes @ self.precision
        return sum((stage.gradients_at(changes, sets) for stage in self.stages), priors)


def replicate_estimates(
    observed: Observed, weights: ReplicateWeights, factor: Floats, prior_share: Floats, fit: Fitter
) -> Floats:
    """Replicates by whitened coordinates: how far each moves the estimate."""
    count, rows = weights.ratios.shape
    size = factor.shape[1]
    stages = list(reweighted_stages(observed, weights.ratios, factor))
    at_estimate = [stage.at_estimate for stage in stages]
    full_sample = np.array([count])
    score = sum(stage.gradients_from(stage.at_estimate, full_sample)[0] for stage in stages)
    # In its tails a t prior curves the wrong way, which no normal does.
    shares, axes = np.linalg.eigh(prior_share)
    posteriors = _Posteriors(stages, -np.asarray(score), (axes * shares.clip(0)) @ axes.T)
    changes = np.empty((count, size))
    is_far = np.empty(count, dtype=bool)
    batch = max(_BATCH_VALUES // max(size**2, rows), 1)
    with np.errstate(all="ignore"):
        for start in range(0, count, batch):
            sets = np.arange(start, min(start + batch, count))
            gradients, curvatures = posteriors.expanded(at_estimate, sets)
            reach = _FAR * np.maximum(np.linalg.norm(gradients, axis=1), 1)
            changes[sets], settled = _together(posteriors, sets, gradients, curvatures)
            for position in sets[~settled]:
                changes[position] = _alone(posteriors, position)
            is_far[sets] = ~(np.linalg.norm(changes[sets], axis=1) <= reach)
    if np.abs(shares).max() > _NO_PRIOR:
        for position in np.flatnonzero(is_far):
            changes[position] = _afresh(observed, weights.ratios[position], factor, fit)
    if failed := np.flatnonzero(np.isnan(changes).any(axis=1)).tolist():
        raise FitError(
            "The model has no finite estimate under the replicate weights "
            f"{listing(weights.stated.columns[position] for position in failed)}: the rows that "
            "they keep lack some level or category, or are separated. Merge rare levels, drop "
            "terms, or use a prior."
        )
    return changes


def _together(
    posteriors: _Posteriors, sets: Ints, gradients: Floats, curvatures: Floats
) -> tuple[Floats, Bools]:
    """Each set's change, by BFGS from its own curvature at the estimate; and which settled."""
    inverses = np.linalg.inv(curvatures + np.eye(gradients.shape[1]) / _UNDETERMINED**2)
    steps = times(inverses, gradients)
    changes = steps.copy()
    settled = np.zeros(len(sets), dtype=bool)
    active = np.flatnonzero(np.abs(inverses).max(axis=(1, 2)) < _UNDETERMINED)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        latest = posteriors.gradients_at(changes[active], sets[active])
        inverses[active] = bfgs_update(inverses[active], steps[active], gradients[active] - latest)
        gradients[active] = latest
        before = np.linalg.norm(steps[active], axis=1)
        steps[active] = times(inverses[active], latest)
        changes[active] += steps[active]
        length = np.linalg.norm(steps[active], axis=1)
        # Steps that go on shrinking at this rate have about so much left to add.
        left = length**2 / np.maximum(before - length, 1e-300)
        come = np.linalg.norm(changes[active], axis=1)
        settled[active] = (left <= _SETTLED * come) | (length < 1e-10)
        active = active[~settled[active] & (length < before)]
    return changes, settled


def _alone(posteriors: _Posteriors, position: int) -> Floats | float:
    """One set's change, by controlled steps; NaN if it has no finite estimate."""
    start = np.zeros(len(posteriors.pull))
    solution = solve(_OneReplicate(posteriors, position), [], start, controlled=True)
    if solution is None or (solution.factor**2).sum() > _UNDETERMINED:
        return np.nan
    return solution.coef


def _afresh(observed: Observed, ratios: Floats, factor: Floats, fit: Fitter) -> Floats | float:
    """One replicate's change, by a whole fit under the true priors; NaN if that fails."""
    model = observed.model
    table = observed.new.table.copy()
    assert observed.factors is not None
    assert model.spec.sampling_weights is not None
    weights = observed.factors.copy()
    weights[observed.new.complete] *= np.maximum(ratios, _TRACE)
    table.put(model.spec.sampling_weights, pd.Series(weights, index=table.index))
    spec = replace(model.spec.without_design(), engine="numpy")
    try:
        with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
            moved = fit(spec, table, model.structure.encoding).params - model.params
    except FitError:
        return np.nan
    sizes = np.linalg.norm(factor, axis=1)
    return np.asarray(np.linalg.lstsq(factor / sizes[:, None], moved / sizes, rcond=None)[0])


@dataclass(frozen=True)
class _ReplicatePoint(Point):
    deviance: float
    gradient: Floats
    curvature: Floats

    def information(self) -> Floats:
        return positive_definite(self.curvature)


@dataclass(frozen=True)
class _OneReplicate(Likelihood):
    """One replicate's posterior, for the solver."""

    posteriors: _Posteriors
    position: int

    def at(self, coef: Floats) -> Point | None:
        posteriors = self.posteriors
        expansions = [stage.expand_at(coef) for stage in posteriors.stages]
        resistance = posteriors.precision @ coef
        log_density = float((posteriors.pull - resistance / 2) @ coef)
        for stage, expansion in zip(posteriors.stages, expansions, strict=True):
            log_density += stage.weights[self.position] @ expansion.log_likelihood
        if not np.isfinite(log_density):
            return None
        gradients, curvatures = posteriors.expanded(expansions, np.array([self.position]))
        return _ReplicatePoint(-2 * log_density, gradients[0] - resistance, curvatures[0])
