"""The priors of imputation's regressions, as normals whose variances each step revises."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.imputation.likelihoods import Likelihood
from logitree.model.priors import DEFAULT_PRIOR, revision_weights
from logitree.model.stages.inclusive import PRIOR_MEAN, PRIOR_SD
from logitree.spec.prior import DEFAULT_SCALE

# The variance that holds a parameter at zero: lambda has no slopes.
_FIXED = 1e-14
# A learned variance starts here, and is drawn to it as by half an observation.
_LEARNED_VARIANCE = 0.1
_LEARNED_WEIGHT = 0.5
# Lambda's steps count this many times, since it multiplies whole linear predictors.
_LAMBDA_STEP_WEIGHT = 8.0


@dataclass
class Prior:
    """Cauchy priors on coefficients, and normal ones on group effects, in each chain.

    Attributes:
        stages: How many of the predictors have slopes.
        variances: Chains by predictors by design rows. If slopes are pooled, that of their mean.
        deviation: If slopes are pooled, the variance of the stages' about that mean.
        group_variances: By grouping, chains by predictors.
    """

    stages: int
    variances: Floats
    deviation: Floats | None
    group_variances: dict[str, Floats]

    @classmethod
    def start(cls, likelihood: Likelihood, shape: tuple[int, ...], groups: Sequence[str]) -> Prior:
        stages = likelihood.stages
        variances = np.full(shape, DEFAULT_SCALE**2)
        variances[:, :, 0] = DEFAULT_PRIOR.intercept_scale**2
        variances[:, stages:] = _FIXED
        variances[:, stages:, 0] = PRIOR_SD**2
        among_groups = np.full(shape[:2], 0.25 if likelihood.has_noise else 1.0)
        deviation = np.full(shape[0], _LEARNED_VARIANCE) if likelihood.pools_slopes else None
        return cls(stages, variances, deviation, {name: among_groups.copy() for name in groups})

    def take(self, chains: Ints) -> Prior:
        return replace(
            self,
            variances=self.variances[chains],
            deviation=None if self.deviation is None else self.deviation[chains],
            group_variances={name: each[chains] for name, each in self.group_variances.items()},
        )

    @property
    def step_weights(self) -> Floats:
        is_lambda = np.arange(self.variances.shape[1]) >= self.stages
        return np.where(is_lambda, _LAMBDA_STEP_WEIGHT, 1.0)[:, None]

    def add_to(self, information: Floats, coef: Floats) -> Floats:
        """Add the prior's precision to the data's, and return the gradient of its log."""
        diagonal = np.einsum("capap->cap", information)
        stiffness = 1 / self.variances
        gradient = -stiffness * coef
        if self.deviation is None:
            diagonal += stiffness
            gradient[:, self.stages :, 0] += PRIOR_MEAN / PRIOR_SD**2
            return gradient
        apart = 1 / self.deviation[:, None, None]
        together = (stiffness[:, :1, 1:] / self.stages - apart) / self.stages
        diagonal[..., 0] += stiffness[..., 0]
        diagonal[..., 1:] += apart
        np.einsum("capbp->cabp", information)[..., 1:] += together[:, None]
        slopes = coef[..., 1:]
        gradient[..., 1:] = -apart * slopes - together * slopes.sum(axis=1, keepdims=True)
        return gradient

    def revise(self, coef: Floats, factor: Floats) -> float:
        """Learn from the slopes and their covariance's factor; the greatest change of a scale."""
        slopes = coef[:, : self.stages, 1:]
        factor = factor[:, : self.stages, 1:]
        doubts = np.einsum("capk,capk->cap", factor, factor)
        change = 1.0
        if self.deviation is not None:
            means = slopes.mean(axis=1, keepdims=True)
            mean_doubts = (factor.mean(axis=1, keepdims=True) ** 2).sum(axis=3)
            unknown = (doubts - mean_doubts).sum(axis=(1, 2)) / self.deviation
            determined = (self.stages - 1) * slopes.shape[2] - unknown
            squares = ((slopes - means) ** 2).sum(axis=(1, 2))
            self.deviation, change = _learned(self.deviation, squares, determined, 1.0)
            slopes = means
            doubts = mean_doubts
        floor, share = revision_weights(DEFAULT_SCALE, DEFAULT_PRIOR.df)
        self.variances[:, : self.stages, 1:] = floor + share * (slopes**2 + doubts)
        return change

    def revise_groups(
        self, grouping: str, effects: Floats, doubts: Floats, noise: Floats
    ) -> tuple[Floats, float]:
        """Likewise from group effects. Also returns how many of them the data determine."""
        variances = self.group_variances[grouping]
        determined = (1 - doubts / variances[..., None]).sum(axis=2)
        squares = (effects**2).sum(axis=2)
        variances[:], change = _learned(variances, squares, determined, noise[:, None])
        return determined, change


def _learned(
    before: Floats, squares: Floats, determined: Floats, unit: Floats | float
) -> tuple[Floats, float]:
    """MacKay's update of a variance: the squares, over how many of them the data determine."""
    after = (squares + _LEARNED_WEIGHT * _LEARNED_VARIANCE * unit) / (
        np.maximum(determined, 0) + _LEARNED_WEIGHT
    )
    return after, float(np.exp(np.abs(np.log(after / before)).max()))
