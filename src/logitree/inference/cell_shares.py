"""Raw weighted fractions by cell, and their variances under each way of sampling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.matrix import summing
from logitree.data.replicate_weights import ReplicateWeights
from logitree.data.sample_design import SampleDesign
from logitree.inference.cells import Cells
from logitree.inference.observed import Observed

# Stands for infinity, which Barnard and Rubin's formula cannot take.
_MANY_DF = 1e12
# Replicates whose variance is under this share of an independent sample's do not vary at all.
_UNVARIED = 1e-9


@dataclass(frozen=True, kw_only=True)
class CellShares:
    """The fractions among some `rows`. Each variance comes with its degrees of freedom.

    Attributes:
        cells: The cell of each of the rows.
        weights: Each row's share of its cell's total weight.
        value: The fractions, as cells by categories.
        gaps: Rows by categories: what each adds to the error of its cell's fractions.
        squares: Likewise, the sum of its separate observations' squared gaps.
        sizes: Each cell's effective number of observations, by Kish's rule.
    """

    rows: Ints
    cells: Ints
    weights: Floats
    value: Floats
    gaps: Floats
    squares: Floats
    sizes: Floats

    @classmethod
    def of(cls, observed: Observed, cells: Cells, rows: Ints) -> CellShares:
        codes = cells.codes[rows]
        outcomes = observed.response.outcomes(rows).T
        totals = _sums(codes, observed.weights[rows, None], len(cells))
        weights = observed.weights[rows, None] / totals[codes]
        value = _sums(codes, weights * outcomes, len(cells)) * (totals / totals)
        expected = value[codes]
        squared_weights = weights**2 / observed.response.frequencies[rows, None]
        spread = observed.response.mean_squares(rows).T - expected * (2 * outcomes - expected)
        return cls(
            rows=rows,
            cells=codes,
            weights=weights[:, 0],
            value=value,
            gaps=weights * (outcomes - expected),
            squares=squared_weights * spread.clip(0),
            sizes=1 / _sums(codes, squared_weights, len(cells)),
        )

    def _by_cell(self, values: Floats, cells: Ints | None = None) -> Floats:
        """NaN for a cell that has no rows in this data set."""
        sums = _sums(self.cells if cells is None else cells, values, len(self.value))
        return sums + 0 * self.value

    def _within_cells(self, codes: Ints) -> tuple[Ints, Floats]:
        """For each of the rows' `codes` in each cell: one of its rows, and their total gaps."""
        pairs = codes[self.rows] * len(self.value) + self.cells
        _, examples, places = np.unique(pairs, return_index=True, return_inverse=True)
        return examples, _sums(places, self.gaps, len(examples))

    def independent(self) -> tuple[Floats, Floats]:
        return self._by_cell(self.squares), np.full(self.value.shape, _MANY_DF)

    def linearised(self, design: SampleDesign) -> tuple[Floats, Floats]:
        """Each cell is a subpopulation, with the degrees of freedom of the units that it has."""
        strata = design.strata[self.rows]
        factors = design.factors[strata, None]
        if design.clusters is None:
            variance = self._by_cell(factors * self.squares)
            units = self._by_cell(design.observations[self.rows, None])
        else:
            examples, totals = self._within_cells(design.clusters)
            variance = self._by_cell(factors[examples] * totals**2, self.cells[examples])
            units = self._by_cell(np.ones((len(examples), 1)), self.cells[examples])
        examples, totals = self._within_cells(design.strata)
        cells = self.cells[examples]
        centring = factors[examples] * totals**2 / design.units[strata[examples], None]
        variance = (variance - self._by_cell(centring, cells)).clip(0)
        df = (units - self._by_cell(np.ones((len(cells), 1)), cells)).clip(1)
        return self._unless_in_one_unit(units <= 1, variance, df)

    def replicated(self, weights: ReplicateWeights, df: float) -> tuple[Floats, Floats]:
        by_cell = summing(self.cells, len(self.value))
        gaps = np.stack([by_cell @ (ratio[:, None] * self.gaps) for ratio in weights.ratios])
        totals = np.stack([by_cell @ (ratio * self.weights) for ratio in weights.ratios])
        moves = gaps / totals[..., None]
        deviations = weights.deviations(moves.reshape(len(moves), -1), 0)
        variance = (deviations**2).sum(axis=0).reshape(self.value.shape) + 0 * self.value
        unvaried = variance < _UNVARIED * self.independent()[0]
        return self._unless_in_one_unit(unvaried, variance, df)

    def _unless_in_one_unit(
        self, alone: Bools, variance: Floats, df: Floats | float
    ) -> tuple[Floats, Floats]:
        """A cell within one cluster is about that cluster, whose observations are independent."""
        plain, many = self.independent()
        return np.where(alone, plain, variance), np.where(alone, many, df)


def _sums(codes: Ints, values: Floats, count: int) -> Floats:
    return np.asarray(summing(codes, count) @ values)
