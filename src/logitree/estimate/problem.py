"""What an engine is given, and what it returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix
from logitree.errors import LimitError
from logitree.limits import MAX_JOINT_PARAMETERS
from logitree.model.account import CoefPrior, PseudoRows, StageAccount
from logitree.spec.family import Family

MAX_STEPS = 1_000


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One regression on the rows of `x`, whose columns have the given `names`.

    `prior` is as the user stated it, before any scaling. `where` names the problem
    in messages. `repeats` says how many observations each row stands for when priors
    are scaled (None for one each), and `weights` how much it counts in the likelihood.
    """

    name: str
    where: str
    x: Matrix
    names: list[str]
    intercept: bool
    weights: Floats
    repeats: Floats | None
    offset: Floats | None
    prior: CoefPrior
    scaled: bool

    @property
    def flat(self) -> bool:
        return bool(np.isinf(self.prior.scale).all())


@dataclass(frozen=True)
class Varying:
    """Columns `z` whose coefficients vary by `groups`, numbered from zero with none unused.

    `blocks` are the sizes of the runs of columns whose effects are correlated.
    """

    name: str
    groups: Ints
    z: Floats
    blocks: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class GlmProblem(Problem):
    """`row_weights` are the weights before any rows were merged; R's starting means use them."""

    y: Floats
    family: Family
    row_weights: Floats | float = 1.0
    varying: tuple[Varying, ...] = ()
    # Beliefs, already added as the last rows.
    pseudo: PseudoRows | None = None

    def loglik(self, eta: Floats) -> float:
        own = slice(None if self.pseudo is None else -len(self.pseudo.y))
        return self.family.loglik(self.y[own], eta[own], self.weights[own])

    @property
    def starting_dispersion(self) -> float:
        """arm starts from next to no noise, so that its first step all but ignores the prior."""
        return float(self.y.var(ddof=1)) / 1e4 if self.family.has_dispersion else 1.0


@dataclass(frozen=True)
class GroupEstimate:
    """`params` are each factor's root and then each factor's effects, column by column.

    `factor` continues the estimate's own. `conditional` are further sources, as positions
    in `params` and a factor, for the effects given everything else. `scales` are the
    solver's own parameters, from which it can resume.
    """

    params: Floats
    factor: Floats
    conditional: list[tuple[Ints, Any]]
    scales: Floats


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Parameters, and a `factor` of their covariance, in the units of the problem's columns."""

    params: Floats
    factor: Floats
    account: StageAccount
    dispersion: float = 1.0
    df: float = math.inf
    groups: GroupEstimate | None = None
    r_warnings: list[str] = field(default_factory=list)


def require_joint_size(problem: Problem, parameters: int) -> None:
    if parameters > MAX_JOINT_PARAMETERS:
        raise LimitError(
            f"Cannot fit {problem.where}: it has {parameters:,} coefficients to estimate together, "
            f"and the limit is {MAX_JOINT_PARAMETERS:,}. Use fewer terms or categories."
        )
