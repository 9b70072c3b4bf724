"""An ordered stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.model.stages.base import CategoryStage, Margin, Role
from logitree.model.stages.row_terms import Mean, Pairs, RowTerms, as_they_are
from logitree.spec.labels import Label
from logitree.spec.link import ProbabilityLink

# Stands for the bound beyond the first or last cutpoint, where no link has any density left.
_FAR = 1e100


@dataclass(frozen=True, kw_only=True)
class CumulativeStage(CategoryStage):
    """P(branch <= k) = F(cutpoint k - score), as in `MASS::polr`.

    The predictors are the score and then the cutpoints; `y` counts branches from zero.
    The `nominal` columns after the intercept are in each cutpoint, and not in the score.
    """

    kind = "cumulative"
    r_twin = "polr"
    flat_advice = (
        "Use lt.bayespolr or, in lt.nested, the default prior: their estimates are always finite."
    )

    prior_advice = ", or use lt.bayespolr or, in lt.nested, the default prior."
    direction = -1.0

    link: ProbabilityLink
    nominal: int = 0

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple("cutpoint" if place else "score" for place in range(len(self.branches)))

    def predictor_names(self, categories: Sequence[Label]) -> list[str]:
        return ["", *(f"{low}|{high}" for low, high in pairwise(self.branch_names(categories)))]

    @property
    def prior_factor(self) -> float:
        return self.link.prior_factor

    @property
    def columns(self) -> list[slice]:
        first = 1 + self.nominal
        return [slice(first, None), *[slice(first)] * (len(self.branches) - 1)]

    @property
    def moved(self) -> int:
        return 1

    def _bounds(self, eta: Floats) -> Floats:
        """Each cutpoint less the score. Any that have crossed, in a new row, change places."""
        far = np.full_like(eta[:1], _FAR)
        cutpoints = np.sort(eta[1:], axis=0) if self.nominal else eta[1:]
        return np.concatenate([-far, cutpoints - eta[0], far])

    def log_branches(self, eta: Floats) -> Floats:
        return _between(self.link, self._bounds(eta))

    def bound_slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        """The derivatives of `log_branches` by each one's lower bound, and by its upper."""
        bounds = self._bounds(eta)
        return _rates(self.link, bounds, _between(self.link, bounds))

    def log_slopes(self, eta: Floats) -> Floats:
        lower, upper = self.bound_slopes(eta)
        cuts = np.arange(1, len(eta))
        slopes = np.zeros((len(eta), *eta.shape))
        slopes[:, 0] = -(lower + upper)
        slopes[cuts, cuts] = lower[1:]
        slopes[cuts - 1, cuts] = upper[:-1]
        if self.nominal:
            ranks = eta[1:].argsort(axis=0).argsort(axis=0)
            slopes[:, 1:] = np.take_along_axis(slopes[:, 1:], ranks[None], axis=1)
        return slopes

    def row_terms(
        self, eta: Floats, y: Floats, offered: Bools | None = None, shift: Floats | None = None
    ) -> RowTerms:
        rows = len(y)
        # Where each row's two bounds lie in a flattened array of bounds by rows.
        places = y.ravel().astype(np.intp) * rows + np.arange(rows) + [[0], [rows]]
        far = np.full_like(eta[:1], _FAR)
        bounds = np.concatenate([-far, eta[1:], far]).take(places).reshape(2, *y.shape) - eta[0]
        return _CumulativeTerms(self.link, bounds, shift, places, len(eta))

    def start(self, y: Floats, weights: Floats) -> Sequence[float]:
        below = np.cumsum(np.bincount(y.astype(np.intp), weights))[:-1] / weights.sum()
        return [0.0, *self.link.predictor(below)]

    def margins(self, y: Floats, offered: Bools | None = None) -> Iterator[Margin]:
        unit = np.eye(len(self.branches))
        for cut in range(1, len(unit)):
            yield y == cut - 1, list(unit[cut] - unit[0])
            yield y == cut, list(unit[0] - unit[cut])
            if self.nominal and cut > 1:
                yield np.ones(len(y), dtype=bool), list(unit[cut] - unit[cut - 1])

    @property
    def survives_separation(self) -> bool:
        return bool(self.nominal)

    def r_lacks(self, *, flat: bool) -> str | None:
        if self.nominal:
            return "nominal terms for polr"
        return "the Cauchy's far tails, which it cuts off" if self.link.name == "cauchit" else None

    def decide(self, eta: Floats, uniform: Floats) -> tuple[Floats, Floats, Ints]:
        """The score is measured from the first cutpoint, and its sum with the noise decides."""
        noise = self.link.noise(uniform)
        return eta[0] - eta[1:].min(axis=0), noise, (eta[0] + noise > eta[1:]).sum(axis=0)

    def describe(self, categories: Sequence[Label]) -> str:
        nominal = ", and a positive nominal term with earlier ones" * bool(self.nominal)
        return f"Cumulative {self.link} link (a positive slope goes with later categories{nominal})"


