"""The multinomial logit, as a stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.model.stages.base import CategoryStage, Expansion, Margin, Role
from logitree.spec.labels import Label


@dataclass(frozen=True, kw_only=True)
class SoftmaxStage(CategoryStage):
    """A predictor for each branch's log-odds against the first. `y` counts branches from zero."""

    kind = "softmax"
    r_twin = "multinom"
    flat_advice = "Use prior=lt.Prior(), or lt.nested: their estimates are always finite."
    survives_separation = True
    takes_partial_offers = True

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple("linear" for _ in self.branches[1:])

    def predictor_names(self, categories: Sequence[Label]) -> list[str]:
        return self.branch_names(categories)[1:]

    @staticmethod
    def _normalised(eta: Floats, offered: Bools | None = None) -> tuple[Floats, Floats]:
        """The branches' log-probabilities, and their probabilities."""
        logs = np.concatenate([np.zeros_like(eta[:1]), eta])
        if offered is not None:
            logs[~offered] = -np.inf
        logs -= logs.max(axis=0)
        odds = np.exp(logs)
        total = odds.sum(axis=0)
        logs -= np.log(total)
        odds /= total
        return logs, odds

    def log_branches(self, eta: Floats) -> Floats:
        return self._normalised(eta)[0]

    def log_slopes(self, eta: Floats) -> Floats:
        chosen = np.eye(len(eta) + 1)[:, 1:].reshape(len(eta) + 1, len(eta), *[1] * (eta.ndim - 1))
        return chosen - self._normalised(eta)[1][1:]

    def expand(self, eta: Floats, y: Floats, offered: Bools | None = None) -> Expansion:
        logs, probabilities = self._normalised(eta, offered)
        p = probabilities[1:]
        information = {(k, k): p[k] * (1 - p[k]) for k in range(len(p))}
        minus_p = -p
        information |= {(j, k): minus_p[j] * p[k] for j, k in combinations(range(len(p)), 2)}
        chosen = y == np.arange(1, len(logs))[:, None]
        return Expansion(logs[y.astype(np.intp), np.arange(len(y))], chosen - p, information)

    def start(self, y: Floats, weights: Floats) -> Sequence[float]:
        totals = np.bincount(y.astype(np.intp), weights)
        return list(np.log(totals[1:] / totals[0]))

    def margins(self, y: Floats, offered: Bools | None = None) -> Iterator[Margin]:
        unit = np.eye(len(self.branches))[:, 1:]
        for chosen, other in permutations(range(len(unit)), 2):
            rows = y == chosen
            yield (
                rows if offered is None else rows & offered[other],
                list(unit[chosen] - unit[other]),
            )

    def r_lacks(self, *, flat: bool) -> str | None:
        return None if flat else "these priors for a multinomial logit"

    def describe(self, categories: Sequence[Label]) -> str:
        return f"Log-odds of each category against {self.branch_names(categories)[0]}"
