"""From linear predictors to predictions: category probabilities, or a mean."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.outcome import offered_branches
from logitree.errors import SpecError
from logitree.model.quadrature import blurred
from logitree.model.stages import AnyStage, BinaryStage
from logitree.spec.family import Family
from logitree.spec.labels import Label
from logitree.spec.link import Link

_TINY = 1e-300


@dataclass(frozen=True)
class Context:
    """What a rule needs to know about rows, beyond their linear predictors.

    `available` is categories by rows. `spread` is laid out as the predictors are, and
    holds the standard deviation of unknown group effects, which are averaged over.
    """

    available: Bools | None = None
    spread: Floats | None = None

    def blur(self, span: slice) -> Floats | None:
        return None if self.spread is None or not self.spread[span].any() else self.spread[span]


@dataclass(frozen=True)
class CategoryRule(ABC):
    """Probabilities of categories, from stages whose branches hold positions in `categories`.

    `available` names the column that says whether a category, by position, was on offer.
    """

    categories: tuple[Label, ...]
    stages: tuple[AnyStage, ...]
    ordered: bool = False
    available: dict[int, str] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[slice]:
        """Each stage's linear predictors: one fewer than it has branches."""
        stops = accumulate(len(stage.branches) - 1 for stage in self.stages)
        return [slice(*span) for span in pairwise([0, *stops])]

    def log_branches(self, position: int, eta: Floats, context: Context) -> Floats:
        """One stage's branches by rows. A lone available branch is certain."""
        stage, sd = self.stages[position], context.blur(self.spans[position])
        if sd is None:
            logs = stage.log_branches(eta)
        else:
            logs = np.log(blurred(lambda at: np.exp(stage.log_branches(at)), eta, sd) + _TINY)
        if context.available is None:
            return logs
        offered = offered_branches(stage.branches, context.available)
        return np.where(offered.all(axis=0), logs, np.where(offered, 0.0, -np.inf))

    def all_log_branches(self, eta: Floats, context: Context) -> list[Floats]:
        return [self.log_branches(s, eta[span], context) for s, span in enumerate(self.spans)]

    @property
    def cost(self) -> int:
        """About how many values the rule holds for each row."""
        return len(self.categories) ** 2 * len(self.stages)

    @abstractmethod
    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        """Categories by rows."""

    @abstractmethod
    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        """As `slopes`, for the log-probabilities."""

    def predict(self, eta: Floats, context: Context) -> Floats:
        return np.exp(self.log_probabilities(eta, context))

    def slopes(self, eta: Floats, context: Context) -> list[Floats]:
        """For each linear predictor, the predictions' derivatives: categories by rows."""
        probabilities = self.predict(eta, context)
        return [probabilities * slope for slope in self.log_slopes(eta, context)]

    def branch_log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        """For each linear predictor, the derivative of the log of each category's own branch."""
        for stage, span in zip(self.stages, self.spans, strict=True):
            slopes = _branch_log_slopes(stage, eta[span], context.blur(span))
            if context.available is not None:
                slopes = slopes * offered_branches(stage.branches, context.available).all(axis=0)
            for by_branch in slopes.swapaxes(0, 1):
                by_category = np.zeros((len(self.categories), *eta.shape[1:]))
                for branch, slope in zip(stage.branches, by_branch, strict=True):
                    by_category[list(branch)] = slope
                yield by_category

    def spread_as_shift(self, predictor: int, eta: Floats, sd: Floats) -> Floats:
        """The change in a yes/no predictor that matches a unit change in its variance."""
        stage = next(
            s for s, span in zip(self.stages, self.spans, strict=True) if span.start == predictor
        )
        assert isinstance(stage, BinaryStage)
        return _spread_as_shift(stage.link, eta, sd)


@dataclass(frozen=True)
class TreeRule(CategoryRule):
    """A category's probability is the product of its branches' along the path to it.

    Stages are in depth-first order. `polr` and `multinom` are trees of one stage.
    """

    @property
    def cost(self) -> int:
        return len(self.categories)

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

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        """Categories by rows."""
        return self.combine(self.all_log_branches(eta, context))

    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        return self.branch_log_slopes(eta, context)


def _branch_log_slopes(stage: AnyStage, eta: Floats, sd: Floats | None) -> Floats:
    if sd is None:
        return stage.log_slopes(eta)

    def level_and_slopes(at: Floats) -> Floats:
        level = np.exp(stage.log_branches(at))[:, None]
        return np.concatenate([level, level * stage.log_slopes(at)], axis=1)

    means = blurred(level_and_slopes, eta, sd)
    return means[:, 1:] / (means[:, :1] + _TINY)


def _spread_as_shift(link: Link, eta: Floats, sd: Floats) -> Floats:
    # A normal average changes with its variance by half its second derivative in eta.
    above, below = (_mean_slope(link, eta + step, sd) + _TINY for step in (1e-4, -1e-4))
    return np.log(above / below) / 4e-4


def _mean_slope(link: Link, eta: Floats, sd: Floats) -> Floats:
    return blurred(lambda at: link.slope(at, link.mean(at)), eta, sd)


@dataclass(frozen=True)
class MeanRule:
    """A generalised linear model. A yes/no outcome has `categories`: failure, then success."""

    name: str
    family: Family
    dispersion: float = 1.0
    categories: tuple[Label, ...] = ()

    @property
    def spans(self) -> list[slice]:
        return [slice(0, 1)]

    def predict(self, eta: Floats, context: Context) -> Floats:
        """One row of means."""
        link, sd = self.family.link, context.blur(slice(None))
        with np.errstate(all="ignore"):
            if sd is None:
                return link.mean(eta)
            if link.name in ("inverse", "1/mu^2"):
                raise SpecError(
                    f"Under the {link} link a prediction has no posterior mean, since the linear "
                    "predictor may be zero. Use average=False, or fit with link='log'."
                )
            return np.exp(eta + sd**2 / 2) if link.name == "log" else blurred(link.mean, eta, sd)

    def slopes(self, eta: Floats, context: Context) -> list[Floats]:
        link, sd = self.family.link, context.blur(slice(None))
        with np.errstate(all="ignore"):
            return [link.slope(eta, link.mean(eta)) if sd is None else _mean_slope(link, eta, sd)]

    def spread_as_shift(self, predictor: int, eta: Floats, sd: Floats) -> Floats:
        return _spread_as_shift(self.family.link, eta, sd)


Rule = CategoryRule | MeanRule


def binary_tree(rule: Rule, what: str) -> TreeRule:
    if isinstance(rule, TreeRule) and all(isinstance(stage, BinaryStage) for stage in rule.stages):
        return rule
    raise SpecError(f"{what} needs one tree whose stages are all yes/no, as lt.nested fits.")
