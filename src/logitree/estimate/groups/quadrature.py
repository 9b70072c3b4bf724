"""How many nodes each group gets, found by measuring the error of fewer along each axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.errors import LimitError
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.nested import NestedSystem
from logitree.estimate.groups.nodes import (
    AtNodes,
    Average,
    Nodes,
    Patch,
    Patches,
    gauss_hermite,
    log_sum,
)
from logitree.limits import MAX_GROUP_NODES
from logitree.model.quadrature import normal_nodes

_LADDER = (1, 3, 5, 9, 15, 25, 51, 99)
# The error allowed in a group's log-likelihood, where it has one effect.
_TOLERANCE = 2e-4
# With several effects nodes are dear, so the groups' errors may add up to about this share of a
# standard error.
_SHARE_OF_ERROR = 0.04
# More nodes than R's usual best, 25, are for groups that are still this far out.
_GROSS_ERROR = 5e-3
# Nodes change the curvature by under 1% if Laplace's error is this small in a typical group.
_SLIGHT_ERROR = 2e-3
_MOST_NODES = 320
# With more axes than this, too many nodes give way to a cloud of quasi-random points.
_MOST_GRID_AXES = 4
_CLOUD_POINTS = 128
MOST_AXES = 12


class Bin(NamedTuple):
    """Outer groups that share their nodes. `counts` are by axis, inner first; a cloud has none."""

    groups: Ints
    counts: tuple[int, ...] | None
    inner: Nodes
    outer: Nodes
    patches: list[Patch]


@dataclass(frozen=True)
class Quadrature:
    """The groups in `bins` have nodes, and any others have Laplace's method.

    If what the nodes change `is_slight`, Laplace's curvature will do.
    """

    bins: list[Bin]
    offsets: Floats
    is_slight: bool = False

    def at_nodes(self, mode: Mode) -> Iterator[tuple[AtNodes, Nodes, Nodes]]:
        for _, _, inner, outer, patches in self.bins:
            for patch in patches:
                yield AtNodes(mode, patch, inner.points, outer.points, self.offsets), inner, outer

    def average(self, mode: Mode) -> Average:
        average = Average(mode)
        for found in self.at_nodes(mode):
            average.add(*found)
        return average

    @property
    def most_nodes(self) -> int:
        return max((len(each.inner.logs) * len(each.outer.logs) for each in self.bins), default=1)


LAPLACE = Quadrature([], np.empty(0))


class Chooser:
    """Chooses the quadrature near some mode: `nodes` for each effect, or as many as are needed."""

    def __init__(self, patches: Patches, nodes: int | None, where: str) -> None:
        self.patches = patches
        self.nodes = nodes
        design = patches.rows.design
        self.inner_axes = design.widths[0]
        self.axes = sum(design.widths)
        self.groups = np.arange(design.counts[-1])
        self.no_offsets = np.zeros((self.axes - self.inner_axes, len(self.groups)))
        if nodes and (
            nodes**self.axes > MAX_GROUP_NODES or nodes**self.axes * patches.costs.max() > 5e7
        ):
            raise LimitError(
                f"Cannot fit {where} with quadrature={nodes}: for {self.axes} effects, that is "
                f"{nodes**self.axes:,} nodes in each row of a group. Use fewer, or leave it out."
            )

    def choose(self, mode: Mode) -> Quadrature:
        wanted: list[tuple[Ints, tuple[int, ...] | None]] = [
            (self.groups, (self.nodes or 1,) * self.axes)
        ]
        is_slight = False
        if not self.nodes:
            errors, typical = self._errors(mode)
            wanted = self._needs(errors)
            is_slight = typical < _SLIGHT_ERROR
        bins = [self._bin(groups, counts) for groups, counts in wanted]
        quadrature = Quadrature(bins, self.no_offsets, is_slight)
        if bins and len(self.no_offsets):
            # With many inner groups, the joint mode can lie well away from the outer group's own.
            centre = gauss_hermite((1,) * len(self.no_offsets))
            rough = Quadrature([each._replace(outer=centre) for each in bins], self.no_offsets)
            for _ in range(3):
                pull = rough.average(mode).outer_pull
                rough = replace(rough, offsets=rough.offsets + pull.clip(-10, 10))
                if np.abs(pull).max() < 0.3:
                    break
            quadrature = replace(quadrature, offsets=rough.offsets)
        return quadrature

    def _bin(self, groups: Ints, counts: tuple[int, ...] | None) -> Bin:
        outer = gauss_hermite(counts[self.inner_axes :] if counts else (1,) * len(self.no_offsets))
        if counts:
            inner = gauss_hermite(counts[: self.inner_axes])
        else:
            inner = Nodes.of(*normal_nodes(self.inner_axes, _CLOUD_POINTS))
        patches = list(self.patches.of(groups, len(inner.logs) * len(outer.logs)))
        return Bin(groups, counts, inner, outer, patches)

    def _needs(self, errors: Floats) -> list[tuple[Ints, tuple[int, ...] | None]]:
        levels = (errors <= 1).argmax(axis=0).max(axis=0)
        by_counts: dict[tuple[int, ...] | None, list[Ints]] = {}
        for level in np.unique(levels[levels > 0]):
            groups = np.flatnonzero(levels == level)
            by_counts.setdefault(self._counts(errors[..., groups].mean(axis=2)), []).append(groups)
        by_counts.pop((1,) * self.axes, None)
        return [(np.sort(np.concatenate(parts)), counts) for counts, parts in by_counts.items()]

    def _counts(self, errors: Floats) -> tuple[int, ...] | None:
        """From errors by rung by axis, add nodes where they help most, up to the limit."""
        rungs = np.zeros(self.axes, dtype=np.intp)
        wanted = (errors <= 1).argmax(axis=0)
        ladder = np.array(_LADDER)
        if self.inner_axes > _MOST_GRID_AXES and math.prod(ladder[wanted].tolist()) > _MOST_NODES:
            return None
        while (rungs < wanted).any():
            axis = np.where(rungs < wanted, errors[rungs, np.arange(self.axes)], -1).argmax()
            rungs[axis] += 1
            if math.prod(ladder[rungs].tolist()) > _MOST_NODES:
                rungs[axis] -= 1
                wanted[axis] = rungs[axis]
        return tuple(ladder[rungs].tolist())

    def _errors(self, mode: Mode) -> tuple[Floats, float]:
        """Rungs by axes by outer groups: the error with so many nodes, over what is allowed.

        Also Laplace's own error, for each inner group on average.
        """
        system = mode.laplace.system
        assert isinstance(system, NestedSystem)
        counts = self.patches.rows.design.counts
        sizes = np.bincount(self.patches.parent_of)
        # An error moves the estimates only in so far as the group's own rows leave its effect open.
        inner = [
            np.bincount(self.patches.parent_of, own**2) / sizes
            for own in system.block_factors.diagonal().T
        ]
        influence = 0.05 + np.vstack([*inner, system.outer.diagonal().T ** 2])
        allowed = np.full(influence.shape, _TOLERANCE)
        if self.axes > 1:
            allowed[: self.inner_axes] = _SHARE_OF_ERROR / math.sqrt(counts[0])
            allowed[self.inner_axes :] = _SHARE_OF_ERROR / math.sqrt(counts[-1])
        allowed[: self.inner_axes] *= sizes
        values = np.zeros((len(_LADDER), *influence.shape))
        errors = np.zeros_like(values)
        active = self.groups
        done = 1
        for top in range(2, len(_LADDER) if self.axes == 1 else _LADDER.index(25) + 1):
            values[done : top + 1, :, active] = self._gains(mode, active, _LADDER[done : top + 1])
            done = top + 1
            gaps = np.abs(values[:top, :, active] - values[top][:, active])
            errors[:top, :, active] = gaps * (influence / allowed)[:, active]
            errors[_LADDER.index(25) : top, :, active] *= _TOLERANCE / _GROSS_ERROR
            if not len(active := active[(errors[top - 1][:, active] > 1).any(axis=0)]):
                break
        # One rung can be right by luck, where the next is not.
        errors = np.maximum.accumulate(errors[::-1], axis=0)[::-1]
        return errors, float((errors[0] * allowed).sum() / counts[0])

    def _gains(self, mode: Mode, groups: Ints, ladder: Sequence[int]) -> Floats:
        """Rungs by axes by `groups`: what so many nodes along one axis add to Laplace's value."""
        rules = [gauss_hermite((count,)) for count in ladder]
        # Odd rules share the node at the mode.
        line, places = np.unique(
            np.concatenate([[0.0], *(r.points[0].round(12) for r in rules)]), return_inverse=True
        )
        centre, *by_rule = np.split(places, np.cumsum([1, *ladder[:-1]]))
        sizes = self.inner_axes, self.axes - self.inner_axes
        inner, outer = (np.kron(np.eye(size), line) for size in sizes)
        no_inner, no_outer = (np.zeros((size, 1)) for size in sizes)

        def gains(logs: Floats) -> Floats:
            logs = np.nan_to_num(logs.reshape(len(logs), -1, len(line)), nan=-1e300)
            logs = logs - logs[..., centre]
            return np.stack(
                [
                    log_sum(logs[..., at] + rule.logs)[0].T
                    for at, rule in zip(by_rule, rules, strict=True)
                ]
            )

        parts = []
        for patch in self.patches.of(groups, inner.shape[1]):
            found = patch.by_outer(
                gains(AtNodes(mode, patch, inner, no_outer, self.no_offsets).inner_logs), axis=2
            )
            if len(outer):
                at = AtNodes(mode, patch, no_inner, outer, self.no_offsets)
                found = np.hstack(
                    [found, gains(patch.by_outer(at.inner_logs[..., 0]) + at.outer_logs)]
                )
            parts.append(found)
        return np.concatenate(parts, axis=2)

    def shortfall(self, mode: Mode, quadrature: Quadrature) -> float:
        """The log-likelihood that more nodes would add.

        It is too steady to move the estimates, but would show in a comparison of two fits.
        """
        if self.nodes:
            return 0.0
        plain = np.setdiff1d(
            self.groups, np.concatenate([self.groups[:0], *(b.groups for b in quadrature.bins)])
        )
        total = 0.0
        for groups, counts in [
            (plain, (1,) * self.axes),
            *((b.groups, b.counts) for b in quadrature.bins),
        ]:
            if counts and len(groups) and min(counts) < 25:
                more = {n: max(n, min(2 * n + (7 if self.axes == 1 else 3), 25)) for n in counts}
                ladder = sorted({*more, *more.values()})
                gains = dict(
                    zip(ladder, self._gains(mode, groups, ladder).sum(axis=2), strict=True)
                )
                total += sum(gains[more[n]][axis] - gains[n][axis] for axis, n in enumerate(counts))
        return total
