"""A normal prior on the slopes whose scale is learned from the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitree.errors import ConvergenceError
from logitree.estimate.glm import fit_glm
from logitree.estimate.joint_stage import JointStage
from logitree.estimate.pooling import SHARED_PRIOR_SCALE, ScalePenalty
from logitree.estimate.problem import Estimate, GlmProblem
from logitree.estimate.solver import solve
from logitree.estimate.stacked import StackedLikelihood

# The shape of the gamma prior that draws each stage's scale towards the common one.
_SHAPE = 4.0


def learn_scale(
    problems: Sequence[GlmProblem], around: float | None = None
) -> tuple[float, Estimate]:
    """The standardised slopes' scale that best suits all the problems; and the first one's fit."""
    stages = [JointStage.of(own, np.arange(1, own.x.width), aided=False) for own in problems]
    units = np.concatenate([1 / stage.setup.moments.spread for stage in stages])
    likelihood = StackedLikelihood(
        [s.likelihood for s in stages], [s.size for s in stages], np.diag(units), False
    )
    slopes = np.flatnonzero(np.arange(len(units)) % stages[0].size)
    scale = (
        ScalePenalty(slopes, 1.0, SHARED_PRIOR_SCALE)
        if around is None
        else ScalePenalty(slopes, around, around / (_SHAPE - 1), _SHAPE)
    )
    penalties = [
        p for stage, own in zip(stages, likelihood.maps, strict=True) for p in stage.penalties(own)
    ]
    start = np.concatenate([stage.start(None) for stage in stages])
    solution = solve(
        likelihood, [*penalties, scale], start, controlled=True, tolerance=1e-6, refinements=10
    )
    if solution is None:
        raise ConvergenceError(
            f"Cannot learn a prior scale for {problems[0].where}. Give a prior=."
        )
    own, basis = likelihood.maps[0], stages[0].basis
    coef, factor = basis.to_original(own @ solution.coef), basis.to_original(own @ solution.factor)
    return float(scale.scale), Estimate(
        params=coef, factor=factor, account=stages[0].blank_account()
    )


def fit_with_learned_scale(problem: GlmProblem, around: float) -> Estimate:
    scale, warm = learn_scale([problem], around)
    is_slope = np.arange(problem.x.width) > 0
    prior = replace(
        problem.prior,
        scale=np.where(is_slope, scale, problem.prior.scale),
        df=np.where(is_slope, math.inf, problem.prior.df),
    )
    return fit_glm(replace(problem, prior=prior), "numpy", warm, 1e-10)
