"""The `pooling=` argument: which slopes the stages share, and how tightly."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.conditioning import condition
from logitree.data.encoding import Encoding
from logitree.errors import SpecError, listing
from logitree.model.priors import CoefPrior, by_term, require_known_terms, scale_divisors
from logitree.model.rules.tree import TreeRule
from logitree.model.stage_rows import CategoryRows, StagePlan
from logitree.spec.prior import Prior

# Codes among the scales, which are never negative. Not pooling at all differs from an infinite
# scale, which would still give the average slope a prior.
_NONE = -1.0
_BY_TERM = -2.0
_COMMON = -3.0
_WORDS = {"none": _NONE, "complete": 0.0, "partial": _BY_TERM, "common": _COMMON}
ALL_SLOPES = "slopes"


class ScalePrior(NamedTuple):
    """The gamma prior of a scale that is learned, and where the search for it starts.

    A shape above one keeps it off zero (Chung, Rabe-Hesketh, Dorie, Gelman and Liu, 2013).
    """

    start: float
    scale: float
    shape: float = 2.0


DEVIATION_SCALE_PRIOR = ScalePrior(start=0.5, scale=0.5)
SHARED_SCALE_PRIOR = ScalePrior(start=1.0, scale=2.5)


@dataclass(frozen=True, kw_only=True)
class Pooling:
    """Slopes that are each an average over stages plus deviations, on one standardised scale.

    Attributes:
        columns: The slopes' design columns.
        places: Slopes by stages: each one's place among that stage's columns, or -1.
        spread: What each is standardised by.
        scale: Of its deviations: 0 pools completely, and NaN is learned.
        learned: By name, the slopes that share each learned scale.
        shared: The prior of the standardised averages.
        learn_shared: Those whose prior is instead normal, with a scale that is learned.
    """

    columns: Ints
    places: Ints
    spread: Floats
    scale: Floats
    learned: dict[str, Ints]
    shared: CoefPrior
    learn_shared: Bools
    shared_scale_prior: ScalePrior = SHARED_SCALE_PRIOR


def read_pooling(given: Any) -> float | dict[str, float] | None:
    """A scale or a code for all slopes, or for some by term; None if nothing is pooled."""
    if isinstance(given, Mapping):
        scales = {str(term): _scale(value) for term, value in given.items()}
        return scales if set(scales.values()) - {_NONE} else None
    return None if given is None or _scale(given) == _NONE else _scale(given)


def only_complete(given: Any) -> Any:
    """The `pooling=` that keeps the slopes which are equal by definition, and frees the rest."""
    scales = read_pooling(given)
    if isinstance(scales, dict):
        return {term: "none" if scale else "complete" for term, scale in scales.items()}
    return "complete" if scales == 0 else "none"


def _scale(value: Any) -> float:
    if isinstance(value, str) and value in _WORDS:
        return _WORDS[value]
    if isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0:
        return _NONE if value == math.inf else float(value)
    raise SpecError(
        "pooling must be 'none', 'complete', 'partial', 'common', a scale that is not negative, "
        f"or a dict of these by term; got {value!r}."
    )


def require_one_direction(rule: TreeRule, *, tree_was_given: bool) -> None:
    """Slopes are comparable only if every stage asks "earlier or later?" along one order."""
    if not all(stage.is_yes_no for stage in rule.stages):
        reason = "an lt.Ordered stage has one slope for all its categories. Write it as a chain"
    elif len(rule.stages) < 2:
        reason = "there is only one stage"
    elif rule.ordered and not rule.stages_follow_order:
        reason = f"the tree does not follow the outcome's order, {listing(rule.categories)}"
    elif not rule.ordered and not tree_was_given:
        reason = (
            "the outcome has no order. Make it an ordered Categorical, or list it in order as tree="
        )
    elif not rule.ordered and not _is_chain(rule):
        reason = "the outcome has no order, and the tree is not a chain that could give it one"
    elif len({stage.family for stage in rule.stages}) > 1:
        reason = "their links differ, so their slopes are in different units"
    else:
        return
    raise SpecError(f"The stages cannot be pooled: {reason}.")


def _is_chain(rule: TreeRule) -> bool:
    return any(all(len(stage.branches[side]) == 1 for stage in rule.stages) for side in (0, 1))


def plan_pooling(
    scales: float | dict[str, float], plans: Sequence[StagePlan], rows: CategoryRows
) -> Pooling:
    encoding = rows.design.encoding
    columns, scale = _pooled_columns(scales, plans, encoding)
    found = [{column: place for place, column in enumerate(plan.side.columns)} for plan in plans]
    places = np.array([[stage.get(column, -1) for stage in found] for column in columns])
    weights = None if (rows.weights == 1).all() else rows.weights
    spread = condition(rows.x.columns(columns), weights, intercept=False)[0].spread
    priors = [
        _shared_prior(slope, plans, encoding.names[column])
        for slope, column in zip(places, columns, strict=True)
    ]
    mean, stated, df, scaled = np.array(priors).T
    in_units = stated / np.where(scaled, scale_divisors(True, spread), 1.0)
    default = Prior()
    factor = plans[0].stage.prior_factor
    untouched = (mean == default.mean) & (stated / factor == default.scale) & (df == default.df)
    names = np.array([encoding.terms[t].label for t in encoding.term_of_column[columns]], object)
    names[scale == _COMMON] = ALL_SLOPES
    is_learned = scale < 0
    return Pooling(
        columns=columns,
        places=places,
        spread=spread,
        scale=np.where(is_learned, np.nan, scale),
        learned={name: np.flatnonzero(is_learned & (names == name)) for name in names[is_learned]},
        shared=CoefPrior(mean * spread, in_units * spread, df),
        learn_shared=is_learned & untouched & (scaled > 0),
    )


def _pooled_columns(
    scales: float | dict[str, float], plans: Sequence[StagePlan], encoding: Encoding
) -> tuple[Ints, Floats]:
    for plan in plans:
        if not plan.side.intercept:
            raise SpecError(
                f"The stages cannot be pooled: {plan.where} has no intercept of its own."
            )
    slopes = np.concatenate([plan.side.columns[1:] for plan in plans])
    columns, stages = np.unique(slopes, return_counts=True)
    named = list(scales) if isinstance(scales, dict) else []
    require_known_terms("pooling", named, encoding, columns)
    scale = by_term(scales, _NONE, encoding, columns)
    for column in columns[(scale != _NONE) & (stages == 1)] if named else ():
        where = next(plan.where for plan in plans if column in plan.side.columns)
        raise SpecError(f"{encoding.names[column]!r} cannot be pooled: it is only in {where}.")
    pooled = (scale != _NONE) & (stages > 1)
    if not pooled.any():
        raise SpecError("The stages cannot be pooled: no slope is in more than one of them.")
    return columns[pooled], scale[pooled]


def _shared_prior(places: Ints, plans: Sequence[StagePlan], name: str) -> tuple[Any, ...]:
    priors = {
        (plan.prior.mean[at], plan.prior.scale[at], plan.prior.df[at], plan.scaled): plan.where
        for plan, at in zip(plans, places, strict=True)
        if at >= 0
    }
    if len(priors) > 1:
        first, second, *_ = priors.values()
        raise SpecError(
            f"{name!r} cannot be pooled: its prior differs between {first} and {second}."
        )
    return next(iter(priors))
