"""Rules that combine yes/no models which do not form one tree."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse as sp
from scipy import special

from logitree.arrays import Bools, Floats
from logitree.model.rules.base import Context, Nodes
from logitree.model.rules.category import CategoryRule
from logitree.model.rules.coupling import Code, Coupling, scores_at_nodes


@dataclass(frozen=True, kw_only=True)
class _CombiningRule(CategoryRule):
    """Its stages are yes/no and share a link, so the first one computes for all of them at once."""

    @cached_property
    def code(self) -> Floats:
        """Stages by categories: 1 in the first branch, -1 in the second, and otherwise 0."""
        code = np.zeros((len(self.stages), len(self.categories)))
        for row, stage in zip(code, self.stages, strict=True):
            row[list(stage.branches[0])] = 1
            row[list(stage.branches[1])] = -1
        return code

    def offered_sides(self, available: Bools) -> Bools:
        """Branches by stages by rows."""
        sides = np.stack([self.code > 0, self.code < 0])
        return np.asarray(np.tensordot(sides, available.astype(np.float64), 1) > 0)

    def reached_offers(self, available: Bools) -> list[Bools]:
        return list(self.offered_sides(available).swapaxes(0, 1))

    def logs_and_slopes(self, eta: Floats, context: Context) -> tuple[Floats, list[Floats]]:
        logs, slopes = self._logs_and_slopes(eta, context)
        return logs, list(slopes)

    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        return iter(self._logs_and_slopes(eta, context)[1])

    @abstractmethod
    def _logs_and_slopes(self, eta: Floats, context: Context) -> tuple[Floats, Floats]:
        """The slopes are stages by categories by rows."""


@dataclass(frozen=True, kw_only=True)
class MixtureRule(_CombiningRule):
    """A weighted average of trees. Each of `trees` lists its stages, which others may share."""

    kind = "mixture"

    trees: tuple[tuple[int, ...], ...]
    weights: tuple[float, ...]

    def as_mixture(self) -> MixtureRule:
        return self

    @property
    def cost(self) -> int:
        return len(self.trees) * len(self.categories) + 4 * len(self.stages)

    @cached_property
    def _paths(self) -> sp.csr_array:
        """Trees and categories by branches and stages: which branches lie on each path."""
        count = len(self.categories)
        lines = []
        columns = []
        for position, tree in enumerate(self.trees):
            stages = np.array(tree)
            at, category = np.nonzero(self.code[stages])
            lines.append(position * count + category)
            columns.append(stages[at] + len(self.stages) * (self.code[stages[at], category] < 0))
        places = np.concatenate(lines), np.concatenate(columns)
        shape = len(self.trees) * count, 2 * len(self.stages)
        return sp.csr_array((np.ones(len(places[0])), places), shape)

    @cached_property
    def _holders(self) -> sp.csr_array:
        """Stages by trees: the weight of each tree that has the stage."""
        trees = np.repeat(np.arange(len(self.trees)), list(map(len, self.trees)))
        places = np.concatenate(self.trees), trees
        shape = len(self.stages), len(self.trees)
        return sp.csr_array((np.array(self.weights)[trees], places), shape)

    def by_tree(self, eta: Floats, context: Context) -> Floats:
        """Trees by categories by rows: each tree's probabilities."""
        logs = np.maximum(self.stages[0].log_branches(eta[None]), -1e300)
        if context.available is not None:
            offered = self.offered_sides(context.available)
            logs = np.where(offered, logs * offered.all(axis=0), -1e300)
        sums: Floats = self._paths @ logs.reshape(2 * len(eta), -1)
        return np.exp(sums.reshape(len(self.trees), len(self.categories), *eta.shape[1:]))

    def _mixed(self, by_tree: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            logs: Floats = np.log(np.tensordot(self.weights, by_tree, 1))
        return logs.clip(max=0)

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        return self._mixed(self.by_tree(eta, context))

    def _logs_and_slopes(self, eta: Floats, context: Context) -> tuple[Floats, Floats]:
        """Each stage's own, times the share of a category's probability that passes through it."""
        by_tree = self.by_tree(eta, context)
        shares = by_tree / (np.tensordot(self.weights, by_tree, 1) + 1e-300)
        slopes = (self._holders @ shares.reshape(len(shares), -1)).reshape(-1, *shares.shape[1:])
        by_side = self.stages[0].log_slopes(eta[None])[:, 0]
        if context.available is not None:
            by_side *= self.offered_sides(context.available).all(axis=0)
        # A code of 0, 1 or -1 picks nothing, the first branch or the last.
        padded = np.concatenate([np.zeros_like(by_side[:1]), by_side])
        slopes *= padded[self.code.astype(np.intp), np.arange(len(eta))[:, None]]
        return self._mixed(by_tree), slopes


@dataclass(frozen=True, kw_only=True)
class CodeRule(_CombiningRule):
    """A code matrix, as each stage's two sets of categories, and a way to decode it.

    "normalise" rescales one-against-the-rest probabilities to sum to one. "couple" finds
    the probabilities that best agree with all the stages, weighted by `sizes`.
    """

    kind = "code"

    decoder: Literal["normalise", "couple"]
    sizes: tuple[float, ...]

    @cached_property
    def _code(self) -> Code:
        return Code(self.code)

    @property
    def cost(self) -> int:
        return len(self.categories) + 4 * len(self.stages)

    def _firsts(self, eta: Floats) -> Floats:
        return np.asarray(self.stages[0].log_branches(eta[None])[0])

    def _weights(self, shape: tuple[int, ...], available: Bools | None) -> Floats:
        """Stages by rows, which are flattened from this `shape`."""
        weights = np.array(self.sizes)[:, None] / np.mean(self.sizes) * np.ones(math.prod(shape))
        if available is not None:
            offered = np.broadcast_to(available, (len(self.categories), *shape))
            # A pair that was not on offer matters only where nothing else connects the rest.
            weights *= np.where(
                np.abs(self.code) @ ~offered.reshape(len(offered), -1) > 0, 1e-10, 1.0
            )
        return np.asarray(weights)

    def _coupling(self, eta: Floats, context: Context) -> Coupling:
        stated = np.exp(self._firsts(eta)).reshape(len(eta), -1)
        return Coupling(self._code, stated, self._weights(eta.shape[1:], context.available))

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        if self.decoder == "normalise":
            return _normalised(self._firsts(eta), context)
        return _normalised(self._coupling(eta, context).scores.reshape(-1, *eta.shape[1:]), context)

    def _logs_and_slopes(self, eta: Floats, context: Context) -> tuple[Floats, Floats]:
        firsts = self._firsts(eta)
        slopes = self.stages[0].log_slopes(eta[None])[0, 0]
        if self.decoder == "normalise":
            logs = _normalised(firsts, context)
            moves = np.einsum("sk,s...->sk...", self.code > 0, slopes)
        else:
            coupling = self._coupling(eta, context)
            logs = _normalised(coupling.scores.reshape(-1, *eta.shape[1:]), context)
            moves = (
                coupling.responses().reshape(-1, *logs.shape) * (slopes * np.exp(firsts))[:, None]
            )
        p = np.exp(logs)
        return logs, (moves - (p * moves).sum(axis=1, keepdims=True)) * (p > 0)

    def average(self, nodes: Iterator[Nodes], context: Context) -> Floats:
        if self.decoder == "normalise" or not self._code.pairs:
            return super().average(nodes, context)
        ((_, eta, node_weights),) = nodes
        weights = self._weights(eta.shape[2:], context.available)
        by_row = [
            scores_at_nodes(self._code, self.stages[0].branch_shares(eta[None, ..., row])[0], each)
            for row, each in enumerate(weights.T)
        ]
        logs = _normalised(np.stack(by_row, axis=2), context.for_draws())
        return np.asarray(node_weights @ np.exp(logs))


def _normalised(scores: Floats, context: Context) -> Floats:
    """Log-probabilities among the categories on offer."""
    if context.available is not None:
        scores = np.where(context.available, scores, -np.inf)
    return special.log_softmax(scores, axis=0)
