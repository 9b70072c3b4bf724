"""Pairs of values that the data show never to occur together, as after a skipped question."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp
from scipy.sparse.csgraph import connected_components

from logitree.arrays import Bools, Floats, Ints
from logitree.imputation.features import MATCHING, Feature

# Combinations are impossible if chance would have given this many, and there are none.
EXPECTED_COUNT = 8
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Rule:
    """Which states of a column can go with each state of the `other`.

    `allowed` has a row for each of the other's states, and a last one for when that is unknown.
    The rule `locks` if neither column can leave some of its states unless the other does too.
    """

    other: str
    allowed: Bools
    locks: bool


def find_rules(features: Sequence[Feature], groups: Mapping[str, Ints]) -> dict[str, list[Rule]]:
    """By column, the rules that it is under. A number's states are zero and anything else."""
    features = [f for f in features if f.method != MATCHING or has_spike(f)]
    rules: dict[str, list[Rule]] = {}
    if len(features) < 2:
        return rules
    starts = np.cumsum([0, *(feature.state_count for feature in features)])
    owners = np.repeat(np.arange(len(features)), np.diff(starts))
    counts = _cross_counts(features, starts)
    # For each state, its count among the rows in which each other column was seen too.
    margins = np.add.reduceat(counts, starts[:-1], axis=1)
    totals = np.maximum(np.add.reduceat(margins, starts[:-1]), 1)
    expected = margins[:, owners] * (margins / totals[owners])[:, owners].T
    expected *= _independent_shares(features, groups)[np.ix_(owners, owners)]
    empty = counts == 0
    # A state that only ever goes with one other is judged on all its empty cells together.
    has_one_partner = np.add.reduceat(~empty, starts[:-1], axis=1, dtype=int) == 1
    is_sure = np.add.reduceat(expected * empty, starts[:-1], axis=1) >= EXPECTED_COUNT
    implied = (has_one_partner & is_sure)[:, owners]
    implied = empty & (implied | implied.T)
    barred = implied | (empty & (expected >= EXPECTED_COUNT))
    by_pair = np.logical_or.reduceat(np.logical_or.reduceat(barred, starts[:-1]), starts[:-1], 1)
    for i, j in zip(*np.nonzero(np.triu(by_pair, 1)), strict=True):
        cells = slice(*starts[i : i + 2]), slice(*starts[j : j + 2])
        first, second = features[i], features[j]
        allowed = ~barred[cells]
        if first.has_score and second.has_score and _fades_out(counts[cells], allowed):
            continue
        locks = _falls_apart(counts[cells] > 0) and bool(implied[cells].any())
        for feature, other, table in ((first, second, allowed.T), (second, first, allowed)):
            table = np.vstack([table, np.ones(feature.state_count, dtype=bool)])
            rules.setdefault(feature.name, []).append(Rule(other.name, table, locks))
    return rules


def has_spike(feature: Feature) -> bool:
    return bool(np.count_nonzero(feature.values == 0) >= EXPECTED_COUNT)


def _cross_counts(features: Sequence[Feature], starts: Ints) -> Floats:
    """For every two states, the number of rows in which both were seen."""
    counts = np.zeros((starts[-1], starts[-1]))
    for first in range(0, len(features[0].missing), _ROWS_AT_ONCE):
        block = slice(first, first + _ROWS_AT_ONCE)
        seen = np.zeros((starts[-1], len(features[0].missing[block])), dtype=np.float32)
        for feature, start in zip(features, starts, strict=False):
            rows = np.flatnonzero(~feature.missing[block])
            seen[start + feature.states(feature.values[block][rows]), rows] = 1
        counts += seen @ seen.T
    return counts


def _independent_shares(features: Sequence[Feature], groups: Mapping[str, Ints]) -> Floats:
    """For each pair of columns, the share of rows that are separate evidence."""
    shares = [
        (groups[f.grouping].max() + 1) / len(f.missing) if f.grouping else 1.0 for f in features
    ]
    return np.asarray(np.maximum.outer(shares, shares))


def _fades_out(counts: Floats, allowed: Bools) -> bool:
    """Whether the empty cells of two scales are only far corners, with no full cell beside them."""
    around = np.pad(counts, 1)
    beside = np.maximum.reduce(
        [around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]]
    )
    by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return bool((beside < np.maximum(by_chance, 2 * EXPECTED_COUNT))[~allowed].all())


def _falls_apart(seen: Bools) -> bool:
    """Whether a table's occupied cells form blocks that share no row and no column."""
    links = sp.csr_array(seen[seen.any(axis=1)].astype(int))
    return connected_components(links @ links.T)[0] > 1
