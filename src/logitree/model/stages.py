"""How one stage turns its linear predictors into probabilities of its branches.

`eta` has a row for each of the stage's predictors; rows of data run along its last axis.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.spec.link import ProbabilityLink


@dataclass(frozen=True)
class BinaryStage:
    """One predictor, for the probability of the first branch."""

    name: str
    branches: tuple[tuple[int, ...], ...]
    link: ProbabilityLink

    def log_branches(self, eta: Floats) -> Floats:
        """Branches by rows."""
        return np.stack(self.link.log_tails(eta[0]))

    def log_slopes(self, eta: Floats) -> Floats:
        """Derivatives of `log_branches`: branches by predictors by rows."""
        # Past this, rounding swamps a difference of two logs that are both huge.
        slopes = np.exp(np.minimum(self.link.log_pdf(eta[0]) - self.log_branches(eta), 50.0))
        slopes[1] *= -1
        return slopes[:, None]


@dataclass(frozen=True)
class CumulativeStage:
    """P(branch <= k) = F(cutpoint k - score), as in `MASS::polr`.

    The first predictor is the score minus the first cutpoint. The others are the
    logs of the gaps between cutpoints, which keeps any draw of them in order.
    """

    name: str
    branches: tuple[tuple[int, ...], ...]
    link: ProbabilityLink

    def _bounds(self, eta: Floats) -> Floats:
        return np.cumsum(np.concatenate([-eta[:1], np.exp(eta[1:])]), axis=0)

    def log_branches(self, eta: Floats) -> Floats:
        bounds = self._bounds(eta)
        below, above = self.link.log_tails(bounds)
        # Subtract within whichever tail is the smaller, where no digits cancel.
        low = bounds[1:] < 0
        larger = np.where(low, below[1:], above[:-1])
        smaller = np.where(low, below[:-1], above[1:])
        inner = larger + np.log(np.maximum(-np.expm1(smaller - larger), 1e-300))
        return np.concatenate([below[:1], inner, above[-1:]])

    def log_slopes(self, eta: Floats) -> Floats:
        log_density, log_branches = self.link.log_pdf(self._bounds(eta)), self.log_branches(eta)
        cuts = np.arange(len(eta))
        by_bound = np.zeros((len(eta) + 1, *eta.shape))
        by_bound[cuts, cuts] = np.exp(np.minimum(log_density - log_branches[:-1], 50.0))
        by_bound[cuts + 1, cuts] = -np.exp(np.minimum(log_density - log_branches[1:], 50.0))
        # Each predictor moves its own bound and all the later ones.
        slopes: Floats = np.cumsum(by_bound[:, ::-1], axis=1)[:, ::-1]
        slopes *= np.concatenate([-np.ones_like(eta[:1]), np.exp(eta[1:])])
        return slopes


@dataclass(frozen=True)
class SoftmaxStage:
    """The multinomial logit: a predictor for each branch after the first."""

    name: str
    branches: tuple[tuple[int, ...], ...]

    def log_branches(self, eta: Floats) -> Floats:
        return special.log_softmax(np.concatenate([np.zeros_like(eta[:1]), eta]), axis=0)

    def log_slopes(self, eta: Floats) -> Floats:
        own = np.eye(len(eta) + 1)[:, 1:, None]
        return own - np.exp(self.log_branches(eta)[1:])


AnyStage = BinaryStage | CumulativeStage | SoftmaxStage
