"""The outcomes of imputation's regressions. Arrays are chains by linear predictors by rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import log_expit, softmax

from logitree.arrays import Floats, Ints
from logitree.model.stages.glm_terms import GuardedTerms
from logitree.model.stages.inclusive import PRIOR_MEAN, InclusiveTree, InclusiveValues
from logitree.spec.family import Family
from logitree.spec.link import Logit

Splits = tuple[tuple[tuple[int, ...], ...], ...]
_LOGIT = Family.binomial(Logit())


class Likelihood(ABC):
    """One column's outcomes, given some linear predictors.

    Attributes:
        stages: How many predictors have slopes. Any further one is an inclusive value's lambda.
        pairs: The two of those that each row of the information is about. Any further rows are
            about lambda and each predictor in turn.
        dtype: The precision in which the information is added up.
    """

    stages: int
    pairs: tuple[Ints, Ints]
    dtype: type[np.floating[Any]] = np.float32
    has_noise = False
    pools_slopes = False

    @abstractmethod
    def start(self) -> Floats:
        """Each predictor's intercept."""

    @abstractmethod
    def take(self, rows: slice) -> Likelihood: ...

    @abstractmethod
    def expand(self, eta: Floats, rows: slice) -> tuple[Floats, Floats]:
        """The score and the expected information of some rows, for a noise variance of one."""


class Normal(Likelihood):
    """A number about its mean."""

    stages = 1
    pairs = (np.arange(1), np.arange(1))
    dtype = np.float64
    has_noise = True

    def __init__(self, y: Floats) -> None:
        self.y = y

    def start(self) -> Floats:
        return np.array([self.y.mean()])

    def take(self, rows: slice) -> Likelihood:
        return Normal(self.y[rows])

    def expand(self, eta: Floats, rows: slice) -> tuple[Floats, Floats]:
        return self.y[rows] - eta, np.ones_like(eta)


class ShiftedCategories(Likelihood):
    """Categories whose known `log_weights`, by rows, are shifted: each but the first's by one."""

    def __init__(self, log_weights: Floats, y: Ints) -> None:
        self.log_weights = log_weights
        self.y = y
        self.stages = len(log_weights) - 1
        first, second = np.triu_indices(self.stages)
        self.pairs = (first, second)

    def start(self) -> Floats:
        return np.zeros(self.stages)

    def take(self, rows: slice) -> Likelihood:
        return ShiftedCategories(self.log_weights[:, rows], self.y[rows])

    def expand(self, eta: Floats, rows: slice) -> tuple[Floats, Floats]:
        logs = np.repeat(self.log_weights[None, :, rows], len(eta), axis=0)
        logs[:, 1:] += eta
        chances = softmax(logs, axis=1)[:, 1:].astype(eta.dtype)
        first, second = self.pairs
        is_taken = self.y[rows] == np.arange(1, self.stages + 1)[:, None]
        is_same = (first == second)[:, None]
        return is_taken - chances, chances[:, first] * (is_same - chances[:, second])


@dataclass(frozen=True)
class TreeOfLogits:
    """The chances of a tree's leaves. If its lambda has no value, that is the last predictor."""

    tree: InclusiveTree

    @staticmethod
    @lru_cache
    def of(splits: Splits, value: float | None) -> TreeOfLogits:
        return TreeOfLogits(InclusiveTree(splits=splits, value=value))

    @property
    def inclusive(self) -> bool:
        return self.tree.value != 0

    @cached_property
    def takes(self) -> Floats:
        """Stages by branches by leaves: one where the branch holds the leaf."""
        return self.tree.takes.astype(np.float32)

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The stages that have information in common."""
        count = len(self.takes)
        first, second = np.triu_indices(count) if self.inclusive else np.diag_indices(count)
        return first, second

    def values(self, eta: Floats) -> InclusiveValues:
        return InclusiveValues(self.tree, np.moveaxis(eta, 1, 0)[:, :, None], None)

    def probabilities(self, eta: Floats) -> Floats:
        """Chains by leaves by rows."""
        if self.inclusive:
            return self.from_values(self.values(eta))
        first, second = self.takes.transpose(1, 2, 0)
        return np.asarray(np.exp((first + second) @ log_expit(eta) - second @ eta))

    def from_values(self, values: InclusiveValues) -> Floats:
        takes = self.takes.reshape(-1, self.takes.shape[-1])
        logs = values.logs.reshape(len(takes), -1, values.logs.shape[-1])
        return np.asarray(np.exp(takes.T @ logs.swapaxes(0, 1)))


class Leaves(Likelihood):
    """Categories, as positions among the leaves of a tree."""

    def __init__(self, model: TreeOfLogits, y: Ints, *, pools_slopes: bool = False) -> None:
        self.model = model
        self.y = y
        self.pools_slopes = pools_slopes
        self.stages = len(model.takes)
        self.pairs = model.pairs
        self._first = model.takes[:, 0].take(y, axis=1)
        self._reached = model.takes.sum(axis=1).take(y, axis=1)

    def start(self) -> Floats:
        first = self._first.sum(axis=1, dtype=float) + 0.5
        odds = np.log(first / (self._reached.sum(axis=1) + 1 - first))
        if not self.model.inclusive:
            return np.asarray(odds)
        start = np.append(odds, [PRIOR_MEAN] * (self.model.tree.value is None))
        # Each stage's shift depends on those below it, so one more is right after each pass.
        for _ in odds:
            start[: self.stages] += odds - self.model.values(start[None, :, None]).log_odds.ravel()
        return start

    def take(self, rows: slice) -> Likelihood:
        return Leaves(self.model, self.y[rows], pools_slopes=self.pools_slopes)

    def expand(self, eta: Floats, rows: slice) -> tuple[Floats, Floats]:
        if not self.model.inclusive:
            terms = GuardedTerms(_LOGIT, self._first[:, rows], eta)
            return terms.weighted(self._reached[:, rows])
        values = self.model.values(eta)
        # Predictors by chains by leaves by rows: the score that each leaf would have had.
        scores = values.derivatives(self.model.takes[:, :, None, :, None])[0]
        scores = scores.astype(eta.dtype, copy=False)
        chains, predictors, count = eta.shape
        taken = self.y[rows] * count + np.arange(count)
        score = scores.reshape(predictors, chains, -1).take(taken, axis=2).swapaxes(0, 1)
        weighted = scores * self.model.from_values(values).astype(eta.dtype, copy=False)
        pairs = [*zip(*self.pairs, strict=True)]
        pairs += [(other, -1) for other in range(predictors) if predictors > self.stages]
        information = np.empty((chains, len(pairs), count), eta.dtype)
        for place, (first, second) in enumerate(pairs):
            np.einsum("ckn,ckn->cn", weighted[first], scores[second], out=information[:, place])
        return score, information
