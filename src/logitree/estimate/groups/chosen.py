"""The nodes that each group has been given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.nodes import (
    AtNodes,
    Average,
    Patch,
    Patches,
    logs_at_mode,
    node_chances,
)
from logitree.estimate.groups.rules import Nodes

# The numbers of nodes along each axis: the inner groups' first, and then the outer groups'.
Counts: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Bin:
    """Outer groups that have the same nodes. A `load` above one makes its patches smaller."""

    source: Patches
    groups: Ints
    counts: Counts
    inner: Nodes
    outer: Nodes
    load: int = 1

    @property
    def size(self) -> int:
        return len(self.inner.logs) * len(self.outer.logs)

    @cached_property
    def patches(self) -> list[Patch]:
        return list(self.source.of(self.groups, self.size * self.load))


@dataclass(frozen=True)
class Sample:
    """Some outer groups, each of which stands for `weight` of them."""

    groups: Ints
    weight: float


@dataclass(frozen=True)
class Quadrature:
    """The groups in `bins` have nodes, and any others have Laplace's method.

    Attributes:
        offsets: Of the outer groups' nodes from the joint mode, in their own units.
        is_slight: Whether the nodes change so little that Laplace's curvature will do.
        level: How fine it is, among the choices that are tried in turn.
        shortfall: About how much log-likelihood more nodes would add.
        for_trials: If there are many groups, enough of them to show that more nodes are needless.
        for_curvature: Likewise, enough to show what the nodes add to Laplace's curvature.
        weight: What the nodes' changes are multiplied by, if only a sample of groups has them.
    """

    bins: list[Bin] = field(default_factory=list)
    offsets: Floats = field(default_factory=lambda: np.empty(0))
    is_slight: bool = False
    level: int = 0
    shortfall: float = 0.0
    for_trials: Sample | None = None
    for_curvature: Sample | None = None
    weight: float = 1.0

    def at_nodes(self, mode: Mode) -> Iterator[tuple[AtNodes, Nodes, Nodes]]:
        for each in self.bins:
            for patch in each.patches:
                at = AtNodes(mode, patch, each.inner.points, each.outer.points, self.offsets)
                yield at, each.inner, each.outer

    def average(self, mode: Mode) -> Average:
        average = Average(mode)
        for found in self.at_nodes(mode):
            average.add(*found)
        if self.weight != 1:
            average.multiply_changes(self.weight)
        return average

    def gain(self, mode: Mode) -> float:
        """That of its `average`, without the derivatives."""
        at_mode = logs_at_mode(mode)
        return sum(
            node_chances(at, inner, outer)[0] - float(at_mode[at.patch.outer].sum())
            for at, inner, outer in self.at_nodes(mode)
        )

    @property
    def most_nodes(self) -> int:
        return max((each.size for each in self.bins), default=1)

    def on(self, sample: Sample) -> Quadrature:
        """An estimate of it from a sample of the groups."""
        bins = (
            replace(each, groups=np.intersect1d(each.groups, sample.groups)) for each in self.bins
        )
        return replace(self, bins=[each for each in bins if len(each.groups)], weight=sample.weight)

    @cached_property
    def curving(self) -> Quadrature:
        """The cheapest one whose gradient changes as its own does."""
        if self.is_slight:
            return LAPLACE
        return self.on(self.for_curvature) if self.for_curvature else self


LAPLACE = Quadrature()
