"""What every engine needs before it fits a stage, worked out once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.conditioning import Basis, Moments
from logitree.errors import DataError
from logitree.estimate.identification import examine
from logitree.model.account import StageAccount
from logitree.model.priors import CoefPrior
from logitree.model.problem import Problem
from logitree.records import amended

# arm loses about this factor of its precision, and soon fails, on a column so far out.
_FAR_FROM_ZERO = 1e5
BY_NUMPY = "the NumPy solver"


@dataclass(frozen=True)
class Setup:
    """A problem's columns measured, and its `prior` in their own units.

    `centred` is a basis that is safe to compute in. Both engines measure the columns from
    `centres`. `notes` say what only the prior determines.
    """

    problem: Problem
    moments: Moments
    centred: Basis
    prior: CoefPrior
    centres: Floats
    notes: tuple[str, ...]

    @classmethod
    def of(cls, problem: Problem) -> Setup:
        if problem.stage.family and problem.family.has_dispersion:
            _require_residual_variation(problem)
        return cls.measured(problem, *examine(problem))

    @classmethod
    def measured(
        cls, problem: Problem, moments: Moments, centred: Basis, notes: tuple[str, ...] = ()
    ) -> Setup:
        """From the columns' moments, which for a batch have its leading axis."""
        at_means = bool(problem.scaled) and problem.intercept
        scale = problem.prior.scale / problem.prior_divisors(moments.spread)
        prior = amended(problem.prior, scale=scale, at_means=at_means)
        size = np.where(moments.constant, 1 / np.sqrt(moments.total), moments.sds)
        movable = (centred.centres != 0) & at_means & (not problem.flat)
        far = movable & (np.abs(moments.means) > _FAR_FROM_ZERO * size)
        centres = np.where(far, moments.means, 0.0)
        if prior.centres is not None:
            centres[:] = prior.centres
        return cls(problem, moments, centred, prior, centres, notes)

    @cached_property
    def basis(self) -> Basis:
        """The centred columns, rotated apart if they overlap too much."""
        precision = self.problem.starting_dispersion / self.prior.scale**2
        return self.centred.whitened(self.problem.repeats, precision)

    @property
    def prior_origin(self) -> Floats:
        """The columns' values at which the intercept's prior applies."""
        return self.moments.means if self.prior.at_means else self.centres

    def prior_maps(self, basis: Basis) -> tuple[Floats, Floats]:
        """From coefficients in `basis` to what the prior applies to, and to arm's coefficients."""
        return basis.intercept_at(self.prior_origin), basis.intercept_at(self.centres)

    def account(self, **outcome: Any) -> StageAccount:
        """The stage's account, given how its fit went."""
        problem = self.problem
        known: dict[str, Any] = {
            "name": problem.stage.name,
            "prior": self.prior,
            "stated_prior": problem.prior,
            "scaled": problem.scaled,
            "notes": self.notes,
            "centres": self.centres if np.count_nonzero(self.centres) else None,
            "pseudo": problem.pseudo,
        }
        fields = known | outcome
        if fields["stated_prior"].is_flat:
            fields |= {"prior": None, "stated_prior": None}
        return StageAccount(**fields)


def _require_residual_variation(problem: Problem) -> None:
    if len(problem.x) <= problem.x.width:
        reason = f"{len(problem.x)} rows leave no residuals for {problem.x.width} coefficients"
    elif np.ptp(problem.y) == 0:
        reason = "the response is the same in every row"
    else:
        return
    raise DataError(
        f"Cannot estimate the dispersion of the {problem.family.name} family: {reason}."
    )
