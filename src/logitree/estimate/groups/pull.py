"""How the integral over the first factor's groups pulls the other effects away from the mode."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.groups.nested import GroupSystem

# By what factors the true curvature may differ from Laplace's.
_SHARES = (0.2, 3.0)


@dataclass(frozen=True)
class Pull:
    """The `slopes` of the log-likelihood by those normals, and Laplace's `system` for them."""

    slopes: Floats
    system: GroupSystem

    def __sub__(self, other: Pull) -> Pull:
        return Pull(self.slopes - other.slopes, self.system)

    @cached_property
    def _moves(self) -> Floats:
        if not self.slopes.any():
            return self.slopes
        first = self.system.first
        return self.system.solve(np.append(np.zeros(first), self.slopes))[first:]

    @property
    def size(self) -> float:
        """The square of how far they would move, in their standard errors."""
        return max(float(self.slopes @ self._moves), 0.0)

    @property
    def furthest(self) -> float:
        """About how far any one would move, likewise."""
        return float(np.sqrt(np.abs(self.slopes * self._moves).max(initial=0)))

    def times_needed(self, fall: Pull) -> float:
        """How many times a tilt is needed to cancel it, if once gives this `fall`."""
        achieved = float(fall.slopes @ self._moves) / self.size
        return 1 / float(np.clip(achieved, 1 / _SHARES[1], 1 / _SHARES[0]))
