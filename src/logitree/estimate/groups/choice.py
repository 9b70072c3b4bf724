"""Choosing the nodes near the estimate: ever finer ones, until more would change nothing.

Integrating over small groups moves the likeliest effects of the groups around or across them, which
can end many errors away from the joint mode. So those effects' density is tilted, until its mode is
theirs. The tilt only moves that point; it is no part of the likelihood.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from logitree.estimate.groups.chosen import Quadrature
from logitree.estimate.groups.gauge import Gauge
from logitree.estimate.groups.point import MarginalPoint
from logitree.estimate.groups.quadrature import Chooser

# What is left of the pull may move an estimate by so many errors, and an effect by so many of its.
_ESTIMATES_OFF_CENTRE = 0.1
_EFFECTS_OFF_CENTRE = 0.2
_MOST_TILTS = 8
# One this small is only rounding.
_NO_PULL = 1e-10
# Nodes are chosen again if some parameter has since moved the predictors this far.
REACH = 0.15

_WithNodes: TypeAlias = Callable[[MarginalPoint, Quadrature], MarginalPoint | None]


class Choice:
    """The nodes that are chosen at some `start`.

    Attributes:
        point: That point, under them.
        last_change: How far the last step to finer nodes moved the estimates, or the next would.
    """

    def __init__(self, start: MarginalPoint, chooser: Chooser) -> None:
        self._chooser = chooser
        self._gauge = gauge = Gauge(start)
        self._with_nodes: _WithNodes = start.likelihood.with_nodes
        # How many errors the estimates move, for a pull of length one.
        self._sensitivity = 0.0
        chosen = None
        for quadrature in chooser.candidates(start.mode, start.quadrature, gauge.doubts):
            # A sample's noise tends to lengthen the distance, so only a short one is believed.
            if chosen and self._agrees_on_sample(chosen, quadrature):
                break
            if chosen and self._agrees_within(chosen, quadrature):
                break
            if (finer := self._centred(chosen or start, quadrature)) is None:
                break
            if chosen and gauge.is_slight(finer.gradient - chosen.gradient):
                break
            chosen = finer
        self.point = chosen or start
        self.last_change = gauge.last_distance

    def is_stale(self, point: MarginalPoint) -> bool:
        """Whether the estimate has moved too far since. A strong tilt must follow it closely."""
        chosen = self.point
        drift = np.abs((point.params - chosen.params) / point.likelihood.units).max()
        tilt = chosen.quadrature.tilt
        strength = 0.0 if tilt is None else replace(chosen.pull, slopes=tilt).furthest
        return bool(drift * max(strength, 1) > REACH) or self._is_off_centre(point)

    def _is_off_centre(self, point: MarginalPoint) -> bool:
        return self._sensitivity * math.sqrt(point.pull.size) > _ESTIMATES_OFF_CENTRE

    def _agrees_on_sample(self, chosen: MarginalPoint, finer: Quadrature) -> bool:
        if (sample := finer.for_trials) is None:
            return False
        # The other groups are alike in both, and drop out of the difference.
        coarse, finer = (each.on(replace(sample, weight=1)) for each in (chosen.quadrature, finer))
        if (base := self._with_nodes(chosen, coarse)) is None:
            return False
        halves = self._chooser.halves(coarse, finer)
        trials = (
            [self._with_nodes(base, h) for h in halves] if halves else [self._centred(base, finer)]
        )
        changes = [trial.gradient - base.gradient for trial in trials if trial]
        return all(trials) and self._gauge.is_slight(sample.weight * np.sum(changes, axis=0))

    def _agrees_within(self, chosen: MarginalPoint, finer: Quadrature) -> bool:
        """If more inner nodes leave room for fewer outer ones, whether they would be of no use."""
        if finer.most_outer_nodes >= chosen.quadrature.most_outer_nodes:
            return False
        alike = map(self._chooser.with_one_outer_node, (chosen.quadrature, finer))
        one, other = (self._centred(chosen, each) for each in alike)
        return bool(one and other and self._gauge.is_slight(other.gradient - one.gradient))

    def _centred(self, near: MarginalPoint, quadrature: Quadrature) -> MarginalPoint | None:
        """The same point under `quadrature`, tilted until no pull is left."""
        quadrature = replace(quadrature, tilt=near.quadrature.tilt if quadrature.bins else None)
        # Several outer nodes would hide the pull.
        rough = self._chooser.with_one_outer_node(quadrature)
        point = self._tilted(self._with_nodes(near, rough))
        if point is None or rough is quadrature:
            return point
        point = self._with_nodes(point, replace(quadrature, tilt=point.quadrature.tilt))
        # But they add to that on any further factors.
        return self._tilted(point) if near.likelihood.rows.is_crossed else point

    def _tilted(self, point: MarginalPoint | None) -> MarginalPoint | None:
        pace = 1.0
        for _ in range(_MOST_TILTS):
            if point is None or point.pull.size < _NO_PULL:
                break
            before = point
            point = self._with_nodes(before, before.quadrature.tilted(pace * before.pull.slopes))
            if point is None:
                break
            if not point.quadrature.sample:
                moved = self._gauge.distance(point.gradient - before.gradient)
                self._sensitivity = moved / pace / math.sqrt(before.pull.size)
            pace *= before.pull.times_needed(before.pull - point.pull)
            if not self._is_off_centre(point) and point.pull.furthest < _EFFECTS_OFF_CENTRE:
                break
        return point