def _between(link: ProbabilityLink, bounds: Floats) -> Floats:
    """The log-probabilities of the noise falling between each bound and the next."""
    below, above = link.log_tails(bounds)
    # Subtract within whichever tail is the smaller, where no digits cancel.
    low = bounds[1:] < -bounds[:-1]
    larger = np.where(low, below[1:], above[:-1])
    smaller = np.where(low, below[:-1], above[1:])
    share = np.maximum(-np.expm1(np.minimum(smaller - larger, 0)), 1e-300)
    return np.asarray(larger + np.log(share))


def _rates(link: ProbabilityLink, bounds: Floats, logs: Floats) -> tuple[Floats, Floats]:
    """The derivatives of those `logs` by their lower bounds, and by their upper."""
    return -link.density_ratio(bounds[:-1], logs), link.density_ratio(bounds[1:], logs)


class _CumulativeTerms(RowTerms):
    """From each row's lower and upper `bounds`, which have these `places` among `count` + 1."""

    def __init__(
        self, link: ProbabilityLink, bounds: Floats, shift: Floats | None, places: Ints, count: int
    ) -> None:
        gap = bounds[1] - bounds[0]
        self._link = link
        self._bounds = bounds if shift is None else bounds - shift
        self._places = places
        self._count = count
        if link.name == "logit":
            logs = self._by_odds(gap)
        else:
            (logs,) = _between(link, self._bounds)
            self._rates = np.concatenate(_rates(link, self._bounds, logs[None]))
        self.log_likelihood = logs if gap.min() > 0 else np.where(gap > 0, logs, np.nan)
        self.score = -self._rates.sum(axis=0, keepdims=True)

    def _by_odds(self, gap: Floats) -> Floats:
        """The logistic's F(upper) - F(lower) is F(upper) (1 - F(lower)) (1 - exp(-gap))."""
        outward = np.stack([self._bounds[0], -self._bounds[1]])
        # Far beyond the data, the log-likelihood goes on falling in a straight line.
        excess = np.maximum(outward - 300, 0).sum(axis=0) if outward.max() > 300 else 0.0
        odds = np.exp(outward.clip(-300, 300))
        totals = 1 + odds
        inside = -np.expm1(-gap)
        self._rates = odds / totals + (1 - inside) / inside
        self._rates[0] *= -1
        return np.asarray(np.log(inside / (totals[0] * totals[1])) - excess)

    @cached_property
    def _slopes(self) -> Floats:
        """Of the log density at each bound."""
        return self._link.log_pdf_slope(self._bounds.clip(-700, 700))

    def _by_predictor(self, by_bound: Floats) -> Floats:
        spread = self._by_cutpoint(by_bound, self._places)
        spread[0] = -by_bound.sum(axis=0)
        return spread

    def _by_cutpoint(self, values: Floats, places: Ints) -> Floats:
        rows, *nodes = values.shape[places.ndim - 1 :]
        spread = np.zeros((self._count + 1, rows, *nodes))
        spread.reshape(-1, *nodes)[places] = values
        return spread[:-1]

    def scores(self, mean: Mean = as_they_are) -> Floats:
        return self._by_predictor(mean(self._rates))

    def information(self, mean: Mean = as_they_are) -> Pairs:
        rates = self._rates
        bends = mean(rates * (rates - self._slopes))
        across = mean(rates[0] * rates[1])
        alone = self._by_cutpoint(bends, self._places)
        with_score = self._by_predictor(-bends - across)
        with_next = self._by_cutpoint(across, self._places[0])
        pairs = {(0, k): with_score[k] for k in range(self._count)}
        pairs |= {(k, k): alone[k] for k in range(1, self._count)}
        return pairs | {(k, k + 1): with_next[k] for k in range(1, self._count - 1)}

    @cached_property
    def _falls(self) -> Floats:
        """How far each bound's rate falls as the score rises."""
        return np.asarray(self._rates * (self._slopes + self.score))

    def curvature(self) -> Floats:
        return np.asarray(-self._falls.sum(axis=0)[None, None])

    def times_information(self, shift: Floats) -> Floats:
        return self._by_predictor(self._falls * shift)

    def steepening(self, covariance: Floats) -> Floats:
        rates = self._rates
        sloped = rates * self._slopes
        bent = sloped * self._slopes + rates * self._link.log_pdf_bend(self._bounds.clip(-700, 700))
        by_bound = rates * sloped.sum(axis=0) - bent - 2 * self.score * self._falls
        return self._by_predictor(by_bound * covariance[0])
