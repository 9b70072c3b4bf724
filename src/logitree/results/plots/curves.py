"""Plots of predictions along one predictor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.grouping import NEW_GROUP
from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.inference.observed import Observed
from logitree.inference.predict import predict_interval
from logitree.inference.predictors import PredictorColumn, grid
from logitree.inference.proportions import proportions
from logitree.model.rows import NewRows
from logitree.results.plots import style
from logitree.spec.labels import spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RAW_BINS = 6


def _along(
    observed: Observed, variable: str, at: Mapping[str, Any], level: float
) -> tuple[list[Any], pd.DataFrame]:
    """The variable's values, and predictions at them with all else typical or as `at` says."""
    rows = grid(observed, {variable: None, **at})
    structure = observed.model.structure
    if len(rows) > rows[variable].nunique():
        raise SpecError(
            "at= takes one value for each other column. Draw one plot for each setting."
        )
    group_columns = structure.encoding.group_columns
    mode = "average" if group_columns and not set(group_columns) & set(at) else "fitted"
    new = NewRows.read(structure, Table(rows), mode)
    return rows[variable].tolist(), predict_interval(observed.model, new, level)


def _held(observed: Observed, variable: str, at: Mapping[str, Any]) -> str:
    """The other predictors' values, as a title."""
    row = grid(observed, {name: value for name, value in at.items() if name != variable}).iloc[0]
    columns = dict.fromkeys([*observed.model.structure.encoding.source_columns, *at])
    names = [name for name in columns if name != variable]
    shown = (
        f"{row[name]:.3g}" if isinstance(row[name], float) else spell(row[name]) for name in names
    )
    settings = ", ".join(f"{name} = {value}" for name, value in zip(names, shown, strict=True))
    return style.text(f"At {settings}", 80) if names else ""


def curves(
    observed: Observed,
    variable: str,
    at: Mapping[str, Any],
    level: float,
    raw: bool,
    ax: Axes | None,
) -> Axes:
    rule = observed.model.rule
    column = PredictorColumn.of(observed, variable)
    values, table = _along(observed, variable, at, level)
    labels = rule.outputs
    ax = style.axes(ax)
    outcome = observed.model.account.outcome
    dodges = 0.5 * ((np.arange(len(labels)) + 0.5) / len(labels) - 0.5) * bool(column.levels)
    for k, label in enumerate(labels):
        curve = table.iloc[k :: len(labels)]
        name = style.text(label)
        if column.levels:
            x = np.arange(len(values)) + dodges[k]
            bars = style.bars(curve)
            ax.errorbar(x, curve["estimate"], bars, linestyle="", label=name, **style.points(k))
        else:
            low = curve["conf_low"]
            high = curve["conf_high"]
            ax.fill_between(values, low, high, color=style.colour(k), alpha=0.15, linewidth=0)
            ax.plot(values, curve["estimate"], label=name, **style.line(k))
    held = _held(observed, variable, at)
    if raw and rule.gives_probabilities and len(rows := _rows_like(observed, variable, at)):
        heights = table["estimate"].to_numpy().reshape(len(values), -1).T
        places, fractions = _adjusted_fractions(observed.among(rows), column, values, heights)
        hollow: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white"}
        for k in range(len(labels)):
            beside = dodges[k] + 0.15 / len(labels) * bool(column.levels)
            ax.plot(places + beside, fractions[k], **hollow, **style.points(k))
        name = "fractions in the data" + ",\nadjusted to this setting" * bool(held)
        ax.plot([], [], marker="o", color=style.GREY, label=name, **hollow)
    if column.levels:
        ax.set_xticks(range(len(values)), [style.text(value, 14) for value in values])
    ax.set(xlabel=style.text(variable, 60), ylabel=style.text(outcome))
    if rule.gives_probabilities:
        ax.set(ylabel="Probability", ylim=(-0.02, 1.02))
    ax.set_title(held, loc="left", fontsize="small", color=style.GREY)
    style.legend(ax, outcome)
    return ax


