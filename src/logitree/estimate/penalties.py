"""Priors, as penalties for the solver."""

from __future__ import annotations

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.model.account import CoefPrior

# The maps below are close to the identity, which pays off only when they are large.
_SPARSE_FROM = 100


class StudentPenalty:
    """Independent t priors on `target @ coef`, by the approximate EM of Gelman et al. (2008).

    Each t is a normal whose variance is revised after every step. arm revises the
    intercept's from the intercept itself, though the prior applies at the column
    means; so the revision looks at `watched @ coef`.
    """

    def __init__(
        self, prior: CoefPrior, target: Floats, watched: Floats, first_scale: Floats | None = None
    ) -> None:
        proper = np.isfinite(prior.scale)
        self.mean, self.variance = prior.mean[proper], prior.scale[proper] ** 2
        df = prior.df[proper]
        # The share of each revised variance that comes from the data: none for a normal prior.
        self.share = 1 / (1 + df)
        self.floor = (1 - self.share) * self.variance
        if first_scale is not None:
            self.variance = first_scale[proper] ** 2
        self.target: Floats | sp.csr_array = target[proper]
        self.watched: Floats | sp.csr_array = watched[proper]
        if target.shape[1] >= _SPARSE_FROM and np.count_nonzero(target) < target.size / 20:
            self.target, self.watched = sp.csr_array(self.target), sp.csr_array(self.watched)

    def value(self, coef: Floats) -> float:
        return float(((self.target @ coef - self.mean) ** 2 / self.variance).sum())

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        weighted = self.target.T * (1 / self.variance)
        precision = weighted @ self.target
        pull = weighted @ (self.mean - self.target @ coef)
        return pull, precision if isinstance(precision, np.ndarray) else precision.toarray()

    def update(self, coef: Floats, factor: Floats) -> None:
        spread = self.watched @ factor
        squares = (self.watched @ coef - self.mean) ** 2 + np.einsum("ij,ij->i", spread, spread)
        self.variance = self.floor + self.share * squares
