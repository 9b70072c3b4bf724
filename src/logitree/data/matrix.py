"""A design matrix whose many-level factors are stored sparsely."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.columns import RowSelection
from logitree.parallel import check_cancelled

# A block of this many doubles, and its weighted copy, stay in a core's own cache.
_BLOCK_VALUES = 48_000
# Up to this many of the columns' products are kept, for the next step's cross-products.
_KEPT_PRODUCTS = 500_000
# But not for more rows than this, as in one of the many blocks of a long matrix.
_KEPT_ROWS = 10_000
_FEW_VECTORS = 5
_NO_COLUMNS = np.arange(0)


@dataclass(frozen=True)
class Matrix:
    """Columns `dense_at` are held in `dense`, column by column, and `sparse_at` in `sparse`."""

    dense: Floats
    dense_at: Ints
    sparse: sp.csr_array | None = None
    sparse_at: Ints = field(default_factory=lambda: _NO_COLUMNS)

    @classmethod
    def of(cls, dense: Floats) -> Matrix:
        return cls(dense, np.arange(dense.shape[1]))

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        return len(self.dense_at) + len(self.sparse_at)

    def rows(self, rows: RowSelection) -> Matrix:
        """A view of the dense columns if `rows` is a slice."""
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.T.take(rows, axis=1).T
        sparse = None if self.sparse is None else self.sparse[rows]
        return Matrix(dense, self.dense_at, sparse, self.sparse_at)

    def columns(self, columns: Ints) -> Matrix:
        """A view of the dense columns if they are neighbours."""
        if self.sparse is None and len(self.dense_at) == len(columns) and is_run(columns):
            return self
        stored = np.empty(self.width, dtype=np.intp)
        stored[self.dense_at] = np.arange(len(self.dense_at))
        stored[self.sparse_at] = -1 - np.arange(len(self.sparse_at))
        stored = stored[columns]
        dense_at = np.flatnonzero(stored >= 0)
        sparse_at = np.flatnonzero(stored < 0)
        dense = self.dense[:, as_slice(stored[dense_at])]
        if self.sparse is None or not len(sparse_at):
            return Matrix(dense, dense_at)
        wanted = -1 - stored[sparse_at]
        whole = np.array_equal(wanted, np.arange(len(self.sparse_at)))
        return Matrix(dense, dense_at, self.sparse if whole else self.sparse[:, wanted], sparse_at)

    def stacked_on(self, other: Matrix) -> Matrix:
        """These rows and then those of `other`, stored as these are."""
        below = other.to_array()
        dense = np.hstack([self.dense.T, below[:, self.dense_at].T]).T
        if self.sparse is None:
            return self.with_dense(dense)
        sparse = sp.vstack([self.sparse, sp.csr_array(below[:, self.sparse_at])])
        return Matrix(dense, self.dense_at, sp.csr_array(sparse), self.sparse_at)

    def with_dense(self, dense: Floats) -> Matrix:
        return Matrix(dense, self.dense_at, self.sparse, self.sparse_at)

    def times(self, coef: Floats) -> Floats:
        """X @ coef, for a vector or a matrix."""
        if self.sparse is None:
            return self.dense @ coef
        product: Floats = self.dense @ coef[self.dense_at] + self.sparse @ coef[self.sparse_at]
        return product

    def times_each(self, coefs: Floats) -> Floats:
        """X @ coef for each row of `coefs`, as rows that each lie together in memory."""
        if self.sparse is None:
            return coefs @ self.dense.T
        return np.ascontiguousarray(self.times(coefs.T).T)

    def transposed_times(self, values: Floats) -> Floats:
        """X.T @ values, for a vector or a matrix."""
        if self.sparse is None:
            return self.dense.T @ values
        product = np.empty((self.width, *values.shape[1:]))
        product[self.dense_at] = self.dense.T @ values
        product[self.sparse_at] = self.sparse.T @ values
        return product

    def transposed_times_each(self, values: Floats) -> Floats:
        """X.T @ row for each row of `values`, as rows."""
        if self.sparse is None:
            return _each_times(values, self.dense.T)
        return self.transposed_times(values.T).T

    def transposed_times_sparse(self, other: sp.csr_array | sp.csc_array) -> Floats:
        """X.T @ other."""
        product = np.empty((self.width, other.shape[1]))
        transposed = other.T
        if other.nnz > 2 * len(self):
            # SciPy first copies the columns into rows, which pays if each is used several times.
            product[self.dense_at] = (transposed @ self.dense).T
        else:
            for at, column in zip(self.dense_at, self.dense.T, strict=True):
                product[at] = transposed @ column
        if self.sparse is not None:
            product[self.sparse_at] = (self.sparse.T @ other).toarray()
        return product

    def gram(self, weights: Floats | None = None, *, single: bool = False) -> Floats:
        """X.T @ diag(weights) @ X, for weights that are not negative.

        With `single`, weighted dense columns are multiplied in single precision, twice as fast.
        """
        dense = self.dense.T @ self.dense if weights is None else self._dense_gram(weights, single)
        if self.sparse is None:
            return dense
        weighted = self.sparse.copy()
        if weights is not None:
            weighted.data *= np.repeat(weights, np.diff(weighted.indptr))
        across = np.zeros((len(self.sparse_at), len(self.dense_at)))
        for j, column in enumerate(self.dense.T):
            across[:, j] = weighted.T @ column
        gram = np.empty((self.width, self.width))
        gram[np.ix_(self.dense_at, self.dense_at)] = dense
        gram[np.ix_(self.sparse_at, self.dense_at)] = across
        gram[np.ix_(self.dense_at, self.sparse_at)] = across.T
        gram[np.ix_(self.sparse_at, self.sparse_at)] = (weighted.T @ self.sparse).toarray()
        return gram

    def grams(self, weights: Floats) -> Floats:
        """X.T @ diag(w) @ X for each row w of `weights`, which may have either sign."""
        count = len(weights)
        width = self.width
        pairs = width * (width + 1) // 2
        is_small = len(self) <= _KEPT_ROWS and pairs * len(self) <= _KEPT_PRODUCTS
        if self.sparse is None and is_small and count >= width / 12:
            return _each_times(weights, self._products).take(_places_of_pairs(width), axis=1)
        # At a cold start every row has the same weights. The ends tell cheaply if they do not.
        if (weights[:, 0] == weights[:, -1]).all() and (weights == weights[:, :1]).all():
            return np.asarray(np.multiply.outer(weights[:, 0], self.gram(np.ones(len(self)))))
        if self.sparse is not None or count < width / 4:
            return np.stack([self._signed_gram(row) for row in weights])
        # With many weights, it pays to form the columns' products once.
        sums = np.zeros((count, pairs))
        step = max(2 * _BLOCK_VALUES // pairs, 64)
        for start in range(0, len(self), step):
            check_cancelled()
            rows = slice(start, start + step)
            sums += weights[:, rows] @ self.rows(rows)._products.T
        return sums.take(_places_of_pairs(width), axis=1)

    @cached_property
    def _products(self) -> Floats:
        """Each dense column times itself and every later one, by rows."""
        by_column = self.dense.T
        width = len(by_column)
        products = np.empty((width * (width + 1) // 2, len(self)))
        filled = 0
        for j in range(width):
            np.multiply(by_column[j:], by_column[j], out=products[filled : filled + width - j])
            filled += width - j
        return products

    def _signed_gram(self, weights: Floats) -> Floats:
        if weights.min() >= 0:
            return self.gram(weights)
        below = self.gram(np.maximum(-weights, 0))
        return -below if weights.max() <= 0 else self.gram(np.maximum(weights, 0)) - below

    def _dense_gram(self, weights: Floats, single: bool) -> Floats:
        by_column = self.dense.T
        roots = np.sqrt(weights, dtype=np.float32 if single else np.float64)
        gram = np.zeros((len(by_column), len(by_column)))
        # Adding up the blocks of a wide matrix costs more than the cache saves.
        step = max(_BLOCK_VALUES // max(len(by_column), 1), 512, min(4 * len(by_column), 2048))
        for start in range(0, len(self), step):
            check_cancelled()
            rows = slice(start, start + step)
            block = np.multiply(by_column[:, rows], roots[rows], dtype=roots.dtype)
            gram += block @ block.T
        return gram

    def to_array(self) -> Floats:
        """May share memory with this matrix."""
        if self.sparse is None:
            return self.dense
        array = np.empty((len(self), self.width), order="F")
        array[:, self.dense_at] = self.dense
        array[:, self.sparse_at] = self.sparse.toarray()
        return array

    def to_sparse(self) -> sp.csr_array:
        if self.sparse is None:
            return sp.csr_array(self.dense)
        joined = sp.csr_array(sp.hstack([sp.csr_array(self.dense), self.sparse]))
        return joined[:, np.argsort(np.concatenate([self.dense_at, self.sparse_at]))]


def _each_times(vectors: Floats, rows: Floats) -> Floats:
    """vectors @ rows.T. For a few vectors, BLAS would spend longer copying than multiplying."""
    return (rows @ vectors[..., None])[..., 0] if len(vectors) <= _FEW_VECTORS else vectors @ rows.T


@lru_cache(maxsize=8)
def _places_of_pairs(width: int) -> Ints:
    """For each entry of a symmetric matrix, its place in the upper triangle, row by row."""
    down, across = np.triu_indices(width)
    places = np.empty((width, width), dtype=np.intp)
    places[down, across] = places[across, down] = np.arange(len(down))
    return places


def is_run(positions: Ints) -> bool:
    """Whether each position is one more than the last."""
    return not np.count_nonzero(positions[1:] - positions[:-1] - 1)


def as_slice(positions: Ints) -> Ints | slice:
    """A slice if the positions are consecutive, so that indexing by them makes no copy."""
    if len(positions) and is_run(positions):
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def by_row(entries: Sequence[tuple[Ints, Floats]], width: int) -> sp.csr_array:
    """A sparse matrix from entries that each give a column and a value for every row."""
    places, values = (np.column_stack(part).ravel() for part in zip(*entries, strict=True))
    count = len(entries[0][1])
    return sp.csr_array((values, places, np.arange(count + 1) * len(entries)), shape=(count, width))


def summing(codes: Ints, count: int, weights: Floats | None = None) -> sp.csc_array:
    """The matrix that adds up rows, times any `weights`, by their codes from 0 to `count` - 1."""
    values = np.ones(len(codes)) if weights is None else weights
    return sp.csc_array((values, codes, np.arange(len(codes) + 1)), shape=(count, len(codes)))
