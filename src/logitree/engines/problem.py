"""What an engine is given, and what it returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.design.matrix import Matrix
from logitree.errors import LimitError, SpecError, require_choice
from logitree.limits import MAX_JOINT_PARAMETERS
from logitree.model.account import CoefPrior, StageAccount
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


@dataclass(frozen=True, kw_only=True)
class GlmProblem(Problem):
    """`row_weights` are the weights before any rows were merged; R's starting means use them."""

    y: Floats
    family: Family
    row_weights: Floats | float = 1.0

    @property
    def starting_dispersion(self) -> float:
        """arm starts from next to no noise, so that its first step all but ignores the prior."""
        return float(self.y.var(ddof=1)) / 1e4 if self.family.has_dispersion else 1.0


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Parameters, and a `factor` of their covariance, in the units of the problem's columns."""

    params: Floats
    factor: Floats
    account: StageAccount
    dispersion: float = 1.0
    df: float = math.inf
    r_warnings: list[str] = field(default_factory=list)


def choose_engine(
    engine: Any, where: str, *, r_lacks: str | None = None, numpy_lacks: str | None = None
) -> str:
    """R wherever it has exactly the model, unless the user insists. There is no fallback."""
    require_choice("engine", engine, ("auto", "r", "numpy"))
    chosen: str = ("numpy" if r_lacks else "r") if engine == "auto" else engine
    lacks, other_lacks = (r_lacks, numpy_lacks) if chosen == "r" else (numpy_lacks, r_lacks)
    if lacks and other_lacks:
        raise SpecError(
            f"Cannot fit {where}: R lacks {r_lacks}, and the NumPy engine {numpy_lacks}."
        )
    if lacks:
        raise SpecError(
            f"engine={engine!r} cannot fit {where}, because it lacks {lacks}. Use engine='auto'."
        )
    return chosen


def require_joint_size(problem: Problem, parameters: int) -> None:
    if parameters > MAX_JOINT_PARAMETERS:
        raise LimitError(
            f"Cannot fit {problem.where}: it has {parameters:,} coefficients to estimate together, "
            f"and the limit is {MAX_JOINT_PARAMETERS:,}. Use fewer terms or categories."
        )
