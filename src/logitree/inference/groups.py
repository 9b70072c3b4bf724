"""Tables of group effects, and of the scales of groups and of pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate, combinations, pairwise

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.inference.estimand import Linear, Parameters
from logitree.inference.fitted import FittedModel
from logitree.inference.uncertainty import INTERVAL_COLUMNS, critical_value
from logitree.model.structure import GroupTerm

_LEVEL = 0.95
Line = tuple[str, float, float, float, float]


def _names(model: FittedModel, term: GroupTerm) -> tuple[str, str]:
    """The term's stage and its grouping."""
    stage = model.rule.stages[model.structure.stage_of(term.predictor)]
    return stage.name or model.account.outcome, model.structure.encoding.groupings[
        term.grouping
    ].name


def group_effects(model: FittedModel) -> pd.DataFrame:
    encoding = model.structure.encoding
    parts = []
    for term in model.structure.groups:
        levels = np.array(encoding.groupings[term.grouping].levels, dtype=object)[term.slots >= 0]
        positions = term.effects.T.ravel()
        (stage, group) = _names(model, term)
        keys = {
            "stage": stage,
            "group": group,
            "level": np.repeat(levels, len(term.columns)),
            "term": [encoding.names[column] for column in term.columns] * len(levels),
        }
        effects = Parameters(model.params[positions], positions)
        parts.append(model.uncertainty.summarise(effects).table(keys, _LEVEL))
    if not parts:
        return pd.DataFrame(columns=["stage", "group", "level", "term", *INTERVAL_COLUMNS])
    return pd.concat(parts, ignore_index=True)


def scales(model: FittedModel) -> pd.DataFrame:
    lines = [
        (*_names(model, term), *line)
        for term in model.structure.groups
        for line in _group_scales(model, term)
    ]
    for scale in model.account.pooling.scales if model.account.pooling else ():
        lines.append(("all", scale.group, *_on_log_scale(scale.term, scale.estimate, scale.error)))
    return pd.DataFrame(lines, columns=["stage", "group", "term", *INTERVAL_COLUMNS])


def _on_log_scale(term: str, estimate: float, error: float) -> Line:
    margin = math.exp(min(critical_value(_LEVEL) * error / estimate, 700)) if estimate else math.nan
    return term, estimate, error, estimate / margin, estimate * margin


def _group_scales(model: FittedModel, term: GroupTerm) -> Iterator[Line]:
    root = model.params[term.root]
    size = len(term.root)
    covariance = root @ root.T
    # The covariance's derivatives by each entry of its root.
    half = np.einsum("ja,kb->jkab", np.eye(size), root)
    slopes = half + half.swapaxes(0, 1)

    def error(gradient: Floats) -> float:
        whole = np.zeros((1, term.root.max() + 1))
        whole[0, term.root] = gradient
        return math.sqrt(model.uncertainty.variance(Linear(np.zeros(1), whole))[0])

    sds = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    names = [model.structure.encoding.names[column] for column in term.columns]
    for j, name in enumerate(names):
        yield _on_log_scale(name, sds[j], error(slopes[j, j] / (2 * sds[j])))
    for start, stop in pairwise([0, *accumulate(term.blocks)]):
        for j, k in combinations(range(start, stop), 2):
            r = float(np.clip(covariance[j, k] / (sds[j] * sds[k]), -1 + 1e-15, 1 - 1e-15))
            relative = slopes[j, j] / sds[j] ** 2 + slopes[k, k] / sds[k] ** 2
            doubt = error(slopes[j, k] / (sds[j] * sds[k]) - r / 2 * relative)
            margin = critical_value(_LEVEL) * doubt / (1 - r * r)
            low, high = (math.tanh(math.atanh(r) + sign * margin) for sign in (-1, 1))
            yield f"cor({names[j]}, {names[k]})", r, doubt, low, high
