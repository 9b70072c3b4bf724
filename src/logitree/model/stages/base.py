"""What a stage must provide: one regression's likelihood, over one or more linear predictors.

Throughout, `eta` has a row for each of the stage's predictors, and the rows of the data run
along its last axis. Any axes between those two hold draws or quadrature nodes.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, Self, TypeAlias

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.availability import offered_branches
from logitree.data.matrix import as_slice
from logitree.errors import SpecError
from logitree.model.stages.row_terms import Expansion as Expansion
from logitree.model.stages.row_terms import RowTerms
from logitree.spec.aliases import LinkLike
from logitree.spec.family import Family
from logitree.spec.labels import Label, spell
from logitree.spec.link import Link

# What a linear predictor is made of:
#   "linear"    the formula's columns, with any intercept
#   "score"     the same without the intercept, whose place the cutpoints take
#   "cutpoint"  one parameter, and any nominal terms, above the cutpoint before it
#   "constant"  one parameter, such as the log of a shape
Role: TypeAlias = Literal["linear", "score", "cutpoint", "constant"]
# Unless the prior is flat, a constant has a normal prior about zero, of this scale.
CONSTANT_SCALE = 5.0
# Some rows, and the combination of their predictors whose growth improves their fit.
Margin: TypeAlias = tuple[Bools, Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class Stage(ABC):
    """One regression within a model. Its fields are saved with a fit, under their own names."""

    # The stage's name in a saved file.
    kind: ClassVar[str]
    # Which of R's models it is, if any: "glm", "polr" or "multinom".
    r_twin: ClassVar[str | None] = None
    # What to suggest when maximum likelihood has no answer.
    flat_advice: ClassVar[str] = (
        "Use the default prior, which always gives finite estimates, or simplify the formula."
    )
    # Likewise, how to end a suggestion with that of a prior.
    prior_advice: ClassVar[str] = ", or use the default prior."
    # Whether a row may be offered several of its branches, but not all.
    takes_partial_offers: ClassVar[bool] = False

    # The sign of a shift in its predictor that favours its first branch.
    direction: ClassVar[float] = 1.0

    name: str = ""

    if TYPE_CHECKING:

        @property
        def link(self) -> Link:
            """A field, where there is a choice of link."""

    @property
    def mean_range(self) -> tuple[float, float]:
        """The lowest and the highest that a prediction can be."""
        return 0.0, 1.0

    @property
    def roles(self) -> tuple[Role, ...]:
        """One for each linear predictor. Offsets go to the first."""
        return ("linear",)

    @cached_property
    def columns(self) -> list[slice]:
        """Which of the stage's columns each predictor uses, any intercept being the first."""
        return [slice(None if role == "linear" else 1) for role in self.roles]

    def is_lone(self, predictor: int) -> bool:
        """Whether a predictor is one parameter, the same in every row."""
        return self.columns[predictor] == slice(1)

    @property
    def moved(self) -> int:
        """How many predictors, from the first, take group effects. They need `row_terms`."""
        return 0

    def predictor_names(self, categories: Sequence[Label]) -> list[str]:
        """A lone parameter's name; or, for several linear predictors, what each is about."""
        return [""]

    @property
    def family(self) -> Family | None:
        """R's family, if this is a generalised linear model, for which arm's steps are defined."""
        return None

    @property
    def prior_factor(self) -> float:
        """What the prior's scales are multiplied by."""
        return 1.0

    def decided_rows(
        self, outcomes: Floats | Ints, available: Bools | None
    ) -> tuple[Ints | slice, Floats, Bools | None]:
        """The rows that it decides, their `y`, and the branches that they were offered."""
        return slice(None), np.asarray(outcomes, dtype=np.float64), available

    def expand(self, eta: Floats, y: Floats, offered: Bools | None = None) -> Expansion:
        """`offered` is branches by rows. An impossible `eta` gives a log-likelihood of NaN."""
        return self.row_terms(eta, y, offered).expansion()

    def row_terms(
        self, eta: Floats, y: Floats, offered: Bools | None = None, shift: Floats | None = None
    ) -> RowTerms:
        """The same in more detail, with a `shift` added to the moved predictors."""
        raise NotImplementedError

    @abstractmethod
    def start(self, y: Floats, weights: Floats) -> Sequence[float]:
        """A value for each predictor that roughly fits all the rows."""

    @abstractmethod
    def describe(self, categories: Sequence[Label]) -> str:
        """The stage in a few words, for the summary."""

    def margins(self, y: Floats, offered: Bools | None = None) -> Iterator[Margin]:
        """The ways to fit rows ever better, if the stage can suffer from separation.

        Each is a mask of rows, and a weight for each predictor: those rows' fit improves as that
        sum grows. A row that is fitted best at a finite value is listed in both directions.
        """
        return iter(())

    @property
    def survives_separation(self) -> bool:
        """Whether partial separation, which leaves the probabilities meaningful, is only noted."""
        return False

    def r_lacks(self, *, flat: bool) -> str | None:
        """What keeps R from fitting exactly this stage, if anything does."""
        return None if self.r_twin else f"a twin of the {self.kind} model"


