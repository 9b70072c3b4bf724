"""Category probabilities from yes/no ones, by the generalised Bradley-Terry model.

Each stage says that its first set has probability r among its two sets. The result
minimises the weighted cross-entropy between those and the ratios that it implies
(Hastie and Tibshirani, 1998; Huang, Weng and Lin, 2006).
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy import special

from logitree.arrays import Floats
from logitree.parallel import check_cancelled

# With sets of several categories the best fit can give one no probability at all. This
# much of an observation of each category prevents that; pairs need none.
SMOOTHING = 1e-3
_MOST_STEPS = 300
_MOST_HALVINGS = 6
_TOLERANCE = 1e-11
# Averages over nodes are far rougher than this.
_NODE_TOLERANCE = 1e-5
_MOST_CHORD_STEPS = 20
# The nodes that step together have arrays that fit in the cache.
_NODE_VALUES = 40_000
# The rows that are coupled together have arrays of about this many values.
_BLOCK_VALUES = 1_000_000


class Code:
    """A code's `matrix`, stages by categories, as the sets of categories that its loss is of.

    The loss is a signed sum of the logs of those sets' probabilities. The sets are the stages'
    first branches, their second, both together, each category, and all the categories.
    """

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        categories = matrix.shape[1]
        self.pairs = bool((np.abs(matrix).sum(axis=1) == 2).all())
        sets = [matrix > 0, matrix < 0, matrix != 0, np.eye(categories), np.ones(categories)]
        self.sets = np.vstack(sets)
        self.is_everything = self.sets.all(axis=1)
        self.smoothing = (not self.pairs) * SMOOTHING * np.append(np.ones(categories), -categories)

    @cached_property
    def inverse(self) -> Floats:
        """From stages' log-odds to the scores that best give them, if the stages are pairs."""
        return np.asarray(np.linalg.pinv(self.matrix).T)

    @cached_property
    def _products(self) -> sp.csr_array:
        """Pairs of categories by sets: whether both are in the set."""
        sets = sp.csr_array(self.sets)
        ones = np.ones((1, sets.shape[1]))
        return sp.csr_array(sp.kron(sets, ones, "csr").multiply(sp.kron(ones, sets, "csr")).T)

    def overlaps(self, values: Floats) -> Floats:
        """Rows by categories by categories: the sum of `values` over the sets that hold both."""
        if not self.pairs:
            return np.asarray((self.sets.T * values[:, None]) @ self.sets)
        count = self.sets.shape[1]
        return np.asarray((self._products @ values.T).T.reshape(-1, count, count))

    @property
    def cost(self) -> int:
        """About how many values coupling holds for each row."""
        sets, categories = self.sets.shape
        return int(sets + categories**2 if self.pairs else sets * categories)


class _Point:
    """Rows' `scores`, with the two sides of the loss's gradient there."""

    def __init__(self, code: Code, scores: Floats, counts: Floats) -> None:
        self.code = code
        self.counts = counts
        self.p = _probabilities(scores)
        self.totals = self.p @ code.sets.T
        rates = counts / self.totals
        self.gains = self.p * (np.maximum(rates, 0) @ code.sets)
        self.losses = self.p * (np.maximum(-rates, 0) @ code.sets)

    def _curvature(self, counts: Floats, diagonal: Floats) -> Floats:
        hessian = self.code.overlaps(counts / self.totals**2) * self.p[:, None] * self.p[..., None]
        np.einsum("nkk->nk", hessian)[...] += diagonal + 1e-14 * self.losses
        return np.asarray(hessian)

    def hessian(self) -> Floats:
        """By the scores. The likeliest category's is held still, since only differences matter."""
        is_top = np.arange(self.p.shape[1]) == self.p.argmax(axis=1)[:, None]
        return self._curvature(self.counts, self.losses - self.gains + is_top)

    def newton(self) -> Floats:
        """A step for the scores, in whichever terms the loss is convex or nearest to it."""
        descent = (self.gains - self.losses)[..., None]
        if self.code.pairs:
            step: Floats = np.linalg.solve(self.hessian(), descent)[..., 0]
            return np.asarray(step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1))
        # By the probabilities themselves, with the smoothing as an interior-point method's barrier.
        counts = self.counts * ~self.code.is_everything
        curvature = self._curvature(counts, np.maximum(self.losses - self.gains, 0))
        changes: Floats = np.linalg.solve(curvature, descent)[..., 0].clip(-0.95, 20)
        return np.log1p(changes)


def _probabilities(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True) + 1e-150)


