"""The linear system of the groups' normals, I + R'AR, for one factor or for two that are nested."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.matrix import by_row
from logitree.estimate.groups.rows import Blocks, Cells

# From this size, small matrices are better left to BLAS and LAPACK one by one.
_LARGE = 7


class GroupSystem(ABC):
    """A factorised system. The first factor is eliminated group by group, by `block_factors`."""

    log_determinant: float

    def __init__(self, blocks: Blocks) -> None:
        self.block_factors = inverse_factors(blocks[0, 0])
        self.block_inverses = times(self.block_factors, self.block_factors.swapaxes(0, 1))
        self.log_determinant = log_determinant(self.block_factors)
        self.first = blocks[0, 0][0].size

    @property
    @abstractmethod
    def local(self) -> NestedSystem:
        """That of the factors which can have nodes, with any others held."""

    @property
    def rest_log_determinant(self) -> float:
        """That of what remains once those are eliminated."""
        return self.log_determinant - self.local.log_determinant

    def rest_inverse(self) -> Blocks:
        """The part of the inverse that comes from what remains."""
        return added(self.inverse(), {pair: -block for pair, block in self.local.inverse().items()})

    @abstractmethod
    def solve(self, right: Floats) -> Floats:
        """For a vector or a matrix."""

    @abstractmethod
    def left_for_rest(self, right: Floats) -> Floats:
        """From derivatives by all the normals, those by the others if the first factor's answer."""

    @abstractmethod
    def around(self, middle: Blocks) -> Blocks:
        """F @ middle @ F.T, for the factor F of the inverse by which nodes are placed."""

    @abstractmethod
    def inverse(self) -> Blocks:
        """Its entries in the cells that the system itself has."""

    @abstractmethod
    def inverse_factors(self) -> list[Any]:
        """Matrices F, over the first so many normals, whose F @ F.T sum to the inverse."""


class NestedSystem(GroupSystem):
    """Its inverse is F @ F.T, for F = [[block_factors, -response @ outer], [0, outer]].

    `parents` sums the inner groups within the outer. With one factor it is None, and the outer
    groups are the inner ones again, with no normals.
    """

    def __init__(self, blocks: Blocks, parents: Cells | None) -> None:
        super().__init__(blocks)
        self.parents = parents
        width, _, count = blocks[0, 0].shape
        self.response: Floats = np.empty((width, 0, count))
        self.outer: Floats = np.empty((0, 0, count))
        if parents is not None:
            self.response = times(self.block_inverses, blocks[0, 1])
            remainder = blocks[1, 1].copy()
            parents.add(remainder, -times(blocks[0, 1].swapaxes(0, 1), self.response))
            self.outer = inverse_factors(remainder)
            self.log_determinant += log_determinant(self.outer)

    @property
    def local(self) -> NestedSystem:
        return self

    @cached_property
    def parent_of(self) -> Ints:
        return np.arange(self.outer.shape[2]) if self.parents is None else self.parents.codes

    def _by_inner(self, by_outer: Floats) -> Floats:
        # Indexing would lay the groups out first in memory, where products are far slower.
        return by_outer.take(self.parent_of, axis=2)

    def solve(self, right: Floats) -> Floats:
        inner = _by_group(right[: self.first], len(self.block_factors))
        solved = times(self.block_inverses, inner)
        if self.parents is None:
            return _flat(solved, right)
        outer = times(self.outer, times(self.outer.swapaxes(0, 1), self._left(right, inner)))
        solved -= times(self.response, self._by_inner(outer))
        return np.concatenate([_flat(solved, right), _flat(outer, right)])

    def _left(self, right: Floats, inner: Floats) -> Floats:
        assert self.parents is not None
        left = _by_group(right[self.first :], len(self.outer)).copy()
        self.parents.add(left, -times(self.response.swapaxes(0, 1), inner))
        return left

    def left_for_rest(self, right: Floats) -> Floats:
        inner = _by_group(right[: self.first], len(self.block_factors))
        return _flat(self._left(right, inner), right)

    def inverse(self) -> Blocks:
        return self._spread(self.block_inverses, None, times(self.outer, self.outer.swapaxes(0, 1)))

    def around(self, middle: Blocks) -> Blocks:
        inner = self.block_factors
        own = times(times(inner, middle[0, 0]), inner.swapaxes(0, 1))
        if self.parents is None:
            return {(0, 0): own}
        outer = self.outer.swapaxes(0, 1)
        across = times(times(inner, middle[0, 1]), self._by_inner(outer))
        return self._spread(own, across, times(times(self.outer, middle[1, 1]), outer))

    def _spread(self, inner: Floats, across: Floats | None, outer: Floats) -> Blocks:
        """A covariance, from one in which the inner groups do not yet answer the outer."""
        if self.parents is None:
            return {(0, 0): inner}
        total = -times(self.response, self._by_inner(outer))
        if across is not None:
            total += across
            inner = inner - times(self.response, across.swapaxes(0, 1))
        return {
            (0, 0): inner - times(total, self.response.swapaxes(0, 1)),
            (0, 1): total,
            (1, 1): outer,
        }

    def inverse_factors(self) -> list[Any]:
        if self.parents is None:
            return [block_matrix(self.block_factors)]
        moves = -times(self.response, self._by_inner(self.outer))
        parts = [block_matrix(moves, self.parent_of, self.outer.shape[2]), block_matrix(self.outer)]
        return [block_matrix(self.block_factors), sp.csr_array(sp.vstack(parts))]


