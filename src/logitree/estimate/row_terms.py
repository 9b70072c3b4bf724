"""A generalised linear model's derivatives by each row's linear predictor."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.spec.family import Family
from logitree.spec.link import ProbabilityLink


class RowTerms(NamedTuple):
    """The rows' deviance, and for each row some derivatives by its linear predictor.

    Attributes:
        score: That of its log-likelihood.
        observed: Minus the second one.
        weights: The expectation of that, which is Fisher's information.
        steepening: The derivative of the weights.
    """

    deviance: float
    score: Floats
    observed: Floats
    weights: Floats
    steepening: Floats


def row_terms(family: Family, y: Floats, eta: Floats, weights: Floats) -> RowTerms:
    """Exact far into the tails, where R's guarded probabilities are too rough for a search."""
    link = family.link
    if not isinstance(link, ProbabilityLink):
        mean = link.mean(eta)
        score, working = family.score_and_weights(y, eta, mean, weights)
        deviance = 2 * float(weights @ family.variance.half_deviance(y, mean))
        return RowTerms(deviance, score, working, working, working * (not family.has_dispersion))
    below, above = link.log_tails(eta)
    failures = 1 - y
    deviance = -2 * float(weights @ (y * below + failures * above))
    if y @ failures:  # Shares, which even a perfect fit leaves uncertain.
        deviance -= 2 * float(weights @ (special.entr(y) + special.entr(failures)))
    if family.is_canonical:
        mean = np.exp(below)
        working = weights * mean * np.exp(above)
        return RowTerms(deviance, weights * (y - mean), working, working, working * (1 - 2 * mean))
    bend = link.log_pdf_slope(eta)
    rise, fall = link.density_ratio(eta, np.stack([below, above]))
    working = weights * rise * fall
    return RowTerms(
        deviance=deviance,
        score=weights * (y * rise - failures * fall),
        observed=weights * (y * rise * (rise - bend) + failures * fall * (fall + bend)),
        weights=working,
        steepening=working * (2 * bend - rise + fall),
    )
