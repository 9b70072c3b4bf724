"""The likelihood of a generalised linear model, evaluated block by block."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.data.conditioning import Basis
from logitree.data.matrix import Matrix
from logitree.estimate.objective import Likelihood, Point
from logitree.model.problem import Problem
from logitree.model.stages.glm_terms import GuardedTerms, glm_terms
from logitree.parallel import thread_map
from logitree.spec.family import Family

Result = TypeVar("Result")

# The vectors of one block stay in cache between the steps that make them.
_BLOCK_ROWS = 16_384
# Nearer to zero or one than this, a probability has lost digits that controlled steps need.
_NEAR_CERTAIN = 1e-6
_THREADED_FROM_VALUES = 1_000_000


@dataclass(frozen=True)
class _Part:
    """One block's share. `weights` are the working weights; the last two may be left out."""

    deviance: float
    gradient: Floats
    weights: Floats
    eta: Floats | None
    score: Floats | None


@dataclass(frozen=True)
class GlmPoint(Point):
    """A generalised linear model at some coefficients. Its information is Fisher's."""

    likelihood: GlmLikelihood
    parts: list[_Part]
    deviance: float
    gradient: Floats

    def information(self) -> Floats:
        return self.likelihood.information([part.weights for part in self.parts])

    def rows(self, name: str) -> Floats:
        """The `weights`, `eta` or `score` of every row."""
        return np.concatenate([getattr(part, name) for part in self.parts])


