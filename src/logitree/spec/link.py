"""Link functions: how a linear predictor, eta, gives a mean or a probability.

`mean` and `slope` keep R's guards against exact zeros and ones, so that the NumPy
solver takes R's steps. The `log_` functions are exact far into the tails, and
serve predictions and log-likelihoods.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.errors import SpecError, listing

EPSILON = float(np.finfo(float).eps)


def _share(first: str, second: str) -> str:
    return f"{first}/({first} + {second})"


class Link(ABC):
    """A link function, with its inverse."""

    name: ClassVar[str]
    # What arm multiplies its default prior scales by.
    prior_factor: ClassVar[float] = 1.0
    # Whether plain scoring steps, which are all that R's glm takes, can be trusted to converge.
    needs_step_control: ClassVar[bool] = False

    @abstractmethod
    def predictor(self, mean: Floats) -> Floats:
        """The link function itself."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, eta: Floats, mean: Floats) -> Floats:
        """The derivative of the mean with respect to eta."""

    def __str__(self) -> str:
        return self.name


class ProbabilityLink(Link):
    """A link whose inverse is the distribution function of some latent noise."""

    @abstractmethod
    def log_cdf(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def log_pdf(self, eta: Floats) -> Floats: ...

    def log_sf(self, eta: Floats) -> Floats:
        return self.log_cdf(-eta)

    @abstractmethod
    def log_pdf_slope(self, eta: Floats) -> Floats:
        """The derivative of `log_pdf`."""

    def log_pdf_bend(self, eta: Floats) -> Floats:
        """Its second derivative, which only the links of ordered stages need."""
        raise NotImplementedError

    @abstractmethod
    def in_formula(self, first: str, second: str) -> str:
        """The link of first / (first + second), in the formula language."""

    def density_ratio(self, eta: Floats, log_probability: Floats) -> Floats:
        """The density at `eta`, over some probability."""
        # Past this, rounding swamps a difference of two logs that are both huge.
        return np.exp(np.minimum(self.log_pdf(eta) - log_probability, 50.0))

    def noise(self, uniform: Floats) -> Floats:
        """The latent noise, from uniform draws."""
        return self.predictor(uniform.ravel()).reshape(uniform.shape)

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        return self.log_cdf(eta), self.log_sf(eta)

    def mean(self, eta: Floats) -> Floats:
        return np.clip(np.exp(self.log_cdf(eta)), EPSILON, 1 - EPSILON)

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return np.maximum(np.exp(self.log_pdf(eta)), EPSILON)


@dataclass(frozen=True)
class Logit(ProbabilityLink):
    """The logistic distribution."""

    name = "logit"

    def predictor(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean))

    def mean(self, eta: Floats) -> Floats:
        odds: Floats = np.exp(eta.clip(-36.0, 36.0))
        odds /= 1 + odds
        return odds

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        shared: Floats = np.log1p(np.exp(-np.abs(eta)))
        return np.minimum(eta, 0) - shared, -np.maximum(eta, 0) - shared

    def log_cdf(self, eta: Floats) -> Floats:
        return self.log_tails(eta)[0]

    def log_pdf(self, eta: Floats) -> Floats:
        below, above = self.log_tails(eta)
        return below + above

    def log_pdf_slope(self, eta: Floats) -> Floats:
        return -np.tanh(eta / 2)

    def log_pdf_bend(self, eta: Floats) -> Floats:
        return np.asarray((np.tanh(eta / 2) ** 2 - 1) / 2)

    def in_formula(self, first: str, second: str) -> str:
        return f"log({first}/{second})"


