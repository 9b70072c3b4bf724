"""A generalised linear model, of any of R's families."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from logitree.arrays import Bools, Floats, Ints
from logitree.errors import SpecError
from logitree.model.stages.base import Expansion, Margin, MeanStage, Stage
from logitree.model.stages.glm_terms import GuardedTerms, glm_terms
from logitree.model.stages.row_terms import RowTerms
from logitree.spec.aliases import LinkLike
from logitree.spec.family import FAMILIES, Family
from logitree.spec.labels import Label, spell
from logitree.spec.link import ProbabilityLink


@dataclass(frozen=True, kw_only=True)
class FamilyStage(Stage):
    """What follows from being a generalised linear model, whatever the outcome is called."""

    r_twin = "glm"

    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    def prior_factor(self) -> float:
        return self.family.link.prior_factor

    def expand(self, eta: Floats, y: Floats, offered: Bools | None = None) -> Expansion:
        """The log-likelihood is measured from a perfect fit's, and leaves out the dispersion."""
        terms = GuardedTerms(self.family, y, eta[0])
        return Expansion(terms.log_likelihood, terms.score, terms.expected_information())

    @property
    def moved(self) -> int:
        return 1

    def row_terms(
        self, eta: Floats, y: Floats, offered: Bools | None = None, shift: Floats | None = None
    ) -> RowTerms:
        return glm_terms(self.family, y, eta[0] if shift is None else eta[0] + shift[0])

    def start(self, y: Floats, weights: Floats) -> Sequence[float]:
        total = weights.sum()
        mean = self.family.starting_means(np.array([weights @ y / total]), total)
        return list(self.family.link.predictor(mean))

    def margins(self, y: Floats, offered: Bools | None = None) -> Iterator[Margin]:
        variance = self.family.variance_name
        link = self.family.link.name
        if variance in ("mu(1-mu)", "mu") and link not in ("identity", "sqrt"):
            has_ceiling = variance == "mu(1-mu)" and link != "log"
            yield y > 0, [1.0]
            yield ~(has_ceiling & (y == 1)), [-1.0]

    def r_lacks(self, *, flat: bool) -> str | None:
        return (
            "step control, which lt.Robust needs" if self.family.link.needs_step_control else None
        )


@dataclass(frozen=True, kw_only=True)
class GlmStage(FamilyStage, MeanStage):
    """`lt.bayesglm`'s stage: a family and a variance function, by R's names."""

    kind = "generalised linear"
    families = tuple(FAMILIES)

    family_name: str
    variance_name: str
    estimated_dispersion: float = 1.0

    @classmethod
    def from_options(cls, family: str, link: LinkLike | None, variance: str | None) -> Self:
        read = Family.read(family, link, variance)
        return cls(link=read.link, family_name=read.name, variance_name=read.variance_name)

    @cached_property
    def family(self) -> Family:
        return Family(self.family_name, self.link, self.variance_name)

    @property
    def is_share(self) -> bool:
        return self.family.is_binomial

    @property
    def mean_range(self) -> tuple[float, float]:
        return self.family.variance.lowest, self.family.variance.highest

    @property
    def dispersion(self) -> float:
        return self.estimated_dispersion

    def with_dispersion(self, dispersion: float) -> Self:
        return replace(self, estimated_dispersion=dispersion)

    def impossible(self, y: Floats) -> tuple[Bools, str]:
        return self.family.impossible(y)

    def variances(self, eta: Floats) -> Floats:
        return self.family.variance.of(self.link.mean(eta[0]))

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        if self.family.variance_name != "mu(1-mu)" or not isinstance(self.link, ProbabilityLink):
            return -2 * self.expand(eta, y).log_likelihood
        # R's guards would cap the deviance of a row that is far on the wrong side.
        perfect = special.xlogy(y, y) + special.xlogy(1 - y, 1 - y)
        return np.asarray(2 * (perfect - self.row_terms(eta, y).log_likelihood))

    def describe(self, categories: Sequence[Label]) -> str:
        line = f"Family {self.family_name}, {self.link} link"
        if categories:
            line += f", for the probability of {spell(categories[1])}"
        return line + (f", dispersion {self.dispersion:.4g}" if self.family.has_dispersion else "")

    def simulate(self, eta: Floats, trials: Ints, rng: np.random.Generator) -> Floats:
        name = self.family_name
        dispersion = self.dispersion
        if name.startswith("quasi"):
            raise SpecError(f"The {name} family has no distribution to draw outcomes from.")
        # A draw of the coefficients can give impossible means, under a link such as identity.
        with np.errstate(all="ignore"):
            mean = np.nan_to_num(self.link.mean(eta[0])).clip(*self.mean_range)
        if name == "gaussian":
            return rng.normal(mean, np.sqrt(dispersion))
        if name == "binomial":
            return rng.binomial(trials, mean).astype(np.float64)
        if name == "poisson":
            return np.asarray(rng.poisson(np.minimum(mean, 1e18)), np.float64)
        if name == "Gamma":
            return np.asarray(rng.gamma(1 / dispersion, mean * dispersion))
        return np.asarray(rng.wald(np.maximum(mean, 1e-300), 1 / dispersion))
