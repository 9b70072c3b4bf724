"""Separation: outcomes that the predictors fit perfectly, so that the likelihood has no maximum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats
from logitree.data.encoding import INTERCEPT
from logitree.data.matrix import Matrix
from logitree.errors import SeparationError, listing
from logitree.estimate.glm_likelihood import GlmLikelihood
from logitree.estimate.objective import Likelihood
from logitree.estimate.setup import Setup
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.linear import inverse_factor, times, transposed_times
from logitree.model.priors import revision_weights
from logitree.model.problem import Problem

ONLY_ROUGH = ", and their intervals are only a rough guide"
_ROWS_PER_ROUND = 200
_PROBING_STEPS = 5
# Under separation, every Newton step moves some row's linear predictor by more than this.
_SETTLED_MOVE = 0.01
# A prior is faint if it has less than this share of each coefficient's precision, and if letting
# go of it would move no linear predictor by this much.
_FAINT_SHARE = 0.25
_FAINT_MOVE = 0.25


def refuse_separation(setup: Setup) -> None:
    """Refuse coefficients that have no prior and that the data push to infinity."""
    problem = setup.problem
    cause = separation(setup, with_priors=True)
    if cause is not None:
        raise separation_error(problem, cause)


def separation_error(problem: Problem, cause: str) -> SeparationError:
    return SeparationError(
        f"Cannot fit {problem.where} by maximum likelihood: {cause}, so some estimates are "
        f"infinite. {problem.stage.flat_advice}"
    )


def separation_remarks(setup: Setup, coef: Floats, factor: Floats) -> tuple[str, ...]:
    """A remark if only the prior keeps these estimates, of the problem's own columns, finite."""
    problem = setup.problem
    if not problem.explains or problem.flat:
        return ()
    if problem.stage.family and problem.family.is_canonical and prior_is_faint(setup, coef, factor):
        return ()
    cause = _separating_dummies(problem)
    if cause is None and not has_maximum(setup, coef):
        cause = separation(setup, with_priors=False)
    if cause is None:
        return ()
    return (
        f"In {problem.where}, {cause}, so how large those coefficients are rests on the prior"
        f"{ONLY_ROUGH}.",
    )


def prior_is_faint(setup: Setup, coef: Floats, factor: Floats) -> Any:
    """A quick look, at one fit or a batch, which spares most a search for separation.

    Under separation, either the prior has much of the precision, or a Newton step without its
    pull would move some row's linear predictor by about one. That needs a canonical link.
    """
    prior = setup.prior
    # What the prior applies to, and then a factor of its covariance.
    targets = np.concatenate([coef[..., None], factor], axis=-1)
    targets[..., 0, :] += transposed_times(targets[..., 1:, :], setup.prior_origin[..., 1:])
    moves = targets[..., 1:]
    least_variance, share = revision_weights(prior.scale, prior.df)
    is_faint = (np.vecdot(moves, moves) / least_variance).max(axis=-1) <= _FAINT_SHARE
    if not np.count_nonzero(is_faint):
        return is_faint
    gaps = targets[..., 0] - prior.mean
    pull = gaps / (least_variance + share * gaps * gaps)
    step = times(factor, transposed_times(moves, pull))
    return is_faint & (np.abs(setup.problem.x.times_each(step)).max(axis=-1) < _FAINT_MOVE)


def has_maximum(setup: Setup, coef: Floats) -> bool:
    """Whether a few Newton steps from `coef` show that there is no separation.

    This spares the linear programme, which is far slower. False proves nothing.
    """
    problem = setup.problem
    basis = setup.basis
    if problem.stage.family is None:
        likelihood = StageLikelihood(problem, basis.z)
        start = np.linalg.solve(likelihood.by_predictor(basis.as_matrix()), coef)
        return any(is_settled(likelihood, step) for _, step in newton_steps(likelihood, start))
    if not any(problem.stage.margins(problem.y)):
        return True
    glm = GlmLikelihood(problem, basis, keep_rows=True)
    for point, step in newton_steps(glm, basis.from_original(coef)):
        if proves_maximum(problem, point.rows("score"), point.rows("weights"), basis.z.times(step)):
            return True
    return False


def proves_maximum(problem: Problem, score: Floats, weights: Floats, moves: Floats) -> Any:
    """Whether a Newton step, which `moves` the rows, rules out separation; for a batch, in each.

    After the step the scores cancel exactly, which with their signs intact is a proof.
    """
    margins = [rows for rows, _ in problem.stage.margins(problem.y)]
    if not margins:
        return True
    side = (margins[0].astype(np.float64) - margins[1]) * (problem.weights > 0)
    return ((side * (score - 2 * weights * moves) > 0) | (side == 0)).all(axis=-1)


def is_settled(likelihood: StageLikelihood, step: Floats) -> bool:
    """Whether a Newton step for the likelihood alone is too small for there to be separation."""
    with np.errstate(all="ignore"):  # Under separation, a step can be too long to add up.
        return bool(np.abs(likelihood.eta(step, likelihood.z)).max() < _SETTLED_MOVE)


def newton_steps(likelihood: Likelihood, coef: Floats) -> Iterator[tuple[Any, Floats]]:
    """A few points of the likelihood alone, each with the step from it. It may be a batch's."""
    for _ in range(_PROBING_STEPS):
        with np.errstate(all="ignore"):
            point = likelihood.at(coef)
        factor = None if point is None else inverse_factor(point.information())
        if point is None or factor is None:
            return
        step = times(factor, transposed_times(factor, point.gradient))
        yield point, step
        coef = coef + step


