"""What a fit reports about itself, beyond what prediction needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from logitree.arrays import Floats
from logitree.spec.tree import Tree

FitKind: TypeAlias = Literal["nested", "bayesglm", "polr", "bayespolr", "multinom"]


@dataclass(frozen=True)
class CoefPrior:
    """A t prior for each coefficient, in the units of its own column.

    With `at_means`, the first is the prior of the linear predictor at the column
    means. `bin_counts` are a cumulative stage's pseudo-observations, by category.
    """

    mean: Floats
    scale: Floats
    df: Floats
    at_means: bool = False
    bin_counts: Floats | None = None


@dataclass(frozen=True)
class StageAccount:
    """`counts` are the observations down each branch; `prior` is None for maximum likelihood.

    `centres` are what was subtracted from columns that lay too far from zero,
    `restarted` says that R's own starting values diverged, and `weight_boost` is what
    the weights were multiplied by to keep arm's dispersion finite.
    """

    name: str
    engine: str
    method: str
    loglik: float
    counts: tuple[float, ...] = ()
    prior: CoefPrior | None = None
    notes: tuple[str, ...] = ()
    centres: Floats | None = None
    restarted: bool = False
    weight_boost: float = 1.0


@dataclass(frozen=True)
class Account:
    kind: FitKind
    formula: str
    outcome: str
    stages: tuple[StageAccount, ...]
    nobs: float
    parameters: float
    missing_rows: int
    weightless_rows: int
    tree: Tree | None = None
    stage_formulas: dict[str, str] = field(default_factory=dict)

    @property
    def loglik(self) -> float:
        return sum(stage.loglik for stage in self.stages)

    @property
    def aic(self) -> float:
        return 2 * (self.parameters - self.loglik)

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self.parameters - 2 * self.loglik

    @property
    def engine(self) -> str:
        return "+".join(sorted({stage.engine for stage in self.stages}, reverse=True))
