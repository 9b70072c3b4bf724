"""Flat priors under a link with a t distribution's tails, such as the cauchit.

As coefficients grow by a factor r, each observation on the wrong side costs only a factor of r to
the power of the t's degrees of freedom, while s directions of growth gain r to the power s. So if
few enough observations keep the outcomes from being separated, the posterior is improper.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.errors import SeparationError
from logitree.estimate.sampling.density import Density
from logitree.estimate.separation import separation
from logitree.estimate.setup import Setup
from logitree.model.problem import Problem
from logitree.model.structure import Structure
from logitree.spec.link import Cauchit, Robit

# How many of the most influential observations are left out in turn, and how many draws are tried.
_SUSPECTS = 8
_DRAWS_TRIED = 100


@dataclass(frozen=True)
class HeavyLink:
    """A stage that has such a link, with `df`, and a coefficient with no prior.

    Its `coefficients` are at those places among the parameters. It `is_alone` if no other stage,
    prior or belief holds any of them.
    """

    problem: Problem
    df: float
    coefficients: Ints
    is_alone: bool

    @classmethod
    def all_in(cls, density: Density, structure: Structure) -> list[HeavyLink]:
        found = []
        for part, stage in zip(density.block.parts, density.stages, strict=True):
            problem = part.problem
            link = problem.stage.link
            if isinstance(link, Cauchit | Robit) and np.isinf(problem.prior.scale).any():
                df = link.df if isinstance(link, Robit) else 1.0
                is_alone = problem.flat and not part.aided and len(density.stages) == 1
                found.append(cls(problem, df, structure.stage_coefficients[stage], is_alone))
        return found

    def check_mode(self, params: Floats) -> None:
        """Refuse, if the mode or the loss of one observation shows that there is no posterior."""
        if not self.is_alone:
            return
        self._check_direction(params)
        problem = self.problem
        y = problem.y
        is_mixed = y % 1 > 0
        lost = problem.weights * np.where(is_mixed, np.minimum(y, 1 - y), 1)
        x = problem.x.to_array()
        leverages = (x @ np.linalg.pinv((x.T * problem.weights) @ x) * x).sum(axis=1)
        fitted = np.exp(problem.stage.expand(self._eta(params), y, problem.offered).log_likelihood)
        is_light = (lost > 0) & (lost * self.df <= 1 + 1e-9)
        influence = leverages * np.where(is_mixed, 1, 1 - fitted) * is_light
        setup = Setup.of(problem)
        for row in np.argsort(-influence)[: min(_SUSPECTS, is_light.sum())]:
            is_it = np.arange(len(y)) == row
            without = replace(
                problem,
                y=np.where(is_it, y.round(), y),
                weights=np.where(is_it & ~is_mixed, 0, problem.weights),
            )
            if cause := separation(replace(setup, problem=without), with_priors=True):
                self._refuse(f"is improper, since but for one observation {cause}")

    def check_draws(self, draws: Floats, *, have_mixed: bool) -> None:
        """Likewise from parameters by draws. Chains that have not mixed may have had no end."""
        if self.is_alone:
            for params in draws.T[:: draws.shape[1] // _DRAWS_TRIED]:
                self._check_direction(params)
        if not have_mixed:
            self._refuse("may be improper, since the chains did not settle")

    def _eta(self, params: Floats) -> Floats:
        """Predictors by rows, without any offset, which does not grow with the coefficients."""
        stage = self.problem.stage
        x = self.problem.x
        left = params[self.coefficients]
        eta = []
        for predictor, used in enumerate(stage.columns):
            coef = np.zeros(x.width)
            coef[used], left = np.split(left, [len(coef[used])])
            eta.append(np.full(len(x), coef[0]) if stage.is_lone(predictor) else x.times(coef))
        return np.array(eta)

    def _check_direction(self, params: Floats) -> None:
        """Near these parameters, all directions put the same observations on the wrong side."""
        problem = self.problem
        eta = self._eta(params)
        if problem.stage.family:
            shares = np.where(eta[0] > 0, 1 - problem.y, problem.y)
        else:
            margins = problem.stage.margins(problem.y, problem.offered)
            shares = np.any([rows & (np.array(side) @ eta < 0) for rows, side in margins], axis=0)
        wrong = round(float(problem.weights @ shares), 9)
        if wrong * self.df <= len(self.coefficients):
            self._refuse(
                f"is improper, since the predictors separate all but {wrong:g} of the "
                f"observations, too few for {len(self.coefficients)} coefficients"
            )

    def _refuse(self, reason: str) -> NoReturn:
        raise SeparationError(
            f"Cannot sample {self.problem.where}: under a flat prior and a link with heavy tails, "
            f"its posterior {reason}. Give every coefficient a prior, such as lt.Prior()."
        )
