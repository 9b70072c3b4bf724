"""Plots of estimates one under another: coefficients and effects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.errors import SpecError
from logitree.inference import coefficients as coefs
from logitree.inference.averages import cell_names
from logitree.inference.observed import Observed
from logitree.inference.predictors import PredictorColumn
from logitree.results.plots import style
from logitree.results.questions import Questions
from logitree.spec.labels import spell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LIMITS = ["estimate", "conf_low", "conf_high"]
_MOST_LABELS = 150
_RESCALED = "\nSlopes are per two standard deviations"


def coefficients(
    fit: Questions, level: float, standardise: bool, exponentiate: bool, ax: Axes | None
) -> Axes:
    structure = fit.structure
    table = coefs.tidy(fit, level)
    changes: Floats = np.ones(len(table))
    if standardise:
        changes = _column_changes(fit.observed())[structure.coefficient_columns]
        # The slope on a baseline is read against 1, which holds only in its own units.
        changes[fit.null_values != 0] = 1.0
    table[_LIMITS] = table[_LIMITS].mul(changes, axis=0)
    table["label"] = list(map(_per, table["term"], changes))
    what = "Coefficient"
    if exponentiate:
        what = " or ".join(name.removesuffix("s") for name in coefs.ratio_names(fit)).capitalize()
        ratios = coefs.log_ratios(fit)
        table.loc[ratios, _LIMITS] = np.exp(table.loc[ratios, _LIMITS].clip(-300, 300))
    title = f"{what}, with {100 * level:g}% interval" + _RESCALED * bool((changes != 1).any())
    if exponentiate and fit.spec.baseline_slope:
        title += "\nThe slope on a baseline is not exponentiated"
    if coefs.has_nominal_terms(fit):
        title += "\n" + coefs.OPPOSITE_SIGNS.replace(", ", ",\n")
    table["shared"] = coefs.shared_slopes(fit)
    slopes = structure.coefficient_terms > 0
    table = table[slopes] if slopes.any() else table
    table = table[~(table["shared"] & table.duplicated(["term", "shared"]))]
    ax = style.intervals(
        table,
        table["label"].tolist(),
        fit.spec.kind.part,
        title,
        ax,
        reference=float(exponentiate),
        shared=table["shared"].to_numpy(),
    )
    # A baseline's slope can reach below zero, where a logarithmic axis would lose it.
    if exponentiate and (table["conf_low"] > 0).all():
        style.ratio_axis(ax)
    return ax


def effects(
    fit: Questions, table: pd.DataFrame, what: str, level: float, standardise: bool, ax: Axes | None
) -> Axes:
    """`table` is from `Fit.effects`, and `what` is the thing that differs."""
    changes = np.ones(len(table))
    is_slope = (table["contrast"] == "slope").to_numpy()
    if standardise and is_slope.any():
        observed = fit.observed()
        for name in table["term"][is_slope].unique():
            column = PredictorColumn.of(observed, name)
            changes[table["term"] == name] = _change(column.column.values, column.weights)
    table = table.assign(**{name: table[name] * changes for name in _LIMITS})
    rows = list(map(_per, table["term"] + ": " + table["contrast"], changes))
    label = f"Average difference in {style.text(what)}, with {100 * level:g}% interval"
    return style.intervals(
        table, rows, "category", label + _RESCALED * bool((changes != 1).any()), ax
    )


def averages(
    table: pd.DataFrame, what: str, is_difference: bool, level: float, sort: bool, ax: Axes | None
) -> Axes:
    """`table` is from `Fit.average`, and `what` is the thing that was averaged."""
    keys = table.iloc[:, : list(table).index("versus" if is_difference else "category")]
    if not keys.shape[1]:
        raise SpecError("plot.average() needs by=: the columns whose cells it sets side by side.")
    labels = cell_names(keys).astype(object).map(spell)
    title = f"Average {style.text(what)}"
    if is_difference:
        references = table["versus"].astype(object).map(spell)
        title = f"Difference in average {style.text(what)}"
        if references.nunique() > 1:
            pair = "({}) - ({})" if keys.shape[1] > 1 else "{} - {}"
            labels = pd.Series(list(map(pair.format, labels, references)), labels.index)
        else:
            title += f" from {style.text(references.iloc[0])}"
    if labels.nunique() > _MOST_LABELS:
        raise SpecError(
            f"There are {labels.nunique():,} cells, but a plot can label only {_MOST_LABELS}. "
            "Give fewer rows, or plot the table that average() returns."
        )
    if sort:
        first = table["estimate"].groupby(labels).transform("first")
        order = np.argsort(-first.to_numpy(), kind="stable")
        table = table.iloc[order]
        labels = labels.iloc[order]
    xlabel = f"{title}, with {100 * level:g}% interval"
    reference = 0.0 if is_difference else None
    ax = style.intervals(table, labels.tolist(), "category", xlabel, ax, reference=reference)
    ax.set_ylabel(style.text(", ".join(map(str, keys)), 60))
    ax.grid(axis="x", color="#dddddd", linewidth=0.6)
    if table["category"].nunique() == 1 and what == "probability":
        name = style.text(table["category"].iloc[0], 60)
        ax.set_title(name, loc="left", fontsize="small", color=style.GREY)
    return ax


def _per(label: str, change: float) -> str:
    return label if change == 1 else f"{label} (per {change:,.10g})"


def _change(values: Floats, weights: Floats) -> float:
    """Two standard deviations, which match a balanced dummy's step from 0 to 1 (Gelman, 2008).

    A column of two values changes from one to the other. It is rounded, so that a label is exact.
    """
    known = ~np.isnan(values)
    values = values[known]
    weights = weights[known]
    change = np.ptp(values)
    if ((values != values.min()) & (values != values.max())).any():
        mean = np.average(values, weights=weights)
        change = 2 * np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return float(f"{change:.3g}") or 1.0


def _column_changes(observed: Observed) -> Floats:
    """For each design column, the product of the changes in the numbers that it is made from."""
    new = observed.new
    encoding = new.structure.encoding
    weights = observed.weights[new.complete]
    changes = []
    for term in encoding.terms:
        product = np.ones(1)
        for position, every_level in zip(term.variables, term.every_level, strict=True):
            variable = encoding.variables[position]
            factors = [1.0] * len(variable.column_suffixes(every_level))
            if not variable.levels:
                values = np.atleast_2d(new.variables[position].values[new.complete].T)
                factors = [_change(column, weights) for column in values]
            product = np.outer(factors, product).ravel()
        changes.append(product)
    return np.concatenate(changes)
