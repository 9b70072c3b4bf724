"""The likelihood of a multilevel stage, with the group effects integrated out by Laplace's method.

Its parameters are the coefficients, the free entries of the effects' Cholesky
factor and, for a Gaussian, the log of the residual standard deviation.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.data.conditioning import Basis
from logitree.estimate.group_mode import Mode, find_mode
from logitree.estimate.solver import Likelihood, Point
from logitree.estimate.varying import GroupDesign
from logitree.linear import inverse_factor
from logitree.model.problem import Problem

# Curvature comes from differences of the analytic gradient, over about this distance in eta.
_DIFFERENCE = 1e-5
# Effects that move this much faster are about to change modes, so differences reach further.
_AT_A_JUMP = 50
_ACROSS_A_JUMP = 0.1


@dataclass(frozen=True)
class LaplacePoint(Point):
    """`deviance` includes the prior on the covariances, and `loglik` does not."""

    likelihood: LaplaceLikelihood
    params: Floats
    mode: Mode
    deviance: float
    gradient: Floats
    loglik: float

    def information(self) -> Floats:
        """Positive definite, and exact but for the determinant's curvature in the coefficients."""
        width = self.likelihood.width
        fixed, _ = self.likelihood.coefficient_information(self.mode)
        curvature, _ = self._differences(range(width, len(self.params)))
        shared = curvature[:width]
        rest = curvature[width:]
        # Columns in very different units would otherwise look collinear.
        units = self.likelihood.units[:width, None]
        scaled = shared * units
        explained = scaled.T @ np.linalg.lstsq(fixed * units * units.T, scaled, rcond=None)[0]
        values, vectors = np.linalg.eigh((rest + rest.T) / 2 - explained)
        # Far from the optimum the surface can curve the wrong way.
        rest = explained + (vectors * np.maximum(np.abs(values), 1e-6)) @ vectors.T
        return np.block([[fixed, shared], [shared.T, rest]])

    def exact_information(self) -> Floats:
        information = self.exact[0].copy()
        width = self.likelihood.width
        if self.likelihood.reml:
            # As in lmer, the errors take the variances as known; degrees of freedom allow for them.
            information[:width, :width] = self.likelihood.coefficient_information(self.mode)[0]
            information[:width, width:] = information[width:, :width] = 0
        return information

    @cached_property
    def reliabilities(self) -> Floats:
        """For each standardised effect, the share of its variance that the data account for."""
        left = np.ones(len(self.mode.u))
        for factor in self.mode.system.inverse_factors():
            left[: factor.shape[0]] -= (factor * factor).sum(axis=1)
        return left.clip(0, 1)

    @property
    def residual_df(self) -> float:
        """Of a Gaussian's residual variance."""
        likelihood = self.likelihood
        if not likelihood.gaussian:
            return math.inf
        return max(
            len(likelihood.problem.y) - likelihood.width - float(self.reliabilities.sum()) + 1, 1
        )

    @cached_property
    def exact(self) -> tuple[Floats, Floats]:
        """The observed information, and the derivatives of `u` by the parameters."""
        curvature, response = self._differences(range(len(self.params)))
        return (curvature + curvature.T) / 2, response

    def _moved(self, position: int, distance: float) -> LaplacePoint:
        step = np.zeros(len(self.params))
        step[position] = distance * self.likelihood.units[position]
        if (moved := self.likelihood.at(self.params + step, near=self.mode)) is None:
            raise np.linalg.LinAlgError
        return moved

    def _changes(self, position: int, start: float, stop: float) -> tuple[Floats, Floats]:
        """How far the gradient falls, and the effects rise, between two moves of one parameter."""
        low = self._moved(position, start) if start else self
        high = self._moved(position, stop)
        return low.gradient - high.gradient, high.mode.u - low.mode.u

    def _differences(self, positions: range) -> tuple[Floats, Floats]:
        """Minus the gradient's derivatives by some parameters, and the effects'."""
        likelihood = self.likelihood
        width = _DIFFERENCE
        changes = [self._changes(position, 0, width) for position in positions]
        if not likelihood.is_smooth and any(
            np.abs(moves).max() > _AT_A_JUMP * width for _, moves in changes
        ):
            # A scale near zero may leave no room for so long a reach.
            with suppress(np.linalg.LinAlgError):
                changes = [self._changes(p, -_ACROSS_A_JUMP, _ACROSS_A_JUMP) for p in positions]
                width = 2 * _ACROSS_A_JUMP
        sizes = width * likelihood.units[positions]
        curvature, response = map(np.column_stack, zip(*changes, strict=True))
        return curvature / sizes, response / sizes


