"""Small dense factorisations, straight from LAPACK: SciPy's wrappers cost more than the work."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from logitree.arrays import Floats


def inverse_factor(precision: Floats) -> Floats | None:
    """An upper triangular F with F @ F.T = inv(precision); None unless positive definite."""
    root, failed = lapack.dpotrf(precision)
    if failed or not np.isfinite(root.diagonal()).all():
        return None
    return invert_upper(root)


def invert_upper(root: Floats) -> Floats:
    return np.asarray(lapack.dtrtri(root)[0])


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
