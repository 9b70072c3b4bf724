"""A batch of generalised linear models on one design, taken through arm's steps together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.conditioning import Basis
from logitree.estimate.glm import arms_penalties, avoids_guards, boost_for
from logitree.estimate.glm_likelihood import (
    deviance_of,
    failures_of,
    next_dispersion,
    pearson_after,
)
from logitree.estimate.objective import Likelihood, Point
from logitree.estimate.separation import newton_steps, proves_maximum
from logitree.estimate.setup import Setup
from logitree.estimate.solver import MOST_UPHILL_STEPS, plain_step
from logitree.model.problem import BatchProblem
from logitree.model.stages.glm_terms import GuardedTerms

# Narrowing a batch costs about as much as taking this many of a design's values through a step.
_NARROWING_VALUES = 60_000


@dataclass(frozen=True)
class BatchEstimates:
    """For each member: its coefficients, a factor of their covariance, and its deviance.

    They hold only where the member is `sound`. Any other needs the care that one fit gets.
    """

    coef: Floats
    factor: Floats
    deviance: Floats
    sound: Bools


class _BatchPoint(Point):
    """A batch at linear predictors `eta`, which `lag` behind a cold start's coefficients.

    Derivatives wait until they are asked for, since no step is taken from a last point.
    """

    def __init__(
        self, likelihood: BatchLikelihood, eta: Floats, mean: Floats, lag: Floats | None = None
    ) -> None:
        problem = likelihood.problem
        self.problem = problem
        self.z = likelihood.basis.z
        self.grams = likelihood.grams
        self.eta = eta
        self.mean = mean
        self.lag = lag
        self.deviance: Any = deviance_of(
            problem.family, problem.y, likelihood.failures, eta, mean, problem.weights
        )

    @cached_property
    def score_and_weights(self) -> tuple[Floats, Floats]:
        problem = self.problem
        terms = GuardedTerms(problem.family, problem.y, self.eta, self.mean)
        return terms.weighted(problem.weights)

    @property
    def gradient(self) -> Floats:  # type: ignore[override]
        score, weights = self.score_and_weights
        return self.z.transposed_times_each(
            score if self.lag is None else score + weights * self.lag
        )

    def information(self) -> Floats:
        problem = self.problem
        if self.lag is not None and problem.weights is problem.repeats:
            # At a logit's cold start, every observation has the same working weight.
            each = GuardedTerms(problem.family, problem.y, self.eta, self.mean).fisher
            if each.min() == each.max():
                return np.asarray(each.flat[0] * self.grams)
        return self.z.grams(self.score_and_weights[1])


class BatchLikelihood(Likelihood):
    """`grams` are the members' cross-products, which a cold start or a dispersion needs."""

    def __init__(self, problem: BatchProblem, basis: Basis, grams: Any = None) -> None:
        self.problem = problem
        self.basis = basis
        self.grams = grams
        self.failures = failures_of(problem.family, problem.y)
        self.dispersion: Any = 1.0
        self.pearson = np.zeros(len(problem.y))

    def take(self, members: Ints) -> BatchLikelihood:
        some = BatchLikelihood(self.problem.take(members), self.basis, self.grams[members])
        if self.problem.family.has_dispersion:
            some.dispersion = self.dispersion[members]
        return some

    def at(self, coef: Floats) -> _BatchPoint:
        """A member whose means are impossible has a deviance that is not finite."""
        eta = self.basis.z.times_each(coef)
        if self.problem.offset is not None:
            eta += self.problem.offset
        return _BatchPoint(self, eta, self.problem.family.link.mean(eta))

    def cold_start(self) -> _BatchPoint:
        """The expansion about R's starting means, for a step from coefficients of zero."""
        problem = self.problem
        means = problem.family.starting_means(problem.y, problem.row_weights)
        eta = problem.family.link.predictor(means)
        return _BatchPoint(
            self, eta, means, eta if problem.offset is None else eta - problem.offset
        )

    def update(self, before: Point, after: Point, factor: Floats) -> Point:
        if not self.problem.family.has_dispersion:
            return after
        assert isinstance(before, _BatchPoint)
        assert isinstance(after, _BatchPoint)
        self.pearson = pearson_after(*before.score_and_weights, before.eta - after.eta)
        self.dispersion = next_dispersion(
            self.dispersion, self.pearson, self.grams, factor, self.problem.counts
        )
        return after


