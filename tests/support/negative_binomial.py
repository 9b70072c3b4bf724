"""A stage type that logitree lacks, written from docs/architecture.md alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, polygamma, xlogy

from logitree.arrays import Bools, Floats, Ints
from logitree.errors import SpecError
from logitree.model.stages.base import Expansion, Margin, MeanStage, Role
from logitree.spec.aliases import LinkLike
from logitree.spec.link import read_link


@dataclass(frozen=True, kw_only=True)
class NegativeBinomialStage(MeanStage):
    """Counts with variance `mean + mean**2 / shape`, over the logs of the mean and the shape."""

    kind = "negative.binomial"
    families = ("negative.binomial",)

    @classmethod
    def from_options(
        cls, family: str, link: LinkLike | None, variance: str | None
    ) -> NegativeBinomialStage:
        """The stage for `bayesglm`'s arguments."""
        if variance is not None:
            raise SpecError("variance= does not apply to the negative binomial. Leave it out.")
        return cls(link=read_link(link or "log", ("log",), "the negative binomial"))

    @property
    def roles(self) -> tuple[Role, ...]:
        """The log of the mean, then the log of the shape."""
        return ("linear", "constant")

    @property
    def mean_range(self) -> tuple[float, float]:
        """The bounds of the mean."""
        return (0.0, np.inf)

    def predictor_names(self, categories: Sequence[str]) -> list[str]:
        """The names of the two predictors."""
        return ["", "log(shape)"]

    def describe(self, categories: Sequence[str]) -> str:
        """A few words for the summary."""
        return "negative binomial, log link"

    def impossible(self, y: Floats) -> tuple[Bools, str]:
        """The outcomes that are not counts."""
        return (y < 0) | (y != np.round(y)), "whole numbers of at least 0"

    def margins(self, y: Floats, offered: Bools | None = None) -> Iterator[Margin]:
        """Zeros gain as the mean falls; other counts are fitted best at a finite mean."""
        yield np.ones(len(y), dtype=bool), (-1.0, 0.0)
        yield y > 0, (1.0, 0.0)

    def start(self, y: Floats, weights: Floats) -> list[float]:
        """The log of the overall mean, and a shape of 1."""
        return [float(np.log(np.average(y, weights=weights) + 0.1)), 0.0]

    def expand(self, eta: Floats, y: Floats, offered: Bools | None = None) -> Expansion:
        """Each row's log-likelihood, score and observed information."""
        mean, shape = np.exp(eta)
        total = mean + shape
        log_share = -np.log1p(mean / shape)
        log_likelihood = (
            gammaln(y + shape)
            - gammaln(shape)
            - gammaln(y + 1)
            + shape * log_share
            + y * (eta[0] - np.log(total))
        )
        by_mean = shape * (y - mean) / total
        by_shape = shape * (digamma(y + shape) - digamma(shape) + log_share + (mean - y) / total)
        curvature = (
            polygamma(1, y + shape)
            - polygamma(1, shape)
            + mean / (shape * total)
            + (y - mean) / total**2
        )
        information = {
            (0, 0): shape * mean * (y + shape) / total**2,
            (0, 1): -shape * mean * (y - mean) / total**2,
            (1, 1): -by_shape - shape**2 * curvature,
        }
        return Expansion(log_likelihood, np.stack([by_mean, by_shape]), information)

    def simulate(self, eta: Floats, trials: Ints, rng: np.random.Generator) -> Floats:
        """One count for each draw and row."""
        mean, shape = np.exp(eta)
        return np.asarray(rng.negative_binomial(shape, shape / (shape + mean)), dtype=float)

    def variances(self, eta: Floats) -> Floats:
        """The variance of each row's count."""
        return np.asarray(np.exp(eta[0]) + np.exp(2 * eta[0] - eta[1]))

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        """Each row's deviance, at the fitted shape."""
        mean, shape = np.exp(eta)
        return np.asarray(
            2 * (xlogy(y, y / mean) - (y + shape) * np.log((y + shape) / (mean + shape)))
        )
