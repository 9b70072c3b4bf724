"""A tree of logits that its inclusive values move towards the multinomial logit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.errors import SpecError
from logitree.model.rules.base import Context
from logitree.model.rules.tree import Factor, TreeRule
from logitree.model.stages.base import Role, Stage
from logitree.model.stages.inclusive import InclusiveTree, InclusiveValues


@dataclass(frozen=True, kw_only=True)
class InclusiveRule(TreeRule):
    """`inclusive` is the values' coefficient. If None, that is the last linear predictor."""

    kind = "inclusive tree"
    couples_stages = True

    inclusive: float | None

    @cached_property
    def whole(self) -> InclusiveTree:
        splits = tuple(stage.branches for stage in self.stages)
        return InclusiveTree(splits=splits, value=self.inclusive)

    @property
    def regressions(self) -> list[tuple[Stage, slice]]:
        return [(self.whole, slice(None))]

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.whole.roles

    def as_yes_no_tree(self, what: str) -> TreeRule:
        raise SpecError(
            f"{what} needs stages that are decided apart, which inclusive= ties together. "
            "Use a fit with inclusive=0."
        )

    def stage_predictors(self, eta: Floats, context: Context) -> Floats:
        return InclusiveValues(self.whole, eta, context.available).log_odds

    def branch_log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        available = None if context.available is None else context.available[:, None]
        values = InclusiveValues(self.whole, eta[:, None], available)
        taken = self.whole.takes.reshape(*self.whole.takes.shape, *[1] * (eta.ndim - 1))
        slopes = values.derivatives(taken)[0]
        yield from slopes if context.available is None else slopes * context.available

    def span_moved_by(self, predictors: range) -> slice:
        return slice(0, len(self.roles))

    def factor(
        self, span: slice, eta: Floats, context: Context, among: Ints | None = None
    ) -> Factor:
        levels = self.predict(eta, context)
        every = list(range(len(levels)))
        slopes = self.branch_log_slopes(eta, context)
        return Factor(
            np.array(every), list(levels), (dict(zip(every, s, strict=True)) for s in slopes)
        )