def _rows_like(observed: Observed, variable: str, at: Mapping[str, Any]) -> Ints:
    """The fitted rows that have the levels in `at`. Numbers do not narrow them."""
    table = observed.new.table
    rows = observed.new.complete
    encoding = observed.model.structure.encoding
    for name, value in at.items():
        has_levels = name in encoding.source_columns and PredictorColumn.of(observed, name).levels
        if name != variable and (has_levels or name in encoding.group_columns):
            (level,) = np.ravel(np.array(value, dtype=object))
            if level != NEW_GROUP:
                rows = rows[table.column(name).recode([level]).values[rows] == 0]
    return rows


def _adjusted_fractions(
    observed: Observed, column: PredictorColumn, values: list[Any], curve: Floats
) -> tuple[Floats, Floats]:
    """Places along the axis, and outputs by those places. `curve` is outputs by `values`.

    A bin's rows differ from the curve's setting in their other predictors. So its fractions are
    multiplied by the ratio of the curve to the model's own average in those rows.
    """
    table = observed.new.table
    rows = observed.new.complete
    rule = observed.model.rule
    place = np.full(len(table), np.nan)
    if column.levels:
        codes = table.categories(column.name).recode(values).values[rows]
        place[rows] = np.where(codes < 0, np.nan, codes)
        axis = np.arange(len(values))
    else:
        numbers = pd.Series(table.column(column.name).values[rows])
        axis = np.array(values)
        bins = pd.qcut(numbers, _RAW_BINS, labels=False, duplicates="drop").fillna(0)
        place[rows] = numbers.groupby(bins).transform("mean").where(numbers.notna())
    place[(place < axis.min()) | (place > axis.max())] = np.nan
    if np.isnan(place).all():
        return np.empty(0), np.empty((len(curve), 0))
    cells = proportions(observed, pd.Series(place, table.index, name="place"), 0.95)
    places = cells["place"].to_numpy()[:: len(curve)]
    seen, expected = (
        cells[name].to_numpy().reshape(len(places), -1).T for name in ("estimate", "model")
    )
    order = np.argsort(axis)
    on_curve = np.array([np.interp(places, axis[order], heights[order]) for heights in curve])
    seen, expected, on_curve = map(rule.probabilities, (seen, expected, on_curve))
    adjusted = seen * on_curve / np.maximum(expected, 1e-300)
    return places, (adjusted / np.maximum(adjusted.sum(axis=0), 1e-300))[-len(curve) :]


def stacked(observed: Observed, variable: str, at: Mapping[str, Any], ax: Axes | None) -> Axes:
    labels = observed.model.rule.outputs
    if len(labels) == 1:
        raise SpecError(
            "A bayesglm fit has one prediction, and so nothing to stack. Use plot.curves()."
        )
    values, table = _along(observed, variable, at, 0.95)
    ax = style.axes(ax)
    heights = table["estimate"].to_numpy().reshape(len(values), -1).T
    is_factor = bool(PredictorColumn.of(observed, variable).levels)
    for k, (label, height, top) in enumerate(
        zip(labels, heights, heights.cumsum(axis=0), strict=True)
    ):
        look: dict[str, Any] = {
            "facecolor": style.colour(k),
            "edgecolor": "white",
            "label": style.text(label),
            "hatch": "//" * (k // 7 % 2),
        }
        if is_factor:
            ax.bar([style.text(value, 14) for value in values], height, bottom=top - height, **look)
        else:
            ax.fill_between(values, top - height, top, **look)
    ax.margins(x=0.02 * is_factor)
    ax.set(xlabel=style.text(variable, 60), ylabel="Probability", ylim=(0, 1))
    ax.set_title(_held(observed, variable, at), loc="left", fontsize="small", color=style.GREY)
    style.legend(ax, observed.model.account.outcome, reverse=True)
    return ax