@dataclass(frozen=True)
class Probit(ProbabilityLink):
    """The normal distribution."""

    name = "probit"
    prior_factor = 1.6

    def predictor(self, mean: Floats) -> Floats:
        return special.ndtri(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.clip(special.ndtr(eta), EPSILON, 1 - EPSILON)

    def log_cdf(self, eta: Floats) -> Floats:
        return special.log_ndtr(eta)

    def log_pdf(self, eta: Floats) -> Floats:
        return -0.5 * (eta * eta + math.log(2 * math.pi))

    def log_pdf_slope(self, eta: Floats) -> Floats:
        return -eta

    def log_pdf_bend(self, eta: Floats) -> Floats:
        return -np.ones_like(eta)

    def in_formula(self, first: str, second: str) -> str:
        return f"qnorm({_share(first, second)})"


@dataclass(frozen=True)
class Cloglog(ProbabilityLink):
    """The distribution of a smallest extreme value: the complementary log-log link."""

    name = "cloglog"

    def predictor(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def log_cdf(self, eta: Floats) -> Floats:
        # Below -40 the distribution function equals exp(eta) to rounding.
        return np.log(-np.expm1(self.log_sf(np.maximum(eta, -40.0)))) + np.minimum(eta + 40, 0)

    def log_sf(self, eta: Floats) -> Floats:
        return -np.exp(np.minimum(eta, 700.0))

    def log_pdf(self, eta: Floats) -> Floats:
        return eta + self.log_sf(eta)

    def log_pdf_slope(self, eta: Floats) -> Floats:
        return 1 + self.log_sf(eta)

    def log_pdf_bend(self, eta: Floats) -> Floats:
        return self.log_sf(eta)

    def in_formula(self, first: str, second: str) -> str:
        return f"log(-log1p(-{_share(first, second)}))"


@dataclass(frozen=True)
class Loglog(ProbabilityLink):
    """The mirror image of `Cloglog`. R offers it for ordered outcomes only."""

    name = "loglog"

    def predictor(self, mean: Floats) -> Floats:
        return -np.log(-np.log(mean))

    def log_cdf(self, eta: Floats) -> Floats:
        return Cloglog().log_sf(-eta)

    def log_sf(self, eta: Floats) -> Floats:
        return Cloglog().log_cdf(-eta)

    def log_pdf(self, eta: Floats) -> Floats:
        return Cloglog().log_pdf(-eta)

    def log_pdf_slope(self, eta: Floats) -> Floats:
        return -Cloglog().log_pdf_slope(-eta)

    def log_pdf_bend(self, eta: Floats) -> Floats:
        return Cloglog().log_pdf_bend(-eta)

    def in_formula(self, first: str, second: str) -> str:
        return f"-{Cloglog().in_formula(second, first)}"


@dataclass(frozen=True)
class Cauchit(ProbabilityLink):
    """The Cauchy distribution."""

    name = "cauchit"

    def predictor(self, mean: Floats) -> Floats:
        return np.tan(math.pi * (mean - 0.5))

    def log_cdf(self, eta: Floats) -> Floats:
        return np.log(np.arctan2(1, -eta) / math.pi)

    def log_pdf(self, eta: Floats) -> Floats:
        return -np.log1p(eta * eta) - math.log(math.pi)

    def log_pdf_slope(self, eta: Floats) -> Floats:
        return -2 * eta / (1 + eta * eta)

    def log_pdf_bend(self, eta: Floats) -> Floats:
        return 2 * (eta * eta - 1) / (1 + eta * eta) ** 2

    def in_formula(self, first: str, second: str) -> str:
        return f"qt({_share(first, second)}, 1)"


@dataclass(frozen=True)
class Robit(ProbabilityLink):
    """Student's t distribution, with `df` degrees of freedom, in place of the logistic.

    Its heavier tails make a few mislabelled rows matter less. The t has unit
    scale, so coefficients are about 0.65 of the logit's at `df=7`.
    """

    df: float = 7.0
    name = "robit"

    def __post_init__(self) -> None:
        if not (isinstance(self.df, Real) and 0 < self.df < math.inf):
            raise SpecError(f"Robit's df must be positive and finite; got {self.df!r}.")

    def predictor(self, mean: Floats) -> Floats:
        # The quantile function is slow, and starting means take few values.
        values, positions = np.unique(mean, return_inverse=True)
        return special.stdtrit(self.df, values)[positions]

    def log_cdf(self, eta: Floats) -> Floats:
        return np.log(np.maximum(special.stdtr(self.df, eta), 1e-300))

    def log_pdf(self, eta: Floats) -> Floats:
        constant = -0.5 * math.log(self.df) - float(special.betaln(0.5, self.df / 2))
        return constant - (self.df + 1) / 2 * np.log1p(eta * eta / self.df)

    def log_pdf_slope(self, eta: Floats) -> Floats:
        return -(self.df + 1) * eta / (self.df + eta * eta)

    def in_formula(self, first: str, second: str) -> str:
        return f"qt({_share(first, second)}, {float(self.df)!r})"

    def __str__(self) -> str:
        return f"robit ({self.df:g} df)"


@dataclass(frozen=True)
class Robust(ProbabilityLink):
    """eps + (1 - 2 eps) * invlogit: a logit whose labels are flipped with probability `eps`."""

    eps: float = 0.01
    name = "robust"
    needs_step_control = True

    def __post_init__(self) -> None:
        if not (isinstance(self.eps, Real) and 0 < self.eps < 0.25):
            raise SpecError(f"Robust's eps must be above 0 and below 0.25; got {self.eps!r}.")

    def predictor(self, mean: Floats) -> Floats:
        inner = (mean - self.eps) / (1 - 2 * self.eps)
        return Logit().predictor(np.clip(inner, self.eps, 1 - self.eps))

    def mean(self, eta: Floats) -> Floats:
        return self.eps + (1 - 2 * self.eps) * Logit().mean(eta)

    def log_cdf(self, eta: Floats) -> Floats:
        return np.log(self.mean(eta))

    def log_pdf(self, eta: Floats) -> Floats:
        return math.log1p(-2 * self.eps) + Logit().log_pdf(eta)

    def log_pdf_slope(self, eta: Floats) -> Floats:
        return Logit().log_pdf_slope(eta)

    def in_formula(self, first: str, second: str) -> str:
        """A probability that the link cannot reach is taken as very near its limit."""
        eps = float(self.eps)
        inner = f"({_share(first, second)} - {eps!r})/{1 - 2 * eps!r}"
        return f"qlogis(pmin(pmax({inner}, 0.001), 0.999))"

    def noise(self, uniform: Floats) -> Floats:
        """It is now and then infinite: the label is pure chance."""
        inner = ((uniform - self.eps) / (1 - 2 * self.eps)).clip(0, 1)
        with np.errstate(divide="ignore"):
            return Logit().predictor(inner)

    def __str__(self) -> str:
        return f"robust logit (eps {self.eps:g})"


@dataclass(frozen=True)
class Log(Link):
    """eta = log(mean)."""

    name = "log"

    def predictor(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.maximum(np.exp(eta), EPSILON)

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return mean


@dataclass(frozen=True)
class Power(Link):
    """eta = mean ** exponent."""

    exponent: float

    @property
    def name(self) -> str:  # type: ignore[override]
        return {1: "identity", 0.5: "sqrt", -1: "inverse", -2: "1/mu^2"}[self.exponent]

    def predictor(self, mean: Floats) -> Floats:
        return mean**self.exponent

    def mean(self, eta: Floats) -> Floats:
        return eta ** (1 / self.exponent)

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return eta ** (1 / self.exponent - 1) / self.exponent


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        *(Logit(), Probit(), Cloglog(), Loglog(), Cauchit(), Log()),
        *map(Power, (1.0, 0.5, -1.0, -2.0)),
    )
}
BINARY_LINKS = ("logit", "probit", "cloglog", "cauchit", "robit", "robust")
ORDERED_LINKS = ("logit", "probit", "cloglog", "loglog", "cauchit")


def read_link(link: Any, allowed: tuple[str, ...], where: str) -> Link:
    """The link that a user named or built, if it is one of `allowed`."""
    found = LINKS.get(link) if isinstance(link, str) else link
    if isinstance(found, Link) and found.name in allowed:
        return found
    choices = listing((name for name in allowed if name in LINKS), most=20)
    robust = ", lt.Robit(df) or lt.Robust(eps)" if "robit" in allowed else ""
    raise SpecError(f"The link of {where} must be one of {choices}{robust}; got {link!r}.")


def read_probability_link(link: Any, allowed: tuple[str, ...], where: str) -> ProbabilityLink:
    found = read_link(link, allowed, where)
    assert isinstance(found, ProbabilityLink)
    return found