def added(blocks: Blocks, some: Blocks) -> Blocks:
    return blocks | {pair: blocks[pair] + block for pair, block in some.items()}


def _by_group(values: Floats, width: int) -> Floats:
    """Normals by columns by groups."""
    return np.ascontiguousarray(values.reshape(width, len(values) // width, -1).transpose(0, 2, 1))


def _flat(values: Floats, like: Floats) -> Floats:
    return values.transpose(0, 2, 1).reshape(-1, *like.shape[1:])


def times(left: Floats, right: Floats) -> Floats:
    """Each group's matrix product."""
    if left.shape[1] == 1:
        return np.asarray(left * right)
    if min(left.shape[1], right.shape[1]) < _LARGE:
        return np.asarray(np.einsum("ijg,jkg->ikg", left, right))
    first, second = (np.ascontiguousarray(each.transpose(2, 0, 1)) for each in (left, right))
    return np.asarray((first @ second).transpose(1, 2, 0))


def block_matrix(blocks: Floats, across: Ints | None = None, count: int = 0) -> sp.csr_array:
    """The sparse matrix with each group's block on its diagonal, or `across` among `count`."""
    height, width, groups = blocks.shape
    count = count or groups
    places = np.tile(np.arange(groups) if across is None else across, height)
    return by_row([(places + k * count, blocks[:, k].ravel()) for k in range(width)], width * count)


def log_determinant(factors: Floats) -> float:
    """That of the matrices which these are the inverse factors of."""
    return -2 * float(np.log(factors.diagonal()).sum())


def inverse_factors(blocks: Floats) -> Floats:
    """For each group, the upper triangular F whose F @ F.T is the inverse of I + its block.

    Any further axes, such as chains, follow that of the groups.
    """
    if len(blocks) >= _LARGE and blocks.ndim == 3:
        roots = np.linalg.cholesky(blocks.T + np.eye(len(blocks)))
        return np.asarray(np.linalg.inv(roots).T)
    factors = np.zeros_like(blocks)
    factors[0, 0] = 1 / np.sqrt(1 + blocks[0, 0])
    for j in range(1, len(blocks)):
        # Gram-Schmidt on the unit vectors, in the inner product that each block defines.
        overlaps = np.einsum("il...,i...->l...", factors[:j, :j], blocks[:j, j])
        factors[:j, j] = -np.einsum("il...,l...->i...", factors[:j, :j], overlaps)
        factors[j, j] = 1.0
        factors[: j + 1, j] /= np.sqrt(1 + blocks[j, j] - (overlaps**2).sum(axis=0))
    return factors
