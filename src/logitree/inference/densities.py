"""What a family's log density has besides its deviance."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.spec.family import Family

# Beyond this shape, Stirling's series is more accurate than a difference of large logarithms.
_LARGE_SHAPE = 1e4


def precision_terms(family: Family, precision: Floats) -> tuple[Floats, Floats]:
    """The part that depends on a row's weight over the dispersion; and its slope in their log."""
    normal = np.log(precision / (2 * math.pi)) / 2
    if family.name != "Gamma":
        return normal, np.full(precision.shape, 0.5)
    shape = precision
    exact = shape * (np.log(shape) - 1) - special.gammaln(shape)
    slope = shape * (np.log(shape) - special.digamma(shape))
    return np.where(shape < _LARGE_SHAPE, exact, normal - 1 / (12 * shape)), slope


def outcome_terms(family: Family, y: Floats) -> Floats:
    """The part that depends on the outcome alone, for a family other than the binomial."""
    if family.name == "poisson":
        return np.asarray(special.xlogy(y, y) - y - special.gammaln(y + 1))
    power = {"gaussian": 0.0, "Gamma": 1.0, "inverse.gaussian": 1.5}[family.name]
    return np.asarray(-special.xlogy(power, y))
