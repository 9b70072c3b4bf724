"""How predictions differ with each predictor: average slopes and contrasts."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.matrix import as_slice
from logitree.data.response import frequency_weights
from logitree.data.table import Table
from logitree.errors import DataError, RWarning, SpecError, suggestion
from logitree.inference.cells import Cells, with_values
from logitree.inference.estimand import Linear
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.inference.predictors import PredictorColumn, combinations
from logitree.model.rows import NewRows
from logitree.spec.labels import spell

_STEP = 1e-4


@dataclass(frozen=True)
class Averager:
    """Weighted averages of a model's predictions within cells, as estimands."""

    model: FittedModel
    new: NewRows
    weights: Floats
    cells: Cells

    def __call__(
        self, values: Mapping[str, Any], factors: Floats | float = 1.0, shift: Any = 0.0
    ) -> Linear:
        """Cells by outputs, flattened.

        Some columns are set to `values`, the linear predictors are moved by `shift`, and each
        row's prediction is multiplied by `factors`.
        """
        new = self._with(values) if values else self.new
        structure = self.model.structure
        params = self.model.params
        rule = self.model.rule
        totals = self.cells.membership(new.complete, self.weights[new.complete]).sum(axis=1)
        shares = self.weights * factors / totals[self.cells.codes]

        def block(positions: Ints) -> tuple[Floats, Floats]:
            rows = new.encode(positions)
            members = self.cells.membership(positions, shares[positions])
            eta = structure.eta(rows, params) + shift
            context = structure.context(rows, params)
            predicted = rule.predict(eta, context)
            slopes = rule.slopes(eta, context)
            gradient = np.zeros((len(self.cells), len(predicted), structure.size))
            for cell in np.flatnonzero(np.diff(members.indptr)):
                span = slice(members.indptr[cell], members.indptr[cell + 1])
                inside = as_slice(members.indices[span])
                weighted = [slope[:, inside] * members.data[span] for slope in slopes]
                gradient[cell] = structure.gradient(rows.take(inside), params, weighted)
            return members @ predicted.T, gradient

        estimate, gradient = new.total(block, len(structure.predictors) * len(rule.outputs))
        return Linear(estimate.ravel(), gradient.reshape(estimate.size, structure.size))

    def _with(self, values: Mapping[str, Any]) -> NewRows:
        new = self.new
        among = np.zeros(len(self.new.table), dtype=bool)
        among[new.complete] = True
        changed = NewRows.read(
            new.structure, with_values(new.table, values), new.groups_mode, among
        )
        if len(changed.complete) < len(new.complete):
            raise DataError(
                f"The formula gives no value in some rows when {', '.join(values)} is changed. "
                "Compare two values that it accepts, as in variables={name: (low, high)}."
            )
        return changed


def usual_groups(model: FittedModel, at: Any, by: Any) -> str:
    """The population of groups, unless the question names a grouping column.

    The groups' own effects are shrunk, so that averages over them would be too extreme.
    """
    named = [*(at if isinstance(at, Mapping) else ()), getattr(by, "name", None)]
    named += [by] if isinstance(by, str) else by if isinstance(by, list | tuple) else []
    columns = model.structure.encoding.group_columns
    return "average" if columns and not any(name in columns for name in named) else "fitted"


