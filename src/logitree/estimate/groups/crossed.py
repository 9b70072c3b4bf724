"""The linear system of the groups' normals for any factors, solved by its structure.

What remains once the first factor is eliminated is sparse, and falls apart into independent
pieces when the factors are nested; each piece is factorised densely.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.errors import LimitError
from logitree.estimate.groups.nested import GroupSystem, NestedSystem, added, block_matrix
from logitree.estimate.groups.rows import Blocks, GroupedRows
from logitree.inference.compact import CrossedMatrix, remainder_factor
from logitree.limits import MAX_CROSSED_EFFECTS, MAX_CROSSED_PAIRS
from logitree.linear import upper_times_transpose

# Below this many entries, a dense matrix is quicker than a sparse one.
_DENSE_BELOW = 100_000
# If one piece has this share of the effects, the few others are factorised along with it.
_NEARLY_ALL = 0.9


class Pattern:
    """Where the blocks of some pairs of factors lie in one matrix.

    It has rows for the factors `down`, and columns for those `across`, each of the given `widths`.
    """

    def __init__(
        self, rows: GroupedRows, widths: Sequence[int], down: range, across: range
    ) -> None:
        counts = rows.design.counts
        starts = [
            0,
            *accumulate(width * count for width, count in zip(widths, counts, strict=True)),
        ]
        self.shape = (
            starts[down.stop] - starts[down.start],
            starts[across.stop] - starts[across.start],
        )
        self.places: dict[tuple[int, int], Ints] = {}
        for (f, g), (first, second) in rows.pairs.items():
            if f in down and g in across:
                left = (
                    starts[f]
                    - starts[down.start]
                    + np.arange(widths[f])[:, None] * counts[f]
                    + first
                )
                top = (
                    starts[g]
                    - starts[across.start]
                    + np.arange(widths[g])[:, None] * counts[g]
                    + second
                )
                self.places[f, g] = left[:, None] * self.shape[1] + top
        self._keys = np.concatenate(
            [np.arange(0), *(each.ravel() for each in self.places.values())]
        )
        self._sparse: tuple[Ints, Ints, Ints] | None = None

    def matrix(self, blocks: Blocks, *, dense: bool) -> Any:
        """Of two different factors, it has only the block above the diagonal."""
        values = np.concatenate([np.empty(0), *(blocks[pair].ravel() for pair in self.places)])
        if dense:
            matrix = np.zeros(self.shape)
            matrix.ravel()[self._keys] = values
            return matrix
        if self._sparse is None:
            order = np.argsort(self._keys)
            down, across = np.divmod(self._keys[order], self.shape[1])
            self._sparse = order, across, np.searchsorted(down, np.arange(self.shape[0] + 1))
        order, across, starts = self._sparse
        return sp.csr_array((values[order], across, starts), shape=self.shape)

    def blocks(self, matrix: Any) -> Blocks:
        if isinstance(matrix, np.ndarray):
            return {pair: matrix.take(places) for pair, places in self.places.items()}
        matrix = sp.csr_array(matrix)
        return {
            pair: matrix[np.divmod(places.ravel(), self.shape[1])].reshape(places.shape)
            for pair, places in self.places.items()
        }


class Crossing:
    """What every `CrossedSystem` of some rows has in common."""

    def __init__(self, rows: GroupedRows, where: str) -> None:
        from scipy.sparse.csgraph import connected_components

        design = rows.design
        self.by_parent = rows.by_parent
        rest = range(1, len(design.factors))
        self.across = Pattern(rows, design.widths, range(1), rest)
        self.within = Pattern(rows, design.widths, rest, rest)
        first, size = self.across.shape
        starts = [0, *accumulate(design.counts)]
        ends = [
            [starts[f] + groups for f, groups in zip(*item, strict=True)]
            for item in rows.pairs.items()
        ]
        down, across = np.concatenate(ends, axis=1)
        links = sp.coo_array((np.ones(len(down)), (down, across)), shape=(starts[-1],) * 2)
        _, component = connected_components(links, directed=False)
        by_normal = [np.tile(component[starts[f] : starts[f + 1]], design.widths[f]) for f in rest]
        piece_of = np.unique(np.concatenate(by_normal), return_inverse=True)[1]
        sizes = np.bincount(piece_of)
        is_whole = sizes.max() >= _NEARLY_ALL * size
        if sizes.max() > MAX_CROSSED_EFFECTS or (
            sizes.max() * first > MAX_CROSSED_PAIRS and is_whole
        ):
            raise LimitError(
                f"Cannot fit {where}: {sizes.max():,} group effects are crossed with "
                f"{first:,} others. The limits are {MAX_CROSSED_EFFECTS:,}, and "
                f"{MAX_CROSSED_PAIRS:,} pairs."
                + " across_stages='independent' fits each stage's apart."
                * (rows.pieces[-1].span.start > 0)
            )
        filled = sum(places.size for places in self.across.places.values())
        self.is_dense = first * size < max(_DENSE_BELOW, 8 * filled)
        # Pieces of one size are factorised together.
        self.pieces: list[Ints] = []
        if not is_whole and not (self.is_dense and size < 300):
            order = np.argsort(piece_of, kind="stable")
            self.is_dense = False
            self.pieces = [
                order[sizes[piece_of[order]] == n].reshape(-1, n) for n in np.unique(sizes)
            ]


class CrossedSystem(GroupSystem):
    """`response` is how the first factor's normals answer a change in the others'."""

    def __init__(self, blocks: Blocks, crossing: Crossing) -> None:
        super().__init__(blocks)
        self.crossing = crossing
        self._blocks = blocks
        across = crossing.across.matrix(blocks, dense=crossing.is_dense)
        halved: Blocks = {(f, g): block / (1 + (f == g)) for (f, g), block in blocks.items() if f}
        half = crossing.within.matrix(halved, dense=crossing.is_dense)
        self.within = half + half.T
        self.whitened = self._by_blocks(self.block_factors.swapaxes(0, 1), across)
        self.response = self._by_blocks(self.block_factors, self.whitened)
        self.rest_factor = self._factorise(self.within - self.whitened.T @ self.whitened)
        self.log_determinant -= 2 * float(np.log(self.rest_factor.diagonal()).sum())

    def _factorise(self, remainder: Any) -> Any:
        size = remainder.shape[0]
        pieces = self.crossing.pieces
        if not pieces:
            return remainder_factor(remainder if self.crossing.is_dense else remainder.toarray())
        remainder = sp.csr_array(remainder)
        parts = []
        for members in pieces:
            down, across = np.broadcast_arrays(members[:, :, None], members[:, None])
            blocks = remainder[down.ravel(), across.ravel()].reshape(down.shape)
            factors = np.linalg.inv(np.linalg.cholesky(blocks + np.eye(down.shape[1]))).swapaxes(
                1, 2
            )
            parts.append((factors.ravel(), down.ravel(), across.ravel()))
        values, down, across = map(np.concatenate, zip(*parts, strict=True))
        return sp.csr_array((values, (down, across)), shape=(size, size))

    @staticmethod
    def _by_blocks(blocks: Floats, right: Any) -> Any:
        if not isinstance(right, np.ndarray):
            return block_matrix(blocks) @ right
        shaped = right.reshape(len(blocks), blocks.shape[2], -1)
        return np.einsum("jkg,kgr->jgr", blocks, shaped).reshape(right.shape)

    def solve(self, right: Floats) -> Floats:
        first = self.first
        leading: Floats = self._by_blocks(self.block_inverses, right[:first])
        others = self.rest_factor @ (self.rest_factor.T @ self.left_for_rest(right))
        return np.concatenate([leading - self.response @ others, others])

    def left_for_rest(self, right: Floats) -> Floats:
        return np.asarray(right[self.first :] - self.response.T @ right[: self.first])

    @cached_property
    def local(self) -> NestedSystem:
        return NestedSystem(self._blocks, self.crossing.by_parent)

    def around(self, middle: Blocks) -> Blocks:
        return added(self.rest_inverse(), self.local.around(middle))

    def inverse(self) -> Blocks:
        root = self.rest_factor
        among_rest = root @ root.T if self.crossing.pieces else upper_times_transpose(root)
        across = self.response @ among_rest
        own = self.block_inverses.copy()
        width, _, count = own.shape
        for j, k in zip(*np.triu_indices(width), strict=True):
            left, right = (
                self.response[j * count : (j + 1) * count],
                across[k * count : (k + 1) * count],
            )
            own[j, k] += (
                np.vecdot(left, right) if self.crossing.is_dense else (left * right).sum(axis=1)
            )
            own[k, j] = own[j, k]
        between = {pair: -block for pair, block in self.crossing.across.blocks(across).items()}
        return {(0, 0): own} | between | self.crossing.within.blocks(among_rest)

    def inverse_factors(self) -> list[Any]:
        if not (self.crossing.is_dense or self.crossing.pieces):
            left = sp.vstack([-self.response, sp.eye_array(len(self.rest_factor))])
            compact = CrossedMatrix(
                left=sp.csr_array(left),
                within=sp.csr_array(self.within),
                across=sp.csr_array(self.whitened),
            )
            return [block_matrix(self.block_factors), compact]
        parts = [-(self.response @ self.rest_factor), self.rest_factor]
        stacked = sp.csr_array(sp.vstack(parts)) if self.crossing.pieces else np.vstack(parts)
        return [block_matrix(self.block_factors), stacked]
