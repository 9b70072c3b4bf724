"""What the solver maximises: a likelihood and some penalties."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from logitree.arrays import Floats, Ints


class Point(ABC):
    """The expansion of a log-likelihood, times the dispersion, about some coefficients."""

    deviance: float
    gradient: Floats

    @abstractmethod
    def information(self) -> Floats:
        """A curvature that is safe to step by."""

    def exact_information(self) -> Floats:
        """The curvature that errors come from."""
        return self.information()


class Likelihood(ABC):
    """The data's part of a posterior."""

    dispersion = 1.0
    # If not, its maximum may be at a jump, where the gradient is not zero.
    is_smooth = True
    # The coefficients that must stay above zero.
    positive: Ints = np.arange(0)
    # Whether its information is only rough, so that steps take longer to settle.
    is_rough = False

    @abstractmethod
    def at(self, coef: Floats) -> Point | None:
        """None where the coefficients give impossible means."""

    def update(self, before: Point, after: Point, factor: Floats) -> Point:
        """Take note of a step whose unscaled covariance has this factor.

        It returns `after`; or, if the likelihood has revised itself, that point anew.
        """
        return after


class Penalty(ABC):
    """A prior's part of a posterior."""

    @abstractmethod
    def value(self, coef: Floats) -> float:
        """Minus twice the log prior, up to a constant."""

    @abstractmethod
    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        """The gradient of the log prior, and a precision that is safe to step by."""

    def curvature(self, coef: Floats) -> Floats:
        """The precision that errors come from."""
        return self.expand(coef)[1]

    def update(self, coef: Floats, factor: Floats) -> None:  # noqa: B027
        """Revise any scales, given coefficients whose covariance has this factor."""
