"""Predictions at every draw of a sampled fit's parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from logitree.arrays import Floats, Ints
from logitree.inference.new_groups import POINTS, NewGroups
from logitree.model.group_terms import GroupTerm
from logitree.model.rules.base import Context
from logitree.model.structure import Rows, Structure
from logitree.parallel import check_cancelled

# From predictors by draws by rows, some outputs by draws by rows.
Compute: TypeAlias = Callable[[Floats, Context], Floats]
# For a term and a column of draws' numbers, which normal point each row's unknown group takes.
Points: TypeAlias = Callable[[GroupTerm, Ints], Ints]

# Predictors times draws times rows at a time: few enough for the cache.
_BLOCK_VALUES = 60_000
_ROWS_AT_ONCE = 1_024
# An average over the population of groups rests on at least this many of them at each draw.
_GROUPS_PER_AVERAGE = 256
_NORMALS = 2**16


class ByDraw:
    """`params` has a column for each draw.

    Each draw has its own effects for any group that the fit has not seen. They come from fixed,
    evenly spread normal points, so that one fit always gives one answer.
    """

    def __init__(self, structure: Structure, params: Floats) -> None:
        self.structure = structure
        self.params = params
        self.count = params.shape[1]
        family = None if structure.rule.gives_probabilities else structure.rule.stages[0].family
        self.is_exponential = bool(family and family.link.name == "log")
        # An unbounded curve of the parameters can have an infinite posterior mean.
        self.needs_medians = bool(family and family.link.name != "identity")

    def _etas(
        self, rows: Rows, points: Points | None = None, *, of_population: bool = False
    ) -> Iterator[tuple[Floats, Context]]:
        """For a few draws at a time. Without `points`, all unknown groups take the same ones.

        Under a log link, the mean `of_population` is exact: no few points would find a lognormal's.
        """
        structure = self.structure
        size = max(_BLOCK_VALUES // (len(structure.predictors) * max(len(rows.x), 1)), 1)
        stops = np.cumsum([term.root.shape[1] for term in structure.groups])
        unknown = [
            (term, z, _normals(int(stops[-1]))[stop - term.root.shape[1] : stop])
            for term, stop in zip(structure.groups, stops, strict=True)
            if rows.averaged and (z := rows.multipliers(term) * (rows.slots(term) < 0)).any()
        ]
        for start in range(0, self.count, size):
            check_cancelled()
            params = self.params[:, start : start + size]
            draws = start + np.arange(params.shape[1])[:, None]
            eta = structure.eta(rows, params)
            for term, z, normals in unknown:
                root = params[term.root].transpose(2, 0, 1)
                if of_population and self.is_exponential:
                    eta[0] += ((root.swapaxes(1, 2) @ z) ** 2).sum(axis=1) / 2
                    continue
                taken = normals.take(points(term, draws) if points else draws, axis=1, mode="wrap")
                effects = root @ taken.swapaxes(0, 1) * z
                for predictor, shift in zip(term.predictors, effects.swapaxes(0, 1), strict=True):
                    eta[predictor] += shift
            yield eta, Context(rows.available).for_draws()

    def each(self, rows: Rows, compute: Compute | None = None) -> Floats:
        """Outputs by draws by rows: the predictions, or whatever is to be computed instead."""
        compute = compute or self.structure.rule.predict
        return np.concatenate([compute(*given) for given in self._etas(rows)], axis=1)

    def mean(self, rows: Rows, compute: Compute | None = None) -> Floats:
        """The posterior mean of those, which needs no more memory for many draws than for few."""
        compute = compute or self.structure.rule.predict
        total = sum(compute(*given).sum(axis=1) for given in self._etas(rows))
        return np.asarray(total / self.count)

    def typical(self, rows: Rows, compute: Compute) -> Floats:
        """Their mean or, where that may be infinite, their median."""
        if not self.needs_medians:
            return self.mean(rows, compute)
        medians = []
        for start in range(0, max(len(rows.x), 1), _ROWS_AT_ONCE):
            etas = self._etas(rows.take(slice(start, start + _ROWS_AT_ONCE)), of_population=True)
            medians.append(np.median(np.hstack([compute(*given) for given in etas]), axis=1))
        return np.hstack(medians)

    def sums(
        self, rows: Rows, members: Any, shares: Floats, new_groups: NewGroups | None
    ) -> Floats:
        """Cells by outputs by draws: sums of predictions, with the sparse weights `members`.

        The rows of one of the `new_groups` share its effects. If rows name no groups, each is
        averaged over more of them the larger its one of the `shares` in its cell.
        """
        structure = self.structure
        is_population = bool(structure.groups) and rows.averaged and not rows.groups
        most = _GROUPS_PER_AVERAGE * (is_population and not self.is_exponential)
        copies = np.ceil(shares * most).astype(np.intp).clip(1)
        places = np.arange(len(rows.x)).repeat(copies)
        sums = np.zeros((members.shape[0], len(structure.rule.outputs), self.count))
        for start in range(0, len(places), _ROWS_AT_ONCE):
            positions = places[start : start + _ROWS_AT_ONCE]
            some = rows.take(positions)
            weights = members[:, positions].multiply(1 / copies[positions]).tocsr()
            cells = np.flatnonzero(np.diff(weights.indptr))
            weights = weights[cells]
            points = _by_label(some, new_groups) if new_groups else _in_runs(len(positions))
            parts = []
            for given in self._etas(some, points, of_population=is_population):
                predicted = structure.rule.predict(*given)
                totals = weights @ predicted.reshape(-1, len(positions)).T
                parts.append(totals.reshape(len(cells), *predicted.shape[:2]))
            sums[cells] += np.concatenate(parts, axis=2)
        return sums


def _in_runs(count: int) -> Points:
    """Each draw gives the rows the next run of points, which is itself evenly spread."""
    stride = 2 ** math.ceil(math.log2(count))
    return lambda term, draws: np.asarray(draws * stride + np.arange(count))


def _by_label(rows: Rows, new_groups: NewGroups) -> Points:
    def points(term: GroupTerm, draws: Ints) -> Ints:
        groups = new_groups.groups[term.grouping]
        places = np.searchsorted(groups, rows.groups[term.grouping]).clip(max=len(groups) - 1)
        within = draws % POINTS
        return np.asarray(draws - within + new_groups.orders[term.grouping][places, within])

    return points


@cache
def _normals(dimension: int) -> Floats:
    from scipy.stats import qmc

    uniform = qmc.Sobol(dimension, seed=0).random(_NORMALS).clip(1e-9, 1 - 1e-9)
    return np.ascontiguousarray(special.ndtri(uniform).T)
