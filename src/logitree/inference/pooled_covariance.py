"""The precision and covariance of pooled stages, which are independent given the shared slopes.

The free parameters are each stage's own, padded to one width, and then the shared slopes. A
stage's own parameter for a pooled slope is its deviation, and those sum to zero over the stages.
Apart from `PooledMatrix.dense`, everything here takes time in proportion to the stages.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.linalg import blas

from logitree.arrays import Bools, Floats, Ints
from logitree.inference.compact import CompactMatrix
from logitree.inference.scale_doubt import Reweighing, ScaleDoubt, widening_root
from logitree.linear import Structured, inverse_factor, inverse_factors, times, transposed_times


@dataclass(frozen=True, eq=False)
class Sharing:
    """How the stages' coefficients follow from the free parameters.

    Attributes:
        by_stage: Stages by columns: the multiple of the stage's own parameter. It is zero for
            padding and for a slope that is pooled completely.
        by_slope: Stages by columns by shared slopes: the multiples of those.
    """

    by_stage: Floats
    by_slope: Floats

    @cached_property
    def is_used(self) -> Bools:
        """For each free parameter."""
        return np.append(self.by_stage != 0, np.ones(self.by_slope.shape[2], dtype=bool))

    @cached_property
    def sums(self) -> Floats:
        """Stages by columns by the slopes that deviate: the sums that are zero."""
        deviates = (self.by_slope != 0) & (self.by_stage != 0)[..., None]
        return np.asarray(deviates[..., deviates.any(axis=(0, 1))], np.float64)

    def split(self, free: Floats) -> tuple[Floats, Floats]:
        """Of a vector, or of a matrix's rows: the stages' own part, by stage, and the shared."""
        count = self.by_stage.size
        return free[:count].reshape(*self.by_stage.shape, *free.shape[1:]), free[count:]

    def coefficients(self, free: Floats) -> Floats:
        """Stages by columns, by any columns of `free`."""
        stages, shared = self.split(free)
        return np.asarray((stages.T * self.by_stage.T).T + self.by_slope @ shared)

    def gradient(self, by_coefficient: Floats) -> Floats:
        """By the free parameters."""
        shared = np.tensordot(by_coefficient, self.by_slope, 2)
        return np.append(self.by_stage * by_coefficient, shared)

    def as_matrix(self) -> sp.csr_array:
        """`coefficients`, with the stages one after another."""
        shared = sp.csr_array(self.by_slope.reshape(self.by_stage.size, -1))
        return sp.csr_array(sp.hstack([sp.diags_array(self.by_stage.ravel()), shared]))


@dataclass(frozen=True, eq=False)
class PooledPrecision(Structured):
    """The sum of `blocks` on the stages' coefficients and a `diagonal` on the free parameters."""

    sharing: Sharing
    blocks: Floats
    diagonal: Floats

    def __add__(self, other: PooledPrecision) -> PooledPrecision:
        diagonal = self.diagonal + other.diagonal
        return PooledPrecision(self.sharing, self.blocks + other.blocks, diagonal)

    def __rmatmul__(self, free: Floats) -> Floats:
        pulls = times(self.blocks, self.sharing.coefficients(free))
        return self.sharing.gradient(pulls) + self.diagonal * free

    def inverse_factor(self) -> PooledFactor | None:
        """By the Schur complement of the stages' blocks."""
        sharing = self.sharing
        multiples = sharing.by_stage[..., None]
        stage_diagonal, shared_diagonal = sharing.split(self.diagonal + ~sharing.is_used)
        within = multiples * self.blocks * multiples.mT
        np.einsum("sii->si", within)[...] += stage_diagonal
        factors = inverse_factors(within)
        pulls = self.blocks @ sharing.by_slope
        whitened = factors.mT @ (multiples * pulls)
        left = _summed_products(sharing.by_slope, pulls) - _summed_products(whitened, whitened)
        if (shared := inverse_factor(left + np.diag(shared_diagonal))) is None:
            return None
        following = -(factors @ whitened).reshape(-1, len(shared))
        return PooledFactor(sharing, factors, np.vstack([following @ shared, shared]))


def _summed_products(first: Floats, second: Floats) -> Floats:
    """The sum over the stages of first.T @ second."""
    return np.asarray(np.tensordot(first, second, ((0, 1), (0, 1))))


