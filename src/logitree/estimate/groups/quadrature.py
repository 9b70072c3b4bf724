"""How many nodes each group gets, found by measuring the error of fewer along each axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.errors import LimitError
from logitree.estimate.groups.chosen import Bin, Counts, Quadrature, Sample
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.nodes import AtNodes, log_sum
from logitree.estimate.groups.patches import Patches
from logitree.estimate.groups.rules import economical, economical_size, gauss_hermite
from logitree.limits import MAX_GROUP_NODES, MAX_NODE_VALUES
from logitree.model.problem import Integration

_LADDER = (1, 3, 5, 9, 15, 25, 51, 99)
_USUAL_TOP = _LADDER.index(25)
# The error allowed in a group's log-likelihood, where it has one effect.
_TOLERANCE = 2e-4
# It shrinks with what a group says about the scale, down to this share of it.
_LEAST_LESSON = 1e-4
# So many such errors in all move no estimate by a hundredth of its own, however ill-known.
_UNSEEN_ERRORS = 8
# With several effects nodes are dear, so at first more is allowed: this, over the roots of the
# numbers of groups and of axes.
_LOOSE_TOLERANCE = 0.04
# Trials along single axes miss what the axes do together. So each further level allows this share
# of the last one's error, and gives every axis at least so many nodes.
_STRICTER = 0.4
_FLOORS = (1, 3, 4, 6, 9)
# Observations times nodes: so few that a level is taken without a trial; and few enough for once.
_CHEAP = 150_000
_ONCE = 4_000_000
# More nodes than R's usual best, 25, are for groups that are still this far out, and never
# for a model that is to be glmer's.
_GROSS_ERROR = 5e-3
# Nodes change the curvature by under 1% if Laplace's error is this small in a typical group.
_SLIGHT_ERROR = 2e-3
# That error times the root of the number of groups is about a tenth of how far it moves the
# estimates, in standard errors. Below this, no finer level is tried.
_NO_TRIAL = 0.025
# Above this, the first level would fail its trial.
_NO_FIRST_LEVEL = 0.075
# A scale that is known to within this share of itself needs no more nodes for its error's sake.
_SLIGHT_DOUBT = 0.1
# A sample has at least so many outer groups, and inner ones, and this share of them all.
_FEWEST_OUTER = 16
_FEWEST_INNER = 160
_LEAST_SHARE = 0.05
# In groups with this much information, a row has about the same curvature at every node.
_LARGE_GROUPS = 6.0
_MOST_NODES = 1_300
MOST_AXES = 12


def strictness_for(doubts: Floats) -> Floats:
    """How many times closer than usual each estimate must be, for its error to be right too.

    An error in the gradient grows with a scale, and so bends the likelihood along it.
    """
    return np.asarray(np.maximum(doubts / _SLIGHT_DOUBT, 1.0))


class Chooser:
    """Chooses the quadrature near some mode: the nodes asked for, or as many as are needed."""

    def __init__(self, patches: Patches, integration: Integration, where: str) -> None:
        self.patches = patches
        self.nodes = nodes = integration.nodes
        design = patches.rows.design
        self.as_glmer = integration.as_glmer
        self.inner_axes = design.widths[0]
        self.axes = sum(design.widths[: patches.rows.depth])
        self.outer_axes = self.axes - self.inner_axes
        self.top = _USUAL_TOP if integration.as_glmer or self.axes > 1 else len(_LADDER) - 1
        self.groups = np.arange(design.counts[patches.rows.depth - 1])
        self.observations = sum(float(piece.problem.weights.sum()) for piece in patches.rows.pieces)
        # A group's rows at all its nodes must fit in memory at once.
        self.affordable = min(MAX_GROUP_NODES, MAX_NODE_VALUES / patches.costs.max())
        if nodes and nodes**self.axes > self.affordable:
            raise LimitError(
                f"Cannot fit {where} with quadrature={nodes}: for {self.axes} effects, that is "
                f"{nodes**self.axes:,} nodes in each row of a group. Use fewer, or leave it out."
            )

    def candidates(self, mode: Mode, earlier: Quadrature, doubts: Floats) -> Iterator[Quadrature]:
        """Ever finer ones, from the level of an `earlier` choice. They are not yet centred.

        `doubts` are the standard errors in the roots, as shares of their effects' scales.
        """
        if self.nodes:
            bins = [self._bin(self.groups, (self.nodes,) * self.axes)]
            yield Quadrature(bins)
            return
        levels = [level for level in range(len(_FLOORS)) if self._is_possible(level)]
        cheap = [
            level
            for level in levels
            if self._size(self._floors(level)) * self.observations < _CHEAP
        ]
        first = max([earlier.level, *cheap])
        allowed = self._allowed(mode, float(doubts.max()))
        strictness = _STRICTER ** min(first + 1, levels[-1])
        gains, errors = self._climb(mode, self._influence(mode) / allowed / strictness)
        errors *= strictness
        count = len(self.patches.parent_of)
        typical = float((errors[0] * allowed).sum()) / count
        # A sample's error in the curvature falls as the root of its size.
        wanted = _FEWEST_INNER * (typical / _SLIGHT_ERROR / 2) ** 2
        is_averaged = self._needs_averaging(mode)
        common = Quadrature(
            is_averaged=is_averaged,
            is_slight=typical < _SLIGHT_ERROR,
            for_trials=self._sample(gains, 0),
            for_curvature=self._sample(gains, wanted) if self.axes > 1 else None,
        )
        laplace_error = typical * count**0.5 * strictness_for(doubts).max()
        needs_trial = laplace_error >= _NO_TRIAL
        if laplace_error >= _NO_FIRST_LEVEL:
            first = max(first, min(1, levels[-1]))
        # Nodes for a stray group or two are not worth a crossed system's tilt.
        if (
            self.patches.rows.is_crossed
            and self.axes > 1
            and not (first or needs_trial or is_averaged)
        ):
            return
        for level in levels[first : None if needs_trial else first + 1]:
            bins, shortfall = self._as_needed(gains, errors / _STRICTER**level, self._floors(level))
            found = replace(common, bins=bins, level=level, shortfall=shortfall)
            yield (self.with_spread(found) if is_averaged else None) or found

    def _needs_averaging(self, mode: Mode) -> bool:
        rows = self.patches.rows
        return rows.is_crossed and mode.typical_information(0) < _LARGE_GROUPS

    def _sample(self, gains: Floats, wanted: float) -> Sample | None:
        """With about so many inner groups, or the least allowed; None if that saves little."""
        sizes = np.bincount(self.patches.parent_of)
        inner = max(wanted, _FEWEST_INNER) / sizes.sum()
        stride = int(1 / max(inner, _FEWEST_OUTER / len(sizes), _LEAST_SHARE))
        # Crossed groups are not independent, so some cannot stand for the rest.
        if stride < 2 or self.patches.rows.is_crossed:
            return None
        # Even steps through the groups' errors give a fair sample, whatever their labels.
        groups = np.argsort(gains[-1].sum(axis=0))[stride // 2 :: stride]
        return Sample(groups, float(sizes.sum() / sizes[groups].sum()))

    def best_gain(self, mode: Mode, quadrature: Quadrature, gain: float) -> float:
        """What nodes add to Laplace's log-likelihood, if it can be had better than by this `gain`.

        The error that is left in it is too steady to move the estimates, but would show in a
        comparison of two fits.
        """
        most = quadrature.most_nodes
        longest = max((max(each.counts) for each in quadrature.bins), default=2)
        count = max(longest, min(2 * longest + 1, _LADDER[_USUAL_TOP]))
        is_dear = count * self.observations > _CHEAP and not self.as_glmer
        if self.axes == 1 and quadrature.is_slight and is_dear:
            # Where Laplace's error is slight, the next rung of the ladder is all but exact.
            own = (self.with_spread(quadrature) or quadrature).bins
            bins = [self._bin(each.groups, (2 * each.counts[0] - 1,)) for each in own]
            return Quadrature(bins).gain(mode)
        if self.axes > 1:
            budget = min(
                (_CHEAP if quadrature.is_slight else _ONCE) / self.observations, self.affordable
            )
            count = min(int(budget ** (1 / self.axes)), count, 15)
        if not self.nodes and count > 3 and count**self.axes >= most:
            return Quadrature([self._bin(self.groups, (count,) * self.axes)]).gain(mode)
        return gain + quadrature.shortfall

    def with_spread(self, quadrature: Quadrature) -> Quadrature | None:
        """With enough nodes for a variance, three, along every axis; None if that is too many.

        Outer groups are larger, and vary less, so they get more only where that is cheap.
        """
        without = np.ones(len(self.groups), dtype=bool)
        for each in quadrature.bins:
            without[each.groups] = False
        bins = list(quadrature.bins)
        if without.any():
            bins.append(self._bin(self.groups[without], (1,) * self.axes))
        for place, each in enumerate(bins):
            counts = tuple(max(count, 3) for count in each.counts)
            if not self._can_have(counts) or self._size(counts) * self.observations > _ONCE:
                counts = counts[: self.inner_axes] + each.counts[self.inner_axes :]
            if counts != each.counts:
                if not self._can_have(counts):
                    return None
                bins[place] = self._bin(each.groups, counts)
        return replace(quadrature, bins=bins)

    def _floors(self, level: int) -> Counts:
        """Outer groups are larger, and can do with fewer."""
        inner = (_FLOORS[level],) * self.inner_axes
        counts = inner + (_FLOORS[max(level - 1, 0)],) * self.outer_axes
        return counts if self._can_have(counts) else inner + (1,) * self.outer_axes

    def _is_possible(self, level: int) -> bool:
        return not level or (self.axes > 1 and self._can_have(self._floors(level)))

    def _can_have(self, counts: Sequence[int]) -> bool:
        return self._size(counts) <= min(_MOST_NODES, self.affordable)

    def _bin(self, groups: Ints, counts: Counts) -> Bin:
        rule = gauss_hermite if self.nodes else economical
        inner = rule(counts[: self.inner_axes])
        outer = rule(counts[self.inner_axes :])
        return Bin(self.patches, groups, counts, inner, outer)

    def _size(self, counts: Sequence[int]) -> int:
        return economical_size(counts[: self.inner_axes]) * economical_size(
            counts[self.inner_axes :]
        )

    def with_one_outer_node(self, quadrature: Quadrature) -> Quadrature:
        if quadrature.most_outer_nodes == 1:
            return quadrature
        centre = gauss_hermite((1,) * self.outer_axes)
        return replace(quadrature, bins=[replace(each, outer=centre) for each in quadrature.bins])

    def halves(self, coarse: Quadrature, finer: Quadrature) -> list[Quadrature] | None:
        """Two whose changes from `coarse` add up to about that of `finer`, if they are far cheaper.

        Inner and outer nodes multiply, so one has more of the former, and one of the latter.
        """
        if not self.outer_axes:
            return None
        low, high = (each.counts(len(self.groups), self.axes) for each in (coarse, finer))
        is_inner = np.arange(self.axes) < self.inner_axes
        halves = [
            replace(coarse, bins=self._bins_of(np.where(is_refined, high, low)))
            for is_refined in (is_inner, ~is_inner)
        ]
        # Outer nodes need inner ones, to feel how the inner groups change with them.
        can_split = (low[high.max(axis=1) > 1][:, is_inner] > 1).all()
        return halves if can_split and 2 * sum(half.cost for half in halves) < finer.cost else None

    def _bins_of(self, counts: Ints) -> list[Bin]:
        """From groups by axes."""
        distinct, places = np.unique(counts, axis=0, return_inverse=True)
        return [
            self._bin(np.flatnonzero(places.ravel() == place), tuple(each.tolist()))
            for place, each in enumerate(distinct)
            if each.max() > 1
        ]

    def _as_needed(self, gains: Floats, errors: Floats, floors: Counts) -> tuple[list[Bin], float]:
        """The bins, and their shortfall. Groups whose worst axes need alike go together."""
        needs = (errors <= 1).argmax(axis=0).max(axis=0)
        by_counts: dict[Counts, list[Ints]] = {}
        for need in np.unique(needs[needs > 0]):
            groups = np.flatnonzero(needs == need)
            by_counts.setdefault(self._counts(errors[..., groups].mean(axis=2), floors), []).append(
                groups
            )
        by_counts.pop((1,) * self.axes, None)
        bins = []
        shortfall = float(gains[-1].sum())
        for counts, parts in by_counts.items():
            groups = np.sort(np.concatenate(parts))
            bins.append(self._bin(groups, counts))
            shortfall -= float(
                gains[np.searchsorted(_LADDER, counts), range(self.axes)][:, groups].sum()
            )
        return bins, shortfall

    def _counts(self, errors: Floats, floors: Counts) -> Counts:
        """From errors by rung by axis, add nodes where they help most, up to the limit."""
        rungs = np.zeros(self.axes, dtype=np.intp)
        wanted = (errors <= 1).argmax(axis=0)

        def counts() -> Counts:
            return tuple(
                max(_LADDER[rung], floor) for rung, floor in zip(rungs, floors, strict=True)
            )

        while (rungs < wanted).any():
            axis = np.where(rungs < wanted, errors[rungs, np.arange(self.axes)], -1).argmax()
            rungs[axis] += 1
            if not self._can_have(counts()):
                rungs[axis] -= 1
                wanted[axis] = rungs[axis]
        return counts()

    def _influence(self, mode: Mode) -> Floats:
        """Axes by outer groups. An error moves the estimates as far as an effect is left open."""
        system = mode.laplace.system.local
        parent_of = self.patches.parent_of
        inner = [np.bincount(parent_of, own**2) for own in system.block_factors.diagonal().T]
        left_open: list[Floats] = [inner / np.bincount(parent_of)]
        if self.outer_axes:
            left_open.append(system.outer.diagonal().T ** 2)
        return np.asarray(0.05 + np.vstack(left_open))

    def _allowed(self, mode: Mode, doubt: float) -> Floats:
        """Axes by outer groups: the errors that are allowed, summed over any inner groups."""
        parent_of = self.patches.parent_of
        # Where each group says little about the scale, one error moves the estimates further.
        lesson = max(1 / doubt, _UNSEEN_ERRORS) / (len(self.groups) * doubt)
        spread = mode.given.roots[0][0, 0]
        usual = _TOLERANCE * max(min(lesson, 1 / spread**2, 1), _LEAST_LESSON)
        allowed = np.full((self.axes, len(self.groups)), usual)
        if self.axes > 1:
            allowed[: self.inner_axes] = _LOOSE_TOLERANCE / math.sqrt(
                len(parent_of) * self.inner_axes
            )
            allowed[self.inner_axes :] = _LOOSE_TOLERANCE / math.sqrt(len(self.groups))
        allowed[: self.inner_axes] *= np.bincount(parent_of)
        return allowed

    def _climb(self, mode: Mode, weights: Floats) -> tuple[Floats, Floats]:
        """Rungs by axes by outer groups: the `_gains`, and their errors times these `weights`.

        Each group climbs until a rung adds little to the last, and is taken to be exact from there.
        """
        gains = np.zeros((len(_LADDER), *weights.shape))
        errors = np.zeros_like(gains)
        active = self.groups
        done = 1
        for top in range(2, self.top + 1):
            gains[done : top + 1, :, active] = self._gains(mode, active, _LADDER[done : top + 1])
            gains[top:] = gains[top]
            done = top + 1
            errors = np.abs(gains - gains[-1]) * weights
            errors[_USUAL_TOP:] *= _TOLERANCE / _GROSS_ERROR
            if not len(active := active[(errors[top - 1][:, active] > 1).any(axis=0)]):
                break
        # One rung can be right by luck, where the next is not.
        return gains, np.maximum.accumulate(errors[::-1], axis=0)[::-1]

    def _gains(self, mode: Mode, groups: Ints, ladder: Sequence[int]) -> Floats:
        """Rungs by axes by `groups`: what so many nodes along one axis add to Laplace's value."""
        rules = [gauss_hermite((count,)) for count in ladder]
        # Odd rules share the node at the mode.
        every = np.concatenate([[0.0], *(rule.points[0].round(12) for rule in rules)])
        line, places = np.unique(every, return_inverse=True)
        centre, *by_rule = np.split(places, np.cumsum([1, *ladder[:-1]]))
        sizes = self.inner_axes, self.outer_axes
        inner, outer = (np.kron(np.eye(size), line) for size in sizes)
        no_inner, no_outer = (np.zeros((size, 1)) for size in sizes)

        def gains(logs: Floats) -> Floats:
            logs = np.nan_to_num(logs.reshape(len(logs), -1, len(line)), nan=-1e300)
            logs = logs - logs[..., centre]
            pairs = zip(by_rule, rules, strict=True)
            return np.stack([log_sum(logs[..., at] + rule.logs)[0].T for at, rule in pairs])

        parts = []
        for patch in self.patches.of(groups, inner.shape[1]):
            at = AtNodes(mode, patch, inner, no_outer)
            found = patch.by_outer(gains(at.inner_logs), axis=2)
            if len(outer):
                at = AtNodes(mode, patch, no_inner, outer)
                logs = patch.by_outer(at.inner_logs[..., 0]) + at.outer_logs
                # These nodes lack the inner groups' pull, for which the tilt stands.
                tilt = mode.given.rows.design.split(mode.given.tilt)[1][:, patch.outer]
                logs += np.einsum("ig,igk->gk", tilt, at.outer_u)
                found = np.hstack([found, gains(logs)])
            parts.append(found)
        return np.concatenate(parts, axis=2)
