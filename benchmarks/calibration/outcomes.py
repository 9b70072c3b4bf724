"""How linear predictors become outcomes. Nothing here uses logitree, so these are references.

Linear predictors are arrays of rows by stages, and means are arrays of rows by categories.
"""

from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax


class Categories:
    """An ordered outcome whose categories are "a", "b" and so on."""

    # About how far noise moves a linear predictor, with the logistic's as the unit.
    noise = 1.0

    def inverse_link(self, eta):
        """The part of the mean that takes one stage at a time, where groups are averaged out."""
        return eta

    def draw(self, mean, uniform):
        codes = (mean.cumsum(axis=1)[:, :-1] < uniform[:, None]).sum(axis=1)
        return pd.Categorical.from_codes(codes, list(ascii_lowercase[: mean.shape[1]]), True)


@dataclass(frozen=True)
class Chain(Categories):
    """Each stage stops at its category or goes on. "c" is closed where `offered` is false."""

    cdf: Callable = expit

    def inverse_link(self, eta):
        return self.cdf(eta)

    def mean(self, stops, rows):
        stops = np.column_stack([stops, np.ones(len(stops))])
        if "offered" in rows:
            stops[~rows["offered"].to_numpy(), 1] = 1
        reached = np.cumprod(1 - stops[:, :-1], axis=1)
        return stops * np.column_stack([np.ones(len(stops)), reached])


@dataclass(frozen=True)
class Cumulative(Categories):
    """The ordered logit: P(outcome <= k) = F(cutpoint k - eta)."""

    cutpoints: tuple[float, ...]

    def mean(self, eta, rows):
        return np.diff(expit(np.array(self.cutpoints) - eta), axis=1, prepend=0, append=1)


@dataclass(frozen=True)
class FirstThenCumulative(Categories):
    """A yes/no stage for "a", and an ordered logit among the other categories."""

    cutpoints: tuple[float, ...]

    def mean(self, eta, rows):
        first = expit(eta[:, :1])
        return np.hstack([first, (1 - first) * Cumulative(self.cutpoints).mean(eta[:, 1:], rows)])


class Softmax(Categories):
    """The multinomial logit, with "a" as its baseline."""

    def mean(self, eta, rows):
        scores = np.column_stack([np.zeros(len(eta)), eta])
        if "offered" in rows:
            scores[~rows["offered"].to_numpy(), 2] = -np.inf
        return softmax(scores, axis=1)


@dataclass(frozen=True)
class Glm:
    """One number for each row. `quantile` takes a uniform number and the mean."""

    inverse_link: Callable
    quantile: Callable
    noise: float

    def mean(self, means, rows):
        return means

    def draw(self, mean, uniform):
        return self.quantile(uniform, mean[:, 0])


def _counts(uniform, mean, times=1):
    """Poisson counts, in steps of `times`, which multiplies their variance."""
    rate = mean / times
    mass = np.exp(-rate)
    below = mass.copy()
    count = np.zeros(len(mean))
    # SciPy's quantile function would take longer than the fit.
    for k in range(1, int(2 * rate.max()) + 40):
        count += below < uniform
        mass *= rate / k
        below += mass
    return times * count


BINOMIAL = Glm(expit, lambda uniform, mean: (uniform < mean).astype(int), 1.0)
GAUSSIAN = Glm(lambda eta: eta, stats.norm.ppf, 0.5)
POISSON = Glm(np.exp, _counts, 0.35)
OVERDISPERSED = Glm(np.exp, lambda uniform, mean: _counts(uniform, mean, 2), 0.5)
GAMMA = Glm(np.exp, lambda uniform, mean: stats.gamma.ppf(uniform, 4) * mean / 4, 0.25)
