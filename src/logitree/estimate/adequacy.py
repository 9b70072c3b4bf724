"""A quick look at whether the normal approximation suits a stage, and what to say if not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.estimate.separation import ONLY_ROUGH, separation_remarks
from logitree.estimate.setup import Setup
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.linear import times
from logitree.model.account import StageAccount
from logitree.model.problem import BatchProblem, Problem

SUGGESTION = " sample() gives the exact posterior."
_FEW_GROUPS = 8
# A third derivative this large, in standard errors, moves a 95% limit by about as many of them.
_MOST_SKEW = 0.35
_FAR_MOVE = 2 * _MOST_SKEW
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
    return (skew_remark(problem.where),)


def skew_remark(where: str) -> str:
    return (
        f"In {where}, the data are so sparse that the posterior is skewed, and the "
        f"normal approximation is rough.{SUGGESTION}"
    )


def _is_skewed(setup: Setup, coef: Floats, factor: Floats) -> bool:
    """Along the least certain coefficients, with the others following."""
    problem = setup.problem
    spread = np.concatenate([setup.moments.spread[at] for at in problem.stage.columns])
    _, directions = _least_certain(spread, factor[None])
    if not len(directions):
        return False
    likelihood = StageLikelihood(problem, problem.x)
    moves = (likelihood.eta(direction, problem.x) for direction in directions)
    far = [move for move in moves if np.abs(move).max() > _FAR_MOVE]
    if not far:
        return False
    return bool((_skews(problem, likelihood.predictors(coef), far) > _MOST_SKEW).any())


def skewed_members(setup: Setup, eta: Floats, factor: Floats) -> Bools:
    """`_is_skewed` for each of a batch, whose linear predictors are `eta`."""
    problem = setup.problem
    assert isinstance(problem, BatchProblem)
    are_skewed = np.zeros(len(factor), dtype=bool)
    members, directions = _least_certain(setup.moments.spread, factor)
    if not len(members):
        return are_skewed
    moves = problem.x.times_each(directions) * (problem.weights[members] > 0)
    far = np.abs(moves).max(axis=1) > _FAR_MOVE
    if len(members := members[far]):
        (skews,) = _skews(problem.take(members), eta[None, members], [moves[None, far]])
        are_skewed[members[skews > _MOST_SKEW]] = True
    return are_skewed


def _least_certain(spread: Floats, factors: Floats) -> tuple[Ints, Floats]:
    """Moves of one standard error in a few doubtful coefficients, and the member that each is of.

    A row's third derivative is about its second at most. So if one standard error moves no
    predictor far, nothing is skewed, and most fits need look no further.
    """
    errors = np.sqrt(np.vecdot(factors, factors))
    sizes = errors * spread
    if not np.count_nonzero(are_wide := sizes >= _MOST_SKEW):
        return np.arange(0), sizes[:0]
    members, at = (are_wide & ((-sizes).argsort().argsort() < _DIRECTIONS)).nonzero()
    return members, times(factors[members], factors[members, at]) / errors[members, at, None]


def _skews(problem: Problem, eta: Floats, moves: list[Floats]) -> Floats:
    """The size of the log-likelihood's third derivative along each move, from differences."""

    def scores(at: Floats) -> Floats:
        return problem.stage.expand(at, problem.y, problem.offered).score

    with np.errstate(all="ignore"):
        twice = 2 * scores(eta)
        bends = ((scores(eta + move) + scores(eta - move) - twice) * move for move in moves)
        return np.abs([np.vecdot(bend.sum(axis=0), problem.weights) for bend in bends])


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
