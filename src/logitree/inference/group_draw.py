"""One draw of a multilevel fit's parameters, from nearer their exact posterior than the normal."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.inference.estimand import Parameters
from logitree.inference.observed import Observed
from logitree.inference.simulate import UnknownGroups
from logitree.inference.uncertainty import Uncertainty
from logitree.model.group_terms import GroupTerm
from logitree.model.rules.base import Context
from logitree.model.structure import Rows
from logitree.parallel import check_cancelled

_SWEEPS = 25


def predictions_at_a_draw(observed: Observed, rng: np.random.Generator) -> Floats:
    """Outputs by rows. Under a true model, the data are a fair draw given these.

    The draw starts from the normal approximation. That is poor for small groups, so each
    group's effects then take some Metropolis steps.
    """
    model = observed.model
    new = observed.new
    normal = replace(model, uncertainty=Uncertainty(factors=model.uncertainty.factors))
    params = normal.draw_params(1, rng)
    rows = new.encode(new.complete)
    for term in model.structure.groups:
        # A scale's own normal approximation reaches zero, so scales stay at their estimates.
        params[term.root] = model.params[term.root][..., None]
    eta = UnknownGroups(new, params, rng).eta(rows, rng)[:, 0]
    chains = [_Chain(observed, rows, term, params[:, 0]) for term in model.structure.groups]
    logliks = model.rule.log_likelihood(eta, chains[0].context, chains[0].outcomes)
    # A random walk takes as many more steps as it has more dimensions.
    for _ in range(_SWEEPS * min(max(len(chain.normals) for chain in chains), 8)):
        for chain in chains:
            check_cancelled()
            chain.step(eta, logliks, rng)
    predicted = np.full((len(model.rule.outputs), len(new.table)), np.nan)
    predicted[:, new.complete] = model.rule.predict(eta, Context(rows.available))
    return predicted


class _Chain:
    """Random-walk Metropolis steps for one term's effects, all its groups at once."""

    def __init__(self, observed: Observed, rows: Rows, term: GroupTerm, params: Floats) -> None:
        model = observed.model
        fitted = observed.new.complete
        slots = rows.slots(term)
        self.rule = model.rule
        self.context = Context(rows.available)
        self.predictors = term.predictors
        self.outcomes = observed.response.outcomes(fitted)
        self.weights = observed.frequencies[fitted]
        self.slots: Ints = np.maximum(slots, 0)
        self.z = rows.multipliers(term) * (slots >= 0)
        self.root = model.params[term.root]
        whitening = np.linalg.pinv(self.root, rcond=1e-12)
        self.normals = whitening @ params[term.effects]
        positions = term.effects.ravel()
        variances = model.uncertainty.variance(Parameters(params[positions], positions))
        # Steps have the effects' own correlations, and about the size that the data leave open.
        left_open = (
            variances.reshape(term.effects.shape)
            / np.maximum((self.root**2).sum(axis=1), 1e-300)[:, None]
        )
        self.sizes = np.sqrt(left_open.min(axis=0).clip(max=1)) * 2 / math.sqrt(len(self.normals))

    def step(self, eta: Floats, logliks: Floats, rng: np.random.Generator) -> None:
        """Moves `eta`, and the rows' log-likelihoods, with the effects."""
        step = rng.standard_normal(self.normals.shape) * self.sizes
        moved = eta.copy()
        for predictor, effect, z in zip(self.predictors, self.root @ step, self.z, strict=True):
            moved[predictor] += effect[self.slots] * z
        changes = self.rule.log_likelihood(moved, self.context, self.outcomes) - logliks
        gain = np.bincount(self.slots, self.weights * changes, len(self.sizes))
        gain -= (step * (self.normals + step / 2)).sum(axis=0)
        accepted = gain > -rng.standard_exponential(len(gain))
        self.normals = self.normals + step * accepted
        rows = accepted[self.slots]
        eta[:, rows] = moved[:, rows]
        logliks[rows] += changes[rows]
