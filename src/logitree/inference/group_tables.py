"""Tables of group effects, and of the scales of groups and of pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate, combinations, pairwise

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.inference.predict import INTERVAL_COLUMNS, critical_value, wald_table
from logitree.model.account import Account
from logitree.model.record import GroupEffects, Record

_CRITICAL = critical_value(0.95)
Line = tuple[str, float, float, float, float]


def _stage_name(record: Record, account: Account, predictor: int) -> str:
    position = [span.start for span in record.rule.spans].index(predictor)
    return account.stages[position].name or account.outcome


def group_effects(record: Record, account: Account) -> pd.DataFrame:
    parts = []
    for position, varying in record.varying():
        grouping = record.encoding.groupings[varying.grouping]
        levels = np.array(grouping.levels, dtype=object)[varying.slots >= 0]
        params = varying.effects.T.ravel()
        estimate, error = record.params[params], record.errors_of(params)
        keys = {
            "stage": _stage_name(record, account, position),
            "group": grouping.name,
            "level": np.repeat(levels, len(varying.columns)),
            "term": [record.encoding.names[column] for column in varying.columns] * len(levels),
        }
        parts.append(wald_table(keys, estimate, error, 0.95))
    if not parts:
        return pd.DataFrame(columns=["stage", "group", "level", "term", *INTERVAL_COLUMNS])
    return pd.concat(parts, ignore_index=True)


def scales(record: Record, account: Account) -> pd.DataFrame:
    lines = [
        (
            _stage_name(record, account, position),
            record.encoding.groupings[varying.grouping].name,
            *line,
        )
        for position, varying in record.varying()
        for line in _group_scales(record, varying)
    ]
    for scale in account.pooling.scales if account.pooling else ():
        lines.append(("all", scale.group, *_on_log_scale(scale.term, scale.estimate, scale.error)))
    return pd.DataFrame(lines, columns=["stage", "group", "term", *INTERVAL_COLUMNS])


def _on_log_scale(term: str, estimate: float, error: float) -> Line:
    margin = math.exp(min(_CRITICAL * error / estimate, 700)) if estimate else math.nan
    return term, estimate, error, estimate / margin, estimate * margin


def _group_scales(record: Record, varying: GroupEffects) -> Iterator[Line]:
    root = record.params[varying.root]
    factor = np.hstack([own for _, own in record.sources_of(varying.root.ravel())])
    # How each independent normal behind the uncertainty moves the covariance.
    half: Floats = np.einsum("jkr,lk->jlr", np.reshape(factor, (*root.shape, -1)), root)
    moves, covariance = half + half.swapaxes(0, 1), root @ root.T
    sds = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    names = [record.encoding.names[column] for column in varying.columns]
    for j, name in enumerate(names):
        yield _on_log_scale(name, sds[j], float(np.linalg.norm(moves[j, j])) / (2 * sds[j]))
    for start, stop in pairwise([0, *accumulate(varying.blocks)]):
        for j, k in combinations(range(start, stop), 2):
            r = float(np.clip(covariance[j, k] / (sds[j] * sds[k]), -1 + 1e-15, 1 - 1e-15))
            relative = moves[j, j] / sds[j] ** 2 + moves[k, k] / sds[k] ** 2
            error = float(np.linalg.norm(moves[j, k] / (sds[j] * sds[k]) - r / 2 * relative))
            limits = (
                math.tanh(math.atanh(r) + s * _CRITICAL * error / (1 - r * r)) for s in (-1, 1)
            )
            yield f"cor({names[j]}, {names[k]})", r, error, next(limits), next(limits)