@dataclass(frozen=True, kw_only=True)
class CategoryStage(Stage):
    """A stage that sends each row down one of its `branches`, which hold categories' positions."""

    branches: tuple[tuple[int, ...], ...]

    @property
    def categories(self) -> tuple[int, ...]:
        return sum(self.branches, ())

    @property
    def is_yes_no(self) -> bool:
        """Whether it models the probability of its first branch, by one predictor."""
        return False

    def branch_names(self, categories: Sequence[Label]) -> list[str]:
        return ["+".join(spell(categories[k]) for k in branch) for branch in self.branches]

    def outcome(self, taken: Ints) -> Floats:
        """The `y` of rows that took these branches."""
        return taken.astype(np.float64)

    def decided_rows(
        self, outcomes: Floats | Ints, available: Bools | None
    ) -> tuple[Ints | slice, Floats, Bools | None]:
        taken = np.full(len(outcomes), -1)
        for place, branch in enumerate(self.branches):
            taken[np.isin(outcomes, branch)] = place
        offered = None if available is None else offered_branches(self.branches, available)
        decided = taken >= 0 if offered is None else (taken >= 0) & (offered.sum(axis=0) > 1)
        kept = as_slice(np.flatnonzero(decided))
        if offered is None or not self.takes_partial_offers:
            return kept, self.outcome(taken[kept]), None
        return kept, self.outcome(taken[kept]), offered[:, kept]

    @abstractmethod
    def log_branches(self, eta: Floats) -> Floats:
        """The branches' log-probabilities: branches by rows."""

    @abstractmethod
    def log_slopes(self, eta: Floats) -> Floats:
        """Derivatives of `log_branches`: branches by predictors by rows."""

    def branch_shares(self, eta: Floats) -> Floats:
        """The branches' probabilities, for averages that need no accuracy in the far tails."""
        return np.exp(self.log_branches(eta))

    def share_slopes(self, eta: Floats, shares: Floats) -> Floats:
        """As `log_slopes`, where the `branch_shares` are known."""
        return self.log_slopes(eta)

    def decide(self, eta: Floats, uniform: Floats) -> tuple[Floats, Floats, Ints]:
        """The latent story, from uniform draws: a score, its noise, and the branch taken."""
        raise SpecError(
            "latent=True needs one tree of yes/no or ordered stages, or a binomial bayesglm."
        )


@dataclass(frozen=True, kw_only=True)
class MeanStage(Stage):
    """A stage for a numeric outcome, whose mean is the inverse `link` of the first predictor."""

    # The values of `lt.bayesglm`'s family= that ask for it.
    families: ClassVar[tuple[str, ...]]

    link: Link

    @classmethod
    @abstractmethod
    def from_options(cls, family: str, link: LinkLike | None, variance: str | None) -> Self:
        """From the arguments of `lt.bayesglm`, refusing any that do not apply."""

    @abstractmethod
    def simulate(self, eta: Floats, trials: Ints, rng: np.random.Generator) -> Floats:
        """One outcome for each row. `trials` are all 1, unless the outcome is a share."""

    @property
    def prior_factor(self) -> float:
        return self.link.prior_factor

    @property
    def is_share(self) -> bool:
        """Whether the outcome is a share of successes."""
        return False

    @property
    def mean_range(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def impossible(self, y: Floats) -> tuple[Bools, str]:
        """Which outcomes the stage cannot have, and what it needs instead."""
        return np.zeros(len(y), dtype=bool), "finite"

    def variances(self, eta: Floats) -> Floats:
        """Each row's variance, apart from any dispersion. Pearson residuals need it."""
        raise SpecError(f"The {self.kind} model has no Pearson residuals.")

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        """Each row's deviance, for a weight of one."""
        raise SpecError(f"The {self.kind} model has no deviance.")

    @property
    def dispersion(self) -> float:
        """What the variances are multiplied by."""
        return 1.0

    def with_dispersion(self, dispersion: float) -> Self:
        return self
