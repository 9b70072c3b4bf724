"""Tables of group effects, and of the scales of groups and of pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.inference.draws import DrawnSummary
from logitree.inference.estimand import Parameters, rows_for
from logitree.inference.fitted import FittedModel
from logitree.inference.uncertainty import INTERVAL_COLUMNS, critical_value
from logitree.model.group_terms import GroupTerm
from logitree.spec.arguments import DEFAULT_LEVEL

# A scale with an error of so many times itself is at zero, which has no logarithm.
_AT_ZERO = 20
Numbers = tuple[float, float, float, float]


def _predictor_names(model: FittedModel) -> list[str]:
    """For each linear predictor that can have group effects, its stage or its category."""
    rule = model.rule
    return [
        name or stage.name or model.account.outcome
        for stage in rule.stages
        for name in stage.predictor_names(rule.categories)
    ]


def _keys(model: FittedModel, term: GroupTerm) -> tuple[list[str], str, list[str]]:
    """Each distinct effect's stage, the grouping, and each one's column."""
    encoding = model.structure.encoding
    names = _predictor_names(model)
    is_shared = len(term.distinct) < len(term.columns)
    stages = ["all" if is_shared else names[p] for p in term.predictors[term.distinct]]
    return (
        stages,
        encoding.groupings[term.grouping].name,
        [encoding.names[j] for j in term.columns[term.distinct]],
    )


def effect_keys(model: FittedModel, term: GroupTerm) -> Iterator[tuple[dict[str, Any], Ints]]:
    """For each stage, the columns that name its effects, and their places among the parameters."""
    grouping = model.structure.encoding.groupings[term.grouping]
    levels = np.array(grouping.levels, dtype=object)[term.slots >= 0]
    stages, group, names = _keys(model, term)
    for stage in dict.fromkeys(stages):
        places = [place for place, other in enumerate(stages) if other == stage]
        keys = {
            "stage": stage,
            "group": group,
            "level": np.repeat(levels, len(places)),
            "term": [names[place] for place in places] * len(levels),
        }
        yield keys, term.effects[places].T.ravel()


def group_effects(model: FittedModel) -> pd.DataFrame:
    parts = []
    for term in model.structure.groups:
        for keys, positions in effect_keys(model, term):
            effects = Parameters(model.params[positions], positions)
            parts.append(model.uncertainty.summarise(effects).table(keys, DEFAULT_LEVEL))
    if not parts:
        return pd.DataFrame(columns=["stage", "group", "level", "term", *INTERVAL_COLUMNS])
    return pd.concat(parts, ignore_index=True)


def scales(model: FittedModel) -> pd.DataFrame:
    lines = [line for term in model.structure.groups for line in _group_scales(model, term)]
    for scale in model.account.pooling.scales if model.account.pooling else ():
        numbers = _on_log_scale(scale.estimate, scale.error)
        if model.sampled and not math.isnan(scale.error):
            numbers = _from_draws(model.sampled.other(scale.term))
        lines.append(("all", scale.group, scale.term, *numbers))
    return pd.DataFrame(lines, columns=["stage", "group", "term", *INTERVAL_COLUMNS])


def _from_draws(draws: Floats) -> Numbers:
    summary = DrawnSummary.of(draws)
    low, high = summary.limits(DEFAULT_LEVEL)
    return float(summary.estimate), float(summary.std_error), float(low), float(high)


def _on_log_scale(estimate: float, error: float) -> Numbers:
    if error > _AT_ZERO * estimate:
        return estimate, error, 0.0, estimate + critical_value(DEFAULT_LEVEL) * error
    margin = math.exp(critical_value(DEFAULT_LEVEL) * error / estimate) if estimate else math.nan
    return estimate, error, estimate / margin, estimate * margin


def _on_fishers_scale(correlation: float, error: float) -> Numbers:
    margin = critical_value(DEFAULT_LEVEL) * error / (1 - correlation**2)
    low, high = (math.tanh(math.atanh(correlation) + sign * margin) for sign in (-1, 1))
    return correlation, error, low, high


def _scale_keys(model: FittedModel, term: GroupTerm) -> Iterator[tuple[int, int, str, str, str]]:
    """Pairs of effects, with their stage, grouping and name. A standard deviation's are equal."""
    stages, group, names = _keys(model, term)
    for j, name in enumerate(names):
        yield j, j, stages[j], group, name
    for j, k in combinations(range(len(names)), 2):
        if term.blocks[j] == term.blocks[k]:
            where = stages[j] if stages[j] == stages[k] else f"{stages[j]} & {stages[k]}"
            yield j, k, where, group, f"cor({names[j]}, {names[k]})"


def scale_draws(
    model: FittedModel, term: GroupTerm, params: Floats
) -> Iterator[tuple[str, str, str, Floats]]:
    """Each standard deviation and correlation, at draws of the parameters."""
    root = params[term.root[term.distinct]]
    sds = np.sqrt((root**2).sum(axis=1))
    for j, k, stage, group, name in _scale_keys(model, term):
        values = sds[j] if j == k else (root[j] * root[k]).sum(axis=0) / (sds[j] * sds[k])
        yield stage, group, name, values


def _group_scales(model: FittedModel, term: GroupTerm) -> Iterator[tuple[object, ...]]:
    if model.sampled:
        for *keys, draws in scale_draws(model, term, model.sampled.values):
            yield *keys, *_from_draws(draws)
        return
    positions = term.root[term.distinct]
    root = model.params[positions]
    sds = np.sqrt(np.maximum((root**2).sum(axis=1), 1e-300))
    directions = root / sds[:, None]
    correlations = (directions @ directions.T).clip(-1 + 1e-15, 1 - 1e-15)
    sd_variances = np.zeros(len(sds))
    variances = np.zeros_like(correlations)
    for moved, rows in rows_for(model.uncertainty.all_factors, positions.ravel()):
        moves = np.zeros((positions.size, rows.shape[1]))
        moves[moved] = rows if isinstance(rows, np.ndarray) else rows.toarray()
        # How each row of the root moves along each one's direction, relative to its length.
        along = directions @ moves.reshape(*root.shape, -1) / sds[:, None, None]
        stretch = along.diagonal().T
        sd_variances += (stretch**2).sum(axis=1) * sds**2
        half = along - correlations[..., None] * stretch[:, None]
        variances += ((half + half.swapaxes(0, 1)) ** 2).sum(axis=2)
    for j, k, *keys in _scale_keys(model, term):
        if j == k:
            yield *keys, *_on_log_scale(sds[j], math.sqrt(sd_variances[j]))
        else:
            yield *keys, *_on_fishers_scale(correlations[j, k], math.sqrt(variances[j, k]))
