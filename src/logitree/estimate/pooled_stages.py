"""Many pooled yes/no stages, taken through the solver's steps with no dense matrix of them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.estimate.objective import Likelihood, Penalty, Point
from logitree.estimate.parts import Part, part_for, require_joint_room
from logitree.estimate.penalties import StudentByEM
from logitree.estimate.pooling import REFINEMENTS, scale_penalties, stated_prior
from logitree.estimate.result import Estimate, JointEstimate
from logitree.estimate.solver import PROMISE_TOLERANCE, QUICK_STEPS, Solution, solve
from logitree.estimate.stacked import THREADED_FROM_ROWS
from logitree.estimate.unpenalised import check_unpenalised
from logitree.inference.pooled_covariance import (
    PooledFactor,
    PooledMatrix,
    PooledPrecision,
    Sharing,
)
from logitree.linear import positive_definite
from logitree.model.pooling import Pooling
from logitree.model.problem import Problem
from logitree.parallel import thread_map

# With fewer coefficients than this, dense matrices are as quick.
_FEWEST_COEFFICIENTS = 150
# With no prior on a shared slope, blocks lose digits as the square of its deviations' scale.
_WIDEST_SCALE = 10.0


def fit_by_blocks(
    problems: Sequence[Problem],
    pooling: Pooling,
    warm: Sequence[Estimate] | None,
    tolerance: float | None,
) -> JointEstimate | None:
    """The pooled fit; or None if it is small, or needs more than blocks can give."""
    size = sum(problem.x.width for problem in problems)
    if size < _FEWEST_COEFFICIENTS or any(problem.varying for problem in problems):
        return None
    if (np.isinf(pooling.shared.scale) & (pooling.scale > _WIDEST_SCALE)).any():
        return None
    require_joint_room(size, "the pooled stages")
    parts = [
        part_for(problem, places[places >= 0], aided=False)
        for problem, places in zip(problems, pooling.places.T, strict=True)
    ]
    stages = _Stages(parts, _sharing(pooling, [part.size for part in parts]))
    priors = _Priors(stages, pooling)
    if any(np.isinf(problem.prior.scale).any() for problem in problems):
        check_unpenalised(parts, stages.maps(), priors.stiffness())
    solution = solve(
        stages,
        [priors],
        stages.start(warm),
        controlled=True,
        tolerance=tolerance or PROMISE_TOLERANCE,
        refinements=REFINEMENTS,
        # The solver's slower method, for steps that do not settle, needs dense matrices.
        max_steps=min(problems[0].max_steps, QUICK_STEPS),
    )
    with suppress(np.linalg.LinAlgError):
        return _estimates(stages, priors, solution) if solution else None
    return None


def _sharing(pooling: Pooling, widths: list[int]) -> Sharing:
    by_stage = 1.0 * (np.arange(max(widths)) < np.array(widths)[:, None])
    by_slope = np.zeros((*by_stage.shape, len(pooling.columns)))
    slopes, stages = np.nonzero(pooling.places >= 0)
    columns = pooling.places[slopes, stages]
    by_stage[stages, columns] = ((pooling.scale != 0) / pooling.spread)[slopes]
    by_slope[stages, columns, slopes] = 1 / pooling.spread[slopes]
    return Sharing(by_stage, by_slope)


@dataclass(frozen=True)
class _StagesPoint(Point):
    """The stages' own points, as one."""

    stages: _Stages
    points: list[Point]
    deviance: float
    gradient: Floats

    def information(self) -> Any:
        stages = self.stages
        blocks = stages.padded(stages.each(lambda stage: self.points[stage].information()))
        return PooledPrecision(stages.sharing, blocks, np.zeros(len(self.gradient)))


class _Stages(Likelihood):
    """The stages' likelihoods, as a function of the free parameters."""

    def __init__(self, parts: list[Part], sharing: Sharing) -> None:
        self.parts = parts
        self.sharing = sharing

    def each(self, task: Callable[[int], Any]) -> list[Any]:
        threaded = len(self.parts[0].problem.x) >= THREADED_FROM_ROWS
        return thread_map(task, range(len(self.parts)), threaded=threaded)

    def padded(self, arrays: Sequence[Floats]) -> Floats:
        """The stages' vectors or square matrices, stacked."""
        stages, width = self.sharing.by_stage.shape
        stacked = np.zeros((stages, *[width] * arrays[0].ndim))
        for place, array in zip(stacked, arrays, strict=True):
            place[tuple(map(slice, array.shape))] = array
        return stacked

    def maps(self) -> list[Floats]:
        """For each stage, that from the free parameters to its coefficients."""
        whole = self.sharing.as_matrix().toarray()
        return list(whole.reshape(*self.sharing.by_stage.shape, -1))

    def start(self, warm: Sequence[Estimate] | None) -> Floats:
        """The nearest that the free parameters can come to the stages' own starts."""
        sharing = self.sharing
        starts = self.padded(self.each(lambda s: self.parts[s].start(warm[s] if warm else None)))
        shared = sharing.split(sharing.gradient(starts))[1] / (sharing.by_slope**2).sum(axis=(0, 1))
        rest = starts - sharing.by_slope @ shared
        return np.append(rest / np.where(sharing.by_stage == 0, np.inf, sharing.by_stage), shared)

    def at(self, coef: Floats) -> _StagesPoint | None:
        parts = self.parts
        by_stage = self.sharing.coefficients(coef)
        points = self.each(lambda s: parts[s].likelihood.at(by_stage[s, : parts[s].size]))
        if any(point is None for point in points):
            return None
        gradient = self.sharing.gradient(self.padded([point.gradient for point in points]))
        return _StagesPoint(self, points, sum(point.deviance for point in points), gradient)


