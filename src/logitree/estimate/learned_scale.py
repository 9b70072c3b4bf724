"""A normal prior on the slopes whose scale is learned from the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitree.estimate.glm import fit_glm
from logitree.estimate.joint import fit_jointly
from logitree.estimate.pooling import SHARED_SLOPES
from logitree.estimate.result import Estimate
from logitree.model.pooling import SHARED_SCALE_PRIOR, Pooling, ScalePrior
from logitree.model.priors import CoefPrior
from logitree.model.problem import Problem

# The shape of the gamma prior that draws each stage's scale towards the common one.
_SHAPE = 4.0


def learn_scale(
    problems: Sequence[Problem], prior: ScalePrior = SHARED_SCALE_PRIOR
) -> tuple[float, Estimate]:
    """The standardised slopes' scale that best suits all the problems; and the first one's fit.

    It is pooling in which no slope is in more than one stage, so that only their scale is shared.
    """
    slopes = np.arange(1, problems[0].x.width)
    count = len(slopes) * len(problems)
    pooling = Pooling(
        columns=np.tile(slopes, len(problems)),
        places=np.kron(np.eye(len(problems), dtype=np.intp), slopes[:, None] + 1) - 1,
        spread=np.concatenate([problem.measured[0].spread[1:] for problem in problems]),
        scale=np.zeros(count),
        learned={},
        shared=CoefPrior.flat(count),
        learn_shared=np.ones(count, dtype=bool),
        shared_scale_prior=prior,
    )
    fitted = fit_jointly(problems, pooling=pooling, tolerance=1e-6, rough=True)
    return fitted.scales[SHARED_SLOPES][0], fitted.stages[0]


def member_scale_prior(around: float) -> ScalePrior:
    """That of one stage's scale, whose mode is the common one."""
    return ScalePrior(around, around / (_SHAPE - 1), _SHAPE)


def with_normal_slopes(prior: CoefPrior, scale: float) -> CoefPrior:
    is_slope = np.arange(len(prior.mean)) > 0
    return replace(
        prior,
        scale=np.where(is_slope, scale, prior.scale),
        df=np.where(is_slope, math.inf, prior.df),
    )


def fit_with_learned_scale(problem: Problem, around: float) -> Estimate:
    scale, warm = learn_scale([problem], member_scale_prior(around))
    prior = with_normal_slopes(problem.prior, scale)
    return fit_glm(problem.with_prior(prior), "numpy", warm, 1e-10)
