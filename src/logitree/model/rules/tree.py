"""One tree of stages."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.model.rules.base import Context, Nodes
from logitree.model.rules.category import CategoryRule
from logitree.model.unknown_groups import UnknownEffects

_TINY = 1e-300


class Factor(NamedTuple):
    """What some stages contribute to each category's probability.

    Attributes:
        paths: For each category, which of the `levels` is its own.
        levels: The products of those stages' branches.
        log_slopes: For each of their predictors, the derivatives of the levels' logs that
            are not zero, by the levels' positions.
    """

    paths: Ints
    levels: list[Floats]
    log_slopes: Iterator[dict[int, Floats]]


@dataclass(frozen=True, kw_only=True)
class TreeRule(CategoryRule):
    """A category's probability is the product of its branches' along the path to it.

    Stages are in depth-first order. `polr` and `multinom` are trees of one stage.
    """

    kind = "tree"

    @property
    def cost(self) -> int:
        return len(self.categories)

    @property
    def leaves(self) -> tuple[int, ...]:
        """The categories from left to right."""
        return self.stages[0].categories

    @property
    def stages_follow_order(self) -> bool:
        leaves = list(self.leaves)
        is_sorted = leaves in (sorted(leaves), sorted(leaves, reverse=True))
        return self.ordered and is_sorted and len(self.stages) > 1

    @property
    def single_tree(self) -> TreeRule:
        return self

    def as_tree(self, what: str) -> TreeRule:
        return self

    def as_yes_no_tree(self, what: str) -> TreeRule:
        if not all(stage.is_yes_no for stage in self.stages):
            super().as_yes_no_tree(what)
        return self

    def without_unused(self) -> TreeRule:
        """Without the categories that the tree leaves out."""
        used = sorted(self.leaves)
        if len(used) == len(self.categories):
            return self
        stages = tuple(
            replace(stage, branches=tuple(tuple(map(used.index, b)) for b in stage.branches))
            for stage in self.stages
        )
        return replace(
            self,
            stages=stages,
            categories=tuple(self.categories[k] for k in used),
            available={used.index(k): name for k, name in self.available.items() if k in used},
        )

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        if context.unknown:
            return self._over_groups(eta, context, with_slopes=False)[0]
        totals = np.empty((len(self.categories), *eta.shape[1:]))
        reached: dict[tuple[int, ...], Floats] = {}
        for stage, logs in zip(self.stages, self.all_log_branches(eta, context), strict=True):
            so_far = reached.pop(stage.categories, 0.0)
            for branch, log in zip(stage.branches, logs, strict=True):
                if len(branch) == 1:
                    np.add(so_far, log, out=totals[branch[0]])
                else:
                    reached[branch] = so_far + log
        return totals

    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        return self.branch_log_slopes(eta, context)

    def logs_and_slopes(self, eta: Floats, context: Context) -> tuple[Floats, list[Floats]]:
        if context.unknown:
            return self._over_groups(eta, context, with_slopes=True)
        return super().logs_and_slopes(eta, context)

    def branch_probabilities(self, eta: Floats, context: Context) -> list[Floats]:
        """Over unknown groups, they are the shares among the rows that reach each stage."""
        if not context.unknown:
            return super().branch_probabilities(eta, context)
        p = self.predict(eta, context)
        totals = (np.stack([p[list(b)].sum(axis=0) for b in s.branches]) for s in self.stages)
        return [total / np.maximum(total.sum(axis=0), _TINY) for total in totals]

    def average(self, nodes: Iterator[Nodes], context: Context) -> Floats:
        """Independent sets of stages are independent factors of every probability."""
        means = []
        for predictors, values, weights in nodes:
            span = slice(predictors[0], predictors[-1] + 1)
            whole = np.zeros((span.stop - span.start, *values.shape[1:]))
            whole[predictors - span.start] = values
            factor = self.factor(span, whole, context.for_draws(), among=predictors)
            means.append(np.stack([weights @ level for level in factor.levels])[factor.paths])
        return np.asarray(np.prod(means, axis=0))

    def span_moved_by(self, predictors: range) -> slice:
        """The predictors of the stages whose probabilities depend on these."""
        spans = [s for s in self.spans if s.start < predictors.stop and predictors.start < s.stop]
        return slice(spans[0].start, spans[-1].stop)

    def factor(
        self, span: slice, eta: Floats, context: Context, among: Ints | None = None
    ) -> Factor:
        """That of the stages whose predictors, `eta`, are a `span` of all, or those `among`."""
        paths: list[tuple[int, ...]] = [()] * len(self.categories)
        levels: dict[tuple[int, ...], Floats] = {(): np.ones(eta.shape[1:])}
        used = []
        for position, (stage, inner) in enumerate(zip(self.stages, self.spans, strict=True)):
            if inner.start not in (range(span.start, span.stop) if among is None else among):
                continue
            values = eta[inner.start - span.start : inner.stop - span.start]
            if context.available is None:
                shares = stage.branch_shares(values)
            else:
                shares = np.exp(self.log_branches(position, values, context))
            used.append((position, values, shares))
            reached = paths[stage.branches[0][0]]
            for number, share in enumerate(shares):
                path = (*reached, position, number)
                levels[path] = levels[reached] * share if reached else share
                for category in stage.branches[number]:
                    paths[category] = path
        places = {path: place for place, path in enumerate(dict.fromkeys(paths))}

        def log_slopes() -> Iterator[dict[int, Floats]]:
            for position, values, shares in used:
                branches = self.stages[position].branches
                for by_branch in self.stage_log_slopes(position, values, context, shares):
                    pairs = zip(branches, by_branch, strict=True)
                    yield {places[paths[k]]: slope for branch, slope in pairs for k in branch}

        own = np.array([places[path] for path in paths])
        return Factor(own, [levels[path] for path in places], log_slopes())

    def _over_groups(
        self, eta: Floats, context: Context, *, with_slopes: bool
    ) -> tuple[Floats, list[Floats]]:
        """The logs of the probabilities, averaged over unknown effects; and their `log_slopes`."""
        shape = (len(self.categories), eta.shape[1])
        logs = np.zeros(shape)
        slopes = np.zeros((len(eta) * with_slopes, *shape))
        by_root = list[Floats]()
        spans = [self.span_moved_by(effects.reach) for effects in context.unknown]
        parts: list[tuple[slice, UnknownEffects | None]] = list(
            zip(spans, context.unknown, strict=True)
        )
        parts += [
            (s, None) for s in self.spans if not any(o.start <= s.start < o.stop for o in spans)
        ]
        for span, found in parts:
            effects = found or UnknownEffects.none(span.start, shape[1])
            moments = np.zeros((len(slopes[span]), 1 + effects.axes, *shape))
            for rows, values, weights in effects.nodes(eta, span):
                available = None if context.available is None else context.available[:, rows, None]
                factor = self.factor(span, values, Context(available))
                means = np.stack([level @ weights[:, 0] for level in factor.levels])
                with np.errstate(divide="ignore"):
                    logs[:, rows] += np.log(means[factor.paths])
                for place, by_level in enumerate(factor.log_slopes if with_slopes else ()):
                    sums = np.zeros((*means.shape, weights.shape[1]))
                    for level, slope in by_level.items():
                        sums[level] = (factor.levels[level] * slope) @ weights
                    moments[place][..., rows] = (sums.transpose(2, 0, 1) / (means + _TINY))[
                        :, factor.paths
                    ]
            if with_slopes:
                slopes[span] = moments[:, 0]
                by_root += list(moments[effects.predictors - span.start, 1:].reshape(-1, *shape))
        return logs, [*slopes, *by_root]
