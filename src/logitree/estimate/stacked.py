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
    """The stages' own parameters, one after another, are `matrix` @ the free ones."""

    def __init__(
        self, parts: Sequence[Likelihood], sizes: Sequence[int], matrix: Floats, threaded: bool
    ) -> None:
        self.parts = parts
        self.matrix = matrix
        self.threaded = threaded
        self.is_smooth = all(part.is_smooth for part in parts)
        self.maps = [matrix[low:high] for low, high in pairwise([0, *accumulate(sizes)])]
        # Most free parameters do not touch a given stage.
        self._used = [np.flatnonzero(rows.any(axis=0)) for rows in self.maps]

    def each(self, task: Callable[[int], Result]) -> list[Result]:
        if not self.threaded:
            return [task(i) for i in range(len(self.parts))]
        return thread_map(task, range(len(self.parts)), threaded=True)

    def at(self, coef: Floats) -> StackedPoint | None:
        points = self.each(lambda i: self.parts[i].at(self.maps[i] @ coef))
        found = [point for point in points if point is not None]
        if len(found) < len(points):
            return None
        gradient = np.concatenate([point.gradient for point in found]) @ self.matrix
        return StackedPoint(self, found, sum(point.deviance for point in found), gradient)

    def join(self, informations: Sequence[Floats]) -> Floats:
        joint = np.zeros((self.matrix.shape[1],) * 2)
        for rows, used, information in zip(self.maps, self._used, informations, strict=True):
            joint[np.ix_(used, used)] += rows[:, used].T @ information @ rows[:, used]
        return joint

    @staticmethod
    def parts_of(point: Point) -> list[Point]:
        assert isinstance(point, StackedPoint)
        return point.parts

    def update(self, before: Point, after: Point, factor: Floats) -> None:
        for part, old, new in zip(
            self.parts, self.parts_of(before), self.parts_of(after), strict=True
        ):
            part.update(old, new, factor)
