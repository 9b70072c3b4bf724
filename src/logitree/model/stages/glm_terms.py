"""A generalised linear model's derivatives by each row's linear predictor.

Those of yes/no rows are exact far into the tails, where R's guarded probabilities are too rough
for a search.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.model.stages.row_terms import Mean, Pairs, RowTerms, as_they_are
from logitree.spec.family import Family
from logitree.spec.link import ProbabilityLink

# Up to here, the odds can be squared.
_MOST_LOG_ODDS = 300.0


class GlmTerms(RowTerms):
    """`fisher` is the expected information, and `fisher_slope` its derivative by the predictor."""

    fisher: Floats
    fisher_slope: Floats

    def information(self, mean: Mean = as_they_are) -> Pairs:
        return {(0, 0): mean(self.fisher)}

    def curvature(self) -> Floats:
        return self.pairs[0, 0][None, None]

    def expected_information(self) -> Pairs:
        return {(0, 0): self.fisher}

    def steepening(self, covariance: Floats) -> Floats:
        return np.asarray(covariance[0] * self.fisher_slope)


def glm_terms(family: Family, y: Floats, eta: Floats) -> GlmTerms:
    """A yes/no row's log-likelihood is a Bernoulli's; any other's is zero at a perfect fit."""
    if not isinstance(family.link, ProbabilityLink):
        return _CanonicalTerms(family, y, eta)
    if family.is_canonical and eta.max() < _MOST_LOG_ODDS:
        return _LogitTerms(y, eta)
    return _YesNoTerms(family.link, y, eta)


class _CanonicalTerms(GlmTerms):
    """The Poisson with the log link, or the Gaussian with the identity."""

    def __init__(self, family: Family, y: Floats, eta: Floats) -> None:
        mean = family.link.mean(eta)
        self.log_likelihood = -family.variance.half_deviance(y, mean)
        self.score = (y - mean)[None]
        self.fisher = family.variance.of(mean)
        self.fisher_slope = self.fisher * (not family.has_dispersion)


class _LogitTerms(GlmTerms):
    """The commonest case, from one exponential."""

    def __init__(self, y: Floats, eta: Floats) -> None:
        self._odds = np.exp(eta)
        self._total = 1 + self._odds
        self.log_likelihood = y * eta
        self.log_likelihood -= np.log(self._total)
        score = (y - 1) * self._odds
        score += y
        score /= self._total
        self.score = score[None]

    @cached_property
    def fisher(self) -> Floats:  # type: ignore[override]
        return np.asarray(self._odds / (self._total * self._total))

    @property
    def fisher_slope(self) -> Floats:  # type: ignore[override]
        return np.asarray(self.fisher * (2 / self._total - 1))


class _YesNoTerms(GlmTerms):
    """Under any link. Laplace's determinant has Fisher's weights, as it does in lme4."""

    def __init__(self, link: ProbabilityLink, y: Floats, eta: Floats) -> None:
        below, above = link.log_tails(eta)
        self._link = link
        self._y = y
        self._eta = eta
        self._rise, self._fall = link.density_ratio(eta, np.stack([below, above]))
        self.log_likelihood = y * below + (1 - y) * above
        self.score = (y * self._rise - (1 - y) * self._fall)[None]
        self.fisher = self._rise * self._fall

    @cached_property
    def _bend(self) -> Floats:
        return self._link.log_pdf_slope(self._eta)

    @property
    def fisher_slope(self) -> Floats:  # type: ignore[override]
        return np.asarray(self.fisher * (2 * self._bend - self._rise + self._fall))

    def information(self, mean: Mean = as_they_are) -> Pairs:
        if self._link.name == "logit":
            return super().information(mean)
        successes = self._rise * (self._rise - self._bend)
        failures = self._fall * (self._fall + self._bend)
        return {(0, 0): mean(self._y * successes + (1 - self._y) * failures)}

    def expected_curvature(self) -> Floats:
        return self.fisher[None, None]
