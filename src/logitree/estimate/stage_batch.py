"""A small tree's yes/no stages, fitted as one batch.

With few rows, most of a fit's time is Python's own, and a batch pays that once for all the stages.
Each is a member that gives no weight to the rows that do not reach it.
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
from logitree.estimate.batch import BatchEstimates, fit_batch, members_with_maximum
from logitree.estimate.glm import estimate_from
from logitree.estimate.r_glm import GlmResult
from logitree.estimate.result import Estimate
from logitree.estimate.separation import prior_is_faint
from logitree.estimate.setup import BY_NUMPY, Setup
from logitree.model.posterior import Posterior
from logitree.model.priors import CoefPrior
from logitree.model.problem import BatchProblem
from logitree.model.stage_rows import StagePlan

# Past this many rows times (columns squared + 100), the rows that a stage lacks cost more than a
# batch saves.
_MOST_WORK = 1_000_000
# A batch has at most about this many members times rows.
_MOST_VALUES = 100_000
# So many of a stage's rows nearly always show three values of a column that has them.
_GLANCE = np.arange(32) / 32
# Products of smaller values than this begin to lose digits.
_LEAST_SQUARE = 1e-200


def fit_in_batches(posterior: Posterior, plans: list[StagePlan]) -> dict[str, Estimate]:
    """By name, the estimates of those stages that a batch can vouch for."""
    found: dict[str, Estimate] = {}
    for members in batches(posterior, plans):
        with np.errstate(all="ignore"):
            found |= _fit(posterior, members)
    return found


def batches(posterior: Posterior, plans: list[StagePlan]) -> Iterator[list[StagePlan]]:
    """The sets of stages that are alike, and small enough to gain from being fitted together."""
    if posterior.beliefs or posterior.silenced or posterior.spec.has_survey_design:
        return
    # A reduction's stages name themselves, and labels with a "+" in them can make two names alike.
    if len({plan.stage.name for plan in posterior.plans}) < len(posterior.plans):
        return
    rows = len(posterior.rows.weights)
    alike: dict[Any, list[StagePlan]] = defaultdict(list)
    for plan in plans:
        family = plan.stage.family
        side = plan.side
        is_usual = family and not family.link.needs_step_control and not side.varying
        if is_usual and rows * (len(side.columns) ** 2 + 100) <= _MOST_WORK:
            alike[family.link, id(side), id(plan.prior)].append(plan)
    for members in alike.values():
        if len(members) > 1 and members[0].side.intercept:
            count = 1 + len(members) * rows // _MOST_VALUES
            yield from (members[start::count] for start in range(count))


def _fit(posterior: Posterior, plans: list[StagePlan]) -> dict[str, Estimate]:
    problem = posterior.batch(plans)
    if problem.x.sparse is not None or not problem.counts.all():
        return {}
    setup, grams, are_plain = measure(problem)
    found = fit_batch(setup, setup.centred, grams)
    are_plain &= found.sound
    eta = problem.eta(found.coef)
    are_skewed = np.zeros(len(plans), dtype=bool)
    if problem.explains:
        are_plain &= _are_not_separated(setup, found)
        are_skewed = skewed_members(setup, eta, found.factor)
    log_yes, log_no = plans[0].stage.link.log_tails(eta)
    logliks = np.vecdot(problem.weights, np.where(problem.y, log_yes, log_no)).tolist()
    prior = setup.prior
    estimates = {}
    for member, plan in enumerate(plans):
        name = plan.stage.name
        coef = found.coef[member]
        factor = found.factor[member]
        if are_plain[member]:
            account = setup.account(
                name=name,
                engine="numpy",
                method=BY_NUMPY,
                loglik=logliks[member],
                remarks=(skew_remark(plan.where),) if are_skewed[member] else (),
                prior=CoefPrior(
                    prior.mean, prior.scale[member], prior.df, prior.at_means, centres=prior.centres
                ),
                centres=prior.centres if setup.centres[member].any() else None,
            )
            estimates[name] = Estimate(params=coef, factor=factor, account=account)
        elif found.sound[member]:
            # A stage that is refused will be refused again, in its turn, when it is fitted alone.
            with suppress(DataError, FitError):
                alone = Setup.of(posterior.problem(plan))
                if _is_same_model(alone, setup, member, grams[member]):
                    result = GlmResult(coef, factor, pearson=0.0)
                    estimates[name] = estimate_from(alone, result, "numpy", logliks[member])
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
    ranges = ranges_of(x)
    # A dummy often has one value in all the rows that reach a late stage.
    guessed = np.where(variances > 1e-12 * squares, ranges, 0.0)
    moments = Moments.of(total, means + centres, variances, guessed)
    setup = Setup.measured(problem, moments, Basis(z, grams[0], centres))
    are_plain = largest_inflation(grams) < WHITEN_ABOVE
    are_plain &= ((squares > _LEAST_SQUARE) & _keep_their_values(x, repeats, ranges)).all(axis=1)
    if problem.prior.centres is None:
        are_plain &= ~setup.centres.any(axis=1)
    return setup, grams, are_plain


def _keep_their_values(x: Matrix, repeats: Floats, ranges: Floats) -> Bools:
    """Members by columns: False where one of three values or more may be down to two."""
    members, rows = repeats.nonzero()
    counts = np.bincount(members)[:, None]
    picked = (counts.cumsum(axis=0) - counts + counts * _GLANCE).astype(np.intp)
    glance = x.dense.T.take(rows[picked], axis=1)
    glance.sort()
    has_third = ((glance > glance[..., :1]) & (glance < glance[..., -1:])).any(axis=2)
    return np.asarray(has_third.T | (ranges >= 0))


def _are_not_separated(setup: Setup, found: BatchEstimates) -> Bools | bool:
    """The members for which that is quickly shown. With no prior, only those are sound."""
    problem = setup.problem
    assert isinstance(problem, BatchProblem)
    if problem.flat:
        return True
    if problem.family.is_canonical and prior_is_faint(setup, found.coef, found.factor).all():
        return True
    coef = setup.centred.from_original(found.coef.T).T
    return members_with_maximum(problem, setup.centred, coef, steps=4)


def _is_same_model(alone: Setup, batch: Setup, member: int, gram: Floats) -> bool:
    """Whether the batch guessed a member's prior rightly, and computed in a basis safe for it."""
    scale = batch.prior.scale[member]
    return bool(
        (np.abs(np.nan_to_num(scale / alone.prior.scale, nan=1.0) - 1) < 1e-10).all()
        and (alone.centres == batch.centres[member]).all()
        and largest_inflation(gram + np.diag(scale**-2)) < WHITEN_ABOVE
    )
