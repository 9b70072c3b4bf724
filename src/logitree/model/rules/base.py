"""What every rule provides, so that each question about a fit is answered once.

`eta` holds all the stages' predictors, laid out as a stage's are. A rule's `outputs` are what
each row gets a prediction of: its categories, or the outcome's mean.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats, Ints
from logitree.data.response import Response
from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.model.stages.base import Role, Stage
from logitree.model.unknown_groups import UnknownEffects
from logitree.spec.labels import Label
from logitree.spec.spec import Spec

# From a quantity's derivatives by each predictor, its standard error and its interval's half-width.
Errors: TypeAlias = Callable[[list[Floats]], tuple[Floats, Floats]]
# Some predictors' positions, their values at quadrature nodes, and the nodes' weights.
Nodes: TypeAlias = tuple[Ints, Floats, Floats]


@dataclass(frozen=True)
class Context:
    """What a rule needs to know about rows, beyond their linear predictors.

    `available` is categories by rows, and `unknown` are group effects to average over.
    """

    available: Bools | None = None
    unknown: tuple[UnknownEffects, ...] = ()

    def for_draws(self) -> Context:
        """For predictors that have an axis of draws, which include any group effects."""
        return Context(None if self.available is None else self.available[:, None])


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """A way to combine stages. Its fields are saved with a fit, under their own names.

    `available` names the column that says whether a category, by position, was on offer.
    """

    # The rule's name in a saved file.
    kind: ClassVar[str]
    # Whether a stage's probabilities depend on other stages' predictors.
    couples_stages: ClassVar[bool] = False

    stages: tuple[Stage, ...]
    categories: tuple[Label, ...] = ()
    ordered: bool = False
    available: dict[int, str] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[slice]:
        """Each stage's linear predictors."""
        stops = accumulate(len(stage.roles) for stage in self.stages)
        return [slice(*span) for span in pairwise([0, *stops])]

    @property
    def regressions(self) -> list[tuple[Stage, slice]]:
        """The parts whose log-likelihoods add up to the model's, each with its predictors."""
        return list(zip(self.stages, self.spans, strict=True))

    @property
    def roles(self) -> tuple[Role, ...]:
        """Of all the linear predictors."""
        return tuple(role for stage in self.stages for role in stage.roles)

    @property
    def cost(self) -> int:
        """About how many values the rule holds for each row."""
        return len(self.outputs)

    @property
    @abstractmethod
    def outputs(self) -> pd.Index[Any]: ...

    @abstractmethod
    def read_response(self, spec: Spec, table: Table) -> Response:
        """The observed outcomes, in this rule's terms."""

    # Predictions

    @abstractmethod
    def predict(self, eta: Floats, context: Context) -> Floats:
        """Outputs by rows."""

    @abstractmethod
    def slopes(self, eta: Floats, context: Context) -> list[Floats]:
        """For each linear predictor, the predictions' derivatives: outputs by rows.

        With unknown effects, those by each entry of their roots follow.
        """

    def predict_with_slopes(self, eta: Floats, context: Context) -> tuple[Floats, list[Floats]]:
        return self.predict(eta, context), self.slopes(eta, context)

    @abstractmethod
    def interval(self, eta: Floats, context: Context, errors: Errors) -> Floats:
        """The predictions, their standard errors, and their lower and upper limits."""

    @abstractmethod
    def branch_probabilities(self, eta: Floats, context: Context) -> list[Floats]:
        """What each stage predicts, given that a row reaches it."""

    def average(self, nodes: Iterator[Nodes], context: Context) -> Floats:
        """The mean prediction over `nodes`, which come in one set for each independent part."""
        ((_, eta, weights),) = nodes
        return np.asarray(weights @ self.predict(eta, context.for_draws()))

    @abstractmethod
    def labelled(self, values: Floats, index: pd.Index[Any]) -> pd.DataFrame | pd.Series[float]:
        """Outputs by rows, as users get them."""

    @abstractmethod
    def simulate(
        self, eta: Floats, context: Context, trials: Ints | None, rng: np.random.Generator
    ) -> Floats:
        """An outcome for each row: a number, or a category's position."""

    # The fit to outcomes, which are laid out as predictions are

    @abstractmethod
    def log_likelihood(self, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        """That of one observation in each row, up to a constant."""

    @abstractmethod
    def scores(self, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        """Predictors by rows: the derivatives of `log_likelihood`."""

    @abstractmethod
    def residuals(self, kind: str, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        """For a weight of one: outputs by rows, or one row for "deviance"."""

    # What only some rules can do. Each refuses, saying `what` was asked for.

    @property
    def gives_probabilities(self) -> bool:
        return True

    def probabilities(self, values: Floats) -> Floats:
        """Categories by rows, from predictions or outcomes."""
        return values

    @property
    def count_distribution(self) -> Literal["multinomial", "poisson"] | None:
        """How a row's observations are spread over the outputs, if its predictions alone say."""
        return "multinomial"

    def count_variances(self, predicted: Floats) -> Floats:
        """Of one observation's outcome under that distribution."""
        return predicted if self.count_distribution == "poisson" else predicted * (1 - predicted)

    @property
    def dispersion(self) -> float:
        return 1.0

    def with_dispersion(self, dispersion: float) -> Self:
        return self

    @property
    def stages_follow_order(self) -> bool:
        """Whether there are several, and each asks "earlier or later?" of an ordered outcome."""
        return False

    @property
    def single_tree(self) -> Any:
        """The rule itself, if it is one tree of categories; otherwise None."""
        return None

    def as_tree(self, what: str) -> Any:
        """The same probabilities, as a `TreeRule`."""
        raise SpecError(f"{what} needs one tree of stages, or a binomial bayesglm.")

    def as_yes_no_tree(self, what: str) -> Any:
        """The rule itself, if it is a `TreeRule` whose stages are all yes/no."""
        raise SpecError(f"{what} needs one tree whose stages are all yes/no, as lt.nested fits.")

    def as_mixture(self) -> Any:
        """The rule itself, if it is a `MixtureRule`."""
        raise SpecError("This is for lt.ensemble, which fits several trees.")

    def stage_columns(self) -> Sequence[Sequence[str]]:
        """For each stage, names for those of its branches that `predict_stages` shows."""
        raise SpecError("A bayesglm fit has no stages. Use predict().")

    def reached_offers(self, available: Bools) -> list[Bools]:
        """For each stage, which of its branches each row was offered."""
        return []

    def check_offers(self, available: Bools, rows: Bools, table: Table) -> None:  # noqa: B027
        """Refuse `rows` whose offer no stage can represent."""
