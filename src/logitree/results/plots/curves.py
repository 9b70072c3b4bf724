"""Plots of predictions along one predictor."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.grouping import NEW_GROUP
from logitree.data.table import Table
from logitree.errors import SpecError, suggestion
from logitree.inference.observed import Observed
from logitree.inference.predict import predict_interval
from logitree.inference.predictors import PredictorColumn, combinations, grid
from logitree.inference.proportions import proportions
from logitree.model.rows import NewRows
from logitree.results.plots import style
from logitree.spec.arguments import DEFAULT_LEVEL
from logitree.spec.labels import Label, spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RAW_BINS = 6
_MOST_SETTINGS = 7
_HOLLOW: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white"}


def _settings(observed: Observed, variable: str, at: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One for each curve: a value for each other column in `at`."""
    if not isinstance(at, Mapping):
        raise SpecError(f"at= must be a dict of values by column; got {type(at).__name__}.")
    lists = {
        name: _few(PredictorColumn.of(observed, name)) if given is None else given
        for name, given in at.items()
        if name != variable
    }
    count = math.prod(len(combinations({name: given})) for name, given in lists.items())
    if not 0 < count <= _MOST_SETTINGS:
        raise SpecError(
            f"at= gives {count:,} settings, but a plot can tell apart from 1 to {_MOST_SETTINGS}."
        )
    return combinations(lists)


def _few(column: PredictorColumn) -> list[Any]:
    """Every level, or the quartiles."""
    if column.levels:
        return list(column.levels)
    known = ~column.column.missing()
    quartiles = np.quantile(
        column.column.values[known],
        (0.25, 0.5, 0.75),
        weights=column.weights[known],
        method="inverted_cdf",
    )
    return list(dict.fromkeys(float(f"{value:.4g}") for value in quartiles))


def _along(
    observed: Observed, variable: str, at: Mapping[str, Any], level: float
) -> tuple[list[Any], pd.DataFrame]:
    """The variable's values, and predictions at them with all else typical or as `at` says."""
    rows = grid(observed, {variable: None, **at})
    structure = observed.model.structure
    group_columns = structure.encoding.group_columns
    named = {*at, *({variable} - set(structure.encoding.source_columns))}
    mode = "average" if group_columns and not set(group_columns) & named else "fitted"
    new = NewRows.read(structure, Table(rows), mode)
    return rows[variable].tolist(), predict_interval(observed.model, new, level)


def _written(value: Any, digits: int = 6) -> str:
    return f"{float(f'{value:.{digits}g}'):.10g}" if isinstance(value, float) else spell(value)


def _held(observed: Observed, varied: Collection[str], setting: Mapping[str, Any]) -> str:
    """The values of the predictors that are not `varied`, as a title."""
    row = grid(observed, setting).astype(object).iloc[0]
    columns = dict.fromkeys([*observed.model.structure.encoding.source_columns, *setting])
    held = [
        f"{name} = {_written(row[name], 6 if name in setting else 3)}"
        for name in columns
        if name not in varied
    ]
    return style.text(f"At {', '.join(held)}", 80) if held else ""


def _chosen(labels: Sequence[Label], categories: Any) -> list[int]:
    """The positions of the outputs to draw."""
    if categories is None:
        return list(range(len(labels)))
    known = [spell(label) for label in labels]
    asked = [spell(c) for c in (categories if np.ndim(categories) else [categories])]
    for name in asked or [""]:
        if name not in known:
            raise SpecError(f"There is no category {name!r} to draw. {suggestion(name, known)}")
    return [known.index(name) for name in dict.fromkeys(asked)]


