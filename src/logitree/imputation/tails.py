"""Smooth tails for a measurement, which only an analysis can call for.

If a number is often missing where it is extreme, its donors there are too few and stop too
soon. The coefficient of its square is then biased, and varies more than its error says. So
beyond its last few observed values it gets a grid of values instead, with a normal tail's chances.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from logitree.arrays import Bools, Floats

# A tail takes the place of this many observed values.
_SPARSE = 10
_FEWEST_VALUES = 50
# Its grid has this many steps of this size, in normal scores.
_STEPS = 16
_STEP = 0.2
# Its slope is that of this share of the values, or of this many if they are fewer.
_SHARE = 0.25
_MOST_VALUES = 200


def normal_scores(ranked: Floats) -> Floats:
    """For sorted values, the normal quantiles of their ranks. On this scale nothing is skewed."""
    below = np.searchsorted(ranked, ranked, "left")
    through = np.searchsorted(ranked, ranked, "right")
    return np.asarray(ndtri((below + through) / (2 * len(ranked))))


@dataclass(frozen=True)
class Tail:
    """One end of a measurement: the upper one if `sign` is 1, and the lower if it is -1.

    Attributes:
        in_logs: Whether it is the logarithms that have a normal tail.
        edges: Of its grid's cells, on that scale and growing outwards.
        values: The cells' middles, and
        scores: their normal scores among the observed values.
    """

    sign: int
    in_logs: bool
    edges: Floats
    values: Floats
    scores: Floats

    def covers(self, values: Floats) -> Bools:
        distances = _outwards(values, self.sign, in_logs=self.in_logs)
        return np.asarray((distances > self.edges[0]) & (distances < self.edges[-1]))

    def chances(self, completed: Floats, weights: Floats) -> Floats:
        """Of each of its values, judged by a completed column whose rows have these weights."""
        distances = _outwards(completed, self.sign, in_logs=self.in_logs)
        start = -ndtri(weights[distances > self.edges[0]].sum())
        beyond = ndtr(-start - (self.edges - self.edges[0]) / _slope(distances, weights))
        return np.asarray(-np.diff(beyond))


def _outwards(values: Floats, sign: int, *, in_logs: bool) -> Floats:
    """Values on the scale on which the tail is normal, and growing towards it."""
    return sign * (np.log(values) if in_logs else values)


def _slope(distances: Floats, weights: Floats) -> float:
    """How far the outer values move for each unit of normal score. The weights add up to one."""
    count = min(int(_SHARE * len(distances)), _MOST_VALUES)
    outer = np.argsort(-distances)[:count]
    shares = weights[outer]
    scores = -ndtri(shares.cumsum() - shares / 2)
    return float(
        shares @ (distances[outer] - distances[outer[-1]]) / (shares @ (scores - scores[-1]))
    )


def find_tails(observed: Floats) -> list[Tail]:
    """None for whole numbers, none at an end where values pile up, and none that crosses zero."""
    ranked = np.sort(observed)
    if len(np.unique(ranked)) < _FEWEST_VALUES or not (ranked % 1).any():
        return []
    scores = normal_scores(ranked)
    in_logs = bool(ranked[0] > 0) and (
        np.corrcoef(np.log(ranked), scores)[0, 1] > np.corrcoef(ranked, scores)[0, 1]
    )
    tails = []
    for sign in (-1, 1):
        towards = ranked[::sign]
        if towards[-1] in (towards[-2], 0):
            continue
        distances = _outwards(towards, sign, in_logs=in_logs)
        slope = _slope(distances, np.full(len(ranked), 1 / len(ranked)))
        steps = _STEP * np.arange(_STEPS + 1)
        edges = distances[-_SPARSE - 1] + slope * steps
        middles = sign * (edges[:-1] + edges[1:]) / 2
        # Three digits of a step are plenty, and look less invented than sixteen.
        values = np.exp(middles) if in_logs else middles
        least = np.abs(np.diff(values)).min()
        if not (np.isfinite(values).all() and least > 0):
            continue
        values = values.round(2 - int(np.floor(np.log10(least))))
        is_one_sided = ranked[0] * ranked[-1] >= 0
        kept = np.count_nonzero(values * (ranked[0] + ranked[-1]) > 0) if is_one_sided else _STEPS
        if kept:
            start = scores[::sign][-_SPARSE - 1]
            their_scores = start + sign * (steps[:kept] + _STEP / 2)
            tails.append(Tail(sign, in_logs, edges[: kept + 1], values[:kept], their_scores))
    return tails
