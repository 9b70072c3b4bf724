"""From linear predictors to predictions: category probabilities, or a mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.design.outcome import offered_branches
from logitree.model.stages import AnyStage
from logitree.spec.family import Family
from logitree.spec.labels import Label


@dataclass(frozen=True)
class TreeRule:
    """A category's probability is the product of its branches' along the path to it.

    Stages are in depth-first order, and branches hold positions in `categories`.
    `polr` and `multinom` are trees of one stage. `available` names the column that
    says whether a category, by position, was on offer.
    """

    categories: tuple[Label, ...]
    stages: tuple[AnyStage, ...]
    ordered: bool = False
    available: dict[int, str] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[slice]:
        """Each stage's linear predictors: one fewer than it has branches."""
        stops = list(accumulate(len(stage.branches) - 1 for stage in self.stages))
        return [slice(*span) for span in zip([0, *stops], stops, strict=False)]

    def log_branches(self, position: int, eta: Floats, available: Bools | None) -> Floats:
        """One stage's branches by rows. A lone available branch is certain."""
        stage = self.stages[position]
        logs = stage.log_branches(eta)
        if available is None:
            return logs
        offered = offered_branches(stage.branches, available)
        return np.where(offered.all(axis=0), logs, np.where(offered, 0.0, -np.inf))

    def all_log_branches(self, eta: Floats, available: Bools | None) -> list[Floats]:
        return [self.log_branches(s, eta[span], available) for s, span in enumerate(self.spans)]

    def combine(self, by_stage: Sequence[Floats]) -> Floats:
        """Sum a quantity over the branches on the path to each category."""
        totals = np.empty((len(self.categories), *by_stage[0].shape[1:]))
        reached: dict[tuple[int, ...], Floats] = {}
        for stage, values in zip(self.stages, by_stage, strict=True):
            so_far = reached.pop(sum(stage.branches, ()), 0.0)
            for branch, value in zip(stage.branches, values, strict=True):
                if len(branch) == 1:
                    np.add(so_far, value, out=totals[branch[0]])
                else:
                    reached[branch] = so_far + value
        return totals

    def log_probabilities(self, eta: Floats, available: Bools | None) -> Floats:
        """Categories by rows."""
        return self.combine(self.all_log_branches(eta, available))

    def predict(self, eta: Floats, available: Bools | None) -> Floats:
        return np.exp(self.log_probabilities(eta, available))

    def log_slopes(self, eta: Floats, available: Bools | None) -> Iterator[Floats]:
        """For each linear predictor, the log-probabilities' derivatives: categories by rows."""
        for stage, span in zip(self.stages, self.spans, strict=True):
            slopes = stage.log_slopes(eta[span])
            if available is not None:
                slopes = slopes * offered_branches(stage.branches, available).all(axis=0)
            for by_branch in slopes.swapaxes(0, 1):
                by_category = np.zeros((len(self.categories), *eta.shape[1:]))
                for branch, slope in zip(stage.branches, by_branch, strict=True):
                    by_category[list(branch)] = slope
                yield by_category


@dataclass(frozen=True)
class MeanRule:
    """A generalised linear model. A yes/no outcome has `categories`: failure, then success."""

    name: str
    family: Family
    dispersion: float = 1.0
    categories: tuple[Label, ...] = ()

    def predict(self, eta: Floats, available: Bools | None) -> Floats:
        """One row of means."""
        with np.errstate(all="ignore"):
            return self.family.link.mean(eta)


Rule = TreeRule | MeanRule
