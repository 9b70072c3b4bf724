"""How predictions differ with each predictor: average slopes and contrasts."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats
from logitree.data.grouping import NEW_GROUP
from logitree.data.table import Table
from logitree.errors import LimitError, RWarning, SpecError, suggestion
from logitree.inference.average_intervals import interval_table
from logitree.inference.averager import Averager, Averages
from logitree.inference.cells import Cells, with_values
from logitree.inference.fitted import FittedModel
from logitree.inference.named_groups import check_typed, groups_in
from logitree.inference.observed import Observed
from logitree.inference.population import Population
from logitree.inference.predictors import PredictorColumn, combinations
from logitree.inference.quantities import Quantities
from logitree.inference.uncertainty import INTERVAL_COLUMNS
from logitree.limits import MAX_CONTRASTED_ROWS
from logitree.model.rows import NewRows
from logitree.spec.labels import spell

_STEP = 1e-4
_LINES_AT_ONCE = 500


def usual_groups(model: FittedModel, variables: Any, at: Any, by: Any) -> str:
    """The population of groups, unless the question names a grouping column or its rows hold one.

    The groups' own effects are shrunk, so that averages over them would be too extreme.
    """
    encoding = model.structure.encoding
    named = [*(at if isinstance(at, Mapping) else ()), getattr(by, "name", None)]
    named += [by] if isinstance(by, str) else by if isinstance(by, list | tuple) else []
    named += [name for name in _as_requests(variables, []) if name not in encoding.source_columns]
    columns = encoding.group_columns
    if columns and not (at is None or isinstance(at, Mapping)):
        table = Table(at, "at")
        held = [name for name in columns if name in table and _names_groups(table, name)]
        # The rows hold every predictor in any case, so those alone say nothing.
        named += [n for n in held if n not in encoding.source_columns or len(held) == len(columns)]
    return "average" if columns and not any(name in columns for name in named) else "fitted"


def _names_groups(table: Table, name: str) -> bool:
    """False for the placeholder that `grid` gives a grouping column."""
    return not table.series(name).isin([NEW_GROUP]).all()


def effects(
    observed: Observed,
    variables: Any,
    at: Any,
    by: Any,
    level: float,
    weights: Any = None,
    quantities: Quantities | None = None,
) -> pd.DataFrame:
    model = observed.model
    structure = model.structure
    quantities = quantities or Quantities.of(model.rule)
    if at is None or isinstance(at, Mapping):
        population = Population.fitted(observed, by, weights)
    else:
        fitted = observed.new
        population = Population.of(
            model, Table(at, "at"), fitted.groups_mode, by, weights, fitted.table
        )
        at = None
    known = [*structure.source_columns, *structure.encoding.group_columns]
    for name in set(at or ()) - set(known):
        raise SpecError(f"The model does not use {name!r}. {suggestion(name, known)}")
    cells = population.cells
    average = Averager(model, population.new, population.weights, cells, quantities, may_deal=True)
    asked = _as_requests(variables, structure.estimated_columns)
    columns = {name: PredictorColumn.of(observed, name) for name in asked}
    for name, pair in asked.items():
        if name not in structure.encoding.source_columns:
            columns[name] = _with_new_groups(columns[name], population.new)
            _check_grouping(columns[name], pair, population)
            check_typed(population.new, name, () if pair is None else pair, "variables")
    settings = combinations(at or {})
    for name in at or ():
        check_typed(population.new, name, (setting[name] for setting in settings), "at")
    smooth = [name for name, pair in asked.items() if pair is None and not columns[name].levels]
    parts = []
    for setting in settings:
        linear = _linear_slopes(average, smooth, setting, level)
        blocks = []
        for name, pair in asked.items():
            if name in linear:
                blocks.append((name, "slope", linear[name]))
                continue
            for contrast, estimand in _differences(average, columns[name], pair, setting):
                blocks.append((name, contrast, _intervals(model, estimand, level)))
        if blocks:
            lines = _as_table(blocks, cells, quantities)
            parts.append(Cells(pd.DataFrame([setting]), cells.codes).labelled(lines))
    if not parts:
        raise SpecError("The model has no predictors, and so no effects.")
    return pd.concat(parts, ignore_index=True)


def _intervals(model: FittedModel, averages: Averages, level: float) -> Floats:
    return interval_table(model, averages, {}, level)[list(INTERVAL_COLUMNS)].to_numpy()


def _as_table(
    blocks: list[tuple[str, str, Floats]], cells: Cells, quantities: Quantities
) -> pd.DataFrame:
    """From each term and contrast, with its intervals for each cell's quantities in turn."""
    terms, contrasts, intervals = zip(*blocks, strict=True)
    lines = len(intervals[0])
    keys = {
        "term": [term for term in terms for _ in range(lines)],
        "contrast": [contrast for contrast in contrasts for _ in range(lines)],
        "category": quantities.labels * len(cells) * len(blocks),
    }
    table = pd.DataFrame(keys | dict(zip(INTERVAL_COLUMNS, np.vstack(intervals).T, strict=True)))
    in_turn = cells.keys.take(np.tile(np.arange(len(cells)), len(blocks)))
    return Cells(in_turn.reset_index(drop=True), cells.codes).labelled(table)


