"""Whether two quadratures would give the same estimates and errors."""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.groups.point import FAINT, MarginalPoint
from logitree.estimate.groups.quadrature import strictness_for

# Nodes will do if more would move no estimate by this many standard errors.
_NEAR_ENOUGH = 0.2


class Gauge:
    """Measures by a rough covariance of the parameters near some point.

    Attributes:
        doubts: For each entry of the roots, its error over its effect's scale; at most one.
        last_distance: The furthest that an estimate moved in the last comparison, in errors.
    """

    def __init__(self, point: MarginalPoint) -> None:
        likelihood = point.likelihood
        if (information := likelihood.steps.latest_information) is None:
            information = point.information()
        self._units = units = likelihood.units
        self._entries = likelihood.entries
        precision = information * units * units[:, None] + FAINT * np.eye(len(units))
        self._covariance = np.linalg.pinv(precision, hermitian=True)
        self._errors = np.sqrt(np.abs(self._covariance.diagonal()))
        scales = [
            np.linalg.norm(root, axis=1)[shape.entries[0][: shape.size]]
            for root, shape in zip(point.mode.given.roots, likelihood.design.shapes, strict=True)
        ]
        self.doubts = np.fmin((self._errors * units)[self._entries] / np.concatenate(scales), 1)
        self.last_distance = 0.0

    def _distances(self, change: Floats) -> Floats:
        return np.asarray(np.abs(self._covariance @ (change * self._units)) / self._errors)

    def distance(self, change: Floats) -> float:
        """The furthest that a `change` in the gradient moves an estimate, in errors."""
        return float(self._distances(change).max())

    def is_slight(self, change: Floats) -> bool:
        """Whether it would leave the estimates, and their errors, as good as they were."""
        distances = self._distances(change)
        self.last_distance = float(distances.max())
        distances[self._entries] *= strictness_for(self.doubts)
        return bool(distances.max() < _NEAR_ENOUGH)
