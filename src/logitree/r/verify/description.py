"""One stage of a fit, or one model saved in R, in terms that both sides share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from logitree.arrays import Floats

Shape: TypeAlias = Literal["glm", "polr", "multinom"]
# What a prior's scales were adjusted for.
Scaling: TypeAlias = Literal["nothing", "predictors", "outcome", "both"]

_CONVERSION = re.compile(r"(?:as\.)?(?:factor|ordered|relevel)\((.+?)(?:,.*)?\)")


class Key(NamedTuple):
    """A coefficient's label, in which a:b is b:a. Only a multinomial one has a `category`."""

    category: str
    parts: tuple[str, ...]

    @property
    def term(self) -> str:
        return ":".join(self.parts)


class ScaleKey(NamedTuple):
    """A group term's standard deviation (one term) or correlation (two)."""

    group: str
    terms: tuple[str, ...]

    def __str__(self) -> str:
        return f"{'sd' if len(self.terms) == 1 else 'cor'}({', '.join(self.terms)} | {self.group})"


RESIDUAL = ScaleKey("", ("Residual",))


class TPrior(NamedTuple):
    """One coefficient's prior, in the units of its column."""

    mean: float
    scale: float
    df: float


class Coding(NamedTuple):
    """A factor's levels, and R's name for its contrasts."""

    levels: tuple[str, ...]
    contrasts: str


@dataclass(frozen=True, kw_only=True)
class Model:
    """What can be compared. `priors` leaves out the flat ones, and `loglik` is NaN if unknown."""

    function: str
    shape: Shape
    link: str
    keys: list[Key]
    coef: Floats
    loglik: float
    categories: tuple[str, ...]
    factors: dict[str, Coding]
    priors: dict[Key, TPrior]
    bin_counts: tuple[float, ...]
    scales: dict[ScaleKey, float]
    reml: bool
    # The categories of a failure and of a success, for a yes/no stage of a tree.
    sides: tuple[frozenset[str], ...] = ()

    @property
    def has_prior(self) -> bool:
        return bool(self.priors or self.bin_counts)


@dataclass(frozen=True, kw_only=True)
class Stage(Model):
    """One stage of a logitree fit.

    Attributes:
        errors_given_scales: The standard errors if the group scales were known.
        counts_rows: Whether, as in `glm`, `observations` counts rows whatever their weights,
            and `loglik` includes binomial coefficients.
        additions: What the fit has that no R model has, such as "beliefs".
        nodes: For each group effect: 1 is Laplace's method, and None as many as are needed.
        across_stages: How its group effects are related to other stages'.
        is_tied: Whether it shares its likelihood with other stages, and so has no `loglik`.
    """

    name: str
    covariance: Floats
    errors_given_scales: Floats
    scale_errors: dict[ScaleKey, float]
    observations: float
    counts_rows: bool
    scaling: Scaling
    sandwich: bool
    sampling_weights: bool
    additions: tuple[str, ...]
    nodes: int | None
    across_stages: str
    is_tied: bool
    notes: tuple[str, ...]

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())


@dataclass(frozen=True, kw_only=True)
class SavedModel(Model):
    """A model saved in R.

    Attributes:
        by_design: Whether `errors` are from a survey's design, as in `svyglm`.
        scales_known: Whether `errors` take the group scales as known.
        log_orderings: The binomial coefficients' part of `loglik`.
        objective: The size of what R's optimiser minimised, which its tolerance is relative to.
        nodes: `nAGQ`.
        lone_intercept: Whether it is from `clmm`'s routine for one random intercept.
    """

    errors: Floats | None
    by_design: bool
    scales_known: bool
    rows: float
    total_weight: float
    log_orderings: float
    objective: float
    nodes: int
    lone_intercept: bool
    converged: bool

    def observations_like(self, stage: Stage) -> float:
        return self.rows if stage.counts_rows else self.total_weight

    def loglik_like(self, stage: Stage) -> float:
        return self.loglik if stage.counts_rows else self.loglik - self.log_orderings

    def in_order_of(self, stage: Stage, values: Floats) -> Floats:
        """`values` by the stage's coefficients, with NaN for any that this model lacks."""
        by_key = dict(zip(self.keys, values, strict=True))
        return np.array([by_key.get(key, np.nan) for key in stage.keys])


def bare_name(variable: str) -> str:
    """The column in `ordered(x)` or the like: one side may convert it before the formula does."""
    while converted := _CONVERSION.fullmatch(variable):
        variable = converted[1]
    return variable.strip("`")


@dataclass(frozen=True)
class Labeller:
    """Turns one side's names into shared labels, given its factors as the formula wrote them."""

    factors: Sequence[str]

    def parts(self, term: str) -> tuple[str, ...]:
        for factor in sorted(self.factors, key=len, reverse=True):
            term = term.replace(factor, bare_name(factor))
        return tuple(sorted(term.replace("`", "").split(":")))

    def keys(self, terms: Sequence[str], shape: Shape, categories: Sequence[str]) -> list[Key]:
        owners = categories[1:] if shape == "multinom" else [""]
        each = len(terms) // len(owners)
        keys = []
        seen: Counter[Key] = Counter()
        for position, term in enumerate(terms):
            key = Key(owners[position // each], self.parts(term))
            seen[key] += 1
            # Level "1" of g and a column g1 share a name, and are then matched in order.
            keys.append(key if seen[key] == 1 else Key(key.category, (*key.parts, str(seen[key]))))
        return keys

    def scale_key(self, group: str, terms: Iterable[str]) -> ScaleKey:
        labels = sorted(":".join(self.parts(term)) for term in terms)
        return ScaleKey(":".join(self.parts(group)), tuple(labels))


def proper_priors(
    keys: Sequence[Key], mean: Floats, scale: Floats, df: Floats
) -> dict[Key, TPrior]:
    """The priors that are not flat. Cutpoints come last among `keys`, and may have none."""
    priors = zip(keys, map(TPrior, mean, scale, df), strict=False)
    return {key: prior for key, prior in priors if np.isfinite(prior.scale)}


def nonzero_counts(counts: Floats | None) -> tuple[float, ...]:
    return tuple(counts) if counts is not None and counts.any() else ()
