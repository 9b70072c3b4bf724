"""Fit one generalised linear model by arm's steps, on either engine, and check the answer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.conditioning import Basis, condition
from logitree.data.matrix import Matrix
from logitree.errors import ConvergenceError, RError
from logitree.estimate import separation
from logitree.estimate.adequacy import remarks_on
from logitree.estimate.glm_likelihood import GlmLikelihood
from logitree.estimate.objective import Point
from logitree.estimate.penalties import StudentByEM
from logitree.estimate.r_glm import GlmResult, fit_in_r
from logitree.estimate.result import Estimate
from logitree.estimate.rounding import RoundingLikelihood, gains_from_rounding
from logitree.estimate.setup import BY_NUMPY, Setup
from logitree.estimate.solver import PROMISE_TOLERANCE, Solution, solve
from logitree.model.problem import MAX_STEPS, Problem
from logitree.model.stages.glm_terms import GuardedTerms

# A plain fit that further steps improve by this much log-likelihood had not converged.
_FALSE_CONVERGENCE = 1e-3
# A linear predictor this large may have met R's guards.
_GUARDED_ETA = 30
# Those keep a probability above 2e-16, and near there it has few digits left.
_GUARDED_CHANCE = 1e-14
_WRITTEN_OFF = "R's steps stop short of the maximum, at a row whose outcome they rule out"
METHODS = {"r": "arm::bayesglm", "numpy": BY_NUMPY}


class _Start(NamedTuple):
    """Where an attempt begins: at some `means`, or else at an earlier estimate."""

    means: Floats | None = None
    warm: Estimate | None = None
    controlled: bool = False
    tolerance: float = PROMISE_TOLERANCE


def fit_glm(
    problem: Problem, engine: str, warm: Estimate | None = None, tolerance: float = 1e-8
) -> Estimate:
    """A binomial log-likelihood comes without its binomial coefficients.

    The NumPy engine can start from a `warm` estimate on similar data, and then
    agrees with a cold start to within `tolerance` of the deviance rather than to rounding.
    """
    boost = _weight_boost(problem)
    setup = Setup.of(problem if boost == 1 else replace(problem, weights=problem.weights * boost))
    failure = f"it did not converge in {problem.max_steps:,} steps"
    for number, start in enumerate(_starts(setup.problem, engine, warm, tolerance)):
        if engine == "r":
            try:
                assert start.means is not None
                result = fit_in_r(setup, start.means)
            except RError as error:
                failure = f"R failed ({error})"
                continue
        else:
            search = _Search(setup, start)
            result = None
            with suppress(np.linalg.LinAlgError):
                result = search.result(solve(*search.inputs, **search.options))
        if result is None or _diverged(setup, eta := problem.eta(result.coef)):
            continue
        if not result.controlled and _writes_off_a_row(problem, eta):
            failure = _WRITTEN_OFF
            continue
        loglik = problem.loglik(eta)
        if _is_maximum(setup, result, loglik):
            found = estimate_from(setup, result, engine, loglik, boost, restarted=number > 0)
            return _with_r_remark(found, problem.where) if failure == _WRITTEN_OFF else found
        failure = "it stopped short of the maximum"
    _refuse_infinite(setup)
    advice = "Try engine='numpy', which controls its steps, or" if engine == "r" else "Try"
    advice += " a larger maxit," * (problem.max_steps < MAX_STEPS)
    raise ConvergenceError(
        f"Cannot fit {problem.where}: {failure}. {advice} another link or a tighter prior."
    )


def _with_r_remark(found: Estimate, where: str) -> Estimate:
    remark = (
        f"In {where}, {_WRITTEN_OFF}. These estimates are the maximum, so R's can differ. "
        "That row suggests an outlier, or another link."
    )
    account = replace(found.account, remarks=(*found.account.remarks, remark))
    return replace(found, account=account)


def _starts(
    problem: Problem, engine: str, warm: Estimate | None, tolerance: float
) -> Iterator[_Start]:
    """Each is tried if the last one failed. R's own comes before any other cold start."""
    family = problem.family
    if warm is not None:
        yield _Start(warm=warm, controlled=True, tolerance=tolerance)
    if not family.link.needs_step_control:
        yield _Start(family.starting_means(problem.y, problem.row_weights))
        # Large weights put R's starting means so near 0 and 1 that its steps diverge.
        if family.is_binomial and np.any(problem.row_weights != 1):
            yield _Start(family.starting_means(problem.y, 1.0))
    if engine == "numpy":
        yield _Start(family.starting_means(problem.y, 1.0), controlled=True)


