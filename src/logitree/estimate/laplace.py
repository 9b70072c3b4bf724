"""The likelihood of a multilevel stage, with the group effects integrated out by Laplace's method.

Its parameters are the coefficients, the free entries of the effects' Cholesky
factor and, for a Gaussian, the log of the residual standard deviation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.conditioning import Basis
from logitree.estimate.group_algebra import GroupSystem
from logitree.estimate.problem import GlmProblem
from logitree.estimate.solver import Point
from logitree.estimate.varying import GroupDesign
from logitree.parallel import check_cancelled

_MODE_TOLERANCE = 1e-9
_MOST_MODE_STEPS = 200
# Curvature comes from differences of the analytic gradient, over about this distance in eta.
_DIFFERENCE = 1e-5


@dataclass(frozen=True)
class _Mode:
    """The likeliest standardised effects `u`, and the rows' state there."""

    u: Floats
    eta: Floats
    mean: Floats
    score: Floats
    weights: Floats
    deviance: float
    system: GroupSystem


@dataclass(frozen=True)
class LaplacePoint:
    """`deviance` includes the prior on the covariances, and `loglik` does not."""

    likelihood: LaplaceLikelihood
    params: Floats
    mode: _Mode
    deviance: float
    gradient: Floats
    loglik: float

    def information(self) -> Floats:
        """Positive definite, and exact but for the determinant's curvature in the coefficients."""
        likelihood, mode = self.likelihood, self.mode
        width, x = likelihood.width, likelihood.basis.z
        weighted = likelihood.design.structure.matrix(mode.system.v * mode.weights)
        across = x.transposed_times_sparse(weighted)
        own = x.gram(mode.weights) - across @ mode.system.solve(across.T)
        curvature, _ = self._differences(range(width, len(self.params)))
        shared, rest = curvature[:width], curvature[width:]
        explained = shared.T @ np.linalg.lstsq(own, shared, rcond=None)[0]
        values, vectors = np.linalg.eigh((rest + rest.T) / 2 - explained)
        # Far from the optimum the surface can curve the wrong way.
        rest = explained + (vectors * np.maximum(np.abs(values), 1e-6)) @ vectors.T
        return np.block([[own, shared], [shared.T, rest]])

    @cached_property
    def exact(self) -> tuple[Floats, Floats]:
        """The observed information, and the derivatives of `u` by the parameters."""
        curvature, response = self._differences(range(len(self.params)))
        return (curvature + curvature.T) / 2, response

    def _differences(self, positions: range) -> tuple[Floats, Floats]:
        curvature, response = [], []
        for position in positions:
            step = np.zeros(len(self.params))
            step[position] = size = _DIFFERENCE * self.likelihood.units[position]
            moved = self.likelihood.at(self.params + step, near=self.mode)
            if moved is None:
                raise np.linalg.LinAlgError
            curvature.append((self.gradient - moved.gradient) / size)
            response.append((moved.mode.u - self.mode.u) / size)
        return np.column_stack(curvature), np.column_stack(response)


