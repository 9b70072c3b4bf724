"""Category probabilities from yes/no ones, by the generalised Bradley-Terry model.

Each stage says that its first set has probability r among its two sets. The result
minimises the weighted cross-entropy between those and the ratios that it implies
(Hastie and Tibshirani, 1998; Huang, Weng and Lin, 2006).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import special

from logitree.arrays import Floats

# With sets of several categories the best fit can give one no probability at all. This
# much of an observation of each category prevents that; pairs need none.
SMOOTHING = 1e-3
_MOST_STEPS = 300


class Coupling:
    """`code` is stages by categories; `stated` and `weights` are stages by rows."""

    def __init__(self, code: Floats, stated: Floats, weights: Floats) -> None:
        self.code = code
        self.weights = weights.T
        self.stated = stated.T.clip(1e-15, 1 - 1e-15)
        categories = code.shape[1]
        self.pairs = bool((np.abs(code).sum(axis=1) == 2).all())
        # The loss is a signed sum of the logs of these sets' probabilities.
        self.sets = np.vstack(
            [code > 0, code < 0, code != 0, np.eye(categories), np.ones(categories)]
        )
        smoothing = (not self.pairs) * SMOOTHING * np.append(np.ones(categories), -categories)
        first = self.weights * self.stated
        second = self.weights * (1 - self.stated)
        self.counts = np.hstack([first, second, -self.weights, np.tile(smoothing, (len(first), 1))])

    def _loss(self, scores: Floats, counts: Floats) -> Floats:
        loss: Floats = -(
            counts * np.log(special.softmax(scores, axis=1) @ self.sets.T + 1e-300)
        ).sum(axis=1)
        return loss

    def _expand(self, scores: Floats, counts: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The gradient's two sides, the Hessian made invertible, and the sets' shares."""
        p = special.softmax(scores, axis=1) + 1e-150
        shares = self.sets * p[:, None] / (p @ self.sets.T)[..., None]
        gains, losses = (
            np.einsum("ns,nsk->nk", np.maximum(sign * counts, 0), shares) for sign in (1, -1)
        )
        hessian = (shares * counts[..., None]).swapaxes(1, 2) @ shares + (losses - gains)[
            ..., None
        ] * np.eye(p.shape[1])
        # The likeliest category's score is held still, since only differences matter.
        top = np.eye(p.shape[1])[p.argmax(axis=1)]
        return (
            gains,
            losses,
            hessian + (top + 1e-14 * losses)[..., None] * np.eye(p.shape[1]),
            shares,
        )

    @cached_property
    def scores(self) -> Floats:
        """Categories by rows: log-probabilities, up to a constant for each row."""
        # For pairs that agree with one another, this start is already exact.
        scores: Floats = special.logit(self.stated) @ np.linalg.pinv(self.code).T * self.pairs
        active = np.arange(len(scores))
        for _ in range(_MOST_STEPS):
            current = scores[active]
            counts = self.counts[active]
            gains, losses, hessian, _ = self._expand(current, counts)
            # The multiplicative step always helps; Newton's is far quicker where it does.
            safe = np.log(gains / losses)
            newton = np.linalg.solve(hessian, (gains - losses)[..., None])[..., 0]
            newton /= np.maximum(np.abs(newton).max(axis=1, keepdims=True) / 2, 1)
            better = (
                self._loss(current + newton, counts) <= self._loss(current + safe, counts) + 1e-13
            )
            scores[active] = current + np.where(better[:, None], newton, safe)
            active = active[np.abs(safe).max(axis=1) > 1e-11]
            if not len(active):
                break
        return scores.T

    def responses(self) -> Floats:
        """Stages by categories by rows: the scores' derivatives by each stated probability."""
        _, _, hessian, shares = self._expand(self.scores.T, self.counts)
        stages = len(self.code)
        pulls = (shares[:, :stages] - shares[:, stages : 2 * stages]) * self.weights[..., None]
        return np.linalg.solve(hessian, pulls.swapaxes(1, 2)).T
