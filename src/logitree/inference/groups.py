"""Tables of group effects, and of the scales of groups and of pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from logitree.inference.estimand import Parameters, rows_for
from logitree.inference.fitted import FittedModel
from logitree.inference.uncertainty import INTERVAL_COLUMNS, critical_value
from logitree.model.group_terms import GroupTerm

_LEVEL = 0.95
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


def group_effects(model: FittedModel) -> pd.DataFrame:
    parts = []
    for term in model.structure.groups:
        grouping = model.structure.encoding.groupings[term.grouping]
        levels = np.array(grouping.levels, dtype=object)[term.slots >= 0]
        stages, group, names = _keys(model, term)
        for stage in dict.fromkeys(stages):
            own = [place for place, other in enumerate(stages) if other == stage]
            positions = term.effects[own].T.ravel()
            keys = {
                "stage": stage,
                "group": group,
                "level": np.repeat(levels, len(own)),
                "term": [names[place] for place in own] * len(levels),
            }
            effects = Parameters(model.params[positions], positions)
            parts.append(model.uncertainty.summarise(effects).table(keys, _LEVEL))
    if not parts:
        return pd.DataFrame(columns=["stage", "group", "level", "term", *INTERVAL_COLUMNS])
    return pd.concat(parts, ignore_index=True)


def scales(model: FittedModel) -> pd.DataFrame:
    lines = [line for term in model.structure.groups for line in _group_scales(model, term)]
    for scale in model.account.pooling.scales if model.account.pooling else ():
        lines.append(("all", scale.group, scale.term, *_on_log_scale(scale.estimate, scale.error)))
    return pd.DataFrame(lines, columns=["stage", "group", "term", *INTERVAL_COLUMNS])


def _on_log_scale(estimate: float, error: float) -> Numbers:
    if error > _AT_ZERO * estimate:
        return estimate, error, 0.0, estimate + critical_value(_LEVEL) * error
    margin = math.exp(critical_value(_LEVEL) * error / estimate) if estimate else math.nan
    return estimate, error, estimate / margin, estimate * margin


def _on_fishers_scale(correlation: float, error: float) -> Numbers:
    margin = critical_value(_LEVEL) * error / (1 - correlation**2)
    low, high = (math.tanh(math.atanh(correlation) + sign * margin) for sign in (-1, 1))
    return correlation, error, low, high


def _group_scales(model: FittedModel, term: GroupTerm) -> Iterator[tuple[object, ...]]:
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
    stages, group, names = _keys(model, term)
    for j, name in enumerate(names):
        yield stages[j], group, name, *_on_log_scale(sds[j], math.sqrt(sd_variances[j]))
    for j, k in combinations(range(len(names)), 2):
        if term.blocks[j] == term.blocks[k]:
            numbers = _on_fishers_scale(correlations[j, k], math.sqrt(variances[j, k]))
            where = stages[j] if stages[j] == stages[k] else f"{stages[j]} & {stages[k]}"
            yield where, group, f"cor({names[j]}, {names[k]})", *numbers
