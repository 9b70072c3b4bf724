"""The whole of a request to fit a model, apart from its data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from logitree.errors import LimitError, SpecError, require_choice
from logitree.formula.terms import Formula, parse_formula
from logitree.limits import MAX_NODES
from logitree.spec.aliases import (
    BySlope,
    ContrastsLike,
    LinkLike,
    PoolingLike,
    PriorLike,
    Seed,
    TreeLike,
)
from logitree.spec.arguments import positive_count
from logitree.spec.belief import Belief
from logitree.spec.labels import Label
from logitree.spec.models import MODELS, Model
from logitree.spec.prior import Prior, Scaling
from logitree.spec.replicates import Replicates
from logitree.spec.tree import Tree

ENGINES = ("auto", "r", "numpy")
# These decide how an estimate is reached, and never what it is.
_ROUTE = ("engine", "maxit", "n_jobs")
# Fitting settles these, so a call that is to give the same fit must state them.
_SETTLED = ("tree", "trees", "code")


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """A call to one of the fitting functions, with every default filled in.

    Each option is the argument of that name, except that columns are always given by name.
    The defaults are in the functions' signatures: here, None marks an option that is unset, or
    that the model does not take. A fit's own spec has its tree, or its trees or code, settled.

    Attributes:
        model: The function's name.
        formula: As it was written.
        explicit_formula: The same, with any dot written out.
        stated: The options that the caller set, which are those that a printed call shows.
        parsed: The formula's terms, if they have been read already.
        as_glmer: Whether a flat prior also asks for glmer's integration. A refit inside another
            answer may drop the prior alone.
    """

    model: str
    formula: str
    explicit_formula: str
    stated: tuple[str, ...] = ()
    parsed: Formula | None = field(default=None, repr=False)
    as_glmer: bool = field(default=True, repr=False)

    # The predictors
    stage_formulas: Mapping[str, str] | None = None
    nominal: str | None = None
    contrasts: ContrastsLike | None = None
    keep_order: bool | None = None
    offset: str | None = None
    baseline: str | Mapping[Label, str] | None = None
    baseline_slope: bool | None = None

    # The observations
    weights: str | None = None
    sampling_weights: str | None = None
    cluster: str | None = None
    strata: str | None = None
    fpc: str | None = None
    replicates: Replicates | None = None
    available: Mapping[Label, str] | None = None

    # The stages
    tree: TreeLike | None = None
    link: LinkLike | Mapping[str, LinkLike] | None = None
    inclusive: float | str | None = None
    across_stages: str | None = None
    method: str | None = None
    family: str | None = None
    variance: str | None = None
    trees: int | str | Sequence[TreeLike] | None = None
    weighting: str | None = None
    pairs: Sequence[Sequence[Label]] | None = None
    code: int | Mapping[Label, Sequence[int]] | None = None
    seed: Seed = None

    # The prior, in our terms or in R's
    prior: PriorLike | None = None
    pooling: PoolingLike | None = None
    beliefs: Sequence[Belief] | None = None
    prior_mean: BySlope | None = None
    prior_scale: BySlope | None = None
    prior_df: BySlope | None = None
    prior_mean_for_intercept: float | None = None
    prior_scale_for_intercept: float | None = None
    prior_df_for_intercept: float | None = None
    prior_counts_for_bins: float | Sequence[float] | None = None
    scaled: Scaling | None = None

    # The estimation
    quadrature: int | None = None
    reml: bool | None = None
    engine: str | None = None
    maxit: int | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        require_choice("engine", self.engine, ENGINES)
        for name in ("baseline_slope", "keep_order", "reml"):
            if not isinstance(value := getattr(self, name), bool | None):
                raise SpecError(f"{name} must be True or False; got {value!r}.")
        if self.baseline_slope and self.baseline is None:
            raise SpecError("baseline_slope=True needs a baseline=.")
        if self.maxit is not None:
            positive_count("maxit", self.maxit)
        if self.across_stages is not None:
            require_choice(
                "across_stages", self.across_stages, ("correlated", "shared", "independent")
            )
        if (
            self.quadrature is not None
            and positive_count("quadrature", self.quadrature) > MAX_NODES
        ):
            raise LimitError(f"quadrature is at most {MAX_NODES} nodes; got {self.quadrature}.")
        given = self.inclusive
        is_number = (
            isinstance(given, Real) and not isinstance(given, bool) and -1 <= float(given) <= 2
        )
        if not (given is None or is_number or (isinstance(given, str) and given == "estimate")):
            raise SpecError(
                "inclusive must be 'estimate', or a number from -1 to 2, where 0 is the plain tree "
                f"and 1 the multinomial logit; got {given!r}."
            )
        if self.beliefs is not None:
            object.__setattr__(self, "beliefs", Belief.listed(self.beliefs))

    @property
    def kind(self) -> Model:
        return MODELS[self.model]

    @cached_property
    def terms(self) -> Formula:
        return self.parsed or parse_formula(self.explicit_formula, (), keep_order=self.keeps_order)

    def stage_terms(self, right_side: str) -> Formula:
        """A stage's own right side, in which a dot stands for the formula's."""
        return parse_formula(
            right_side, (), parent=self.explicit_formula, keep_order=self.keeps_order
        )

    @property
    def keeps_order(self) -> bool:
        """Whether terms stay as written. Unless told, that follows arm or, with no prior, glm."""
        if self.keep_order is not None:
            return self.keep_order
        scale = self.prior.scale if isinstance(self.prior, Prior) else self.prior_scale
        is_flat = isinstance(scale, float | list) and bool(np.all(np.equal(scale, np.inf)))
        return "keep_order" in self.kind.options and not is_flat

    @property
    def has_survey_design(self) -> bool:
        return any((self.sampling_weights, self.cluster, self.strata, self.fpc, self.replicates))

    def without_design(self) -> Spec:
        """The same estimates, without the parts of a survey's design that only errors need."""
        return replace(self, cluster=None, strata=None, fpc=None, replicates=None)

    @property
    def baseline_columns(self) -> list[str]:
        if isinstance(self.baseline, str):
            return [self.baseline]
        return list((self.baseline or {}).values())

    @property
    def columns(self) -> list[str]:
        """The columns that options name, which a dot in the formula leaves out."""
        replicates = self.replicates.columns if self.replicates else ()
        design = (self.sampling_weights, self.cluster, self.strata, self.fpc, *replicates)
        single = (self.weights, *design, self.offset)
        return [*filter(None, single), *(self.available or {}).values(), *self.baseline_columns]

    @property
    def options(self) -> dict[str, Any]:
        """The arguments, by name, that ask for this very model."""
        return {name: getattr(self, name) for name in self.kind.options}

    def without_priors(self) -> Spec:
        """The same model, by maximum likelihood and with nothing shared between stages."""
        arms: dict[str, Any] = {name: None for name in self.options if name.startswith("prior_")}
        arms["prior"] = Prior.flat()
        model = "polr" if self.model == "bayespolr" else self.model
        unshared = replace(self, beliefs=None, pooling=None, scaled=None, engine="auto")
        return replace(unshared, model=model, keep_order=self.keeps_order, **arms)

    def differences(self, other: Spec) -> list[str]:
        """The options that make `other` another model."""
        if self.model != other.model:
            return ["model"]
        theirs = other.options
        return [
            name
            for name, value in self.options.items()
            if name not in _ROUTE and value != theirs[name]
        ]

    def as_call(self) -> str:
        """Python that gives this fit."""
        shown = {name: getattr(self, name) for name in (*self.stated, *_SETTLED)}
        return call_text(self.model, self.formula, shown)


def call_text(function: str, formula: str, arguments: Mapping[str, Any]) -> str:
    def written(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        return value.text if isinstance(value, Tree) else repr(value)

    shown = (f", {name}={written(v)}" for name, v in arguments.items() if v is not None)
    return f"lt.{function}({formula!r}, data{''.join(shown)})"
