"""One tree of stages."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from logitree.arrays import Floats
from logitree.model.rules.base import Context, Nodes
from logitree.model.rules.category import CategoryRule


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

    def average(self, nodes: Iterator[Nodes], context: Context) -> Floats:
        """Independent sets of stages are independent factors of every probability."""
        factors = [self._mean_factor(part, context.for_draws()) for part in nodes]
        return np.asarray(np.prod(factors, axis=0))

    def _mean_factor(self, nodes: Nodes, context: Context) -> Floats:
        """The mean, for each category, of the product of its branches among some stages."""
        predictors, values, weights = nodes
        places = {predictor: place for place, predictor in enumerate(predictors.tolist())}
        paths: list[tuple[int, ...]] = [()] * len(self.categories)
        logs: dict[tuple[int, ...], Floats] = {(): np.zeros(values.shape[1:])}
        for position, (stage, span) in enumerate(zip(self.stages, self.spans, strict=True)):
            if span.start not in places:
                continue
            eta = values[places[span.start] : places[span.stop - 1] + 1]
            reached = paths[stage.branches[0][0]]
            for number, log in enumerate(self.log_branches(position, eta, context)):
                path = (*reached, position, number)
                logs[path] = logs[reached] + log
                for category in stage.branches[number]:
                    paths[category] = path
        means = {path: weights @ np.exp(logs[path]) for path in set(paths)}
        return np.stack([means[path] for path in paths])
