"""The statistics of a stage's columns, and a basis for them that is safe to compute in."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.matrix import Matrix, as_slice
from logitree.linear import inverse_factor, null_space

# Columns within ten standard deviations of zero lose under two digits, so are left uncopied.
_CENTRE_BELOW = 1e-2
# A column whose share of variance not explained by the others is smaller is redundant.
_REDUNDANT_BELOW = 1e-12
# Cholesky loses as many digits as the largest variance inflation factor has.
WHITEN_ABOVE = 1e5
_BLOCK_VALUES = 20_000


@dataclass(frozen=True)
class Moments:
    """Each column's weighted mean and standard deviation, and arm's measure of its spread.

    `spread` is the range of a column that takes two values, twice the standard
    deviation of one that takes more, and 1 for a constant.
    """

    total: float
    means: Floats
    sds: Floats
    spread: Floats

    @classmethod
    def of(cls, total: Any, means: Floats, variances: Floats, ranges: Floats) -> Moments:
        """`ranges` are NaN for columns of more than two values. All may have a batch axis."""
        # Weights that sum to under two cannot be counts, and get the factor for two.
        correction = total / np.maximum(total - 1, total / 2)
        constant = ranges == 0
        sds = np.where(constant, 0.0, np.sqrt(np.maximum(variances, math.ulp(0)) * correction))
        spread = np.where(constant, 1.0, np.where(np.isnan(ranges), 2 * sds, ranges))
        return cls(total, means, sds, spread)

    @property
    def constant(self) -> Bools:
        return self.sds <= 0


@dataclass(frozen=True)
class Basis:
    """A design `z` = (x - centres) @ rotation, and its cross-product weighted by the repeats."""

    z: Matrix
    gram: Floats
    centres: Floats
    rotation: Floats | None = None

    def intercept_at(self, point: Floats) -> Floats:
        """The map from the coefficients of `z` to those of `x - point`; or a batch of maps."""
        width = len(self.centres)
        matrix = np.zeros((*point.shape, width))
        matrix[..., 0, :] = point - self.centres
        matrix.reshape(-1, width * width)[:, :: width + 1] = 1.0
        return matrix if self.rotation is None else matrix @ self.rotation

    def to_original(self, coef: Floats) -> Floats:
        """Coefficients of `x`, or the rows of a factor of their covariance."""
        coef = coef.copy() if self.rotation is None else self.rotation @ coef
        coef[0] -= self.centres @ coef
        return coef

    def as_matrix(self) -> Floats:
        """`to_original`, as a matrix."""
        return self.to_original(np.eye(self.z.width))

    def from_original(self, coef: Floats) -> Floats:
        coef = coef.copy()
        coef[0] += self.centres @ coef
        return coef if self.rotation is None else np.linalg.solve(self.rotation, coef)

    def whitened(self, weights: Floats | None, precision: Floats, *, always: bool = False) -> Basis:
        """Rotate the dense columns apart if, even with the prior's `precision`, they overlap."""
        at = self.z.dense_at
        if not len(at):
            return self
        overlap = self.gram.take(at, axis=0).take(at, axis=1)
        sizes = overlap.diagonal() + precision[at]
        # The small ridge lets the factorisation finish; the result need only be near white.
        overlap.flat[:: len(at) + 1] = sizes + 1e-14 * sizes
        factor = inverse_factor(overlap)
        if factor is None:
            return self
        if not always and (np.vecdot(factor, factor) * sizes).max() < WHITEN_ABOVE:
            return self
        rotation = np.eye(self.z.width)
        rotation[np.ix_(at, at)] = factor
        z = self.z.with_dense((factor.T @ self.z.dense.T).T)
        return Basis(z, z.gram(weights), self.centres, rotation)

    def redundant(self) -> Ints:
        """The columns that take part in some exact linear dependency."""
        sizes = np.sqrt(self.gram.diagonal())
        involved = sizes == 0
        filled = as_slice((~involved).nonzero()[0])
        if len(kept := sizes[filled]):
            unit = self.gram[filled][:, filled] / (kept[:, None] * kept)
            if (vectors := null_space(unit, _REDUNDANT_BELOW)).size:
                involved[filled] = (np.abs(vectors) > 1e-6).any(axis=1)
        return np.flatnonzero(involved)


