"""How the doubt about a normal prior's learned scale widens a covariance.

The likelihood is taken as quadratic, so that no pass over the data is needed. Each scale
varies in turn, with the others at their estimates.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.linear import positive_definite


@dataclass(frozen=True, eq=False)
class ScaleDoubt:
    """A posterior for the prior precision of the parameters `at`, whose estimates are `values`.

    With probabilities `weights`, it is each of `extra` more than the precision that was used.
    """

    at: Ints
    values: Floats
    extra: Floats
    weights: Floats


class Reweighing:
    """What each `extra` prior precision does to some estimates, along their covariance's axes."""

    def __init__(self, values: Floats, covariance: Floats, extra: Floats) -> None:
        variances, self.axes = np.linalg.eigh(covariance)
        self.along = values @ self.axes
        self.shrinkage = 1 / np.maximum(1 + np.outer(extra, np.maximum(variances, 0)), 1e-12)
        self.pull = extra[:, None] * self.shrinkage

    def log_evidence(self) -> Floats:
        """For each precision, leaving out the prior's own normalising constant."""
        return np.asarray((np.log(self.shrinkage) - self.pull * self.along**2).sum(axis=1) / 2)

    def widening(self, weights: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        """A and B, where A @ B.T adds to the second moment of some quantities about their estimate.

        Those have a row each of `covariances` with the parameters.
        """
        turned = covariances @ self.axes
        moves = self.pull * self.along
        return turned, (turned @ moves.T * weights) @ moves - turned * (weights @ self.pull)


def widening_root(factor: Floats, doubts: Iterable[tuple[ScaleDoubt, Reweighing]]) -> Floats:
    """L, where `factor` @ L is a factor of the second moment over the scales' posterior."""
    # In the coordinates that `factor` whitens, where the covariance is the identity.
    moment = np.eye(factor.shape[1])
    pairs = [reweighing.widening(doubt.weights, factor[doubt.at].T) for doubt, reweighing in doubts]
    if not pairs:
        return moment
    first, second = map(np.hstack, zip(*pairs, strict=True))
    moment += first @ second.T
    return np.asarray(np.linalg.cholesky(positive_definite(moment)))
