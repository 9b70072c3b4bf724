"""Pooled slopes as free parameters and penalties, and the doubt about their learned scales."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from logitree.arrays import Floats, Ints
from logitree.estimate.objective import Penalty
from logitree.estimate.penalties import StudentByEM
from logitree.linear import positive_definite
from logitree.model.pooling import DEVIATION_SCALE_PRIOR, Pooling, ScalePrior

SHARED_SLOPES = "shared slopes"
# A learned scale's logarithm is integrated over these multiples of its approximate error.
_GRID = np.linspace(-4, 4, 17)


@dataclass(frozen=True)
class PooledMap:
    """Stacked stage parameters = `matrix` @ free parameters.

    `shared` are the free parameters that are shared slopes, and `deviations` those
    that are deviations, of the slopes `owners`.
    """

    pooling: Pooling
    matrix: Floats
    shared: Ints
    deviations: Ints
    owners: Ints

    @classmethod
    def of(cls, pooling: Pooling, starts: list[int]) -> PooledMap:
        """`starts` are each stage's first parameter, and then the number of parameters."""
        slopes, stages = np.nonzero(pooling.places >= 0)
        rows = pooling.places[slopes, stages] + np.array(starts)[stages]
        kept = np.setdiff1d(np.arange(starts[-1]), rows)
        counts = (np.bincount(slopes) - 1) * (pooling.scale != 0)
        owners = np.repeat(np.arange(len(counts)), counts)
        shared = len(kept) + np.arange(len(counts))
        deviations = len(kept) + len(counts) + np.arange(len(owners))
        matrix = np.zeros((starts[-1], len(kept) + len(counts) + len(owners)))
        matrix[kept, np.arange(len(kept))] = 1
        matrix[rows, shared[slopes]] = 1 / pooling.spread[slopes]
        for slope in np.flatnonzero(counts):
            # Deviations that sum to zero leave the shared slope identified at any scale.
            block = np.ix_(rows[slopes == slope], deviations[owners == slope])
            matrix[block] = helmert(counts[slope] + 1).T / pooling.spread[slope]
        return cls(pooling, matrix, shared, deviations, owners)

    def penalties(self) -> tuple[list[Penalty], dict[str, ScalePenalty]]:
        """Those whose scales are given, and by name those whose scales are learned."""
        pooling = self.pooling
        fixed = list[Penalty]()
        if len(stated := np.flatnonzero(~pooling.learn_shared)):
            target = np.eye(self.matrix.shape[1])[self.shared[stated]]
            fixed.append(StudentByEM(pooling.shared.take(stated), target, target))
        scale = pooling.scale[self.owners]
        if (given := np.isfinite(scale)).any():
            fixed.append(ScalePenalty(self.deviations[given], scale[given]))
        learned = {
            name: ScalePenalty.learned(
                self.deviations[np.isin(self.owners, slopes)], DEVIATION_SCALE_PRIOR
            )
            for name, slopes in pooling.learned.items()
        }
        if pooling.learn_shared.any():
            averages = self.shared[pooling.learn_shared]
            learned[SHARED_SLOPES] = ScalePenalty.learned(averages, pooling.shared_scale_prior)
        return fixed, learned


class ScalePenalty(Penalty):
    """Normal priors of one `scale` on the parameters `at`: fixed or, given its `prior`, learned.

    The learned scale maximises the Laplace marginal likelihood times its gamma prior.
    """

    def __init__(self, at: Ints, scale: Floats | float, prior: ScalePrior | None = None) -> None:
        self.at = at
        self.scale = scale
        self.prior = prior
        # How many of the parameters the data determine, in effect.
        self.determined = float(len(at))

    @classmethod
    def learned(cls, at: Ints, prior: ScalePrior) -> ScalePenalty:
        return cls(at, prior.start, prior)

    def value(self, coef: Floats) -> float:
        return float(((coef[self.at] / self.scale) ** 2).sum())

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        precision = np.zeros(len(coef))
        precision[self.at] = 1 / self.scale**2
        return -precision * coef, np.diag(precision)

    def update(self, coef: Floats, factor: Floats) -> None:
        """MacKay's (1992) fixed point, with the prior's own terms added."""
        if self.prior is None:
            return
        left_open = float(((factor[self.at] / self.scale) ** 2).sum())
        self.determined = max(len(self.at) - left_open, 0.0)
        self.scale = self.scale * np.sqrt(
            (self.value(coef) + self.prior.shape - 1)
            / (self.determined + self.scale / self.prior.scale)
        )


def widen_for_scales(
    coef: Floats, factor: Floats, learned: list[ScalePenalty]
) -> tuple[Floats, list[float]]:
    """A factor of the second moment about `coef` over the scales' posterior, and their errors.

    The likelihood is taken as quadratic, so that no pass over the data is needed. Each scale
    varies in turn, with the others at their estimates.
    """
    # In the coordinates that `factor` whitens, where the covariance is the identity.
    moment = np.eye(factor.shape[1])
    errors = []
    for penalty in learned:
        assert penalty.prior is not None
        scale = float(penalty.scale)
        count = len(penalty.at)
        left, spreads, right = np.linalg.svd(factor[penalty.at], full_matrices=False)
        scales = scale * np.exp(_GRID / math.sqrt(1.5 + 2 * penalty.determined**2 / count))
        # The change in precision, and what it does along each of the parameters' own axes.
        extra = (1 / scales**2 - 1 / scale**2)[:, None]
        shrink = 1 / np.maximum(1 + extra * spreads**2, 1e-12)
        along = coef[penalty.at] @ left
        moves = -extra * spreads * along * shrink
        logs = (np.log(shrink) - extra * shrink * along**2).sum(axis=1) / 2
        logs += (penalty.prior.shape - count) * np.log(scales) - scales / penalty.prior.scale
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        change = np.diag(weights @ shrink - 1) + (moves.T * weights) @ moves
        moment += right.T @ change @ right
        errors.append(math.sqrt(weights @ (scales - weights @ scales) ** 2))
    return factor @ np.linalg.cholesky(positive_definite(moment)), errors
