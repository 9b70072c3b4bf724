"""A yes/no stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.model.stages.base import CategoryStage
from logitree.model.stages.glm import FamilyStage
from logitree.spec.family import Family
from logitree.spec.labels import Label
from logitree.spec.link import ProbabilityLink


@dataclass(frozen=True, kw_only=True)
class BinaryStage(FamilyStage, CategoryStage):
    """A binomial regression for the probability of the first of two branches."""

    kind = "yes/no"

    link: ProbabilityLink

    @cached_property
    def family(self) -> Family:
        return Family.binomial(self.link)

    @property
    def is_yes_no(self) -> bool:
        return True

    def outcome(self, taken: Ints) -> Floats:
        return 1.0 - taken

    def log_branches(self, eta: Floats) -> Floats:
        return np.array(self.link.log_tails(eta[0]))

    def log_slopes(self, eta: Floats) -> Floats:
        slopes = self.link.density_ratio(eta[0], self.log_branches(eta))
        slopes[1] *= -1
        return slopes[:, None]

    def branch_shares(self, eta: Floats) -> Floats:
        if not self.family.is_canonical:
            return super().branch_shares(eta)
        shares = np.empty((2, *eta.shape[1:]))
        odds = np.exp(np.minimum(eta[0], 700.0))
        np.divide(1, 1 + odds, out=shares[1])
        np.multiply(odds, shares[1], out=shares[0])
        return shares

    def share_slopes(self, eta: Floats, shares: Floats) -> Floats:
        if not self.family.is_canonical:
            return self.log_slopes(eta)
        return np.stack([shares[1], -shares[0]])[:, None]

    def decide(self, eta: Floats, uniform: Floats) -> tuple[Floats, Floats, Ints]:
        """The first branch is taken if score + noise > 0."""
        noise = -self.link.noise(uniform)
        return eta[0], noise, (eta[0] + noise <= 0).astype(np.intp)

    def describe(self, categories: Sequence[Label]) -> str:
        first, second = self.branch_names(categories)
        return f"Probability of {first} rather than {second}, {self.link} link"
