"""Coefficients that only a heavy-tailed prior holds back, as under separation.

Paths of one length cannot cover both the peak of such a posterior and its far tail, so the
sampler moves the inverse hyperbolic sine of each.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats, Ints
from logitree.estimate.sampling.density import Density
from logitree.linear import positive_definite

# A coefficient is looked at if its variance is this share of its prior's squared scale.
_LEAST_SHARE = 0.05
# Its tail is followed out to these multiples of that scale, while the log density falls by less
# than so much for each unit of their logarithm.
_DISTANCES = (2.0, 4.0, 10.0, 30.0, 100.0, 1000.0)
_STEEPEST_FALL = 9.0
_HEAVY_FROM = 10.0
_CLIMBS = 5
_AT_ONCE = 16


@dataclass(frozen=True)
class Tails:
    """`targets` @ the free parameters are stretched about `centres`, beyond `scales`.

    The other parameters follow along the `ridges`, for which targets @ ridges is the identity.
    """

    targets: Floats
    ridges: Floats
    centres: Floats
    scales: Floats

    def stretch(
        self, free: Floats, total: Floats | None
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        """What to add to `free`; and, from the gradient after that, what to add to the gradient."""
        v = (self.targets @ free - self.centres) / self.scales
        slope = np.cosh(v)
        if total is not None:
            total += np.log(slope).sum(axis=0)

        def back(gradient: Floats) -> Floats:
            along = (slope - 1) * (self.ridges.T @ gradient) + np.tanh(v) / self.scales
            return np.asarray(self.targets.T @ along)

        return self.ridges @ (self.scales * (np.sinh(v) - v)), back


def find_tails(density: Density, mode: Floats, precision: Floats, movable: Bools) -> Tails | None:
    """`precision` is that of the free parameters at the `mode`, of which some are `movable`."""
    prior = density.prior.prior
    has_tails = np.isfinite(prior.df)
    targets = sp.csr_array(density.prior.target).toarray()[has_tails]
    scales = prior.scale[has_tails]
    covariance = np.zeros(precision.shape)
    among = np.ix_(movable, movable)
    if not (len(targets) and movable.any()):
        return None
    covariance[among] = np.linalg.inv(positive_definite(precision[among]))
    chosen = _widest(targets @ covariance @ targets.T / np.outer(scales, scales))
    if not len(chosen):
        return None
    targets = targets[chosen]
    scales = scales[chosen]
    ridges = np.empty((density.free, len(targets)))
    is_heavy = np.empty(len(targets), dtype=bool)
    for start in range(0, len(targets), _AT_ONCE // 2):
        some = np.arange(start, min(start + _AT_ONCE // 2, len(targets)))
        ridges[:, some], is_heavy[some] = _follow(density, mode, covariance, targets, scales, some)
    if not is_heavy.any():
        return None
    targets = targets[is_heavy]
    ridges = ridges[:, is_heavy] @ np.linalg.inv(targets @ ridges[:, is_heavy])
    return Tails(targets, ridges, targets @ mode[: density.free], scales[is_heavy, None])


def _widest(shares: Floats) -> Ints:
    """Those whose variance is large, given the ones that are chosen before them."""
    chosen = []
    while shares.diagonal().max() > _LEAST_SHARE:
        chosen.append(best := int(shares.diagonal().argmax()))
        shares = shares - np.outer(shares[best], shares[best]) / shares[best, best]
    return np.array(chosen, dtype=np.intp)


def _follow(
    density: Density, mode: Floats, covariance: Floats, targets: Floats, scales: Floats, some: Ints
) -> tuple[Floats, Bools]:
    """The ridges of `some` targets, each on the side where it goes further; and which go far."""
    free = slice(density.free)
    both = np.tile(some, 2)
    units = scales[both] * np.repeat([1.0, -1.0], len(some))
    ridges = (covariance @ targets.T)[:, both] / ((targets @ covariance) * targets).sum(1)[both]
    variances = np.einsum("cj,jk,ck->c", targets[both], covariance, targets[both])
    first = ridges.copy()

    def at(moves: Floats) -> tuple[Floats, Floats]:
        x = mode.repeat(moves.shape[1], axis=1)
        x[free] += moves
        total = np.zeros(moves.shape[1])
        gradient = density.gradient(x, total, precise=True)[free]
        return np.nan_to_num(total, nan=-np.inf), np.nan_to_num(gradient)

    peak = at(np.zeros((density.free, 1)))[0]
    reached = np.zeros(len(both))
    is_going = np.ones(len(both), dtype=bool)
    for distance in _DISTANCES:
        moves = ridges * units * distance
        height, gradient = at(moves)
        lengths = np.ones(len(both))
        for _ in range(_CLIMBS):
            # Newton's step at the mode's curvature, with the target held still.
            step = covariance @ gradient - first * variances * (first * gradient).sum(axis=0)
            higher, slope = at(moves + lengths * step)
            is_better = higher > height
            moves = np.where(is_better, moves + lengths * step, moves)
            height = np.where(is_better, higher, height)
            gradient = np.where(is_better, slope, gradient)
            lengths = np.where(is_better, np.minimum(2 * lengths, 1), lengths / 4)
        is_going &= peak - height < _STEEPEST_FALL * np.log(1 + distance)
        if not is_going.any():
            break
        ridges = np.where(is_going, moves / (units * distance), ridges)
        # Of two sides that go equally far, the higher counts.
        reached = np.where(is_going, distance + 1 / (2 + np.abs(peak - height)), reached)
    further = reached.reshape(2, -1).argmax(axis=0) * len(some) + np.arange(len(some))
    return ridges[:, further], reached[further] >= _HEAVY_FROM
