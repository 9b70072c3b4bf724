"""A wide model's steps, with their information in single precision wherever that changes nothing.

The solver corrects such a step by the exact information's product with it, which leaves the square
of the rounding error. Nothing corrects the variances from which priors revise their scales, so a
step is rounded only if those scales hardly matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.data.conditioning import Basis
from logitree.estimate.glm_likelihood import GlmLikelihood, GlmPoint
from logitree.estimate.objective import Point
from logitree.estimate.penalties import StudentByEM
from logitree.estimate.solver import RoundedPoint
from logitree.model.problem import Problem

# The information of so many dense columns is most of a step's cost.
_FROM_COLUMNS = 100
# After a step that changes the deviance by a smaller share, the next is likely to be the last.
_ABOVE_CHANGE = 1e-5
# A variance's rounding error is about 1e-7 times its inflation. These keep the square of that, and
# its effect through the priors, under about 1e-10 of a coefficient.
_MOST_INFLATION = 100
_MOST_SWAY = 1e-3


def gains_from_rounding(problem: Problem) -> bool:
    """Only a canonical link's steps are Newton's. Others can magnify the least error."""
    family = problem.family
    is_wide = len(problem.x.dense_at) >= _FROM_COLUMNS
    return is_wide and family.is_canonical and not family.has_dispersion


class _Rounded(RoundedPoint):
    """A generalised linear model's point, whose information is worked out once."""

    exact: GlmPoint

    @cached_property
    def _information(self) -> Floats:
        weights = [part.weights for part in self.exact.parts]
        return self.exact.likelihood.information(weights, single=True)

    def information(self) -> Floats:
        return self._information

    def error_times(self, step: Floats) -> Floats:
        z = self.exact.likelihood.basis.z
        exact = z.transposed_times(self.exact.rows("weights") * z.times(step))
        return self._information @ step - exact


class RoundingLikelihood(GlmLikelihood):
    """For plain steps under these `penalties`."""

    def __init__(self, problem: Problem, basis: Basis, penalties: Sequence[StudentByEM]) -> None:
        super().__init__(problem, basis)
        self.penalties = penalties

    def update(self, before: Point, after: Point, factor: Floats) -> Point:
        assert isinstance(after, GlmPoint)
        if abs(after.deviance - before.deviance) < _ABOVE_CHANGE * after.deviance:
            return after
        before = before.exact if isinstance(before, RoundedPoint) else before
        assert isinstance(before, GlmPoint)
        repeats = self.problem.repeats
        total = len(self.basis.z) if repeats is None else repeats.sum()
        # About the diagonal of the information, which must also be within a single's range.
        sizes = self.basis.gram.diagonal() * (before.rows("weights").sum() / total)
        if sizes.max() > 1e20 or ((sizes > 0) & (sizes < 1e-20)).any():
            return after
        inflation = (np.vecdot(factor, factor) * sizes).max()
        sway = sum(penalty.sway(factor) for penalty in self.penalties)
        is_safe = inflation < _MOST_INFLATION and inflation * sway < _MOST_SWAY
        return _Rounded(after) if is_safe else after
