"""Priors on predicted probabilities, as a penalty for the solver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from logitree.arrays import Floats
from logitree.model.record import Record, Rows
from logitree.model.rules import MeanRule


@dataclass(frozen=True)
class Statements:
    """Each is about the probability of the categories in its row of `masks`, averaged over
    `rows` with its `shares`. Its form is "sd", "logit_sd" or "n"."""

    rows: Rows
    shares: Floats
    masks: Floats
    probabilities: Floats
    forms: NDArray[Any]
    spreads: Floats

    def outputs(self, record: Record) -> tuple[Floats, Floats | float]:
        """Weights on what the rule predicts, and a constant, that give each probability."""
        if isinstance(record.rule, MeanRule):
            return self.masks[:, :1] - self.masks[:, 1:], self.masks[:, 1]
        return self.masks, 0.0

    def evaluate(self, record: Record, params: Floats) -> tuple[Floats, Floats]:
        """The probabilities that `params` imply, and their derivatives by the parameters."""
        masks, constant = self.outputs(record)
        eta, context = record.eta(self.rows, params), record.context(self.rows, params)
        values = (masks @ record.rule.predict(eta, context) * self.shares).sum(axis=1) + constant
        slopes = [masks @ own * self.shares for own in record.rule.slopes(eta, context)]
        return values, record.gradient(self.rows, slopes, params)

    def probability_sds(self) -> Floats:
        """Each spread, as a standard deviation of the probability."""
        variance = self.probabilities * (1 - self.probabilities)
        options = [self.spreads, self.spreads * variance, np.sqrt(variance / (self.spreads + 1))]
        return np.select([self.forms == form for form in ("sd", "logit_sd", "n")], options)


class BeliefPenalty:
    """`maps` lead from the free parameters to each stage's coefficients and then its roots."""

    def __init__(self, statements: Statements, record: Record, maps: list[Floats]) -> None:
        self.statements, self.record, self.map = statements, record, np.vstack(maps)
        self.places = np.concatenate(
            [
                part.ravel()
                for own in record.predictors
                for part in (own.params, *(v.root for v in own.varying))
            ]
        )
        self._known: dict[bytes, tuple[float, Floats, Floats]] = {}

    def value(self, coef: Floats) -> float:
        return self._at(coef)[0]

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        return self._at(coef)[1:]

    def update(self, coef: Floats, factor: Floats) -> None:
        """A belief has nothing to revise."""

    def _at(self, coef: Floats) -> tuple[float, Floats, Floats]:
        """The precision is Fisher's, which unlike the Hessian is never negative."""
        if (key := coef.tobytes()) in self._known:
            return self._known[key]
        own, params = self.statements, np.zeros(len(self.record.params))
        params[self.places] = self.map @ coef
        implied, gradient = own.evaluate(self.record, params)
        implied, gradient = np.clip(implied, 1e-15, 1 - 1e-16), gradient[:, self.places] @ self.map
        stated, on_logit, counted = own.probabilities, own.forms == "logit_sd", own.forms == "n"
        gaps = (
            np.where(on_logit, special.logit(stated) - special.logit(implied), stated - implied)
            / own.spreads
        )
        rates = np.where(on_logit, 1 / (implied * (1 - implied)), 1.0) / own.spreads
        # The cells of a belief sum to one, so these forms equal the plain ones, but cancel less.
        excess = implied / stated - 1
        values = np.where(counted, 2 * own.spreads * stated * (excess - np.log1p(excess)), gaps**2)
        pulls = np.where(counted, own.spreads * (stated - implied) / implied, gaps * rates)
        stiffness = np.where(counted, own.spreads / implied, rates**2)
        result = float(values.sum()), pulls @ gradient, (gradient.T * stiffness) @ gradient
        self._known = dict(list(self._known.items())[-1:]) | {key: result}
        return result
