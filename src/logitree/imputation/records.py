"""What an imputation did, as tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.errors import listing
from logitree.imputation.analysis import Analysis
from logitree.imputation.features import Feature
from logitree.imputation.plan import Plan
from logitree.inference.convergence import r_hat
from logitree.inference.fitted import FittedModel

_UNDER_ANALYSIS = "under the analysis model"


def methods(plan: Plan, analysis: Analysis | None, failures: Mapping[str, int]) -> pd.DataFrame:
    lines = []
    for name, feature in plan.features.items():
        method = "complete" if feature.is_modelled else feature.method
        notes = [feature.note]
        used = list[str]()
        if feature.is_modelled and len(feature.gaps):
            method = feature.method
            used = plan.names_of(plan.predictors[name].columns)
            notes.append(plan.predictors[name].note)
            if analysis and feature in analysis.drawn:
                method = _UNDER_ANALYSIS
                used = [*dict.fromkeys([*analysis.outcome, *analysis.covariates, *used])]
            elif analysis and name in analysis.outcome:
                notes.append(f"not drawn {_UNDER_ANALYSIS}")
            if feature.grouping:
                notes.append(f"one value for each {feature.grouping!r}")
            if partners := _partners(plan, name):
                notes.append(f"some values are impossible given {listing(partners, most=3)}")
            if count := failures.get(name):
                notes.append(f"its model failed in {count} of the chains' sweeps")
        note = "; ".join(filter(None, notes))
        lines.append((name, len(feature.gaps), method, note, [n for n in used if n != name]))
    return pd.DataFrame(lines, columns=["column", "missing", "method", "note", "predictors"])


def _partners(plan: Plan, name: str) -> list[str]:
    """The columns with which one has a rule or a threshold."""
    partners = [rule.other for rule in plan.rules.get(name, ())]
    partners += [each.number for each in plan.thresholds if each.column == name]
    partners += [each.column for each in plan.thresholds if each.number == name]
    return partners


def _as_given(feature: Feature, value: float, data: Table) -> str:
    """A number that was seen, as the data have it: it may be a date, or a category's rank."""
    cell = data.series(feature.name).iloc[int(np.argmax(feature.values == value))]
    return f"{cell:.10g}" if isinstance(cell, float) else str(cell)


def impossible(plan: Plan, data: Table) -> pd.DataFrame:
    place = {name: position for position, name in enumerate(plan.features)}
    lines = []
    for name, feature in plan.features.items():
        for rule in plan.rules.get(name, ()):
            if place[name] < place[rule.other]:
                ours = feature.state_names()
                theirs = plan.features[rule.other].state_names()
                cells = np.argwhere(~rule.allowed.T)
                lines += [(name, ours[i], rule.other, theirs[j]) for i, j in cells]
    for threshold in plan.thresholds:
        states = plan.features[threshold.column].state_names()
        number = plan.features[threshold.number]
        for side, limits in (("below", threshold.lowest), ("above", threshold.highest)):
            lines += [
                (threshold.column, state, number.name, f"{side} {_as_given(number, limit, data)}")
                for state, limit in zip(states, limits, strict=True)
                if np.isfinite(limit)
            ]
    return pd.DataFrame(lines, columns=["column", "value", "other_column", "other_value"])


def _statistics(feature: Feature) -> list[str]:
    assert feature.column is not None
    if feature.column.is_number:
        return ["mean", "sd"]
    return [f"share of {level}" for level in feature.column.levels]


def traces(plan: Plan, by_column: Mapping[str, Floats]) -> pd.DataFrame:
    """`by_column` holds arrays of statistics by chains by sweeps."""
    lines = [
        (name, statistic, chain + 1, sweep + 1, value)
        for name, arrays in by_column.items()
        for statistic, trace in zip(_statistics(plan.features[name]), arrays, strict=True)
        for (chain, sweep), value in np.ndenumerate(trace)
    ]
    return pd.DataFrame(lines, columns=["column", "statistic", "chain", "iteration", "value"])


def rhat(plan: Plan, by_column: Mapping[str, Floats]) -> pd.DataFrame:
    lines = []
    for name, arrays in by_column.items():
        values = r_hat(arrays[..., arrays.shape[-1] // 5 :])
        lines += [
            (name, *pair) for pair in zip(_statistics(plan.features[name]), values, strict=True)
        ]
    return pd.DataFrame(lines, columns=["column", "statistic", "rhat"])


def with_remark(model: FittedModel, remark: str) -> FittedModel:
    """A fit with one more line among its notes."""
    first, *others = model.account.stages
    first = replace(first, remarks=(*first.remarks, remark))
    return replace(model, account=replace(model.account, stages=(first, *others)))