class GlmLikelihood(Likelihood):
    """A fast path for one predictor. With `keep_rows`, points keep each row's eta and score.

    Means are kept off zero and one as R keeps them, unless `exact_tails` is asked for.
    """

    def __init__(
        self,
        problem: Problem,
        basis: Basis,
        *,
        keep_rows: bool = False,
        exact_tails: bool = False,
    ) -> None:
        self.problem = problem
        self.basis = basis
        self.family = problem.family
        self.keep_rows = keep_rows or self.family.has_dispersion
        self.dispersion = problem.starting_dispersion
        self.pearson = 0.0
        self.exact_tails = exact_tails and self.family.is_yes_no
        self.failures = failures_of(self.family, problem.y)
        z = basis.z
        size = max(_BLOCK_ROWS, z.width**2 // 4)
        spans = [slice(start, start + size) for start in range(0, len(z), size)]
        self.blocks = [(span, z.rows(span)) for span in spans] if spans[1:] else [(spans[0], z)]

    def _over_blocks(self, task: Callable[[int, slice, Matrix], Result]) -> list[Result]:
        if len(self.blocks) == 1:
            return [task(0, *self.blocks[0])]
        threaded = len(self.basis.z) * self.basis.z.width >= _THREADED_FROM_VALUES
        return thread_map(
            lambda i: task(i, *self.blocks[i]), range(len(self.blocks)), threaded=threaded
        )

    def at(self, coef: Floats) -> GlmPoint | None:
        return self._expand(lambda span, z: self._part(span, z, z.times(coef) + self._offset(span)))

    def at_means(self, means: Floats, coef: Floats) -> GlmPoint | None:
        """The expansion about starting `means`, for a step that begins at `coef`."""

        def part(span: slice, z: Matrix) -> _Part | None:
            eta = self.family.link.predictor(means[span])
            return self._part(span, z, eta, lag=eta - self._offset(span) - z.times(coef))

        return self._expand(part)

    def _offset(self, span: slice) -> Floats | float:
        return 0.0 if self.problem.offset is None else self.problem.offset[span]

    def _expand(self, part_of: Callable[[slice, Matrix], _Part | None]) -> GlmPoint | None:
        def quietly(_: int, span: slice, z: Matrix) -> _Part | None:
            with np.errstate(all="ignore"):
                return part_of(span, z)

        parts = [part for part in self._over_blocks(quietly) if part]
        if len(parts) < len(self.blocks):
            return None
        gradient = sum((part.gradient for part in parts[1:]), parts[0].gradient)
        return GlmPoint(self, parts, sum(part.deviance for part in parts), gradient)

    def _part(self, span: slice, z: Matrix, eta: Floats, lag: Floats | None = None) -> _Part | None:
        family = self.family
        y = self.problem.y[span]
        prior_weights = self.problem.weights[span]
        mean = family.link.mean(eta)
        if self.exact_tails and not _NEAR_CERTAIN < mean.min() <= mean.max() < 1 - _NEAR_CERTAIN:
            terms = glm_terms(family, y, eta)
            # Even a perfect fit leaves shares uncertain.
            perfect = 0.0 if self.failures is not None else special.entr(y) + special.entr(1 - y)
            deviance = -2 * float(prior_weights @ (terms.log_likelihood + perfect))
        else:
            terms = GuardedTerms(family, y, eta, mean)
            failures = None if self.failures is None else self.failures[span]
            deviance = float(deviance_of(family, y, failures, eta, mean, prior_weights))
        if not math.isfinite(deviance):
            return None
        score, weights = terms.weighted(prior_weights)
        gradient = z.transposed_times(score if lag is None else score + weights * lag)
        if self.keep_rows:
            return _Part(deviance, gradient, weights, eta, score)
        return _Part(deviance, gradient, weights, None, None)

    def information(self, weights: list[Floats], *, single: bool = False) -> Floats:
        # In a Gaussian model, and on a logit's first step, the cross-product is already known.
        repeats = self.problem.repeats
        ratio = weights[0][0] / (1.0 if repeats is None else repeats[0])
        if self.problem.pseudo is None and all(
            _proportional(part, ratio, None if repeats is None else repeats[span])
            for part, (span, _) in zip(weights, self.blocks, strict=True)
        ):
            return ratio * self.basis.gram  # type: ignore[no-any-return]
        grams = self._over_blocks(lambda i, _, z: z.gram(weights[i], single=single))
        return sum(grams[1:], grams[0])

    def update(self, before: Point, after: Point, factor: Floats) -> Point:
        assert isinstance(before, GlmPoint)
        assert isinstance(after, GlmPoint)
        if not self.family.has_dispersion:
            return after
        weights = before.rows("weights")
        fall = before.rows("eta") - after.rows("eta")
        self.pearson = float(pearson_after(before.rows("score"), weights, fall))
        self.dispersion = float(
            next_dispersion(self.dispersion, self.pearson, self.basis.gram, factor, len(weights))
        )
        return after


def failures_of(family: Family, y: Floats) -> Floats | None:
    """1 - y, if every outcome is a yes or a no."""
    failures = 1 - y
    return failures if family.is_yes_no and not np.vdot(failures, y) else None


def deviance_of(
    family: Family, y: Floats, failures: Floats | None, eta: Floats, mean: Floats, weights: Floats
) -> Any:
    """Summed over the last axis. It is not finite where some mean is impossible."""
    if failures is None:
        total = 2 * np.vecdot(weights, family.variance.half_deviance(y, mean))
        return (
            np.where(eta.min(axis=-1) > 0, total, np.nan) if family.link.name == "sqrt" else total
        )
    # Each row's outcome has this probability, which saves a second logarithm.
    logs = failures - mean
    np.log(np.abs(logs, out=logs), out=logs)
    return -2 * np.vecdot(weights, logs)


def pearson_after(score: Floats, weights: Floats, fall: Floats) -> Any:
    """The working residuals' weighted sum of squares, once the predictors have had a `fall`."""
    residuals = fall + score / np.maximum(weights, 1e-300)
    return np.vecdot(weights, residuals * residuals)


def next_dispersion(dispersion: Any, pearson: Any, gram: Floats, factor: Floats, rows: Any) -> Any:
    """arm's step for one dispersion, or a batch: the residuals, plus the doubt about the fit."""
    doubt = ((gram @ factor) * factor).sum(axis=(-2, -1)) * dispersion
    return (pearson + doubt) / rows


def _proportional(values: Floats, ratio: float, repeats: Floats | None) -> bool:
    last = values[-1] / (1.0 if repeats is None else repeats[-1])
    if abs(last - ratio) > 1e-15 * ratio:
        return False
    each = values if repeats is None else values / repeats
    return bool(each.max() - ratio <= 1e-15 * ratio and ratio - each.min() <= 1e-15 * ratio)
