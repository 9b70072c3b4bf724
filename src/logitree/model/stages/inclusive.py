"""A tree whose stages see their branches' inclusive values, as one regression.

A leaf's inclusive value is zero. A stage's log-odds are its own predictor plus lambda times the
difference between its branches' values, and its own value is log(exp(predictor + lambda * first)
+ exp(lambda * second)). So lambda = 0 is the plain tree, and lambda = 1 the multinomial logit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.availability import offered_branches
from logitree.model.stages.base import Role, Stage
from logitree.model.stages.row_terms import Mean, Pairs, RowTerms, as_they_are
from logitree.spec.labels import Label
from logitree.spec.link import Logit

# An estimated lambda has a normal prior, with the two models one sd either side of its mean.
PRIOR_MEAN = 0.5
PRIOR_SD = 0.5
# Third derivatives come from second differences of the scores, over this distance.
_DIFFERENCE = 1e-3


@dataclass(frozen=True, kw_only=True)
class InclusiveTree(Stage):
    """`splits` are the stages' two branches, depth first, and `y` is a category's position.

    There is a predictor for each split, and then one for lambda unless it has a fixed `value`.
    """

    kind = "inclusive"
    link = Logit()

    splits: tuple[tuple[tuple[int, ...], ...], ...]
    value: float | None

    @property
    def roles(self) -> tuple[Role, ...]:
        linear: tuple[Role, ...] = tuple("linear" for _ in self.splits)
        return (*linear, "constant") if self.value is None else linear

    @property
    def moved(self) -> int:
        return len(self.splits)

    @cached_property
    def children(self) -> list[list[int | None]]:
        """For each split's branches, the split that follows, or None for a leaf."""
        places = {sum(split, ()): place for place, split in enumerate(self.splits)}
        return [[places.get(branch) for branch in split] for split in self.splits]

    @cached_property
    def takes(self) -> Floats:
        """Splits by branches by categories: one where the branch holds the category."""
        takes = np.zeros((len(self.splits), 2, 1 + max(sum(self.splits[0], ()))))
        for place, split in enumerate(self.splits):
            for side, branch in enumerate(split):
                takes[place, side, list(branch)] = 1
        return takes

    def row_terms(
        self, eta: Floats, y: Floats, offered: Bools | None = None, shift: Floats | None = None
    ) -> RowTerms:
        """`offered` is by category."""
        if shift is not None:
            eta = np.stack(np.broadcast_arrays(*(eta[: self.moved] + shift), *eta[self.moved :]))
        return _InclusiveTerms(InclusiveValues(self, eta, offered), y)

    def start(self, y: Floats, weights: Floats) -> Sequence[float]:
        raise AssertionError("It starts from its splits' own fits.")

    def describe(self, categories: Sequence[Label]) -> str:
        return "A tree with inclusive values"


class InclusiveValues:
    """For each split, its whole `log_odds`, its branches' `logs` of shares, and its own value."""

    def __init__(self, tree: InclusiveTree, eta: Floats, offered: Bools | None) -> None:
        self.tree = tree
        self.eta = eta
        self.offered = offered
        self.weight: Any = eta[-1] if tree.value is None else tree.value
        self.log_odds = np.empty_like(eta[: tree.moved])
        self.values = np.empty_like(self.log_odds)
        self.logs = np.empty((tree.moved, 2, *eta.shape[1:]), eta.dtype)
        self.shares = np.empty_like(self.logs)
        for place in reversed(range(tree.moved)):
            first, second = (self.weight * self.value_of(child) for child in tree.children[place])
            self.log_odds[place] = eta[place] + first - second
            logs = self.logs[place]
            logs[0], logs[1] = Logit().log_tails(self.log_odds[place])
            self.values[place] = second - logs[1]
            self.shares[place] = np.exp(logs)
            if offered is not None:
                offers = offered_branches(tree.splits[place], offered)
                both = offers.all(axis=0)
                alone = (eta[place] + first) * offers[0] + second * offers[1]
                self.values[place] = np.where(both, self.values[place], alone)
                self.shares[place] = np.where(both, self.shares[place], offers)
                logs *= both

    def value_of(self, child: int | None) -> Any:
        return 0.0 if child is None else self.values[child]

    def derivatives(self, taken: Floats) -> tuple[Floats, list[Any], list[Any]]:
        """Those of the log-probability of the branches `taken`, by each predictor.

        Also, by each split's value, and by that value's product with lambda.
        """
        tree = self.tree
        by_value: list[Any] = [-1.0] * tree.moved
        by_product: list[Any] = [0.0] * tree.moved
        by_weight: Any = 0.0
        scores = []
        for place, children in enumerate(tree.children):
            pulls = taken[place] + by_value[place] * self.shares[place]
            scores.append(pulls[0])
            for side, child in enumerate(children):
                if child is not None:
                    by_product[child] = pulls[side]
                    by_value[child] = self.weight * pulls[side] - taken[place, side]
                    by_weight = by_weight + pulls[side] * self.values[child]
        if tree.value is None:
            scores.append(by_weight + np.zeros_like(scores[0]))
        return np.stack(scores), by_value, by_product


