"""Plots along one predictor, and of calibration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitree.arrays import Ints
from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.inference.observed import Observed
from logitree.inference.predict import outputs, predict_interval
from logitree.inference.predictors import NEW_GROUP, PredictorColumn, grid
from logitree.inference.proportions import proportions
from logitree.inference.rows import NewRows
from logitree.model.rules import MeanRule
from logitree.results.plots import style
from logitree.spec.labels import spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RAW_BINS = 6
_FEWEST_RAW_ROWS = 60


def _along(
    observed: Observed, variable: str, at: Mapping[str, Any], level: float
) -> tuple[list[Any], pd.DataFrame]:
    """The variable's values, and predictions at them with all else typical or as `at` says."""
    rows, record = grid(observed, {variable: None, **at}), observed.new.record
    if len(rows) > rows[variable].nunique():
        raise SpecError(
            "at= takes one value for each other column. Draw one plot for each setting."
        )
    own_groups = set(record.encoding.group_columns) & set(at)
    mode = "fitted" if own_groups or not record.encoding.groupings else "average"
    return rows[variable].tolist(), predict_interval(NewRows.read(record, Table(rows), mode), level)


def _held(observed: Observed, variable: str, at: Mapping[str, Any]) -> str:
    row = grid(observed, {name: value for name, value in at.items() if name != variable}).iloc[0]
    names = [name for name in observed.new.record.encoding.source_columns if name != variable]
    shown = ", ".join(
        f"{n} = {f'{row[n]:.3g}' if isinstance(row[n], float) else spell(row[n])}" for n in names
    )
    return style.text(f"At {shown}", 80) if names else ""


def curves(
    observed: Observed,
    outcome: str,
    variable: str,
    at: Mapping[str, Any],
    level: float,
    raw: bool,
    ax: Axes | None,
) -> Axes:
    rule, column = observed.new.record.rule, PredictorColumn.of(observed, variable)
    values, table = _along(observed, variable, at, level)
    labels, ax = outputs(rule), style.axes(ax)
    is_probability = not isinstance(rule, MeanRule) or rule.family.is_binomial
    held = {str(name): value for name, value in grid(observed, at).iloc[0].items()}
    alike = len(_rows_like(observed, variable, held)) >= _FEWEST_RAW_ROWS
    fractions = (
        _raw_fractions(observed, column, held if alike else at, level)
        if raw and is_probability
        else None
    )
    for k, label in enumerate(labels):
        own, dodge = table.iloc[k :: len(labels)], 0.5 * ((k + 0.5) / len(labels) - 0.5)
        if column.levels:
            x = np.arange(len(values)) + dodge
            ax.errorbar(
                x,
                own["estimate"],
                style.bars(own),
                linestyle="",
                label=style.text(label),
                **style.points(k),
            )
        else:
            ax.fill_between(
                values,
                own["conf_low"],
                own["conf_high"],
                color=style.colour(k),
                alpha=0.15,
                linewidth=0,
            )
            ax.plot(values, own["estimate"], label=style.text(label), **style.line(k))
        if fractions is not None:
            own = fractions.iloc[k :: len(labels)]
            if column.levels:
                x = pd.Index(values).get_indexer(own["place"]) + dodge + 0.15 / len(labels)
                own, x = own[x > -0.5], x[x > -0.5]
            else:
                x = own["place"].to_numpy(dtype=float)
            ax.plot(x, own["estimate"], linestyle="", markerfacecolor="white", **style.points(k))
    if fractions is not None:
        ax.plot(
            [],
            [],
            linestyle="",
            marker="o",
            color=style.GREY,
            markerfacecolor="white",
            label="raw fractions" + ",\nall levels pooled" * (not alike),
        )
    if column.levels:
        ax.set_xticks(range(len(values)), [style.text(value, 14) for value in values])
    ax.set(
        xlabel=style.text(variable, 60),
        ylabel="Probability" if is_probability else style.text(outcome),
    )
    if is_probability:
        ax.set_ylim(-0.02, 1.02)
    ax.set_title(_held(observed, variable, at), loc="left", fontsize="small", color=style.GREY)
    style.legend(ax, outcome)
    return ax


def _rows_like(observed: Observed, variable: str, held: Mapping[str, Any]) -> Ints:
    """The fitted rows that have the levels in `held`. Numbers do not narrow them."""
    table, rows, encoding = observed.new.table, observed.new.complete, observed.new.record.encoding
    for name, value in held.items():
        has_levels = name in encoding.source_columns and PredictorColumn.of(observed, name).levels
        if (
            name != variable
            and value != NEW_GROUP
            and (has_levels or name in encoding.group_columns)
        ):
            rows = rows[table.column(name).recode([value]).values[rows] == 0]
    return rows


def _raw_fractions(
    observed: Observed, column: PredictorColumn, at: Mapping[str, Any], level: float
) -> pd.DataFrame | None:
    """Among the rows that share the levels in `at`; by level, or in bins placed at their means."""
    table, rows = observed.new.table, _rows_like(observed, column.name, at)
    if not len(rows):
        return None
    place = table.series(column.name).reset_index(drop=True)
    if not column.levels:
        own = pd.Series(table.column(column.name).values[rows], rows)
        bins = pd.qcut(own, _RAW_BINS, labels=False, duplicates="drop").fillna(0)
        place = own.groupby(bins).transform("mean").reindex(place.index)
    subset = replace(observed, new=replace(observed.new, complete=rows))
    return proportions(subset, place.rename("place").set_axis(table.index), level)


def stacked(
    observed: Observed, outcome: str, variable: str, at: Mapping[str, Any], ax: Axes | None
) -> Axes:
    rule = observed.new.record.rule
    if isinstance(rule, MeanRule):
        raise SpecError(
            "A bayesglm fit has one prediction, and so nothing to stack. Use plot.curves()."
        )
    values, table = _along(observed, variable, at, 0.95)
    ax, heights = style.axes(ax), table["estimate"].to_numpy().reshape(len(values), -1).T
    is_factor = bool(PredictorColumn.of(observed, variable).levels)
    for k, (label, own, top) in enumerate(
        zip(rule.categories, heights, heights.cumsum(axis=0), strict=True)
    ):
        look: dict[str, Any] = {
            "facecolor": style.colour(k),
            "edgecolor": "white",
            "label": style.text(label),
            "hatch": "//" * (k // 7 % 2),
        }
        if is_factor:
            ax.bar([style.text(value, 14) for value in values], own, bottom=top - own, **look)
        else:
            ax.fill_between(values, top - own, top, **look)
    ax.margins(x=0.02 * is_factor)
    ax.set(xlabel=style.text(variable, 60), ylabel="Probability", ylim=(0, 1))
    ax.set_title(_held(observed, variable, at), loc="left", fontsize="small", color=style.GREY)
    style.legend(ax, outcome, reverse=True)
    return ax


def calibration(bins: pd.DataFrame, outcome: str, ax: Axes | None) -> Axes:
    ax = style.axes(ax, 4.6)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    for k, (label, own) in enumerate(bins.groupby("category", sort=False)):
        ax.vlines(
            own["predicted"],
            own["simulated_low"],
            own["simulated_high"],
            color=style.colour(k),
            alpha=0.3,
            linewidth=3,
        )
        ax.plot(
            own["predicted"],
            own["observed"],
            linestyle="",
            label=style.text(label),
            **style.points(k),
        )
    ax.plot([], [], color=style.GREY, alpha=0.4, linewidth=3, label="95% of simulations")
    ax.set(xlabel="Predicted", ylabel="Observed")
    style.legend(ax, outcome)
    return ax
