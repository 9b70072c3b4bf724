"""Several stages' likelihoods as one, over parameters that the stages may share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.data.matrix import as_slice
from logitree.estimate.objective import Likelihood, Point
from logitree.parallel import thread_map

Result = TypeVar("Result")

THREADED_FROM_ROWS = 50_000
# How many parts, on average, may add to each entry of the information one by one.
_MOST_OVERLAP = 8
# A map with no more than this share of its entries filled multiplies faster as a sparse matrix.
_SPARSE_BELOW = 0.01


@dataclass(frozen=True)
class StackedPoint(Point):
    """The stages' own points, as one."""

    likelihood: StackedLikelihood
    parts: list[Point]
    deviance: float
    gradient: Floats

    def information(self) -> Floats:
        return self.likelihood.join(self.likelihood.each(lambda i: self.parts[i].information()))

    def exact_information(self) -> Floats:
        likelihood = self.likelihood
        return likelihood.join(likelihood.each(lambda i: self.parts[i].exact_information()))


class StackedLikelihood(Likelihood):
    """Each part's own parameters are its one of `maps` @ the free ones."""

    def __init__(self, parts: Sequence[Likelihood], maps: Sequence[Floats], threaded: bool) -> None:
        self.parts = parts
        self.maps = maps
        self.matrix = np.vstack(maps)
        self.threaded = threaded
        rows = (matrix[part.positive] for part, matrix in zip(parts, maps, strict=True))
        self.positive = np.concatenate([np.nonzero(own)[1] for own in rows])
        self.is_rough = any(part.is_rough for part in parts)
        self.is_smooth = all(part.is_smooth for part in parts)
        # Most free parameters do not touch a given stage.
        self._used = [np.flatnonzero(rows.any(axis=0)) for rows in self.maps]
        # Under partial pooling most of them do, and for many stages one product is then quicker.
        overlap = sum(len(used) ** 2 for used in self._used) / max(self.matrix.shape[1], 1) ** 2
        self._overlapping = sp.csr_array(self.matrix.T) if overlap > _MOST_OVERLAP else None

    def each(self, task: Callable[[int], Result]) -> list[Result]:
        if not self.threaded:
            return [task(i) for i in range(len(self.parts))]
        return thread_map(task, range(len(self.parts)), threaded=True)

    def at(self, coef: Floats) -> StackedPoint | None:
        points = self.each(lambda i: self.parts[i].at(self.maps[i] @ coef))
        found = [point for point in points if point is not None]
        return self._stacked(found) if len(found) == len(points) else None

    def _stacked(self, found: list[Point]) -> StackedPoint:
        gradient = np.concatenate([point.gradient for point in found]) @ self.matrix
        return StackedPoint(self, found, sum(point.deviance for point in found), gradient)

    def join(self, informations: Sequence[Floats]) -> Floats:
        if self._overlapping is not None:
            pairs = zip(informations, self.maps, strict=True)
            return np.asarray(self._overlapping @ np.vstack([each @ rows for each, rows in pairs]))
        joint = np.zeros((self.matrix.shape[1],) * 2)
        for (at, back), information in zip(self._maps_back, informations, strict=True):
            joint[at] += back @ (back @ information).T
        return joint

    @cached_property
    def _maps_back(self) -> list[tuple[Any, Any]]:
        """For each part, its block of the information, and its map's columns there, transposed."""
        found = []
        for rows, used in zip(self.maps, self._used, strict=True):
            back = rows[:, used].T
            is_sparse = _SPARSE_BELOW * back.size > np.count_nonzero(back)
            span = as_slice(used)
            at = (span, span) if isinstance(span, slice) else np.ix_(used, used)
            found.append((at, sp.csr_array(back) if is_sparse else back))
        return found

    @staticmethod
    def parts_of(point: Point) -> list[Point]:
        assert isinstance(point, StackedPoint)
        return point.parts

    def update(self, before: Point, after: Point, factor: Floats) -> Point:
        steps = list(zip(self.parts, self.parts_of(before), self.parts_of(after), strict=True))
        points = [part.update(old, new, factor) for part, old, new in steps]
        is_same = all(point is new for point, (_, _, new) in zip(points, steps, strict=True))
        return after if is_same else self._stacked(points)
