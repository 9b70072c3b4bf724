"""Estimands: quantities that depend on a model's parameters, with their derivatives by them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.inference.compact import CompactMatrix

# Values in one block of a product, which bounds the memory that many quantities take.
_BLOCK_VALUES = 1_000_000


@dataclass(frozen=True)
class CovarianceFactor:
    """One independent source of uncertainty: it moves `params` by `matrix @ z`, z ~ N(0, I).

    A covariance is the sum of `matrix @ matrix.T` over its factors. It stays factored because
    a predictor far from zero cancels twice as many digits in a covariance as in its factor.
    The `source` is the matrix itself, or a `CompactMatrix` that makes it when it is first needed.
    """

    params: Ints
    source: Any

    @property
    def matrix(self) -> Any:
        """Dense or sparse."""
        return self.source.dense if isinstance(self.source, CompactMatrix) else self.source

    def whole(self, size: int) -> Floats:
        """The matrix with a row for each of the first `size` parameters."""
        whole = np.zeros((size, self.matrix.shape[1]))
        inside = self.params < size
        rows = self.matrix[inside]
        whole[self.params[inside]] = rows if isinstance(rows, np.ndarray) else rows.toarray()
        return whole


Factors = Sequence[CovarianceFactor]


def rows_for(factors: Factors, wanted: Ints) -> Iterator[tuple[Ints, Any]]:
    """For each factor that moves any of `wanted`: which of them, and its rows for those."""
    size = 1 + max((int(f.params.max()) for f in factors), default=0)
    place = np.full(max(size, int(wanted.max(initial=0)) + 1), -1)
    for factor in factors:
        place[factor.params] = np.arange(len(factor.params))
        at = place[wanted]
        place[factor.params] = -1
        if (moved := np.flatnonzero(at >= 0)).size:
            yield moved, factor.matrix[at[moved]]


class Estimand(ABC):
    """Some quantities, whose `value` is at the estimate."""

    value: Floats

    @abstractmethod
    def variance(self, factors: Factors) -> Floats:
        """Each one's, by the delta method, if the parameters' covariance has these factors."""


@dataclass(frozen=True)
class Parameters(Estimand):
    """Some of the parameters themselves."""

    value: Floats
    positions: Ints

    def variance(self, factors: Factors) -> Floats:
        variances = np.zeros(len(self.positions))
        for moved, rows in rows_for(factors, self.positions):
            variances[moved] += (rows * rows).sum(axis=1)
        return variances


@dataclass(frozen=True)
class Linear(Estimand):
    """Quantities with a `gradient`, dense or sparse: a row for each, over the first parameters."""

    value: Floats
    gradient: Any

    def _operands(self, factors: Factors) -> Iterator[tuple[Any, Any]]:
        """For each factor, two matrices whose product is how it moves the quantities."""
        width = self.gradient.shape[1]
        for factor in factors:
            if (inside := factor.params < width).all():
                yield self.gradient[:, factor.params], factor.matrix
            elif inside.any():
                yield self.gradient[:, factor.params[inside]], factor.matrix[inside]

    def moves(self, factors: Factors) -> Floats:
        """A factor of the quantities' own covariance."""
        products = (left @ right for left, right in self._operands(factors))
        dense = (each if isinstance(each, np.ndarray) else each.toarray() for each in products)
        return np.hstack([np.empty((len(self.value), 0)), *dense])

    def variance(self, factors: Factors) -> Floats:
        variances = np.zeros(len(self.value))
        for left, right in self._operands(factors):
            step = max(_BLOCK_VALUES // max(_product_width(left, right), 1), 1)
            for start in range(0, len(variances), step):
                move = (left if step >= len(variances) else left[start : start + step]) @ right
                variances[start : start + step] += (move * move).sum(axis=1)
        return variances

    def combined(self, weights: Floats) -> Linear:
        """The sums with each row of `weights`."""
        return Linear(weights @ self.value, weights @ self.gradient)

    def __sub__(self, other: Linear) -> Linear:
        return Linear(self.value - other.value, self.gradient - other.gradient)


def _product_width(left: Any, right: Any) -> int:
    """At most how many entries a row of their product holds."""
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return int(right.shape[1])
    fullest = (int(np.diff(each.tocsr().indptr).max(initial=0)) for each in (left, right))
    return int(min(math.prod(fullest), right.shape[1]))
