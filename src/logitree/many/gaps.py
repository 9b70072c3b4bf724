"""One design's columns, measured on the different rows that each outcome has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats
from logitree.data.conditioning import Basis, Moments, largest_inflation
from logitree.data.design import Design
from logitree.data.matrix import Matrix, summing
from logitree.estimate.setup import Setup

# Gaps that inflate a variance by more than this leave too few digits in the shared basis.
_MOST_INFLATION = 1e6


@dataclass(frozen=True)
class SharedColumns:
    """What is known of the columns from all the rows.

    Attributes:
        setup: Of a problem with every row.
        ranges: Of the columns that take at most two values; NaN for the others.
        witnesses: Sets of rows, as a matrix that counts them. An outcome with a row in each has
            every level of each factor, and no column with fewer values than arm tells apart.
    """

    setup: Setup
    ranges: Floats
    witnesses: sp.csr_array

    @classmethod
    def of(cls, setup: Setup, design: Design) -> SharedColumns:
        x = setup.problem.x
        ranges = np.full(x.width, np.nan)
        sets = [
            summing(column.values[design.rows], len(variable.levels))
            for variable, column in zip(design.encoding.variables, design.variables, strict=True)
            if variable.levels
        ]
        for column in range(x.width):
            values = x.columns(np.array([column])).to_array()[:, 0]
            distinct, ranks = np.unique(values, return_inverse=True)
            if len(distinct) <= 2:
                ranges[column] = distinct[-1] - distinct[0]
            if column in x.dense_at or len(distinct) > 2:
                count = min(len(distinct), 3)
                sets.append(summing(ranks * count // len(distinct), count))
            else:
                # The zeros of a large factor's dummy are too many to list, and `measure` sees them.
                sets.append(sp.csc_array((values != 0)[None].astype(np.float64)))
        witnesses = sp.csr_array(sp.vstack(sets))
        return cls(setup, ranges, witnesses[np.diff(witnesses.indptr) > 0])

    def measure(self, present: Floats | None, size: int) -> tuple[Moments, Floats, Bools]:
        """For `size` outcomes, with ones in the rows where they are `present` (None for all).

        It gives their moments, their cross-products in the setup's basis, and which of them
        those are right for.
        """
        setup = self.setup
        basis = setup.basis
        if present is None:
            whole = setup.moments
            tiled = (np.tile(each, (size, 1)) for each in (whole.means, whole.sds, whole.spread))
            grams = np.broadcast_to(basis.gram, (size, *basis.gram.shape))
            return Moments(whole.total, *tiled), grams, np.ones(size, dtype=bool)
        centred = setup.centred
        total = present.sum(axis=1, keepdims=True)
        means = centred.z.transposed_times(present.T).T / total
        squares = _squared(centred.z).transposed_times(present.T).T / total
        variances = squares - means**2
        grams = basis.z.grams(present)
        is_usual = (self.witnesses @ present.T > 0).all(axis=0)
        is_usual &= ((variances * _MOST_INFLATION > squares) | (self.ranges == 0)).all(axis=1)
        # Columns that are redundant in all the rows have been remarked on, and rest on their prior.
        if not setup.notes or np.isinf(setup.prior.scale).any():
            is_usual &= largest_inflation(grams) < _MOST_INFLATION
        moments = Moments.of(total, means + centred.centres, variances, self.ranges)
        return moments, grams, is_usual

    @property
    def basis(self) -> Basis:
        return self.setup.basis


def _squared(x: Matrix) -> Matrix:
    return Matrix(x.dense**2, x.dense_at, None if x.sparse is None else x.sparse**2, x.sparse_at)
