"""Pooled slopes as free parameters and penalties, and the doubt about their learned scales."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import helmert

from logitree.arrays import Floats, Ints
from logitree.estimate.objective import Penalty
from logitree.estimate.penalties import StudentByEM
from logitree.inference.scale_doubt import Reweighing, ScaleDoubt, widening_root
from logitree.model.pooling import DEVIATION_SCALE_PRIOR, Pooling, ScalePrior

SHARED_SLOPES = "shared slopes"
# How often penalties may revise their scales between two passes over the data.
REFINEMENTS = 10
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
        given, learned = scale_penalties(self.pooling, self.shared, self.deviations, self.owners)
        return [*stated_prior(self.pooling, self.shared, self.matrix.shape[1]), *given], learned


def stated_prior(pooling: Pooling, shared: Ints, size: int) -> list[StudentByEM]:
    """That of any shared slopes whose scale is not learned. They are `shared` among so many."""
    stated = np.flatnonzero(~pooling.learn_shared)
    if not len(stated):
        return []
    target = 1.0 * (shared[stated, None] == np.arange(size))
    return [StudentByEM(pooling.shared.take(stated), target, target)]


def scale_penalties(
    pooling: Pooling, shared: Ints, deviations: Ints, owners: Ints, *, sum_to_zero: bool = False
) -> tuple[list[ScalePenalty], dict[str, ScalePenalty]]:
    """The normal priors whose scales are given, and by name those whose scales are learned.

    The places are as in `PooledMap`. Deviations that `sum_to_zero` are one too many for each slope.
    """
    scale = pooling.scale[owners]
    is_given = np.isfinite(scale)
    given = [ScalePenalty(deviations[is_given], scale[is_given])] if is_given.any() else []
    learned = {
        name: ScalePenalty.learned(
            deviations[np.isin(owners, slopes)], DEVIATION_SCALE_PRIOR, sum_to_zero * len(slopes)
        )
        for name, slopes in pooling.learned.items()
    }
    if pooling.learn_shared.any():
        averages = shared[pooling.learn_shared]
        learned[SHARED_SLOPES] = ScalePenalty.learned(averages, pooling.shared_scale_prior)
    return given, learned


class ScalePenalty(Penalty):
    """Normal priors of one `scale` on the parameters `at`: fixed or, given its `prior`, learned.

    The learned scale maximises the Laplace marginal likelihood times its gamma prior. The
    parameters may be bound by some `constraints`.
    """

    def __init__(
        self, at: Ints, scale: Floats | float, prior: ScalePrior | None = None, constraints: int = 0
    ) -> None:
        self.at = at
        self.scale = scale
        self.prior = prior
        self.count = len(at) - constraints
        # How many of the parameters the data determine, in effect.
        self.determined = float(self.count)

    @classmethod
    def learned(cls, at: Ints, prior: ScalePrior, constraints: int = 0) -> ScalePenalty:
        return cls(at, prior.start, prior, constraints)

    def value(self, coef: Floats) -> float:
        return float(((coef[self.at] / self.scale) ** 2).sum())

    def precisions(self, size: int) -> Floats:
        precisions = np.zeros(size)
        precisions[self.at] = 1 / self.scale**2
        return precisions

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        precisions = self.precisions(len(coef))
        return -precisions * coef, np.diag(precisions)

    def update(self, coef: Floats, factor: Floats) -> None:
        if self.prior is not None:
            rows = factor[self.at]
            self.revise(coef, np.vecdot(rows, rows))

    def revise(self, coef: Floats, variances: Floats) -> None:
        assert self.prior is not None
        self.determined = max(self.count - float(variances.sum() / self.scale**2), 0.0)
        self.scale = next_scale(self.scale, self.value(coef), self.determined, self.prior)

    def doubt(self, coef: Floats, covariance: Floats) -> tuple[ScaleDoubt, Reweighing, float]:
        """Given its parameters' covariance: the scale's posterior, its effect, and its error."""
        assert self.prior is not None
        scale = float(self.scale)
        scales = scale * np.exp(_GRID / math.sqrt(1.5 + 2 * self.determined**2 / self.count))
        extra = 1 / scales**2 - 1 / scale**2
        reweighing = Reweighing(coef[self.at], covariance, extra)
        logs = reweighing.log_evidence()
        logs += (self.prior.shape - self.count) * np.log(scales) - scales / self.prior.scale
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        error = math.sqrt(weights @ (scales - weights @ scales) ** 2)
        return ScaleDoubt(self.at, coef[self.at], extra, weights), reweighing, error


def next_scale(scale: Any, squares: Any, determined: Any, prior: ScalePrior) -> Any:
    """A step to MacKay's (1992) fixed point, with the prior's own terms added; or a batch of them.

    `squares` sums the squared parameters, in units of the `scale`.
    """
    return scale * np.sqrt((squares + prior.shape - 1) / (determined + scale / prior.scale))


def widen_for_scales(
    coef: Floats, factor: Floats, learned: list[ScalePenalty]
) -> tuple[Floats, list[float]]:
    """A factor of the second moment about `coef` over the scales' posterior, and their errors."""
    found = [penalty.doubt(coef, factor[penalty.at] @ factor[penalty.at].T) for penalty in learned]
    root = widening_root(factor, ((doubt, reweighing) for doubt, reweighing, _ in found))
    return factor @ root, [error for _, _, error in found]