class LaplaceLikelihood(Likelihood):
    """A Gaussian's effects and errors are measured in `unit`, its response's standard deviation.

    Under REML the coefficients are integrated out as well, with `prior_precision` for their prior.
    """

    def __init__(self, problem: Problem, basis: Basis, prior_precision: Floats | float = 0) -> None:
        self.problem = problem
        self.basis = basis
        self.family = problem.family
        self.design = GroupDesign.of(problem)
        self.width = basis.z.width
        self.gaussian = self.family.has_dispersion
        # Under heavy tails a group's effects can have two modes, and change from one to the other.
        self.is_smooth = self.family.link.name not in ("cauchit", "robit", "robust")
        self.reml = self.gaussian and problem.reml
        self.prior_precision = prior_precision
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

    def at(self, coef: Floats, near: Mode | None = None) -> LaplacePoint | None:
        problem = self.problem
        design = self.design
        values = coef[self.entries]
        prior = (0.0, 0 * values) if problem.flat else design.minus_twice_log_prior(values)
        if prior is None:
            return None
        fixed = self.basis.z.times(coef[: self.width])
        fixed = fixed if problem.offset is None else fixed + problem.offset
        variance = self.residual_variance(coef)
        v = design.root(values).T @ self.z
        rows = self.family, problem.y, problem.weights / variance, fixed
        with np.errstate(all="ignore"):
            try:
                if (mode := find_mode(*rows, design.structure, v, near or self._last)) is None:
                    return None
                gradient = self._gradient(mode)
            except np.linalg.LinAlgError:
                return None
        gradient[self.entries] += prior[1]
        deviance = mode.loss + mode.system.log_determinant
        deviance += len(fixed) * math.log(variance / self.unit**2)
        if self.reml:
            if (restriction := self._restriction(mode)) is None:
                return None
            deviance += restriction[0]
            gradient[self.width :] += restriction[1]
        loglik = self._constant - deviance / 2
        return LaplacePoint(self, coef, mode, deviance + prior[0], -gradient / 2, loglik)

    def coefficient_information(self, mode: Mode) -> tuple[Floats, Floats]:
        """That of the coefficients, with the effects free to adjust; and minus their adjustment."""
        x = self.basis.z
        weighted = self.design.structure.matrix(mode.system.v * mode.rows.weights)
        across = x.transposed_times_sparse(weighted)
        response = mode.system.solve(across.T)
        return x.gram(mode.rows.weights) - across @ response, response

    def _restriction(self, mode: Mode) -> tuple[float, Floats] | None:
        """What REML adds to the deviance, and its derivatives by the variances' parameters."""
        information, response = self.coefficient_information(mode)
        if (factor := inverse_factor(information + self.prior_precision)) is None:
            return None
        structure = self.design.structure
        by_slot = np.zeros_like(self.z)
        by_log_sd = 0.0
        for column, effects in zip(factor.T, (response @ factor).T, strict=True):
            left = self.basis.z.times(column) - structure.times(mode.system.v, effects)
            by_slot -= 2 * mode.rows.weights * left * structure.by_row(effects)
            by_log_sd -= 2 * float(mode.rows.weights @ left**2)
        log_determinant = -2 * float(np.log(factor.diagonal() / self.units[: self.width]).sum())
        return log_determinant, np.append((self.z @ by_slot.T)[self.design.entries], by_log_sd)

    def update(self, before: Point, after: Point, factor: Floats) -> None:
        assert isinstance(after, LaplacePoint)
        self._last = after.mode.u

    @cached_property
    def _constant(self) -> float:
        """The log-likelihood of a perfect fit, from which a deviance is measured."""
        y = self.problem.y
        weights = self.problem.weights
        if self.gaussian:
            constant = float(np.log(weights / (2 * math.pi * self.unit**2)).sum()) / 2
            # The restricted likelihood depends on the columns' units, and lmer's are the original.
            units = self.units[: self.width] * self.basis.as_matrix().diagonal()
            return constant + self.reml * float(np.log(units * math.sqrt(2 * math.pi)).sum())
        mean = self.family.starting_means(y, 1.0)
        lost = float(weights @ self.family.variance.half_deviance(y, mean))
        return self.family.loglik(y, self.family.link.predictor(mean), weights) + lost

    def _gradient(self, mode: Mode) -> Floats:
        """Of the deviance. The mode moves with the parameters, and the determinant with it."""
        structure = self.design.structure
        rows = mode.rows
        v = mode.system.v
        inverse = mode.system.inverse_by_row()
        leverage = (inverse * v).sum(axis=0)
        pull = leverage * rows.steepening
        adjoint = mode.newton.solve(structure.totals(v, pull))
        by_eta = pull - 2 * rows.score - rows.observed * structure.times(v, adjoint)
        parts = zip(structure.by_row(mode.u), structure.by_row(adjoint), inverse, strict=True)
        by_slot = np.stack(
            [by_eta * u + rows.score * a + 2 * rows.weights * t for u, a, t in parts]
        )
        by_log_sd = [2 * (len(by_eta) - rows.deviance - rows.weights @ leverage)] * self.gaussian
        by_entry = (self.z @ by_slot.T)[self.design.entries]
        return np.concatenate([self.basis.z.transposed_times(by_eta), by_entry, by_log_sd])