def curves(
    observed: Observed,
    variable: str,
    at: Mapping[str, Any],
    categories: Sequence[Label] | None,
    level: float,
    raw: bool,
    ax: Axes | None,
) -> Axes:
    """Colours tell categories apart or, if only one is drawn, settings. Shapes tell settings."""
    rule = observed.model.rule
    column = PredictorColumn.of(observed, variable)
    settings = _settings(observed, variable, at)
    varied = [name for name in settings[0] if len({spell(each[name]) for each in settings}) > 1]
    names = [style.text(", ".join(_written(each[name]) for name in varied)) for each in settings]
    labels = list(rule.outputs)
    drawn = _chosen(labels, categories)
    by_setting = bool(varied) and len(drawn) == 1
    has_two_keys = bool(varied) and len(drawn) > 1
    gap = 0.6 / (len(drawn) * len(settings)) * bool(column.levels)
    has_fractions = False
    ax = style.axes(ax)
    for number, setting in enumerate(settings):
        values, table = _along(observed, variable, {**at, **setting}, level)
        heights = table["estimate"].to_numpy().reshape(len(values), -1).T
        places: Floats = np.empty(0)
        if (
            raw
            and rule.gives_probabilities
            and len(rows := _rows_like(observed, variable, setting))
        ):
            places, fractions = _adjusted_fractions(observed.among(rows), column, values, heights)
            has_fractions = True
        for order, k in enumerate(drawn):
            curve = table.iloc[k :: len(labels)]
            colour: dict[str, Any] = {"color": style.colour(number if by_setting else k)}
            points = style.points(number if varied else k) | colour
            name = None if has_two_keys else names[number] if varied else style.text(labels[k])
            dodge = gap * (order * len(settings) + number + 0.5) - 0.3 * bool(gap)
            if column.levels:
                x = np.arange(len(values)) + dodge
                ax.errorbar(x, curve["estimate"], style.bars(curve), ls="", label=name, **points)
            else:
                limits = curve["conf_low"], curve["conf_high"]
                ax.fill_between(values, *limits, alpha=0.15, linewidth=0, color=colour["color"])
                line = style.line(number if varied else k) | colour
                ax.plot(values, curve["estimate"], label=name, **line)
            if len(places):
                ax.plot(places + dodge + 0.3 * gap, fractions[k], **_HOLLOW, **points)

    outcome = observed.model.account.outcome
    held = _held(observed, [variable, *varied], settings[0])
    if has_two_keys:
        for k in drawn:
            ax.plot([], [], color=style.colour(k), linewidth=6, label=style.text(labels[k]))
        ax.plot([], [], linestyle="", label="\n" + style.text(", ".join(varied)))
        for number, name in enumerate(names):
            look: dict[str, Any] = style.points(number) | {"linestyle": ""}
            if not column.levels:
                look = (look | _HOLLOW if has_fractions else {}) | style.line(number)
            look["color"] = style.GREY
            ax.plot([], [], label=name, **look)
    if has_fractions:
        name = "fractions in the data" + ",\nadjusted to this setting" * bool(held or varied)
        # A legend lists error bars after lines, and this belongs last.
        ax.errorbar([], [], marker="o", color=style.GREY, label=name, **_HOLLOW)
    if column.levels:
        ax.set_xticks(range(len(values)), [style.text(value, 14) for value in values])
        style.slant_if_crowded(ax)
    ax.set(xlabel=style.text(variable, 60), ylabel=style.text(outcome))
    if rule.gives_probabilities:
        of = f" of {style.text(labels[drawn[0]])}" * by_setting
        ax.set(ylabel=f"Probability{of}", ylim=(-0.02, 1.02))
    ax.set_title(held, loc="left", fontsize="small", color=style.GREY)
    style.legend(ax, ", ".join(varied) if by_setting else outcome)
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
    cells = proportions(observed, pd.Series(place, table.index, name="place"), DEFAULT_LEVEL)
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
    setting, *others = _settings(observed, variable, at)
    if others:
        raise SpecError(
            "at= takes one value for each other column. Draw one plot for each setting, "
            "or use plot.curves()."
        )
    values, table = _along(observed, variable, {**at, **setting}, DEFAULT_LEVEL)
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
            "hatch": "//" * (k // len(style.COLOURS) % 2),
        }
        if is_factor:
            ax.bar([style.text(value, 14) for value in values], height, bottom=top - height, **look)
            style.slant_if_crowded(ax)
        else:
            ax.fill_between(values, top - height, top, **look)
    ax.margins(x=0.02 * is_factor)
    ax.set(xlabel=style.text(variable, 60), ylabel="Probability", ylim=(0, 1))
    ax.set_title(
        _held(observed, [variable], setting), loc="left", fontsize="small", color=style.GREY
    )
    style.legend(ax, observed.model.account.outcome, reverse=True)
    return ax
