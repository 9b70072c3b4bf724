"""What a fit reports about itself, beyond what prediction needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from logitree.arrays import Floats, Ints
from logitree.spec.tree import Tree

FitKind: TypeAlias = Literal[
    "nested",
    "bayesglm",
    "polr",
    "bayespolr",
    "multinom",
    "ensemble",
    "one_vs_rest",
    "pairwise",
    "output_codes",
]


@dataclass(frozen=True)
class CoefPrior:
    """A t prior for each coefficient, in the units of its own column.

    With `at_means`, the first is the prior of the linear predictor at the column
    means; with `centres`, at those values. `bin_counts` are a cumulative stage's
    pseudo-observations, by category.
    """

    mean: Floats
    scale: Floats
    df: Floats
    at_means: bool = False
    bin_counts: Floats | None = None
    centres: Floats | None = None


@dataclass(frozen=True)
class PseudoRows:
    """Beliefs as weighted rows of one stage, which count in nothing but the estimates."""

    x: Floats
    y: Floats
    weights: Floats
    offset: Floats


@dataclass(frozen=True)
class BeliefAccount:
    """One stated probability. `p_value` compares it with the fit that has no beliefs."""

    at: str
    category: str
    probability: float
    spread: str
    fitted: float
    without_beliefs: float
    p_value: float

    @property
    def contradicted(self) -> bool:
        return self.p_value < 0.01

    def complaint(self) -> str:
        return (
            f"The data contradict the belief that {self.category} has probability "
            f"{self.probability:g} at {self.at}: without beliefs they give "
            f"{self.without_beliefs:.3g}."
        )


@dataclass(frozen=True)
class StageAccount:
    """How one stage was fitted. `counts` are the observations down each branch.

    `stated_prior` became `prior` by scaling, if `scaled`; both are None for maximum
    likelihood. The rest record what was done to keep arm on course: `centres` were
    subtracted from columns too far from zero, the fit was `restarted` from milder
    means, and the weights were multiplied by `weight_boost`. `controlled` steps are
    not ones that arm would take.
    """

    name: str
    engine: str
    method: str
    loglik: float
    counts: tuple[float, ...] = ()
    prior: CoefPrior | None = None
    stated_prior: CoefPrior | None = None
    scaled: bool = False
    notes: tuple[str, ...] = ()
    centres: Floats | None = None
    restarted: bool = False
    weight_boost: float = 1.0
    controlled: bool = False
    pseudo: PseudoRows | None = None


@dataclass(frozen=True)
class PoolingScale:
    """A scale of the standardised slopes. A fixed one has no `error`, and so NaN."""

    group: str
    term: str
    estimate: float
    error: float


@dataclass(frozen=True)
class PoolingAccount:
    """The pooled design `columns`, the `spread` of each, and the `scale` of its deviations.

    `shared` is the prior of the shared slopes in each column's own units, and
    `shared_estimated` whether its scale was learned from the data.
    """

    columns: Ints
    spread: Floats
    scale: Floats
    shared: CoefPrior
    shared_estimated: bool
    scales: tuple[PoolingScale, ...]


@dataclass(frozen=True)
class Call:
    """What was asked for, in a form that can be asked again of other rows.

    `arguments` are those that differ from their defaults, with columns' names in
    place of arrays. `explicit_formula` is `formula` with any dot written out.
    """

    function: FitKind
    formula: str
    explicit_formula: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        shown = {k: v.to_list() if isinstance(v, Tree) else v for k, v in self.arguments.items()}
        if "trees" in shown:
            shown["trees"] = [tree.to_list() for tree in shown["trees"]]
        arguments = "".join(f", {name}={value!r}" for name, value in shown.items())
        return f"lt.{self.function}({self.formula!r}, data{arguments})"


@dataclass(frozen=True)
class Account:
    """`columns` are those of the data that the fit used. `stage_formulas` are the right sides
    that differ from the formula's, and `joint` says that the stages were fitted together."""

    call: Call
    outcome: str
    stages: tuple[StageAccount, ...]
    nobs: float
    parameters: float
    missing_rows: int
    weightless_rows: int
    columns: tuple[str, ...]
    versions: dict[str, str]
    pooling: PoolingAccount | None = None
    stage_formulas: dict[str, str] = field(default_factory=dict)
    beliefs: tuple[BeliefAccount, ...] = ()
    joint: bool = False
    imputations: int = 1
    # Of a reduction, whose stages' own log-likelihoods do not add up to anything.
    combined_loglik: float | None = None

    @property
    def has_stages(self) -> bool:
        """False for R's own models, which are fitted in one piece."""
        return self.kind not in ("bayesglm", "polr", "bayespolr", "multinom")

    @property
    def is_one_model(self) -> bool:
        """False for what averages or pools several fits."""
        return self.imputations == 1 and self.combined_loglik is None

    @property
    def has_sandwich(self) -> bool:
        return bool(self.call.arguments.keys() & {"sampling_weights", "cluster"})

    @property
    def notes(self) -> tuple[str, ...]:
        complaints = (belief.complaint() for belief in self.beliefs if belief.contradicted)
        return (*(note for stage in self.stages for note in stage.notes), *complaints)

    @property
    def kind(self) -> FitKind:
        return self.call.function

    @property
    def formula(self) -> str:
        return self.call.formula

    @property
    def tree(self) -> Tree | None:
        return self.call.arguments.get("tree")

    @property
    def loglik(self) -> float:
        return (
            sum(stage.loglik for stage in self.stages)
            if self.combined_loglik is None
            else self.combined_loglik
        )

    @property
    def aic(self) -> float:
        return 2 * (self.parameters - self.loglik)

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self.parameters - 2 * self.loglik

    @property
    def engine(self) -> str:
        return "+".join(sorted({stage.engine for stage in self.stages}, reverse=True))
