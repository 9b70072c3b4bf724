"""Beliefs about probabilities as a log prior, for many chains at once."""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats
from logitree.model.beliefs import Statements
from logitree.model.rules.base import Context
from logitree.model.unknown_groups import UnknownEffects, by_root_parameters


class BeliefDensity:
    """The rule sees each chain's copy of the beliefs' rows as further rows."""

    def __init__(self, statements: Statements) -> None:
        self.statements = statements
        structure = statements.structure
        rows = statements.rows
        self.unknown = structure.context(rows, np.zeros(structure.size)).unknown

    def _context(self, params: Floats) -> Context:
        chains = params.shape[1]
        available = self.statements.rows.available
        unknown = []
        for effects in self.unknown:
            loadings = [UnknownEffects.of(effects.parts, each).loadings for each in params.T]
            parts = [(term, np.tile(z, chains)) for term, z in effects.parts]
            unknown.append(UnknownEffects(effects.predictors, np.concatenate(loadings, 2), parts))
        return Context(None if available is None else np.tile(available, chains), tuple(unknown))

    def at(self, params: Floats, total: Floats | None) -> Floats:
        """The gradient by a model's `params`. The log density is added to any `total`."""
        statements = self.statements
        structure = statements.structure
        rows = statements.rows
        shape = (params.shape[1], len(rows.x))
        # One chain that has overflowed must not stop the linear algebra of the others.
        params = np.nan_to_num(params).clip(-1e100, 1e100)
        eta = structure.eta(rows, params).reshape(len(structure.predictors), -1)
        context = self._context(params)
        logs, log_slopes = structure.rule.logs_and_slopes(eta, context)  # type: ignore[attr-defined]
        predicted = np.exp(logs).reshape(-1, *shape)
        implied = statements.averaged(predicted).T
        if total is not None:
            total += [statements.log_prior(each)[0] for each in implied]
        pulls = statements.log_prior(implied)[1]
        by_log = predicted * np.einsum("cs,sk,sn->kcn", pulls, statements.masks, statements.shares)
        slopes = [(slope.reshape(by_log.shape) * by_log).sum(axis=0) for slope in log_slopes]
        start = len(structure.predictors)
        gradient = structure.gradient(rows, params[:, 0], slopes[:start]).T
        by_entry = [slope.reshape(1, -1) for slope in slopes[start:]]
        for places, by_root in by_root_parameters(context.unknown, by_entry):
            gradient[places] += by_root.reshape(-1, *shape).sum(axis=2)
        return gradient
