"""The one NumPy solver: penalised iteratively reweighted least squares.

A model is a likelihood and some penalties. Each step maximises their quadratic
expansion, and each penalty may then revise itself, as in an EM algorithm.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.linear import inverse_factor
from logitree.estimate.problem import MAX_STEPS
from logitree.parallel import check_cancelled

# R's rule: stop when the deviance changes by less than this share of itself.
_R_TOLERANCE = 1e-8
# Controlled steps stop when the gain that they promise is below this share of it.
_PROMISE_TOLERANCE = 1e-14
_MOST_HALVINGS = 60
# Plain steps that have gone uphill this often are going round in circles.
_MOST_UPHILL_STEPS = 50


class Point(Protocol):
    """The expansion of a log-likelihood, times the dispersion, about some coefficients."""

    @property
    def deviance(self) -> float: ...
    @property
    def gradient(self) -> Floats: ...
    def information(self) -> Floats: ...


class Likelihood(Protocol):
    dispersion: float

    def at(self, coef: Floats) -> Point | None:
        """None where the coefficients give impossible means."""

    def update(self, before: Point, after: Point, factor: Floats) -> None:
        """Revise the dispersion after a step whose unscaled covariance has this factor."""


class Penalty(Protocol):
    def value(self, coef: Floats) -> float:
        """Minus twice the log prior, up to a constant."""

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        """The gradient of the log prior, and its precision."""

    def update(self, coef: Floats, factor: Floats) -> None:
        """Revise any scales, given coefficients whose covariance has this factor."""


@dataclass(frozen=True)
class Solution:
    """`factor` is that of the last step's covariance, without the dispersion."""

    coef: Floats
    factor: Floats
    point: Point


def solve(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    first: Point | None = None,
    *,
    controlled: bool,
    tolerance: float = _PROMISE_TOLERANCE,
    refinements: int = 0,
) -> Solution | None:
    """Iterate from `coef`; return None if the steps do not converge.

    A cold start expands the likelihood about starting means instead, and passes that
    as `first`. Plain steps are R's, and stop where R's do. `controlled` steps are
    halved until they improve the penalised deviance. Penalties may revise themselves up
    to `refinements` more times on each expansion, which costs no pass over the data.
    """
    point = first or likelihood.at(coef)
    uphill, pace, last_move = 0, 1.0, np.zeros_like(coef)
    for _ in range(MAX_STEPS):
        check_cancelled()
        if point is None:
            return None
        dispersion = likelihood.dispersion
        expansion = _penalised(point, penalties, coef, dispersion, refinements)
        if expansion is None:
            return None
        gradient, precision, factor = expansion
        whitened = gradient @ factor
        settled = float(whitened @ whitened) < tolerance * (0.1 + abs(point.deviance))
        cold = point is first
        if controlled:
            # Revised penalties can send steps back and forth, each downhill in its own terms.
            turned_back = -gradient @ last_move > 0.5 * (last_move @ precision @ last_move)
            pace = pace / 2 if turned_back else min(1.0, pace * 1.25)
        moved = _move(
            likelihood,
            penalties,
            coef,
            pace * (factor @ whitened),
            to_beat=point if controlled and not (cold or settled) else None,
            may_shorten=controlled or not cold,
        )
        if moved is None:
            return None
        last_move = moved[0] - coef
        if controlled and np.abs(last_move).max() <= 1e-9 * np.abs(factor @ whitened).max():
            # Rounding has stalled the steps: at the optimum, or else against a boundary.
            settled = bool(whitened @ whitened < _R_TOLERANCE * (0.1 + abs(point.deviance)))
            if not settled:
                return None
        previous, (coef, point) = point, moved
        for penalty in penalties:
            penalty.update(coef, factor * np.sqrt(dispersion))
        likelihood.update(previous, point, factor)
        steady = settled if controlled else _close(point.deviance, previous.deviance)
        if steady and not cold and _close(likelihood.dispersion, dispersion):
            return Solution(coef, factor, point)
        uphill += not controlled and point.deviance > 1.01 * previous.deviance
        if uphill > _MOST_UPHILL_STEPS:
            return None
    return None


def _penalised(
    point: Point, penalties: Sequence[Penalty], coef: Floats, dispersion: float, refinements: int
) -> tuple[Floats, Floats, Floats] | None:
    """The log posterior's gradient and precision, and a factor of the latter's inverse."""
    information, last_step = point.information(), np.zeros_like(coef)
    for remaining in range(refinements, -1, -1):
        gradient, precision = point.gradient, information
        for penalty in penalties:
            pull, stiffness = penalty.expand(coef)
            gradient, precision = gradient + dispersion * pull, precision + dispersion * stiffness
        factor = inverse_factor(precision)
        if factor is None:
            return None
        if not remaining or not penalties:
            break
        step = factor @ (gradient @ factor)
        if (step - last_step) @ precision @ (step - last_step) < 1e-3 * (step @ gradient):
            break
        last_step = step
        for penalty in penalties:
            penalty.update(coef + step, factor * np.sqrt(dispersion))
    assert factor is not None
    return gradient, precision, factor


def _close(new: float, old: float) -> bool:
    return abs(new - old) < _R_TOLERANCE * (0.1 + abs(new))


def _move(
    likelihood: Likelihood,
    penalties: Sequence[Penalty],
    coef: Floats,
    step: Floats,
    *,
    to_beat: Point | None,
    may_shorten: bool,
) -> tuple[Floats, Point] | None:
    """Take the step, halved until it lands on possible means that do as well as `to_beat`."""

    def objective(at: Floats, point: Point) -> float:
        return point.deviance / likelihood.dispersion + sum(p.value(at) for p in penalties)

    ceiling = None if to_beat is None else objective(coef, to_beat)
    for _ in range(_MOST_HALVINGS if may_shorten else 1):
        point = likelihood.at(coef + step)
        if point is not None and (
            ceiling is None or objective(coef + step, point) <= ceiling + 1e-13 * abs(ceiling)
        ):
            return coef + step, point
        step = step / 2
    return None
