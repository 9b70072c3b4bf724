"""The uncertainty of linear predictors, row by row."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, groupby
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.matrix import as_slice
from logitree.inference.estimand import CovarianceFactor, Estimand, Factors, rows_for
from logitree.inference.fitted import FittedModel
from logitree.model.structure import Rows, Structure
from logitree.parallel import check_cancelled

# A dense factor is worked through this many of its columns at a time.
_TILE_WIDTH = 256


@dataclass(frozen=True)
class _Loading:
    """How a covariance factor moves one linear predictor.

    It does so through the coefficients of `columns`, which have these `rows` of it, and perhaps
    through `groups` too.
    """

    predictor: int
    columns: Ints
    rows: Any
    groups: bool


class Spread:
    """Splits the linear predictors into `sets` that are independent under some `factors`.

    Stages fitted apart fall into separate sets, which saves work; pooled stages
    share one. A stage's own predictors always stay together.
    """

    def __init__(self, model: FittedModel, factors: Factors) -> None:
        self.model = model
        structure = model.structure
        found = ((factor, _loadings(structure, factor)) for factor in factors)
        self.loadings = [(factor, loadings) for factor, loadings in found if loadings]
        set_of = np.arange(len(structure.predictors))
        for span in structure.rule.spans:
            set_of[span] = span.start
        if structure.rule.couples_stages:
            set_of[:] = 0
        for _, loadings in self.loadings:
            joined = {int(set_of[loading.predictor]) for loading in loadings}
            for first in joined:
                set_of[set_of == first] = min(joined)
        firsts, self._set_of = np.unique(set_of, return_inverse=True)
        self.sets = [np.flatnonzero(set_of == first) for first in firsts]
        dense = [(f, ls) for f, ls in self.loadings if not sp.issparse(f.matrix)]
        is_dense = len(dense) == len(self.loadings) and not structure.groups
        self._is_tiled = is_dense and len(self.sets) == 1 and len(structure.predictors) > 1
        widest = _TILE_WIDTH if self._is_tiled else math.inf
        self.cost = int(
            max((len(ls) * min(f.matrix.shape[1], widest) for f, ls in dense), default=1)
        )

    @cached_property
    def _tiles(self) -> list[tuple[Ints, list[tuple[Ints, Floats]]]]:
        """For each few columns of the factors, the predictors that they move, and how.

        Each run of predictors with the same design columns has those, and its rows of the factor
        as columns by predictors by normals.
        """
        tiles = []
        for factor, loadings in self.loadings:
            for start in range(0, factor.matrix.shape[1], _TILE_WIDTH):
                span = slice(start, start + _TILE_WIDTH)
                # An ensemble's factor is triangular, so half of these are passed over.
                moved = [loading for loading in loadings if loading.rows[:, span].any()]
                runs = []
                for _, alike in groupby(moved, key=lambda loading: loading.columns.tobytes()):
                    run = list(alike)
                    stacked = np.stack([loading.rows[:, span] for loading in run], axis=1)
                    runs.append((run[0].columns, stacked))
                if moved:
                    tiles.append((np.array([loading.predictor for loading in moved]), runs))
        return tiles

    def _tiled_moves(self, rows: Rows) -> Iterator[tuple[Ints | slice, Floats]]:
        """For each tile, its predictors and their moves: rows by those predictors by normals."""
        count = len(rows.x)
        for predictors, runs in self._tiles:
            check_cancelled()
            parts = [
                rows.x.columns(columns)
                .times(part.reshape(len(part), -1))
                .reshape(count, *part.shape[1:])
                for columns, part in runs
            ]
            yield as_slice(predictors), np.concatenate(parts, axis=1) if parts[1:] else parts[0]

    def covariances(self, rows: Rows) -> list[Floats]:
        """For each set, its predictors by its predictors by rows."""
        results: list[Floats] = [np.zeros((len(s), len(s), len(rows.x))) for s in self.sets]
        if self._is_tiled:
            by_row = np.zeros(results[0].shape[::-1])
            for at, tile in self._tiled_moves(rows):
                pairs = (at, at) if isinstance(at, slice) else np.ix_(at, at)
                by_row[:, *pairs] += tile @ tile.mT
            return [by_row.T]
        gradients = self.model.structure.group_gradients(rows)
        for factor, loadings in self.loadings:
            which = self._set_of[loadings[0].predictor]
            places = np.searchsorted(self.sets[which], [loading.predictor for loading in loadings])
            moves = [_move(factor, loading, rows, gradients) for loading in loadings]
            for i, j in combinations_with_replacement(range(len(loadings)), 2):
                if isinstance(moves[i], np.ndarray):
                    product = np.einsum("nr,nr->n", moves[i], moves[j])
                else:
                    product = (moves[i] * moves[j]).sum(axis=1)
                results[which][places[i], places[j]] += product
                if i != j:
                    results[which][places[j], places[i]] += product
        return results

    def variance(self, rows: Rows, slopes: list[Floats]) -> Floats:
        """The delta method, for quantities with these derivatives by each linear predictor."""
        total = np.zeros_like(slopes[0])
        if self._is_tiled and len(slopes) >= max(len(total) - 1, 2):
            # With as many predictors as quantities, their covariances would be the longer way.
            rates = np.stack(slopes).T.copy()
            for predictors, tile in self._tiled_moves(rows):
                moves = rates[..., predictors] @ tile
                total += np.vecdot(moves, moves).T
            return total
        for members, covariance in zip(self.sets, self.covariances(rows), strict=True):
            for i, j in combinations_with_replacement(range(len(members)), 2):
                total += (
                    slopes[members[i]] * slopes[members[j]] * (covariance[i, j] * (1 + (i != j)))
                )
        if len(slopes) > len(self.model.structure.predictors):
            total += self._through_roots(rows, slopes)
        return np.maximum(total, 0)

    def _through_roots(self, rows: Rows, slopes: list[Floats]) -> Floats:
        """What the doubt about how groups vary adds, where unknown ones are averaged over."""
        structure = self.model.structure
        found = list(structure.root_slopes(rows, self.model.params, slopes))
        places, by_root = (np.concatenate(each) for each in zip(*found, strict=True))
        gradients = structure.group_gradients(rows)
        total = np.zeros_like(slopes[0])
        for factor, loadings in self.loadings:
            for moved, matrix in rows_for([factor], places):
                matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
                own = np.tensordot(by_root[moved], matrix, (0, 0))
                total += np.vecdot(own, own)
                for loading in loadings:
                    move = _move(factor, loading, rows, gradients)
                    move = move if isinstance(move, np.ndarray) else move.toarray()
                    total += 2 * slopes[loading.predictor] * np.vecdot(own, move)
        return total


class Spreads:
    """A model's `Spread` under each set of factors that is asked for, each worked out once."""

    def __init__(self, model: FittedModel) -> None:
        self.model = model
        self._known = dict[tuple[int, ...], Spread]()

    def under(self, factors: Factors) -> Spread:
        key = tuple(map(id, factors))
        if key not in self._known:
            self._known[key] = Spread(self.model, factors)
        return self._known[key]


