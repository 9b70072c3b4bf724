"""Uncertainty as draws from the exact posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.errors import LimitError
from logitree.inference.estimand import CovarianceFactor, Estimand, Factors, Parameters
from logitree.inference.uncertainty import Summary, Uncertainty, critical_value
from logitree.limits import MAX_DRAWN_VALUES

DISPERSION = "(Dispersion)"


@dataclass(frozen=True)
class DrawnSummary(Summary):
    """Its errors are posterior standard deviations, and its limits are quantiles of `draws`."""

    draws: Floats

    @classmethod
    def of(cls, draws: Floats, estimate: Floats | None = None) -> DrawnSummary:
        """By default the estimate is the median, which exists even under a Cauchy's tails."""
        estimate = np.median(draws, axis=-1) if estimate is None else estimate
        return cls(estimate, draws.std(axis=-1, ddof=1), math.inf, draws)

    def limits(self, level: float) -> tuple[Floats, Floats]:
        critical_value(level)
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], axis=-1)
        return low, high

    def p_values(self, null: Floats) -> Floats:
        """Twice the posterior probability of the less likely side, and never zero."""
        above = (self.draws > null[:, None]).sum(axis=1)
        count = self.draws.shape[1]
        return np.asarray(np.minimum(2 * (np.minimum(above, count - above) + 1) / (count + 1), 1))


@dataclass(frozen=True, kw_only=True)
class Draws(Uncertainty):
    """A sample from the posterior.

    Attributes:
        values: A row for each of the model's parameters and then for each of the `others`. The
            columns run by imputation, then by chain, then in the order in which they were drawn.
        others: The names of any dispersion, and of pooling's learned scales.
        chains: For each of the `count` imputed data sets.
        divergences: How many paths diverged after warm-up.
    """

    factors: tuple[CovarianceFactor, ...] = ()
    values: Floats
    others: tuple[str, ...]
    chains: int
    count: int = 1
    divergences: int = 0

    @property
    def imputations(self) -> int:
        return self.count

    @property
    def total(self) -> int:
        """The number of draws."""
        return int(self.values.shape[1])

    @property
    def params(self) -> Floats:
        return self.values[: len(self.values) - len(self.others)]

    def other(self, name: str) -> Floats:
        return np.asarray(self.values[len(self.params) + self.others.index(name)])

    @cached_property
    def all_factors(self) -> Factors:
        return (CovarianceFactor(np.arange(len(self.params)), _factor(self.params)),)

    def variance(self, estimand: Estimand) -> Floats:
        if isinstance(estimand, Parameters):
            return np.asarray(self.values[estimand.positions].var(axis=1, ddof=1))
        return super().variance(estimand)

    def covariance(self, size: int) -> Floats:
        factor = _factor(self.values[:size])
        return factor @ factor.T

    def summarise(self, estimand: Estimand, new_groups: dict[str, Floats] | None = None) -> Summary:
        assert isinstance(estimand, Parameters), "A sampled fit never uses the delta method."
        return DrawnSummary.of(self.values[estimand.positions])

    def require_room(self, quantities: int) -> None:
        if quantities * self.total > MAX_DRAWN_VALUES:
            raise LimitError(
                f"{self.total:,} draws of {quantities:,} averages are more than the limit of "
                f"{MAX_DRAWN_VALUES:,} values. Ask for fewer cells at a time."
            )

    def pick(self, count: int, rng: np.random.Generator) -> Ints:
        """Some draws at random. None is repeated until all have been used."""
        rounds = [rng.permutation(self.total) for _ in range(-(-count // self.total))]
        return np.concatenate(rounds)[:count]


def _factor(values: Floats) -> Floats:
    return np.asarray(
        (values - values.mean(axis=1, keepdims=True)) / math.sqrt(values.shape[1] - 1)
    )