class _InclusiveTerms(RowTerms):
    def __init__(self, values: InclusiveValues, y: Floats) -> None:
        self._values = values
        self._y = y
        taken = values.tree.takes.take(y.astype(np.intp), axis=-1)
        self.log_likelihood = (taken * values.logs).sum(axis=(0, 1))
        self._scores, self._by_value, self._by_product = values.derivatives(taken)
        self.score = self._scores[: values.tree.moved]

    def scores(self, mean: Mean = as_they_are) -> Floats:
        return mean(self._scores)

    def information(self, mean: Mean = as_they_are) -> Pairs:
        values = self._values
        tree = values.tree
        size = len(self._scores)
        shape = self.log_likelihood.shape
        total = np.zeros((size, size, shape[0]))
        # Each value's derivatives by its own splits' predictors, which are a run, and by lambda.
        slopes: dict[int, Floats] = {}
        for place in reversed(range(tree.moved)):
            count = sum(map(len, tree.splits[place])) - 1
            first, second = shares = values.shares[place]
            # The derivatives of the split's log-odds, which are its branches' difference.
            gap = np.empty((count + 1, *shape))
            slopes[place] = slope = np.empty_like(gap)
            gap[0] = 1
            slope[0] = first
            gap[-1] = slope[-1] = 0
            for side, child in enumerate(tree.children[place]):
                if child is not None:
                    below = slopes.pop(child)
                    below *= values.weight
                    below[-1] += values.values[child]
                    span = slice(child - place, child - place + len(below) - 1)
                    sign = 1.0 - 2 * side
                    np.multiply(below[:-1], sign, out=gap[span])
                    np.multiply(below[:-1], shares[side], out=slope[span])
                    gap[-1] += sign * below[-1]
                    slope[-1] += shares[side] * below[-1]
            weighted = gap * (self._by_value[place] * first * second)
            run = slice(place, place + count)
            # Only the upper triangle is read.
            for line in range(count):
                total[place + line, place + line : run.stop] -= mean(weighted[line] * gap[line:-1])
            if tree.value is None:
                product = self._by_product[place] * slope
                total[run, -1] -= mean(weighted[:-1] * gap[-1] + product[:-1])
                total[-1, -1] -= mean(weighted[-1] * gap[-1] + 2 * product[-1])
        return {pair: total[pair] for pair in combinations_with_replacement(range(size), 2)}

    def steepening(self, covariance: Floats) -> Floats:
        values = self._values
        sizes = np.maximum(np.abs(covariance).max(axis=0), 1e-300)
        offered = None if values.offered is None else values.offered[..., None]
        total = np.zeros_like(self._scores)
        for place, size in enumerate(sizes):
            shift = np.multiply.outer(covariance[:, place] / size, [1.0, -1.0, 1.0, -1.0])
            shift[place] += [1.0, -1.0, -1.0, 1.0]
            around = values.tree.row_terms(
                values.eta[..., None], self._y[:, None], offered, _DIFFERENCE * shift
            )
            total -= around.scores() @ np.array([1.0, 1.0, -1.0, -1.0]) * size
        return total / (4 * _DIFFERENCE**2)