def fit_batch(setup: Setup, basis: Basis, grams: Floats) -> BatchEstimates:
    """Fit the setup's `BatchProblem`, whose members' cross-products in `basis` are `grams`."""
    problem = setup.problem
    assert isinstance(problem, BatchProblem)
    family = problem.family
    likelihood = BatchLikelihood(problem, basis, grams)
    boosts: Floats = np.ones(len(problem.y))
    if family.has_dispersion:
        likelihood.dispersion = np.ravel(problem.starting_dispersion)
        boosts = _boosts(likelihood)
        if (boosts != 1).any():
            likelihood.problem = replace(problem, weights=problem.weights * boosts[:, None])
    found = _step_until_settled(setup, likelihood)
    if np.isinf(problem.prior.scale).any():
        found.sound[:] &= members_with_maximum(problem, basis, found.coef, steps=1)
    to_original = basis.as_matrix()
    return BatchEstimates(
        found.coef @ to_original.T, to_original @ found.factor, found.deviance / boosts, found.sound
    )


def _step_until_settled(setup: Setup, likelihood: BatchLikelihood) -> BatchEstimates:
    """Each member leaves the batch at the very step at which its own fit would stop."""
    problem = likelihood.problem
    family = problem.family
    size = len(problem.y)
    width = problem.x.width
    penalties = arms_penalties(setup, likelihood.basis)
    coef: Floats = np.zeros((size, width))
    found = BatchEstimates(
        coef.copy(), np.zeros((size, width, width)), np.zeros(size), np.zeros(size, dtype=bool)
    )
    members: Ints = np.arange(size)
    is_running: Bools = np.ones(size, dtype=bool)
    uphill: Ints = np.zeros(size, dtype=np.intp)
    point: Any = likelihood.cold_start()
    for count in range(problem.max_steps):
        step = plain_step(likelihood, penalties, coef, point, cold=not count)
        assert step is not None
        coef = step.reached.coef
        point = step.reached.point
        uphill += step.uphill
        if len(settled := (step.settled & is_running).nonzero()[0]):
            at = members[settled]
            found.coef[at] = coef[settled]
            found.factor[at] = step.reached.factor[settled]
            found.deviance[at] = point.deviance[settled]
            found.sound[at] = True
            if family.has_dispersion:
                dispersions = likelihood.pearson[settled] / (problem.counts[at] - width)
                found.factor[at] *= np.sqrt(dispersions)[:, None, None]
            if family.variance_name == "mu(1-mu)":
                found.sound[at] = avoids_guards(likelihood.problem, point.eta)[settled]
            is_running[settled] = False
        is_running &= np.isfinite(point.deviance)
        if count >= MOST_UPHILL_STEPS:
            is_running &= uphill <= MOST_UPHILL_STEPS
        running = is_running.nonzero()[0]
        if not len(running):
            break
        # Narrowing the batch costs about half a step, so a few that have ended are carried along.
        ended = len(members) - len(running)
        if ended > 0.3 * len(members) and ended * len(problem.x) * width > _NARROWING_VALUES:
            members = members[running]
            coef = coef[running]
            uphill = uphill[running]
            is_running = is_running[running]
            likelihood = likelihood.take(running)
            penalties = [penalty.take(running) for penalty in penalties]
            point = _BatchPoint(likelihood, point.eta[running], point.mean[running])
    return found


def _boosts(likelihood: BatchLikelihood) -> Floats:
    """What one fit would multiply each member's weights by."""
    problem = likelihood.problem
    working = likelihood.cold_start().score_and_weights[1]
    present = True if problem.repeats is None else problem.repeats > 0
    least = working.min(axis=1, where=present, initial=np.inf)
    boosts = np.ones(len(working))
    if len(light := np.flatnonzero(problem.x.width >= problem.counts * least)):
        for member, weighted in zip(light, likelihood.basis.z.grams(working[light]), strict=True):
            boosts[member] = boost_for(likelihood.grams[member], weighted, problem.counts[member])
    return boosts


def members_with_maximum(problem: BatchProblem, basis: Basis, coef: Floats, steps: int) -> Bools:
    """Those whose likelihoods alone are shown to have one, by a few Newton steps from `coef`."""
    proven = np.zeros(len(coef), dtype=bool)
    for point, step in islice(newton_steps(BatchLikelihood(problem, basis), coef), steps):
        score, weights = point.score_and_weights
        proven |= proves_maximum(problem, score, weights, basis.z.times_each(step))
        if proven.all():
            break
    return proven
