"""What auxiliary columns, which the analysis leaves out, say about the gaps in its own.

An analysis is silent about them, yet values may be missing because of them. So where it can be,
a draw gets an `Adjustment`: a regression on every column, fitted to the rows in which the value was
seen. That holds whether an auxiliary column is a cause or an effect, and whatever its type.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from logitree.arrays import Floats, Ints
from logitree.imputation.filled import Filled
from logitree.imputation.likelihoods import Likelihood, Normal, ShiftedCategories
from logitree.imputation.models import ColumnModel, Memory
from logitree.imputation.regression import Draw, Equation

# Added to the variance of standardised columns, so that no linear model is exact.
_RIDGE = 1e-4
# The logarithm of a chance of zero, which can still be subtracted from itself.
_NEVER = -1e300
_ROWS_FOR_CURVES = 100


@dataclass(frozen=True)
class Adjustment:
    """A regression of what the analysis leaves unexplained, on `x` by rows, in those `seen`."""

    model: ColumnModel
    x: Floats
    seen: Ints

    @classmethod
    def of(cls, model: ColumnModel, filled: Filled, derived: Floats, seen: Ints) -> Adjustment:
        """On the model's predictors, and on some `derived` quantities by rows."""
        return cls(model, filled.design[0, model.predictors], seen).with_predictors(derived)

    def with_predictors(self, derived: Floats) -> Adjustment:
        return replace(self, x=np.vstack([self.x, standardised(derived, derived)]))

    def _draw(self, likelihood: Likelihood, memory: Memory) -> Draw:
        x = self.x.take(self.seen, axis=1)[None]
        groups = self.model.units.groups_of(self.seen)
        # The derived predictors can change between sweeps, and then the last mode is no start.
        part = f"adjustment by {len(self.x)}"
        return self.model.regress(part, likelihood, x, groups, memory)

    def _at(self, equation: Equation) -> Floats:
        return np.asarray(equation.at(self.x[None], self.model.units.groups)[0])

    def category_shifts(self, log_weights: Floats, states: Ints, memory: Memory) -> Equation:
        """A draw of what to add to the `log_weights` of each state but the first."""
        known = np.maximum(log_weights.take(self.seen, axis=1), _NEVER)
        return self._draw(ShiftedCategories(known, states[self.seen]), memory).equation

    def chances(self, log_weights: Floats, states: Ints, memory: Memory) -> Floats:
        """States by rows: those that the shifted `log_weights` give."""
        logs = np.maximum(log_weights, _NEVER)
        logs[1:] += self._at(self.category_shifts(log_weights, states, memory))
        return np.asarray(softmax(logs, axis=0))

    def curved(self, residuals: Floats, means: Floats, spreads: Floats) -> Adjustment:
        """With predictors that let a shift bend, and depend on a row's mean and spread.

        A cause of a count multiplies its mean, whereas a noisy copy of it adds to the mean.
        """
        if len(self.seen) < _ROWS_FOR_CURVES + 2 * len(self.x):
            return self
        seen = self.x[:, self.seen]
        index = np.linalg.lstsq(seen @ seen.T, seen @ residuals)[0] @ self.x
        spread = np.clip(spreads, *np.quantile(spreads[self.seen], [0.01, 0.99]))
        curves = [index**2]
        if np.ptp(spread):
            curves += [index * spread, index / spread, spread, 1 / spread]
        else:
            centred = means - means.mean()
            curves += [index * centred, centred**2]
        return self.with_predictors(np.array(curves))

    def shifts(self, residuals: Floats, memory: Memory) -> tuple[Floats, Floats, Floats]:
        """The seen rows' `residuals` as a fitted part and the rest; and each row's part, drawn."""
        unit = 2 * residuals.std() or 1.0
        drawn = self._draw(Normal(residuals / unit), memory)
        fitted = unit * self._at(drawn.centre)[0, self.seen]
        # What a regression leaves is smaller than the errors of new rows.
        count = len(self.seen)
        widening = np.sqrt(count / max(count - len(self.x), count / 2))
        return fitted, widening * (residuals - fitted), unit * self._at(drawn.equation)[0]


def normal_log_likelihood(
    others: Floats,
    fixed: Floats,
    moving: Floats,
    shifts: Floats,
    rows: Ints,
    rng: np.random.Generator,
) -> Floats:
    """Candidates by `rows`: the log-likelihood of the `others`, up to a constant in each row.

    They are normal, and linear in some `fixed` quantities and in some `moving` ones, which each
    candidate `shifts`.
    """
    x = np.vstack([moving, fixed])
    # The Bayesian bootstrap draws the regression's parameters.
    weights = rng.dirichlet(np.ones(x.shape[1]))
    ridge = np.eye(len(x)) * (_RIDGE + 0.1 / x.shape[1])
    weighted = x * weights
    coef = np.linalg.solve(weighted @ x.T + ridge, weighted @ others.T)
    residuals = others - coef.T @ x
    covariance = (residuals * weights) @ residuals.T * x.shape[1] / max(x.shape[1] - len(x), 1)
    slopes = coef[: len(moving)]
    pulls = np.linalg.solve(covariance + _RIDGE * np.eye(len(others)), slopes.T).T
    rates = np.tensordot(pulls @ slopes.T / -2, shifts, axes=1)
    rates += (pulls @ residuals.take(rows, axis=1))[:, None]
    return np.asarray(np.einsum("mcn,mcn->cn", shifts, rates))


def standardised(values: Floats, like: Floats) -> Floats:
    """Quantities, on the scale that gives those `like` them, by rows, a design's. NaN is zero."""
    is_known = np.isfinite(like).all(axis=0)
    # Indexing by the mask would transpose the memory, and make the sums ten times slower.
    known = np.ascontiguousarray(like if is_known.all() else like.compress(is_known, axis=1))
    # A constant, such as a cutpoint, must stay zero whatever its rounding.
    units = np.where(np.ptp(known, axis=1) > 0, 2 * known.std(axis=1), np.inf)
    centred: Floats = values - known.mean(axis=1, keepdims=True)
    centred /= units[:, None]
    centred[~np.isfinite(centred)] = 0
    return centred
