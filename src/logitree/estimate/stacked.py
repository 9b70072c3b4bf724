"""Several stages' likelihoods as one, over parameters that the stages may share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.solver import Likelihood, Point
from logitree.parallel import thread_map

Result = TypeVar("Result")


@dataclass(frozen=True)
class StackedPoint:
    likelihood: StackedLikelihood
    parts: list[Point]
    deviance: float
    gradient: Floats

    def information(self) -> Floats:
        return self.likelihood.join(self.likelihood.each(lambda i: self.parts[i].information()))


class StackedLikelihood:
    """The stages' own parameters, one after another, are `matrix` @ the free ones."""

    dispersion = 1.0

    def __init__(
        self, parts: Sequence[Likelihood], sizes: Sequence[int], matrix: Floats, threaded: bool
    ) -> None:
        self.parts, self.matrix, self.threaded = parts, matrix, threaded
        self.maps = [matrix[low:high] for low, high in pairwise([0, *accumulate(sizes)])]
        # Most free parameters do not touch a given stage.
        self._used = [np.flatnonzero(own.any(axis=0)) for own in self.maps]

    def each(self, task: Callable[[int], Result]) -> list[Result]:
        if not self.threaded:
            return [task(i) for i in range(len(self.parts))]
        return thread_map(task, range(len(self.parts)), threaded=True)

    def at(self, coef: Floats) -> StackedPoint | None:
        return self.stack(self.each(lambda i: self.parts[i].at(self.maps[i] @ coef)))

    def stack(self, points: Sequence[Point | None]) -> StackedPoint | None:
        found = [point for point in points if point is not None]
        if len(found) < len(points):
            return None
        gradient = np.concatenate([point.gradient for point in found]) @ self.matrix
        return StackedPoint(self, found, sum(point.deviance for point in found), gradient)

    def join(self, informations: Sequence[Floats]) -> Floats:
        joint = np.zeros((self.matrix.shape[1],) * 2)
        for own, used, information in zip(self.maps, self._used, informations, strict=True):
            joint[np.ix_(used, used)] += own[:, used].T @ information @ own[:, used]
        return joint

    def update(self, before: Point, after: Point, factor: Floats) -> None:
        assert isinstance(before, StackedPoint)
        assert isinstance(after, StackedPoint)
        for part, old, new in zip(self.parts, before.parts, after.parts, strict=True):
            part.update(old, new, factor)
