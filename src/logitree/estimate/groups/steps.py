"""The curvature to step by, for a likelihood whose true curvature is dear."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from logitree.arrays import Floats, Ints

_REMEMBERED = 10
# In squared standard errors: in all, and for each parameter.
_SHORT_STEP = 2.0
_SHORT_FOR_EACH = 0.5
# Over a step this short, the curvature all but stays the same.
_TINY_STEP = 0.05
# As a share of a scale, near whose zero the prior's curvature changes fast.
_LARGE_CHANGE = 0.5
# After so many steps, the true curvature is worth having every few.
_MANY_STEPS = 25
_FEW_STEPS = 4


class Steps:
    """At first a rough curvature, corrected by the latest steps; later, now and then, the true one.

    Priors revise themselves by the curvature, so it must come to rest before the steps do.
    """

    def __init__(self, positive: Ints) -> None:
        self.positive = positive
        self.count = 0
        self.latest_information: Floats | None = None
        self._rough: Floats | None = None
        # Where a tiny step has just led from the `latest_information`.
        self._nearby: Floats | None = None
        self._latest = list[tuple[Floats, Floats]]()
        # The true curvature, where it was found, and when.
        self._observed: tuple[Floats, Floats, int] | None = None

    def record(self, params: Floats, step: Floats, fall: Floats) -> float:
        """Takes a step to `params`, and the gradient's fall. Returns its length, squared."""
        length = float(step @ fall)
        self.count += 1
        # Only every other step, so that the priors still come to rest at the true curvature.
        self._nearby = params if abs(length) < _TINY_STEP and self._nearby is None else None
        if (
            abs(length) > max(_SHORT_STEP, _SHORT_FOR_EACH * len(step))
            or self.count % _REMEMBERED == 0
        ):
            self._rough = None
        if self._is_large(step, params):
            self._rough = None
            self._latest = []
        elif length > 1e-7 and self.count > 1:
            self._latest = [*self._latest[1 - _REMEMBERED :], (step, fall)]
        return abs(length)

    @property
    def are_many(self) -> bool:
        return self.count >= _MANY_STEPS

    def still_good(self, params: Floats) -> Floats | None:
        """The `latest_information`, if it will also do at `params`."""
        return self.latest_information if params is self._nearby else None

    def forget_nearby(self) -> None:
        """For when the likelihood itself has changed."""
        self._nearby = None

    def _is_large(self, step: Floats, params: Floats) -> bool:
        return bool((np.abs(step[self.positive]) > _LARGE_CHANGE * params[self.positive]).any())

    def information(
        self, params: Floats, rough: Callable[[], Floats], observed: Callable[[], Floats]
    ) -> Floats:
        if self.are_many:
            if self._is_outdated(params):
                self._observed = observed(), params, self.count
            assert self._observed is not None
            return self._observed[0]
        if self._rough is None:
            self._rough = rough()
        information = self._rough
        # Broyden, Fletcher, Goldfarb and Shanno's updates.
        for step, fall in self._latest:
            expected = information @ step
            if (length := step @ expected) > 0:
                information = information + np.outer(fall, fall / (step @ fall))
                information -= np.outer(expected, expected / length)
        return information

    def _is_outdated(self, params: Floats) -> bool:
        if self._observed is None:
            return True
        information, origin, count = self._observed
        # With no prior, a scale near zero leaves a curved valley, which is flat but soon left.
        if not len(self.positive):
            return self.count > count
        drift = params - origin
        has_moved = bool(drift @ information @ drift > _SHORT_STEP / 100)
        return self._is_large(drift, params) or (has_moved and self.count >= count + _FEW_STEPS)
