"""The model for one column given the others: fit it, draw its parameters, then draw values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.imputation.discriminant import Discriminant
from logitree.imputation.donors import (
    AtRandom,
    Categories,
    Matches,
    Recipients,
    Residuals,
    Source,
    Support,
    TwoParts,
)
from logitree.imputation.features import DISCRIMINANT, MATCHING, MOST_LEAVES, TWO_PARTS, Feature
from logitree.imputation.filled import Filled, Units
from logitree.imputation.likelihoods import Leaves, Likelihood, Normal, TreeOfLogits
from logitree.imputation.plan import Plan
from logitree.imputation.regression import Draw, Groups, Mode, draw_equation
from logitree.imputation.tails import normal_scores

_ONE_SPLIT = (((0,), (1,)),)
# Values in the largest array that a draw holds.
_BLOCK_VALUES = 4_000_000


@dataclass
class Memory:
    """What some chains carry from one sweep's fits to the next: modes, and failures by column."""

    rng: np.random.Generator
    modes: dict[tuple[str, str], Mode] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)


class ColumnModel:
    """A column's regression on the design rows `predictors`.

    Its `role` tells it from the same column's other models. With `local_residuals`, which needs
    one chain, a number is drawn from a wide range of donors rather than from five.
    """

    def __init__(
        self,
        feature: Feature,
        units: Units,
        predictors: Ints,
        role: str,
        *,
        local_residuals: bool = False,
    ) -> None:
        self.feature = feature
        self.units = units
        self.predictors = predictors
        self.role = role
        self.local_residuals = local_residuals

    def fit(self, filled: Filled, units: Ints, donors: Ints, memory: Memory) -> Source:
        """Draw its parameters, from some units that have the values of these donors."""
        x = self.units.predictors(filled.design, self.predictors, units)
        try:
            with np.errstate(all="ignore"):
                return self._fit(x, donors, self.units.groups_of(units), memory)
        except (np.linalg.LinAlgError, FloatingPointError):
            memory.failures[self.feature.name] += 1
            for key in [key for key in memory.modes if key[0] == self.feature.name]:
                del memory.modes[key]
            return AtRandom(self.feature)

    def draw(
        self, source: Source, filled: Filled, units: Ints, rng: np.random.Generator, times: int = 1
    ) -> Ints:
        """Donors for some units: chains by `times` by units."""
        x = self.units.predictors(filled.design, self.predictors, units)
        allowed = self.units.allowed(filled, self.feature, units)
        places = np.tile(np.arange(len(units)), times)
        size = len(x) * len(places) * (self.feature.state_count + len(self.predictors))
        parts = []
        for block in np.array_split(places, 1 + size // _BLOCK_VALUES):
            recipients = Recipients(
                x.take(block, axis=2),
                self.units.groups_of(units[block]),
                None if allowed is None else allowed[..., block],
            )
            parts.append(source.donors(recipients, rng))
        return np.concatenate(parts, axis=1).reshape(len(x), times, -1)

    def tail_leanings(self, source: Source, filled: Filled, units: Ints) -> Floats:
        """For one chain, the `leanings` of some units towards the values of the column's tails."""
        x = self.units.predictors(filled.design, self.predictors, units)
        scores = np.concatenate([tail.scores for tail in self.feature.tails])
        return source.leanings(scores, Recipients(x, self.units.groups_of(units)))

    def _fit(self, x: Floats, donors: Ints, groups: dict[str, Groups], memory: Memory) -> Source:
        feature = self.feature
        if feature.method == MATCHING:
            return self._number(x, donors, groups, memory)
        states = feature.states(feature.values[donors])
        if feature.method == DISCRIMINANT:
            return Discriminant.draw(x, states, groups, feature.examples, memory.rng)
        splits = feature.splits or _ONE_SPLIT
        model = TreeOfLogits.of(splits, self._inclusive(x, states, groups, memory))
        leaves = Leaves(model, states, pools_slopes=x.shape[1] > 1 and feature.has_score)
        drawn = self.regress("states", leaves, x, groups, memory)
        categories = Categories(model, drawn.equation, feature.examples)
        if feature.method != TWO_PARTS:
            return categories
        amounts = np.flatnonzero(states)
        groups = {name: Groups(each.codes[amounts], each.count) for name, each in groups.items()}
        return TwoParts(categories, self._number(x[..., amounts], donors[amounts], groups, memory))

    def _inclusive(
        self, x: Floats, states: Ints, groups: dict[str, Groups], memory: Memory
    ) -> float | None:
        """The coefficient of the branches' inclusive values, or None to draw it with the others.

        With it a tree includes the multinomial logit, and the order of its stages matters little.
        """
        splits = self.feature.splits
        if x.shape[1] == 1 or self.feature.has_score or not 1 < len(splits) < MOST_LEAVES:
            return 0.0
        if not groups:
            return None
        # Beside the modes of group effects it would grow, to shrink them. So it is found first.
        key = self.feature.name, f"{self.role} inclusive"
        if key not in memory.modes:
            self.regress(
                "inclusive", Leaves(TreeOfLogits.of(splits, None), states), x[:1], {}, memory
            )
        return float(np.clip(memory.modes[key].equation.coef[0, -1, 0], 0, 1))

    def _number(self, x: Floats, donors: Ints, groups: dict[str, Groups], memory: Memory) -> Source:
        feature = self.feature
        y = (
            self._scores[donors]
            if self.local_residuals
            else feature.encode(feature.values[donors])[0]
        )
        drawn = self.regress("number", Normal(y), x, groups, memory)
        means = drawn.centre.at(x, groups)[:, 0]
        if self.local_residuals:
            return Residuals(drawn.equation, means[0], y, self._support)
        order = np.argsort(means, axis=1)
        return Matches(drawn.equation, np.take_along_axis(means, order, axis=1), donors[order])

    @cached_property
    def _support(self) -> Support:
        """The observed amounts, as normal scores."""
        rows = self.units.leaders[self.units.known]
        if self.feature.method == TWO_PARTS:
            rows = rows[self.feature.values[rows] != 0]
        seen = Support.of(self.feature.values[rows], rows)
        return Support(normal_scores(seen.values), seen.rows)

    @cached_property
    def _scores(self) -> Floats:
        """Every donor's normal score."""
        feature = self.feature
        support = self._support
        scores = np.interp(feature.values, feature.values[support.rows], support.values)
        scores[feature.tail_donors] = [score for tail in feature.tails for score in tail.scores]
        return np.asarray(scores)

    def regress(
        self,
        part: str,
        likelihood: Likelihood,
        x: Floats,
        groups: Mapping[str, Groups],
        memory: Memory,
    ) -> Draw:
        key = self.feature.name, f"{self.role} {part}"
        mode, drawn = draw_equation(likelihood, x, groups, memory.modes.get(key), memory.rng)
        parts = (drawn.equation.coef, *drawn.equation.effects.values())
        if not all(np.isfinite(part).all() for part in parts):
            raise FloatingPointError
        memory.modes[key] = mode
        return drawn


class Target:
    """One column's turn in a sweep, which reaches the columns `later` after it.

    If a rule locks it to later columns, then a row that lacks them all could never change its
    answer to the first question. Such a row is drawn from a model without them, and they follow.
    """

    def __init__(self, plan: Plan, feature: Feature, later: Collection[str]) -> None:
        self.feature = feature
        self.units = Units(plan, feature)
        rules = plan.rules.get(feature.name, ())
        self.followers = [rule.other for rule in rules if rule.locks and rule.other in later]
        predictors = plan.predictors[feature.name].columns
        self.models = [ColumnModel(feature, self.units, predictors, "given all")]
        if self.followers:
            ahead = plan.without(predictors, self.followers)
            self.models.append(ColumnModel(feature, self.units, ahead, "ahead of others"))

    def fit(self, model: ColumnModel, filled: Filled, memory: Memory) -> Source:
        known = self.units.known
        return model.fit(filled, known, self.units.leaders[known], memory)

    def shares(self, filled: Filled, units: Ints) -> list[Ints]:
        """For each of its models, the places among these units of those that it draws for."""
        if not self.followers:
            return [np.arange(len(units))]
        rows, places = self.units.rows_of(units)
        seen = ~np.logical_and.reduce([filled.missing[name][rows] for name in self.followers])
        is_held = np.bincount(places, seen) > 0
        return [np.flatnonzero(is_held), np.flatnonzero(~is_held)]

    def visit(self, filled: Filled, memory: Memory) -> Ints:
        """Donors for the units that lack a value: chains by units."""
        unknown = self.units.unknown
        donors = np.empty((len(filled.design), len(unknown)), dtype=np.intp)
        for model, places in zip(self.models, self.shares(filled, unknown), strict=True):
            if len(places):
                source = self.fit(model, filled, memory)
                donors[:, places] = model.draw(source, filled, unknown[places], memory.rng)[:, 0]
        return donors
