"""Values beyond a measurement's observed range, which only an analysis can call for.

If a number is often missing where it is extreme, no donor is extreme enough, and the
coefficient of its square or of its product with another comes out too large.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from logitree.arrays import Floats

# Each tail goes on for this many steps of this size, in normal scores.
_STEPS = 10
STEP = 0.2
# It keeps the slope that this share of the observed values have.
_TAIL_SHARE = 0.1
_FEWEST_VALUES = 30


def normal_scores(ranked: Floats) -> Floats:
    """For sorted values, the normal quantiles of their ranks. On this scale nothing is skewed."""
    below = np.searchsorted(ranked, ranked, "left")
    through = np.searchsorted(ranked, ranked, "right")
    return np.asarray(ndtri((below + through) / (2 * len(ranked))))


@dataclass(frozen=True)
class Tails:
    """Some `values` that were not seen, and their normal `scores`."""

    values: Floats = field(default_factory=lambda: np.empty(0))
    scores: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, observed: Floats) -> Tails:
        """None for whole numbers, none past an end at which values pile up, and none past zero."""
        ranked = np.sort(observed)
        distinct = len(np.unique(ranked))
        if distinct < _FEWEST_VALUES or not (ranked % 1).any():
            return cls()
        scores = normal_scores(ranked)
        inner = int(_TAIL_SHARE * len(ranked))
        # Four digits of the spread are plenty, and look less invented than sixteen.
        digits = 3 - int(np.floor(np.log10(np.ptp(ranked) / np.ptp(scores))))
        found = [np.empty((2, 0))]
        for end, inside, outwards in ((0, inner, -1), (-1, -1 - inner, 1)):
            if np.count_nonzero(ranked == ranked[end]) > 1 or not ranked[end]:
                continue
            steps = outwards * STEP * np.arange(1, _STEPS + 1)
            stretch = steps / (scores[end] - scores[inside])
            if outwards * ranked[end] < 0:
                values = ranked[end] * (ranked[end] / ranked[inside]) ** stretch
            else:
                values = ranked[end] + (ranked[end] - ranked[inside]) * stretch
            values = values.round(digits)
            is_new = (outwards * (values - ranked[end]) > 0) & (values != 0)
            found.append(np.stack([values, scores[end] + steps])[:, is_new])
        return cls(*np.concatenate(found, axis=1))
