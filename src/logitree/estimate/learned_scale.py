"""A normal prior on the slopes whose scale is learned from the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.estimate.glm import fit_glm
from logitree.estimate.joint import fit_jointly
from logitree.estimate.pooling import SHARED_SLOPES
from logitree.estimate.result import Estimate
from logitree.model.pooling import SHARED_SCALE_PRIOR, Pooling, ScalePrior
from logitree.model.posterior import Posterior
from logitree.model.priors import CoefPrior
from logitree.model.problem import Problem
from logitree.model.stage_rows import StagePlan

# The shape of the gamma prior that draws each stage's scale towards the common one.
_SHAPE = 4.0
_MOST_PILOT_PARAMETERS = 600
# A scale needs few digits, and no covariance.
_ROUGHLY: dict[str, Any] = {"tolerance": 1e-6, "rough": True}


def common_scale(posterior: Posterior) -> float:
    """The scale of the standardised slopes, around which each split's own is learned."""
    problems = list(map(posterior.problem, posterior.pilots))
    # With many slopes, each model can say enough about the scale alone.
    are_few = sum(problem.x.width for problem in problems) <= _MOST_PILOT_PARAMETERS
    squares = []
    for some in [problems] if are_few else [[problem] for problem in problems]:
        fitted = fit_jointly(some, pooling=_sharing_a_scale(some, SHARED_SCALE_PRIOR), **_ROUGHLY)
        squares.append(fitted.scales[SHARED_SLOPES][0] ** 2)
    return float(np.sqrt(np.mean(squares)))


def fit_member(posterior: Posterior, around: float, stage: tuple[StagePlan, str]) -> Estimate:
    """One split by itself: first its scale, and then its coefficients under that."""
    problem = posterior.problem(stage[0])
    pooling = _sharing_a_scale([problem], member_scale_prior(around))
    learned = fit_jointly([problem], pooling=pooling, **_ROUGHLY)
    prior = with_normal_slopes(problem.prior, learned.scales[SHARED_SLOPES][0])
    return fit_glm(problem.with_prior(prior), "numpy", learned.stages[0], 1e-10)


def _sharing_a_scale(problems: Sequence[Problem], prior: ScalePrior) -> Pooling:
    """Pooling in which no slope is in more than one stage, so that only their scale is shared."""
    slopes = np.arange(1, problems[0].x.width)
    count = len(slopes) * len(problems)
    return Pooling(
        columns=np.tile(slopes, len(problems)),
        places=np.kron(np.eye(len(problems), dtype=np.intp), slopes[:, None] + 1) - 1,
        spread=np.concatenate([problem.measured[0].spread[1:] for problem in problems]),
        scale=np.zeros(count),
        learned={},
        shared=CoefPrior.flat(count),
        learn_shared=np.ones(count, dtype=bool),
        shared_scale_prior=prior,
    )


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