def separation(setup: Setup, *, with_priors: bool) -> str | None:
    """What separates the outcomes, if anything does; `with_priors`, despite the priors."""
    problem = setup.problem
    stage = setup.problem.stage
    free = np.isinf(setup.prior.scale) | (not with_priors)
    counted = problem.weights > 0
    x = problem.x.rows(counted)
    y = problem.y[counted]
    offered = None if problem.offered is None else problem.offered[:, counted]
    if not free.any() or not any(rows.any() for rows, _ in stage.margins(y, offered)):
        return None
    if with_priors and (bins := problem.prior.bin_counts) is not None and bins.any():
        x = x.stacked_on(Matrix.of(np.tile(setup.moments.means, (int(np.count_nonzero(bins)), 1))))
        y = np.append(y, np.flatnonzero(bins))
    centres, sizes = _typical_values(x, problem.intercept)
    standard = sp.csr_array(x.with_dense(x.dense - centres[x.dense_at]).to_sparse() / sizes)
    # A coefficient with a prior cannot run away, and an intercept's applies at one point.
    held = sp.eye_array(x.width, format="lil")
    if problem.intercept:
        held[0, 1:] = ((setup.prior_origin - centres) / sizes)[1:]
    ones = sp.csr_array(np.ones((len(x), 1)))
    blocks: list[Any] = [
        ones if stage.is_lone(p) else standard[:, used] for p, used in enumerate(stage.columns)
    ]
    margins = [
        sp.hstack([block[rows] * weight for block, weight in zip(blocks, combination, strict=True)])
        for rows, combination in stage.margins(y, offered)
    ]
    restricted = sp.block_diag([_held(held.tocsr(), free, used) for used in stage.columns])
    columns = np.concatenate([np.arange(x.width)[used] for used in stage.columns])
    is_slope = np.array([not problem.names[j].startswith(INTERCEPT) for j in columns])
    direction = _direction(
        sp.csr_array(sp.vstack([*margins, restricted, -restricted])), np.where(is_slope, 1.0, 1e-3)
    )
    if direction is None:
        return None
    return _described(problem, np.unique(columns[(direction != 0) & is_slope]).tolist())


def _held(held: sp.csr_array, free: Bools, columns: slice) -> sp.csr_array:
    """The combinations of one predictor's parameters that have a prior."""
    if columns == slice(1):
        return sp.csr_array((0, 1))
    return held[columns, columns][~free[columns]]


def _typical_values(x: Matrix, intercept: bool) -> tuple[Floats, Floats]:
    """Each column's centre and size, by medians so that one wild value distorts neither."""
    centres = np.zeros(x.width)
    sizes = np.ones(x.width)
    for at, column in zip(x.dense_at, x.dense.T, strict=True):
        centres[at] = np.median(column) if intercept and at else 0.0
        if len(gaps := np.abs(column[column != centres[at]] - centres[at])):
            sizes[at] = np.median(gaps)
    if x.sparse is not None:
        largest = abs(x.sparse).max(axis=0).toarray().ravel()
        sizes[x.sparse_at] = np.where(largest > 0, largest, 1.0)
    return centres, sizes


def _separating_dummies(problem: Problem) -> str | None:
    """The levels of a large factor whose rows all have one outcome: a quick first look."""
    x = problem.x
    margins = list(problem.stage.margins(problem.y)) if problem.stage.family else []
    if x.sparse is None or not margins or x.sparse.data.min(initial=0) < 0:
        return None
    rises, falls = (x.sparse.T @ (rows * problem.weights) > 0 for rows, _ in margins)
    found = x.sparse_at[rises != falls].tolist()
    return _described(problem, found) if found else None


def _described(problem: Problem, columns: list[int]) -> str:
    subject = listing(problem.names[j] for j in columns) if columns else "the intercept"
    return f"{subject} separate{'' if len(columns) > 1 else 's'} the outcomes"


def _direction(margins: sp.csr_array, costs: Floats) -> Floats | None:
    """The cheapest direction d with `margins @ d` nowhere negative and somewhere positive.

    Each row of `margins` is one way in which an observation's fit improves. If such a
    direction exists, the likelihood rises along it for ever (Albert and Anderson,
    1984). The linear programme starts on a few rows and adds those it violates.
    """
    from scipy.optimize import linprog

    largest = np.maximum(abs(margins).max(axis=1).toarray().ravel(), 1e-300)
    margins = sp.csr_array(margins / largest[:, None])
    count, width = margins.shape
    average = sp.csr_array(margins.sum(axis=0)[None] / count)
    batch = max(_ROWS_PER_ROUND, 4 * width)
    active = np.arange(0, count, count // batch + 1)
    while True:
        rows = sp.vstack([margins[active], average])
        result = linprog(  # type: ignore[call-overload]  # It does take sparse arrays.
            np.tile(costs, 2),
            A_ub=sp.hstack([-rows, rows]),
            b_ub=np.append(np.zeros(len(active)), -1.0),
        )
        if result.x is None:
            return None
        direction: Floats = result.x[:width] - result.x[width:]
        slack = margins @ direction
        slack[active] = 0
        violated = np.flatnonzero(slack < -1e-7)
        if not len(violated):
            return np.where(np.abs(direction) > 1e-6 * np.abs(direction).max(), direction, 0.0)
        active = np.concatenate([active, violated[np.argsort(slack[violated])[:batch]]])
