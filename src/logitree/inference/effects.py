"""How predictions differ with each predictor: average slopes and contrasts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.matrix import as_slice
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, suggestion
from logitree.inference.cells import Cells, with_values
from logitree.inference.observed import Observed
from logitree.inference.predict import outputs, wald_table
from logitree.inference.predictors import PredictorColumn, combinations, estimated_columns
from logitree.inference.rows import NewRows
from logitree.spec.labels import spell

_STEP = 1e-4


@dataclass(frozen=True)
class Averager:
    """Weighted averages of predictions within cells, with their derivatives by the parameters."""

    new: NewRows
    weights: Floats
    cells: Cells

    def __call__(
        self, values: Mapping[str, Any], factors: Floats | float = 1.0, shift: Any = 0.0
    ) -> tuple[Floats, Floats]:
        """With some columns set to `values`, the linear predictors moved by `shift`, and each
        row's prediction multiplied by `factors`."""
        new, record = self.new, self.new.record
        if values:
            among = np.zeros(len(new.table), dtype=bool)
            among[new.complete] = True
            new = NewRows.read(record, with_values(new.table, values), new.groups_mode, among)
            if len(new.complete) < len(self.new.complete):
                raise DataError(
                    f"The formula gives no value in some rows when {', '.join(values)} is changed. "
                    "Compare two values that it accepts, as in variables={name: (low, high)}."
                )
        totals = self.cells.membership(new.complete, self.weights[new.complete]).sum(axis=1)
        shares = self.weights * factors / totals[self.cells.codes]

        def block(positions: Ints) -> tuple[Floats, Floats]:
            rows, own = new.encode(positions), self.cells.membership(positions, shares[positions])
            eta, context = record.eta(rows) + shift, record.context(rows)
            predicted, slopes = record.rule.predict(eta, context), record.rule.slopes(eta, context)
            gradient = np.zeros((len(self.cells), len(predicted), len(record.params)))
            for cell in np.flatnonzero(np.diff(own.indptr)):
                span = slice(own.indptr[cell], own.indptr[cell + 1])
                inside = as_slice(own.indices[span])
                gradient[cell] = record.gradient(
                    rows.take(inside), [s[:, inside] * own.data[span] for s in slopes]
                )
            return own @ predicted.T, gradient

        estimate, gradient = new.total(block, len(record.predictors) * len(outputs(record.rule)))
        return estimate.ravel(), gradient.reshape(estimate.size, -1)


def effects(observed: Observed, variables: Any, at: Any, by: Any, level: float) -> pd.DataFrame:
    new, record, weights = observed.new, observed.new.record, observed.weights
    if at is not None and not isinstance(at, Mapping):
        new = NewRows.read(record, Table(at, "at"), new.groups_mode)
        weights, at = np.ones(len(new.table)), None
    known = [*record.source_columns, *record.encoding.group_columns]
    for name in set(at or ()) - set(known):
        raise SpecError(f"The model does not use {name!r}. {suggestion(name, known)}")
    cells = Cells.of(new.table, by, new.complete)
    if not len(cells) or not len(new.complete):
        raise DataError("No complete rows are left to average over.")
    new = replace(new, complete=new.complete[cells.codes[new.complete] >= 0])
    average, labels, parts = Averager(new, weights, cells), outputs(record.rule), []
    asked = _as_requests(variables, estimated_columns(record))
    for setting in combinations(at or {}):
        linear = _linear_slopes(average, [name for name in asked if asked[name] is None], setting)
        for name, pair in asked.items():
            for contrast, estimate, gradient in (
                [("slope", *linear[name])]
                if name in linear
                else _differences(average, PredictorColumn.of(observed, name), pair, setting)
            ):
                keys = {"term": name, "contrast": contrast, "category": list(labels) * len(cells)}
                variance = record.variances(gradient)
                df = record.degrees(variance, record.between().variances(gradient))
                table = wald_table(keys, estimate, np.sqrt(variance), level, df)
                parts.append(
                    Cells(pd.DataFrame([setting]), cells.codes).labelled(cells.labelled(table))
                )
    if not parts:
        raise SpecError("The model has no predictors, and so no effects.")
    return pd.concat(parts, ignore_index=True)


def _as_requests(variables: Any, default: list[str]) -> dict[str, Any]:
    """Each variable, with the two values to compare or else None."""
    if not isinstance(variables, Mapping):
        return dict.fromkeys(
            default
            if variables is None
            else [variables]
            if isinstance(variables, str)
            else variables
        )
    for name, pair in variables.items():
        if pair is not None and (np.ndim(pair) != 1 or len(pair) != 2):
            raise SpecError(f"Give two values of {name!r} to compare, as (from, to); got {pair!r}.")
    return dict(variables)


def _linear_slopes(
    average: Averager, names: list[str], setting: dict[str, Any]
) -> dict[str, tuple[Floats, Floats]]:
    """The slopes of numbers that enter just once, as they are, if that saves passes over the rows.

    Each is its coefficients times the slopes along the linear predictors, which they all share.
    """
    record = average.new.record
    places = {name: at for name, at in record.encoding.linear_columns.items() if name in names}
    if len(places) <= len(record.predictors) or record.encoding.groupings:
        return {}
    slopes, gradients = [], []
    for shift in _STEP * np.eye(len(record.predictors))[..., None]:
        high, low = (average(setting, 0.5 / _STEP, sign * shift) for sign in (1, -1))
        slopes.append(high[0] - low[0])
        gradients.append(high[1] - low[1])
    weights, found = record.weights_on_columns(record.params), {}
    for name, place in places.items():
        gradient = np.tensordot(weights[place], gradients, 1)
        for predictor, slope in zip(record.predictors, slopes, strict=True):
            gradient[:, predictor.params[predictor.columns == place]] += slope[:, None]
        found[name] = weights[place] @ np.array(slopes), gradient
    return found


def _differences(
    average: Averager, column: PredictorColumn, pair: Any, setting: dict[str, Any]
) -> Iterator[tuple[str, Floats, Floats]]:
    name, levels = column.name, column.levels if pair is None else list(pair)
    if levels:
        low, low_gradient = average(setting | {name: levels[0]})
        for other in levels[1:]:
            high, gradient = average(setting | {name: other})
            yield f"{spell(other)} - {spell(levels[0])}", high - low, gradient - low_gradient
        return
    table = with_values(average.new.table, setting)
    values, steps = table.column(name).values, column.steps(table)
    (high, gradient), (low, low_gradient) = (
        average(setting | {name: values + sign * steps}, 0.5 / steps) for sign in (1, -1)
    )
    yield "slope", high - low, gradient - low_gradient