class Coupling:
    """`stated` and `weights` are stages by rows."""

    def __init__(self, code: Code, stated: Floats, weights: Floats) -> None:
        self.code = code
        self.weights = weights.T
        self.stated = stated.T.clip(1e-15, 1 - 1e-15)

    def _counts(self, rows: Any) -> Floats:
        weights = self.weights[rows]
        stated = self.stated[rows]
        smoothing = np.tile(self.code.smoothing, (len(stated), 1))
        return np.hstack([weights * stated, weights * (1 - stated), -weights, smoothing])

    def _loss(self, scores: Floats, counts: Floats) -> Floats:
        return np.asarray(-np.vecdot(counts, np.log(_probabilities(scores) @ self.code.sets.T)))

    @cached_property
    def scores(self) -> Floats:
        """Categories by rows: log-probabilities, up to a constant for each row."""
        scores = np.zeros((len(self.stated), self.code.matrix.shape[1]))
        if self.code.pairs:
            # For pairs that agree with one another, this start is already exact.
            scores += np.log(self.stated / (1 - self.stated)) @ self.code.inverse
        size = max(_BLOCK_VALUES // self.code.cost, 1)
        for start in range(0, len(scores), size):
            rows = slice(start, start + size)
            self._improve(scores[rows], self._counts(rows))
        return scores.T

    def _improve(self, scores: Floats, counts: Floats) -> None:
        active = np.arange(len(scores))
        for _ in range(_MOST_STEPS):
            check_cancelled()
            current = scores[active]
            point = _Point(self.code, current, counts[active])
            # The multiplicative step always helps; Newton's is far quicker where it does.
            steps = np.log(point.gains / point.losses)
            is_moving = np.abs(steps).max(axis=1) > _TOLERANCE
            to_beat = self._loss(current + steps, point.counts)
            to_beat += 1e-13 + 1e-14 * np.abs(to_beat)
            newton = point.newton()
            trying = np.arange(len(active))
            for _ in range(_MOST_HALVINGS):
                loss = self._loss(current[trying] + newton[trying], point.counts[trying])
                is_better = loss <= to_beat[trying]
                steps[trying[is_better]] = newton[trying[is_better]]
                if not len(trying := trying[~is_better]):
                    break
                newton[trying] = np.log1p(np.expm1(newton[trying]) / 2)
            scores[active] = current + steps
            if not len(active := active[is_moving]):
                break

    def responses(self) -> Floats:
        """Stages by categories by rows: the scores' derivatives by each stated probability."""
        point = _Point(self.code, self.scores.T, self._counts(slice(None)))
        stages = len(self.code.matrix)
        first, second = (
            self.code.sets[span].T * (self.weights / point.totals[:, span])[:, None]
            for span in (slice(stages), slice(stages, 2 * stages))
        )
        return np.linalg.solve(point.hessian(), (first - second) * point.p[..., None]).T


class _NodeSteps:
    """Steps for one row of pairs, at nodes that are near enough to share the `centre`'s Hessian."""

    def __init__(self, code: Code, centre: Floats, weights: Floats) -> None:
        self.matrix = code.matrix
        self.pulls = code.matrix.T * weights
        self.holds = np.abs(self.pulls)
        shares = special.expit(code.matrix @ centre)
        bends = self.pulls * (shares * (1 - shares)).T
        hessian = bends @ code.matrix
        self.diagonal = hessian.diagonal()[:, None]
        # Only differences of scores matter, so their weighted mean is held still.
        self.inverse = np.linalg.inv(hessian + self.diagonal * self.diagonal.T / hessian.trace())
        # For log-odds that agree with one another, this start is already exact.
        self.from_log_odds = self.inverse @ bends

    def settle(self, stated: Floats) -> Floats:
        """Categories by nodes, with NaN for any node that does not settle."""
        scores = self.from_log_odds @ np.log(stated / (1 - stated))
        targets = self.pulls @ stated
        active = np.arange(stated.shape[1])
        for _ in range(_MOST_CHORD_STEPS):
            shares = np.exp(self.matrix @ -scores[:, active])
            shares += 1
            np.reciprocal(shares, out=shares)
            descent = targets[:, active] - self.pulls @ shares
            shares -= shares * shares
            # Rescaling the Hessian to each node's own diagonal halves the number of steps.
            stretch = np.sqrt(self.diagonal / (self.holds @ shares))
            steps = stretch * (self.inverse @ (stretch * descent))
            scores[:, active] += steps
            if not len(active := active[~(np.abs(steps).max(axis=0) < _NODE_TOLERANCE)]):
                break
        scores[:, active] = np.nan
        return np.asarray(scores)


def scores_at_nodes(code: Code, stated: Floats, weights: Floats) -> Floats:
    """Categories by nodes, for one row of pairs whose `stated` probabilities are stages by nodes.

    Any node that a shared Hessian does not settle gets its own.
    """
    centre = Coupling(code, stated.mean(axis=1, keepdims=True), weights[:, None]).scores
    scores = np.full((len(centre), stated.shape[1]), np.nan)
    size = max(_NODE_VALUES // len(stated), 16)
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        steps = _NodeSteps(code, centre, weights)
        for start in range(0, stated.shape[1], size):
            scores[:, start : start + size] = steps.settle(stated[:, start : start + size])
    if len(left := np.flatnonzero(np.isnan(scores[0]))):
        each = np.broadcast_to(weights[:, None], (len(weights), len(left)))
        scores[:, left] = Coupling(code, stated[:, left], each).scores
    return scores
