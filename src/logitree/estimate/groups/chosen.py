"""The nodes that each group has been given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.estimate.groups.average import Average
from logitree.estimate.groups.determinant import AveragedDeterminant
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.nodes import AtNodes, node_chances
from logitree.estimate.groups.patches import Patch, Patches
from logitree.estimate.groups.pull import Pull
from logitree.estimate.groups.rules import Nodes

# The numbers of nodes along each axis: the inner groups' first, and then the outer groups'.
Counts: TypeAlias = tuple[int, ...]
# So many patches take little enough memory to be kept for a second pass.
_KEPT_PATCHES = 20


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
        tilt: That of the normals after the first factor's, if they have been centred.
        is_slight: Whether the nodes change so little that Laplace's curvature will do.
        is_averaged: Whether crossed factors have an `AveragedDeterminant`.
        level: How fine it is, among the choices that are tried in turn.
        shortfall: About how much log-likelihood more nodes would add.
        for_trials: If there are many groups, enough of them to show that more nodes are needless.
        for_curvature: Likewise, enough to show what the nodes add to Laplace's curvature.
        sample: The groups that have their nodes, if only some stand for them all.
    """

    bins: list[Bin] = field(default_factory=list)
    tilt: Floats | None = None
    is_slight: bool = False
    is_averaged: bool = False
    level: int = 0
    shortfall: float = 0.0
    for_trials: Sample | None = None
    for_curvature: Sample | None = None
    sample: Sample | None = None

    def at_nodes(self, mode: Mode) -> Iterator[tuple[AtNodes, Nodes, Nodes]]:
        for each in self.bins:
            for patch in each.patches:
                at = AtNodes(mode, patch, each.inner.points, each.outer.points)
                yield at, each.inner, each.outer

    def average(self, mode: Mode) -> tuple[Average, AveragedDeterminant | None]:
        average = Average(mode)
        determinant = None
        if self.is_averaged and self.bins:
            is_small = sum(len(each.patches) for each in self.bins) <= _KEPT_PATCHES
            kept = list(self.at_nodes(mode)) if is_small else None
            determinant = AveragedDeterminant.of(mode, kept or self.at_nodes(mode))
            plain = Average(mode)
            for at, inner, outer in kept or self.at_nodes(mode):
                plain.add(at, inner, outer)
                average.add(at, inner, outer, determinant.bend(at))
            plain.pass_to_crossed()
            average.pulls = plain.pulls
        else:
            for found in self.at_nodes(mode):
                average.add(*found)
        average.pass_to_crossed()
        if self.sample and self.sample.weight != 1:
            average.multiply_changes(self.sample.weight)
        return average, determinant

    def pull(self, average: Average) -> Pull:
        """What is left of it, on the effects that a tilt moves; none if there are no such nodes."""
        system = average.mode.newton.system
        if not self.bins or system.first == len(average.by_mode):
            return Pull(np.zeros(len(average.by_mode) - system.first), system)
        slopes = system.left_for_rest(average.pulls)
        if average.pulls is not average.by_mode:
            # Only if the determinant pulls too is the gradient right at a fixed tilt. That tells in
            # large groups, whose tilt is strong; but small ones would reach a false maximum.
            rows = average.mode.given.rows
            is_large = np.repeat(rows.have_large_groups[1:], np.diff(rows.design.starts[1:]))
            slopes = np.where(is_large, system.left_for_rest(average.by_mode), slopes)
        if self.sample:
            by_group = slopes.reshape(-1, average.mode.given.rows.design.counts[1])
            slopes = (by_group * np.isin(np.arange(by_group.shape[1]), self.sample.groups)).ravel()
        return Pull(slopes, system)

    def gain(self, mode: Mode) -> float:
        """That of its `average`, without the derivatives."""
        return sum(
            node_chances(at, inner, outer)[0] - float(mode.logs[at.patch.outer].sum())
            for at, inner, outer in self.at_nodes(mode)
        )

    @property
    def most_nodes(self) -> int:
        return max((each.size for each in self.bins), default=1)

    @property
    def most_outer_nodes(self) -> int:
        return max((len(each.outer.logs) for each in self.bins), default=1)

    @property
    def cost(self) -> int:
        """The nodes of all its groups."""
        return sum(each.size * len(each.groups) for each in self.bins)

    def counts(self, groups: int, axes: int) -> Ints:
        """Outer groups by axes: their numbers of nodes."""
        counts = np.ones((groups, axes), dtype=np.intp)
        for each in self.bins:
            counts[each.groups] = each.counts
        return counts

    def tilted(self, change: Floats) -> Quadrature:
        return replace(self, tilt=change if self.tilt is None else self.tilt + change)

    def on(self, sample: Sample) -> Quadrature:
        """An estimate of it from a sample of the groups."""
        bins = (
            replace(each, groups=np.intersect1d(each.groups, sample.groups)) for each in self.bins
        )
        return replace(self, bins=[each for each in bins if len(each.groups)], sample=sample)

    @cached_property
    def curving(self) -> Quadrature:
        """The cheapest one whose gradient changes as its own does."""
        if self.is_slight and not self.is_averaged:
            return LAPLACE
        return self.on(self.for_curvature) if self.for_curvature else self


LAPLACE = Quadrature()
