"""A quick look at whether the normal approximation suits a stage, and what to say if not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.separation import ONLY_ROUGH, separation_remarks
from logitree.estimate.setup import Setup
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.model.account import StageAccount

SUGGESTION = " sample() gives the exact posterior."
_FEW_GROUPS = 8
# A third derivative this large, in standard errors, moves a 95% limit by about as many of them.
_MOST_SKEW = 0.35
_DIRECTIONS = 3


def remarks_on(setup: Setup, coef: Floats, factor: Floats) -> tuple[str, ...]:
    """For these estimates of the problem's own columns, whose covariance has this factor."""
    problem = setup.problem
    family = problem.stage.family
    if found := separation_remarks(setup, coef, factor):
        return (found[0] + SUGGESTION,)
    if not problem.explains or problem.sandwich or (family and family.has_dispersion):
        return ()
    for term in problem.varying:
        if 1 < (count := np.count_nonzero(np.bincount(term.groups))) < _FEW_GROUPS:
            return (
                f"With {count} groups of {term.name!r}, how much they vary is poorly known, and "
                f"the normal approximation is rough.{SUGGESTION}",
            )
    if problem.varying or not _is_skewed(setup, coef, factor):
        return ()
    return (
        f"In {problem.where}, the data are so sparse that the posterior is skewed, and the "
        f"normal approximation is rough.{SUGGESTION}",
    )


def _is_skewed(setup: Setup, coef: Floats, factor: Floats) -> bool:
    """Along the least certain coefficients, with the others following.

    A row's third derivative is about its second at most. So if one standard error moves no
    predictor far, nothing is skewed, and most fits need look no further.
    """
    problem = setup.problem
    errors = np.sqrt(np.vecdot(factor, factor))
    sizes = errors * np.concatenate([setup.moments.spread[at] for at in problem.stage.columns])
    widest = np.argsort(-sizes)[:_DIRECTIONS]
    if not len(widest) or sizes[widest[0]] < _MOST_SKEW:
        return False
    likelihood = StageLikelihood(problem, problem.x)
    moves = [
        move
        for at in widest[sizes[widest] >= _MOST_SKEW]
        if np.abs(move := likelihood.eta(factor @ factor[at] / errors[at], problem.x)).max()
        > 2 * _MOST_SKEW
    ]
    if not moves:
        return False
    eta = likelihood.predictors(coef)

    def scores(at: Floats) -> Floats:
        return problem.stage.expand(at, problem.y, problem.offered).score

    with np.errstate(all="ignore"):
        twice = 2 * scores(eta)
        return any(
            abs(((scores(eta + move) + scores(eta - move) - twice) * move).sum(0) @ problem.weights)
            > _MOST_SKEW
            for move in moves
        )


def settled(stages: Sequence[StageAccount], *, can_sample: bool) -> tuple[StageAccount, ...]:
    """Each suggestion once; and none for a fit that cannot be sampled."""
    if not any(stage.remarks for stage in stages):
        return tuple(stages)
    said = set[str]()
    found = []
    for stage in stages:
        remarks = [r for r in stage.remarks if r not in said or not r.endswith(SUGGESTION)]
        said.update(remarks)
        if not can_sample:
            remarks = [
                remark.removesuffix(SUGGESTION)
                for remark in remarks
                if ONLY_ROUGH in remark or not remark.endswith(SUGGESTION)
            ]
        found.append(replace(stage, remarks=tuple(remarks)))
    return tuple(found)
