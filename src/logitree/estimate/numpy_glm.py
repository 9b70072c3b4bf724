"""bayesglm's estimator on the NumPy solver."""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.glm_setup import GlmResult, GlmSetup
from logitree.estimate.likelihood import GlmLikelihood
from logitree.estimate.problem import Estimate
from logitree.estimate.solver import Solution, solve


def fit_in_numpy(setup: GlmSetup, start_means: Floats, *, controlled: bool) -> GlmResult | None:
    problem, basis = setup.problem, setup.basis
    likelihood = GlmLikelihood(problem, basis)
    coef: Floats = np.zeros(basis.z.width)
    if controlled and problem.intercept:
        # A first step that overshoots is halved towards here, where every mean is possible.
        coef[0] = problem.family.link.predictor(start_means.mean(keepdims=True))[0]
        coef = basis.from_original(coef)
    first = likelihood.at_means(start_means, coef)
    if first is None:
        return None
    solution = solve(likelihood, setup.penalties(), coef, first, controlled=controlled)
    return _result(setup, likelihood, solution, controlled)


def refit_in_numpy(setup: GlmSetup, warm: Estimate, tolerance: float) -> GlmResult | None:
    """Start from an estimate on similar data, with the prior variances that it implies."""
    basis, penalties = setup.basis, setup.penalties()
    likelihood, coef = GlmLikelihood(setup.problem, basis), basis.from_original(warm.params)
    likelihood.dispersion = warm.dispersion
    for penalty in penalties:
        penalty.update(coef, basis.from_original(warm.factor))
    solution = solve(likelihood, penalties, coef, controlled=True, tolerance=tolerance)
    return _result(setup, likelihood, solution, True)


def _result(
    setup: GlmSetup, likelihood: GlmLikelihood, solution: Solution | None, controlled: bool
) -> GlmResult | None:
    if solution is None:
        return None
    coef, factor = map(setup.basis.to_original, (solution.coef, solution.factor))
    return GlmResult(coef, factor, likelihood.pearson, controlled=controlled)
