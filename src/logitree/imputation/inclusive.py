"""One more predictor for each stage, with which a tree can equal the multinomial logit.

Under that model, a stage's log-odds are linear but for the log of each branch's summed odds.
Without this term imputations depend on the order of the tree, and bias later estimates. Its
coefficient is estimated: zero gives the plain tree, and one the multinomial logit.
"""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats
from logitree.spec.link import Logit

INCLUSIVE = "(inclusive value)"


class InclusiveValues:
    """For each run of leaves that is a stage, the log of their summed odds against the last.

    A `split` is a stage's first leaf, its second branch's first, and its end.
    """

    def __init__(self) -> None:
        self._by_leaves: dict[tuple[int, ...], Floats] = {}

    def add(self, split: tuple[int, int, int], eta: Floats) -> None:
        _, log_second = Logit().log_tails(eta)
        self._by_leaves[split[::2]] = self._by_leaves.get(split[1:], 0.0) - log_second

    def appended(self, x: Floats, split: tuple[int, int, int]) -> Floats:
        """The design columns `x` and, unless it would be constant, this stage's own."""
        if len(x) == 1 or split[2] - split[0] == 2:
            return x
        first, second = (self._by_leaves.get(leaves, 0.0) for leaves in (split[:2], split[1:]))
        return np.vstack([x, first - second])
