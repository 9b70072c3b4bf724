"""A generalised linear model's derivatives by each row's linear predictor.

`GlmTerms` has the formulas. Its subclasses differ only in how they work out the mean: as R does,
which keeps it off zero and one, or exactly, which a search far into the tails needs.
"""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.model.stages.row_terms import Mean, Pairs, RowTerms, as_they_are
from logitree.spec.family import Family
from logitree.spec.link import ProbabilityLink

# Up to here, the odds can be squared.
_MOST_LOG_ODDS = 300.0


class GlmTerms(RowTerms):
    """For a dispersion of one. Laplace's determinant has Fisher's weights, as it does in lme4.

    Attributes:
        residual: The outcome less its mean.
        slope: The mean's derivative by the predictor.
        gain: That over the variance; None under a canonical link, where it is one.
    """

    residual: Floats
    slope: Floats
    gain: Floats | None = None

    @property
    @abstractmethod
    def variance_slope(self) -> Floats:
        """The variance function's derivative by the mean."""

    @property
    def bend(self) -> Floats:
        """The derivative of the slope's log, which groups need under a link that has a gain."""
        raise NotImplementedError

    def _gained(self, values: Floats) -> Floats:
        return values if self.gain is None else self.gain * values

    @cached_property
    def score(self) -> Floats:  # type: ignore[override]
        return self._gained(self.residual)[None]

    @cached_property
    def fisher(self) -> Floats:
        """The expected information."""
        return self._gained(self.slope)

    def weighted(self, weights: Floats) -> tuple[Floats, Floats]:
        """The score and the expected information of rows with these weights."""
        gain = self._gained(weights)
        return gain * self.residual, gain * self.slope

    @cached_property
    def _log_gain_slope(self) -> Floats:
        return self.bend - self._gained(self.variance_slope)

    def information(self, mean: Mean = as_they_are) -> Pairs:
        if self.gain is None:
            return {(0, 0): mean(self.fisher)}
        return {(0, 0): mean(self.fisher - self.score[0] * self._log_gain_slope)}

    def curvature(self) -> Floats:
        return self.pairs[0, 0][None, None]

    def expected_curvature(self) -> Floats | None:
        return None if self.gain is None else self.fisher[None, None]

    def expected_information(self) -> Pairs:
        return {(0, 0): self.fisher}

    def steepening(self, covariance: Floats) -> Floats:
        rate = self.variance_slope if self.gain is None else self.bend + self._log_gain_slope
        return np.asarray(covariance[0] * (self.fisher * rate))


def glm_terms(family: Family, y: Floats, eta: Floats) -> GlmTerms:
    """The most exact terms. A yes/no row's log-likelihood is then a Bernoulli's."""
    if not isinstance(family.link, ProbabilityLink):
        return GuardedTerms(family, y, eta)
    if family.is_canonical and eta.max() < _MOST_LOG_ODDS:
        return _LogitTerms(y, eta)
    return _YesNoTerms(family.link, y, eta)


class GuardedTerms(GlmTerms):
    """Any family, with R's guards. The log-likelihood is zero at a perfect fit."""

    def __init__(self, family: Family, y: Floats, eta: Floats, mean: Floats | None = None) -> None:
        self._variance = family.variance
        self._y = y
        self._mean = family.link.mean(eta) if mean is None else mean
        self.residual = y - self._mean
        self._slope: Floats | None = None
        if not family.is_canonical:
            self._slope = family.link.slope(eta, self._mean)
            self.gain = self._slope / self._variance.of(self._mean)

    @property
    def slope(self) -> Floats:  # type: ignore[override]
        return self._variance.of(self._mean) if self._slope is None else self._slope

    @cached_property
    def log_likelihood(self) -> Floats:  # type: ignore[override]
        return -self._variance.half_deviance(self._y, self._mean)

    @property
    def variance_slope(self) -> Floats:
        return self._variance.slope(self._mean)


class _LogitTerms(GlmTerms):
    """The commonest case, from one exponential."""

    def __init__(self, y: Floats, eta: Floats) -> None:
        self._y = y
        self._odds = np.exp(eta)
        self._total = 1 + self._odds
        self.log_likelihood = y * eta
        self.log_likelihood -= np.log(self._total)

    @cached_property
    def residual(self) -> Floats:  # type: ignore[override]
        residual = (self._y - 1) * self._odds
        residual += self._y
        residual /= self._total
        return residual

    @property
    def slope(self) -> Floats:  # type: ignore[override]
        return np.asarray(self._odds / (self._total * self._total))

    @property
    def variance_slope(self) -> Floats:
        return np.asarray(2 / self._total - 1)


class _YesNoTerms(GlmTerms):
    """Under any link, from the logs of both probabilities."""

    def __init__(self, link: ProbabilityLink, y: Floats, eta: Floats) -> None:
        logs = np.stack(link.log_tails(eta))
        self._link = link
        self._eta = eta
        self._yes, self._no = np.exp(logs)
        self.log_likelihood = y * logs[0] + (1 - y) * logs[1]
        self.residual = y * self._no - (1 - y) * self._yes
        # f / (p q) is f / p + f / q, and neither of those overflows.
        self.gain = link.density_ratio(eta, logs).sum(axis=0)
        self.slope = self.gain * self._yes * self._no

    @property
    def variance_slope(self) -> Floats:
        return np.asarray(self._no - self._yes)

    @cached_property
    def bend(self) -> Floats:
        return self._link.log_pdf_slope(self._eta)
