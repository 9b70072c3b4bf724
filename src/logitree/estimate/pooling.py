"""Slopes that stages share: each is their average plus a deviation, on one standardised scale."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import helmert

from logitree.arrays import Bools, Floats, Ints
from logitree.estimate.linear import inverse_factor
from logitree.model.account import CoefPrior

# Each estimated scale has the prior gamma(shape 2, this scale), which is zero at zero
# (Chung, Rabe-Hesketh, Dorie, Gelman and Liu, 2013).
DEVIATION_PRIOR_SCALE = 0.5
SHARED_PRIOR_SCALE = 2.5
_GRID = np.linspace(-3, 3, 7)


@dataclass(frozen=True)
class Pooling:
    """The pooled slopes. `places` (slopes by stages) holds each one's column, or -1.

    A `scale` of 0 pools completely, and NaN is estimated. `shared` is the shared
    slopes' prior, per `spread`; `estimate_shared` marks those whose scale is learned.
    """

    places: Ints
    spread: Floats
    scale: Floats
    shared: CoefPrior
    estimate_shared: Bools


@dataclass(frozen=True)
class PooledMap:
    """Stacked stage parameters = `matrix` @ free parameters.

    `shared` are the free parameters that are shared slopes, and `deviations` those
    that are deviations, of the slopes `owners`.
    """

    matrix: Floats
    shared: Ints
    deviations: Ints
    owners: Ints

    @classmethod
    def of(cls, pooling: Pooling, starts: list[int]) -> PooledMap:
        stacked = [(own + starts[:-1])[own >= 0] for own in pooling.places]
        kept = np.setdiff1d(np.arange(starts[-1]), np.concatenate(stacked))
        blocks, owners = [], []
        for slope, rows in enumerate(stacked):
            # Deviations that sum to zero leave the shared slope identified at any scale.
            contrasts = helmert(len(rows)).T[:, : len(rows) * bool(pooling.scale[slope])]
            block = np.zeros((starts[-1], 1 + contrasts.shape[1]))
            block[rows] = np.column_stack([np.ones(len(rows)), contrasts]) / pooling.spread[slope]
            blocks.append(block)
            owners += [slope] * contrasts.shape[1]
        matrix = np.hstack(
            [np.eye(starts[-1])[:, kept], *(b[:, :1] for b in blocks), *(b[:, 1:] for b in blocks)]
        )
        first = len(kept) + len(blocks)
        return cls(
            matrix,
            np.arange(len(kept), first),
            np.arange(first, matrix.shape[1]),
            np.array(owners, int),
        )


class ScalePenalty:
    """Normal priors of one `scale` on some parameters: fixed or, given its `prior_scale`, learned.

    The learned scale maximises the Laplace marginal likelihood times its gamma prior.
    """

    def __init__(
        self, at: Ints, scale: Floats | float, prior_scale: float | None = None, shape: float = 2.0
    ) -> None:
        self.shape = shape
        self.at, self.scale, self.prior_scale = at, scale, prior_scale
        self.determined = float(len(at))

    def value(self, coef: Floats) -> float:
        return float(((coef[self.at] / self.scale) ** 2).sum())

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        precision = np.zeros(len(coef))
        precision[self.at] = 1 / self.scale**2
        return -precision * coef, np.diag(precision)

    def update(self, coef: Floats, factor: Floats) -> None:
        """MacKay's (1992) fixed point, with the prior's own terms added."""
        if self.prior_scale is None:
            return
        size = float(((coef[self.at] / self.scale) ** 2).sum())
        self.determined = max(
            len(self.at) - float(((factor[self.at] / self.scale) ** 2).sum()), 0.0
        )
        self.scale = self.scale * np.sqrt(
            (size + self.shape - 1) / (self.determined + self.scale / self.prior_scale)
        )

    def log_density(self, scale: float) -> float:
        """Of the log of the scale, with the normal priors' normalising constants."""
        assert self.prior_scale is not None
        return (self.shape - len(self.at)) * math.log(scale) - scale / self.prior_scale


def widen_for_scales(
    coef: Floats, precision: Floats, learned: list[ScalePenalty]
) -> tuple[Floats, list[float]]:
    """The second moment about `coef` over the scales' posterior, and each scale's own error.

    The likelihood is taken as quadratic, so that each point of the grid costs one
    factorisation and no pass over the data.
    """
    widths = [1 / math.sqrt(1.5 + 2 * own.determined**2 / len(own.at)) for own in learned]
    logs, moments, points = [], [], []
    for offsets in product(_GRID, repeat=len(learned)):
        scales = [
            float(own.scale) * math.exp(o * w)
            for own, o, w in zip(learned, offsets, widths, strict=True)
        ]
        extra = np.zeros(len(coef))
        for own, scale in zip(learned, scales, strict=True):
            extra[own.at] = 1 / scale**2 - 1 / own.scale**2
        factor = inverse_factor(precision + np.diag(extra))
        if factor is None:
            continue
        whitened = (extra * coef) @ factor
        fit = (whitened @ whitened - extra @ coef**2) / 2 + np.log(factor.diagonal()).sum()
        logs.append(
            fit + sum(own.log_density(scale) for own, scale in zip(learned, scales, strict=True))
        )
        points.append(scales)
        moments.append(np.column_stack([factor, factor @ whitened]))
    weights = np.exp(np.array(logs) - max(logs))
    weights /= weights.sum()
    moment = sum(weight * (own @ own.T) for weight, own in zip(weights, moments, strict=True))
    errors = np.sqrt(weights @ (np.array(points) - weights @ np.array(points)) ** 2)
    return np.linalg.cholesky(moment), errors.tolist()