def condition(
    x: Matrix, repeats: Floats | None, intercept: bool, gram: Floats | None = None
) -> tuple[Moments, Basis]:
    """Measure the columns and, given an intercept, centre those that lie far from zero.

    `gram` is their cross-product, if that is known already.
    """
    weights = np.ones(len(x)) if repeats is None else repeats
    total = float(weights.sum())
    gram = x.gram(repeats) if gram is None else gram
    means = (gram[0] if intercept else x.transposed_times(weights)) / total
    squares = gram.diagonal() / total
    variances = squares - means**2
    low, high, few = _few_valued(x if repeats is None or repeats.all() else x.rows(repeats > 0))
    constant = few & (low == high)
    means[constant] = low[constant]
    far = np.flatnonzero((variances < _CENTRE_BELOW * squares)[x.dense_at])
    far = far[far > 0] if intercept else far
    centres = np.zeros(x.width)
    if len(far):
        at = x.dense_at[far]
        deviations = x.dense[:, far] - means[at]
        variances[at] = weights @ deviations**2 / total - (weights @ deviations / total) ** 2
        if intercept:
            centres[at] = means[at]
            x = x.with_dense(x.dense - centres[x.dense_at])
            gram = x.gram(repeats)
    moments = Moments.of(total, means, variances, np.where(few, high - low, np.nan))
    return moments, Basis(x, gram, centres)


def largest_inflation(gram: Floats) -> Any:
    """The largest variance inflation factor, of each in a batch; NaN if it is singular."""
    factor = inverse_factor(gram)
    if factor is None:
        return math.nan
    return (np.vecdot(factor, factor) * gram.diagonal(axis1=-2, axis2=-1)).max(axis=-1)


def ranges_of(x: Matrix) -> Floats:
    """The range of each column that takes at most two values, and NaN for any other."""
    low, high, few = _few_valued(x)
    return np.where(few, high - low, np.nan)


def _few_valued(x: Matrix) -> tuple[Floats, Floats, Bools]:
    """Which columns take at most two values and, for those, the lower and the higher."""
    low = np.zeros(x.width)
    high = np.zeros(x.width)
    few = np.zeros(x.width, dtype=bool)
    # A glance at a few rows settles it for most measurements.
    glance = np.sort(x.dense[:: len(x) // 16 + 1], axis=0)
    suspects = ((glance[1:] != glance[:-1]).sum(axis=0) < 2).nonzero()[0]
    step = _BLOCK_VALUES // len(x) + 1
    for start in range(0, len(suspects), step):
        some = suspects[start : start + step]
        block = x.dense.T[some if step > 1 else as_slice(some)]
        at = x.dense_at[some]
        low[at] = lowest = block.min(axis=1)
        high[at] = highest = block.max(axis=1)
        few[at] = ~((block > lowest[:, None]) & (block < highest[:, None])).any(axis=1)
    if x.sparse is not None:
        at = x.sparse_at
        columns = x.sparse.indices
        values = x.sparse.data
        has_zeros = np.bincount(columns, minlength=len(at)) < len(x)
        lowest = np.where(has_zeros, 0.0, np.inf)
        highest = np.where(has_zeros, 0.0, -np.inf)
        np.minimum.at(lowest, columns, values)
        np.maximum.at(highest, columns, values)
        between = columns[(values > lowest[columns]) & (values < highest[columns])]
        low[at] = lowest
        high[at] = highest
        few[at] = (np.bincount(between, minlength=len(at)) == 0) & ~(
            has_zeros & (lowest < 0) & (highest > 0)
        )
    return low, high, few
