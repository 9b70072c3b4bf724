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
from logitree.model.rules.base import Context
from logitree.model.structure import GroupTerm, Rows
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
    for _ in range(_SWEEPS):
        for chain in chains:
            check_cancelled()
            chain.step(eta, rng)
    predicted = np.full((len(model.rule.outputs), len(new.table)), np.nan)
    predicted[:, new.complete] = model.rule.predict(eta, Context(rows.available))
    return predicted


class _Chain:
    """Random-walk Metropolis steps for one term's effects, all its groups at once."""

    def __init__(self, observed: Observed, rows: Rows, term: GroupTerm, params: Floats) -> None:
        model = observed.model
        fitted = observed.new.complete
        position = model.structure.stage_of(term.predictor)
        slots = term.slots_of(rows)
        self.stage = model.rule.stages[position]
        self.predictor = term.predictor
        outcomes = observed.response.outcomes(fitted)
        self.y, share = model.rule.stage_outcomes(position, outcomes, Context(rows.available))
        self.weights = observed.frequencies[fitted] * share * (slots >= 0)
        self.slots: Ints = np.maximum(slots, 0)
        self.z = term.design(rows) * (slots >= 0)
        self.effects = params[term.effects]
        self.root = model.params[term.root]
        self.whitening = np.linalg.pinv(self.root, rcond=0.0)
        positions = term.effects.ravel()
        variances = model.uncertainty.variance(Parameters(params[positions], positions))
        # Steps have the effects' own correlations, and about the size that the data leave open.
        left_open = (
            variances.reshape(term.effects.shape)
            / np.maximum((self.root**2).sum(axis=1), 1e-300)[:, None]
        )
        self.sizes = np.sqrt(left_open.min(axis=0).clip(max=1)) * 2 / math.sqrt(len(self.root))

    def _log_posterior(self, eta: Floats, effects: Floats) -> Floats:
        by_row = self.weights * self.stage.expand(eta[None], self.y).log_likelihood
        prior = ((self.whitening @ effects) ** 2).sum(axis=0) / 2
        return np.asarray(np.bincount(self.slots, by_row, effects.shape[1]) - prior)

    def step(self, eta: Floats, rng: np.random.Generator) -> None:
        """Moves `eta` with the effects."""
        step = self.root @ rng.standard_normal(self.effects.shape) * self.sizes
        now = eta[self.predictor]
        shift = (step[:, self.slots] * self.z).sum(axis=0)
        gain = self._log_posterior(now + shift, self.effects + step) - self._log_posterior(
            now, self.effects
        )
        accepted = gain > -rng.standard_exponential(len(gain))
        self.effects = self.effects + step * accepted
        now += shift * accepted[self.slots]
