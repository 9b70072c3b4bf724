"""Buis's decomposition: how much each stage adds to the slope of an expected score."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, listing
from logitree.inference.cells import with_values
from logitree.inference.observed import Observed
from logitree.inference.predictors import PredictorColumn, grid
from logitree.model.rows import NewRows
from logitree.model.rules import TreeRule
from logitree.model.structure import Rows, Structure
from logitree.spec.labels import spell

_DRAWS = 1_000


def decompose(observed: Observed, variable: str, scores: Any, at: Any) -> pd.DataFrame:
    model = observed.model
    mode = observed.new.groups_mode
    rule = model.rule.as_yes_no_tree("The decomposition")
    column = PredictorColumn.of(observed, variable)
    if not observed.new.table.column(variable).is_number:
        raise SpecError(
            f"{variable!r} is not a number, so it has no slope. Use effects() to compare its "
            "levels."
        )
    table = Table(grid(observed, at or {}) if at is None or isinstance(at, Mapping) else at, "at")
    values = table.column(variable).values
    steps = column.steps(table)
    here, above, below = (
        NewRows.read(model.structure, with_values(table, {variable: values + sign * steps}), mode)
        for sign in (0, 1, -1)
    )
    if min(len(new.complete) for new in (here, above, below)) < len(table):
        raise DataError(
            "Some rows of at= have a missing value, or lie at the edge of what the formula accepts."
        )
    rows, higher, lower = (new.encode(new.complete) for new in (here, above, below))
    values = read_scores(rule, scores)
    # A sampled fit gives each column's posterior mean, over evenly spaced draws.
    draws = model.sampled
    points = draws.params.T[:: draws.total // _DRAWS] if draws else [model.params]
    found = [
        _factors(rule, model.structure, at, (rows, higher, lower), steps, values) for at in points
    ]
    factors = {name: np.mean([each[name] for each in found], axis=0) for name in found[0]}
    keys = {
        "row": table.index.to_flat_index().repeat(len(rule.stages)),
        "stage": [s.name for s in rule.stages] * len(table),
    }
    return pd.DataFrame(keys | {name: part.T.ravel() for name, part in factors.items()})


def _factors(
    rule: TreeRule,
    structure: Structure,
    params: Floats,
    settings: tuple[Rows, Rows, Rows],
    steps: Floats,
    values: Floats,
) -> dict[str, Floats]:
    """Stages by rows. The `settings` are the rows themselves, and a step above and below."""
    context = structure.context(settings[0], params)
    eta, *etas = (structure.eta(rows, params) for rows in settings)
    reach, gains = _walk(rule, rule.branch_probabilities(eta, context), values)
    # Over correlated group effects, a stage's predictor also changes who reaches the later stages.
    slopes = rule.slopes(eta, context)[: len(eta)]
    first = np.stack(
        [
            s[list(stage.branches[0])].sum(axis=0)
            for s, stage in zip(slopes, rule.stages, strict=True)
        ]
    )
    np.divide(values @ np.stack(slopes), first, out=gains, where=first > 1e-12)
    factors = {
        "at_risk": reach,
        "variance": np.divide(first, reach, out=np.zeros_like(first), where=reach > 0),
        "gain": gains,
        "slope": (etas[0] - etas[1]) / (2 * steps),
    }
    factors["contribution"] = np.prod(list(factors.values()), axis=0)
    return factors


def read_scores(rule: TreeRule, given: Any) -> Floats:
    if given is None:
        if all(isinstance(label, Real) for label in rule.categories):
            return np.array(rule.categories, dtype=np.float64)
        if rule.ordered:
            return np.arange(1.0, len(rule.categories) + 1)
    by_label = (
        {spell(label): score for label, score in given.items()} if hasattr(given, "items") else {}
    )
    values: Any = [by_label.get(spell(label)) for label in rule.categories] if by_label else given
    if np.shape(values) != (len(rule.categories),) or not all(isinstance(v, Real) for v in values):
        raise SpecError(f"scores= must give a number for each of {listing(rule.categories)}.")
    return np.array(values, dtype=np.float64)


def _walk(rule: TreeRule, branches: list[Floats], scores: Floats) -> tuple[Floats, Floats]:
    """Stages by rows: the chance of reaching each, and the expected gain from its first branch."""
    reach = {rule.leaves: np.ones(branches[0].shape[1])}
    for stage, p in zip(rule.stages, branches, strict=True):
        reach |= dict(zip(stage.branches, reach[stage.categories] * p, strict=True))
    expected: dict[tuple[int, ...], Any] = {(k,): score for k, score in enumerate(scores)}
    for stage, p in zip(rule.stages[::-1], branches[::-1], strict=True):
        expected[stage.categories] = (
            p[0] * expected[stage.branches[0]] + p[1] * expected[stage.branches[1]]
        )
    ones = np.ones(branches[0].shape[1])
    return (
        np.stack([reach[stage.categories] for stage in rule.stages]),
        np.stack([ones * (expected[s.branches[0]] - expected[s.branches[1]]) for s in rule.stages]),
    )
