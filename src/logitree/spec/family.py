"""R's families of generalised linear models: a variance function and a link."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from logitree.arrays import Bools, Floats
from logitree.errors import SpecError, require_choice
from logitree.spec.link import BINARY_LINKS, Link, ProbabilityLink, read_link

_TINY = 1e-300


def _y_log_ratio(y: Floats, mean: Floats) -> Floats:
    return y * np.log(np.maximum(y, _TINY) / mean)


class Variance(NamedTuple):
    """A variance function, its slope, half the deviance of one row, and the range of means."""

    of: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    half_deviance: Callable[[Floats, Floats], Floats]
    lowest: float = 0.0
    highest: float = math.inf


VARIANCES = {
    "constant": Variance(
        np.ones_like, np.zeros_like, lambda y, m: (y - m) ** 2 / 2, lowest=-math.inf
    ),
    "mu(1-mu)": Variance(
        lambda m: m * (1 - m),
        lambda m: 1 - 2 * m,
        lambda y, m: _y_log_ratio(y, m) + _y_log_ratio(1 - y, 1 - m),
        highest=1.0,
    ),
    "mu": Variance(lambda m: m, np.ones_like, lambda y, m: _y_log_ratio(y, m) - (y - m)),
    "mu^2": Variance(lambda m: m * m, lambda m: 2 * m, lambda y, m: (y - m) / m - np.log(y / m)),
    "mu^3": Variance(
        lambda m: m**3, lambda m: 3 * m * m, lambda y, m: (y - m) ** 2 / (2 * y * m * m)
    ),
}

_BINOMIAL_LINKS = (*BINARY_LINKS, "log")
_COUNT_LINKS = ("log", "identity", "sqrt")
# Each family's variance function and links, the default link first.
FAMILIES: dict[str, tuple[str, tuple[str, ...]]] = {
    "gaussian": ("constant", ("identity", "log", "inverse")),
    "binomial": ("mu(1-mu)", _BINOMIAL_LINKS),
    "poisson": ("mu", _COUNT_LINKS),
    "Gamma": ("mu^2", ("inverse", "identity", "log")),
    "inverse.gaussian": ("mu^3", ("1/mu^2", "inverse", "identity", "log")),
    "quasibinomial": ("mu(1-mu)", _BINOMIAL_LINKS),
    "quasipoisson": ("mu", _COUNT_LINKS),
    "quasi": ("constant", ("identity", "log", "inverse", "sqrt", "1/mu^2", *BINARY_LINKS[:4])),
}


@dataclass(frozen=True)
class Family:
    """One of R's families, with its link."""

    name: str
    link: Link
    variance_name: str

    @classmethod
    def read(cls, name: str, link: Any = None, variance: Any = None) -> Family:
        usual_variance, links = FAMILIES[name]
        if variance is not None:
            if name != "quasi":
                raise SpecError(f"variance= is for family='quasi'; the {name} family has its own.")
            require_choice("variance", variance, VARIANCES)
        link = read_link(links[0] if link is None else link, links, f"the {name} family")
        return cls(name, link, variance or usual_variance)

    @classmethod
    def binomial(cls, link: Link) -> Family:
        return cls("binomial", link, "mu(1-mu)")

    @property
    def variance(self) -> Variance:
        return VARIANCES[self.variance_name]

    @property
    def is_binomial(self) -> bool:
        return self.name in ("binomial", "quasibinomial")

    @property
    def is_yes_no(self) -> bool:
        """Whether it is binomial, with a link that keeps every mean between zero and one."""
        return self.is_binomial and isinstance(self.link, ProbabilityLink)

    @property
    def has_dispersion(self) -> bool:
        return self.name not in ("binomial", "poisson")

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the mean's slope equals the variance, which simplifies each step."""
        pair = (self.variance_name, self.link.name)
        return pair in (("mu(1-mu)", "logit"), ("mu", "log"), ("constant", "identity"))

    def impossible(self, y: Floats) -> tuple[Bools, str]:
        """Which responses this family cannot have, and what it needs instead."""
        if self.variance_name == "mu(1-mu)":
            return (y < 0) | (y > 1), "between 0 and 1"
        if self.variance_name == "mu":
            return y < 0, "zero or more"
        if self.variance_name != "constant" or self.link.name != "identity":
            return y <= 0, "positive"
        return np.zeros(y.shape, dtype=bool), "finite"

    def starting_means(self, y: Floats, weights: Floats | float) -> Floats:
        """Where R's iterations begin."""
        if self.is_binomial:
            return (weights * y + 0.5) / (weights + 1)
        if self.variance_name == "mu(1-mu)":
            return y.clip(0.001, 0.999)
        if self.variance_name == "mu":
            return y + (0.1 * (y == 0) if self.name == "quasi" else 0.1)
        return y

    def loglik(self, y: Floats, eta: Floats, weights: Floats) -> float:
        """As R's `logLik` of a `glm`, less any binomial coefficients; NaN for a quasi family."""
        if self.name == "binomial":
            return float(self.bernoulli_loglik(y, eta, weights))
        mean = self.link.mean(eta)
        if self.name == "poisson":
            return float(weights @ (special.xlogy(y, mean) - mean - special.gammaln(y + 1)))
        deviance = max(2 * float(weights @ self.variance.half_deviance(y, mean)), _TINY)
        if self.name == "gaussian":
            spread = math.log(2 * math.pi * deviance / len(y)) + 1
            return float(np.log(weights).sum() - len(y) * spread) / 2
        total = float(weights.sum())
        if self.name == "Gamma":
            shape = total / deviance
            density = shape * (np.log(shape * y / mean) - y / mean) - np.log(y)
            return float(weights @ density) - total * math.lgamma(shape)
        if self.name == "inverse.gaussian":
            spread = math.log(2 * math.pi * deviance / total) + 1
            return -(total * spread + 3 * float(weights @ np.log(y))) / 2
        return math.nan

    def bernoulli_loglik(self, y: Floats, eta: Floats, weights: Floats) -> Any:
        """Summed over the last axis."""
        if isinstance(self.link, ProbabilityLink):
            log_yes, log_no = self.link.log_tails(eta)
        else:
            log_yes = eta
            log_no = np.log(-np.expm1(np.minimum(eta, -_TINY)))
        return np.vecdot(weights, y * log_yes + (1 - y) * log_no)


def log_binomial_coefficients(share: Floats, trials: Floats) -> Floats:
    log_beta: Floats = special.betaln(trials * share + 1, trials * (1 - share) + 1)
    return -log_beta - np.log1p(trials)
