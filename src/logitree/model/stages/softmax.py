"""The multinomial logit, as a stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.model.stages.base import CategoryStage, Margin, Role
from logitree.model.stages.row_terms import Mean, Pairs, RowTerms, as_they_are
from logitree.spec.labels import Label
from logitree.spec.link import Logit


@dataclass(frozen=True, kw_only=True)
class SoftmaxStage(CategoryStage):
    """A predictor for each branch's log-odds against the first. `y` counts branches from zero."""

    link = Logit()
    kind = "softmax"
    r_twin = "multinom"
    flat_advice = "Use prior=lt.Prior(), or lt.nested: their estimates are always finite."
    prior_advice = ", or use prior=lt.Prior()."
    takes_partial_offers = True

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple("linear" for _ in self.branches[1:])

    def predictor_names(self, categories: Sequence[Label]) -> list[str]:
        return self.branch_names(categories)[1:]

    @property
    def moved(self) -> int:
        return len(self.branches) - 1

    def log_branches(self, eta: Floats) -> Floats:
        return _normalised(eta)[0]

    def log_slopes(self, eta: Floats) -> Floats:
        return self.share_slopes(eta, _normalised(eta)[1])

    def share_slopes(self, eta: Floats, shares: Floats) -> Floats:
        chosen = np.eye(len(eta) + 1)[:, 1:].reshape(len(eta) + 1, len(eta), *[1] * (eta.ndim - 1))
        return chosen - shares[1:]

    def row_terms(
        self, eta: Floats, y: Floats, offered: Bools | None = None, shift: Floats | None = None
    ) -> RowTerms:
        return _SoftmaxTerms(eta if shift is None else eta + shift, y, offered)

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

    @property
    def survives_separation(self) -> bool:
        return True

    def r_lacks(self, *, flat: bool) -> str | None:
        return None if flat else "these priors for a multinomial logit"

    def describe(self, categories: Sequence[Label]) -> str:
        return f"Log-odds of each category against {self.branch_names(categories)[0]}"


def _normalised(eta: Floats, offered: Bools | None = None) -> tuple[Floats, Floats]:
    """The branches' log-probabilities, and their probabilities."""
    logs = np.concatenate([np.zeros_like(eta[:1]), eta])
    if offered is not None:
        np.copyto(logs, -np.inf, where=~offered)
    logs -= logs.max(axis=0)
    odds = np.exp(logs)
    total = odds.sum(axis=0)
    logs -= np.log(total)
    odds /= total
    return logs, odds


class _SoftmaxTerms(RowTerms):
    def __init__(self, eta: Floats, y: Floats, offered: Bools | None) -> None:
        logs, probabilities = _normalised(eta, offered)
        self._p = probabilities[1:]
        self.log_likelihood = logs[y.ravel().astype(np.intp), np.arange(len(y))]
        self.score = np.equal.outer(np.arange(1, len(logs)), y) - self._p

    def information(self, mean: Mean = as_they_are) -> Pairs:
        p = self._p
        pairs = {(k, k): mean(p[k] * (1 - p[k])) for k in range(len(p))}
        minus_p = -p
        return pairs | {(j, k): mean(minus_p[j] * p[k]) for j, k in combinations(range(len(p)), 2)}

    def curvature(self) -> Floats:
        p = self._p
        curvature = -p[:, None] * p
        curvature[np.diag_indices(len(p))] += p
        return curvature

    def times_information(self, shift: Floats) -> Floats:
        return np.asarray(self._p * (shift - (self._p * shift).sum(axis=0)))

    def steepening(self, covariance: Floats) -> Floats:
        by_share = covariance.diagonal().T - 2 * np.einsum("abn,bn->an", covariance, self._p)
        return self.times_information(by_share)
