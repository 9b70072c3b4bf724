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
# Only a reduction has so many predictors. Sums over them are in single precision, which is twice
# as fast and leaves an error six digits; unless a row is so far out that they might overflow.
_SINGLE_FROM = 400
_MOST_SINGLE_VARIANCE = 1e12


@dataclass(frozen=True, eq=False)
class Loading:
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
        found = zip(factors, _loadings(structure, factors), strict=True)
        self.loadings = [(factor, loadings) for factor, loadings in found if loadings]
        # The factors that move more than one predictor.
        self.joint = [(factor, loadings) for factor, loadings in self.loadings if loadings[1:]]
        set_of = np.arange(len(structure.predictors))
        for span in structure.rule.spans:
            set_of[span] = span.start
        if structure.rule.couples_stages:
            set_of[:] = 0
        for _, loadings in self.loadings:
            if loadings[1:]:
                joined = set_of[[loading.predictor for loading in loadings]]
                is_joined = np.zeros(len(set_of), dtype=bool)
                is_joined[joined] = True
                set_of[is_joined[set_of]] = joined.min()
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
        for factor, loadings in self.joint:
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

    @cached_property
    def _lone(self) -> list[tuple[Ints, Ints, Floats]]:
        """For the factors that move one predictor alone, and are alike, their rows together.

        Each run has its predictors, their design columns, and columns by factors by normals.
        """
        lone = [loadings[0] for _, loadings in self.loadings if not loadings[1:]]
        runs = []
        for _, alike in groupby(lone, lambda each: (each.columns.tobytes(), each.rows.shape)):
            run = list(alike)
            stacked = np.stack([loading.rows for loading in run], axis=1)
            runs.append((np.array([loading.predictor for loading in run]), run[0].columns, stacked))
        return runs

    def lone_variances(self, rows: Rows) -> Floats:
        """Predictors by rows: what the factors that are not `joint` give, without group terms."""
        variances = np.zeros((len(self._set_of), len(rows.x)))
        for predictors, columns, stacked in self._lone:
            x = rows.x.columns(columns)
            step = max(_TILE_WIDTH // stacked.shape[2], 1)
            for start in range(0, len(predictors), step):
                some = stacked[:, start : start + step]
                moves = x.times(some.reshape(len(some), -1)).reshape(len(x), *some.shape[1:])
                squares = np.einsum("npr,npr->pn", moves, moves)
                for predictor, more in zip(predictors[start:], squares, strict=False):
                    variances[predictor] += more
        return variances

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
            if self._lone:
                np.einsum("npp->pn", by_row)[...] += self.lone_variances(rows)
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
        if self._is_tiled and len(slopes) >= max(len(slopes[0]) - 1, 2):
            # With as many predictors as quantities, their covariances would be the longer way.
            return self._by_tiles(rows, slopes)
        total = np.zeros_like(slopes[0])
        for members, covariance in zip(self.sets, self.covariances(rows), strict=True):
            for i, j in combinations_with_replacement(range(len(members)), 2):
                total += (
                    slopes[members[i]] * slopes[members[j]] * (covariance[i, j] * (1 + (i != j)))
                )
        if len(slopes) > len(self.model.structure.predictors):
            total += self._through_roots(rows, slopes)
        return np.maximum(total, 0)

    def _by_tiles(self, rows: Rows, slopes: list[Floats]) -> Floats:
        total = np.zeros_like(slopes[0])
        stacked = np.asarray(slopes)
        kind: type[np.floating[Any]] = np.float64
        if self._lone:
            lone = self.lone_variances(rows)
            total += np.einsum("pkn,pkn,pn->kn", stacked, stacked, lone)
            if len(slopes) >= _SINGLE_FROM and lone.max() < _MOST_SINGLE_VARIANCE:
                kind = np.float32
        rates = stacked.transpose(2, 0, 1).astype(kind, order="C")
        for predictors, tile in self._tiled_moves(rows):
            chosen = (
                rates[:, predictors] if isinstance(predictors, slice) else rates.take(predictors, 1)
            )
            moves = chosen.mT @ tile.astype(kind, copy=False)
            total += np.vecdot(moves, moves).T
        return total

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


def _loadings(structure: Structure, factors: Factors) -> Iterator[list[Loading]]:
    """For each factor, those of the predictors that it moves."""
    predictors = structure.predictors
    # Each coefficient is in one predictor.
    predictor_of = np.full(structure.size, -1)
    for position, predictor in enumerate(predictors):
        predictor_of[predictor.params] = position
    place = np.full(structure.size, -1)
    for factor in factors:
        place[factor.params] = np.arange(len(factor.params))
        with_groups = {
            p for t in structure.groups if (place[t.effects] >= 0).any() for p in t.predictors
        }
        matrix = factor.matrix
        loadings = []
        for position in sorted({*predictor_of[factor.params].tolist(), *with_groups} - {-1}):
            columns = predictors[position].columns
            at = place[predictors[position].params].tolist()
            # With thousands of predictors and factors, NumPy's own overhead would be the cost.
            if at and at[0] >= 0 and at == list(range(at[0], at[-1] + 1)):
                rows = matrix[at[0] : at[-1] + 1]
            else:
                moved = np.array(at, dtype=np.intp)
                rows = matrix[as_slice(moved[moved >= 0])]
                columns = columns[moved >= 0]
            loadings.append(Loading(position, columns, rows, position in with_groups))
        place[factor.params] = -1
        yield loadings


def _move(
    factor: CovarianceFactor, loading: Loading, rows: Rows, gradients: dict[int, sp.csr_array]
) -> Any:
    """Rows by the factor's independent normals."""
    through_groups = None
    if loading.groups:
        through_groups = gradients[loading.predictor][:, factor.params] @ factor.matrix
    if not len(loading.columns):
        return through_groups
    move = rows.x.columns(loading.columns).times(loading.rows)
    return move if through_groups is None else move + through_groups
