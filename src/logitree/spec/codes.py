"""Sets of yes/no splits of K categories: trees to average over, and code matrices."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

Branches: TypeAlias = tuple[tuple[int, ...], ...]
_CANDIDATE_CODES = 200


def count_trees(categories: int) -> int:
    """How many trees there are, taking no notice of which branch is first."""
    return math.prod(range(1, 2 * categories - 2, 2))


def numbered_tree(categories: int, number: int) -> list[Any]:
    """One of those trees. Each category in turn joins one of the nodes that stand before it."""
    holder: list[Any] = [0]
    nodes: list[tuple[list[Any], int]] = [(holder, 0)]
    for category in range(1, categories):
        number, choice = divmod(number, len(nodes))
        parent, side = nodes[choice]
        parent[side] = [parent[side], category]
        nodes += [(parent[side], 0), (parent[side], 1)]
    return holder


def sample_trees(categories: int, count: int, rng: np.random.Generator) -> Iterator[list[Any]]:
    """All the trees if there are at most `count`; otherwise so many different ones, uniformly."""
    total = count_trees(categories)
    numbers = dict[int, None]()
    while len(numbers) < min(count, total):
        drawn = (
            len(numbers)
            if total <= count
            else int.from_bytes(rng.bytes(total.bit_length() // 8 + 8)) % total
        )
        numbers[drawn] = None
    return (numbered_tree(categories, number) for number in numbers)


def in_order(branches: Branches) -> Branches:
    """One spelling for a split, whichever way round it was written."""
    return tuple(sorted(tuple(sorted(branch)) for branch in branches))


def one_vs_rest(categories: int) -> list[Branches]:
    return [((k,), tuple(j for j in range(categories) if j != k)) for k in range(categories)]


def all_pairs(categories: int) -> list[Branches]:
    return [((j,), (k,)) for j, k in combinations(range(categories), 2)]


def error_correcting(categories: int, length: int, rng: np.random.Generator) -> Any:
    """Categories by stages, of 1 and -1: every split if there are at most `length`, or else the
    random code whose two nearest categories are furthest apart."""
    splits = 2 ** (categories - 1) - 1
    if splits <= length:
        return 1 - 2 * (2 * np.arange(1, splits + 1) >> np.arange(categories)[:, None] & 1)

    def candidate() -> Any:
        columns: dict[bytes, Any] = {}
        while len(columns) < length:
            drawn = rng.choice([-1, 1], (length - len(columns), categories))
            drawn = drawn[np.abs(drawn.sum(axis=1)) < categories]
            columns |= {column.tobytes(): column for column in drawn * drawn[:, :1]}
        return np.column_stack(list(columns.values()))

    return min(
        (candidate() for _ in range(_CANDIDATE_CODES)),
        key=lambda c: np.max(1.0 * c @ c.T - 2 * length * np.eye(categories)),
    )
