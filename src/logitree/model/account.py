"""A fit's account of how it was made: what it reports, beyond what prediction needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from logitree.arrays import Floats, Ints
from logitree.model.priors import CoefPrior
from logitree.model.problem import PseudoRows
from logitree.spec.prior import Scaling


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
    not ones that arm would take. `notes` say what the data leave undetermined, and are also
    raised as warnings; `remarks` are worth reading, but are no fault. Any group effects had so
    many `nodes` each: 1 is Laplace's method, and None as many as each group needed.
    Even then, the groupings that are `without_nodes` had one, since they cross another;
    `crossing_gain` is what their stages' log-likelihood has from averaging their curvature.
    """

    name: str
    engine: str
    method: str
    loglik: float
    counts: tuple[float, ...] = ()
    prior: CoefPrior | None = None
    stated_prior: CoefPrior | None = None
    scaled: Scaling = False
    notes: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    centres: Floats | None = None
    restarted: bool = False
    weight_boost: float = 1.0
    controlled: bool = False
    pseudo: PseudoRows | None = None
    nodes: int | None = 1
    without_nodes: tuple[str, ...] = ()
    crossing_gain: float = 0.0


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

    `shared` is the prior of the shared slopes in each column's own units.
    """

    columns: Ints
    spread: Floats
    scale: Floats
    shared: CoefPrior
    scales: tuple[PoolingScale, ...]


@dataclass(frozen=True, kw_only=True)
class Account:
    """How a whole fit was made.

    Attributes:
        call: As Python, for the version of logitree that ran it.
        loglik: At the estimate, without any prior. NaN for a pool of imputations.
        parameters: How many count in AIC; an effective number if slopes are partly pooled.
        columns: Those of the data that the fit used.
        stage_formulas: The right sides that differ from the formula's.
        joint: Whether the stages were fitted together.
        reading: The options with which the command line read the data file, if it did.
    """

    call: str
    outcome: str
    stages: tuple[StageAccount, ...]
    nobs: float
    loglik: float
    parameters: float
    missing_rows: int
    weightless_rows: int
    columns: tuple[str, ...]
    versions: dict[str, str]
    pooling: PoolingAccount | None = None
    stage_formulas: dict[str, str] = field(default_factory=dict)
    beliefs: tuple[BeliefAccount, ...] = ()
    joint: bool = False
    reading: dict[str, Any] = field(default_factory=dict)

    @property
    def notes(self) -> tuple[str, ...]:
        by_stage = (note for stage in self.stages for note in (*stage.notes, *stage.remarks))
        return (*by_stage, *(belief.complaint() for belief in self.beliefs if belief.contradicted))

    @property
    def aic(self) -> float:
        return 2 * (self.parameters - self.loglik)

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self.parameters - 2 * self.loglik

    @property
    def engine(self) -> str:
        return "+".join(sorted({stage.engine for stage in self.stages}, reverse=True))