def effects(observed: Observed, variables: Any, at: Any, by: Any, level: float) -> pd.DataFrame:
    model = observed.model
    new = observed.new
    weights = observed.weights
    structure = model.structure
    if at is not None and not isinstance(at, Mapping):
        table = Table(at, "at")
        weights = _weights_of(table, observed)
        at = None
        new = NewRows.read(structure, table, new.groups_mode, weights > 0)
    known = [*structure.source_columns, *structure.encoding.group_columns]
    for name in set(at or ()) - set(known):
        raise SpecError(f"The model does not use {name!r}. {suggestion(name, known)}")
    cells = Cells.of(new.table, by, new.complete)
    if not len(cells) or not len(new.complete):
        raise DataError("No complete rows are left to average over.")
    new = replace(new, complete=new.complete[cells.codes[new.complete] >= 0])
    average = Averager(model, new, weights, cells)
    parts = []
    asked = _as_requests(variables, structure.estimated_columns)
    columns = {name: PredictorColumn.of(observed, name) for name in asked}
    smooth = [name for name, pair in asked.items() if pair is None and not columns[name].levels]
    for setting in combinations(at or {}):
        linear = _linear_slopes(average, smooth, setting)
        for name, pair in asked.items():
            found = (
                [("slope", linear[name])]
                if name in linear
                else _differences(average, columns[name], pair, setting)
            )
            for contrast, estimand in found:
                categories = list(model.rule.outputs) * len(cells)
                keys = {"term": name, "contrast": contrast, "category": categories}
                lines = cells.labelled(model.uncertainty.summarise(estimand).table(keys, level))
                parts.append(Cells(pd.DataFrame([setting]), cells.codes).labelled(lines))
    if not parts:
        raise SpecError("The model has no predictors, and so no effects.")
    return pd.concat(parts, ignore_index=True)


def _weights_of(table: Table, observed: Observed) -> Floats:
    """Other rows count as the fitted ones do, by whichever weights and counts they hold."""
    spec = observed.model.spec
    fitted = observed.new.table
    table.adopt_attached(fitted, spec.columns)
    held: dict[str, Any] = {
        option: name if (name := getattr(spec, option)) and name in table else None
        for option in ("weights", "sampling_weights")
    }
    spec = replace(spec.without_design(), **held, available=None)
    counts = [name for part in spec.terms.response for name in part.inputs]
    if spec.terms.count_names and all(name in table for name in counts):
        weights = observed.model.rule.read_response(spec, table).frequencies
    else:
        weights = frequency_weights(spec, table)
    name = spec.sampling_weights
    return weights * table.amounts(name, "Sampling weights") if name else weights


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
    average: Averager, names: list[str], setting: dict[str, Any]
) -> dict[str, Linear]:
    """The slopes of numbers that enter just once, as they are, if that saves passes over the rows.

    Each is its coefficients times the slopes along the linear predictors, which they all share.
    """
    structure = average.model.structure
    found = {}
    places = {name: at for name, at in structure.encoding.linear_columns.items() if name in names}
    moved = [i for i, predictor in enumerate(structure.predictors) if predictor.columns.any()]
    if len(places) <= len(moved) or structure.groups:
        return {}
    along = [
        average(setting, 0.5 / _STEP, shift) - average(setting, 0.5 / _STEP, -shift)
        for shift in _STEP * np.eye(len(structure.predictors))[moved, :, None]
    ]
    weights = structure.weights_on_columns(average.model.params)[:, moved]
    for name, place in places.items():
        gradient = np.tensordot(weights[place], [slope.gradient for slope in along], 1)
        for position, slope in zip(moved, along, strict=True):
            predictor = structure.predictors[position]
            gradient[:, predictor.params[predictor.columns == place]] += slope.value[:, None]
        found[name] = Linear(weights[place] @ np.array([slope.value for slope in along]), gradient)
    return found


def _differences(
    average: Averager, column: PredictorColumn, pair: Any, setting: dict[str, Any]
) -> Iterator[tuple[str, Linear]]:
    name = column.name
    compared = column.compared() if pair is None else [(spell(value), value) for value in pair]
    if compared:
        (first, reference), *others = compared
        low = average(setting | {name: reference})
        for label, value in others:
            yield f"{label} - {first}", average(setting | {name: value}) - low
        return
    table = with_values(average.new.table, setting)
    values = table.column(name).values
    steps = column.steps(table)
    # The steps pass a spline's boundary knots by a hair, which is no news to the user.
    with warnings.catch_warnings(action="ignore", category=RWarning):
        high, low = (
            average(setting | {name: values + sign * steps}, 0.5 / steps) for sign in (1, -1)
        )
    yield "slope", high - low
