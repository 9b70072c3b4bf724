"""The linear system of the group effects, I + V'WV, solved by its structure.

The factor with the most effects has a block-diagonal part of its own, and is
eliminated block by block. What remains is sparse, and falls apart into independent
pieces when the factors are nested; each piece is factorised densely.

A `slot` is one varying coefficient of one factor. Effects are stored slot by slot.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, combinations_with_replacement, product
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.matrix import by_row
from logitree.errors import LimitError
from logitree.limits import MAX_CROSSED_EFFECTS, MAX_CROSSED_PAIRS
from logitree.linear import inverse_factor

# Below this many entries, a dense matrix is quicker than a sparse one.
_DENSE_BELOW = 100_000


class _Pattern:
    """Where each row's products of two slots fall in a sparse matrix."""

    def __init__(self, pairs: Sequence[tuple[Ints, Ints]], shape: tuple[int, int]) -> None:
        keys, places = np.unique(
            np.concatenate([down * shape[1] + across for down, across in pairs]),
            return_inverse=True,
        )
        self.places = places.reshape(len(pairs), -1)
        self.shape = shape
        self.down, self.across = np.divmod(keys, shape[1])
        self.starts = np.searchsorted(self.down, np.arange(shape[0] + 1))

    def assemble(self, products: Sequence[Floats], dense: bool) -> Any:
        values: Any = sum(
            np.bincount(p, v, len(self.down)) for p, v in zip(self.places, products, strict=True)
        )
        matrix: sp.csr_array = sp.csr_array((values, self.across, self.starts), shape=self.shape)
        return matrix.toarray() if dense else matrix

    def sample(self, matrix: Any) -> Floats:
        """A matrix's entries, as pairs by rows."""
        return np.asarray(matrix[self.down, self.across]).ravel()[self.places]


class GroupStructure:
    """`groups` are each factor's codes by row, and `widths` its numbers of slots; largest first."""

    def __init__(self, groups: Sequence[Ints], widths: Sequence[int], where: str) -> None:
        self.groups = groups
        self.widths = widths
        self.counts = [int(codes.max()) + 1 for codes in groups]
        sizes = [
            count for count, width in zip(self.counts, widths, strict=True) for _ in range(width)
        ]
        self.starts = [0, *accumulate(sizes)]
        self.codes = [
            codes for codes, width in zip(groups, widths, strict=True) for _ in range(width)
        ]
        self.size = self.starts[-1]
        self.first = self.starts[widths[0]]
        self.leading = range(widths[0])
        self.rest = range(widths[0], len(sizes))
        if self.rest:
            self._find_pieces(where)

    def _find_pieces(self, where: str) -> None:
        from scipy.sparse.csgraph import connected_components

        size = self.size - self.first
        places = [codes + start for codes, start in zip(self.codes, self.starts, strict=False)]
        later = [places[slot] - self.first for slot in self.rest]
        self.across = _Pattern(
            list(product(places[: len(self.leading)], later)), (self.first, size)
        )
        self.within = _Pattern(list(product(later, later)), (size, size))
        links = self.across.assemble([np.ones(len(places[0]))] * len(self.across.places), False)
        _, component = connected_components(sp.block_array([[None, links], [links.T, None]]))
        piece_of = np.unique(component[self.first :], return_inverse=True)[1]
        sizes = np.bincount(piece_of)
        if sizes.max() > MAX_CROSSED_EFFECTS or (
            sizes.max() * self.first > MAX_CROSSED_PAIRS and len(sizes) == 1
        ):
            raise LimitError(
                f"Cannot fit {where}: {sizes.max():,} group effects are crossed with "
                f"{self.first:,} others. The limits are {MAX_CROSSED_EFFECTS:,}, and "
                f"{MAX_CROSSED_PAIRS:,} pairs."
            )
        self.dense_across = self.first * size < max(_DENSE_BELOW, 8 * links.nnz)
        # Pieces of one size are factorised together.
        self.pieces: list[Ints] = []
        if len(sizes) > 1 and not (self.dense_across and size < 300):
            order = np.argsort(piece_of, kind="stable")
            self.dense_across = False
            self.pieces = [
                order[sizes[piece_of[order]] == n].reshape(-1, n) for n in np.unique(sizes)
            ]

    def slot(self, values: Floats, slot: int) -> Floats:
        return values[self.starts[slot] : self.starts[slot + 1]]

    def by_row(self, effects: Floats) -> list[Floats]:
        """Each slot's effect in every row."""
        return [self.slot(effects, slot)[codes] for slot, codes in enumerate(self.codes)]

    def times(self, v: Floats, effects: Floats) -> Floats:
        """V @ effects, where `v` is slots by rows."""
        parts: list[Floats] = [
            column * values for column, values in zip(v, self.by_row(effects), strict=True)
        ]
        return sum(parts[1:], parts[0])

    def totals(self, v: Floats, values: Floats) -> Floats:
        """V.T @ values."""
        return np.concatenate(
            [
                np.bincount(codes, column * values)
                for column, codes in zip(v, self.codes, strict=True)
            ]
        )

    def matrix(self, v: Floats) -> sp.csr_array:
        places = (codes + start for codes, start in zip(self.codes, self.starts, strict=False))
        return by_row(list(zip(places, v, strict=True)), self.size)


