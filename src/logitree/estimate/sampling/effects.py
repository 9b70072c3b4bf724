"""Normal effects, each centred as far as its own data determine it.

A group's effects are R @ u, with u standard normal. If its log-likelihood were
pull @ effects - effects @ information @ effects / 2, then given R the posterior of u would be
normal. The sampler moves the standard scores of u in that normal, which hardly depend on R
whether the group has much data or none. It is only a change of variables, so nothing is
approximated.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.estimate.groups.nested import inverse_factors

# Many effects are faster in single precision, which serves within a path unless some group has
# so much information that its terms would cancel.
_SINGLE_PRECISION_FROM = 200
_MOST_IN_SINGLE_PRECISION = 1e3


@dataclass(frozen=True)
class Effects:
    """One set of effects, which lie at `at` in the vector, group by group within each effect.

    Attributes:
        scores: The place of their coordinates.
        entries: The places of R's free entries.
        root_basis: R is this times those entries.
        information: Effects by groups by effects.
        pull: Effects by groups by one.
        coupling: How far the pull falls with each element of the vector that is placed earlier.
    """

    at: Ints | slice
    scores: Ints | slice
    entries: Ints
    root_basis: Floats
    information: Floats
    pull: Floats
    coupling: Any

    @cached_property
    def _transposed(self) -> Any:
        return self.coupling.T

    @cached_property
    def _lower_half(self) -> Floats:
        width = self.root_basis.shape[1]
        return (np.tri(width) - np.eye(width) / 2)[..., None, None].astype(np.float32)

    def _whitening(self, root: Floats) -> tuple[Floats, Floats]:
        """Information @ R; and the inverse of the Cholesky factor of the precision of u."""
        weighted = self.information.astype(root.dtype, copy=False)[:, None] @ root.swapaxes(0, 1)
        precision = np.einsum("eac,ebgc->abgc", root, weighted)
        return weighted, inverse_factors(precision).swapaxes(0, 1)

    def covariance(self, x: Floats) -> Floats:
        """Effects by effects by groups, in that normal, at one column `x`."""
        root = self.root_basis @ x[self.entries]
        spread = np.einsum("ebc,abgc->eag", root, self._whitening(root)[1])
        return np.asarray(np.einsum("eag,fag->efg", spread, spread))

    @cached_property
    def _steering_type(self) -> type:
        is_safe = self.information.max() < _MOST_IN_SINGLE_PRECISION
        return np.float32 if is_safe and self.pull.size >= _SINGLE_PRECISION_FROM else np.float64

    def place(self, w: Floats, x: Floats, total: Floats | None) -> Callable[[Floats, Floats], None]:
        """Write the effects into `x`, from the coordinates `w`. With no `total`, they are rounded.

        What it returns takes the gradients by `x` and by `w`, and moves the effects' part of the
        first to whatever they were made from.
        """
        chains = w.shape[1]
        dtype = self._steering_type if total is None else np.float64
        root: Any = (self.root_basis @ x[self.entries]).astype(dtype, copy=False)
        shape = (len(root), -1, chains)
        pull: Any = self.pull - (self.coupling @ x[: self.coupling.shape[1]]).reshape(shape)
        pull = pull.astype(dtype, copy=False)
        weighted, inverse = self._whitening(root)
        mean = np.einsum("abgc,bgc->agc", inverse, np.einsum("eac,egc->agc", root, pull))
        white = np.add(mean, w[self.scores].reshape(mean.shape), dtype=dtype)
        u = np.einsum("abgc,agc->bgc", inverse, white)
        x[self.at] = np.einsum("eac,agc->egc", root, u).reshape(-1, chains)
        if total is not None:
            total += np.log(np.einsum("aagc->agc", inverse)).sum(axis=(0, 1))
            total -= np.einsum("agc,agc->c", u, u) / 2

        def back(by_x: Floats, by_w: Floats) -> None:
            by_effect: Any = by_x[self.at].reshape(shape).astype(dtype, copy=False)
            by_u = np.einsum("eac,egc->agc", root, by_effect) - u
            by_white = np.einsum("abgc,bgc->agc", inverse, by_u)
            by_w[self.scores] = by_white.reshape(-1, chains)
            by_target = np.einsum("abgc,agc->bgc", inverse, by_white)
            # The derivative of a Cholesky factor, as in Murray (2016).
            inner = white[:, None] * by_white + by_white[:, None] * mean
            np.einsum("aagc->agc", inner)[...] += 1
            inner *= self._lower_half
            inner = np.einsum("abgc,bdgc->adgc", inner, inverse)
            falls = np.einsum("abgc,adgc->bdgc", inverse, inner)
            by_root = np.einsum("egc,agc->eac", by_effect, u)
            by_root += np.einsum("egc,agc->eac", pull, by_target)
            by_root -= np.einsum("ebgc,bagc->eac", weighted, falls + falls.swapaxes(0, 1))
            by_x[self.entries] += np.einsum("eak,eac->kc", self.root_basis, by_root)
            by_pull = np.einsum("eac,agc->egc", root, by_target).reshape(-1, chains)
            by_x[: self.coupling.shape[1]] -= self._transposed @ by_pull

        return back
