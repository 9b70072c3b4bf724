"""A column with many categories, by linear discriminants.

If the predictors are normal within each category, the categories follow a multinomial logit
whose coefficients need no iteration. Their means are shrunk, since each has few rows.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp
from scipy.linalg import eigh

from logitree.arrays import Floats, Ints
from logitree.imputation.donors import Recipients, Source, choose
from logitree.imputation.regression import Groups

# Standardised predictors vary at least this much within a category.
_LEAST_VARIANCE = 1e-3


@dataclass(frozen=True)
class Discriminant(Source):
    """`coef` is chains by categories by design rows. `examples` are a row for each category.

    `preferences` hold, by grouping, each group's counts of the categories, and how many rows the
    overall `shares` count for beside those.
    """

    coef: Floats
    shares: Floats
    preferences: dict[str, tuple[sp.csr_array, float]]
    examples: Ints

    @classmethod
    def draw(
        cls,
        x: Floats,
        y: Ints,
        groups: Mapping[str, Groups],
        examples: Ints,
        rng: np.random.Generator,
    ) -> Discriminant:
        members = _counts(y, np.arange(len(y)), (len(examples), len(y)))
        totals = np.bincount(y, minlength=len(examples))
        coef = np.stack([_coefficients(each[1:], members, totals, rng) for each in x])
        shares = totals / len(y)
        preferences = {}
        for name, each in groups.items():
            counts = _counts(each.codes, y, (each.count, len(examples)))
            preferences[name] = counts, _concentration(counts, shares)
        return cls(coef, shares, preferences, examples)

    def donors(self, recipients: Recipients, rng: np.random.Generator) -> Ints:
        scores = self.coef @ recipients.x
        for name, (counts, concentration) in self.preferences.items():
            groups, places = np.unique(recipients.groups[name].codes, return_inverse=True)
            shape = counts[groups].toarray() + concentration * self.shares
            drawn = rng.standard_gamma(shape, (len(scores), *shape.shape))
            scores += np.log(np.maximum(drawn / self.shares, 1e-300)).mT[..., places]
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        return self.examples[choose(weights, recipients.allowed, rng)]


def _counts(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _coefficients(
    x: Floats, members: sp.csr_array, totals: Ints, rng: np.random.Generator
) -> Floats:
    """One draw for one chain: categories by an intercept and the rows of `x`."""
    log_shares = np.log(rng.standard_gamma(totals))
    if not len(x):
        return np.asarray(log_shares[:, None])
    count = len(totals)
    rows = totals.sum()
    centre = x.mean(axis=1)
    x = x - centre[:, None]
    means = members @ x.T / totals[:, None]
    between = means.T @ (means * totals[:, None])
    within = (x @ x.T - between) / max(rows - count, 1) + _LEAST_VARIANCE * np.eye(len(x))
    # Along these axes the noise has variance one, and the means are uncorrelated.
    ratios, axes = eigh(between / (count - 1), within)
    typical_size = (rows - (totals**2).sum() / rows) / (count - 1)
    spread = np.maximum(ratios - 1, 0) / typical_size
    doubt = spread / (1 + spread * totals[:, None])
    drawn = means @ axes * totals[:, None] * doubt + np.sqrt(doubt) * rng.standard_normal(
        doubt.shape
    )
    slopes = drawn @ axes.T
    return np.column_stack([log_shares - (drawn**2).sum(axis=1) / 2 - slopes @ centre, slopes])


def _concentration(counts: sp.csr_array, shares: Floats) -> float:
    """A Dirichlet's total, from how much more often two rows agree if they share a group."""
    sizes = counts.sum(axis=1)
    agreeing = (counts.data * (counts.data - 1)).sum() / max((sizes * (sizes - 1)).sum(), 1)
    by_chance = (shares**2).sum()
    correlation = np.clip((agreeing - by_chance) / (1 - by_chance), 1e-6, 1 - 1e-3)
    return float(1 / correlation - 1)
