"""An ordered stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.model.stages.base import CategoryStage, Expansion, Margin, Role
from logitree.spec.labels import Label
from logitree.spec.link import ProbabilityLink

# Stands for the bound beyond the first or last cutpoint, where no link has any density left.
_FAR = 1e100


@dataclass(frozen=True, kw_only=True)
class CumulativeStage(CategoryStage):
    """P(branch <= k) = F(cutpoint k - score), as in `MASS::polr`.

    The predictors are the score and then the cutpoints; `y` counts branches from zero.
    """

    kind = "cumulative"
    r_twin = "polr"
    flat_advice = (
        "Use lt.bayespolr or, in lt.nested, the default prior: their estimates are always finite."
    )

    link: ProbabilityLink

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple("cutpoint" if place else "score" for place in range(len(self.branches)))

    def predictor_names(self, categories: Sequence[Label]) -> list[str]:
        return ["", *(f"{low}|{high}" for low, high in pairwise(self.branch_names(categories)))]

    @property
    def prior_factor(self) -> float:
        return self.link.prior_factor

    def _between(self, bounds: Floats) -> Floats:
        """The log-probabilities of the noise falling between each bound and the next."""
        below, above = self.link.log_tails(bounds)
        # Subtract within whichever tail is the smaller, where no digits cancel.
        low = bounds[1:] < -bounds[:-1]
        larger = np.where(low, below[1:], above[:-1])
        smaller = np.where(low, below[:-1], above[1:])
        share = np.maximum(-np.expm1(np.minimum(smaller - larger, 0)), 1e-300)
        return np.asarray(larger + np.log(share))

    def _rates(self, bounds: Floats, logs: Floats) -> tuple[Floats, Floats]:
        """The derivatives of those `logs` by their lower bounds, and by their upper."""
        return -self.link.density_ratio(bounds[:-1], logs), self.link.density_ratio(
            bounds[1:], logs
        )

    @staticmethod
    def _bounds(eta: Floats) -> Floats:
        far = np.full_like(eta[:1], _FAR)
        return np.concatenate([-far, eta[1:] - eta[0], far])

    def log_branches(self, eta: Floats) -> Floats:
        return self._between(self._bounds(eta))

    def log_slopes(self, eta: Floats) -> Floats:
        bounds = self._bounds(eta)
        lower, upper = self._rates(bounds, self._between(bounds))
        cuts = np.arange(1, len(eta))
        slopes = np.zeros((len(eta), *eta.shape))
        slopes[:, 0] = -(lower + upper)
        slopes[cuts, cuts] = lower[1:]
        slopes[cuts - 1, cuts] = upper[:-1]
        return slopes

    def expand(self, eta: Floats, y: Floats, offered: Bools | None = None) -> Expansion:
        count = len(eta)
        rows = len(y)
        # Where each row's two bounds lie in a flattened array of bounds by rows.
        places = y.astype(np.intp) * rows + np.arange(rows) + [[0], [rows]]
        bounds = self._bounds(eta).take(places)
        logs = self._between(bounds)
        rates = np.concatenate(self._rates(bounds, logs))
        bends = rates * (rates - self.link.log_pdf_slope(bounds.clip(-700, 700)))
        across = rates[0] * rates[1]

        def by_cutpoint(values: Floats, where: Ints = places) -> Floats:
            spread = np.zeros((count + 1) * rows)
            spread[where] = values
            return spread.reshape(-1, rows)[:-1]

        score = by_cutpoint(rates)
        score[0] = -rates.sum(axis=0)
        alone = by_cutpoint(bends)
        with_score = by_cutpoint(-bends - across)
        with_next = by_cutpoint(across, places[0])
        information = {(0, 0): bends.sum(axis=0) + 2 * across}
        information |= {(0, k): with_score[k] for k in range(1, count)}
        information |= {(k, k): alone[k] for k in range(1, count)}
        information |= {(k, k + 1): with_next[k] for k in range(1, count - 1)}
        return Expansion(np.where(bounds[0] < bounds[1], logs[0], np.nan), score, information)

    def start(self, y: Floats, weights: Floats) -> Sequence[float]:
        below = np.cumsum(np.bincount(y.astype(np.intp), weights))[:-1] / weights.sum()
        return [0.0, *self.link.predictor(below)]

    def margins(self, y: Floats, offered: Bools | None = None) -> Iterator[Margin]:
        unit = np.eye(len(self.branches))
        for cut in range(1, len(unit)):
            yield y == cut - 1, list(unit[cut] - unit[0])
            yield y == cut, list(unit[0] - unit[cut])

    def r_lacks(self, *, flat: bool) -> str | None:
        return "the Cauchy's far tails, which it cuts off" if self.link.name == "cauchit" else None

    def decide(self, eta: Floats, uniform: Floats) -> tuple[Floats, Floats, Ints]:
        """The score is measured from the first cutpoint, and its sum with the noise decides."""
        noise = self.link.noise(uniform)
        return eta[0] - eta[1], noise, (eta[0] + noise > eta[1:]).sum(axis=0)

    def describe(self, categories: Sequence[Label]) -> str:
        return f"Cumulative {self.link} link (a positive slope goes with later categories)"