def arms_penalties(setup: Setup, basis: Basis) -> list[StudentByEM]:
    problem = setup.problem
    prior = setup.prior
    if problem.flat:
        return []
    # With scaled="outcome", arm looks at the columns' spreads on its first step alone.
    first_scale = prior.scale / setup.moments.spread if problem.scaled == "outcome" else None
    return [StudentByEM(prior, *setup.prior_maps(basis), first_scale)]


class _Search:
    """The NumPy solver's inputs for one attempt."""

    def __init__(self, setup: Setup, start: _Start) -> None:
        problem = setup.problem
        basis = setup.basis
        penalties = arms_penalties(setup, basis)
        self.basis = basis
        self.likelihood = (
            RoundingLikelihood(problem, basis, penalties)
            if gains_from_rounding(problem) and not start.controlled
            else GlmLikelihood(problem, basis, exact_tails=start.controlled)
        )
        coef: Floats = np.zeros(basis.z.width)
        first: Point | None = None
        if start.means is None:
            assert start.warm is not None
            coef = basis.from_original(start.warm.params)
            self.likelihood.dispersion = start.warm.dispersion
            for penalty in penalties:
                penalty.update(coef, basis.from_original(start.warm.factor))
        else:
            if start.controlled and problem.intercept:
                # A first step that overshoots is halved towards here, where every mean is possible.
                coef[0] = problem.family.link.predictor(start.means.mean(keepdims=True))[0]
                coef = basis.from_original(coef)
            first = self.likelihood.at_means(start.means, coef)
        self.controlled = start.controlled
        self.inputs = self.likelihood, penalties, coef, first
        self.options: dict[str, Any] = {
            "controlled": start.controlled,
            "tolerance": start.tolerance,
            "max_steps": problem.max_steps,
        }

    def result(self, solution: Solution | None) -> GlmResult | None:
        if solution is None:
            return None
        coef, factor = map(self.basis.to_original, (solution.coef, solution.factor))
        return GlmResult(coef, factor, self.likelihood.pearson, controlled=self.controlled)


def _is_maximum(setup: Setup, result: GlmResult, loglik: float) -> bool:
    """Refuses separation. R's rule can also stop on a plateau, as beside one wild value."""
    problem = setup.problem
    if np.isfinite(setup.prior.scale).all():
        return True
    if problem.flat and separation.has_maximum(setup, result.coef):
        return True
    _refuse_infinite(setup)
    if result.controlled or not problem.flat or problem.family.has_dispersion:
        return True
    likelihood = GlmLikelihood(problem, setup.basis)
    further = solve(likelihood, [], setup.basis.from_original(result.coef), controlled=True)
    if further is None:
        return True
    return (
        problem.loglik(problem.eta(setup.basis.to_original(further.coef)))
        < loglik + _FALSE_CONVERGENCE
    )


def _refuse_infinite(setup: Setup) -> None:
    separation.refuse_separation(setup)
    if setup.problem.flat and setup.problem.family.link.needs_step_control:
        cause = "the robust link can call every exception a wrong label"
        raise separation.separation_error(setup.problem, cause)


def _weight_boost(problem: Problem) -> float:
    """What to multiply the weights by, to keep arm's running dispersion from exploding.

    Each step adds to it its own product with the rows' mean leverage, taken without
    their working weights. If those are small, that factor passes one, and the prior
    swamps the data. Larger weights leave the model, and the errors, unchanged.
    """
    family = problem.family
    x = problem.x
    if not family.has_dispersion or len(x) <= x.width:
        return 1.0
    means = family.starting_means(problem.y, problem.row_weights)
    terms = GuardedTerms(family, means, family.link.predictor(means), means)
    working = problem.weights * terms.fisher
    if x.width < len(x) * working.min():
        return 1.0
    basis = condition(x, None, problem.intercept)[1]
    return boost_for(basis.gram, basis.z.gram(working), len(x))


