"""A small ensemble's splits, with the scale that each one learns, fitted as batches."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.estimate.batch import BatchLikelihood
from logitree.estimate.glm import avoids_guards
from logitree.estimate.learned_scale import member_scale_prior, with_normal_slopes
from logitree.estimate.penalties import StudentByEM
from logitree.estimate.pooling import next_scale
from logitree.estimate.result import Estimate
from logitree.estimate.setup import BY_NUMPY, Setup
from logitree.estimate.solver import Solution, plain_step
from logitree.estimate.stage_batch import batches, measure
from logitree.model.pooling import ScalePrior
from logitree.model.posterior import Posterior
from logitree.model.stage_rows import StagePlan

# A member has settled once a step changes each of its priors' variances by less than this share.
_SETTLED = 1e-6
# Any member that has not by now is fitted alone.
_MOST_STEPS = 40


def learn_in_batches(posterior: Posterior, around: float) -> dict[str, Estimate]:
    """By name, the estimates of those splits that a batch can vouch for."""
    found: dict[str, Estimate] = {}
    scale_prior = member_scale_prior(around)
    for plans in batches(posterior, posterior.plans):
        problem = posterior.batch(plans)
        if problem.x.sparse is not None or not problem.counts.all():
            continue
        problem = replace(problem, prior=with_normal_slopes(problem.prior, scale_prior.start))
        with np.errstate(all="ignore"):
            setup, grams, are_plain = measure(problem)
            penalty = _LearnedSlopes(setup, scale_prior)
            likelihood = BatchLikelihood(problem, setup.centred, grams)
            found |= _estimates(plans, setup, penalty, *_settle(likelihood, penalty, are_plain))
    return found


class _LearnedSlopes(StudentByEM):
    """Each member's prior on its intercept, and normal priors of a learned scale on its slopes."""

    def __init__(self, setup: Setup, scale_prior: ScalePrior) -> None:
        super().__init__(setup.prior, *setup.prior_maps(setup.centred))
        self.scale_prior = scale_prior
        self.spread = setup.moments.spread[:, 1:]
        self.scale: Floats = np.full(len(self.spread), scale_prior.start)

    def update(self, coef: Floats, factor: Floats) -> None:
        before = self.variance[:, 1:]
        super().update(coef, factor)
        squares = (coef[:, 1:] ** 2 / before).sum(axis=1)
        determined = (1 - np.vecdot(factor, factor)[:, 1:] / before).sum(axis=1)
        self.scale = next_scale(self.scale, squares, np.maximum(determined, 0), self.scale_prior)
        self.variance[:, 1:] = (self.scale[:, None] / self.spread) ** 2


def _estimates(
    plans: list[StagePlan],
    setup: Setup,
    penalty: _LearnedSlopes,
    reached: Solution,
    are_settled: Bools,
) -> dict[str, Estimate]:
    problem = setup.problem
    to_original = setup.centred.as_matrix()
    coef = reached.coef @ to_original.T
    factors = to_original @ reached.factor
    are_sound = are_settled & avoids_guards(problem, problem.eta(coef))
    point: Any = reached.point
    estimates = {}
    for member in np.flatnonzero(are_sound):
        name = plans[member].stage.name
        stated = with_normal_slopes(problem.prior, penalty.scale[member])
        scale = np.append(stated.scale[0], stated.scale[1:] / penalty.spread[member])
        account = setup.account(
            name=name,
            engine="numpy",
            method=BY_NUMPY,
            loglik=-float(point.deviance[member]) / 2,
            prior=replace(setup.prior, scale=scale),
            stated_prior=stated,
            centres=None,
            controlled=True,
        )
        estimates[name] = Estimate(params=coef[member], factor=factors[member], account=account)
    return estimates


def _settle(
    likelihood: BatchLikelihood, penalty: _LearnedSlopes, wanted: Bools
) -> tuple[Solution, Bools]:
    """Plain steps until all the `wanted` members have settled, and which of them did."""
    coef: Floats = np.zeros(penalty.variance.shape)
    point: Any = likelihood.cold_start()
    for count in range(min(_MOST_STEPS, likelihood.problem.max_steps)):
        before = penalty.variance
        step = plain_step(likelihood, [penalty], coef, point, cold=not count)
        assert step is not None
        coef = step.reached.coef
        point = step.reached.point
        settled = step.settled & (np.abs(penalty.variance / before - 1).max(axis=1) < _SETTLED)
        if (settled | ~wanted | ~np.isfinite(point.deviance)).all():
            break
    assert step is not None
    return step.reached, settled & wanted
