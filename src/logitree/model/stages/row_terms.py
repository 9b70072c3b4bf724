"""Each row's log-likelihood and its derivatives, worked out only as they are asked for.

Group effects shift a stage's first few predictors, which are called `moved`. With quadrature the
arrays have an axis of nodes after that of rows, and `mean` averages over it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from logitree.arrays import Floats

Mean: TypeAlias = Callable[[Floats], Floats]
Pairs: TypeAlias = dict[tuple[int, int], Floats]


def as_they_are(values: Floats) -> Floats:
    return values


class Expansion(NamedTuple):
    """One observation's log-likelihood in each row, and its derivatives by the predictors.

    Attributes:
        log_likelihood: One value for each row.
        score: Predictors by rows.
        information: Minus the second derivatives, or their expectation, by pair of predictors
            (a, b) with a <= b. A pair that is left out is zero.
    """

    log_likelihood: Floats
    score: Floats
    information: Pairs


class RowTerms(ABC):
    """For one observation in each row. `score` holds the derivatives by the moved predictors."""

    log_likelihood: Floats
    score: Floats

    def scores(self, mean: Mean = as_they_are) -> Floats:
        """The derivatives by every predictor."""
        return mean(self.score)

    @abstractmethod
    def information(self, mean: Mean = as_they_are) -> Pairs:
        """Minus the second derivatives, as in an `Expansion`."""

    @cached_property
    def pairs(self) -> Pairs:
        return self.information()

    def curvature(self) -> Floats:
        """The information among the moved predictors: those by those by rows."""
        return as_matrices(self.pairs, len(self.score), len(self.score))

    def expected_curvature(self) -> Floats | None:
        """What Laplace's determinant has in its place, if that is anything else."""
        return None

    def determinant_curvature(self) -> Floats:
        expected = self.expected_curvature()
        return self.curvature() if expected is None else expected

    def expected_information(self) -> Pairs:
        """The information that goes with that determinant."""
        return self.pairs

    def times_information(self, shift: Floats) -> Floats:
        """How far each predictor's score falls, to first order, under a `shift`."""
        falls = np.zeros((1 + max(b for _, b in self.pairs), shift.shape[1]))
        for (a, b), values in self.pairs.items():
            if a < len(shift):
                falls[b] += values * shift[a]
            if a != b and b < len(shift):
                falls[a] += values * shift[b]
        return falls

    @abstractmethod
    def steepening(self, covariance: Floats) -> Floats:
        """By each predictor, the slope of trace(`covariance` @ the determinant's curvature)."""

    def expansion(self) -> Expansion:
        return Expansion(self.log_likelihood, self.scores(), self.pairs)


def as_matrices(pairs: Pairs, height: int, width: int) -> Floats:
    """The first so many rows and columns of each row's matrix, with the rows along a last axis."""
    matrices = np.zeros((height, width, *next(iter(pairs.values())).shape))
    for (a, b), values in pairs.items():
        if a < height and b < width:
            matrices[a, b] = values
        if a != b and b < height and a < width:
            matrices[b, a] = values
    return matrices
