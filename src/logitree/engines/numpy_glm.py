"""bayesglm's estimator on the NumPy solver."""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats
from logitree.engines.glm_setup import GlmResult, GlmSetup
from logitree.engines.likelihood import GlmLikelihood
from logitree.engines.solver import solve


def fit_in_numpy(setup: GlmSetup, start_means: Floats, *, controlled: bool) -> GlmResult | None:
    problem, basis = setup.problem, setup.basis
    likelihood = GlmLikelihood(problem, basis)
    coef = np.zeros(basis.z.width)
    if controlled and problem.intercept:
        # A first step that overshoots is halved towards here, where every mean is possible.
        typical = problem.family.link.predictor(start_means.mean(keepdims=True))[0]
        coef[0] = typical / (1.0 if basis.rotation is None else basis.rotation[0, 0])
    first = likelihood.at_means(start_means, coef)
    solution = first and solve(likelihood, setup.penalties(), coef, first, controlled=controlled)
    if not solution:
        return None
    coef, factor = map(basis.to_original, (solution.coef, solution.factor))
    return GlmResult(coef, factor, likelihood.pearson)