class PooledFactor:
    """A square factor of the free parameters' covariance, which multiplies as a matrix does.

    If deviations were free, it would have `blocks` on its diagonal and `shared` as its last
    columns. That they sum to zero takes away the directions `fixed`, in which it would move the
    parameters by `lost`.
    """

    # NumPy then leaves `vector @ factor` to this class.
    __array_ufunc__ = None

    def __init__(self, sharing: Sharing, blocks: Floats, shared: Floats) -> None:
        self.sharing = sharing
        self.blocks = blocks
        self.shared = shared
        sums = sharing.sums
        by_stage = (blocks.mT @ sums).reshape(sharing.by_stage.size, sums.shape[2])
        moved = np.vstack([by_stage, _summed_products(sharing.split(shared)[0], sums)])
        self.fixed = np.linalg.qr(moved)[0]
        self.lost = self._unconstrained(self.fixed)

    def _unconstrained(self, normals: Floats) -> Floats:
        by_stage, by_slope = self.sharing.split(normals)
        moves = self.shared @ by_slope
        self.sharing.split(moves)[0][...] += self.blocks @ by_stage
        return moves

    def __matmul__(self, normals: Floats) -> Floats:
        columns = normals.reshape(len(normals), -1)
        moves = self._unconstrained(columns) - self.lost @ (self.fixed.T @ columns)
        return np.reshape(moves, normals.shape)

    def __rmatmul__(self, gradient: Floats) -> Floats:
        by_stage = transposed_times(self.blocks, self.sharing.split(gradient)[0])
        whitened = np.append(by_stage, gradient @ self.shared)
        return np.asarray(whitened - self.fixed @ (whitened @ self.fixed))

    def variances(self) -> Floats:
        """Of the free parameters."""
        variances = np.vecdot(self.shared, self.shared) - np.vecdot(self.lost, self.lost)
        self.sharing.split(variances)[0][...] += np.vecdot(self.blocks, self.blocks)
        return np.asarray(variances)

    def covariances_with(self, at: Ints) -> Floats:
        """The free parameters by some of them."""
        covariances = self.shared @ self.shared[at].T - self.lost @ self.lost[at].T
        places = np.flatnonzero(at < self.sharing.by_stage.size)
        stages, columns = np.divmod(at[places], self.blocks.shape[1])
        within = (self.blocks @ self.blocks.mT)[stages, :, columns]
        self.sharing.split(covariances)[0][stages, :, places] += within
        return np.asarray(covariances)

    def stage_covariances(self) -> Floats:
        """For each stage, that of its coefficients. Padding has a variance of one."""
        sharing = self.sharing
        alone = sharing.by_stage[..., None] * self.blocks
        shared = sharing.coefficients(self.shared)
        lost = sharing.coefficients(self.lost)
        covariances = alone @ alone.mT + shared @ shared.mT - lost @ lost.mT
        diagonal = np.einsum("sii->si", covariances)
        diagonal += diagonal == 0
        return np.asarray(covariances)


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledMatrix(CompactMatrix):
    """The covariance factor of a `PooledPrecision`, widened by the `doubts` about its scales."""

    kind = "pooled"

    by_stage: Floats
    by_slope: Floats
    blocks: Floats
    diagonal: Floats
    doubts: tuple[ScaleDoubt, ...]

    def _right(self) -> Floats:
        sharing = Sharing(self.by_stage, self.by_slope)
        factor: Any = PooledPrecision(sharing, self.blocks, self.diagonal).inverse_factor()
        used = np.flatnonzero(sharing.is_used)
        # The directions in which the factor moves anything.
        moving = np.linalg.qr(factor.fixed[used], "complete")[0][:, factor.fixed.shape[1] :]
        normals = np.zeros((len(self.diagonal), moving.shape[1]))
        normals[used] = moving
        dense = factor @ normals
        if self.doubts:
            reweighings = (
                Reweighing(doubt.values, factor.covariances_with(doubt.at)[doubt.at], doubt.extra)
                for doubt in self.doubts
            )
            doubts = zip(self.doubts, reweighings, strict=True)
            dense = blas.dtrmm(1.0, widening_root(dense, doubts).T, dense.T).T
        return np.asarray(dense)
