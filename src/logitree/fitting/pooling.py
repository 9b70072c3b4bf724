"""The `pooling=` argument: which slopes the stages share, and how tightly."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.errors import SpecError, listing
from logitree.estimate.conditioning import condition
from logitree.estimate.joint import JointEstimate
from logitree.estimate.pooling import Pooling
from logitree.fitting.priors import by_term, link_factor, require_known_terms
from logitree.fitting.stages import StageData, StagePlan
from logitree.model.account import CoefPrior, PoolingAccount, PoolingScale
from logitree.model.rules import TreeRule
from logitree.model.stages import BinaryStage
from logitree.spec.prior import DEFAULT_SCALE, Prior

# Not pooled at all, unlike an infinite scale, which still gives the average slope a prior.
_NONE = -1.0
_WORDS = {"none": _NONE, "complete": 0.0, "partial": math.nan}


def read_pooling(given: Any) -> float | dict[str, float]:
    """A scale for all slopes, or some by term: 0 is complete pooling, and NaN is estimated."""
    if isinstance(given, Mapping):
        return {str(term): _scale(value) for term, value in given.items()}
    return _scale(given)


def is_pooled(scales: float | dict[str, float]) -> bool:
    return any(
        scale != _NONE for scale in (scales.values() if isinstance(scales, dict) else [scales])
    )


def _scale(value: Any) -> float:
    if isinstance(value, str) and value in _WORDS:
        return _WORDS[value]
    if isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0:
        return _NONE if value == math.inf else float(value)
    raise SpecError(
        "pooling must be 'none', 'complete', 'partial', a scale that is not negative, "
        f"or a dict of these by term; got {value!r}."
    )


def require_one_direction(rule: TreeRule, tree_was_given: bool) -> None:
    """Slopes are comparable only if every stage asks "earlier or later?" along one order."""
    leaves = sum(rule.stages[0].branches, ())
    if len(rule.stages) < 2:
        reason = "there is only one stage"
    elif rule.ordered and list(leaves) not in (sorted(leaves), sorted(leaves, reverse=True)):
        reason = f"the tree does not follow the outcome's order, {listing(rule.categories)}"
    elif not rule.ordered and not tree_was_given:
        reason = (
            "the outcome has no order. Make it an ordered Categorical, or list it in order as tree="
        )
    elif not rule.ordered and not _is_chain(rule):
        reason = "the outcome has no order, and the tree is not a chain that could give it one"
    elif len({stage.link for stage in rule.stages if isinstance(stage, BinaryStage)}) > 1:
        reason = "their links differ, so their slopes are in different units"
    else:
        return
    raise SpecError(f"The stages cannot be pooled: {reason}.")


def _is_chain(rule: TreeRule) -> bool:
    return any(all(len(stage.branches[side]) == 1 for stage in rule.stages) for side in (0, 1))


def plan_pooling(
    scales: float | dict[str, float], plans: Sequence[StagePlan], data: StageData
) -> tuple[Pooling, Ints]:
    """The engine's instructions, and the design columns that they are about."""
    encoding = data.training.encoding
    for plan in plans:
        if not plan.side.intercept:
            raise SpecError(
                f"The stages cannot be pooled: {plan.where} has no intercept of its own."
            )
    columns, stages = np.unique(
        np.concatenate([plan.side.columns[1:] for plan in plans]), return_counts=True
    )
    named = list(scales) if isinstance(scales, dict) else []
    require_known_terms("pooling", named, encoding, columns)
    scale = by_term(scales, _NONE, encoding, columns).astype(np.float64)
    for column in columns[(scale != _NONE) & (stages == 1)] if named else ():
        where = next(plan.where for plan in plans if column in plan.side.columns)
        raise SpecError(f"{encoding.names[column]!r} cannot be pooled: it is only in {where}.")
    pooled = (scale != _NONE) & (stages > 1)
    if not pooled.any():
        raise SpecError("The stages cannot be pooled: no slope is in more than one of them.")
    columns, scale = columns[pooled], scale[pooled]
    found = [{column: place for place, column in enumerate(plan.side.columns)} for plan in plans]
    places = np.array([[own.get(column, -1) for own in found] for column in columns])
    weights = data.choices.weights
    spread = condition(data.x.columns(columns), None if (weights == 1).all() else weights, False)[
        0
    ].spread
    priors = [
        _shared_prior(own, plans, encoding.names[column])
        for own, column in zip(places, columns, strict=True)
    ]
    mean, stated, df, scaled = np.array(priors).T
    stage = plans[0].stage
    assert isinstance(stage, BinaryStage)
    default = Prior()
    untouched = (
        (mean == default.mean)
        & (stated == DEFAULT_SCALE * link_factor(stage.link))
        & (df == default.df)
    )
    shared = CoefPrior(mean * spread, stated * np.where(scaled, 1.0, spread), df)
    return Pooling(
        places, spread, scale, shared, np.isnan(scale) & untouched & (scaled > 0)
    ), columns


def _shared_prior(places: Ints, plans: Sequence[StagePlan], name: str) -> tuple[float, ...]:
    priors = {
        (
            plan.prior.mean[place],
            plan.prior.scale[place],
            plan.prior.df[place],
            plan.scaled,
        ): plan.where
        for plan, place in zip(plans, places, strict=True)
        if place >= 0
    }
    if len(priors) > 1:
        first, second, *_ = priors.values()
        raise SpecError(
            f"{name!r} cannot be pooled: its prior differs between {first} and {second}."
        )
    return next(iter(priors))


def pooling_account(
    pooling: Pooling, columns: Ints, names: Sequence[str], fitted: JointEstimate
) -> PoolingAccount:
    scale: Floats = pooling.scale.copy()
    shared_scale, df = pooling.shared.scale.copy(), pooling.shared.df.copy()
    given = {value: np.flatnonzero(scale == value) for value in np.unique(scale[scale > 0])}
    lines = [
        PoolingScale(
            "stage",
            "slopes" if len(own) == len(scale) else ", ".join(names[columns[i]] for i in own),
            value,
            math.nan,
        )
        for value, own in given.items()
    ]
    if fitted.deviation_scale:
        scale[np.isnan(scale)] = fitted.deviation_scale[0]
        lines.append(PoolingScale("stage", "slopes", *fitted.deviation_scale))
    if fitted.shared_scale:
        shared_scale[pooling.estimate_shared], df[pooling.estimate_shared] = (
            fitted.shared_scale[0],
            math.inf,
        )
        lines.append(PoolingScale("term", "shared slopes", *fitted.shared_scale))
    shared = CoefPrior(pooling.shared.mean / pooling.spread, shared_scale / pooling.spread, df)
    return PoolingAccount(
        columns, pooling.spread, scale, shared, fitted.shared_scale is not None, tuple(lines)
    )
