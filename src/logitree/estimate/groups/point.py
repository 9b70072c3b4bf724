"""A marginal likelihood at some parameters, and its curvature there."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.groups.chosen import LAPLACE, Quadrature
from logitree.estimate.groups.curvature import NormalModel
from logitree.estimate.groups.missing import coefficient_information
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.pull import Pull
from logitree.estimate.groups.steps import Steps
from logitree.estimate.objective import Point
from logitree.linear import inverse_factor, positive_definite

# Curvature comes from differences of the analytic gradient, over about this distance in eta.
_DIFFERENCE = 1e-5
# Effects that move this much faster are about to change modes, so differences reach further.
_AT_A_JUMP = 50
_ACROSS_A_JUMP = 0.1
# Coefficients times rows times nodes: so few that a difference for each coefficient takes no time.
_CHEAP_DIFFERENCES = 500_000
# Under heavy tails, the most by which the observed information is taken to be below the expected.
_MOST_LOSS = 0.75
# The share of a scale's precision by which a cheaper curvature may be out.
_CURVATURE_ERROR = 0.05
# The same for one parameter by itself, which on a ridge is far more precise than it is jointly.
_SLIGHT_PULL = 0.003
# About how far one step may move a scale, in units of eta.
_LONGEST_STEP = 0.5
# About the precision of a weak prior, for a unit of eta. A rough information says nothing below it.
FAINT = 0.05


@dataclass(frozen=True)
class MarginalPoint(Point):
    """`deviance` and `gradient` include the prior on the covariances, and the rest do not.

    `laplace` is the log-likelihood by that method, and `gain` what the `quadrature` adds to it.
    `crossing_gain` is that of any `AveragedDeterminant`, and `moments` are those of its `Average`.
    """

    likelihood: Any
    params: Floats
    mode: Mode
    deviance: float
    gradient: Floats
    by_roots: list[Floats]
    laplace: float
    gain: float
    crossing_gain: float
    moments: list[Floats]
    pull: Pull
    quadrature: Quadrature

    @cached_property
    def _origin(self) -> MarginalPoint:
        if self.quadrature.curving is self.quadrature or not self.quadrature.bins:
            return self
        with np.errstate(all="ignore"):
            return _found(self.likelihood.with_nodes(self, self.quadrature.curving))

    @cached_property
    def normal_model(self) -> NormalModel:
        with np.errstate(all="ignore"):
            if self.likelihood.is_smooth and not self.quadrature.is_slight:
                with suppress(np.linalg.LinAlgError):
                    model = NormalModel.of(self.mode, self.quadrature)
                    # Under heavy tails, the average curvature can have the wrong sign.
                    if np.isfinite(model.information).all():
                        return model
            return NormalModel.of(self.mode, LAPLACE)

    def information(self) -> Floats:
        """Positive definite, and near enough to the truth for steps to converge quickly."""
        likelihood = self.likelihood
        width = likelihood.width
        steps: Steps = likelihood.steps
        # Along a ridge, even a slight error in the coefficients' part makes the steps crawl.
        if likelihood.is_rough or (steps.are_many and not likelihood.gaussian):
            information = steps.information(self.params, self._rough, self._observed)
        elif (earlier := steps.still_good(self.params)) is not None:
            information = earlier
        else:
            information = self._with_scales(self._differences(range(width, len(self.params)))[0])
        steps.latest_information = information
        return information

    def _rough(self) -> Floats:
        likelihood = self.likelihood
        width = likelihood.width
        curvature = self.normal_model.scale_columns(self.by_roots)
        if likelihood.has_prior:
            curvature[width:] += likelihood.design.prior_precision(self.params[width:])
        units = likelihood.units[:width, None]
        fixed = positive_definite(self.normal_model.information) * units * units.T
        damped = fixed @ np.linalg.solve(fixed + FAINT * np.eye(width), curvature[:width] * units)
        return self._with_scales(np.vstack([damped / units, curvature[width:]]))

    def _observed(self) -> Floats:
        """That of this very approximation, however few its nodes, for steps that are slow."""
        coefficients = self._by_normal_model() if self.likelihood.is_wide else None
        return positive_definite(self._at_every_node()._curvature(coefficients)[0])

    def _with_scales(self, curvature: Floats) -> Floats:
        """The information, given its columns for the scales."""
        likelihood = self.likelihood
        width = likelihood.width
        fixed = positive_definite(self.normal_model.information)
        shared = curvature[:width]
        rest = curvature[width:]
        # Columns in very different units would otherwise look collinear.
        units = likelihood.units[:width, None]
        scaled = shared * units
        explained = scaled.T @ np.linalg.lstsq(fixed * units * units.T, scaled, rcond=None)[0]
        values, vectors = np.linalg.eigh((rest + rest.T) / 2 - explained)
        # Far from the optimum the surface can curve the wrong way, or hardly at all.
        reach = _LONGEST_STEP / np.abs(vectors / likelihood.units[width:, None]).max(axis=0)
        pulls = np.abs(self.gradient[width:] @ vectors) if likelihood.is_rough else 0.0
        least = np.maximum(pulls / reach, 1e-6)
        rest = explained + (vectors * np.maximum(np.abs(values), least)) @ vectors.T
        return np.block([[fixed, shared], [shared.T, rest]])

    def exact_information(self) -> Floats:
        information = self.exact[0].copy()
        width = self.likelihood.width
        if self.likelihood.reml:
            # As in lmer, the errors take the variances as known; degrees of freedom allow for them.
            information[:width, :width] = self.normal_model.information
            information[:width, width:] = information[width:, :width] = 0
        return information

    @cached_property
    def variances(self) -> list[Floats]:
        """For each factor, normals by groups: the share of their variance that the data leave."""
        inverse = self.mode.laplace.system.inverse()
        return [inverse[f, f].diagonal().T.clip(0, 1) for f in range(len(self.by_roots))]

    @property
    def residual_df(self) -> float:
        """Of a Gaussian's residual variance."""
        likelihood = self.likelihood
        if not likelihood.gaussian:
            return math.inf
        spent = sum(float((1 - left).sum()) for left in self.variances)
        return float(max(len(likelihood.problem.y) - likelihood.width - spent + 1, 1))

    @cached_property
    def exact(self) -> tuple[Floats, Floats]:
        """The observed information, and the derivatives of `u` by the parameters."""
        return self._curvature(self._coefficients())

    def _curvature(self, coefficients: tuple[Floats, Floats] | None) -> tuple[Floats, Floats]:
        likelihood = self.likelihood
        if coefficients is None:
            curvature, response = self._differences(range(len(self.params)))
            return (curvature + curvature.T) / 2, response
        fixed, response = coefficients
        # With many scales, a cheaper curvature is worth trying first.
        if likelihood.is_rough:
            curvature, by_scales = self._with_scale_differences(fixed)
            if self._origin is self or self._holds_at_every_node(curvature):
                return curvature, np.hstack([-response, by_scales])
        curvature, by_scales = self._at_every_node()._with_scale_differences(fixed)
        return curvature, np.hstack([-response, by_scales])

    def _at_every_node(self) -> MarginalPoint:
        """The same point, whose curvature takes no shortcut."""
        if not self.quadrature.bins:
            return self
        every_node = replace(self.quadrature, is_slight=False, for_curvature=None)
        return replace(self, quadrature=every_node)

    def _coefficients(self) -> tuple[Floats, Floats] | None:
        """The coefficients' information, and how far `u` falls as they rise.

        None if they must come from differences. R's are those of its own approximation, so that
        holds for Laplace's method and for stated nodes, unless there are too many coefficients.
        """
        likelihood = self.likelihood
        chooser = likelihood.chooser
        is_wide = likelihood.is_wide
        if not (likelihood.is_smooth or is_wide):
            return None
        if self.quadrature is not LAPLACE and (is_wide or not chooser.nodes):
            nodes = chooser.with_spread(self.quadrature)
            if nodes and (found := coefficient_information(self.mode, nodes)):
                return found if likelihood.is_smooth else self._within_expected(found[0])
        rows = sum(len(piece.problem.y) for piece in likelihood.rows.pieces)
        cost = likelihood.width * rows * self.quadrature.most_nodes
        is_dear = cost > _CHEAP_DIFFERENCES or not likelihood.is_smooth
        return self._by_normal_model() if is_wide and is_dear else None

    def _within_expected(self, observed: Floats) -> tuple[Floats, Floats]:
        """Under heavy tails, a few rows can give the observed information a spike or a hole."""
        expected, response = self._by_normal_model()
        if (factor := inverse_factor(expected + np.diag(self._faint[: len(expected)]))) is None:
            return expected, response
        losses, vectors = np.linalg.eigh(factor.T @ (expected - observed) @ factor)
        back = np.linalg.solve(factor.T, vectors)
        return expected - (back * losses.clip(0, _MOST_LOSS)) @ back.T, response

    @property
    def _faint(self) -> Floats:
        return np.asarray(FAINT / self.likelihood.units**2)

    def _by_normal_model(self) -> tuple[Floats, Floats]:
        return self.normal_model.information, self.normal_model.response

    def _with_scale_differences(self, fixed: Floats) -> tuple[Floats, Floats]:
        """The whole information, from the coefficients'; and how `u` moves with the scales."""
        width = len(fixed)
        columns, response = self._differences(range(width, len(self.params)))
        curvature = np.hstack([np.vstack([fixed, columns[:width].T]), columns])
        return (curvature + curvature.T) / 2, response

    def _holds_at_every_node(self, curvature: Floats) -> bool:
        """One probe of a cheaper curvature. An ill-known scale feels even a slight change."""
        likelihood = self.likelihood
        factor = inverse_factor(curvature + np.diag(self._faint))
        if factor is None:
            return False
        scales = factor[:, likelihood.width :]
        step = scales.sum(axis=1)
        size = _DIFFERENCE / np.abs(step / likelihood.units).max()
        moved = likelihood.at(self.params + size * step, self, self.quadrature)
        if moved is None:
            return False
        error = self._changes_to(moved, _CURVATURE_ERROR / 4)[0] / size - curvature @ step
        return bool(np.abs(error @ scales).max() < _CURVATURE_ERROR)

    def _moved(self, position: int, distance: float) -> MarginalPoint:
        step = np.zeros(len(self.params))
        step[position] = distance * self.likelihood.units[position]
        return _found(self.likelihood.at(self.params + step, self._origin, self.quadrature.curving))

    def _changes(self, position: int, start: float, stop: float) -> tuple[Floats, Floats]:
        """How far the gradient falls, and the effects rise, between two moves of one parameter."""
        low = self._moved(position, start) if start else self._origin
        return low._changes_to(self._moved(position, stop), _SLIGHT_PULL)

    def _changes_to(self, other: MarginalPoint, slight: float) -> tuple[Floats, Floats]:
        """The same, as far as a nearby point, once the tilt has followed the parameters there.

        A tilt that stays put adds to the curvature. Up to a `slight` share of it, that is left.
        """
        fall = self.gradient - other.gradient
        rise = other.mode.settled - self.mode.settled
        pull = other.pull - self.pull
        bend = abs(float(fall @ (other.params - self.params)))
        if other.quadrature.sample or pull.size <= slight * bend:
            return fall, rise
        tilted = _found(self.likelihood.with_nodes(other, other.quadrature.tilted(pull.slopes)))
        times = pull.times_needed(other.pull - tilted.pull)
        return (
            fall + times * (other.gradient - tilted.gradient),
            rise + times * (tilted.mode.settled - other.mode.settled),
        )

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


def _found(point: MarginalPoint | None) -> MarginalPoint:
    if point is None:
        raise np.linalg.LinAlgError
    return point
