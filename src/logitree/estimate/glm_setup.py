"""What both engines need before they fit a generalised linear model, worked out once."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.errors import DataError
from logitree.estimate.conditioning import Basis, Moments
from logitree.estimate.identification import examine
from logitree.estimate.penalties import StudentPenalty
from logitree.estimate.problem import GlmProblem
from logitree.model.account import CoefPrior

# arm loses about this factor of its precision, and soon fails, on a column so far out.
_FAR_FROM_ZERO = 1e5
FLAT_ADVICE = "Use the default prior, which always gives finite estimates, or simplify the formula."


@dataclass(frozen=True)
class GlmSetup:
    """`prior` is in each column's own units. Both engines measure columns from `centres`."""

    problem: GlmProblem
    moments: Moments
    centred: Basis
    prior: CoefPrior
    centres: Floats
    notes: tuple[str, ...]

    @classmethod
    def of(cls, problem: GlmProblem) -> GlmSetup:
        if problem.family.has_dispersion:
            _require_residual_variation(problem)
        moments, centred, notes = examine(problem, FLAT_ADVICE)
        at_means = problem.scaled and problem.intercept
        scale = problem.prior.scale / arm_divisors(problem, moments)
        prior = replace(problem.prior, scale=scale, at_means=at_means)
        size = np.where(moments.constant, 1 / math.sqrt(moments.total), moments.sds)
        movable = (centred.centres != 0) & at_means & (not problem.flat)
        far = movable & (np.abs(moments.means) > _FAR_FROM_ZERO * size)
        centres = np.where(far, moments.means, 0.0) if prior.centres is None else prior.centres
        return cls(problem, moments, centred, prior, centres, notes)

    @cached_property
    def basis(self) -> Basis:
        precision = self.problem.starting_dispersion / self.prior.scale**2
        return self.centred.whitened(self.problem.repeats, precision)

    def penalties(self) -> list[StudentPenalty]:
        problem = self.problem
        if problem.flat:
            return []
        # For a Gaussian, arm looks at the columns' spreads on its first step alone.
        spread_once = problem.scaled and problem.family.name == "gaussian"
        first_scale = self.prior.scale / self.moments.spread if spread_once else None
        return [StudentPenalty(self.prior, *self.prior_maps(self.basis), first_scale)]

    def prior_maps(self, basis: Basis) -> tuple[Floats, Floats]:
        """From coefficients in `basis` to what the prior applies to, and to arm's coefficients."""
        arms = basis.intercept_at(self.centres)
        return basis.intercept_at(self.moments.means) if self.prior.at_means else arms, arms


@dataclass(frozen=True)
class GlmResult:
    """One engine's answer, in the problem's own columns. `factor` leaves out the dispersion."""

    coef: Floats
    factor: Floats
    pearson: float
    warnings: list[str] = field(default_factory=list)
    controlled: bool = False


def arm_divisors(problem: GlmProblem, moments: Moments) -> Floats:
    """What arm divides each prior scale by. For a Gaussian it looks at the response alone."""
    if not problem.scaled:
        return np.ones(problem.x.width)
    if problem.family.name == "gaussian":
        return np.full(problem.x.width, 1 / (2 * problem.y.std(ddof=1)))
    return moments.spread


def _require_residual_variation(problem: GlmProblem) -> None:
    if len(problem.x) <= problem.x.width:
        reason = f"{len(problem.x)} rows leave no residuals for {problem.x.width} coefficients"
    elif np.ptp(problem.y) == 0:
        reason = "the response is the same in every row"
    else:
        return
    raise DataError(
        f"Cannot estimate the dispersion of the {problem.family.name} family: {reason}."
    )
