"""Rules of integration for a standard normal in several dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from logitree.arrays import Floats


class Nodes(NamedTuple):
    """`points` are axes by nodes. `logs` are those of their weights over the normal's density."""

    points: Floats
    logs: Floats


@cache
def gauss_hermite(counts: tuple[int, ...]) -> Nodes:
    """The product of the rules with so many nodes along each axis."""
    lines = map(np.polynomial.hermite_e.hermegauss, counts)
    return _product([(points[None], weights) for points, weights in lines])


@cache
def economical(counts: tuple[int, ...]) -> Nodes:
    """As `gauss_hermite`, but the axes with three nodes share fewer, of the same degree."""
    shared = [axis for axis, count in enumerate(counts) if count == 3]
    if len(shared) < 3:
        return gauss_hermite(counts)
    others = [axis for axis, count in enumerate(counts) if count != 3]
    lines = (np.polynomial.hermite_e.hermegauss(counts[axis]) for axis in others)
    nodes = _product([_fifth_degree(len(shared)), *((x[None], weights) for x, weights in lines)])
    return nodes._replace(points=nodes.points[np.argsort(shared + others)])


def economical_size(counts: Sequence[int]) -> int:
    """The number of nodes that it has."""
    shared = list(counts).count(3)
    size = 3**shared if shared < 3 else len(_fifth_degree(shared)[1])
    return size * math.prod(count for count in counts if count != 3)


@cache
def _fifth_degree(axes: int) -> tuple[Floats, Floats]:
    """Stroud and Secrest's (1963) rule: the ends of the axes, and the corners of a cube."""
    corners = 1 - 2 * (np.arange(2**axes) >> np.arange(axes)[:, None] & 1)
    if axes >= 6:
        # Half of them have the same moments, up to the fifth.
        corners = corners[:, corners[: axes - axes % 2].prod(axis=0) > 0]
    ends = np.hstack([np.eye(axes), -np.eye(axes)]) * math.sqrt((axes + 2) / 2)
    points = np.hstack([ends, corners * math.sqrt((axes + 2) / (axes - 2))])
    count = corners.shape[1]
    return points, np.repeat([4.0, (axes - 2) ** 2 / count], [2 * axes, count])


def _product(rules: Sequence[tuple[Floats, Floats]]) -> Nodes:
    points: Floats = np.empty((0, 1))
    weights: Floats = np.ones(1)
    for more, shares in rules:
        points = np.vstack([np.repeat(points, len(shares), axis=1), np.tile(more, len(weights))])
        weights = np.outer(weights, shares / shares.sum()).ravel()
    return Nodes(points, np.log(weights) + (points**2).sum(axis=0) / 2)
