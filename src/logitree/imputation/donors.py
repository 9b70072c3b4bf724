"""Drawing values from a model whose parameters have been drawn.

Every imputed value is a *donor*: the position of a row in which that value was seen. So no
value is invented, and no dtype changes. Donors are chains by rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.imputation.features import Feature
from logitree.imputation.likelihoods import TreeOfLogits
from logitree.imputation.regression import Equation, Groups

_MATCHES = 5
# Residuals are borrowed from this share of the rows, and from at least this many.
_NEIGHBOURHOOD = 0.2
_FEWEST_NEIGHBOURS = 30
_TIE = 1e-12


@dataclass(frozen=True)
class Recipients:
    """Rows that need values: their predictors, groups, and the states that they are `allowed`."""

    x: Floats
    groups: Mapping[str, Groups]
    allowed: Bools | None = None


class Source(ABC):
    """A column's model, with its parameters drawn."""

    @abstractmethod
    def donors(self, recipients: Recipients, rng: np.random.Generator) -> Ints: ...

    def leanings(self, scores: Floats, recipients: Recipients) -> Floats:
        """Normal scores by rows: the log of how much likelier each is there than in any row."""
        return np.zeros((len(scores), recipients.x.shape[2]))


def choose(weights: Floats, allowed: Bools | None, rng: np.random.Generator) -> Ints:
    """A position along the last axis but one, in proportion to the weights of those allowed."""
    if allowed is not None:
        weights = np.maximum(weights, 1e-30) * allowed
    totals = weights.cumsum(axis=-2)
    top = totals[..., -1:, :]
    if not np.isfinite(top).all():
        raise FloatingPointError
    return np.asarray((totals[..., :-1, :] <= rng.random(top.shape) * top).sum(axis=-2))


def _places(ranked: Floats, wanted: Floats) -> Ints:
    """`searchsorted`, which is so much quicker on values in order that sorting them pays."""
    flat = wanted.ravel()
    order = flat.argsort()
    places = np.empty_like(order)
    places[order] = np.searchsorted(ranked, flat[order])
    return places.reshape(wanted.shape)


def neighbours(ranked: Floats, wanted: Floats, count: int, rng: np.random.Generator) -> Ints:
    """For each wanted value, the position of one of the `count` nearest among sorted values."""
    count = min(count, len(ranked))
    # The nearest are a window of the sorted values, which moves on at the midpoint of its ends.
    start = _places((ranked[:-count] + ranked[count:]) / 2, wanted)
    chosen = start + rng.integers(count, size=wanted.shape)
    # Equal values are equally near, so all must be equally likely.
    is_new = np.diff(ranked) > _TIE * max(-ranked[0], ranked[-1])
    if is_new.all():
        return np.asarray(chosen)
    edges = np.concatenate([[0], 1 + np.flatnonzero(is_new), [len(ranked)]])
    runs = np.append(0, is_new.cumsum())[chosen]
    ties = edges[runs + 1] - edges[runs]
    return np.asarray(edges[runs] + (rng.random(wanted.shape) * ties).astype(np.intp))


@dataclass(frozen=True)
class Categories(Source):
    """A tree of logits. `examples` are a row for each leaf."""

    model: TreeOfLogits
    equation: Equation
    examples: Ints

    def leaves(self, recipients: Recipients, rng: np.random.Generator) -> Ints:
        eta = self.equation.at(recipients.x, recipients.groups)
        return choose(self.model.probabilities(eta), recipients.allowed, rng)

    def donors(self, recipients: Recipients, rng: np.random.Generator) -> Ints:
        return self.examples[self.leaves(recipients, rng)]


@dataclass(frozen=True)
class Matches(Source):
    """A row takes the value of one of the five whose fitted `means` are nearest to its own.

    `means` are sorted in each chain, and `rows` are their donors.
    """

    equation: Equation
    means: Floats
    rows: Ints

    def donors(self, recipients: Recipients, rng: np.random.Generator) -> Ints:
        wanted = self.equation.at(recipients.x, recipients.groups)[:, 0]
        chains = zip(self.rows, self.means, wanted, strict=True)
        return np.stack(
            [rows[neighbours(means, each, _MATCHES, rng)] for rows, means, each in chains]
        )


@dataclass(frozen=True)
class Support:
    """The observed values of a number, sorted, and their `rows`."""

    values: Floats
    rows: Ints

    @classmethod
    def of(cls, values: Floats, rows: Ints) -> Support:
        order = np.argsort(values, kind="stable")
        return cls(values[order], rows[order])

    def nearest(self, wanted: Floats, rng: np.random.Generator) -> Ints:
        return self.rows[neighbours(self.values, wanted, 1, rng)]

    def about(
        self,
        wanted: Floats,
        means: Floats,
        residuals: Floats,
        rng: np.random.Generator,
        spreads: Floats | float = 1.0,
    ) -> Ints:
        """Wanted means plus the residuals of rows with similar `means`, to the nearest value seen.

        Five matches would be too few to choose among, and wider matching alone blurs the mean.
        The residuals are multiplied by the recipients' `spreads`.
        """
        order = np.argsort(means)
        count = max(int(_NEIGHBOURHOOD * len(means)), _FEWEST_NEIGHBOURS)
        chosen = residuals[order][neighbours(means[order], wanted, count, rng)]
        return self.nearest(wanted + spreads * chosen, rng)


@dataclass(frozen=True)
class Residuals(Source):
    """For one chain, a number's regression with local residuals. `means` were fitted to `y`."""

    equation: Equation
    means: Floats
    y: Floats
    support: Support

    def donors(self, recipients: Recipients, rng: np.random.Generator) -> Ints:
        wanted = self.equation.at(recipients.x, recipients.groups)[:, 0]
        return self.support.about(wanted, self.means, self.y - self.means, rng)

    def leanings(self, scores: Floats, recipients: Recipients) -> Floats:
        def log_density(mean: Floats, variance: float) -> Floats:
            return np.asarray(-((scores[:, None] - mean) ** 2 / variance + np.log(variance)) / 2)

        wanted = self.equation.at(recipients.x, recipients.groups)[0]
        in_row = log_density(wanted, float(np.var(self.y - self.means)))
        return in_row - log_density(self.y.mean(keepdims=True), float(self.y.var()))


@dataclass(frozen=True)
class TwoParts(Source):
    """Whether a number is zero, and its `amount` if it is not."""

    zero: Categories
    amount: Source

    def donors(self, recipients: Recipients, rng: np.random.Generator) -> Ints:
        is_amount = self.zero.leaves(recipients, rng)
        return np.where(is_amount, self.amount.donors(recipients, rng), self.zero.examples[0])


@dataclass(frozen=True)
class AtRandom(Source):
    """Any observed value that is allowed, for when a column's model cannot be fitted."""

    feature: Feature

    def donors(self, recipients: Recipients, rng: np.random.Generator) -> Ints:
        feature = self.feature
        chains, _, count = recipients.x.shape
        states = feature.states(feature.values[feature.observed])
        totals = np.bincount(states, minlength=feature.state_count)
        weights = np.broadcast_to(totals[:, None], (chains, len(totals), count))
        chosen = choose(weights.astype(float), recipients.allowed, rng)
        places = (totals.cumsum() - totals)[chosen] + rng.integers(totals[chosen])
        return np.asarray(feature.observed[np.argsort(states, kind="stable")][places])
