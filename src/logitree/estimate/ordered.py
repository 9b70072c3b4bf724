"""One cumulative stage, by `MASS::polr` or `arm::bayespolr`, on a standardised design."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix
from logitree.errors import ConvergenceError, RError, SeparationError
from logitree.estimate.conditioning import Basis, Moments
from logitree.estimate.glm import fit_glm
from logitree.estimate.identification import describe_separation, examine, separating_direction
from logitree.estimate.linear import inverse_factor
from logitree.estimate.problem import Estimate, GlmProblem, Problem, require_joint_size
from logitree.model.account import CoefPrior, StageAccount
from logitree.model.stages import CumulativeStage
from logitree.r.bridge.pool import call_r
from logitree.spec.family import Family
from logitree.spec.link import Cloglog, Loglog, ProbabilityLink
from logitree.spec.prior import Prior

_MAX_OPTIM_STEPS = 10_000
_ADVICE = "Use lt.bayespolr or, in lt.nested, the default prior: their estimates are always finite."


@dataclass(frozen=True, kw_only=True)
class OrderedProblem(Problem):
    """`y` counts categories from zero. Column 0 of `x` is constant, and its prior is unused."""

    y: Ints
    link: ProbabilityLink
    bin_counts: Floats

    @property
    def flat(self) -> bool:
        return super().flat and not self.bin_counts.any()


def fit_ordered(problem: OrderedProblem) -> Estimate:
    """Parameters are the slopes, minus the first cutpoint, and the logs of the gaps."""
    require_joint_size(problem, problem.x.width + len(problem.bin_counts) - 2)
    problem = _distinct_rows(problem)
    moments, basis, notes = examine(problem, _ADVICE)
    scale = problem.prior.scale / (moments.spread if problem.scaled else 1.0)
    prior = replace(problem.prior, scale=scale)
    _refuse_separation(problem, basis, moments)
    # R's optimiser and its numerical Hessian are accurate only if all curvatures are alike.
    centred = problem.x.to_array()[:, 1:] - moments.means[1:]
    if problem.flat and centred.size:
        unit = inverse_factor(Matrix.of(centred).gram(problem.weights / moments.total))
        assert unit is not None  # examine() has refused collinear columns.
    else:
        unit = np.diag(1 / np.sqrt(moments.sds[1:] ** 2 + 1 / (moments.total * scale[1:] ** 2)))
    slopes = len(unit)
    back = np.eye(slopes + len(problem.bin_counts) - 1)
    back[:slopes, :slopes] = unit
    back[slopes, : slopes + 1] = np.append(-moments.means[1:] @ unit, -1.0)
    fitted, factor, warnings = _fit_in_r(problem, centred @ unit, prior, unit.diagonal())
    params = back @ fitted
    own = CoefPrior(prior.mean[1:], scale[1:], prior.df[1:], bin_counts=problem.bin_counts)
    account = StageAccount(
        name=problem.name,
        engine="r",
        method="MASS::polr" if problem.flat else "arm::bayespolr",
        loglik=_loglik(problem, params),
        prior=None if problem.flat else own,
        stated_prior=None if problem.flat else problem.prior,
        scaled=problem.scaled,
        notes=notes,
    )
    return Estimate(params=params, factor=back @ factor, account=account, r_warnings=warnings)


def _distinct_rows(problem: OrderedProblem) -> OrderedProblem:
    """Merged and sorted, so that the optimiser takes one path whatever shape the data had."""
    offset = np.zeros(len(problem.x)) if problem.offset is None else problem.offset
    table: Floats = np.column_stack([problem.x.to_array(), offset, problem.y.astype(float)])
    table = table[order := np.lexsort(table.T)]
    firsts = np.flatnonzero(np.append(True, (table[1:] != table[:-1]).any(axis=1)))
    table, weights = (
        np.asfortranarray(table[firsts]),
        np.add.reduceat(problem.weights[order], firsts),
    )
    return replace(
        problem,
        x=Matrix.of(table[:, :-2]),
        offset=table[:, -2],
        y=table[:, -1].astype(np.intp),
        weights=weights,
        repeats=weights,
    )


def _fit_in_r(
    problem: OrderedProblem, z: Floats, prior: CoefPrior, units: Floats
) -> tuple[Floats, Floats, list[str]]:
    """R's parameters for the centred design `z`, and a factor of their covariance."""
    assert problem.offset is not None
    link, slopes = problem.link, z.shape[1]
    # The prior on the cutpoints is a few observations of each category at the weighted means.
    bins = np.flatnonzero(problem.bin_counts)
    z = np.vstack([z, np.zeros((len(bins), slopes))])
    y, weights = np.append(problem.y, bins), np.append(problem.weights, problem.bin_counts[bins])
    offset = np.append(problem.offset, np.zeros(len(bins)))
    # bayespolr's "cloglog" is the log-log link, so the true one is fitted on the reversed order.
    with_priors = bool(slopes) and not problem.flat
    mirrored = isinstance(link, Cloglog) and with_priors
    if mirrored:
        link, z, y, offset = Loglog(), -z, y.max() - y, -offset
    method, r_prior = {"logit": "logistic"}.get(link.name, link.name), None
    if with_priors:
        method = {"loglog": "cloglog"}.get(method, method)
        # bayespolr always multiplies by 1.6 for the probit, and takes no infinite scale.
        scale = np.minimum(prior.scale[1:] / units / (1.6 if method == "probit" else 1.0), 1e100)
        r_prior = {"mean": prior.mean[1:] / units, "scale": scale, "df": prior.df[1:]}
    try:
        fit, warnings = call_r(
            "fit_ordered",
            x=z,
            y=y + 1,
            weights=weights,
            offset=offset,
            method=method,
            prior=r_prior,
            start=_start(problem, z, y, weights, offset, link),
            max_steps=_MAX_OPTIM_STEPS,
        )
    except RError as error:
        raise ConvergenceError(f"Cannot fit {problem.where}: R failed ({error}).") from None
    factor = inverse_factor(fit["hessian"]) if fit["converged"][0] else None
    if factor is None:
        raise ConvergenceError(
            f"Cannot fit {problem.where}: R's optimiser did not converge to a maximum. "
            "Try fewer terms, another link or a tighter prior."
        )
    coef = fit["coef"]
    if mirrored:
        gaps, later = np.exp(coef[slopes + 1 :]), slice(slopes + 1, None)
        coef[slopes] = -coef[slopes] - gaps.sum()
        factor[slopes] = -factor[slopes] - gaps @ factor[later]
        coef[later], factor[later] = coef[later][::-1].copy(), factor[later][::-1].copy()
    return coef, factor, warnings