class GroupSystem:
    """The factorised system for slot values `v` and row `weights`."""

    def __init__(self, structure: GroupStructure, v: Floats, weights: Floats) -> None:
        self.structure = structure
        self.v = v
        weighted = v * weights
        width = len(structure.leading)
        blocks = np.empty((width, width, structure.counts[0]))
        for j, k in combinations_with_replacement(range(width), 2):
            blocks[j, k] = blocks[k, j] = np.bincount(structure.codes[0], weighted[j] * v[k]) + (
                j == k
            )
        self.block_factors = _inverse_factors(blocks)
        self.block_inverses: Floats = np.einsum(
            "jlg,klg->jkg", self.block_factors, self.block_factors
        )
        self.log_determinant = -2 * float(np.log(self.block_factors.diagonal()).sum())
        if not structure.rest:
            return
        leading = structure.leading
        rest = structure.rest
        across = structure.across.assemble(
            [weighted[j] * v[k] for j in leading for k in rest], structure.dense_across
        )
        within = structure.within.assemble(
            [weighted[j] * v[k] for j in rest for k in rest], not structure.pieces
        )
        # How the first factor's effects answer a change in the others'.
        self.response = self._by_blocks(self.block_inverses, across)
        self.rest_factor = self._factorise(within - across.T @ self.response)
        self.log_determinant -= 2 * float(np.log(self.rest_factor.diagonal()).sum())

    def _factorise(self, remainder: Any) -> Any:
        size = remainder.shape[0]
        pieces = self.structure.pieces
        if not pieces:
            factor = inverse_factor(remainder + np.eye(size))
            if factor is None:
                raise np.linalg.LinAlgError
            return factor
        remainder = sp.csr_array(remainder)
        parts = []
        for members in pieces:
            down, across = np.broadcast_arrays(members[:, :, None], members[:, None])
            blocks = remainder[down.ravel(), across.ravel()].reshape(down.shape) + np.eye(
                down.shape[1]
            )
            factors = np.linalg.inv(np.linalg.cholesky(blocks)).swapaxes(1, 2)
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
        """For a vector or a matrix."""
        first = self.structure.first
        leading: Floats = self._by_blocks(self.block_inverses, right[:first])
        if not self.structure.rest:
            return leading
        others = self.rest_factor @ (
            self.rest_factor.T @ (right[first:] - self.response.T @ right[:first])
        )
        return np.concatenate([leading - self.response @ others, others])

    def inverse_by_row(self) -> Floats:
        """Slots by rows: the inverse times each row of V, at that row's own effects."""
        structure = self.structure
        v = self.v
        blocks = self.block_inverses
        leading = structure.leading
        rest = structure.rest
        result = np.zeros_like(self.v)
        if rest:
            among_rest = self.rest_factor @ self.rest_factor.T
            across = self.response @ among_rest
            blocks = blocks.copy()
            parts = [slice(*structure.starts[j : j + 2]) for j in leading]
            for j, k in product(leading, leading):
                blocks[j, k] += (self.response[parts[j]] * across[parts[k]]).sum(axis=1)
            for (j, k), entry in zip(
                product(leading, rest), structure.across.sample(across), strict=True
            ):
                result[j] -= entry * v[k]
                result[k] -= entry * v[j]
            for (j, k), entry in zip(
                product(rest, rest), structure.within.sample(among_rest), strict=True
            ):
                result[j] += entry * v[k]
        for j, k in product(leading, leading):
            result[j] += blocks[j, k][structure.codes[0]] * v[k]
        return result

    def inverse_factors(self) -> list[Any]:
        """Matrices F, over the first so many effects, whose F @ F.T sum to the inverse."""
        leading = block_matrix(self.block_factors)
        if not self.structure.rest:
            return [leading]
        parts = [-(self.response @ self.rest_factor), self.rest_factor]
        return [
            leading,
            sp.csr_array(sp.vstack(parts)) if self.structure.pieces else np.vstack(parts),
        ]


def block_matrix(blocks: Floats) -> sp.csr_array:
    """The sparse matrix of one factor, from its slots by slots by groups."""
    width, _, count = blocks.shape
    groups = np.tile(np.arange(count), width)
    return by_row([(groups + k * count, blocks[:, k].ravel()) for k in range(width)], width * count)


def _inverse_factors(blocks: Floats) -> Floats:
    """For small matrices along the last axis, upper triangular F with F @ F.T their inverse."""
    factors = np.zeros_like(blocks)
    for j in range(len(blocks)):
        # Gram-Schmidt on the unit vectors, in the inner product that each block defines.
        overlaps = np.einsum("ilg,ig->lg", factors[:j, :j], blocks[:j, j])
        factors[:j, j] = -np.einsum("ilg,lg->ig", factors[:j, :j], overlaps)
        factors[j, j] = 1.0
        factors[: j + 1, j] /= np.sqrt(blocks[j, j] - (overlaps**2).sum(axis=0))
    return factors