def boost_for(plain: Floats, weighted: Floats, rows: float) -> float:
    """The weights' boost, from the columns' cross-products without and with working weights."""
    sizes = np.sqrt(np.maximum(plain.diagonal(), 1e-280))
    plain, weighted = (gram / np.outer(sizes, sizes) for gram in (plain, weighted))
    if not np.isfinite(weighted).all():
        return 1.0  # The steps will fail too, and say so.
    leverage = float(np.linalg.lstsq(weighted, plain, rcond=1e-12)[0].trace()) / rows
    is_needed = 1 <= leverage < 1e290
    return 2.0 ** round(math.log2(leverage * rows / len(plain))) if is_needed else 1.0


def avoids_guards(problem: Problem, eta: Floats) -> Bools:
    """For each member of a batch, whether R's guards on probabilities played no part in its fit."""
    return np.asarray((np.abs(eta).max(axis=1) < _GUARDED_ETA) & ~_writes_off_a_row(problem, eta))


def _writes_off_a_row(problem: Problem, eta: Floats) -> Any:
    """A row past the guard on the wrong side has its whole pull only under the logit link."""
    family = problem.family
    if family.is_canonical or family.variance_name != "mu(1-mu)":
        return np.False_
    mean = family.link.mean(eta)
    y = problem.y
    is_ruled_out = ((y > 0) & (mean < _GUARDED_CHANCE)) | ((y < 1) & (mean > 1 - _GUARDED_CHANCE))
    return (is_ruled_out & (problem.weights > 0)).any(axis=-1)


def _diverged(setup: Setup, eta: Floats) -> bool:
    """Whether steps came to rest only because the probabilities hit R's guards."""
    problem = setup.problem
    if problem.family.variance_name != "mu(1-mu)" or np.abs(eta).max() < _GUARDED_ETA:
        return False
    # No true mode fits the data worse than the centre of the prior does.
    centre = setup.prior.mean.copy()
    if setup.prior.at_means:
        centre[0] -= setup.moments.means[1:] @ centre[1:]
    fitted, baseline = (
        problem.family.bernoulli_loglik(problem.y, at, problem.weights)
        for at in (eta, problem.eta(centre))
    )
    return bool(fitted < baseline * (1 + 1e-6))


def estimate_from(
    setup: Setup,
    result: GlmResult,
    engine: str,
    loglik: float,
    boost: float = 1.0,
    *,
    restarted: bool = False,
) -> Estimate:
    """An engine's result that has passed its checks, with its account and any remarks."""
    problem = setup.problem
    df = len(problem.x) - problem.x.width if problem.family.has_dispersion else math.inf
    dispersion = result.pearson / df if problem.family.has_dispersion else 1.0
    factor = result.factor * math.sqrt(dispersion)
    account = setup.account(
        engine=engine,
        method=METHODS[engine],
        loglik=loglik,
        remarks=remarks_on(setup, result.coef, factor),
        restarted=restarted,
        weight_boost=boost,
        controlled=result.controlled,
    )
    return Estimate(
        params=result.coef,
        factor=factor,
        account=account,
        dispersion=dispersion / boost,
        df=df,
        prior_share=_prior_share(setup, result.coef, factor) if problem.sandwich else None,
        r_warnings=result.warnings,
    )


def _prior_share(setup: Setup, coef: Floats, factor: Floats) -> Floats:
    """The precision of the coefficients' priors and of any beliefs, as `factor` whitens it."""
    share = np.zeros((len(coef), len(coef)))
    pseudo = setup.problem.pseudo
    in_basis, moves = map(setup.basis.from_original, (coef, factor))
    for penalty in arms_penalties(setup, setup.basis):
        penalty.update(in_basis, moves)
        share += moves.T @ penalty.curvature(in_basis) @ moves
    if pseudo is not None:
        eta = pseudo.x @ coef + pseudo.offset
        information = setup.problem.stage.expand(eta[None], pseudo.y).information[0, 0]
        share += Matrix.of(pseudo.x @ factor).gram(information * pseudo.weights)
    return share
