"""A small tree's yes/no stages, fitted as one batch.

With few rows, most of a fit's time is Python's own, and a batch pays that once for all the stages.
Each is a member that gives no weight to the rows that do not reach it. R still fits them one by
one, but in a single call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.conditioning import WHITEN_ABOVE, Basis, Moments, largest_inflation, ranges_of
from logitree.data.matrix import Matrix
from logitree.errors import DataError, FitError
from logitree.estimate.adequacy import skew_remark, skewed_members
from logitree.estimate.batch import fit_batch, members_with_maximum
from logitree.estimate.glm import METHODS, avoids_guards, estimate_from
from logitree.estimate.r_glm import GlmResult, fit_stages_in_r
from logitree.estimate.result import Estimate
from logitree.estimate.separation import prior_is_faint
from logitree.estimate.setup import Setup
from logitree.model.posterior import Posterior
from logitree.model.problem import BatchProblem
from logitree.model.stage_rows import StagePlan
from logitree.records import amended

# Past this many rows times (columns squared + 100), the rows that a stage lacks cost more than a
# batch saves. A reduction has more stages to share the cost.
_MOST_WORK = 700_000
_MOST_WORK_IN_REDUCTION = 1_000_000
# A batch has at most about this many members times rows.
_MOST_VALUES = 100_000
# So many of a stage's rows nearly always show three values of a column that has them.
_GLANCE = np.arange(32) / 32
# Products of smaller values than this begin to lose digits.
_LEAST_SQUARE = 1e-200


def fit_in_batches(
    posterior: Posterior, stages: list[tuple[StagePlan, str]]
) -> dict[str, Estimate]:
    """By name, the estimates of those stages that a batch can vouch for. Each has its engine."""
    in_numpy = [plan for plan, engine in stages if engine == "numpy"]
    in_r = [plan for plan, engine in stages if engine != "numpy" and _suits_r(posterior, plan)]
    found: dict[str, Estimate] = {}
    for engine, plans in (("numpy", in_numpy), ("r", in_r)):
        for members in batches(posterior, plans):
            with np.errstate(all="ignore"):
                found |= _fit(posterior, members, engine)
    return found


def batches(posterior: Posterior, plans: list[StagePlan]) -> Iterator[list[StagePlan]]:
    """The sets of stages that are alike, and small enough to gain from being fitted together."""
    if posterior.beliefs or posterior.silenced or posterior.spec.has_survey_design:
        return
    # A reduction's stages name themselves, and labels with a "+" in them can make two names alike.
    if len({plan.stage.name for plan in posterior.plans}) < len(posterior.plans):
        return
    rows = len(posterior.rows.weights)
    most = _MOST_WORK_IN_REDUCTION if posterior.spec.kind.is_reduction else _MOST_WORK
    alike: dict[tuple[Any, ...], list[StagePlan]] = defaultdict(list)
    for plan in plans:
        family = plan.stage.family
        side = plan.side
        is_usual = family and not family.link.needs_step_control and not side.varying
        if is_usual and rows * (len(side.columns) ** 2 + 100) <= most:
            alike[family.link, id(side), id(plan.prior)].append(plan)
    for members in alike.values():
        if len(members) > 1 and members[0].side.intercept:
            count = 1 + len(members) * rows // _MOST_VALUES
            yield from (members[start::count] for start in range(count))


def _suits_r(posterior: Posterior, plan: StagePlan) -> bool:
    """For weights, centres or no prior, arm has to be given other columns in each stage.

    A reduction's many stages are better spread over several workers.
    """
    return bool(
        not posterior.spec.kind.is_reduction
        and plan.prior.centres is None
        and np.isfinite(plan.prior.scale).all()
        and (posterior.rows.weights == 1).all()
    )


def _fit(posterior: Posterior, plans: list[StagePlan], engine: str) -> dict[str, Estimate]:
    problem = posterior.batch(plans)
    if problem.x.sparse is not None or not problem.counts.all():
        return {}
    setup, grams, are_plain = measure(problem)
    if engine == "r":
        coef, factor = fit_stages_in_r(setup)
        eta = problem.eta(coef)
        are_sound = avoids_guards(problem, eta)
    else:
        found = fit_batch(setup, setup.centred, grams)
        coef = found.coef
        factor = found.factor
        eta = problem.eta(coef)
        are_sound = found.sound
    are_plain &= are_sound
    are_skewed = np.zeros(len(plans), dtype=bool)
    if problem.explains:
        are_plain &= _are_not_separated(setup, coef, factor)
        are_skewed = skewed_members(setup, eta, factor)
    logliks = problem.family.bernoulli_loglik(problem.y, eta, problem.weights).tolist()
    are_centred = np.asarray(setup.centres.any(axis=1))
    estimates = {}
    for member, plan in enumerate(plans):
        name = plan.stage.name
        if are_plain[member]:
            account = setup.account(
                name=name,
                engine=engine,
                method=METHODS[engine],
                loglik=logliks[member],
                remarks=(skew_remark(plan.where),) if are_skewed[member] else (),
                prior=amended(setup.prior, scale=setup.prior.scale[member]),
                centres=setup.centres[member] if are_centred[member] else None,
            )
            estimates[name] = Estimate(params=coef[member], factor=factor[member], account=account)
        elif are_sound[member]:
            # A stage that is refused will be refused again, in its turn, when it is fitted alone.
            with suppress(DataError, FitError):
                alone = Setup.of(posterior.problem(plan))
                if _is_same_model(alone, setup, member, grams[member]):
                    result = GlmResult(coef[member], factor[member], pearson=0.0)
                    estimates[name] = estimate_from(alone, result, engine, logliks[member])
    return estimates


def measure(problem: BatchProblem) -> tuple[Setup, Floats, Bools]:
    """The members' setup and cross-products, and which of them have nothing odd in their columns.

    For any other member, the moments are only a guess.
    """
    x = problem.x
    repeats = problem.weights
    centres = x.dense.sum(axis=0) / len(x)
    centres[0] = 0.0
    z = Matrix(x.dense - centres, x.dense_at)
    grams = z.grams(repeats)
    total = grams[:, 0, :1]
    means = grams[:, 0] / total
    squares = grams.diagonal(axis1=1, axis2=2) / total
    variances = squares - means**2
    has_third = _show_three_values(x, repeats)
    ranges = np.full(x.width, np.nan)
    ranges[0] = 0.0
    if len(few := 1 + np.flatnonzero(~has_third[:, 1:].any(axis=0))):
        ranges[few] = ranges_of(x.columns(few))
    # A dummy often has one value in all the rows that reach a late stage.
    guessed = np.where(variances > 1e-12 * squares, ranges, 0.0)
    moments = Moments.of(total, means + centres, variances, guessed)
    setup = Setup.measured(problem, moments, Basis(z, grams[0], centres))
    are_plain = largest_inflation(grams) < WHITEN_ABOVE
    # A column of three values or more may be down to two in a member's rows.
    are_plain &= ((squares > _LEAST_SQUARE) & (has_third | (ranges >= 0))).all(axis=1)
    if problem.prior.centres is None:
        are_plain &= ~setup.centres.any(axis=1)
    return setup, grams, are_plain


def _show_three_values(x: Matrix, repeats: Floats) -> Bools:
    """Members by columns: whether a glance at the member's rows finds three values or more."""
    places = (repeats.ravel() > 0).nonzero()[0]
    bounds = places.searchsorted(np.arange(0, repeats.size + 1, len(x)))[:, None]
    picked = (bounds[:-1] + (bounds[1:] - bounds[:-1]) * _GLANCE).astype(np.intp)
    glance = x.dense.T.take(places[picked] % len(x), axis=1)
    glance.sort()
    return np.asarray(((glance > glance[..., :1]) & (glance < glance[..., -1:])).any(axis=2).T)


def _are_not_separated(setup: Setup, coef: Floats, factor: Floats) -> Bools | bool:
    """The members for which that is quickly shown. With no prior, only those are sound."""
    problem = setup.problem
    assert isinstance(problem, BatchProblem)
    if problem.flat:
        return True
    if problem.family.is_canonical and prior_is_faint(setup, coef, factor).all():
        return True
    centred = setup.centred.from_original(coef.T).T
    return members_with_maximum(problem, setup.centred, centred, steps=4)


def _is_same_model(alone: Setup, batch: Setup, member: int, gram: Floats) -> bool:
    """Whether the batch guessed a member's prior rightly, and computed in a basis safe for it."""
    scale = batch.prior.scale[member]
    return bool(
        (np.abs(np.nan_to_num(scale / alone.prior.scale, nan=1.0) - 1) < 1e-10).all()
        and (alone.centres == batch.centres[member]).all()
        and (alone.prior.centres is not None or not alone.centres.any())
        and largest_inflation(gram + np.diag(scale**-2)) < WHITEN_ABOVE
    )
