"""Rules that combine yes/no models which do not form one tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.model.rules.base import Context
from logitree.model.rules.category import CategoryRule
from logitree.model.rules.coupling import Coupling


def code_matrix(rule: CategoryRule) -> Floats:
    """Yes/no stages by categories: 1 in the first branch, -1 in the second, and otherwise 0."""
    code = np.zeros((len(rule.stages), len(rule.categories)))
    for row, stage in zip(code, rule.stages, strict=True):
        row[list(stage.branches[0])] = 1
        row[list(stage.branches[1])] = -1
    return code


@dataclass(frozen=True, kw_only=True)
class MixtureRule(CategoryRule):
    """A weighted average of trees. Each of `trees` lists its stages, which others may share."""

    kind = "mixture"

    trees: tuple[tuple[int, ...], ...]
    weights: tuple[float, ...]

    def as_mixture(self) -> MixtureRule:
        return self

    @cached_property
    def _paths(self) -> Floats:
        """Trees by categories by branches: which branches lie on each path."""
        paths = np.zeros((len(self.trees), len(self.categories), 2 * len(self.stages)))
        for position, tree in enumerate(self.trees):
            for stage in tree:
                for side, branch in enumerate(self.stages[stage].branches):
                    paths[position, list(branch), 2 * stage + side] = 1
        return paths

    def from_branches(self, logs: Floats) -> Floats:
        """Trees by categories by rows: each tree's probabilities, from all the branches' logs."""
        return np.exp(np.tensordot(self._paths, np.maximum(logs, -1e300), 1))

    def by_tree(self, eta: Floats, context: Context) -> Floats:
        return self.from_branches(np.concatenate(self.all_log_branches(eta, context)))

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        with np.errstate(divide="ignore"):
            logs: Floats = np.log(np.tensordot(self.weights, self.by_tree(eta, context), 1))
        return logs.clip(max=0)

    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        """Each stage's own, times the share of a category's probability that passes through it."""
        parts = np.einsum("t,t...->t...", self.weights, self.by_tree(eta, context))
        total = parts.sum(axis=0) + 1e-300
        for stage, slope in enumerate(self.branch_log_slopes(eta, context)):
            yield slope * parts[[stage in tree for tree in self.trees]].sum(axis=0) / total


@dataclass(frozen=True, kw_only=True)
class CodeRule(CategoryRule):
    """A code matrix, as each stage's two sets of categories, and a way to decode it.

    "normalise" rescales one-against-the-rest probabilities to sum to one. "couple" finds
    the probabilities that best agree with all the stages, weighted by `sizes`.
    """

    kind = "code"

    decoder: Literal["normalise", "couple"]
    sizes: tuple[float, ...]

    @cached_property
    def code(self) -> Floats:
        return code_matrix(self)

    def _firsts(self, eta: Floats) -> Floats:
        return np.stack(
            [stage.log_branches(row[None])[0] for stage, row in zip(self.stages, eta, strict=True)]
        )

    def _coupling(self, eta: Floats, context: Context) -> Coupling:
        weights = np.array(self.sizes)[:, None] / np.mean(self.sizes) * np.ones(eta[0].size)
        if context.available is not None:
            offered = np.broadcast_to(context.available, (len(self.categories), *eta.shape[1:]))
            # A pair that was not on offer matters only where nothing else connects the rest.
            weights *= np.where(
                np.abs(self.code) @ ~offered.reshape(len(offered), -1) > 0, 1e-10, 1.0
            )
        return Coupling(self.code, np.exp(self._firsts(eta)).reshape(len(eta), -1), weights)

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        if self.decoder == "normalise":
            scores = self._firsts(eta)
        else:
            scores = self._coupling(eta, context).scores.reshape(-1, *eta.shape[1:])
        if context.available is not None:
            scores = np.where(context.available, scores, -np.inf)
        return special.log_softmax(scores, axis=0)

    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        probabilities = self.predict(eta, context)
        firsts = self._firsts(eta)
        responses = (
            None if self.decoder == "normalise" else self._coupling(eta, context).responses()
        )
        for position, stage in enumerate(self.stages):
            slope = stage.log_slopes(eta[position][None])[0, 0]
            if responses is None:
                moves = np.multiply.outer(self.code[position] > 0, slope)
            else:
                moves = (
                    responses[position].reshape(probabilities.shape)
                    * slope
                    * np.exp(firsts[position])
                )
            yield (moves - (probabilities * moves).sum(axis=0)) * (probabilities > 0)
