"""The uncertainty of linear predictors, row by row."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.model.record import Record, Rows
from logitree.model.rules import TreeRule


@dataclass(frozen=True)
class _Loading:
    """How one source moves one linear predictor: by x[:, columns] @ factor @ z."""

    predictor: int
    columns: Ints
    factor: Floats


class Spread:
    """Splits the linear predictors into `groups` that are independent of one another.

    Stages fitted apart fall into separate groups, which saves work; pooled stages
    share one. A stage's own predictors always stay together.
    """

    def __init__(self, record: Record) -> None:
        self.loadings: list[list[_Loading]] = []
        group_of = np.arange(len(record.predictors))
        for span in record.rule.spans if isinstance(record.rule, TreeRule) else ():
            group_of[span] = span.start
        for source in record.sources:
            place = np.full(len(record.params), -1)
            place[source.params] = np.arange(len(source.params))
            loadings = []
            for position, predictor in enumerate(record.predictors):
                at = place[predictor.params]
                if (moved := at >= 0).any():
                    loadings.append(
                        _Loading(position, predictor.columns[moved], source.factor[at[moved]])
                    )
            self.loadings.append(loadings)
            joined = {int(group_of[each.predictor]) for each in loadings}
            for group in joined:
                group_of[group_of == group] = min(joined)
        firsts, self._group_of = np.unique(group_of, return_inverse=True)
        self.groups = [np.flatnonzero(group_of == first) for first in firsts]
        self.cost = max(
            sum(each.factor.shape[1] for each in loadings) for loadings in self.loadings
        )

    def covariances(self, rows: Rows) -> list[Floats]:
        """For each group, its predictors by its predictors by rows."""
        results: list[Floats] = [
            np.zeros((len(group), len(group), len(rows.x))) for group in self.groups
        ]
        for loadings in self.loadings:
            group = self._group_of[loadings[0].predictor]
            places = np.searchsorted(self.groups[group], [each.predictor for each in loadings])
            moves = [rows.x.columns(each.columns).times(each.factor) for each in loadings]
            for i, j in combinations_with_replacement(range(len(loadings)), 2):
                product = np.einsum("nr,nr->n", moves[i], moves[j])
                results[group][places[i], places[j]] += product
                if i != j:
                    results[group][places[j], places[i]] += product
        return results

    def variance(self, rows: Rows, slopes: list[Floats]) -> Floats:
        """The delta method, for quantities with these derivatives by each linear predictor."""
        total = np.zeros_like(slopes[0])
        for group, covariance in zip(self.groups, self.covariances(rows), strict=True):
            for i, j in combinations_with_replacement(range(len(group)), 2):
                total += slopes[group[i]] * slopes[group[j]] * (covariance[i, j] * (1 + (i != j)))
        return np.maximum(total, 0)
