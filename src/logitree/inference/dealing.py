"""Dealing the nodes of an average over groups among many rows.

Each row needs a thousand nodes for its own prediction. An average of thousands of rows does not: it
is nearly the same if similar rows take different hands of those nodes.
"""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.inference.cells import Cells
from logitree.model.rows import NewRows
from logitree.model.unknown_groups import Deal

# Fewer would save too little.
_FEWEST_HANDS = 16
_MOST_HANDS = 64
# Every hand is held by this many distinct rows of each cell, allowing for uneven weights.
_ROWS_FOR_A_HAND = 32


def deal_for(new: NewRows, params: Floats, cells: Cells, shares: Floats) -> Deal | None:
    """None if the rows are too few. It depends on neither their order nor their repeats."""
    inside = new.complete
    if not new.meets_unknown_groups or len(inside) < _FEWEST_HANDS * _ROWS_FOR_A_HAND * len(cells):
        return None

    def scores(positions: Ints) -> Floats:
        return np.asarray(new.structure.eta(new.encode(positions), params).sum(axis=0))

    keys = cells.codes[inside] + 1j * np.concatenate(new.map(scores)).round(6)
    distinct, ranks = np.unique(keys, return_inverse=True)
    squares = np.bincount(distinct.real.astype(np.intp), np.bincount(ranks, shares[inside]) ** 2)
    affordable = min(1 / squares.max() / _ROWS_FOR_A_HAND, _MOST_HANDS)
    if affordable < _FEWEST_HANDS:
        return None
    count = 2 ** int(np.log2(affordable))
    hands = np.zeros(len(shares), dtype=np.intp)
    hands[inside] = ranks % count
    return Deal(hands, count)
