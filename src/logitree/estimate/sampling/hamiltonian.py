"""Hamiltonian Monte Carlo, with all the chains in step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.estimate.sampling.coordinates import Coordinates
from logitree.parallel import check_cancelled

# A path whose energy changes by more than this is tried again, in steps so many times finer.
_ROUGH = 10.0
_FINER = 5
# If it then changes by more than this, the path has diverged.
_DIVERGENT = 1_000.0
_MOST_STEPS = 128
# While tuning, paths are shortened if a smaller share of them end where the density is positive.
_FEWEST_INSIDE = 0.3


@dataclass(frozen=True)
class Metric:
    """A map from whitened moves: a `dense` matrix for the first few, then a `diagonal` column."""

    dense: Floats
    diagonal: Floats

    def times(self, values: Floats, *, transposed: bool = False) -> Floats:
        dense = self.dense.T if transposed else self.dense
        if not len(self.diagonal):
            return dense @ values
        return np.concatenate([dense @ values[: len(dense)], self.diagonal * values[len(dense) :]])


class State(NamedTuple):
    """The chains' coordinates, their parameters, and the log posterior with its gradient."""

    w: Floats
    x: Floats
    height: Floats
    gradient: Floats

    @classmethod
    def at(cls, target: Coordinates, w: Floats) -> State:
        height = np.zeros(w.shape[1])
        x, gradient = target.at(w, height)
        return cls(w, x, height, gradient)

    def take(self, chains: Bools) -> State:
        return State(*(part[..., chains] for part in self))

    def where(self, chains: Bools, other: State) -> State:
        """With these chains moved to the `other` state."""
        return State(*(np.where(chains, new, old) for new, old in zip(other, self, strict=True)))


class Chains:
    """Each path is about `length` long, in whitened units, in steps of about `step`.

    `diverged` holds the parameters from which each divergent path set out.
    """

    def __init__(
        self, target: Coordinates, metric: Metric, state: State, rng: np.random.Generator
    ) -> None:
        self.target = target
        self.metric = metric
        self.state = state
        self.rng = rng
        self.step = min(1.0, 1.3 * target.size**-0.25)
        self.length = np.pi / 2
        self.diverged = list[Floats]()
        self.steps_taken = 0

    def _path(
        self, start: State, momentum: Floats, steps: Floats, count: int
    ) -> tuple[State, Floats, Floats]:
        """The leapfrog path's end, its momentum there, and the energy that it has gained."""
        metric = self.metric
        self.steps_taken += count
        w = start.w
        moving = momentum + steps / 2 * metric.times(start.gradient, transposed=True)
        for _ in range(count - 1):
            check_cancelled()
            w = w + metric.times(steps * moving)
            moving += steps * metric.times(self.target.at(w)[1], transposed=True)
        w = w + metric.times(steps * moving)
        is_lost = ~np.isfinite(w.sum(axis=0))
        end = State.at(self.target, np.where(is_lost, start.w, w) if is_lost.any() else w)
        moving += steps / 2 * metric.times(end.gradient, transposed=True)
        gain = start.height - end.height + (moving * moving - momentum * momentum).sum(axis=0) / 2
        return end, moving, np.where(is_lost | ~np.isfinite(gain), np.inf, gain)

    def _launch(self) -> tuple[Floats, Floats, int]:
        """Momenta, each chain's step, and the number of steps. Jitter keeps paths from cycling."""
        rng = self.rng
        shape = self.state.w.shape
        count = min(self.length / self.step, _MOST_STEPS) * rng.uniform(0.7, 1.3) + rng.random()
        steps = rng.uniform(0.8 * self.step, 1.2 * self.step, len(self.state.height))
        return rng.standard_normal(shape), steps, max(int(count), 1)

    def warm(self) -> float:
        """Move once while tuning, and return the mean chance of acceptance."""
        end, _, gain = self._path(self.state, *self._launch())
        self.state = self.state.where(gain < self.rng.standard_exponential(len(gain)), end)
        # A path that leaves the posterior's support says nothing against the size of its steps.
        counted = np.isfinite(gain) | (not self.target.density.is_bounded)
        if counted.mean() < _FEWEST_INSIDE:
            self.length = max(0.8 * self.length, self.step)
        return float(np.exp(-np.maximum(gain[counted], 0)).mean()) if counted.any() else 0.0

    def move(self) -> None:
        """Move once, leaving the posterior as it is."""
        start = self.state
        momentum, steps, count = self._launch()
        allowed = self.rng.standard_exponential(len(steps))
        end, _, gain = self._path(start, momentum, steps, count)
        is_rough = self._is_rough(gain)
        self.state = start.where((gain < allowed) & ~is_rough, end)
        if not is_rough.any():
            return
        # Delayed rejection (Modi, Barnett and Carpenter, 2024) reaches the necks of funnels. For
        # the move to be reversible, the coarse path back from its end must be rough as well.
        start = start.take(is_rough)
        steps = steps[is_rough]
        end, moving, gain = self._path(start, momentum[:, is_rough], steps / _FINER, count * _FINER)
        self.diverged += list(start.x[:, self._is_rough(gain, _DIVERGENT)].T)
        is_accepted = gain < allowed[is_rough]
        if is_accepted.any():
            is_accepted &= self._is_rough(self._path(end, -moving, steps, count)[2])
            for whole, part in zip(self.state, start.where(is_accepted, end), strict=True):
                whole[..., is_rough] = part

    def _is_rough(self, gain: Floats, limit: float = _ROUGH) -> Bools:
        is_outside = np.isinf(gain) & self.target.density.is_bounded
        return np.asarray((np.abs(gain) > limit) & ~is_outside)