def _with_new_groups(column: PredictorColumn, new: NewRows) -> PredictorColumn:
    """A grouping column, with any groups that only the rows have after the fitted ones."""
    known = {NEW_GROUP, *map(spell, column.levels)}
    found = groups_in(new, column.name) if new.groups else []
    return replace(column, levels=(*column.levels, *(g for g in found if spell(g) not in known)))


def _check_grouping(column: PredictorColumn, pair: Any, population: Population) -> None:
    """Refuse a grouping column's contrasts where they would all be zero, or are too many."""
    new = population.new
    name = column.name
    if not new.groups:
        raise SpecError(
            f"groups={new.groups_mode!r} ignores which {name!r} a row is in, so it has no "
            "effects. Leave out groups=."
        )
    if pair is None and len(column.levels) * len(new.complete) > MAX_CONTRASTED_ROWS:
        raise LimitError(
            f"Contrasts of {len(column.levels):,} groups of {name!r} in {len(new.complete):,} "
            f"rows, pass the limit of {MAX_CONTRASTED_ROWS:,} predictions. Compare two, as in "
            f"variables={{{name!r}: (a, b)}}, or give fewer rows in at=."
        )


def _as_requests(variables: Any, default: list[str]) -> dict[str, Any]:
    """Each variable, with the two values to compare or else None."""
    if isinstance(variables, str):
        return {variables: None}
    if not isinstance(variables, Mapping):
        return dict.fromkeys(default if variables is None else variables)
    for name, pair in variables.items():
        if pair is not None and (np.ndim(pair) != 1 or len(pair) != 2):
            raise SpecError(f"Give two values of {name!r} to compare, as (from, to); got {pair!r}.")
    return dict(variables)


def _linear_slopes(
    average: Averager, names: list[str], setting: dict[str, Any], level: float
) -> dict[str, Floats]:
    """The slopes of numbers that enter just once, as they are, if that saves passes over the rows.

    Each is its coefficients times the slopes along the linear predictors, which they all share.
    They are given as `_intervals`.
    """
    structure = average.model.structure
    varying = {int(column) for term in structure.groups for column in term.columns}
    places = {
        name: place
        for name, place in structure.encoding.linear_columns.items()
        if name in names and place not in varying
    }
    moved = [i for i, predictor in enumerate(structure.predictors) if predictor.columns.any()]
    if len(places) <= len(moved) or average.model.sampled:
        return {}
    along = [
        average(setting, 0.5 / _STEP, shift).plus(average(setting, 0.5 / _STEP, -shift), -1)
        for shift in _STEP * np.eye(len(structure.predictors))[moved, :, None]
    ]
    stacked = Averages.stacked(along)
    lines = len(along[0].value)
    slopes = stacked.value.reshape(len(moved), lines).T
    weights = structure.weights_on_columns(average.model.params)[:, moved]
    found: dict[str, Floats] = {}
    # Several terms at a time, since a sparse operation's cost is mostly its overhead.
    count = math.ceil(len(places) * lines / _LINES_AT_ONCE)
    for batch in np.array_split(list(places), min(count, len(places))):
        own = np.array([places[name] for name in batch])
        total = stacked.combined(sp.kron(weights[own], sp.eye_array(lines), format="csr"))
        # Terms and then predictors, by parameters: one at each coefficient.
        coefficients = sp.lil_array((len(own) * len(moved), structure.size))
        for turn, position in enumerate(moved):
            predictor = structure.predictors[position]
            terms, at = np.nonzero(own[:, None] == predictor.columns)
            coefficients[terms * len(moved) + turn, predictor.params[at]] = 1
        direct = sp.kron(sp.eye_array(len(own)), slopes, format="csr") @ coefficients.tocsr()
        total = replace(total, gradient=total.gradient + direct)
        intervals = _intervals(average.model, total, level)
        found |= dict(zip(batch.tolist(), np.split(intervals, len(own)), strict=True))
    return found


def _differences(
    average: Averager, column: PredictorColumn, pair: Any, setting: dict[str, Any]
) -> Iterator[tuple[str, Averages]]:
    name = column.name
    compared = column.compared() if pair is None else [(spell(value), value) for value in pair]
    if compared:
        (first, reference), *others = compared
        low = average(setting | {name: reference})
        for label, value in others:
            yield f"{label} - {first}", average(setting | {name: value}).plus(low, -1)
        return
    table = with_values(average.new.table, setting)
    values = table.column(name).values
    steps = column.steps(table)
    # The steps pass a spline's boundary knots by a hair, which is no news to the user.
    with warnings.catch_warnings(action="ignore", category=RWarning):
        high, low = (
            average(setting | {name: values + sign * steps}, 0.5 / steps) for sign in (1, -1)
        )
    yield "slope", high.plus(low, -1)
