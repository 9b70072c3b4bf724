"""True models, and samples from them that know their own truth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

INTERCEPT = "(Intercept)"
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
# Enough that a population's averages are known far better than any sample estimates them.
_POPULATION = 200_000


def usual_predictors(rng, rows):
    """`x` and the two-valued `t` have effects, and `z` has none."""
    x, z = rng.normal(size=(2, rows))
    return {"x": x, "z": z, "t": np.arange(rows) % 2}


@dataclass(frozen=True, kw_only=True, eq=False)
class World:
    """A true model, and the way that data are gathered from it.

    Attributes:
        outcome: One of `outcomes`.
        coef: For each term, its coefficient in each stage.
        predictors: Given a generator and a number of rows, a dict of columns.
        offset: Given rows, what is added to each stage's linear predictor.
        groups: Given a number of rows, how many groups (the column `g`) share them equally.
            Each group has a normal value of its own, in the column `v`.
        group_sd: By term, the sd of the groups' effects, which are independent in each stage.
        correlation: Of the latent noise within a group. It leaves each row's own distribution,
            and so the true coefficients, as they are.
        gather: Given a generator and complete rows, those that are sampled. A column `w` holds
            their sampling weights.
        record: Given a generator and the sampled rows, the data that the analyst has.
        departure: The slope in the first stage of the column `z`, where tests assume none.
        curve: The coefficient in the first stage of x^2 - 1, which no formula has.
    """

    outcome: Any
    coef: Mapping[str, tuple[float, ...]]
    predictors: Callable = usual_predictors
    offset: Callable | None = None
    groups: Callable[[int], int] | None = None
    group_sd: Mapping[str, float] = field(default_factory=dict)
    correlation: float = 0.0
    gather: Callable = lambda rng, rows: rows
    record: Callable = lambda rng, rows: rows
    departure: float = 0.0
    curve: float = 0.0

    @property
    def stages(self):
        return len(next(iter(self.coef.values())))

    def linear_predictors(self, rows):
        eta = sum(np.outer(_column(rows, term), slopes) for term, slopes in self.coef.items())
        if self.offset:
            eta = eta + self.offset(rows)
        if self.departure:
            eta[:, 0] += self.departure * _column(rows, "z")
        if self.curve:
            eta[:, 0] += self.curve * (_column(rows, "x") ** 2 - 1)
        return eta

    def draw_effects(self, rng, groups):
        """By term, an array of groups by stages."""
        shape = (groups, self.stages)
        return {term: rng.normal(0, sd, shape) for term, sd in self.group_sd.items()}

    def mean(self, rows, effects):
        """Each row's true mean, in its own group."""
        eta = self.linear_predictors(rows)
        for term, by_group in effects.items():
            eta = eta + _column(rows, term)[:, None] * by_group[rows["g"].to_numpy()]
        return self.outcome.mean(self.outcome.inverse_link(eta), rows)

    def average(self, rows):
        """Each row's true mean, averaged over the population of groups."""
        if not self.group_sd:
            return self.mean(rows, {})
        variance = sum((sd * _column(rows, term)) ** 2 for term, sd in self.group_sd.items())
        eta = self.linear_predictors(rows)[..., None] + np.sqrt(variance)[:, None, None] * _NODES
        return self.outcome.mean(self.outcome.inverse_link(eta) @ _WEIGHTS / _WEIGHTS.sum(), rows)

    @cached_property
    def population(self):
        return pd.DataFrame(self.predictors(np.random.default_rng(0), _POPULATION))

    @cached_property
    def shares_by_t(self):
        """The population's share of each category, for each value of `t`."""
        means = pd.DataFrame(self.average(self.population))
        return means.groupby(self.population["t"]).mean().to_numpy()

    def sample(self, rng, size):
        columns = self.predictors(rng, size)
        noise = rng.normal(size=size)
        effects = {}
        if self.groups:
            count = self.groups(size)
            group = np.arange(size) * count // size
            columns |= {"g": group, "v": rng.normal(size=count)[group]}
            effects = self.draw_effects(rng, count)
            shared = rng.normal(size=count)[group]
            noise = np.sqrt(self.correlation) * shared + np.sqrt(1 - self.correlation) * noise
        rows = pd.DataFrame(columns)
        rows["y"] = self.outcome.draw(self.mean(rows, effects), ndtr(noise))
        rows = self.gather(rng, rows)
        return Sample(self, rows, self.record(rng, rows), effects, rng)


@dataclass(frozen=True)
class Sample:
    """One data set: its complete `rows`, the `data` to fit, and its groups' true `effects`."""

    world: World
    rows: pd.DataFrame
    data: Any
    effects: dict[str, np.ndarray]
    rng: np.random.Generator


def _column(rows, term):
    return np.ones(len(rows)) if term == INTERCEPT else rows[term].to_numpy(dtype=float)
