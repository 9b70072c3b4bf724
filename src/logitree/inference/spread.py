"""The uncertainty of linear predictors, row by row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.model.record import Record, Rows, Source


@dataclass(frozen=True)
class _Loading:
    """How a source moves one linear predictor: through the coefficients of `columns`, which
    have these rows of its `factor`, and perhaps through `groups` too."""

    predictor: int
    columns: Ints
    factor: Any
    groups: bool


class Spread:
    """Splits the linear predictors into `sets` that are independent of one another.

    Stages fitted apart fall into separate sets, which saves work; pooled stages
    share one. A stage's own predictors always stay together.
    """

    def __init__(self, record: Record) -> None:
        self.record = record
        self.loadings = [(source, _loadings(record, source)) for source in record.sources]
        set_of = np.arange(len(record.predictors))
        for span in record.rule.spans:
            set_of[span] = span.start
        for _, loadings in self.loadings:
            joined = {int(set_of[each.predictor]) for each in loadings}
            for own in joined:
                set_of[set_of == own] = min(joined)
        firsts, self._set_of = np.unique(set_of, return_inverse=True)
        self.sets = [np.flatnonzero(set_of == first) for first in firsts]
        dense = (
            len(own) * s.factor.shape[1] for s, own in self.loadings if not sp.issparse(s.factor)
        )
        self.cost = max(dense)

    def covariances(self, rows: Rows, *, with_unknown_groups: bool) -> list[Floats]:
        """For each set, its predictors by its predictors by rows.

        Unknown group effects either add their own variance or, being averaged over,
        add only the doubt about that variance.
        """
        record = self.record
        results: list[Floats] = [np.zeros((len(own), len(own), len(rows.x))) for own in self.sets]
        gradients = record.group_gradients(
            replace(rows, averaged=False) if with_unknown_groups else rows
        )
        for source, loadings in self.loadings:
            own = self._set_of[loadings[0].predictor]
            places = np.searchsorted(self.sets[own], [each.predictor for each in loadings])
            moves = [_move(source, each, rows, gradients) for each in loadings]
            for i, j in combinations_with_replacement(range(len(loadings)), 2):
                dense = isinstance(moves[i], np.ndarray)
                product = (
                    np.einsum("nr,nr->n", moves[i], moves[j])
                    if dense
                    else (moves[i] * moves[j]).sum(axis=1)
                )
                results[own][places[i], places[j]] += product
                if i != j:
                    results[own][places[j], places[i]] += product
        if with_unknown_groups and (unknown := record.context(rows).spread) is not None:
            for own, result in zip(self.sets, results, strict=True):
                result[np.arange(len(own)), np.arange(len(own))] += unknown[own] ** 2
        return results

    def variance(self, rows: Rows, slopes: list[Floats], *, with_unknown_groups: bool) -> Floats:
        """The delta method, for quantities with these derivatives by each linear predictor."""
        total = np.zeros_like(slopes[0])
        if len(self.sets) == 1 and len(slopes) > len(total) and not self.record.encoding.groupings:
            # With more predictors than quantities, their covariances would be the longer way.
            for source, loadings in self.loadings:
                moves = np.stack([_move(source, each, rows, {}) for each in loadings], axis=1)
                rates = np.stack([slopes[each.predictor].T for each in loadings], axis=2)
                total += ((rates @ moves) ** 2).sum(axis=2).T
            return total
        covariances = self.covariances(rows, with_unknown_groups=with_unknown_groups)
        for own, covariance in zip(self.sets, covariances, strict=True):
            for i, j in combinations_with_replacement(range(len(own)), 2):
                total += slopes[own[i]] * slopes[own[j]] * (covariance[i, j] * (1 + (i != j)))
        return np.maximum(total, 0)


def _loadings(record: Record, source: Source) -> list[_Loading]:
    place = np.full(len(record.params), -1)
    place[source.params] = np.arange(len(source.params))
    loadings = []
    for position, predictor in enumerate(record.predictors):
        at = place[predictor.params]
        moved = at >= 0
        groups = any((place[varying.effects] >= 0).any() for varying in predictor.varying)
        if groups or moved.any():
            loadings.append(
                _Loading(position, predictor.columns[moved], source.factor[at[moved]], groups)
            )
    return loadings


def _move(source: Source, loading: _Loading, rows: Rows, gradients: dict[int, sp.csr_array]) -> Any:
    """Rows by the source's independent normals."""
    through_groups = (
        gradients[loading.predictor][:, source.params] @ source.factor if loading.groups else None
    )
    if not len(loading.columns):
        return through_groups
    move = rows.x.columns(loading.columns).times(loading.factor)
    return move if through_groups is None else move + through_groups
