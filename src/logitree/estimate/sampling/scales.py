"""The prior of group effects' covariances, in coordinates that have no bounds.

The mode maximises sqrt(det(S)) exp(-trace(S) / (2 PRIOR_SD^2)), for a covariance S. Here that is
a density over the standard deviations and the correlations, so the order of the effects does not
matter: each standard deviation is Rayleigh, and their correlation matrix is LKJ(1.5).
Any lean to a shared effect is `Factor.lean`, and multiplies this.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import block_diag

from logitree.arrays import Floats
from logitree.estimate.groups.design import PRIOR_SD
from logitree.model.group_terms import Shape

# A variance that the mode puts at zero starts from this standard deviation.
_LEAST_START = 0.1


class Roots:
    """The free entries of some shapes' roots.

    A row of a root is a standard deviation times the direction of (sinh(v), 1). The coordinate
    of its last entry is the log of that deviation, and those of the others are v. A loading on
    a common factor is its own coordinate, and has a normal prior.
    """

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.is_scale = np.concatenate([shape.scales for shape in shapes])[:, None]
        self.is_loading = np.concatenate([shape.loadings for shape in shapes])[:, None]
        self.is_turn = ~(self.is_scale | self.is_loading)
        self.same_row, same_column = (
            block_diag(*(_sharing(shape, axis) for shape in shapes)) for axis in (0, 1)
        )
        self.diagonal = (self.same_row * self.is_scale.T).argmax(axis=1)
        correlated = (self.same_row.sum(axis=1) + same_column.sum(axis=1) - 1)[self.diagonal]
        self.power = correlated[:, None] + 2

    def coordinates(self, entries: Floats) -> Floats:
        """For one column of entries."""
        floored = np.where(self.is_scale, np.maximum(np.abs(entries), _LEAST_START), entries)
        lengths = np.sqrt(self.same_row @ floored**2 + self.is_loading)
        turns = np.arcsinh(floored / floored[self.diagonal])
        return np.where(self.is_scale, np.log(lengths), np.where(self.is_turn, turns, entries))

    def entries(self, v: Floats, total: Floats | None) -> tuple[Floats, Callable[[Floats], Floats]]:
        """With the map from derivatives by them to those by `v`, the prior's included."""
        turns = v * self.is_turn
        direction = np.sinh(turns) + self.is_scale
        squares = self.same_row @ direction**2 + self.is_loading
        stretch = np.exp(v[self.diagonal]) / np.sqrt(squares)
        entries = np.where(self.is_loading, v, stretch * direction)
        if total is not None:
            by_row = (2 * v - self.power / 2 * np.log(squares)) * self.is_scale
            total += (by_row + np.log(np.cosh(turns)) - (entries / PRIOR_SD) ** 2 / 2).sum(axis=0)

        def back(gradient: Floats) -> Floats:
            gradient = gradient - entries / PRIOR_SD**2
            outward = self.same_row @ (gradient * entries)
            by_direction = gradient * stretch - (outward + self.power) * direction / squares
            by_turn = by_direction * np.cosh(turns) + np.tanh(turns)
            return np.where(self.is_scale, outward + 2, np.where(self.is_turn, by_turn, gradient))

        return entries, back


def _sharing(shape: Shape, axis: int) -> Floats:
    """Which pairs of free entries, other than loadings, are in one row, or in one column."""
    places = shape.entries[axis][: shape.size]
    return np.asarray((places[:, None] == places) & np.outer(*[~shape.loadings] * 2), np.float64)