def _start(
    problem: Problem, z: Floats, y: Ints, weights: Floats, offset: Floats, link: ProbabilityLink
) -> Floats:
    """Slopes from a binary split, as R's own start has them, but safe from separation."""
    shares = np.cumsum(np.bincount(y, weights))[:-1] / weights.sum()
    middle = int(np.abs(shares - 0.5).argmin())
    width, default = z.shape[1] + 1, Prior()
    binary = GlmProblem(
        name=problem.name,
        where=problem.where,
        x=Matrix.of(np.column_stack([np.ones(len(z)), z])),
        names=problem.names,
        intercept=True,
        y=(y <= middle).astype(float),
        weights=weights,
        repeats=weights,
        offset=-offset,
        family=Family.binomial(link),
        prior=CoefPrior(np.zeros(width), np.full(width, default.scale), np.ones(width)),
        scaled=True,
    )
    coef = fit_glm(binary, "numpy").params
    cuts = link.predictor(shares)
    return np.concatenate([-coef[1:], [coef[0] + cuts[0] - cuts[middle]], np.log(np.diff(cuts))])


def _loglik(problem: OrderedProblem, params: Floats) -> float:
    """Ours, since R's includes the prior and cuts off the Cauchy's tails."""
    assert problem.offset is not None
    width = problem.x.width
    score = problem.x.times(np.roll(params[:width], 1)) + problem.offset
    eta = np.vstack([score, np.repeat(params[width:, None], len(score), axis=1)])
    logs = CumulativeStage(problem.name, (), problem.link).log_branches(eta)
    return float(problem.weights @ logs[problem.y, np.arange(len(score))])


def _refuse_separation(problem: OrderedProblem, basis: Basis, moments: Moments) -> None:
    free = np.flatnonzero(np.isinf(problem.prior.scale))[1:]
    if not len(free):
        return
    bins = np.flatnonzero(problem.bin_counts)
    x = (basis.z.to_array() - (moments.means - basis.centres))[:, free] / moments.spread[free]
    x, y = np.vstack([x, np.zeros((len(bins), len(free)))]), np.append(problem.y, bins)
    cuts = sp.eye_array(len(problem.bin_counts) - 1, format="csr")
    has_upper, has_lower = y < y.max(), y > 0
    margins = sp.block_array(
        [[-x[has_upper], cuts[y[has_upper]]], [x[has_lower], -cuts[y[has_lower] - 1]]], format="csr"
    )
    direction = separating_direction(margins, np.append(np.ones(len(free)), np.full(y.max(), 1e-3)))
    if direction is not None:
        cause = describe_separation([problem.names[j] for j in free[direction[: len(free)] != 0]])
        raise SeparationError(
            f"Cannot fit {problem.where} by maximum likelihood: {cause}, "
            f"so some estimates are infinite. {_ADVICE}"
        )