class _Priors(Penalty):
    """All the priors: the stages' own, those stated for shared slopes, and the normal scales."""

    def __init__(self, stages: _Stages, pooling: Pooling) -> None:
        self.sharing = sharing = stages.sharing
        by_stage = [part.penalties(np.eye(part.size)) for part in stages.parts]
        self.unpooled = StudentByEM.stacked(by_stage, sharing.by_stage.shape[1])
        shared = np.arange(len(pooling.columns))
        self.stated = stated_prior(pooling, shared, len(shared))
        slopes, holders = np.nonzero((pooling.places >= 0) & (pooling.scale != 0)[:, None])
        deviations = holders * sharing.by_stage.shape[1] + pooling.places[slopes, holders]
        given, self.learned = scale_penalties(
            pooling, sharing.by_stage.size + shared, deviations, slopes, sum_to_zero=True
        )
        self.scales = [*given, *self.learned.values()]

    def value(self, coef: Floats) -> float:
        return (
            self.unpooled.value(self.sharing.coefficients(coef))
            + sum(prior.value(self.sharing.split(coef)[1]) for prior in self.stated)
            + sum(scale.value(coef) for scale in self.scales)
        )

    def expand(self, coef: Floats) -> tuple[Floats, Any]:
        sharing = self.sharing
        diagonal = sum((scale.precisions(len(coef)) for scale in self.scales), np.zeros(len(coef)))
        pulls, blocks = self.unpooled.expand(sharing.coefficients(coef))
        gradient = sharing.gradient(pulls) - diagonal * coef
        shared = slice(sharing.by_stage.size, None)
        for prior in self.stated:
            pull, precision = prior.expand(coef[shared])
            gradient[shared] += pull
            diagonal[shared] += precision.diagonal()
        return gradient, PooledPrecision(sharing, blocks, diagonal)

    def stiffness(self) -> Floats:
        """The diagonal of their precision, as it stands."""
        matrix = self.sharing.as_matrix()
        precision = self.expand(np.zeros(matrix.shape[1]))[1]
        from_blocks = matrix.multiply(sp.block_diag(precision.blocks) @ matrix).sum(axis=0)
        return np.asarray(precision.diagonal + from_blocks)

    def update(self, coef: Floats, factor: Any) -> None:
        sharing = self.sharing
        roots = np.linalg.cholesky(factor.stage_covariances())
        self.unpooled.update(sharing.coefficients(coef), roots)
        variances = factor.variances()
        for prior in self.stated:
            # Each of these priors watches one slope, so their covariances do not matter.
            prior.update(sharing.split(coef)[1], np.sqrt(sharing.split(variances)[1])[:, None])
        for scale in self.learned.values():
            scale.revise(coef, variances[scale.at])


def _estimates(stages: _Stages, priors: _Priors, solution: Solution) -> JointEstimate:
    sharing = stages.sharing
    coef = solution.coef
    point = solution.point
    assert isinstance(point, _StagesPoint)
    information = point.information()
    precision = information + priors.expand(coef)[1]
    factor: PooledFactor | None = precision.inverse_factor()
    if factor is None:
        raise np.linalg.LinAlgError
    covariances = factor.stage_covariances()
    # Pooling counts what the data determine; otherwise every parameter counts, as in R.
    determined = float((information.blocks * covariances).sum())
    parameters = determined if priors.scales else int(sharing.is_used.sum())
    doubts = []
    scales = {}
    for name, penalty in priors.learned.items():
        with_pooled = factor.covariances_with(penalty.at)
        doubt, reweighing, error = penalty.doubt(coef, with_pooled[penalty.at])
        first, second = reweighing.widening(doubt.weights, sharing.coefficients(with_pooled))
        covariances += first @ second.mT
        doubts.append(doubt)
        scales[name] = float(penalty.scale), error
    width = sharing.by_stage.shape[1]
    to_original = [part.to_original(np.eye(part.size, width)) for part in stages.parts]
    whole = PooledMatrix(
        left=sp.csr_array(sp.block_diag(to_original) @ sharing.as_matrix()),
        by_stage=sharing.by_stage,
        by_slope=sharing.by_slope,
        blocks=precision.blocks,
        diagonal=precision.diagonal,
        doubts=tuple(doubts),
    )
    share = (
        _prior_share(stages, information.blocks, whole.dense)
        if stages.parts[0].problem.sandwich
        else None
    )
    found = []
    for part, at, padded, covariance in zip(
        stages.parts, point.points, sharing.coefficients(coef), covariances, strict=True
    ):
        params = padded[: part.size]
        root = np.linalg.cholesky(positive_definite(covariance[: part.size, : part.size]))
        estimate = part.estimate(params, root, loglik=part.loglik(at, params))
        found.append(replace(estimate, joint_factor=whole, prior_share=share))

    def logliks_at(coefficients: list[Floats]) -> list[float]:
        pairs = zip((part.problem for part in stages.parts), coefficients, strict=True)
        return [problem.loglik(problem.eta(given)) for problem, given in pairs]

    return JointEstimate(found, parameters, scales, logliks_at)


def _prior_share(stages: _Stages, informations: Floats, factor: Floats) -> Floats:
    """What the data leave of the precision, in the coordinates that the joint `factor` whitens."""
    stops = np.cumsum([part.size for part in stages.parts])
    pairs = zip(stages.parts, np.split(factor, stops[:-1]), strict=True)
    moves = [part.from_original(rows) for part, rows in pairs]
    pulls = [
        information[: len(move), : len(move)] @ move
        for information, move in zip(informations, moves, strict=True)
    ]
    return np.asarray(np.eye(factor.shape[1]) - np.vstack(moves).T @ np.vstack(pulls))
