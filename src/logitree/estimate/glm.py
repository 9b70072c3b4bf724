"""Fit one generalised linear model on either engine, and refuse an answer that is not one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logitree.arrays import Floats
from logitree.errors import ConvergenceError, RError
from logitree.estimate.conditioning import condition
from logitree.estimate.glm_separation import refuse_separation
from logitree.estimate.glm_setup import GlmResult, GlmSetup
from logitree.estimate.numpy_glm import fit_in_numpy, refit_in_numpy
from logitree.estimate.problem import MAX_STEPS, Estimate, GlmProblem
from logitree.estimate.r_glm import fit_in_r
from logitree.model.account import StageAccount
from logitree.spec.link import Robust


def fit_glm(
    problem: GlmProblem, engine: str, warm: Estimate | None = None, tolerance: float = 1e-8
) -> Estimate:
    """A binomial log-likelihood comes without its binomial coefficients.

    The NumPy engine can start from a `warm` estimate on similar data, and then
    agrees with a cold start to within `tolerance` of the deviance rather than to rounding.
    """
    boost = _weight_boost(problem)
    setup = GlmSetup.of(
        problem if boost == 1 else replace(problem, weights=problem.weights * boost)
    )
    failure = f"it did not converge in {MAX_STEPS:,} steps"
    for number, attempt in enumerate(_attempts(setup, engine, warm, tolerance)):
        try:
            result = attempt()
        except RError as error:
            failure = f"R failed ({error})"
            continue
        if result is not None and not _diverged(setup, eta := _eta(problem, result.coef)):
            loglik = problem.loglik(eta)
            refuse_separation(setup, eta)
            return _estimate(setup, result, engine, loglik, boost, restarted=number > 0)
    refuse_separation(setup, None)
    advice = "Try engine='numpy', which controls its steps, or" if engine == "r" else "Try"
    raise ConvergenceError(
        f"Cannot fit {problem.where}: {failure}. {advice} another link or a tighter prior."
    )


def _weight_boost(problem: GlmProblem) -> float:
    """What to multiply the weights by, to keep arm's running dispersion from exploding.

    Each step adds to it its own product with the rows' mean leverage, taken without
    their working weights. If those are small, that factor passes one, and the prior
    swamps the data. Larger weights leave the model, and the errors, unchanged.
    """
    family, x = problem.family, problem.x
    if not family.has_dispersion or len(x) <= x.width:
        return 1.0
    means = family.starting_means(problem.y, problem.row_weights)
    slopes = family.link.slope(family.link.predictor(means), means)
    working = problem.weights * slopes**2 / family.variance.of(means)
    if x.width < len(x) * working.min():
        return 1.0
    basis = condition(x, None, problem.intercept)[1]
    sizes = np.sqrt(np.maximum(basis.gram.diagonal(), 1e-280))
    plain, weighted = (
        gram / np.outer(sizes, sizes) for gram in (basis.gram, basis.z.gram(working))
    )
    leverage = float(np.linalg.lstsq(weighted, plain, rcond=1e-12)[0].trace()) / len(x)
    return 1.0 if leverage < 1 else 2.0 ** round(math.log2(leverage * len(x) / x.width))


def _attempts(
    setup: GlmSetup, engine: str, warm: Estimate | None, tolerance: float
) -> Iterator[Callable[[], GlmResult | None]]:
    """Ways to fit, each tried if the last one failed. R's own comes before any other."""
    problem, family = setup.problem, setup.problem.family
    plain = fit_in_r if engine == "r" else partial(fit_in_numpy, controlled=False)
    if warm is not None:
        assert engine == "numpy"
        yield partial(refit_in_numpy, setup, warm, tolerance)
    if not isinstance(family.link, Robust):
        yield partial(plain, setup, family.starting_means(problem.y, problem.row_weights))
        # Large weights put R's starting means so near 0 and 1 that its steps diverge.
        if family.is_binomial and np.any(problem.row_weights != 1):
            yield partial(plain, setup, family.starting_means(problem.y, 1.0))
    if engine == "numpy":
        yield partial(fit_in_numpy, setup, family.starting_means(problem.y, 1.0), controlled=True)


def _eta(problem: GlmProblem, coef: Floats) -> Floats:
    eta = problem.x.times(coef)
    return eta if problem.offset is None else eta + problem.offset


def _diverged(setup: GlmSetup, eta: Floats) -> bool:
    """Whether steps came to rest only because the probabilities hit R's guards."""
    problem = setup.problem
    if problem.family.variance_name != "mu(1-mu)" or np.abs(eta).max() < 30:
        return False
    # No true mode fits the data worse than the centre of the prior does.
    centre = setup.prior.mean.copy()
    if setup.prior.at_means:
        centre[0] -= setup.moments.means[1:] @ centre[1:]
    fitted, baseline = (
        problem.family.bernoulli_loglik(problem.y, at, problem.weights)
        for at in (eta, _eta(problem, centre))
    )
    return fitted < baseline * (1 + 1e-6)


def _estimate(
    setup: GlmSetup, result: GlmResult, engine: str, loglik: float, boost: float, *, restarted: bool
) -> Estimate:
    problem = setup.problem
    df = len(problem.x) - problem.x.width if problem.family.has_dispersion else math.inf
    dispersion = result.pearson / df if problem.family.has_dispersion else 1.0
    account = StageAccount(
        name=problem.name,
        engine=engine,
        method="arm::bayesglm" if engine == "r" else "the NumPy solver",
        loglik=loglik,
        prior=None if problem.flat else setup.prior,
        stated_prior=None if problem.flat else problem.prior,
        scaled=problem.scaled,
        notes=setup.notes,
        centres=setup.centres if setup.centres.any() else None,
        restarted=restarted,
        weight_boost=boost,
        controlled=result.controlled,
        pseudo=problem.pseudo,
    )
    return Estimate(
        params=result.coef,
        factor=result.factor * math.sqrt(dispersion),
        account=account,
        dispersion=dispersion / boost,
        df=df,
        r_warnings=result.warnings,
    )
