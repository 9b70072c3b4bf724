"""Fit one generalised linear model on either engine, and refuse an answer that is not one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.engines.conditioning import condition
from logitree.engines.glm_setup import FLAT_ADVICE, GlmResult, GlmSetup
from logitree.engines.identification import describe_separation, separating_direction
from logitree.engines.likelihood import GlmLikelihood
from logitree.engines.linear import inverse_factor
from logitree.engines.numpy_glm import fit_in_numpy
from logitree.engines.problem import MAX_STEPS, Estimate, GlmProblem
from logitree.engines.r_glm import fit_in_r
from logitree.errors import ConvergenceError, RError, SeparationError
from logitree.model.account import StageAccount
from logitree.spec.link import Link, Robust


def r_lacks(link: Link) -> str | None:
    return "step control, which lt.Robust needs" if isinstance(link, Robust) else None


def fit_glm(problem: GlmProblem, engine: str) -> Estimate:
    """A binomial log-likelihood comes without its binomial coefficients."""
    family, boost = problem.family, _weight_boost(problem)
    setup = GlmSetup.of(
        problem if boost == 1 else replace(problem, weights=problem.weights * boost)
    )
    failure = f"it did not converge in {MAX_STEPS:,} steps"
    for attempt, (means, controlled) in enumerate(_attempts(problem, engine)):
        try:
            result = (
                fit_in_r(setup, means)
                if engine == "r"
                else fit_in_numpy(setup, means, controlled=controlled)
            )
        except RError as error:
            failure = f"R failed ({error})"
            continue
        if result is None:
            continue
        eta = _eta(problem, result.coef)
        if controlled or not _diverged(setup, eta):
            loglik = family.loglik(problem.y, eta, problem.weights)
            _refuse_separation(setup, eta)
            return _estimate(setup, result, engine, loglik, boost, restarted=attempt > 0)
    _refuse_separation(setup, None)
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


def _attempts(problem: GlmProblem, engine: str) -> Iterator[tuple[Floats, bool]]:
    """Starting means, and whether to control the steps. R's own way comes first."""
    family = problem.family
    if not isinstance(family.link, Robust):
        yield family.starting_means(problem.y, problem.row_weights), False
        # Large weights put R's starting means so near 0 and 1 that its steps diverge.
        if family.is_binomial and np.any(problem.row_weights != 1):
            yield family.starting_means(problem.y, 1.0), False
    if engine == "numpy":
        yield family.starting_means(problem.y, 1.0), True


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
        notes=setup.notes,
        centres=setup.centres if setup.centres.any() else None,
        restarted=restarted,
        weight_boost=boost,
    )
    return Estimate(
        params=result.coef,
        factor=result.factor * math.sqrt(dispersion),
        account=account,
        dispersion=dispersion / boost,
        df=df,
        r_warnings=result.warnings,
    )


def _refuse_separation(setup: GlmSetup, eta: Floats | None) -> None:
    """Refuse coefficients that have no prior and that the data push to infinity."""
    problem, family = setup.problem, setup.problem.family
    free = np.isinf(setup.prior.scale)
    if not free.any() or family.variance_name not in ("mu(1-mu)", "mu"):
        return
    # +1 for a row whose fit improves without end as eta rises, -1 as it falls, else 0.
    unbounded_above = family.variance_name == "mu(1-mu)" and family.link.name != "log"
    side = (unbounded_above & (problem.y == 1)).astype(float) - (problem.y == 0)
    if family.link.name in ("identity", "sqrt") or not side.any():
        return
    if problem.flat and eta is not None and _is_finite_optimum(setup, eta, side):
        return
    x = sp.csr_array(setup.centred.z.to_sparse() / setup.moments.spread)
    with_prior = sp.csr_array(setup.prior_maps(setup.centred)[0][~free] / setup.moments.spread)
    held = sp.vstack([x[side == 0], with_prior])
    margins = sp.csr_array(sp.vstack([x[side != 0] * side[side != 0, None], held, -held]))
    slopes = np.arange(problem.x.width) >= problem.intercept
    direction = separating_direction(margins, np.where(slopes, 1.0, 1e-3))
    if direction is not None:
        cause = describe_separation([problem.names[j] for j in np.flatnonzero(direction * slopes)])
    elif isinstance(family.link, Robust) and problem.flat:
        cause = "the robust link can call every exception a wrong label"
    else:
        return
    raise SeparationError(
        f"Cannot fit {problem.where} by maximum likelihood: {cause}, "
        f"so some estimates are infinite. {FLAT_ADVICE}"
    )


def _is_finite_optimum(setup: GlmSetup, eta: Floats, side: Floats) -> bool:
    """A quick proof that there is no separation, which spares the linear programme.

    There is none if scores with the signs of `side` can cancel exactly. After one
    more step the scores do cancel, so it is enough that the step changes no sign.
    """
    point = GlmLikelihood(setup.problem, setup.basis, keep_rows=True).at_eta(eta)
    factor = None if point is None else inverse_factor(point.information())
    if point is None or factor is None:
        return False
    change = point.rows("weights") * setup.basis.z.times(factor @ (point.gradient @ factor))
    return bool((side * (point.rows("score") - 2 * change) > 0)[side != 0].all())