class LaplaceLikelihood:
    """A Gaussian's effects and errors are measured in `unit`, its response's standard deviation."""

    dispersion = 1.0

    def __init__(self, problem: GlmProblem, basis: Basis) -> None:
        self.problem, self.basis, self.family = problem, basis, problem.family
        self.design, self.width = GroupDesign.of(problem), basis.z.width
        self.gaussian = self.family.has_dispersion
        self.unit = float(problem.y.std()) if self.gaussian else 1.0
        self.z = self.design.z * self.unit
        self.entries = slice(self.width, self.width + len(self.design.entries[0]))
        total = len(problem.x) if problem.repeats is None else problem.repeats.sum()
        sizes = np.sqrt(basis.gram.diagonal() / total)
        self.units = np.ones(self.entries.stop + self.gaussian)
        self.units[: self.width] = self.unit / np.where(sizes > 0, sizes, 1.0)
        self._last: Floats = np.zeros(self.design.structure.size)

    def start(self, coef: Floats) -> Floats:
        return np.concatenate(
            [coef, self.design.starting_values(), [math.log(0.7)] * self.gaussian]
        )

    def residual_variance(self, params: Floats) -> float:
        return self.unit**2 * math.exp(2 * np.clip(params[-1], -40, 40)) if self.gaussian else 1.0

    def at(self, coef: Floats, near: _Mode | None = None) -> LaplacePoint | None:
        problem, design, values = self.problem, self.design, coef[self.entries]
        prior = (0.0, 0 * values) if problem.flat else design.minus_twice_log_prior(values)
        if prior is None:
            return None
        fixed = self.basis.z.times(coef[: self.width])
        fixed = fixed if problem.offset is None else fixed + problem.offset
        variance = self.residual_variance(coef)
        v = design.root(values).T @ self.z
        with np.errstate(all="ignore"):
            try:
                mode = self._find_mode(fixed, v, problem.weights / variance, near)
            except np.linalg.LinAlgError:
                return None
            if mode is None:
                return None
            gradient = self._gradient(mode, problem.weights / variance)
        gradient[self.entries] += prior[1]
        deviance = mode.deviance + float(mode.u @ mode.u) + mode.system.log_determinant
        deviance += len(fixed) * math.log(variance / self.unit**2)
        loglik = self._constant - deviance / 2
        return LaplacePoint(self, coef, mode, deviance + prior[0], -gradient / 2, loglik)

    def update(self, before: Point, after: Point, factor: Floats) -> None:
        assert isinstance(after, LaplacePoint)
        self._last = after.mode.u

    @cached_property
    def _constant(self) -> float:
        """The log-likelihood of a perfect fit, from which a deviance is measured."""
        y, weights = self.problem.y, self.problem.weights
        if self.gaussian:
            return float(np.log(weights / (2 * math.pi * self.unit**2)).sum()) / 2
        mean = self.family.starting_means(y, 1.0)
        lost = float(weights @ self.family.variance.half_deviance(y, mean))
        return self.family.loglik(y, self.family.link.predictor(mean), weights) + lost

    def _find_mode(
        self, fixed: Floats, v: Floats, weights: Floats, near: _Mode | None
    ) -> _Mode | None:
        structure, family, y = self.design.structure, self.family, self.problem.y
        u, best = self._last if near is None else near.u, math.inf
        step: Floats = np.zeros(structure.size)
        for _ in range(_MOST_MODE_STEPS):
            check_cancelled()
            trial = u + step
            eta = fixed + structure.times(v, trial)
            mean = family.link.mean(eta)
            deviance = 2 * float(weights @ family.variance.half_deviance(y, mean))
            if not deviance + trial @ trial <= best * (1 + 1e-12):
                if not step.any():
                    return None
                step = step / 2
                continue
            u, best = trial, deviance + float(trial @ trial)
            score, working = family.score_and_weights(y, eta, mean, weights)
            # A nearby system is good enough for the first step, which saves factorising.
            system = GroupSystem(structure, v, working) if near is None else near.system
            step = system.solve(structure.totals(v, score) - u)
            if near is None and np.abs(step).max() < _MODE_TOLERANCE:
                return _Mode(u, eta, mean, score, working, deviance, system)
            near = None
        return None

    def _gradient(self, mode: _Mode, weights: Floats) -> Floats:
        """Of the deviance. The mode moves with the parameters, and the determinant with it."""
        structure, system, v = self.design.structure, mode.system, mode.system.v
        inverse = system.inverse_by_row()
        leverage = (inverse * v).sum(axis=0)
        steepening, observed = self._weight_derivatives(mode, weights)
        pull = leverage * steepening
        target = structure.totals(v, pull)
        adjoint = system.solve(target)
        # The determinant has Fisher's weights, as in lme4, but the mode follows the observed ones.
        for _ in range(0 if self.family.is_canonical else _MOST_MODE_STEPS):
            change = system.solve(
                target - adjoint - structure.totals(v, observed * structure.times(v, adjoint))
            )
            adjoint = adjoint + change
            if np.abs(change).max() < _MODE_TOLERANCE / 100:
                break
        by_eta = pull - 2 * mode.score - observed * structure.times(v, adjoint)
        parts = zip(structure.by_row(mode.u), structure.by_row(adjoint), inverse, strict=True)
        by_slot = np.stack(
            [by_eta * u + mode.score * a + 2 * mode.weights * t for u, a, t in parts]
        )
        by_log_sd = [2 * (len(by_eta) - mode.deviance - mode.weights @ leverage)] * self.gaussian
        by_entry = (self.z @ by_slot.T)[self.design.entries]
        return np.concatenate([self.basis.z.transposed_times(by_eta), by_entry, by_log_sd])

    def _weight_derivatives(self, mode: _Mode, weights: Floats) -> tuple[Floats, Floats]:
        """By eta: that of the working weights, and minus that of the scores."""
        family = self.family
        if family.is_canonical:
            ratio = 1 - 2 * mode.mean if family.is_binomial else 0.0 if self.gaussian else 1.0
            return mode.weights * ratio, mode.weights
        (high_score, high), (low_score, low) = (
            family.score_and_weights(self.problem.y, eta, family.link.mean(eta), weights)
            for eta in (mode.eta + 1e-4, mode.eta - 1e-4)
        )
        return (high - low) / 2e-4, (low_score - high_score) / 2e-4
