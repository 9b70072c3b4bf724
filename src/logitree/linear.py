"""Small dense factorisations, straight from LAPACK: SciPy's wrappers cost more than the work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import lapack

from logitree.arrays import Floats

# Below this size, NumPy's loop over a batch of matrices beats Python's loop over LAPACK,
# unless they are few.
_LOOPED_FROM = 12
_FEW_MATRICES = 6


class Structured(ABC):
    """A precision that is too large to hold densely, and knows how to factor itself."""

    # NumPy then leaves `vector @ precision` to the subclass.
    __array_ufunc__ = None

    @abstractmethod
    def inverse_factor(self) -> Any:
        """Something that multiplies vectors as a factor of its inverse; None if there is none."""


def times(matrix: Floats, vector: Floats) -> Floats:
    """matrix @ vector, where the vector, and perhaps the matrix, may have a leading batch axis."""
    return matrix @ vector if vector.ndim == 1 else (matrix @ vector[..., None])[..., 0]


def transposed_times(matrix: Floats, vector: Floats) -> Floats:
    """Likewise, vector @ matrix."""
    return vector @ matrix if vector.ndim == 1 else (vector[:, None] @ matrix)[:, 0]


def scale(values: Floats, by: Floats | float) -> Floats:
    """Times one number, or times one for each member of a batch."""
    if isinstance(by, np.ndarray):
        return np.asarray((values.T * by).T)
    return values if by == 1 else values * by


def inverse_factor(precision: Floats | Structured) -> Floats | None:
    """An upper triangular F with F @ F.T = inv(precision); None unless positive definite.

    Of a batch, the factors of those that are not are NaN.
    """
    if isinstance(precision, Structured):
        return precision.inverse_factor()  # type: ignore[no-any-return]
    if precision.ndim > 2:
        return inverse_factors(precision)
    root, failed = lapack.dpotrf(precision)
    if failed or not np.isfinite(root.diagonal()).all():
        return None
    return np.asarray(lapack.dtrtri(root, overwrite_c=True)[0])


def inverse_factors(precisions: Floats) -> Floats:
    """`inverse_factor` along a leading batch axis, with NaN in place of None."""
    if precisions.shape[-1] < _LOOPED_FROM and len(precisions) > _FEW_MATRICES:
        with suppress(np.linalg.LinAlgError):
            return np.asarray(np.linalg.inv(np.linalg.cholesky(precisions, upper=True)))
    factors = precisions.astype(np.float64, order="C")
    # LAPACK works in place on each one's transpose. Keywords would cost as much as the work:
    # the flags are lower, clean and overwrite; and then lower, unit diagonal and overwrite.
    for lower in factors.mT:
        if lapack.dpotrf(lower, 1, 1, 1)[1]:
            lower[:] = np.nan
        else:
            lapack.dtrtri(lower, 1, 0, 1)
    return factors


def invert_upper(root: Floats) -> Floats:
    return np.asarray(lapack.dtrtri(root)[0])


def upper_times_transpose(upper: Floats) -> Floats:
    """upper @ upper.T, in a third of the time, for an upper triangular matrix."""
    half = lapack.dlauum(upper)[0]
    whole: Floats = half.T + half
    np.fill_diagonal(whole, half.diagonal())
    return whole


def upper_root(rows: Floats) -> Floats:
    """An upper triangular R, no taller than it is wide, with R.T @ R = rows.T @ rows."""
    return np.asarray(np.linalg.qr(rows, "r"))


def pivoted_root(gram: Any, tolerance: float = -1.0) -> Floats:
    """A square F with F @ F.T = gram, which may be singular.

    With a `tolerance`, its columns are zero from when no more than that is left on the diagonal.
    """
    upper, pivots, rank, _ = lapack.dpstrf(gram, tol=tolerance)
    root = np.zeros(gram.shape)
    root[pivots - 1, :rank] = np.triu(upper[:rank]).T
    return root


def null_space(gram: Floats, tolerance: float) -> Floats:
    """Columns that span the null space of a cross-product whose diagonal is all ones."""
    root, pivots, rank, _ = lapack.dpstrf(gram, tol=tolerance)
    vectors = np.zeros((len(gram), len(gram) - rank))
    if rank < len(gram):
        vectors[pivots[:rank] - 1] = -invert_upper(np.triu(root[:rank, :rank])) @ root[:rank, rank:]
        vectors[pivots[rank:] - 1] = np.eye(len(gram) - rank)
    return vectors


def positive_definite(matrix: Floats) -> Floats:
    """The matrix itself if it is so, and otherwise with its eigenvalues made positive."""
    if not lapack.dpotrf(matrix)[1]:
        return matrix
    sizes = np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-280))
    # Rounding can leave a zero on the diagonal beside entries that are not.
    sizes = np.maximum(
        sizes, np.where(sizes >= sizes[:, None], np.abs(matrix) / sizes, 0).max(axis=1)
    )
    scaling = np.outer(sizes, sizes)
    values, vectors = np.linalg.eigh(matrix / scaling)
    values = np.maximum(np.abs(values), 1e-13 * len(values))
    return np.asarray((vectors * values) @ vectors.T * scaling)