@dataclass(frozen=True)
class ByRow(Estimand):
    """Some quantities in each of `rows`, with `slopes` by each of the rows' linear predictors."""

    value: Floats
    slopes: list[Floats]
    rows: Rows
    spreads: Spreads

    def variance(self, factors: Factors) -> Floats:
        return self.spreads.under(factors).variance(self.rows, self.slopes)


def _loadings(structure: Structure, factor: CovarianceFactor) -> list[_Loading]:
    place = np.full(structure.size, -1)
    place[factor.params] = np.arange(len(factor.params))
    with_groups = {
        p for t in structure.groups if (place[t.effects] >= 0).any() for p in t.predictors
    }
    loadings = []
    for position, predictor in enumerate(structure.predictors):
        at = place[predictor.params]
        moved = at >= 0
        groups = position in with_groups
        if groups or moved.any():
            rows = factor.matrix[as_slice(at[moved])]
            loadings.append(_Loading(position, predictor.columns[moved], rows, groups))
    return loadings


def _move(
    factor: CovarianceFactor, loading: _Loading, rows: Rows, gradients: dict[int, sp.csr_array]
) -> Any:
    """Rows by the factor's independent normals."""
    through_groups = None
    if loading.groups:
        through_groups = gradients[loading.predictor][:, factor.params] @ factor.matrix
    if not len(loading.columns):
        return through_groups
    move = rows.x.columns(loading.columns).times(loading.rows)
    return move if through_groups is None else move + through_groups
